// One shape for each kind of thing, on the map and in lists, so that colour is never the only sign.

import { svg } from "./dom.js";

const circle = (r) => `M${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const SQUARE = "M-4 -4h8v8h-8z";
const CROSS = "M-4.5 -4.5l9 9m0 -9l-9 9";

export const SYMBOLS = {
  located: { path: circle(5), colour: "tag", filled: true, text: "Tag" },
  stale: { path: circle(5), colour: "warn", text: "Stale tag" },
  lost: { path: `${circle(5)}m1.5 3.5l7 -7`, colour: "muted", text: "Last position of a lost tag" },
  unheard: { path: "M-4 0h8", colour: "muted" },
  trusted: { path: SQUARE, colour: "good", filled: true, text: "Anchor" },
  untested: { path: SQUARE, colour: "warn", text: "Anchor without its own fit" },
  doubted: { path: "M0 -6.5l6.5 6.5l-6.5 6.5l-6.5 -6.5z", colour: "warn", filled: true, text: "Anchor in doubt" },
  faulty: { path: "M0 -6l6.5 11h-13z", colour: "bad", filled: true, text: "Anchor at fault" },
  silent: { path: CROSS, colour: "bad", text: "Silent anchor" },
  ignored: { path: `${SQUARE}m0 8l8 -8`, colour: "muted", text: "Ignored anchor" },
  seems: { path: "M0 -6l6.5 11h-13z", colour: "bad", text: "Where it seems to be" },
  emitter: { path: "M0 -7l2 5l5 2l-5 2l-2 5l-2 -5l-5 -2l5 -2z", colour: "emitter", filled: true, text: "Emitter" },
  truth: { path: "M-4.5 0h9M0 -4.5v9", colour: "ink", text: "True position" },
  radius: { path: circle(7.5), colour: "tag faint", text: "95% radius" },
  emitterRadius: { path: circle(7.5), colour: "emitter faint", text: "Emitter's 95% radius" },
  trail: { path: "M-8 4l5 -6l5 4l6 -7", colour: "tag", text: "Recent fixes" },
  path: { path: "M-8 4l5 -6l5 4l6 -7", colour: "tag", text: "Path so far" },
  laterPath: { path: "M-8 4l5 -6l5 4l6 -7", colour: "tag faint", text: "Later path" },
  link: { path: "M-8 5L8 -5", colour: "good", text: "Link (thicker is stronger)" },
  proposal: { path: SQUARE, colour: "tag", text: "Proposed anchor" },
  estimated: { path: SQUARE, colour: "good", text: "Anchor at an estimated position" },
  surveyed: { path: circle(3.5), colour: "emitter", filled: true, text: "Survey point" },
  target: { path: `${circle(6)}M0 -9v5M0 4v5M-9 0h5M4 0h5`, colour: "emitter", text: "Where the tag stands" },
  best: { path: `${circle(7.5)}m4 0h7m-3.5 -3.5v7`, colour: "ink", text: "Best place for one more" },
};

export function icon(kind) {
  const { path, colour, filled } = SYMBOLS[kind];
  const paint = { fill: filled ? "currentColor" : "none", stroke: "currentColor", "stroke-width": 1.7 };
  const frame = { class: `icon ${colour}`, viewBox: "-9 -9 18 18", "aria-hidden": true };
  return svg("svg", frame, svg("path", { d: path, "stroke-linejoin": "round", ...paint }));
}
