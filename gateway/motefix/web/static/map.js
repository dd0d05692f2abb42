// The canvas: it draws whatever scene the view hands it, and says what the pointer is on.

import { Camera, steer } from "./camera.js";
import { byId, show } from "./dom.js";
import { drawAnchors } from "./draw-anchors.js";
import { drawGround, drawScale, nameZones } from "./draw-ground.js";
import { drawTags } from "./draw-tags.js";
import { point } from "./format.js";
import { computeBoundingBox } from "./geometry.js";
import { valueAt } from "./heat.js";
import { renderLegend } from "./legend.js";
import { renderMapNotice } from "./map-notice.js";
import { Pen } from "./pen.js";
import { getPlanCorners } from "./plan-image.js";
import { route, viewHref } from "./route.js";
import { state } from "./state.js";

const GLIDE_MS = 350;
const MOST_GLIDING = 100;
const REACH_PX = 16;
const PLAN_PROBLEM = "The floor plan cannot be shown: its file is missing, damaged or not an image.";

const canvas = byId("map");
const camera = new Camera(redraw);
const calm = matchMedia("(prefers-reduced-motion)");
let scene = null;
let targets = [];
let frame = 0;

export function showScene(next) {
  scene = next;
  redraw();
}

/** Bring a point into view, if it is not. */
export function reveal({ x, y }) {
  if (camera.width && !camera.sees(camera.toScreen(x, y))) camera.centreOn(x, y);
}

function redraw() {
  frame ||= requestAnimationFrame(draw);
}

function draw() {
  frame = 0;
  const { clientWidth: width, clientHeight: height } = canvas;
  if (!scene || !width) return;
  [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  const pen = new Pen(canvas.getContext("2d"));
  pen.context.scale(devicePixelRatio, devicePixelRatio);
  camera.frame(width, height, computeViewBounds(state.site));
  const gliding = !calm.matches && scene.tags?.length <= MOST_GLIDING;
  const left = gliding ? Math.max(1 - (performance.now() - state.received.tags) / GLIDE_MS, 0) : 0;
  const plans = (state.planVersions ?? []).map((version, index) =>
    ({ ...state.site.plans[index], url: `plans/${index}?version=${version}` })).slice(0, state.site.plans.length);
  const { zones, planFailed } = drawGround(pen, camera, { ...state.site, plans }, scene);
  const anchors = drawAnchors(pen, camera, scene);
  nameZones(pen, zones); // before the tags, or the names would jump out of their way
  targets = [...drawTags(pen, camera, scene, 1 - left ** 2), ...anchors];
  drawScale(pen, camera);
  renderLegend(pen.kinds, scene.heat);
  const focus = scene.focus ?? [];
  const pivot = focus.length === 1 ? focus[0].fix : scene.anchor;
  camera.pivot = pivot?.floor === scene.floor ? [pivot.x, pivot.y] : null;
  renderMapNotice(camera, scene.floor, focus, planFailed && PLAN_PROBLEM);
  if (left > 0) redraw();
}

/** The search area, extended to the zones and plans of all floors. */
function computeViewBounds({ bounds, zones, plans }) {
  const corners = [...zones.flatMap((zone) => zone.polygon), ...plans.flatMap(getPlanCorners)];
  return computeBoundingBox([bounds.slice(0, 2), bounds.slice(2), ...corners]);
}

function nearest([left, top]) {
  const gap = ({ at }) => Math.hypot(at[0] - left, at[1] - top);
  return targets.filter((target) => gap(target) <= REACH_PX).sort((a, b) => gap(a) - gap(b))[0];
}

const keys = steer(camera, canvas, (at) => (location.hash = nearest(at)?.href ?? viewHref(route().view)));
byId("zoom-in").onclick = keys["+"];
byId("zoom-out").onclick = keys["-"];
byId("zoom-fit").onclick = keys[0];

canvas.addEventListener("pointermove", ({ offsetX, offsetY, pointerType }) => {
  if (!scene || pointerType === "touch") return;
  const [target, at] = [nearest([offsetX, offsetY]), camera.toSite(offsetX, offsetY)];
  const value = scene.heat?.unit ? valueAt(scene.heat.raster, ...at) : null;
  canvas.classList.toggle("over", Boolean(target));
  byId("pointer").hidden = false;
  show(byId("pointer"), target?.label ?? [value != null && `${scene.heat.unit(value)} at `, point(...at)]);
});
canvas.onpointerleave = () => (byId("pointer").hidden = true);
new ResizeObserver(redraw).observe(canvas);
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
