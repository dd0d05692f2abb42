"""Builds the `health` message from the state of the daemon's components."""

import math
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version

import structlog

from motefix.daemon.anchor_monitor import AnchorMonitor
from motefix.daemon.pipeline import LivePipeline
from motefix.daemon.radio_health import RadioMonitor
from motefix.daemon.recorder import Recorder
from motefix.daemon.reference_tags import ReferenceMonitor
from motefix.daemon.sink_manager import SinkManager
from motefix.engine.results import EngineSnapshot, TickResult
from motefix.messages import Health
from motefix.outputs.mqtt import MqttOutput
from motefix.site.model import Site

log = structlog.get_logger()


class HealthReporter:
    """Lasts for one run of the pipeline."""

    def __init__(
        self,
        site: Site,
        pipeline: LivePipeline,
        sinks: SinkManager,
        recorder: Recorder | None,
        mqtt_output: MqttOutput | None,
        anchor_monitor: AnchorMonitor,
    ) -> None:
        self._site, self._pipeline, self._sinks = site, pipeline, sinks
        self._recorder, self._mqtt_output = recorder, mqtt_output
        self._anchor_monitor = anchor_monitor
        self._reference_monitor = ReferenceMonitor(site.engine_config, site.config.tags)
        self._radio_monitor = RadioMonitor(site.engine_config.interval)
        self._version = version("motefix")

    def record_tick(self, result: TickResult) -> None:
        """Pass the tick's links and fixes to the monitors."""
        t = self._pipeline.scheduler.monotonic_time
        self._anchor_monitor.record_links(result.link_updates, t)
        self._reference_monitor.record_fixes(result.snapshot, t)

    def build_health(
        self, other_problems: Iterable[str | None], other_drop_counts: Mapping[str, int], uptime_s: float
    ) -> Health:
        """Collect the problems, counters and ages of all components."""
        pipeline, sinks, connection = self._pipeline, self._sinks, self._mqtt_output and self._mqtt_output.connection
        t, snapshot = pipeline.scheduler.monotonic_time, pipeline.scheduler.engine.take_snapshot()
        sink_reports = sinks.report_health()
        silent_anchors = self._anchor_monitor.find_silent_anchors(snapshot, t)
        mote_problems = [*self._list_anchor_problems(snapshot, silent_anchors), *self._list_mote_problems(snapshot)]
        for problem in mote_problems:
            log.warning(problem)
        radio, radio_problems = self._radio_monitor.assess_network(pipeline.get_time(), sinks.decoder.mote_statistics)
        problems = [
            *(f"sink {report.url}: {problem}" for report in sink_reports for problem in report.problems),
            connection.problem if connection else None,
            *other_problems,
            pipeline.calibration_manager.problem,
            pipeline.refit_problem,
            str(snapshot.solver_error or ""),
            self._recorder.problem if self._recorder else None,
            *radio_problems,
            *mote_problems,
        ]
        drop_counts = {**snapshot.dropped, **self._collect_drop_counts(), **other_drop_counts}
        anchor_ages_s = (t - snapshot.anchor_report_times).tolist()
        broker_connected = connection.is_connected if connection else None
        has_most_anchors = len(silent_anchors) <= len(anchor_ages_s) / 2
        median_latency_s, max_latency_s = pipeline.load_shedder.summarize_latency()
        return Health(
            t=round(pipeline.get_time(), 3),
            version=self._version,
            uptime_s=round(uptime_s, 1),
            ok=sinks.has_active_sink and has_most_anchors and broker_connected is not False,
            problems=[problem for problem in problems if problem],
            broker_connected=broker_connected,
            sinks=sink_reports,
            anchors={
                anchor_id: round(age_s, 1) if age_s < math.inf else None
                for anchor_id, age_s in zip(self._site.anchor_ids, anchor_ages_s, strict=True)
            },
            motes={str(address): mote for address, mote in sinks.decoder.motes.items()},
            tags=len(snapshot.tags),
            fixes=snapshot.fix_count,
            refits=pipeline.calibration_manager.refit_count,
            median_latency_s=median_latency_s,
            worst_latency_s=max_latency_s,
            dropped={cause: count for cause, count in drop_counts.items() if count},
            references=self._reference_monitor.summarize_errors(t),
            radio=radio,
        )

    def _collect_drop_counts(self) -> dict[str, int]:
        """Return the drop counters of the pipeline, the sinks, the recorder and the MQTT output."""
        drop_counts = {
            **self._pipeline.drop_counts,
            "failed refits": self._pipeline.calibration_manager.failed_refit_count,
            **self._sinks.drop_counts,
            "seconds of recording": self._recorder.dropped_block_count if self._recorder else 0,
        }
        if self._mqtt_output:
            drop_counts |= self._mqtt_output.outbox.drop_counts
            drop_counts["zone events with the broker away"] = self._mqtt_output.outbox.event_queue.dropped_count
        return drop_counts

    def _list_anchor_problems(self, snapshot: EngineSnapshot, silent_anchors: Mapping[str, str]) -> Iterator[str]:
        """Yield a problem for each anchor that is silent, or that the calibration has dropped as faulty."""
        for anchor_id, status in zip(self._site.anchor_ids, snapshot.solver.calibration.anchor_statuses, strict=True):
            if anchor_id in silent_anchors:
                yield f"anchor {anchor_id} {silent_anchors[anchor_id]}"
            elif not status.trusted and anchor_id not in self._site.engine_config.ignored_anchor_ids:
                yield f"anchor {anchor_id} is not used ({status.verdict}): {status.reason}"

    def _list_mote_problems(self, snapshot: EngineSnapshot) -> Iterator[str]:
        """Yield the address conflicts, the unlisted anchors, and the low batteries of listed or present motes."""
        for address, mote in self._sinks.decoder.motes.items():
            if mote.address_clash:
                yield f"two motes use the address {address}"
        for anchor_id in self._pipeline.telemetry.latest.unlisted_anchors:
            yield (
                f"mote {anchor_id} says that it is an anchor, but is not in {self._site.config.site.anchors}: "
                "add its position, or add its id to the aliases of the anchor that it replaces"
            )
        resolver = self._site.engine_config.id_resolver
        anchor_keys = set(map(resolver.resolve, self._site.anchor_ids))
        for key, battery in self._pipeline.scheduler.engine.presence.batteries.items():
            if battery.is_low and (key in snapshot.tags or resolver.is_listed(key)):
                yield f"{'anchor' if key in anchor_keys else 'tag'} {key} has a low battery: {battery.voltage:.1f} V"
