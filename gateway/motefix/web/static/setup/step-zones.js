// The zones step: drawing, naming and reshaping polygons, with snapping.

import { html } from "../dom.js";
import { onFloor } from "../draw-ground.js";
import { naturally, number } from "../format.js";
import {
  computeArea,
  computeDistance,
  computeMidpoint,
  containsPoint,
  findNearestIndex,
  listEdges,
  roundToCentimetres,
  snapPoint,
} from "../geometry.js";
import { heading, hint, note } from "../parts.js";
import { getTolerance } from "./canvas.js";
import { button, focusField, row, section, textField } from "./controls.js";
import { appendEntries, commitChanges, createDrag, editor, removeEntry, updateEntry } from "./store.js";

/** "rectangle", "polygon" or null. */
let tool = null;
/** The vertices so far of the zone that is being drawn. */
let vertices = [];
let selectedIndex = -1;
let selectedVertexIndex = -1;

function getSelectedZone() {
  const zone = editor.draft.zones[selectedIndex];
  return zone && onFloor(editor.floor)(zone) ? zone : null;
}

export const zonesStep = {
  title: "Zones",
  requiresScale: true,
  renderPanel: () => [renderTools(), renderSelected(), renderZoneList()],

  reset() {
    selectTool(null);
    selectZone(-1);
  },

  getPrompt() {
    if (tool === "rectangle") return vertices.length ? "Click the opposite corner." : "Click one corner of the room.";
    if (tool === "polygon") return "Click each corner in turn, and the first one again to finish.";
    if (getSelectedZone()) return "Drag a corner to move it, or the middle of an edge to add one.";
    return "Choose Rectangle or Polygon to draw a zone, or click a zone to change it.";
  },

  handleTap(xy, event) {
    if (tool) {
      addVertex(xy, event);
      return;
    }
    selectedVertexIndex = findNearestIndex(getSelectedZone()?.polygon ?? [], xy, getTolerance(event));
    if (selectedVertexIndex >= 0) return;
    const hits = editor.draft.zones.filter((zone) => onFloor(editor.floor)(zone) && containsPoint(zone.polygon, xy));
    const [smallest] = hits.sort((a, b) => computeArea(a.polygon) - computeArea(b.polygon));
    selectZone(editor.draft.zones.indexOf(smallest));
  },

  handleGrab(xy, event) {
    const polygon = !tool && getSelectedZone()?.polygon;
    if (!polygon) return null;
    const handleIndex = findNearestIndex([...polygon, ...listMidpoints(polygon)], xy, getTolerance(event));
    if (handleIndex < 0) return null;
    const isNew = handleIndex >= polygon.length;
    const index = isNew ? handleIndex - polygon.length + 1 : handleIndex;
    const others = polygon.toSpliced(index, isNew ? 0 : 1);
    return createDrag((to, moveEvent) => {
      selectedVertexIndex = index;
      return updateEntry("zones", selectedIndex, {
        polygon: others.toSpliced(index, 0, snapVertex(to, others, moveEvent)),
      });
    });
  },

  confirm() {
    if (tool === "polygon" && vertices.length >= 3) createZone(vertices);
  },

  deleteSelection() {
    if (tool) vertices.pop();
    else if (canRemoveVertex()) removeVertex();
    else if (getSelectedZone() && selectedVertexIndex < 0) removeZone();
  },

  drawOverlay(pen, camera, pointerXy) {
    const drawHandle = (xy, radius, fill) =>
      pen.circle(camera.toScreen(...xy), radius, { fill, stroke: "tag", width: 2 });
    const drawOutline = (polygon, closed, alpha = 0.12) => {
      const points = polygon.map((xy) => camera.toScreen(...xy));
      pen.line(points, { closed, fill: "tag", alpha });
      pen.line(points, { closed, stroke: "tag", width: alpha > 0.1 ? 2 : 1 });
    };
    for (const zone of editor.draft.zones.filter(onFloor(editor.floor))) drawOutline(zone.polygon, true, 0.06);
    if (tool) {
      const points = pointerXy ? [...vertices, snapVertex(pointerXy, vertices)] : vertices;
      const isRectangle = tool === "rectangle" && points.length === 2;
      drawOutline(isRectangle ? buildRectangle(...points) : points, isRectangle);
      for (const xy of points) drawHandle(xy, 4, "paper");
    } else if (getSelectedZone()) {
      const { polygon } = getSelectedZone();
      drawOutline(polygon, true);
      for (const xy of listMidpoints(polygon)) drawHandle(xy, 2.5, "paper");
      for (const [index, xy] of polygon.entries()) drawHandle(xy, 5, index === selectedVertexIndex ? "tag" : "paper");
    }
  },
};

