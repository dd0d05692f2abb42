// The survey step: measuring one tag at a series of known points, from a phone.

import { html } from "../dom.js";
import { onFloor } from "../draw-ground.js";
import { count, metres, naturally, point } from "../format.js";
import { findNearestIndex, roundToCentimetres } from "../geometry.js";
import { facts, heading, hint, note } from "../parts.js";
import { getTolerance } from "./canvas.js";
import { button, row, section, selectField } from "./controls.js";
import { listTags } from "./step-tags.js";
import { commitChanges, editor, removeEntry, sendCommand } from "./store.js";

const DURATIONS_S = [5, 10, 20, 40, 60];

let chosenTagId = null;
let durationSeconds = 20;
/** Where the user tapped, which overrides the suggested point until the next measurement starts. */
let tappedXy = null;
let selectedPointIndex = -1;

const getTargetXy = () => tappedXy ?? editor.suggestedPoint;

/** Return the tag to measure, which must be chosen explicitly if there are several. */
function getTagId() {
  const tags = listTags().filter((tag) => !tag.isReceiver);
  return (
    chosenTagId ??
    editor.draft.survey.findLast(({ start }) => start != null)?.id ??
    (tags.length === 1 ? tags[0].id : "")
  );
}

export const surveyStep = {
  title: "Survey",
  requiresScale: true,
  renderPanel: () => [
    editor.server.visit ? renderCountdown() : renderStartControls(),
    renderProgress(),
    renderPhoneLink(),
  ],

  reset() {
    [tappedXy, selectedPointIndex] = [null, -1];
  },

  getPrompt() {
    if (editor.server.visit) return "Keep the tag still until the countdown ends.";
    if (!getTargetXy()) return "Place this floor's anchors first.";
    if (tappedXy) return "Hold the tag at the marker and press Start.";
    return "Take the tag to the suggested point and press Start, or tap where it stands.";
  },

  handleTap(xy, event) {
    if (editor.server.visit) return;
    tappedXy = roundToCentimetres(xy);
    const points = editor.draft.survey.filter(onFloor(editor.floor));
    const positions = points.map(({ x, y }) => [x, y]);
    selectedPointIndex = editor.draft.survey.indexOf(points[findNearestIndex(positions, xy, getTolerance(event))]);
  },

  deleteSelection() {
    if (selectedPointIndex >= 0) commitChanges(removeEntry("survey", selectedPointIndex));
    surveyStep.reset();
  },

  drawOverlay(pen, camera) {
    const { visit } = editor.server;
    const xy = visit ? visit.point.floor === editor.floor && [visit.point.x, visit.point.y] : getTargetXy();
    if (!xy) return;
    const receivingIds = new Set(visit?.counts.map(([id]) => id));
    for (const { x, y } of editor.draft.anchors.filter(
      ({ id, floor }) => receivingIds.has(id) && floor === editor.floor,
    )) {
      pen.line([camera.toScreen(...xy), camera.toScreen(x, y)], { stroke: "good", width: 1.5, alpha: 0.5 });
    }
    pen.symbol("target", camera.toScreen(...xy), 1.6);
  },
};

function startVisit() {
  const [x, y] = getTargetXy();
  chosenTagId = getTagId();
  const request = { tag_id: chosenTagId, x, y, floor: editor.floor, duration_s: durationSeconds };
  sendCommand("visit", JSON.stringify(request)).then((response) => response && surveyStep.reset());
}

function renderStartControls() {
  const tagOptions = listTags().map(({ id, name }) => [id, name ? `${name} (${id})` : id]);
  const durationOptions = DURATIONS_S.map((seconds) => [seconds, `${seconds} s`]);
  const xy = getTargetXy();
  return section(
    "start",
    row(
      selectField("Tag", getTagId(), [["", "Choose…"], ...tagOptions], (id) => {
        chosenTagId = id;
      }),
      selectField("Duration", durationSeconds, durationOptions, (seconds) => {
        durationSeconds = Number(seconds);
      }),
      button("Start", startVisit, { primary: true, disabled: !xy || !getTagId() }),
    ),
    xy && hint(`${tappedXy ? "The tag stands at" : "Suggested next point:"} ${point(...xy)}`),
    editor.server.visit_problem && note("bad", editor.server.visit_problem),
    editor.draft.survey[selectedPointIndex] && row(button("Remove this survey point", surveyStep.deleteSelection)),
  );
}

function renderCountdown() {
  const { remaining_s: remaining, duration_s: duration, counts } = editor.server.visit;
  const total = counts.reduce((sum, [, readingCount]) => sum + readingCount, 0);
  const renderCount = ([id, readingCount]) => html("li", {}, `${id}: `, html("b", {}, readingCount));
  return section(
    "countdown",
    html(
      "div",
      { class: "item" },
      html("span", { class: "countdown", role: "timer" }, `${Math.ceil(remaining)} s`),
      button("Cancel", () => sendCommand("cancel-visit")),
    ),
    html("progress", { max: duration, value: duration - remaining, "aria-label": "Measurement" }),
    html("p", {}, `${count(total)} readings from ${counts.length} of ${editor.draft.anchors.length} anchors`),
    html("ul", { class: "chips" }, counts.toSorted(([a], [b]) => naturally(a, b)).map(renderCount)),
  );
}

function renderProgress() {
  const expected = editor.analysis.expected_errors[editor.floor];
  return section(
    "progress",
    facts(
      ["Survey points", count(editor.draft.survey.length)],
      expected &&
        editor.analysis.is_calibrated &&
        !editor.draft.anchors.some(({ radius95 }) => radius95 > 0) && ["Expected mean error", metres(expected.mean)],
    ),
    hint("A survey helps most where anchors do not hear each other. Save when you have finished."),
  );
}

function renderPhoneLink() {
  if (matchMedia("(pointer: coarse)").matches) return null;
  const url = editor.server.shared_url;
  return section(
    "phone",
    heading("On a phone"),
    url
      ? [
          html("img", { class: "qr-code", src: "api/qr-code", alt: `QR code of ${url}` }),
          hint(`Scan this on the same network, or open ${url}`),
        ]
      : hint("Save, then run motefix setup again with --listen 0.0.0.0:8751 to get a code for your phone here."),
  );
}
