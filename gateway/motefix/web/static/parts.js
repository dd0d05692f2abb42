// Pieces that the panels share.

import { html } from "./dom.js";
import { SYMBOLS, icon } from "./symbols.js";

const pairs = (entries) =>
  entries.filter(Boolean).map(([name, ...value]) => [html("dt", {}, name), html("dd", {}, value)]);

export const facts = (...entries) => html("dl", { class: "facts" }, pairs(entries));
export const figures = (...entries) =>
  html("dl", { class: "figures" }, pairs(entries).map((pair) => html("div", {}, pair)));
export const heading = (text) => html("h3", {}, text);
export const hint = (...text) => html("p", { class: "hint" }, text);
export const note = (colour, ...text) => html("p", { class: `note ${colour}` }, text);
export const pill = (colour, text) => html("span", { class: `pill ${colour}` }, text);
export const back = (href, text) => html("a", { class: "back", href }, `← ${text}`);
export const title = (kind, text, status) => html("h2", {}, icon(kind), text, pill(SYMBOLS[kind].colour, status));

const SEARCH_PROMPT = "Find a tag, zone, floor or state";
export const searchBox = (value) =>
  html("input", { "data-key": "search", type: "search", value, placeholder: SEARCH_PROMPT, "aria-label": SEARCH_PROMPT });

/** Rows that link somewhere: each has `href`, `kind`, `label`, and perhaps `key`, `detail` and `value`. */
export const list = (name, rows) =>
  html("ul", { class: "list", "data-key": name, "aria-label": name }, rows.map(({ href, key, kind, label, detail, value }) =>
    html("li", { "data-key": key ?? href }, html("a", { href },
      icon(kind),
      html("span", { class: "what" }, html("b", {}, label), detail && html("small", {}, detail)),
      html("span", { class: "value" }, value)))));

export const table = (name, columns, rows) => [
  heading(name),
  html("div", { class: "table", tabindex: 0, role: "group", "aria-label": name }, html("table", {},
    html("thead", {}, html("tr", {}, columns.map((column) => html("th", { scope: "col" }, column)))),
    html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))))))),
];
