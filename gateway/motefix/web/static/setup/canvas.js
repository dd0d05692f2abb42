// The editor's map: it draws the draft, and passes taps and drags to the current step in site coordinates.

import { Camera, steer } from "../camera.js";
import { byId, show } from "../dom.js";
import { drawGround, drawScale, nameZones, onFloor } from "../draw-ground.js";
import { point } from "../format.js";
import { computeBoundingBox } from "../geometry.js";
import { renderLegend } from "../legend.js";
import { Pen } from "../pen.js";
import { getPlanCorners } from "../plan-image.js";
import { editor, notifyChange } from "./store.js";

const DEFAULT_BOUNDS = [0, 0, 30, 20];
const MARGIN_M = 3;
const MOUSE_TOLERANCE_PX = 10;
const TOUCH_TOLERANCE_PX = 20;

const canvas = byId("map");
const camera = new Camera(notifyChange);
let bounds = DEFAULT_BOUNDS;
/** What `bounds` was computed for. It ignores the points, so that the view does not move while they are edited. */
let boundsKey = null;
let pointerXy = null;

export const getImageUrl = (image) => `api/image?${new URLSearchParams({ name: image })}`;

/** Return the distance in metres within which `event`'s pointer picks something. */
export const getTolerance = (event) =>
  (event?.pointerType === "touch" ? TOUCH_TOLERANCE_PX : MOUSE_TOLERANCE_PX) / camera.scale;

/** Connect the pointer and the keys. `getStep` returns the current step. */
export function initializeCanvas(getStep) {
  const handleTap = (at, event) => {
    getStep().handleTap?.(camera.toSite(...at), event);
    notifyChange();
  };
  const handleGrab = (at, event) => {
    const drag = getStep().handleGrab?.(camera.toSite(...at), event);
    return drag && { move: (to, moveEvent) => drag.move(camera.toSite(...to), moveEvent), end: drag.end };
  };
  const keys = steer(camera, canvas, handleTap, handleGrab);
  byId("zoom-in").onclick = keys["+"];
  byId("zoom-out").onclick = keys["-"];
  byId("zoom-fit").onclick = () => {
    boundsKey = null;
    camera.fit();
  };
  const setPointer = (xy) => {
    pointerXy = xy;
    byId("pointer").hidden = !xy;
    show(byId("pointer"), xy && point(...xy));
    notifyChange();
  };
  canvas.addEventListener("pointermove", ({ offsetX, offsetY, pointerType }) => {
    if (pointerType !== "touch") setPointer(camera.toSite(offsetX, offsetY));
  });
  canvas.onpointerleave = () => setPointer(null);
  new ResizeObserver(notifyChange).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").onchange = notifyChange;
}

/** Draw the current floor with the step's overlay. Return whether a floor plan could not be decoded. */
export function drawCanvas(step) {
  const { draft, floor } = editor;
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  const pen = new Pen(canvas.getContext("2d"));
  pen.context.scale(devicePixelRatio, devicePixelRatio);
  updateBounds();
  camera.frame(width, height, bounds);

  const plans = draft.plans.map((plan) => ({ ...plan, url: getImageUrl(plan.image) }));
  const heat = step.getHeatMap?.();
  const { zones, planFailed } = drawGround(pen, camera, { ...draft, plans, bounds }, { floor, heat, planOpacity: 0.8 });
  drawPoints(pen);
  step.drawOverlay?.(pen, camera, pointerXy);
  nameZones(pen, zones);
  drawScale(pen, camera);
  renderLegend(pen.kinds, heat);
  return planFailed;
}

function updateBounds() {
  const { draft, floor } = editor;
  const plans = draft.plans.filter(onFloor(floor));
  const key = JSON.stringify([floor, plans.map(({ extent, rotation }) => [extent, rotation])]);
  if (key === boundsKey || editor.isDragging) return;
  boundsKey = key;
  const points = [...draft.anchors, ...draft.survey].map(({ x, y }) => [x, y]);
  points.push(...draft.zones.flatMap((zone) => zone.polygon));
  if (plans.length) {
    bounds = computeBoundingBox([...plans.flatMap(getPlanCorners), ...points]);
  } else if (points.length) {
    bounds = computeBoundingBox(points).map((edge, index) => edge + (index < 2 ? -MARGIN_M : MARGIN_M));
  } else {
    bounds = DEFAULT_BOUNDS;
  }
}

function drawPoints(pen) {
  const { draft, floor, analysis } = editor;
  for (const { x, y } of draft.survey.filter(onFloor(floor))) pen.symbol("surveyed", camera.toScreen(x, y));
  const anchors = draft.anchors.filter(onFloor(floor));
  for (const { id, x, y, radius95 } of anchors) {
    const kind = radius95 > 0 ? "estimated" : "trusted";
    pen.symbol(Object.hasOwn(analysis.anchor_problems, id) ? "doubted" : kind, camera.toScreen(x, y), 1.15);
  }
  for (const { id, x, y } of anchors)
    pen.label(id, camera.toScreen(x, y), { colour: "ink", font: "600 12px", gap: 15 });
}
