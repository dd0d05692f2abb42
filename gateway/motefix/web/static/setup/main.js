// The frame around the editor's steps: navigation, undo, saving and the keyboard.

import { byId, html, show } from "../dom.js";
import { drawCanvas, initializeCanvas } from "./canvas.js";
import { button, initializeControls, synchronizeFields } from "./controls.js";
import { anchorsStep } from "./step-anchors.js";
import { needsScale, planStep } from "./step-plan.js";
import { siteStep } from "./step-site.js";
import { surveyStep } from "./step-survey.js";
import { tagsStep } from "./step-tags.js";
import { zonesStep } from "./step-zones.js";
import { editor, hasPendingWrites, sendCommand, setFloor, showMessage, startPolling } from "./store.js";

const STEPS = new Map(
  Object.entries({
    site: siteStep,
    plan: planStep,
    anchors: anchorsStep,
    zones: zonesStep,
    tags: tagsStep,
    survey: surveyStep,
  }),
);

/** Return the step in the address, or the plan step while that needs a scale which this floor's plan lacks. */
function getStep() {
  const step = STEPS.get(location.hash.slice(1)) ?? siteStep;
  return step.requiresScale && editor.draft && needsScale() ? planStep : step;
}

let isRenderScheduled = false;
function scheduleRender() {
  if (!isRenderScheduled) requestAnimationFrame(render);
  isRenderScheduled = true;
}

function render() {
  isRenderScheduled = false;
  if (!editor.draft) {
    renderBanner(false);
    return;
  }
  const step = getStep();
  const renderLink = ([key, each]) =>
    html("a", { href: `#${key}`, "aria-current": each === step ? "page" : null }, each.title);
  show(byId("site"), editor.draft.name);
  show(byId("views"), [...STEPS].map(renderLink));
  show(byId("prompt"), step.getPrompt());
  show(byId("panel"), step.renderPanel());
  renderCommands();
  renderFloors();
  synchronizeFields();
  renderBanner(drawCanvas(step));
}

function renderCommands() {
  const { can_undo: canUndo, can_redo: canRedo, is_saved: isSaved } = editor.server;
  show(
    byId("commands"),
    button("Undo", () => runHistoryCommand("undo"), { disabled: !canUndo && !hasPendingWrites() }),
    button("Redo", () => runHistoryCommand("redo"), { disabled: !canRedo }),
    button("Save", saveDraft, { primary: !isSaved || hasPendingWrites() }),
  );
}

function renderFloors() {
  const renderButton = (floor) => {
    const selectFloor = () => {
      getStep().reset?.();
      setFloor(floor);
    };
    return button(String(floor), selectFloor, { name: `Floor ${floor}`, pressed: floor === editor.floor });
  };
  byId("floors").hidden = editor.draft.floors.length < 2;
  show(byId("floors"), html("span", {}, "Floor"), editor.draft.floors.map(renderButton));
}

function renderBanner(planFailed) {
  let message = editor.message;
  if (!editor.isConnected)
    message = { colour: "bad", text: "No contact with motefix setup. If it was restarted, open its new address." };
  else if (planFailed)
    message ??= { colour: "bad", text: "The floor plan's file is missing, damaged or not an image." };
  Object.assign(byId("banner"), { hidden: !message, className: message?.colour ?? "" });
  const reloadButton =
    message?.isConflict && button("Discard my changes and read the files again", () => runHistoryCommand("reload"));
  show(byId("banner"), message?.text, reloadButton);
}

function runHistoryCommand(command) {
  getStep().reset?.();
  sendCommand(command);
}

async function saveDraft() {
  document.activeElement?.blur(); // commits the field that is being typed in
  const result = await sendCommand("save");
  if (!result) return;
  showMessage(
    "good",
    result.files.length ? `Saved ${result.files.join(", ")}.\n${result.next_step}` : "Nothing has changed.",
  );
}

function handleKey(event) {
  const isTyping = event.target.matches("input, select");
  const shortcut = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
  if (shortcut === "s") saveDraft();
  else if (isTyping && event.key === "Enter") event.target.blur();
  else if (isTyping) return;
  else if (shortcut === "z") runHistoryCommand(event.shiftKey ? "redo" : "undo");
  else if (shortcut === "y") runHistoryCommand("redo");
  else if (event.key === "Escape") getStep().reset?.();
  else if (event.key === "Delete" || event.key === "Backspace") getStep().deleteSelection?.();
  else if (event.key === "Enter" && event.target === byId("map")) getStep().confirm?.();
  else return;
  event.preventDefault();
  scheduleRender();
}

addEventListener("keydown", handleKey);
addEventListener("hashchange", () => {
  for (const step of STEPS.values()) step.reset?.();
  scheduleRender();
});
initializeControls();
initializeCanvas(getStep);
startPolling(scheduleRender);