const listMidpoints = (polygon) => listEdges(polygon).map((edge) => computeMidpoint(...edge));
const canRemoveVertex = () => selectedVertexIndex >= 0 && getSelectedZone()?.polygon.length > 3;
const buildRectangle = ([x0, y0], [x1, y1]) => [
  [x0, y0],
  [x1, y0],
  [x1, y1],
  [x0, y1],
];

function selectTool(name) {
  tool = tool === name ? null : name;
  vertices = [];
  if (tool) selectZone(-1);
}

function selectZone(index) {
  [selectedIndex, selectedVertexIndex] = [index, -1];
}

/** Snap to the floor's other zones and align with `neighbours`, unless Alt is held. */
function snapVertex(xy, neighbours, event) {
  if (event?.altKey) return roundToCentimetres(xy);
  const others = editor.draft.zones.filter((zone, index) => index !== selectedIndex && onFloor(editor.floor)(zone));
  const polygons = others.map((zone) => zone.polygon);
  return snapPoint(xy, polygons, neighbours, getTolerance(event));
}

function addVertex(xy, event) {
  const vertex = snapVertex(xy, vertices, event);
  if (tool === "rectangle" && vertices.length) createZone(buildRectangle(vertices[0], vertex));
  else if (vertices.length >= 3 && computeDistance(vertices[0], xy) <= getTolerance(event)) createZone(vertices);
  else if (!vertices.length || computeDistance(vertices.at(-1), vertex) > 0) vertices.push(vertex);
}

function createZone(polygon) {
  if (computeArea(polygon) < 1e-4) return;
  const names = new Set(editor.draft.zones.map((zone) => zone.name));
  let suffix = names.size + 1;
  while (names.has(`Zone ${suffix}`)) suffix++;
  commitChanges(appendEntries("zones", { name: `Zone ${suffix}`, polygon, floor: editor.floor }));
  selectTool(null);
  selectZone(editor.draft.zones.length - 1);
  focusField(`zone name ${selectedIndex}`);
}

function removeVertex() {
  const polygon = getSelectedZone().polygon.toSpliced(selectedVertexIndex, 1);
  commitChanges(updateEntry("zones", selectedIndex, { polygon }));
  selectedVertexIndex = -1;
}

function removeZone() {
  commitChanges(removeEntry("zones", selectedIndex));
  selectZone(-1);
}

const renderTools = () =>
  section(
    "tools",
    heading("Draw a zone"),
    row(
      button("Rectangle", () => selectTool("rectangle"), { pressed: tool === "rectangle" }),
      button("Polygon", () => selectTool("polygon"), { pressed: tool === "polygon" }),
      tool === "polygon" && button("Finish", zonesStep.confirm, { disabled: vertices.length < 3 }),
    ),
    hint("Corners snap to other zones, and to the horizontal and vertical. Hold Alt to place one freely."),
    editor.analysis.problem && note("bad exact", editor.analysis.problem),
  );

function renderSelected() {
  const [zone, index] = [getSelectedZone(), selectedIndex];
  if (!zone) return null;
  const renameZone = (name) => name && commitChanges(updateEntry("zones", index, { name }));
  return html(
    "div",
    { class: "card", "data-key": `zone ${index}` },
    textField("Zone name", zone.name, renameZone, { key: `zone name ${index}`, maxlength: 128 }),
    row(button("Remove the zone", removeZone), canRemoveVertex() && button("Remove the corner", removeVertex)),
    hint(
      `${number(computeArea(zone.polygon), 1)} m²`,
      zone.floor == null && editor.draft.floors.length > 1 && ", on every floor",
    ),
  );
}

function renderZoneList() {
  const entries = [...editor.draft.zones.entries()].filter(([, zone]) => onFloor(editor.floor)(zone));
  entries.sort(([, a], [, b]) => naturally(a.name, b.name));
  const renderButton = ([index, { name }]) => {
    const handleClick = () => {
      selectTool(null);
      selectZone(index);
    };
    return button(name, handleClick, { key: `select zone ${index}`, pressed: index === selectedIndex });
  };
  return entries.length > 0 && section("zones", heading("Zones on this floor"), row(entries.map(renderButton)));
}
