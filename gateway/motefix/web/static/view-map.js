// The map view: all tags, or one tag in detail.

import { question } from "./daemon.js";
import { html, svg } from "./dom.js";
import { ago, count, duration, metres, number, percent, point } from "./format.js";
import { back, facts, figures, heading, hint, list, note, searchBox, title } from "./parts.js";
import { anchorHref, tagHref, viewHref } from "./route.js";
import { searchTags } from "./search.js";
import { score, state } from "./state.js";
import { anchorKind } from "./verdicts.js";

const MOST_LISTED = 100;
const FLAGS = {
  few_anchors: "Few anchors hear this tag, so its position is doubtful.",
  collinear: "The anchors that hear this tag stand in a line, so it may be on the other side of them.",
  outside_bounds: "The tag is probably outside the area that was searched.",
  poor_fit: "The readings fit no place well. The tag may be shielded or outside the site.",
};
const BASES = { site: "this site's links", pooled: "the site's pooled line", prior: "none yet: a typical CC2420" };

const askTag = question("api/tag");

export function mapView({ tag: id }) {
  const tag = state.tags.get(id);
  const details = tag && ["located", "stale"].includes(tag.state) ? askTag({ id }, `${tag.fix?.t} ${tag.state}`) : null;
  const heat = details?.surface && { raster: details.surface, colour: "tag", legend: ["Less likely", "more likely"] };
  const heard = (details?.heard ?? []).filter(([anchor]) => state.anchors.has(anchor));
  const tags = [...state.tags.values()];
  const shown = id == null ? searchTags(tags, state.search) : tags;
  const focus = (id != null ? [tag] : state.search.trim() ? shown : []).filter((each) => each?.fix);
  const focused = new Set(focus);
  const drawn = shown.filter((each) => each.fix && (each.state !== "lost" || focused.has(each)));
  return {
    panel: id == null ? allTags(shown) : [back(viewHref("map"), "All tags"), tag ? oneTag(tag, heard) : unknown(id)],
    scene: { tags: drawn, focus, emitters: state.emitters, tag, heard, heat },
  };
}

const unknown = (id) => [title("unheard", id, "unheard"), note("muted", "No tag with this id is being heard.")];
const floorOf = (fix) => state.site.floors.length > 1 && `floor ${fix.floor}`;

const getAge = (tag) => (tag.lastSeen == null || state.now == null ? null : Math.max(state.now - tag.lastSeen, 0));

/** A status's reason names the timeout that expired, not the time since, so that is replaced by the tag's age. */
const describeState = (tag) =>
  getAge(tag) == null ? tag.reason : tag.reason.replace(/ for [\d.]+ s\b/, ` for ${duration(getAge(tag))}`);

function allTags(found) {
  const tags = [...state.tags.values()];
  const inState = (...states) => count(tags.filter((tag) => states.includes(tag.state)).length);
  return [
    html("div", {},
      heading("Tags"),
      figures(["Located", inState("located")], ["Stale", inState("stale")], ["Missing", inState("lost", "unheard")]),
      state.site.simulated && runningError(),
      state.emitters.length > 0 && [heading("Emitters"), facts(...state.emitters.map(emitterFacts))]),
    heading("Positions"),
    searchBox(state.search),
    list("Tags", found.slice(0, MOST_LISTED).map(tagRow)),
    found.length > MOST_LISTED && hint(`and ${count(found.length - MOST_LISTED)} more: search, or use the map.`),
    !found.length && hint(tags.length ? "No tag matches." : "No tag has been heard yet."),
  ];
}

function runningError() {
  const scores = state.scores.flat();
  const errors = Float64Array.from(scores, ({ error }) => error).sort();
  const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value, 0) / values.length : null);
  return [
    heading("Error against the simulation"),
    figures(
      ["Mean", metres(mean(errors))],
      ["90% under", metres(errors[Math.floor(0.9 * errors.length)])],
      ["Inside radius", percent(mean(scores.map(({ held }) => held)))]),
  ];
}

const emitterFacts = (emitter) => [
  [emitter.channel == null ? "Any channel" : `Channel ${emitter.channel}`, floorOf(emitter)].filter(Boolean).join(", "),
  `${point(emitter.x, emitter.y)} ± ${metres(emitter.radius95)}`,
];

function tagRow(tag) {
  const { fix } = tag;
  const located = fix && tag.state === "located";
  const where = fix ? [point(fix.x, fix.y), fix.zone, floorOf(fix)] : [tag.last_zone];
  const detail = [tag.name && `id ${tag.id}`, ...where, located ? fix.flags.length && "doubtful" : !fix && describeState(tag)];
  return {
    href: tagHref(tag),
    kind: tag.state,
    label: tag.label,
    detail: detail.filter(Boolean).join(" · "),
    value: html("span", {},
      located ? `± ${metres(fix.radius95)}` : tag.state,
      getAge(tag) != null && html("small", {}, ago(getAge(tag)))),
  };
}

function oneTag(tag, heard) {
  const { fix } = tag;
  const located = tag.state === "located";
  return [
    title(tag.state, tag.label, tag.state),
    !located && note("warn", `No fix: ${describeState(tag)}.`),
    facts(
      tag.name && ["Id", tag.id],
      getAge(tag) != null && ["Last heard", ago(getAge(tag))],
      !fix && tag.last_zone && ["Last zone", tag.last_zone]),
    fix && facts(
      [located ? "Position" : "Last position", point(fix.x, fix.y)],
      floorOf(fix) && ["Floor", fix.floor],
      fix.solver && ["95% radius", metres(fix.radius95)],
      fix.zone && [located ? "Zone" : "Last zone", fix.zone, fix.zone_probability && ` (${percent(fix.zone_probability)})`],
      located && fix.moving != null && ["Motion", fix.moving ? "moving" : `still for ${duration(state.now - fix.stationary_since)}`],
      located && tag.truth && ["True error", metres(score(tag).error)],
      fix.solver && ["Solver", fix.solver],
      fix.solver && ["Calibration", BASES[fix.calibration]]),
    located && fix?.flags.map((flag) => note("warn", FLAGS[flag] ?? flag)),
    heard.length > 0 && [
      heading(`${located ? "Heard" : "Last heard"} by ${heard.length} of ${state.anchors.size} anchors`),
      list("Anchors that hear it", heard.slice(0, MOST_LISTED).map(heardRow)),
    ],
  ];
}

function heardRow([id, dbm]) {
  const anchor = state.anchors.get(id);
  const strength = svg("rect", { width: `${Math.max((dbm + 100) / 0.65, 2)}%`, height: "100%" });
  const value = [svg("svg", { class: "bar", "aria-hidden": true }, strength), `${number(dbm)} dBm`];
  return { href: anchorHref(anchor), kind: anchorKind(anchor), label: id, value };
}
