// The history view: positions and occupancy at a past time, or one tag's path and zone visits over a period.

import { question } from "./daemon.js";
import { html } from "./dom.js";
import { count, duration, formatTime, metres, naturally, point } from "./format.js";
import { back, facts, heading, hint, list, note, pill, searchBox, title } from "./parts.js";
import { playback } from "./playback.js";
import { href } from "./route.js";
import { searchTags } from "./search.js";
import { state } from "./state.js";

const MAX_LISTED = 100;
const EXIT_REASONS = { lost: ", tag lost", no_coverage: ", no coverage", site_changed: ", site edited" };

const requestPositions = question("api/history/positions", { keepPrevious: true });
const requestTrack = question("api/history/tag");

const buildHref = (parameters) => href({ view: "history", t: playback.t, ...parameters });

/** Return the panel and the scene, and in `t` the time that they show, which lags while a request is outstanding. */
export function buildHistoryView({ tag: id }) {
  const positions = requestPositions({ t: playback.t }, state.received.site);
  if (!positions) return { panel: hint("Loading…"), scene: {} };
  if (positions.problem) return { panel: note("warn", positions.problem), scene: {} };
  const tags = positions.fixes.map(buildTag).sort((a, b) => naturally(a.label, b.label));
  if (id == null) {
    const matches = searchTags(tags, state.search);
    const focus = state.search.trim() ? matches : [];
    return { t: positions.t, panel: renderOverview(positions, tags, matches), scene: { tags: matches, focus } };
  }
  const tag = tags.find((candidate) => candidate.id === id);
  const track = requestTrack({ id, from: playback.end - playback.span, to: playback.end }, state.received.site);
  const scene = { tags, tag, heard: [], focus: tag ? [tag] : [], path: track?.path, t: positions.t };
  return { t: positions.t, panel: renderTag(id, tag, track), scene, selected: tag?.fix };
}

function buildTag(fix) {
  const label = state.tags.get(fix.id)?.label ?? fix.name ?? fix.id;
  return { id: fix.id, label, state: "located", fix, trail: [fix], href: buildHref({ tag: fix.id }) };
}

const formatFloor = (fix) => state.site.floors.length > 1 && `floor ${fix.floor}`;

const describeRange = (range) =>
  range
    ? `The history runs from ${formatTime(range[0], true)} to ${formatTime(range[1], true)}.`
    : "The history is empty.";

function renderOverview({ range }, tags, matches) {
  const positionedIds = new Set(tags.map((tag) => tag.id));
  const absent = searchTags([...state.tags.values()], state.search).filter((tag) => !positionedIds.has(tag.id));
  const rows = [
    ...matches.map(({ href, label, fix }) => ({
      href,
      label,
      key: fix.id,
      kind: "located",
      detail: [point(fix.x, fix.y), fix.zone, formatFloor(fix)].filter(Boolean).join(" · "),
      value: `± ${metres(fix.radius95)}`,
    })),
    ...absent.map(({ id, label }) => ({
      href: buildHref({ tag: id }),
      label,
      key: id,
      kind: "unheard",
      detail: "no position at this time",
    })),
  ];
  return [
    html("div", {}, state.site.zones.length > 0 && [heading("Occupancy"), renderOccupancy(tags)]),
    heading("Positions"),
    searchBox(state.search),
    list("Tags", rows.slice(0, MAX_LISTED)),
    rows.length > MAX_LISTED && hint(`and ${count(rows.length - MAX_LISTED)} more: search, or use the map.`),
    !tags.length && hint(describeRange(range)),
  ];
}

/** A tag counts in every zone that contains it, so also in the zones around a nested one. */
function renderOccupancy(tags) {
  const counts = new Map();
  for (const { fix } of tags) {
    for (const zone of fix.zones ?? []) counts.set(zone, (counts.get(zone) ?? 0) + 1);
  }
  if (!counts.size) return hint("No tag was in a zone.");
  const entries = [...counts].sort(([a], [b]) => naturally(a, b));
  const items = entries.map(([zone, tagCount]) => html("li", {}, zone, " ", pill("tag", tagCount)));
  return html("ul", { class: "chips", "aria-label": "Occupancy" }, items);
}

function renderTag(id, tag, track) {
  const fix = tag?.fix;
  const label = tag?.label ?? state.tags.get(id)?.label ?? id;
  const periodStart = playback.end - playback.span;
  const showDates = new Date(periodStart * 1000).toDateString() !== new Date().toDateString();
  const formatLimit = (t, fallback) => (t == null ? fallback : formatTime(t, showDates));
  const buildVisitRow = ({ zone, start, end, reason }) => ({
    href: buildHref({ tag: id, t: Math.ceil(start ?? periodStart) }),
    key: `${zone} ${start}`,
    kind: fix && (start ?? -Infinity) <= playback.t && playback.t < (end ?? Infinity) ? "located" : "unheard",
    label: zone,
    detail: `${formatLimit(start, "earlier")} to ${formatLimit(end, "the period's end")}${EXIT_REASONS[reason] ?? ""}`,
    value: start != null && duration((end ?? playback.end) - start),
  });
  const visits = track?.visits ?? [];
  return [
    back(buildHref({}), "All tags"),
    title(fix ? "located" : "unheard", label, "past"),
    fix
      ? facts(
          label !== id && ["Id", id],
          ["Position", point(fix.x, fix.y)],
          formatFloor(fix) && ["Floor", fix.floor],
          ["95% radius", metres(fix.radius95)],
          ["Zone", fix.zone ?? "none"],
        )
      : note("muted", "This tag had no position at this time."),
    heading("Zone visits in the period"),
    list("Zone visits", visits.slice(-MAX_LISTED).reverse().map(buildVisitRow)),
    visits.length > MAX_LISTED &&
      hint(`and ${count(visits.length - MAX_LISTED)} earlier ones: choose a shorter period.`),
    !visits.length && hint(track ? (track.problem ?? "None.") : "Loading…"),
  ];
}
