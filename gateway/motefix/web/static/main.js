// The frame around the views, and the one function that brings the page up to date.

import { connected, listen } from "./daemon.js";
import { byId, html, show } from "./dom.js";
import { ago, duration, formatTime } from "./format.js";
import { reveal, showScene } from "./map.js";
import { pill } from "./parts.js";
import { closePlayback, initializePlayback, openPlayback, playback, renderPlaybackControls } from "./playback.js";
import { href, route, viewHref } from "./route.js";
import { state } from "./state.js";
import { needsAttention } from "./verdicts.js";
import { calibrationView } from "./view-calibration.js";
import { healthView } from "./view-health.js";
import { buildHistoryView } from "./view-history.js";
import { mapView } from "./view-map.js";

const faultyAnchors = () => [...state.anchors.values()].filter(needsAttention).length;
const VIEWS = new Map([
  ["map", { name: "Map", build: mapView, alerts: () => 0 }],
  ["history", { name: "History", build: buildHistoryView, alerts: () => 0 }],
  ["calibration", { name: "Calibration", build: calibrationView, alerts: faultyAnchors }],
  ["health", { name: "Health", build: healthView, alerts: () => state.health.at(-1)?.problems.length }],
]);

let pending = 0;
const refresh = () => (pending ||= requestAnimationFrame(render));

function render() {
  pending = 0;
  if (!state.site || !state.received.beat) return showLink();
  const views = new Map([...VIEWS].filter(([key]) => key !== "history" || !state.site.replay));
  const view = views.get(route().view) ?? views.get("map");
  const isPast = view === VIEWS.get("history");
  if (isPast) openPlayback(route().t);
  else closePlayback();
  const { panel, scene, selected, t } = view.build(route());
  const at = route(selected);
  showLink(isPast ? (t ?? playback.t) : null);
  byId("playback").hidden = !isPast;
  if (isPast) renderPlaybackControls();
  const choice = (to, current, ...text) => html("a", { href: to, "aria-current": current ? "page" : null }, text);
  show(byId("site"), state.site.name);
  show(byId("views"), [...views].map(([key, each]) =>
    choice(viewHref(key), each === view, each.name, each.alerts() > 0 && pill("bad", each.alerts()))));
  show(byId("floors"), html("span", {}, "Floor"), state.site.floors.map((floor) =>
    choice(href({ view: at.view, tag: at.tag, anchor: at.anchor, t: at.t, floor }), floor === at.floor, floor)));
  show(byId("panel"), panel);
  byId("floors").hidden = state.site.floors.length < 2;
  byId("stage").hidden = !scene;
  showScene(scene && { ...scene, floor: at.floor, isPast });
}

/** Its colour, its word, and what to say in the banner. */
function linkStatus(pastTime) {
  const health = state.health.at(-1);
  if (state.unauthorized) return ["bad", "Stale", "The page's password has changed. Reload the page and enter the new one."];
  if (!state.received.beat) return ["muted", "Connecting"];
  if (state.replayEnded) return ["muted", "Replay ended", "The replay has ended. These are its last positions."];
  if (pastTime != null && connected()) {
    const live = html("a", { class: "live-link", href: viewHref("map") }, "Go to the live map");
    return ["emitter", "Past", [`Showing ${formatTime(pastTime, true)}, ${ago(Math.max(state.now - pastTime, 0))}. `, live]];
  }
  const stale = (why) => ["bad", "Stale", `These are old positions: ${why}`];
  const silence = duration((performance.now() - state.received.beat) / 1000);
  if (!connected()) return stale(`there has been no contact with the daemon for ${silence}. Reconnecting…`);
  if (state.stalled) return stale(`the daemon has sent nothing new for ${duration(state.stalled)}.`);
  if (state.site.replay) return ["tag", "Replay"];
  if (health && !health.ok) return ["warn", "Live, with a fault", health.problems[0]];
  return ["good", state.site.simulated ? "Live simulation" : "Live"];
}

function showLink(pastTime) {
  const [colour, word, explanation] = linkStatus(pastTime);
  document.title = [["Stale", "Past"].includes(word) && word, state.site?.name, "motefix"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", word === "Stale");
  byId("link").className = byId("banner").className = colour;
  byId("banner").hidden = !explanation;
  show(byId("link"), word);
  show(byId("banner"), explanation);
}

onhashchange = () => {
  const panel = byId("panel");
  if (panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
  render();
  for (const scroller of [panel, window]) scroller.scrollTo(0, 0);
  if (route().selected) reveal(route().selected);
};
onkeydown = ({ key, target }) => {
  if (key === "Enter" && target.type === "search") {
    render();
    byId("panel").querySelector('[aria-label="Tags"] a')?.click();
  }
  if (key === "Escape" && !target.value) location.hash = viewHref(route().view);
};
byId("panel").oninput = ({ target }) => {
  state.search = target.value;
  refresh();
};
initializePlayback(refresh);
listen(refresh);
