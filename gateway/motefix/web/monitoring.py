"""The daemon's health as a readiness check and as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, get_args, override

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from motefix.engine.anchor_reports import build_anchor_reports
from motefix.messages import Congestion, Health, RadioHealth
from motefix.web.snapshot_store import SnapshotStore
from motefix_calibration.calibration import Calibration


def assess_health(store: SnapshotStore) -> tuple[bool, list[str]]:
    """Return whether the daemon is healthy, and its problems. A stalled main loop overrides the last health report."""
    if stalled_s := store.stalled_s:
        return False, [f"the main loop has been stalled for {stalled_s} s"]
    if health := store.health:
        return health.ok, health.problems
    return False, ["there is no health report yet"]


def render_metrics(store: SnapshotStore) -> bytes:
    """Return all metrics in Prometheus' text exposition format."""
    return generate_latest(_StoreCollector(store))


class _StoreCollector(Collector):
    def __init__(self, store: SnapshotStore) -> None:
        self._store = store

    @override
    def collect(self) -> Iterator[Metric]:
        is_healthy, _ = assess_health(self._store)
        yield _build_metric("healthy", "1 while /healthz responds with 200.", is_healthy)
        if health := self._store.health:
            yield from _collect_daemon_metrics(health)
            yield from _collect_sink_metrics(health)
            yield from _collect_mote_metrics(health)
            if health.radio:
                yield from _collect_radio_metrics(health.radio)
            yield from _collect_reference_metrics(health)
        if snapshot := self._store.snapshot:
            yield from _collect_calibration_metrics(snapshot.solver.calibration)


def _collect_daemon_metrics(health: Health) -> Iterator[Metric]:
    """Yield the process-wide metrics of a health report."""
    latencies = {("median",): health.median_latency_s, ("worst",): health.worst_latency_s}
    dropped = {(cause,): count for cause, count in health.dropped.items()}
    yield _build_metric("build_info", "The version that is running.", {(health.version,): 1}, "version")
    yield _build_metric("uptime_seconds", "Time since the process started.", health.uptime_s)
    yield _build_metric("problems", "Number of problems that /healthz lists.", len(health.problems))
    yield _build_metric("broker_connected", "1 while the broker is connected.", health.broker_connected)
    yield _build_metric("tags", "Tags that are located or stale.", health.tags)
    yield _build_metric("fixes_total", "Positions solved.", health.fixes)
    yield _build_metric("refits_total", "Calibration refits applied.", health.refits)
    yield _build_metric("fix_latency_seconds", "Tick-to-fix latency over the last 100 ticks.", latencies, "statistic")
    yield _build_metric("dropped_total", "Dropped items, by cause.", dropped, "what")


def _collect_sink_metrics(health: Health) -> Iterator[Metric]:
    """Yield each sink's connection state, data age and decoder counters."""
    label_names = "sink", "gateway"
    sinks = {(sink.url, sink.gateway or ""): sink for sink in health.sinks}
    connected = {labels: sink.connected for labels, sink in sinks.items()}
    ages = {labels: _replace_none_with_infinity(sink.last_heard_s) for labels, sink in sinks.items()}
    yield _build_metric("sink_connected", "1 while the sink's port is open.", connected, *label_names)
    yield _build_metric("sink_last_heard_seconds", "Age of the sink's last byte; +Inf if none.", ages, *label_names)
    for name in sorted({*sink.counters for sink in health.sinks}):
        counts = {labels: sink.counters.get(name, 0) for labels, sink in sinks.items()}
        yield _build_metric(f"sink_{name}_total", f"Each sink's {name.replace('_', ' ')}.", counts, *label_names)


def _collect_mote_metrics(health: Health) -> Iterator[Metric]:
    ages = {(anchor_id,): _replace_none_with_infinity(age_s) for anchor_id, age_s in health.anchors.items()}
    voltages = {(address,): mote.battery_v for address, mote in health.motes.items()}
    yield _build_metric("anchor_last_heard_seconds", "Age of the anchor's last reading; +Inf if none.", ages, "anchor")
    yield _build_metric("mote_battery_volts", "The mote's last reported battery voltage.", voltages, "mote")


def _collect_reference_metrics(health: Health) -> Iterator[Metric]:
    """Yield the running accuracy of each tag whose position is known."""
    errors = {(tag_id,): accuracy.mean_error_m for tag_id, accuracy in health.references.items()}
    fractions = {(tag_id,): accuracy.inside_radius95 for tag_id, accuracy in health.references.items()}
    yield _build_metric("reference_error_meters", "A reference tag's mean error over ten minutes.", errors, "tag")
    yield _build_metric("reference_inside_radius_ratio", "Its fixes whose radius holds its position.", fractions, "tag")


def _collect_radio_metrics(radio: RadioHealth) -> Iterator[Metric]:
    """Yield the radio network's delivery ratio, loads and congestion state."""
    states = {(state,): state == radio.congestion for state in get_args(Congestion)}
    yield _build_metric("radio_delivery_ratio", "Of the motes' reports, over the last minute.", radio.delivery_ratio)
    yield _build_metric("radio_channel_load_ratio", "Utilization of the air time for reports.", radio.channel_load)
    yield _build_metric("radio_slot_load_ratio", "Utilization of the tags' beacon slots.", radio.slot_load)
    yield _build_metric("radio_serial_load_ratio", "Utilization of the busiest serial line.", radio.serial_load)
    yield _build_metric("radio_tag_interval_seconds", "Interval between a tag's beacons.", radio.tag_interval_s)
    yield _build_metric("radio_congestion", "1 for the network's congestion state.", states, "state")


def _collect_calibration_metrics(calibration: Calibration) -> Iterator[Metric]:
    reports = build_anchor_reports(calibration)
    verdicts = {(report.id, report.verdict): 1 for report in reports}
    yield _build_metric("anchor_verdict", "Each anchor's calibration status.", verdicts, "anchor", "verdict")
    yield _build_metric("expected_error_meters", "The expected mean error of a fix.", reports[0].site_error)


def _replace_none_with_infinity(age_s: float | None) -> float:
    return inf if age_s is None else age_s


def _build_metric(
    name: str, description: str, values: Mapping[Any, float | None] | float | None, *label_names: str
) -> Metric:
    """Build a counter if `name` ends in `_total`, otherwise a gauge.

    `values` is one value, or a mapping from tuples of label values to values. A value of None is omitted.
    """
    family_class = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_class(f"motefix_{name}", description, labels=label_names)
    values_by_labels = values if isinstance(values, Mapping) else {(): values}
    for labels, value in values_by_labels.items():
        if value is not None:
            family.add_metric(labels, float(value))
    return family
