// The health view: sinks, broker, rates and errors.

import { html, svg } from "./dom.js";
import { ago, count, duration, number, percent } from "./format.js";
import { figures, heading, hint, list, note, pill, table } from "./parts.js";
import { anchorHref } from "./route.js";
import { state } from "./state.js";
import { anchorKind, isIgnored, isSilent } from "./verdicts.js";

const SINK_COLUMNS = ["Sink", "Link", "Last byte", "Frames/s", "Frames", "Readings", "CRC errors", "Impossible values"];
const BROKER = { true: ["good", "connected"], false: ["bad", "no contact"], null: ["muted", "none set"] };

export function healthView() {
  const health = state.health.at(-1);
  if (!health) return { panel: hint(state.site.replay ? "A replay has no sinks or broker." : "No health report yet.") };
  const [colour, verdict] = judge(health);
  const dropped = Object.entries(health.dropped).map(([what, times]) => [what, count(times)]);
  const panel = html("div", { class: "wide" },
    html("h2", {}, "Daemon", pill(colour, verdict)),
    hint(`Version ${health.version} · up ${duration(health.uptime_s)} · `,
      `solver ${state.site.solver} · refits ${count(health.refits)}`),
    html("div", {}, health.problems.map((problem) => note(`exact ${colour}`, problem))),
    overview(health),
    table("Sinks", SINK_COLUMNS, health.sinks.map(sinkRow)),
    html("div", {}, dropped.length > 0 && table("Dropped", ["What", "Count"], dropped)),
    radios(health));
  return { panel };
}

function judge({ ok, problems }) {
  if (!ok) return ["bad", "not working"];
  return problems.length ? ["warn", "has problems"] : ["good", "working"];
}

/** How fast a counter rose between each two reports. */
function rates(counter) {
  const rate = (now, before) => Math.max(counter(now) - counter(before), 0) / (now.uptime_s - before.uptime_s);
  return state.health.slice(1).map((now, index) => rate(now, state.health[index])).filter(Number.isFinite);
}

function overview(health) {
  const total = (name) => (report) => report.sinks.reduce((sum, sink) => sum + sink.counters[name], 0);
  const trend = (name, values, write) => [name, write(values.at(-1)), sparkline(values)];
  const latencies = state.health.map((report) => report.median_latency_s).filter((seconds) => seconds != null);
  const open = health.sinks.filter((sink) => sink.connected).length;
  const coloured = (colour, text) => html("span", { class: colour }, text);
  return figures(
    ["Sinks open", coloured(open < health.sinks.length ? "bad" : "good", `${open} of ${health.sinks.length}`)],
    ["Broker", coloured(...BROKER[health.broker_connected])],
    trend("Readings a second", rates(total("readings")), count),
    trend("Fixes a second", rates((report) => report.fixes), count),
    trend("CRC errors a second", rates(total("crc_errors")), (rate) => number(rate, 1)),
    trend("Median fix latency", latencies, (seconds) => (seconds == null ? "–" : `${count(1000 * seconds)} ms`)));
}

function sparkline(values) {
  const top = Math.max(...values) || 1;
  const points = values.map((value, index) => `${index / (values.length - 1 || 1)},${1 - value / top}`).join(" ");
  const frame = { class: "spark", viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  return svg("svg", frame, svg("polyline", { points, "vector-effect": "non-scaling-stroke" }));
}

const sinkRow = ({ url, gateway, connected, last_heard_s, counters }, index) => [
  gateway ? `${url} on ${gateway}` : url,
  connected ? pill("good", "open") : pill("bad", "closed"),
  ago(last_heard_s),
  count(rates((report) => report.sinks[index].counters.frames).at(-1)),
  ...[counters.frames, counters.readings, counters.crc_errors, counters.impossible].map(count),
];

function radios({ anchors, motes }) {
  const silentFirst = [...state.anchors.values()].sort((a, b) => isSilent(b.id) - isSilent(a.id));
  const anchorRow = (anchor) =>
    ({ href: anchorHref(anchor), kind: anchorKind(anchor), label: anchor.id,
      detail: isIgnored(anchor.id) ? "ignored" : ago(anchors[anchor.id]) });
  const moteRow = ([address, mote]) => [
    [address, " ", mote.address_clash && pill("bad", "address used twice")],
    mote.role ?? "–",
    mote.firmware ?? "–",
    mote.battery_v == null ? "–" : `${number(mote.battery_v, 2)} V`,
    count(mote.reports),
    percent(mote.lost / (mote.lost + mote.reports || 1)),
    count(mote.reboots),
  ];
  const columns = ["Address", "Role", "Firmware", "Battery", "Reports", "Lost", "Reboots"];
  return [
    heading("Each anchor's last report"),
    list("Anchors", silentFirst.map(anchorRow)),
    Object.keys(motes).length > 0 && table("Motes", columns, Object.entries(motes).slice(0, 1000).map(moteRow)),
  ];
}
