// The calibration view: the error to expect, or one anchor's evidence.

import { regressionChart } from "./chart.js";
import { question } from "./daemon.js";
import { ago, count, metres, number, percent, point } from "./format.js";
import { back, facts, figures, heading, hint, list, note, title } from "./parts.js";
import { anchorHref, viewHref } from "./route.js";
import { state } from "./state.js";
import { anchorKind, getSeverity, hasMoved, isIgnored, isSilent } from "./verdicts.js";

const askAnchor = question("api/anchor");
const askError = question("api/expected-error");

const dbm = (value) => `${number(value)} dBm`;
const status = (anchor) => (isIgnored(anchor.id) ? "ignored" : isSilent(anchor.id) ? "silent" : anchor.verdict);

function heatOf(raster, colour, name, unit) {
  return raster && { raster, colour, unit, legend: [`${name} ${unit(raster.low)}`, unit(raster.high)] };
}

export function calibrationView({ anchor: id, floor }) {
  if (!state.anchors.size) return { panel: hint("Waiting for the first calibration."), scene: {} };
  const anchor = state.anchors.get(id);
  if (anchor) {
    const details = askAnchor({ id, floor }, state.received.anchors);
    const heat = heatOf(details?.map, "signal", "Radio map", dbm);
    return { panel: oneAnchor(anchor, details), scene: { moves: true, anchor, heat } };
  }
  const expected = askError({ floor }, `${state.received.anchors} ${state.silentAnchors}`);
  const heat = heatOf(expected?.map, "error", "Expected error", metres);
  return { panel: allAnchors(expected), scene: { moves: true, heat, best: expected?.best } };
}

function allAnchors(expected) {
  const anchors = [...state.anchors.values()].sort((a, b) => getSeverity(b) - getSeverity(a));
  const ofKind = (...kinds) => count(anchors.filter((anchor) => kinds.includes(anchorKind(anchor))).length);
  return [
    heading("Calibration"),
    figures(["Good", ofKind("trusted")], ["In doubt", ofKind("untested", "doubted")], ["Faulty", ofKind("faulty", "silent")]),
    heading("Expected error"),
    expected ? expectedError(expected, anchors[0].site_error) : [facts(), hint("Working it out…")],
    heading("Anchors"),
    list("Anchors", anchors.map((anchor) => ({
      href: anchorHref(anchor),
      kind: anchorKind(anchor),
      label: anchor.id,
      detail: (isIgnored(anchor.id) && "listed in ignore_anchors") || (isSilent(anchor.id) && "no report for a minute") ||
        anchor.reason || `${anchor.links} links · R² ${number(anchor.r2, 2)}`,
      value: status(anchor),
    }))),
  ];
}

const expectedError = ({ mean, best }, measured) => [
  facts(
    ["Measured at known positions", metres(measured)],
    [state.site.floors.length > 1 ? "Mean on this floor" : "Mean over the site", metres(mean)],
    ["Best place for one more anchor", point(best.x, best.y)],
    ["It would cut the mean by", percent(best.gain)]),
  hint(measured
    ? "Known positions are located as if they were unknown. The map is an estimate from the radio model."
    : "No known position could be tested yet. These figures rest on the radio model alone.",
    state.silentAnchors.length + state.site.ignored_anchors.length > 0 && " Silent and ignored anchors are not counted."),
];

function oneAnchor(anchor, details) {
  const kind = anchorKind(anchor);
  const health = state.health.at(-1);
  const own = details?.own && Math.abs(details.own[0] - anchor.slope) > 1e-5 ? details.own : null;
  const [x, y] = hasMoved(anchor) ? anchor.seems_at : [];
  return [
    back(viewHref("calibration"), "All anchors"),
    title(kind, `Anchor ${anchor.id}`, status(anchor)),
    kind === "silent" && note("bad", "It is reporting no radio. Check its power and its way to a sink."),
    kind === "ignored" && note("muted", "The site file lists it in ignore_anchors, so its readings are dropped."),
    kind !== "ignored" && anchor.reason && note(["untested", "doubted"].includes(kind) ? "warn" : "bad", `${anchor.reason}.`),
    facts(
      ["Stated position", point(anchor.x, anchor.y)],
      state.site.floors.length > 1 && ["Floor", anchor.floor],
      x != null && ["Seems to be at", `${point(x, y)} (${metres(Math.hypot(x - anchor.x, y - anchor.y))} away)`],
      (anchor.seems_on_floor ?? anchor.floor) !== anchor.floor && ["Seems to be on floor", anchor.seems_on_floor],
      health && kind !== "ignored" && ["Last report", ago(health.anchors[anchor.id])]),
    heading("Links of known length"),
    regressionChart(anchor, details?.links ?? [], own),
    hint("Each dot is a link. ",
      own ? "Their own fit is dashed; the solid line stands in for it. " : "The line turns RSSI into distance. ",
      "The band is two standard errors to each side."),
    facts(
      ["Links", anchor.links],
      ["R²", number(anchor.r2, 2)],
      ["Slope", `${number(anchor.slope, 4)} decades/dB`],
      ["Intercept", `${number(anchor.intercept, 2)} decades`],
      ["Standard error", `${number(anchor.error, 2)} decades (× ${number(10 ** anchor.error, 1)})`]),
  ];
}
