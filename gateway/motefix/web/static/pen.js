// Drawing one frame. Points are in the canvas's pixels, and colours are the style sheet's names.

import { SYMBOLS } from "./symbols.js";

const LABEL_CELL_PX = 6;
const SCALE_PX = 26;
const LONGEST_LABEL = 24;
const PATHS = Object.fromEntries(Object.entries(SYMBOLS).map(([kind, { path }]) => [kind, new Path2D(path)]));

/** How large to draw symbols that have this many square pixels each. */
export const symbolSize = (room) => Math.min(Math.max(Math.sqrt(room / 7000), 0.55), 1);

export class Pen {
  /** The kinds of symbol that were drawn, for the legend. */
  kinds = new Set();
  #style = getComputedStyle(document.body);
  #colours = {};
  #taken = new Set();

  constructor(context) {
    this.context = context;
    this.family = this.#style.fontFamily;
    context.lineJoin = context.lineCap = "round";
    context.textBaseline = "middle";
  }

  colour = (name) => (this.#colours[name] ??= this.#style.getPropertyValue(`--${name}`));

  #paint(path, { fill, stroke, alpha = 1, width = 1, dash = [] }) {
    const { context } = this;
    context.globalAlpha = alpha;
    context.lineWidth = width;
    context.setLineDash(dash);
    if (fill) context.fillStyle = this.colour(fill);
    if (fill) context.fill(path);
    if (stroke) context.strokeStyle = this.colour(stroke);
    if (stroke) context.stroke(path);
    context.globalAlpha = 1;
  }

  line(points, style) {
    const path = new Path2D();
    for (const point of points) path.lineTo(...point);
    if (style.closed) path.closePath();
    this.#paint(path, style);
    return path;
  }

  circle(at, radius, style) {
    const path = new Path2D();
    path.arc(...at, radius, 0, 2 * Math.PI);
    this.#paint(path, style);
  }

  within(path, draw) {
    this.context.save();
    this.context.clip(path);
    draw();
    this.context.restore();
  }

  /** From where its top left corner goes to where its bottom right does, which may mirror it. */
  picture(image, [x0, y0], [x1, y1], alpha = 1) {
    this.context.save();
    this.context.globalAlpha = alpha;
    this.context.transform(Math.sign(x1 - x0), 0, 0, Math.sign(y1 - y0), x0, y0);
    this.context.drawImage(image, 0, 0, Math.abs(x1 - x0), Math.abs(y1 - y0));
    this.context.restore();
  }

  symbol(kind, [left, top], size = 1) {
    const { colour, filled } = SYMBOLS[kind];
    this.context.save();
    this.context.transform(size, 0, 0, size, left, top);
    this.#paint(PATHS[kind], { fill: "paper", stroke: "paper", width: 4.2 });
    this.#paint(PATHS[kind], { fill: filled && colour, stroke: colour, width: 1.7 });
    this.context.restore();
    this.kinds.add(kind);
    for (const cell of cells(left - 4, top - 4, 8, 8)) this.#taken.add(cell);
  }

  selected(kind, label, at) {
    this.circle(at, 12, { stroke: "ink", width: 2 });
    this.symbol(kind, at, 1.1);
    this.label(label, at, { colour: "ink", font: "700 13px", needed: true, gap: 17 });
  }

  text(text, [left, top], { colour = "muted", font = "11px", align = "left", halo = "paper" } = {}) {
    const { context } = this;
    context.setLineDash([]);
    Object.assign(context, { font: `${font} ${this.family}`, textAlign: align, lineWidth: 3 });
    Object.assign(context, { fillStyle: this.colour(colour), strokeStyle: this.colour(halo) });
    if (halo) context.strokeText(text, left, top);
    context.fillText(text, left, top);
  }

  width(text, font) {
    this.context.font = `${font} ${this.family}`;
    return this.context.measureText(text).width;
  }

  /** Beside a symbol, on whichever side is free. With none free it is left out, unless it is `needed`. */
  label(whole, [left, top], { colour, font, needed, gap = 12 }) {
    const text = whole.length > LONGEST_LABEL ? `${whole.slice(0, 10)}…${whole.slice(11 - LONGEST_LABEL)}` : whole;
    const width = this.width(text, font);
    const [after, before] = [[left + gap, top], [left - gap - width, top]];
    const [above, below] = [[left - width / 2, top - gap - 5], [left - width / 2, top + gap + 5]];
    const inView = after[0] + width < this.context.canvas.clientWidth ? after : before;
    const side = this.claim([after, before, above, below], width) ?? (needed && inView);
    if (side) this.text(text, side, { colour, font });
  }

  /** Take the first of these spots that has room for a text of this width. */
  claim(spots, width) {
    const covered = ([x, y]) => cells(x, y - 5, width, 10);
    const { clientWidth, clientHeight } = this.context.canvas;
    const fits = ([x, y]) => x >= SCALE_PX && x + width <= clientWidth && y <= clientHeight - SCALE_PX;
    const spot = spots.find((spot) => fits(spot) && !covered(spot).some((cell) => this.#taken.has(cell)));
    for (const cell of spot ? covered(spot) : []) this.#taken.add(cell);
    return spot;
  }
}

function cells(left, top, width, height) {
  const [x0, y0, x1, y1] = [left, top, left + width, top + height].map((edge) => Math.floor(edge / LABEL_CELL_PX));
  const found = [];
  for (let y = y0; y <= y1; y++) for (let x = x0; x <= x1; x++) found.push(y * 4096 + x);
  return found;
}
