"""Drives the engine from a live clock, and records every input that affects its results."""

from collections import Counter
from collections.abc import Callable, Iterator

import structlog

from motefix.clock import Clock
from motefix.daemon.load_shedding import LoadShedder
from motefix.daemon.refit import RefitError, RefitWorker
from motefix.daemon.sink_manager import SinkManager
from motefix.daemon.state import StateDirectory
from motefix.daemon.telemetry import TelemetrySampler
from motefix.engine.calibration_manager import CalibrationManager
from motefix.engine.results import TickResult
from motefix.engine.scheduler import TickScheduler
from motefix.inputs.id_audit import LiveIdAudit
from motefix.presence_state import MoteTelemetry
from motefix.readings import Readings
from motefix.site.model import Site
from motefix.storage.calibration_file import encode_calibration
from motefix.storage.daemon_state import StoredState
from motefix.storage.recording import Record, RefitRecord, SinkConfigRecord, StartRecord, TickRecord

TICK_DELAY_S = 0.001
"""A tick runs this long after its nominal time, so that no later reading's timestamp can round into it."""
MIN_CLOCK_STEP_S = 2.0

log = structlog.get_logger()


class LivePipeline:
    """One engine, from start-up or a reload until the next reload or the stop.

    Its time is the monotonic clock plus an offset, which follows steps of the wall clock in whole tick intervals.
    """

    def __init__(
        self,
        site: Site,
        calibration_manager: CalibrationManager,
        sinks: SinkManager,
        state_directory: StateDirectory,
        refit_worker: RefitWorker,
        clock: Clock,
    ) -> None:
        self.scheduler = TickScheduler(site.engine_config, calibration_manager)
        self.calibration_manager = calibration_manager
        self.load_shedder = LoadShedder()
        self.drop_counts: Counter[str] = Counter()
        self.refit_problem: str | None = None
        """Set from a failed refit until the next one succeeds."""
        self.on_readings: Callable[[Readings], None] | None = None
        """Called with each decoded batch."""
        self._sinks, self._state_directory, self._refit_worker = sinks, state_directory, refit_worker
        self._clock, self._interval_s = clock, site.engine_config.interval
        self._id_audit = LiveIdAudit(site.engine_config)
        self._time_offset = clock.time() - clock.monotonic()
        self._processed_until = self.get_time()
        self._records: list[Record] = [SinkConfigRecord.from_sinks(site.config.sinks)]

    def start(self, previous: LivePipeline | None, stored: StoredState) -> None:
        """Start ticking. After a reload, `previous` supplies the tags and waiting readings, instead of `stored`."""
        encoded_state = encode_calibration(self.calibration_manager.state)
        presence, floors = (None, ()) if previous else (stored.presence, stored.noise_floors)
        self._records.append(StartRecord(self._processed_until, encoded_state, previous is not None, presence, floors))
        self._record_tick_state()
        self.scheduler.start_at(self._processed_until)
        if previous:
            self.scheduler.migrate_state(previous.scheduler)
        else:
            self.scheduler.engine.restore_tags(stored.presence, self.scheduler.monotonic_time)
            self.scheduler.engine.emitter_detector.restore_floors(floors)
        self.telemetry: TelemetrySampler = TelemetrySampler(
            self.scheduler.engine.config, self._sinks.decoder, previous.telemetry if previous else None
        )
        if job := self.calibration_manager.request_survey_refit():
            self._refit_worker.submit(job)

    def get_time(self) -> float:
        return self._clock.monotonic() + self._time_offset

    def get_time_until_tick(self) -> float:
        return self.scheduler.next_tick_time + TICK_DELAY_S - self.get_time()

    def take_records(self) -> list[Record]:
        records, self._records = self._records, []
        return records

    def run_due_ticks(self) -> Iterator[TickResult]:
        """Yield each tick that is due. The time that the caller spends on a result counts towards that tick's load."""
        now = self._receive_data()
        if now >= self.scheduler.next_tick_time + TICK_DELAY_S:
            yield from self._run_ticks(now)
            self._apply_load_limit()
            self._follow_wall_clock()
        self._poll_refit()

    def stop(self) -> None:
        """Save the calibration state. The last readings stay in the scheduler, for a final tick or a successor."""
        self._refit_worker.cancel()
        self._record_tick_state()
        self._receive_data()
        self.scheduler.add_readings(self._sinks.decoder.take_readings())
        if checkpoint := self.calibration_manager.build_checkpoint():
            self._state_directory.save_calibration(encode_calibration(checkpoint))

    def _receive_data(self) -> float:
        now, records = self._sinks.receive_data(self._time_offset)
        self._records += records
        return now

    def _run_ticks(self, now: float) -> Iterator[TickResult]:
        """Schedule the decoded readings, yield the ticks up to `now`, and measure the load of each."""
        engine = self.scheduler.engine
        readings = self._sinks.decoder.take_readings()
        if telemetry := self.telemetry.poll_changes(self._clock.monotonic()):
            engine.apply_telemetry(telemetry)
            self._record_tick_state(telemetry)
        self._processed_until = now - TICK_DELAY_S
        self.scheduler.add_readings(readings)
        self._id_audit.add_readings(readings, self._clock.monotonic())
        if self.on_readings:
            self.on_readings(readings)
        started_at, previous_fix_count = now, engine.fix_count
        for result in self.scheduler.run_until(self._processed_until):
            yield result
            finished_at = self.get_time()
            utilization = (finished_at - started_at) / self._interval_s
            self.load_shedder.record_tick(engine.fix_count - previous_fix_count, utilization, finished_at - result.t)
            started_at, previous_fix_count = finished_at, engine.fix_count
            if result.messages and not len(readings):  # a replay would otherwise end at the last reading
                self._record_tick_state()

    def _record_tick_state(self, telemetry: MoteTelemetry | None = None) -> None:
        clock_offset, max_tags = self.scheduler.clock_offset, self.scheduler.engine.max_tags_per_tick
        self._records.append(TickRecord(self._processed_until - clock_offset, clock_offset, max_tags, telemetry))

    def _apply_load_limit(self) -> None:
        if self.scheduler.engine.max_tags_per_tick != self.load_shedder.max_tags_per_tick:
            self.scheduler.engine.max_tags_per_tick = self.load_shedder.max_tags_per_tick
            self._record_tick_state()

    def _follow_wall_clock(self) -> None:
        """Shift the time by whole tick intervals if the wall clock has stepped, and record the shift."""
        error_s = self._clock.time() - self.get_time()
        if abs(error_s) >= max(MIN_CLOCK_STEP_S, self._interval_s):
            step_s = round(error_s / self._interval_s) * self._interval_s
            self._time_offset += step_s
            self._processed_until += step_s
            self.scheduler.clock_offset += step_s
            self.drop_counts["steps of the clock"] += 1
            self._record_tick_state()

    def _poll_refit(self) -> None:
        """Apply the outcome of a finished refit, and submit the next job when the calibration manager has one."""
        manager = self.calibration_manager
        try:
            result = self._refit_worker.poll_result()
        except RefitError as error:
            self.refit_problem = f"the last refit failed, so the previous calibration stays in effect: {error}"
            log.warning(self.refit_problem)
            manager.fail_refit()
            return
        if result:
            self.refit_problem = None
            if manager.is_learning:
                self._state_directory.save_calibration(result.encoded_state)
            manager.complete_refit(result.state, result.solver)
            self._record_tick_state()
            self._records.append(RefitRecord(result.encoded_state))
            if manager.problem:
                log.warning(manager.problem)
        if job := manager.poll_refit():
            self._refit_worker.submit(job)
