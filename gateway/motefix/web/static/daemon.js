// Talking to the daemon: the events that it pushes, and the questions that the page asks.

import { events, state } from "./state.js";

const SILENT_MS = 7000;
const RETRY_MS = 1500;

// A password in the page's own address would make `fetch` refuse a relative one.
const address = (path) => new URL(path, location.origin + location.pathname);

let source = null;
let timer = null;
let changed = null;

export const connected = () => source?.readyState === EventSource.OPEN;

/** Stay connected while the page is visible, and call `onChange` whenever there is news. */
export function listen(onChange) {
  changed = onChange;
  document.addEventListener("visibilitychange", connect);
  connect();
}

function connect() {
  source?.close();
  changed();
  if (document.hidden) return;
  source = new EventSource(address("events"));
  reconnectIn(SILENT_MS);
  source.onopen = () => (state.unauthorized = false);
  source.onerror = () => {
    source.close();
    changed();
    checkAuthorization();
  };
  for (const [name, apply] of Object.entries(events)) {
    source.addEventListener(name, ({ data }) => {
      apply(JSON.parse(data));
      state.received[name] = performance.now();
      reconnectIn(SILENT_MS);
      changed();
    });
  }
}

/** An EventSource does not say why it failed. A rejected password is not retried, since that delays other logins. */
async function checkAuthorization() {
  clearTimeout(timer);
  const options = { headers: { Accept: "text/event-stream" }, signal: AbortSignal.timeout(SILENT_MS) };
  const response = await fetch(address("icon.svg"), options).catch(() => null);
  state.unauthorized = [401, 403].includes(response?.status);
  if (!state.unauthorized) reconnectIn(RETRY_MS);
  changed();
}

function reconnectIn(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(connect, milliseconds);
}

/**
 * A function that gives the answer so far, or null, and asks again, one request at a time, when `version` changes.
 * With `keepPrevious` it gives the answer to the previous parameters until the next one arrives.
 */
export function question(path, { keepPrevious = false } = {}) {
  let asked, answered, answer, busy;
  return (parameters, version) => {
    const query = new URLSearchParams(parameters).toString();
    if (!busy && connected() && asked !== `${version} ${query}`) {
      [busy, asked] = [true, `${version} ${query}`];
      fetch(address(`${path}?${query}`), { signal: AbortSignal.timeout(60_000) })
        .then((response) => (response.ok ? response.json() : null))
        .catch(() => null)
        .then((content) => {
          [busy, answered, answer] = [false, query, content];
          changed();
        });
    }
    return answered === query || keepPrevious ? answer : null;
  };
}
