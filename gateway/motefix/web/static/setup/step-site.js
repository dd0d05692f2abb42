// The site step: the name, the sinks that supply readings, and where fixes go.

import { html } from "../dom.js";
import { count } from "../format.js";
import { heading, hint, note, pill } from "../parts.js";
import { button, numberField, row, section, textField } from "./controls.js";
import { appendEntries, commitChanges, editor, removeEntry, updateEntry } from "./store.js";

export const siteStep = {
  title: "Site",
  getPrompt: () => "Add the sinks, so that the next steps can list the radios that they hear.",
  renderPanel: () => [renderSinks(), renderSettings()],
};

function addSink(url) {
  if (url) commitChanges(appendEntries("sinks", { url }));
  const field = document.querySelector('input[data-control="new-sink"]');
  field.value = "";
}

function renderSinks() {
  const { draft, server } = editor;
  const unusedPorts = server.serial_ports.filter((port) => !draft.sinks.some((sink) => sink.url === port));
  return section(
    "sinks",
    heading("Sinks"),
    section(
      "source",
      server.source_problem && note("bad", server.source_problem),
      server.is_daemon_running && hint("Readings come from the running daemon. Changes here apply after a reload."),
      draft.sinks.map(renderSink),
      row(unusedPorts.map((port) => button(`Add ${port}`, () => addSink(port)))),
    ),
    textField("Add a sink", "", addSink, { key: "new-sink", placeholder: "/dev/ttyUSB0 or sf://host:9002" }),
    hint(`${count(server.nodes.length)} radios were heard in the last minute.`),
  );
}

function renderSink({ url, node }, index) {
  const health = editor.server.sink_health.find((sink) => sink.url === url);
  const readingCount = health?.counters.readings;
  return html(
    "div",
    { class: "card", "data-key": url },
    html(
      "div",
      { class: "item" },
      html("span", {}, url),
      health?.connected
        ? pill(readingCount ? "good" : "warn", `${count(readingCount)} readings`)
        : pill("bad", "closed"),
    ),
    section(
      "problems",
      health?.problems.map((problem) => note("warn exact", problem)),
    ),
    row(
      textField(
        "Its anchor id, for RssiDemo",
        node,
        (id) => commitChanges(updateEntry("sinks", index, { node: id || null })),
        {
          key: `node ${url}`,
        },
      ),
      button("Remove", () => commitChanges(removeEntry("sinks", index)), { name: `Remove sink ${url}` }),
    ),
  );
}

function renderSettings() {
  const { draft, server } = editor;
  return section(
    "settings",
    heading("Settings"),
    row(
      textField("Site name", draft.name, (name) => commitChanges({ name })),
      numberField("Tag height (m)", draft.tag_height, (height) => commitChanges({ tag_height: height })),
    ),
    row(textField("MQTT broker (empty for none)", draft.broker_url, (url) => commitChanges({ broker_url: url }))),
    row(textField("Address of the live page", draft.listen, (listen) => commitChanges({ listen }))),
    hint(`Other settings are in ${server.site_path}, and are kept.`),
  );
}
