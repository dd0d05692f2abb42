// The plan step: a floor's image, its scale, rotation and position, and the list of floors.

import { onFloor } from "../draw-ground.js";
import { metres } from "../format.js";
import { computeDistance, computeMidpoint, containsPoint, roundToCentimetres } from "../geometry.js";
import { facts, heading, hint } from "../parts.js";
import { getPlanCorners, rotatePoint } from "../plan-image.js";
import { getImageUrl } from "./canvas.js";
import { button, checkbox, fileButton, focusField, numberField, row, section } from "./controls.js";
import {
  appendEntries,
  commitChanges,
  createDrag,
  editor,
  removeEntry,
  sendCommand,
  setFloor,
  showMessage,
  updateEntry,
} from "./store.js";

const PLACEHOLDER_WIDTH_M = 30;
const MAX_UPLOAD_BYTES = 20_000_000;
const DISTANCE_LABEL = "Distance between the two points (m)";

/** "scale", "move" or null. */
let tool = null;
let scalePoints = [];
let movesContent = false;

const getPlanIndex = () => editor.draft.plans.findLastIndex(onFloor(editor.floor));
const getPlan = () => editor.draft.plans[getPlanIndex()];
const getCentre = ({ extent }) => computeMidpoint(extent.slice(0, 2), extent.slice(2));

/** Whether this floor has a plan with a placeholder scale, on which nothing may be placed yet. */
export const needsScale = () => editor.draft.unscaled_images.includes(getPlan()?.image);
const isScaling = () => Boolean(getPlan()) && (tool === "scale" || needsScale());

export const planStep = {
  title: "Plan",
  reset: () => selectTool(null),
  renderPanel: () => [renderPlanControls(), renderFloorControls()],

  getPrompt() {
    if (!getPlan()) return "Add an image of this floor, or go on without one.";
    if (isScaling()) {
      if (scalePoints.length === 2) return "Enter the real distance between the two points.";
      return `Set the scale: click the ${scalePoints.length ? "other" : "first"} end of a length that you know.`;
    }
    return tool === "move" ? "Drag the plan into position." : "The plan is ready. Go on to the anchors.";
  },

  handleTap(xy) {
    if (!isScaling()) return;
    scalePoints = [...scalePoints.slice(0, scalePoints.length % 2), xy];
    if (scalePoints.length === 2) focusField(DISTANCE_LABEL);
  },

  handleGrab(start) {
    if (tool !== "move" || !getPlan() || !containsPoint(getPlanCorners(getPlan()), start)) return null;
    const draft = editor.draft;
    return createDrag((end) => transformPlan(draft, ([x, y]) => [x + end[0] - start[0], y + end[1] - start[1]]));
  },

  drawOverlay(pen, camera, pointerXy) {
    for (const other of editor.draft.plans.filter((plan) => !onFloor(editor.floor)(plan))) {
      const corners = getPlanCorners(other).map((xy) => camera.toScreen(...xy));
      pen.line(corners, { closed: true, stroke: "muted", dash: [6, 5] });
    }
    if (!isScaling() || !scalePoints.length) return;
    const ends = [scalePoints[0], scalePoints[1] ?? pointerXy ?? scalePoints[0]].map((xy) => camera.toScreen(...xy));
    pen.line(ends, { stroke: "tag", width: 2 });
    for (const end of ends) pen.circle(end, 4, { fill: "paper", stroke: "tag", width: 2 });
  },
};

function selectTool(name) {
  tool = tool === name ? null : name;
  scalePoints = [];
}

/**
 * Return the changes that apply a similarity transform to this floor's plan in `draft`, and optionally to what is on it.
 * `mapPoint` is the transform, which scales by `scale` and rotates by `degrees`.
 */
function transformPlan(draft, mapPoint, scale = 1, degrees = 0) {
  const index = getPlanIndex();
  const plan = draft.plans[index];
  const [left, bottom, right, top] = plan.extent;
  const [x, y] = mapPoint(getCentre(plan));
  const [halfWidth, halfHeight] = [(scale * (right - left)) / 2, (scale * (top - bottom)) / 2];
  const extent = roundToCentimetres([x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight]);
  const rotation = Number(((plan.rotation + degrees) % 360).toFixed(3));
  const changes = { plans: draft.plans.with(index, { ...plan, extent, rotation }) };
  if (!movesContent) return changes;
  const isOnPlan = (entry) => plan.floor == null || onFloor(plan.floor)(entry);
  const moveVertex = (xy) => roundToCentimetres(mapPoint(xy));
  const movePoint = (point) => {
    const [newX, newY] = moveVertex([point.x, point.y]);
    return isOnPlan(point) ? { ...point, x: newX, y: newY } : point;
  };
  const zones = draft.zones.map((zone) => (isOnPlan(zone) ? { ...zone, polygon: zone.polygon.map(moveVertex) } : zone));
  return { ...changes, zones, anchors: draft.anchors.map(movePoint), survey: draft.survey.map(movePoint) };
}

