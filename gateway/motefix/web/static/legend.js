// The legend under a map.

import { byId, html, show } from "./dom.js";
import { ramp } from "./heat.js";
import { icon, SYMBOLS } from "./symbols.js";

/** Show the colour scale of `heat`, if there is one, and the symbols in the set `kinds`. */
export function renderLegend(kinds, heat) {
  const symbols = Object.keys(SYMBOLS).filter((kind) => kinds.has(kind));
  show(
    byId("legend"),
    heat && html("span", { class: "ink" }, heat.legend[0], ramp(heat.colour), heat.legend[1]),
    symbols.map((kind) => html("span", {}, icon(kind), SYMBOLS[kind].text)),
  );
}
