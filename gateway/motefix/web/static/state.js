// All that the page knows, and how each of the daemon's events changes it.

import { naturally } from "./format.js";

const TRAIL = 20;
const SCORED_TICKS = 60;
const HEALTH_KEPT = 60;

export const state = {
  site: null,
  anchors: new Map(),
  /** By id, in the order of their labels: id, label, state, reason, fix, trail and truth. */
  tags: new Map(),
  emitters: [],
  /** The latest health reports, oldest first. */
  health: [],
  /** For each of the latest ticks, each fix's distance from the truth and whether its radius held it. */
  scores: [],
  /** When each event last came, by `performance.now()`. */
  received: {},
  stalled: null,
  /** The time on the clock of the fixes, in seconds. */
  now: null,
  silentAnchors: [],
  /** For each floor plan, a text that changes with its file. */
  planVersions: null,
  replayEnded: false,
  /** The server rejects the browser's password. */
  unauthorized: false,
  search: "",
};

export const events = {
  site: (site) =>
    Object.assign(state, { site, anchors: new Map(), tags: new Map(), emitters: [], health: [], scores: [] }),
  anchors: (reports) => (state.anchors = new Map(reports.map((anchor) => [anchor.id, anchor]))),
  emitters: (emitters) => (state.emitters = emitters),
  health: (report) => (state.health = [...state.health, report].slice(-HEALTH_KEPT)),
  beat: (beat) =>
    Object.assign(state, {
      stalled: beat.stalled_s,
      now: beat.t ?? Date.now() / 1000,
      silentAnchors: beat.silent_anchors,
      planVersions: beat.plan_versions,
      replayEnded: beat.replay_ended,
    }),

  tags({ rows, fixes, truth }) {
    const fixOf = new Map(fixes.map((fix) => [fix.id, fix]));
    const truthOf = new Map(Object.entries(truth ?? {}));
    const tags = rows.map((row) => follow(row, fixOf.get(row.id) ?? row.last_fix ?? restoreFix(row), truthOf.get(row.id)));
    const scores = tags.filter((tag) => tag.renewed && tag.truth && tag.state === "located").map(score);
    if (scores.length) state.scores = [...state.scores, scores].slice(-SCORED_TICKS);
    state.tags = new Map(tags.sort((a, b) => naturally(a.label, b.label)).map((tag) => [tag.id, tag]));
  },
};

/** What is known of the last fix of a tag that the daemon restored from its saved state. */
function restoreFix({ last_position: position, last_seen: t, last_zone: zone }) {
  return position && { x: position[0], y: position[1], floor: position[2], t, zone, flags: [] };
}

function follow(row, fix, truth) {
  const past = state.tags.get(row.id)?.trail ?? [];
  const renewed = fix && fix.t !== past.at(-1)?.t;
  const trail = fix ? past.filter((old) => old.floor === fix.floor && old.t < fix.t).slice(1 - TRAIL).concat(fix) : [];
  const lastSeen = row.last_seen ?? fix?.t;
  return { ...row, label: row.name ?? row.id, lastSeen, fix, trail, renewed, truth };
}

export function score({ fix, truth: [x, y, floor] }) {
  const error = Math.hypot(fix.x - x, fix.y - y);
  return { error, held: error <= fix.radius95 && floor === fix.floor };
}
