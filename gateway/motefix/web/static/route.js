// What is being looked at. It lives in the address, so Back works and a view can be bookmarked.

import { state } from "./state.js";

/** Without a floor in the address, it is that of `position`, by default the live position of what is selected. */
export function route(position) {
  const { view = "map", tag, anchor, floor, t } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const floors = state.site?.floors ?? [0];
  const selected = view === "history" ? position : state.tags.get(tag)?.fix ?? state.anchors.get(anchor);
  const shown = [Number(floor), selected?.floor, floors[0]].find((candidate) => floors.includes(candidate));
  return { view, tag, anchor, t, selected, floor: shown };
}

export const href = (to) => `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value != null))}`;
export const tagHref = (tag) => tag.href ?? href({ view: "map", tag: tag.id });
export const anchorHref = (anchor) => href({ view: "calibration", anchor: anchor.id });

/** To a view with nothing selected, on the same floor. */
export const viewHref = (view) => href({ view, floor: state.site?.floors.length > 1 ? route().floor : null });
