// Which part of the site the canvas shows, and the mouse, fingers and keys that change it.

const MARGIN = { left: 42, right: 20, top: 56, bottom: 34 };
const PAN_PX = 60;
const ZOOM_STEP = 1.5;
const TAP_PX = 6;

export class Camera {
  /** The centre in metres, and pixels a metre. */
  x = 0;
  y = 0;
  scale = 1;
  /** The point in metres that buttons and keys zoom about, while it is in view. */
  pivot = null;
  #bounds = [0, 0, 1, 1];
  #moved = false;

  constructor(onChange) {
    this.changed = onChange;
  }

  toScreen = (x, y) => [this.width / 2 + (x - this.x) * this.scale, this.height / 2 - (y - this.y) * this.scale];
  toSite = (left, top) =>
    [this.x + (left - this.width / 2) / this.scale, this.y - (top - this.height / 2) / this.scale];
  sees = ([left, top]) => left >= 0 && left <= this.width && top >= 0 && top <= this.height;
  /** Square pixels for each of these things that is in view. */
  room = (things) => (this.width * this.height) / things.filter(({ at }) => this.sees(at)).length;

  /** Until the user moves it, the camera keeps all of `bounds` in view. */
  frame(width, height, bounds) {
    if (String(bounds) !== String(this.#bounds)) this.#moved = false;
    [this.width, this.height, this.#bounds] = [width, height, bounds];
    const [x0, y0, x1, y1] = bounds;
    const { left, right, top, bottom } = MARGIN;
    this.whole = Math.max(Math.min((width - left - right) / (x1 - x0), (height - top - bottom) / (y1 - y0)), 1e-6);
    if (this.#moved) return;
    this.scale = this.whole;
    this.x = (x0 + x1) / 2 - (left - right) / 2 / this.scale;
    this.y = (y0 + y1) / 2 + (top - bottom) / 2 / this.scale;
  }

  fit() {
    this.#moved = false;
    this.changed();
  }

  pan(right, down) {
    this.x -= right / this.scale;
    this.y += down / this.scale;
    this.#moved = true;
    this.changed();
  }

  centreOn(x, y) {
    const [left, top] = this.toScreen(x, y);
    this.pan(this.width / 2 - left, this.height / 2 - top);
  }

  /** About a point on the canvas, by default the pivot or else the centre. */
  zoom(factor, ...at) {
    const pivot = this.pivot && this.toScreen(...this.pivot);
    const [left, top] = at.length ? at : pivot && this.sees(pivot) ? pivot : [this.width / 2, this.height / 2];
    const fixed = this.toSite(left, top);
    this.scale = Math.min(Math.max(this.scale * factor, this.whole / 4), Math.max(400, this.whole));
    const [nowLeft, nowTop] = this.toScreen(...fixed);
    this.pan(left - nowLeft, top - nowTop);
  }
}

/**
 * Returns what each key does, for buttons to do the same.
 * `onGrab` may return `{ move, end }`, to drag what is under the pointer instead of panning.
 */
export function steer(camera, canvas, onTap, onGrab) {
  const down = new Map();
  let travelled = 0;
  let drag = null;
  const endDrag = () => {
    if (travelled > TAP_PX) drag?.end();
    drag = null;
  };
  const at = (event) => [event.offsetX, event.offsetY];
  const gap = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    endDrag();
    if (!down.size) drag = onGrab?.(at(event), event);
    travelled = down.size ? Infinity : 0;
    down.set(event.pointerId, at(event));
  };
  canvas.onpointermove = (event) => {
    const [before, now] = [down.get(event.pointerId), at(event)];
    if (!before) return;
    const other = [...down.values()].find((pointer) => pointer !== before);
    down.set(event.pointerId, now);
    travelled += gap(before, now);
    if (other) camera.zoom(gap(now, other) / gap(before, other) || 1, ...other);
    if (travelled <= TAP_PX) return;
    if (drag) drag.move(now, event);
    else camera.pan((now[0] - before[0]) / down.size ** 2, (now[1] - before[1]) / down.size ** 2);
  };
  canvas.onpointerup = (event) => {
    endDrag();
    if (down.delete(event.pointerId) && travelled <= TAP_PX) onTap(at(event), event);
  };
  canvas.onpointercancel = (event) => {
    endDrag();
    down.delete(event.pointerId);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    camera.zoom(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), ...at(event));
  };

  const keys = {
    ArrowLeft: () => camera.pan(PAN_PX, 0),
    ArrowRight: () => camera.pan(-PAN_PX, 0),
    ArrowUp: () => camera.pan(0, PAN_PX),
    ArrowDown: () => camera.pan(0, -PAN_PX),
    "+": () => camera.zoom(ZOOM_STEP),
    "=": () => camera.zoom(ZOOM_STEP),
    "-": () => camera.zoom(1 / ZOOM_STEP),
    0: () => camera.fit(),
  };
  canvas.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  return keys;
}
