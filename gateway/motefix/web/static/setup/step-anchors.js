// The anchors step: placing the radios that are heard, accepting proposed positions, and the expected error.

import { html } from "../dom.js";
import { count, metres, naturally, percent } from "../format.js";
import { findNearestIndex, roundToCentimetres } from "../geometry.js";
import { facts, heading, hint, note } from "../parts.js";
import { icon } from "../symbols.js";
import { getTolerance } from "./canvas.js";
import { button, numberField, row, section, textField } from "./controls.js";
import { appendEntries, commitChanges, createDrag, editor, removeEntry, updateEntry } from "./store.js";

const MAX_LISTED = 200;
/** With more proposals on a floor, a radius is drawn only for the selected one and the one under the pointer. */
const MAX_RADII = 5;

/** The id of a placed anchor, or of a radio that the next tap places. */
let selectedId = null;

const selectId = (id) => {
  selectedId = id === selectedId ? null : id;
};
const findAnchorIndex = (id) => editor.draft.anchors.findIndex((anchor) => anchor.id === id);
const isUnplaced = ({ id }) => findAnchorIndex(id) < 0;
const listProposals = () => editor.analysis.proposals.filter(isUnplaced);
const getExpectedError = () => editor.analysis.expected_errors[editor.floor];
const isOnThisFloor = ({ floor }) => floor === editor.floor;

export const anchorsStep = {
  title: "Anchors",
  requiresScale: true,
  reset: () => selectId(null),
  renderPanel: () => [renderUnplaced(), renderSelected(), renderExpectedError(), renderProposals(), renderPlaced()],

  getPrompt() {
    if (selectedId !== null && findAnchorIndex(selectedId) < 0) return `Click where anchor ${selectedId} is.`;
    if (listProposals().length) return "Accept each proposed position, or drag it to where the anchor really is.";
    return "Choose an id, then click where that anchor is. Start with the corners. Drag an anchor to move it.";
  },

  getHeatMap() {
    const raster = getExpectedError()?.map;
    return raster && { raster, colour: "error", legend: [`Expected error ${metres(raster.low)}`, metres(raster.high)] };
  },

  handleTap(xy, event) {
    if (selectedId !== null && findAnchorIndex(selectedId) < 0) commitChanges(placeAnchor(selectedId, xy));
    else selectedId = findNearest(xy, event)?.id ?? null;
  },

  handleGrab(xy, event) {
    const target = findNearest(xy, event);
    if (!target) return null;
    return createDrag((to) => {
      selectedId = target.id;
      return placeAnchor(target.id, to);
    });
  },

  deleteSelection() {
    if (findAnchorIndex(selectedId) >= 0) commitChanges(removeEntry("anchors", findAnchorIndex(selectedId)));
    selectedId = null;
  },

  drawOverlay(pen, camera, pointerXy) {
    const activeIds = [selectedId, pointerXy && findNearest(pointerXy)?.id];
    const proposals = listProposals().filter(isOnThisFloor);
    for (const { id, x, y, radius95 } of proposals) {
      const at = camera.toScreen(x, y);
      if (activeIds.includes(id) || proposals.length <= MAX_RADII) {
        pen.circle(at, radius95 * camera.scale, {
          stroke: "tag",
          alpha: activeIds.includes(id) ? 1 : 0.45,
          dash: [6, 5],
        });
        pen.kinds.add("radius");
      }
      pen.symbol("proposal", at, 1.15);
      pen.label(id, at, { colour: "tag", font: "600 12px", gap: 15 });
    }
    const best = !proposals.length && getExpectedError()?.best;
    if (best) pen.symbol("best", camera.toScreen(best.x, best.y), 1.3);
    const selected = editor.draft.anchors.find((anchor) => anchor.id === selectedId && isOnThisFloor(anchor));
    if (selected) pen.circle(camera.toScreen(selected.x, selected.y), 12, { stroke: "ink", width: 2 });
  },
};

function findNearest(xy, event) {
  const targets = [...editor.draft.anchors, ...listProposals()].filter(isOnThisFloor);
  const positions = targets.map(({ x, y }) => [x, y]);
  return targets[findNearestIndex(positions, xy, getTolerance(event))];
}

/** Return a new anchor, mounted at the height of the last one on its floor. A proposal keeps its radius. */
function createAnchor({ id, x, y, floor, radius95 = null }) {
  const [roundedX, roundedY] = roundToCentimetres([x, y]);
  const z = editor.draft.anchors.findLast((anchor) => anchor.floor === floor)?.z ?? null;
  return { id, x: roundedX, y: roundedY, z, floor, radius95 };
}

/** Return the changes that put the anchor `id` at `xy` on this floor, adding it if it is new. */
function placeAnchor(id, xy) {
  const [x, y] = roundToCentimetres(xy);
  const index = findAnchorIndex(id);
  if (index >= 0) return updateEntry("anchors", index, { x, y, radius95: null });
  return appendEntries("anchors", createAnchor({ id, x, y, floor: editor.floor }));
}

