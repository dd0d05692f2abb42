"""The solving daemon: constructs its components, and routes each tick's results to them."""

import ctypes
import gc
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing

import structlog

from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.daemon.anchor_monitor import AnchorMonitor
from motefix.daemon.calibration_startup import start_calibration
from motefix.daemon.config import DaemonParameters, build_daemon_config
from motefix.daemon.health import HealthReporter
from motefix.daemon.persistence import Persistence
from motefix.daemon.pipeline import LivePipeline
from motefix.daemon.recorded_survey import SurveySources
from motefix.daemon.recorder import Recorder
from motefix.daemon.refit import RefitWorker
from motefix.daemon.sink_manager import SinkManager
from motefix.daemon.stall_monitor import StallMonitor
from motefix.daemon.state import StateDirectory
from motefix.daemon.store import StateStore
from motefix.engine.results import EngineSnapshot, TickResult
from motefix.errors import MotefixError
from motefix.messages import Health, Message
from motefix.outputs.base import Output
from motefix.site.model import Site
from motefix.storage.daemon_state import StoredState
from motefix.web.snapshot_store import TruthProvider

log = structlog.get_logger()

_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _padding: 0)
"""glibc would otherwise keep the memory of every calibration that a refit has replaced."""


class Daemon:
    """A Service. A reload replaces every component except the MQTT connection, if its settings are unchanged."""

    def __init__(
        self,
        load_site: Callable[[], Site],
        *,
        outputs: Sequence[Output] = (),
        fallback_output: Output | None = None,
        ground_truth: TruthProvider | None = None,
        clock: Clock = SYSTEM_CLOCK,
        parameters: DaemonParameters | None = None,
    ) -> None:
        """`outputs` receive every message, and `fallback_output` only while the site file has no `[mqtt]`."""
        self._load_site, self._ground_truth = load_site, ground_truth
        self._outputs, self._fallback_output = outputs, fallback_output
        self._clock, self._parameters = clock, parameters or DaemonParameters()
        self._config = build_daemon_config(load_site(), ground_truth, clock)
        self._mqtt_output = self._config.mqtt_output
        self._components, self._is_running = ExitStack(), False
        self._reload_problem: str | None = None
        self._stall_monitor: StallMonitor | None = None
        self._started_at = clock.monotonic()
        self._housekeeping_at = self._health_published_at = -math.inf

    def start(self) -> None:
        self._start_components(None)
        if self._mqtt_output:
            self._mqtt_output.start()
        self._stall_monitor = StallMonitor(self._parameters.stall_timeout_s, self._report_stall)
        gc.freeze()  # a full collection would otherwise traverse every imported module during a tick
        log.info("running", site=self._config.site.config.site.name, state=str(self.state_directory.path))

    def step(self) -> float:
        """Run the due ticks and housekeeping, and return the seconds until the next tick."""
        self._dispatch_results(self._pipeline.run_due_ticks())
        if self._stall_monitor:
            self._stall_monitor.record_progress()
        now = self._clock.monotonic()
        if now - self._housekeeping_at >= self._parameters.housekeeping_interval_s:
            self._housekeeping_at = now
            self._flush_records()
            self.sinks.poll_connections()
            if now - self._health_published_at >= self._parameters.health_interval_s:
                self._health_published_at = now
                self._publish([self.build_health()], self._pipeline.scheduler.engine.take_snapshot())
                _trim_heap(0)
        if self._mqtt_output:
            self._mqtt_output.poll()
        self._persistence.poll()
        return self._pipeline.get_time_until_tick()

    def reload(self) -> None:
        """Load the site again and rebuild the components. An invalid site raises before anything is closed."""
        self._housekeeping_at = self._health_published_at = -math.inf
        try:
            self._config = build_daemon_config(self._load_site(), self._ground_truth, self._clock)
        except (MotefixError, OSError) as error:
            self._reload_problem = f"the last reload failed, so the previous configuration stays in effect: {error}"
            raise
        self._reload_problem = None
        self._is_running = False
        self._pipeline.stop()
        self._components.close()
        try:
            if self._mqtt_output:
                self._mqtt_output = self._mqtt_output.reconfigure(self._config.mqtt_output)
            elif self._config.mqtt_output:
                self._mqtt_output = self._config.mqtt_output
                self._mqtt_output.start()
            self._start_components(self._pipeline)
        except (MotefixError, OSError) as error:  # the previous components are closed, so the daemon cannot continue
            raise SystemExit(f"motefix: {error}") from None

    def close(self) -> None:
        """Run the final tick, save the state, and close all components and outputs."""
        if self._stall_monitor:
            self._stall_monitor.close()
        with ExitStack() as stack:
            stack.push(self._components)  # last, so that the store sees which events the broker has acknowledged
            for output in filter(None, [*self._outputs, self._fallback_output, self._mqtt_output]):
                stack.callback(output.close)
            if self._is_running:
                self._is_running = False
                self._pipeline.stop()
                self._dispatch_results(self._pipeline.scheduler.run_pending())  # a replay also ends with this tick

    def build_health(self) -> Health:
        """Return the current `health` message."""
        problems = [
            self._reload_problem,
            self._calibration_startup.problem,
            self.state_directory.problem,
            *self._store.list_problems(),
            self._web_service.problem,
        ]
        drop_counts = {"history messages with the store failing": self._persistence.dropped_message_count}
        return self._health_reporter.build_health(problems, drop_counts, self._clock.monotonic() - self._started_at)

    def _start_components(self, previous: LivePipeline | None) -> None:
        """Open the state directory, web service, recorder and sinks, and start a pipeline that succeeds `previous`."""
        site, fixed_calibration = self._config.site, self._config.fixed_calibration
        config, clock, parameters = site.config, self._clock, self._parameters
        enter_context = self._components.enter_context

        self.state_directory = state_directory = enter_context(closing(StateDirectory(config.site.name)))
        self._store = enter_context(closing(StateStore(state_directory.path, config.history, clock)))
        stored = self._store.read_state()
        self._calibration_startup = start_calibration(
            site, fixed_calibration, state_directory, stored.observations, clock.time()
        )
        calibration_manager = self._calibration_startup.manager
        self._web_service = enter_context(closing(self._config.web_service))
        self._web_service.start()
        self._recorder = None
        if config.recording.enabled:
            max_bytes = config.recording.max_mb * 1e6
            self._recorder = enter_context(closing(Recorder(state_directory.recordings_path, max_bytes, clock)))
        mqtt = self._mqtt_output.connection if self._mqtt_output else None
        self.sinks = enter_context(closing(SinkManager(config, mqtt, parameters.sink_idle_timeout_s, clock)))
        survey_sources = SurveySources(config.sinks, state_directory.recordings_path, config.site.survey_readings)
        self.refit_worker = RefitWorker(survey_sources, parameters.refit_timeout_s, clock)
        self._pipeline = LivePipeline(site, calibration_manager, self.sinks, state_directory, self.refit_worker, clock)
        self._pipeline.on_readings = self._web_service.publish_readings
        self._pipeline.start(previous, stored)
        self._components.callback(self._flush_records)
        self._start_persistence(stored)
        t = self._pipeline.scheduler.monotonic_time
        anchor_monitor = AnchorMonitor(
            site.engine_config, calibration_manager.merge_links(), parameters.anchor_timeout_s, t
        )
        self._health_reporter = HealthReporter(
            site, self._pipeline, self.sinks, self._recorder, self._mqtt_output, anchor_monitor
        )
        self._is_running = True

    def _start_persistence(self, stored: StoredState) -> None:
        """Give the MQTT output the restored tags and undelivered events, and start saving this run's changes."""
        config, scheduler, event_queue = self._config.site.config, self._pipeline.scheduler, None
        if self._mqtt_output:
            event_queue = self._mqtt_output.outbox.event_queue
            event_queue.restore_events(stored.undelivered_events)
            tag_names = {tag.id: tag.name for tag in config.tags}
            self._mqtt_output.restore_tags(scheduler.engine.presence.export_tags().tags, tag_names)
        checkpoint = self._calibration_startup.checkpoint
        self._persistence = Persistence(
            self._store, scheduler, event_queue, checkpoint, config.history.enabled, self._clock
        )
        self._components.callback(self._persistence.commit_final_state)

    def _dispatch_results(self, results: Iterable[TickResult]) -> None:
        """Pass each tick's results to the outputs, the sinks, the store and the health monitors."""
        for result in results:
            if self._mqtt_output:
                self._mqtt_output.remove_tags(result.removed_tag_ids)
            self._web_service.remove_tags(result.removed_tag_ids)
            self._publish(result.messages, result.snapshot)
            for command in result.mote_commands:
                self.sinks.send_command(command)
            self._persistence.record_tick(result)
            self._health_reporter.record_tick(result)

    def _publish(self, messages: Sequence[Message], snapshot: EngineSnapshot) -> None:
        if primary_output := self._mqtt_output or self._fallback_output:
            primary_output.publish(messages)
        self._web_service.publish(messages, snapshot)
        for output in self._outputs:
            output.publish(messages)

    def _report_stall(self, problem: str) -> None:
        """Mark the broker's retained `health` as failing. The web service detects a stall by itself."""
        if mqtt_output := self._mqtt_output:
            mqtt_output.publish_stall(problem)

    def _flush_records(self) -> None:
        records = self._pipeline.take_records()
        if self._recorder:
            self._recorder.write(records)
