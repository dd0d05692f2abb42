// Anchors on the map, where the moved ones seem to be, and where one more would help.

import { symbolSize } from "./pen.js";
import { anchorHref } from "./route.js";
import { state } from "./state.js";
import { SYMBOLS } from "./symbols.js";
import { anchorKind, hasMoved, needsAttention } from "./verdicts.js";

/** Canvas area for each anchor in view, below which only the faulty ones are labelled. */
const LABELLED_PX2 = 4000;

/** Returns what can be picked, each with `at`, `href` and `label`. */
export function drawAnchors(pen, camera, scene) {
  // The history holds no anchor statuses, so a past scene shows none.
  const anchors = [...state.anchors.values()]
    .filter((anchor) => anchor.floor === scene.floor)
    .map((anchor) => ({ ...anchor, at: camera.toScreen(anchor.x, anchor.y), kind: scene.isPast ? "trusted" : anchorKind(anchor) }));
  const room = camera.room(anchors);
  const selected = anchors.find((anchor) => anchor.id === scene.anchor?.id);

  const moved = scene.moves ? [...state.anchors.values()].filter(hasMoved) : [];
  for (const { id, x, y, floor, seems_at } of moved.filter((anchor) => (anchor.seems_on_floor ?? anchor.floor) === scene.floor)) {
    const estimate = camera.toScreen(...seems_at);
    if (floor === scene.floor) pen.line([camera.toScreen(x, y), estimate], { stroke: "bad", width: 1.5, dash: [4, 5] });
    else pen.label(`${id}, from floor ${floor}`, estimate, { colour: "bad", font: "11px", needed: true });
    pen.symbol("seems", estimate);
  }
  for (const anchor of anchors) pen.symbol(anchor.kind, anchor.at, needsAttention(anchor) ? 1 : symbolSize(room));
  if (scene.best) pen.symbol("best", camera.toScreen(scene.best.x, scene.best.y), 1.3);
  if (selected) pen.selected(selected.kind, selected.id, selected.at);
  for (const anchor of anchors) {
    if (anchor === selected || !camera.sees(anchor.at) || (room < LABELLED_PX2 && !needsAttention(anchor))) continue;
    pen.label(anchor.id, anchor.at, { colour: SYMBOLS[anchor.kind].colour, font: "11px", gap: 11 });
  }
  return anchors.map((anchor) => ({ at: anchor.at, href: anchorHref(anchor), label: `Anchor ${anchor.id}` }));
}