const renderIdButtons = (entries, verb) =>
  row(
    entries
      .map(({ id }) => id)
      .sort(naturally)
      .slice(0, MAX_LISTED)
      .map((id) => button(id, () => selectId(id), { name: `${verb} ${id}`, pressed: id === selectedId })),
    entries.length > MAX_LISTED && hint(`and ${count(entries.length - MAX_LISTED)} more`),
  );

function renderUnplaced() {
  const { nodes } = editor.server;
  const { candidates = [], others = [] } = Object.groupBy(nodes.filter(isUnplaced), (node) =>
    node.is_anchor_candidate ? "candidates" : "others",
  );
  const emptyText = nodes.length
    ? "Every receiver that is heard has been placed."
    : "No radio is being heard. Check the sinks under Site.";
  const selectTypedId = (id) => {
    selectedId = id || null;
  };
  return section(
    "unplaced",
    heading("Heard, but not placed"),
    candidates.length ? renderIdButtons(candidates, "Place") : hint(emptyText),
    html(
      "details",
      { "data-key": "others" },
      html("summary", {}, "Other radios"),
      renderIdButtons(others, "Place"),
      textField("An id that is not heard", "", selectTypedId),
    ),
  );
}

function renderSelected() {
  const index = findAnchorIndex(selectedId);
  if (index < 0) return null;
  const { id, x, y, z, floor, radius95 } = editor.draft.anchors[index];
  const { anchor_problems: problems } = editor.analysis;
  const renderField = (label, field, value, options) =>
    numberField(
      label,
      value,
      (number) =>
        commitChanges(
          updateEntry("anchors", index, field === "z" ? { z: number } : { [field]: number, radius95: null }),
        ),
      {
        key: `${field} ${id}`,
        ...options,
      },
    );
  return html(
    "div",
    { class: "card", "data-key": `anchor ${id}` },
    html(
      "div",
      { class: "item" },
      html("span", {}, html("b", {}, `Anchor ${id}`)),
      button("Remove", anchorsStep.deleteSelection),
    ),
    row(
      renderField("x (m)", "x", x),
      renderField("y (m)", "y", y),
      renderField("Height (m)", "z", z, { optional: true, placeholder: editor.draft.tag_height }),
    ),
    floor !== editor.floor &&
      row(
        button(`Move from floor ${floor} to floor ${editor.floor}`, () =>
          commitChanges(updateEntry("anchors", index, { floor: editor.floor })),
        ),
      ),
    radius95 > 0 &&
      row(
        hint(`Estimated, within ${metres(radius95)}. Drag it to its true position, or confirm this one.`),
        button("This position is exact", () => commitChanges(updateEntry("anchors", index, { radius95: null }))),
      ),
    Object.hasOwn(problems, id) && note("warn", `${problems[id]}.`),
  );
}

function renderProposals() {
  const proposals = listProposals();
  if (!proposals.length) return null;
  const accept = (...accepted) => commitChanges(appendEntries("anchors", ...accepted.map(createAnchor)));
  const renderProposal = (proposal) =>
    html(
      "div",
      { class: "item", "data-key": proposal.id },
      icon("proposal"),
      html("span", {}, html("b", {}, proposal.id), editor.draft.floors.length > 1 && `, floor ${proposal.floor}`),
      html("span", { class: "muted" }, `± ${metres(proposal.radius95)}`),
      button("Accept", () => accept(proposal), { name: `Accept ${proposal.id}` }),
    );
  return section(
    "proposals",
    heading("Proposed from their links"),
    proposals
      .toSorted((a, b) => naturally(a.id, b.id))
      .slice(0, MAX_LISTED)
      .map(renderProposal),
    row(button("Accept all", () => accept(...proposals))),
    hint("An error in an anchor's position adds to that of the fixes, so correct those that you can see on the plan."),
  );
}

function renderExpectedError() {
  const expected = getExpectedError();
  const estimatedCount = editor.draft.anchors.filter(({ radius95 }) => radius95 > 0).length;
  const { problem, is_calibrated: isCalibrated } = editor.analysis;
  return section(
    "error",
    heading("Expected error"),
    problem && note("bad exact", problem),
    expected &&
      facts(
        ["Mean on this floor", metres(expected.mean)],
        ["One more anchor would cut it by", percent(expected.best.gain)],
      ),
    expected &&
      estimatedCount > 0 &&
      hint(
        `This holds once the ${count(estimatedCount)} estimated positions are corrected. Until then fixes have wider radii.`,
      ),
    expected && !isCalibrated && hint("This assumes a typical radio until anchors hear each other or you survey."),
    !expected && !problem && hint("It appears once three anchors are placed."),
  );
}

function renderPlaced() {
  const { anchors } = editor.draft;
  if (!anchors.length) return null;
  const heardIds = new Set(editor.server.nodes.map(({ id }) => id));
  const unheardIds = anchors.map(({ id }) => id).filter((id) => heardIds.size > 0 && !heardIds.has(id));
  return section(
    "placed",
    heading(`Placed (${count(anchors.length)})`),
    renderIdButtons(anchors, "Select"),
    unheardIds.length > 0 &&
      note("warn", `Not heard: ${unheardIds.slice(0, 20).join(", ")}${unheardIds.length > 20 ? ", …" : ""}`),
  );
}
