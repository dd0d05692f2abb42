// Tags and emitters on the map, with their trails, radii and labels.

import { symbolSize } from "./pen.js";
import { tagHref } from "./route.js";
import { state } from "./state.js";
import { SYMBOLS } from "./symbols.js";

/** With less canvas for each tag in view, or with more tags, only the selected one has its trail and radius. */
const DETAILED_PX2 = 10_000;
const MOST_DETAILED = 25;
const LABELLED_PX2 = 4000;

/** `glide` runs from 0 to 1 as tags move to their new fixes. Returns what can be picked, as `drawAnchors` does. */
export function drawTags(pen, camera, scene, glide) {
  const tags = (scene.tags ?? [])
    .filter((tag) => tag.fix.floor === scene.floor)
    .map((tag) => ({ ...tag, at: gliding(camera, tag, glide), selected: tag === scene.tag }))
    .filter((tag) => tag.selected || camera.sees(tag.at));
  const room = camera.room(tags);
  const selected = tags.find((tag) => tag.selected);
  const detailed = tags.filter((tag) => tag.selected || (room >= DETAILED_PX2 && tags.length <= MOST_DETAILED));

  if (scene.path) drawPath(pen, camera, scene);
  if (selected) drawLinks(pen, camera, selected, scene.heard);
  for (const { at, fix, state } of selected ? [selected] : detailed) {
    if (state !== "lost" && fix.radius95) drawRadius(pen, at, fix.radius95 * camera.scale, SYMBOLS[state].colour, fix.flags.length ? [6, 5] : []);
  }
  for (const { x, y, radius95 } of (scene.emitters ?? []).filter((emitter) => emitter.floor === scene.floor)) {
    if (!selected) drawRadius(pen, camera.toScreen(x, y), radius95 * camera.scale, "emitter");
    pen.symbol("emitter", camera.toScreen(x, y), 1.2);
  }
  for (const tag of detailed) drawTrail(pen, camera, tag);
  for (const tag of detailed) drawTruth(pen, camera, tag);
  for (const tag of tags) pen.symbol(tag.state, tag.at, symbolSize(room));
  if (selected) pen.selected(selected.state, selected.label, selected.at);
  for (const tag of room >= LABELLED_PX2 ? tags : []) {
    const needed = detailed.includes(tag);
    if (!tag.selected) pen.label(tag.label, tag.at, { colour: "ink", font: "600 12px", needed });
  }
  return tags.map((tag) => ({ at: tag.at, href: tagHref(tag), label: tag.label }));
}

function gliding(camera, { fix, trail, renewed }, glide) {
  const from = (renewed && trail.at(-2)) || fix;
  return camera.toScreen(from.x + (fix.x - from.x) * glide, from.y + (fix.y - from.y) * glide);
}

function drawRadius(pen, at, radius, colour, dash) {
  pen.circle(at, radius, { fill: colour, alpha: 0.05 });
  pen.circle(at, radius, { stroke: colour, alpha: 0.45, dash });
  pen.kinds.add(colour === "emitter" ? "emitterRadius" : "radius");
}

function drawTrail(pen, camera, { at, trail, state }) {
  const points = [...trail.slice(0, -1).map(({ x, y }) => camera.toScreen(x, y)), at];
  for (let end = 2; end <= points.length; end++) {
    const alpha = (0.6 * end) / points.length;
    pen.line(points.slice(end - 2, end), { stroke: SYMBOLS[state].colour, width: 2, alpha });
    pen.kinds.add("trail");
  }
}

/** `path` holds segments without gaps, each a list of `[t, x, y, floor]`. */
function drawPath(pen, camera, { path, floor, t }) {
  for (const segment of path.filter(([[, , , segmentFloor]]) => segmentFloor === floor)) {
    const points = segment.map(([, x, y]) => camera.toScreen(x, y));
    const pastCount = segment.findLastIndex(([time]) => time <= t) + 1;
    pen.line(points.slice(Math.max(pastCount - 1, 0)), { stroke: "tag", width: 1.5, alpha: 0.25 });
    pen.line(points.slice(0, pastCount), { stroke: "tag", width: 2, alpha: 0.75 });
    if (pastCount > 0) pen.kinds.add("path");
    if (pastCount < points.length) pen.kinds.add("laterPath");
  }
}

function drawTruth(pen, camera, { at, fix, truth }) {
  if (truth?.[2] !== fix.floor) return;
  const real = camera.toScreen(truth[0], truth[1]);
  pen.line([at, real], { stroke: "ink", alpha: 0.6, dash: [1, 3] });
  pen.symbol("truth", real);
}

/** The stronger the signal, the heavier the line. */
function drawLinks(pen, camera, tag, heard) {
  for (const [id, dbm] of heard) {
    const { x, y, floor } = state.anchors.get(id);
    const strength = Math.min(Math.max((dbm + 95) / 45, 0), 1) ** 2;
    const style = { stroke: "good", width: 0.6 + 2 * strength, alpha: 0.14 + 0.5 * strength };
    if (floor !== tag.fix.floor) continue;
    pen.line([tag.at, camera.toScreen(x, y)], style);
    pen.kinds.add("link");
  }
}
