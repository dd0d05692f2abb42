// What stands still: the floor, its plan, the zones and the scale in metres.

import { number } from "./format.js";
import { drawHeat } from "./heat.js";
import { drawPlan } from "./plan-image.js";

const GRID_PX = 55;
const ZONE_FONT = "500 11px";

export const onFloor = (floor) => (thing) => thing.floor == null || thing.floor === floor;

/** Each of `site.plans` needs a `url`. Returns the zones as drawn, and whether a plan could not be decoded. */
export function drawGround(pen, camera, site, { floor, heat, planOpacity }) {
  const [x0, y0, x1, y1] = site.bounds;
  const outline = (corners) => corners.map((corner) => camera.toScreen(...corner));
  const zones = site.zones.filter(onFloor(floor));
  const bounds = outline([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]);
  const edge = pen.line(bounds, { closed: true, fill: "paper", stroke: "line" });
  for (const zone of zones) pen.line(outline(zone.polygon), { fill: "room" });
  const opacity = planOpacity ?? pen.colour("plan-opacity");
  const statuses = site.plans.filter(onFloor(floor)).map((plan) => drawPlan(pen, camera, plan, plan.url, opacity));
  const { xs, ys } = gridLines(camera);
  for (const [left] of xs) pen.line([[left, 0], [left, camera.height]], { stroke: "wall", alpha: 0.16 });
  for (const [top] of ys) pen.line([[0, top], [camera.width, top]], { stroke: "wall", alpha: 0.16 });
  if (heat?.raster.floor === floor) pen.within(edge, () => drawHeat(pen, camera, heat));
  const outlines = zones.map(({ name, polygon }) => {
    const corners = outline(polygon);
    return { name, corners, path: pen.line(corners, { closed: true, stroke: "wall", width: 1.4 }) };
  });
  return { zones: outlines, planFailed: statuses.includes("failed") };
}

export function nameZones(pen, zones) {
  for (const zone of zones) nameZone(pen, zone);
}

export function drawScale(pen, camera) {
  const { xs, ys } = gridLines(camera);
  for (const [left, text] of xs) pen.text(text, [left, camera.height - 11], { align: "center", halo: "page" });
  for (const [top, text] of ys) if (top < camera.height - 24) pen.text(text, [5, top], { halo: "page" });
}

/** Each line's place on the canvas, and its label. */
function gridLines(camera) {
  const least = (GRID_PX + (Math.abs(camera.x) > 1e4 ? 40 : 0)) / camera.scale;
  const step = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(least))).find((step) => step >= least);
  const between = (low, high) => {
    const first = Math.ceil(low / step);
    return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
  };
  const label = (value) => `${number(value, step < 1 ? 1 : 0)} m`;
  const [[x0, y1], [x1, y0]] = [camera.toSite(0, 0), camera.toSite(camera.width, camera.height)];
  return {
    xs: between(x0, x1).map((x) => [camera.toScreen(x, 0)[0], label(x)]),
    ys: between(y0, y1).map((y) => [camera.toScreen(0, y)[1], label(y)]),
  };
}

/** The name goes inside a corner, or else in the middle, or nowhere if it does not fit. */
function nameZone(pen, { name, corners, path }) {
  const [lefts, tops] = [0, 1].map((axis) => corners.map((corner) => corner[axis]));
  const [x0, y0, x1, y1] = [Math.min(...lefts), Math.min(...tops), Math.max(...lefts), Math.max(...tops)];
  const width = pen.width(name, ZONE_FONT);
  const inside = (x, y) => pen.context.isPointInPath(path, x * devicePixelRatio, y * devicePixelRatio);
  const inCorners = [x0 + 7, x1 - 7 - width].flatMap((x) => [[x, y0 + 12], [x, y1 - 12]]);
  const spots = [...inCorners, [(x0 + x1 - width) / 2, (y0 + y1) / 2]];
  const spot = pen.claim(spots.filter(([x, y]) => inside(x - 6, y - 6) && inside(x + width + 6, y + 6)), width);
  if (spot) pen.text(name, spot, { font: ZONE_FONT, halo: null });
}