function setScale(distance) {
  const scale = distance / computeDistance(...scalePoints);
  if (!(scale > 0 && Number.isFinite(scale))) {
    showMessage("bad", "The distance must be positive, and the two points must differ.");
    return;
  }
  const plan = getPlan();
  const [originX, originY] = plan.extent;
  const mapPoint = ([x, y]) => [originX + scale * (x - originX), originY + scale * (y - originY)];
  const unscaledImages = editor.draft.unscaled_images.filter((image) => image !== plan.image);
  commitChanges({ ...transformPlan(editor.draft, mapPoint, scale), unscaled_images: unscaledImages });
  selectTool(null);
}

function rotatePlan(degrees) {
  const centre = getCentre(getPlan());
  scalePoints = [];
  commitChanges(transformPlan(editor.draft, (xy) => rotatePoint(xy, centre, degrees), 1, degrees));
}

async function uploadImage(file) {
  if (file.size > MAX_UPLOAD_BYTES) {
    showMessage("bad", `${file.name} is larger than ${MAX_UPLOAD_BYTES / 1e6} MB.`);
    return;
  }
  const { image } = (await sendCommand(`image?${new URLSearchParams({ name: file.name })}`, file)) ?? {};
  if (!image) return;
  const element = Object.assign(new Image(), { src: getImageUrl(image) });
  try {
    await element.decode();
  } catch {
    showMessage("bad", `${file.name} is damaged and cannot be shown.`);
    return;
  }
  const height = (PLACEHOLDER_WIDTH_M * element.naturalHeight) / element.naturalWidth;
  const plan = { image, extent: [0, 0, PLACEHOLDER_WIDTH_M, height], rotation: 0, floor: editor.floor };
  const isReplacement = getPlan()?.floor === editor.floor || (getPlan() && editor.draft.floors.length === 1);
  const changes = isReplacement ? updateEntry("plans", getPlanIndex(), plan) : appendEntries("plans", plan);
  selectTool(null);
  commitChanges({ ...changes, unscaled_images: [...new Set([...editor.draft.unscaled_images, image])] });
}

function renderPlanControls() {
  const plan = getPlan();
  const upload = fileButton(
    plan ? "Replace the image" : "Add an image",
    ".png,.jpg,.jpeg,.webp,.svg",
    uploadImage,
    !plan,
  );
  if (!plan) return section("plan", heading("Floor plan"), row(upload), hint("PNG, JPEG, WebP or SVG, up to 20 MB."));
  const [left, bottom, right, top] = plan.extent;
  const { anchors, zones } = editor.draft;
  const setMovesContent = (checked) => {
    movesContent = checked;
  };
  return section(
    "plan",
    heading("Floor plan"),
    row(
      upload,
      button("Remove", () => commitChanges(removeEntry("plans", getPlanIndex())), { name: "Remove the plan" }),
    ),
    heading("Scale and position"),
    section(
      "distance",
      isScaling() &&
        scalePoints.length === 2 &&
        row(
          numberField(DISTANCE_LABEL, null, setScale, { inputmode: "decimal" }),
          button("Apply", null, { primary: true }),
        ),
    ),
    section(
      "size",
      needsScale()
        ? hint("Click both ends of a long wall or of the scale bar, then enter its length.")
        : facts(["Image size", `${metres(Math.abs(right - left))} × ${metres(Math.abs(top - bottom))}`]),
    ),
    row(
      button("Change the scale", () => selectTool("scale"), { pressed: tool === "scale", disabled: needsScale() }),
      button("Move", () => selectTool("move"), { pressed: tool === "move", disabled: needsScale() }),
    ),
    row(
      numberField("Rotation (degrees)", plan.rotation, (degrees) => rotatePlan(degrees - getPlan().rotation)),
      button("Left 90°", () => rotatePlan(90)),
      button("Right 90°", () => rotatePlan(-90)),
    ),
    [...anchors, ...zones].some(onFloor(editor.floor)) &&
      checkbox("Move anchors, zones and survey points with the plan", movesContent, setMovesContent),
  );
}

function renderFloorControls() {
  const { draft, floor } = editor;
  const setFloors = (floors, shownFloor) => {
    commitChanges({ floors: floors.toSorted((a, b) => a - b) });
    setFloor(shownFloor);
  };
  const addFloor = (number) => setFloors([...draft.floors, number], number);
  const others = draft.floors.filter((number) => number !== floor);
  const isEmpty = ![...draft.anchors, ...draft.survey, ...draft.zones, ...draft.plans].some(
    (entry) => entry.floor === floor,
  );
  return section(
    "floors",
    heading("Floors"),
    row(
      button("Add a floor above", () => addFloor(draft.floors.at(-1) + 1)),
      button("Add a floor below", () => addFloor(draft.floors[0] - 1)),
      others.length > 0 && isEmpty && button(`Remove floor ${floor}`, () => setFloors(others, others[0])),
    ),
    others.length > 0 &&
      hint("All floors share x and y: move each plan so that the floors line up. Other plans are outlined."),
  );
}
