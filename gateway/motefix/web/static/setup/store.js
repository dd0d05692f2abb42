// The editor's state, and its synchronization with the server, which holds the draft and the undo stack.

const POLL_INTERVAL_MS = 500;
const REQUEST_TIMEOUT_MS = 60_000;

export const editor = {
  /** The server's latest state. */
  server: null,
  draft: null,
  analysis: null,
  suggestedPoint: null,
  floor: 0,
  isConnected: true,
  /** While true, `draft` is a local preview that the server's state must not replace. */
  isDragging: false,
  /** The outcome of the last command: `{ colour, text, isConflict }`. */
  message: null,
};

let onChange = null;
let writeQueue = Promise.resolve();
let pendingWriteCount = 0;
/** Incremented by every local change, so that a response to an earlier poll can be recognized as outdated. */
let generation = 0;
let knownRevision = "";
/** The server's draft with the changes sent since, and without previews. */
let committedDraft = null;

/** Poll the server, and call `callback` whenever the state changes. */
export async function startPolling(callback) {
  onChange = callback;
  for (;;) {
    if (!document.hidden) await pollState();
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
}

export const notifyChange = () => onChange();

export function showMessage(colour, text, isConflict = false) {
  editor.message = { colour, text, isConflict };
  onChange();
}

export function setFloor(floor) {
  Object.assign(editor, { floor, suggestedPoint: null });
  invalidateDraft();
  pollState();
}

/** Show changed sections of the draft without sending them, as during a drag. */
export function previewChanges(sections) {
  editor.draft = { ...editor.draft, ...sections };
  onChange();
}

/** Replace sections of the draft, as one undoable step. */
export function commitChanges(sections) {
  const previousSections = Object.fromEntries(Object.keys(sections).map((name) => [name, committedDraft[name]]));
  committedDraft = { ...committedDraft, ...sections };
  previewChanges(sections);
  return sendCommand("changes", JSON.stringify({ sections, previous_sections: previousSections }));
}

/** Return a section of the draft with `changes` applied to the entry at `index`. */
export const updateEntry = (section, index, changes) => ({
  [section]: editor.draft[section].with(index, { ...editor.draft[section][index], ...changes }),
});
export const removeEntry = (section, index) => ({ [section]: editor.draft[section].toSpliced(index, 1) });
export const appendEntries = (section, ...entries) => ({ [section]: [...editor.draft[section], ...entries] });

/** Return `{ move, end }` for a drag. `computeChanges` maps the pointer's site coordinates to changed sections. */
export function createDrag(computeChanges) {
  let sections = null;
  return {
    move(xy, event) {
      editor.isDragging = true;
      sections = computeChanges(xy, event);
      previewChanges(sections);
    },
    end() {
      editor.isDragging = false;
      if (sections) commitChanges(sections);
    },
  };
}

/** POST to the server after all earlier commands. Resolves to the response, or to null after showing the error. */
export function sendCommand(path, body) {
  editor.message = null;
  pendingWriteCount++;
  invalidateDraft();
  writeQueue = writeQueue.then(async () => {
    const content = await postRequest(path, body);
    pendingWriteCount--;
    invalidateDraft();
    await pollState();
    return content;
  });
  return writeQueue;
}

export const hasPendingWrites = () => pendingWriteCount > 0;

function invalidateDraft() {
  generation++;
  knownRevision = "";
}

async function postRequest(path, body) {
  try {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(`api/${path}`, { method: "POST", body, signal });
    const content = await response.json();
    if (response.ok) return content;
    showMessage("bad", `${path === "save" ? "Not saved: " : ""}${content.error}`, response.status === 409);
  } catch {
    showMessage("bad", "The last change did not reach motefix setup.");
  }
  return null;
}

async function pollState() {
  const startGeneration = generation;
  const query = { revision: knownRevision, analysis: editor.server?.analysis_version ?? "", floor: editor.floor };
  const state = await fetch(`api/state?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(10_000) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  editor.isConnected = state !== null;
  if (state && startGeneration === generation && !hasPendingWrites() && !editor.isDragging) {
    editor.server = state;
    editor.analysis = state.analysis ?? editor.analysis;
    if (state.draft) {
      Object.assign(editor, { draft: state.draft, suggestedPoint: state.suggested_point });
      committedDraft = state.draft;
      knownRevision = state.revision;
      if (!state.draft.floors.includes(editor.floor)) setFloor(state.draft.floors[0]);
    }
  }
  onChange();
}
