// A raster from the daemon, drawn as bands of one colour that deepen with the value.

import { svg } from "./dom.js";

const BANDS = 8;
const MOST_PIXELS = 400_000;

const opacity = (band) => (0.72 * band) / (BANDS - 1);
const blend = (at, value) => value(Math.floor(at)) * (1 - (at % 1)) + value(Math.ceil(at)) * (at % 1);
const pictures = new WeakMap();

/** The level, from 0 to 255, at a column and row that need not be whole. */
function levelAt({ levels, columns }, column, row) {
  const rows = levels.length / columns;
  const [x, y] = [Math.min(Math.max(column - 0.5, 0), columns - 1), Math.min(Math.max(row - 0.5, 0), rows - 1)];
  return blend(y, (line) => blend(x, (cell) => levels[line * columns + cell]));
}

function picture(raster) {
  if (!pictures.has(raster)) {
    const levels = Uint8Array.from(atob(raster.levels), (byte) => byte.charCodeAt(0));
    const grid = { levels, columns: raster.columns };
    const zoom = Math.min(Math.ceil(Math.sqrt(MOST_PIXELS / grid.levels.length)), 12);
    const image = new ImageData(zoom * grid.columns, (zoom * grid.levels.length) / grid.columns);
    for (let y = 0, alpha = 3; y < image.height; y++) {
      for (let x = 0; x < image.width; x++, alpha += 4) {
        const level = levelAt(grid, (x + 0.5) / zoom, (y + 0.5) / zoom);
        image.data[alpha] = 255 * opacity(Math.floor((BANDS * level) / 256));
      }
    }
    const canvas = new OffscreenCanvas(image.width, image.height);
    canvas.getContext("2d").putImageData(image, 0, 0);
    pictures.set(raster, { grid, canvas });
  }
  return pictures.get(raster);
}

export function drawHeat(pen, camera, { raster, colour }) {
  const { canvas } = picture(raster);
  const tint = canvas.getContext("2d");
  Object.assign(tint, { globalCompositeOperation: "source-in", fillStyle: pen.colour(colour) });
  tint.fillRect(0, 0, canvas.width, canvas.height);
  const [x0, y0, x1, y1] = raster.extent;
  pen.picture(canvas, camera.toScreen(x0, y0), camera.toScreen(x1, y1));
}

export function valueAt(raster, x, y) {
  const [x0, y0, x1, y1] = raster.extent;
  if (x < x0 || x > x1 || y < y0 || y > y1) return null;
  const cell = (x1 - x0) / raster.columns;
  const level = levelAt(picture(raster).grid, (x - x0) / cell, (y - y0) / cell);
  return raster.low + ((raster.high - raster.low) * level) / 255;
}

export const ramp = (colour) =>
  svg("svg", { class: `ramp ${colour}`, viewBox: `0 0 ${BANDS} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    Array.from({ length: BANDS }, (_, x) =>
      svg("rect", { x, width: 1, height: 1, fill: "currentColor", opacity: opacity(x) })));
