// What to make of an anchor, from calibration's verdict and the daemon's health.

import { state } from "./state.js";

const KINDS = { good: "trusted", pooled: "untested", prior: "untested" };
const SEVERITIES = { silent: 3, faulty: 3, doubted: 2, untested: 1 };

export const isIgnored = (id) => state.site.ignored_anchors.includes(id);
export const isSilent = (id) => state.silentAnchors.includes(id);

/** The name of its symbol. */
export function anchorKind(anchor) {
  if (isIgnored(anchor.id)) return "ignored";
  if (isSilent(anchor.id)) return "silent";
  return KINDS[anchor.verdict] ?? (anchor.trusted ? "doubted" : "faulty");
}

export const getSeverity = (anchor) => SEVERITIES[anchorKind(anchor)] ?? 0;
export const needsAttention = (anchor) => getSeverity(anchor) >= SEVERITIES.doubted;
export const hasMoved = (anchor) => Boolean(anchor.seems_at);
