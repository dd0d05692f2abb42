// An anchor's links and its regression line: distance, on a log scale, against RSSI.

import { svg } from "./dom.js";
import { metres, number } from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM] = [340, 230, 44, 8, 326, 194];
const DISTANCES = [0.1, 1, 10, 100, 1000].flatMap((decade) => [decade, 2 * decade, 5 * decade]);

/** `own` is a second line, as slope and intercept, to draw dashed. */
export function regressionChart({ slope, intercept, error }, links, own) {
  const levels = links.length ? links.map(([, dbm]) => dbm) : [-90, -50];
  const lengths = links.length ? links.map(([, , length]) => Math.log10(length)) : [0, 1.5];
  const weak = 10 * Math.floor(Math.min(...levels) / 10 - 0.1);
  const strong = 10 * Math.ceil(Math.max(...levels) / 10 + 0.1);
  const [near, far] = [Math.min(...lengths) - 0.3, Math.max(...lengths) + 0.3];
  const x = (dbm) => LEFT + ((RIGHT - LEFT) * (dbm - weak)) / (strong - weak);
  const y = (decades) => BOTTOM - ((BOTTOM - TOP) * (decades - near)) / (far - near);
  const line = (ends, rise, base) => ends.map((dbm) => `${x(dbm)} ${y(base + rise * dbm)}`).join("L");
  const band = [line([weak, strong], slope, intercept + 2 * error), line([strong, weak], slope, intercept - 2 * error)];
  const step = strong - weak > 70 ? 20 : 10;
  const ticks = Array.from({ length: (strong - weak) / step + 1 }, (_, index) => weak + step * index);
  const plot = { x: LEFT, y: TOP, width: RIGHT - LEFT, height: BOTTOM - TOP };
  const label = `Distance against RSSI for ${links.length} links, with the regression line`;

  return svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    ticks.map((dbm) => [
      svg("path", { class: "rule", d: `M${x(dbm)} ${TOP}V${BOTTOM}` }),
      svg("text", { x: x(dbm), y: BOTTOM + 15, "text-anchor": "middle" }, number(dbm)),
    ]),
    DISTANCES.filter((length) => near < Math.log10(length) && Math.log10(length) < far).map((length) => [
      svg("path", { class: "rule", d: `M${LEFT} ${y(Math.log10(length))}H${RIGHT}` }),
      svg("text", { x: LEFT - 6, y: y(Math.log10(length)) + 4, "text-anchor": "end" }, `${length} m`),
    ]),
    svg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, "RSSI (dBm)"),
    svg("svg", { ...plot, viewBox: Object.values(plot).join(" ") },
      svg("path", { class: "band", d: `M${band.join("L")}` }),
      svg("path", { class: "fit", d: `M${line([weak, strong], slope, intercept)}` }),
      own && svg("path", { class: "own", d: `M${line([weak, strong], ...own)}` })),
    links.map(([other, dbm, length]) =>
      svg("circle", { cx: x(dbm), cy: y(Math.log10(length)), r: links.length > 60 ? 2.4 : 3.6 },
        svg("title", {}, `${other}: ${number(dbm, 1)} dBm at ${metres(length)}`))));
}
