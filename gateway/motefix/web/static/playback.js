// The time that the history view shows, and the controls that change it.

import { byId } from "./dom.js";
import { toLocalInputValue } from "./format.js";
import { state } from "./state.js";

const PLAY_STEP_MS = 250;

/** `t` is the time shown, in Unix seconds, and the slider spans the `span` seconds before `end`. */
export const playback = { t: null, end: null, span: 3600, timer: null };

let onChange = null;

/** Connect the controls. `callback` is called after each change that they make. */
export function initializePlayback(callback) {
  onChange = callback;
  byId("time-slider").oninput = ({ target }) => seekTo(Number(target.value));
  byId("time-input").onchange = ({ target }) => target.value && seekTo(new Date(target.value) / 1000);
  byId("time-span").onchange = ({ target }) => {
    Object.assign(playback, { span: Number(target.value), end: null });
    seekTo(playback.t);
  };
  byId("play").onclick = () => (playback.timer ? pausePlayback() : startPlayback());
}

/** Show the time in the address, if there is one, and otherwise stay at the current time of playback or the present. */
export function openPlayback(addressTime) {
  const t = Number.parseFloat(addressTime);
  if (Number.isFinite(t) && t !== playback.t) setTime(t);
  else if (playback.t === null) setTime(state.now);
}

export function closePlayback() {
  clearInterval(playback.timer);
  Object.assign(playback, { t: null, end: null, timer: null });
}

export function renderPlaybackControls() {
  const { t, end, span, timer } = playback;
  const slider = Object.assign(byId("time-slider"), { min: end - span, max: end, value: t });
  slider.setAttribute("aria-valuetext", new Date(t * 1000).toLocaleString());
  if (document.activeElement !== byId("time-input")) byId("time-input").value = toLocalInputValue(t);
  byId("play").textContent = timer ? "Pause" : "Play";
}

function setTime(t) {
  const now = Math.floor(state.now);
  playback.t = Math.max(Math.min(Math.floor(t), now), 0);
  if (playback.end === null || playback.t > playback.end || playback.t < playback.end - playback.span) {
    playback.end = playback.t >= now - playback.span ? now : playback.t + playback.span / 2;
  }
}

function seekTo(t) {
  setTime(t);
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (parameters.has("t") || !playback.timer) {
    // Browsers limit the rate of address changes, so during playback the address holds no time.
    if (playback.timer) parameters.delete("t");
    else parameters.set("t", playback.t);
    history.replaceState(null, "", `#${parameters}`);
  }
  onChange();
}

function startPlayback() {
  let position = playback.t >= playback.end ? playback.end - playback.span : playback.t;
  playback.timer = setInterval(() => {
    if (Math.floor(position) !== playback.t) position = playback.t;
    position += (Number(byId("play-speed").value) * PLAY_STEP_MS) / 1000;
    seekTo(position);
    if (position >= state.now) pausePlayback();
  }, PLAY_STEP_MS);
  seekTo(position);
}

function pausePlayback() {
  clearInterval(playback.timer);
  playback.timer = null;
  seekTo(playback.t);
}
