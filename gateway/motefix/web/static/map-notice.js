// The notice over the map that says where a selected or found tag is, when the map does not show it.

import { byId, html, show } from "./dom.js";
import { href, route } from "./route.js";

const MAX_FLOOR_LINKS = 4;

/** `targets` are the tags of interest, each with `label` and `fix`. `problem` is shown in any case. */
export function renderMapNotice(camera, floor, targets, problem) {
  const targetsByFloor = Map.groupBy(targets, ({ fix }) => fix.floor);
  const outside = (targetsByFloor.get(floor) ?? []).filter(({ fix }) => !camera.sees(camera.toScreen(fix.x, fix.y)));
  targetsByFloor.delete(floor);
  const describe = (tags) => (tags.length === 1 ? `${tags[0].label} is` : `${tags.length} matches are`);
  const { view, tag, t } = route();
  const notices = [
    problem && html("p", { class: "bad" }, problem),
    outside.length > 0 && html("button", { type: "button" }, `${describe(outside)} outside the view`),
    ...[...targetsByFloor]
      .sort(([a], [b]) => a - b)
      .slice(0, MAX_FLOOR_LINKS)
      .map(([other, tags]) =>
        html("a", { href: href({ view, tag, t, floor: other }) }, `${describe(tags)} on floor ${other}`),
      ),
  ];
  show(byId("notice"), notices);
  byId("notice").onclick = ({ target }) => {
    if (target.nodeName !== "BUTTON") return;
    if (targets.length > 1) camera.fit();
    else camera.centreOn(outside[0].fix.x, outside[0].fix.y);
  };
}
