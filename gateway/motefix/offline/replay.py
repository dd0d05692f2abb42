"""Causal replay of an input: the ticks that the daemon would have run."""

import time
from collections.abc import Iterable, Iterator

import numpy as np

from motefix import limits
from motefix.calibration_state import CalibrationState
from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import CalibratedSolver, build_calibrated_solver
from motefix.engine.calibration_manager import CalibrationManager, FitFunction
from motefix.engine.fitting import describe_survey_problem, fit_calibration, has_same_points
from motefix.engine.results import TickResult
from motefix.engine.scheduler import TickScheduler
from motefix.errors import InputError
from motefix.events import CalibrationChanged, DaemonStarted, Event, TickCheckpoint
from motefix.inputs.ordering import forward_fill_times
from motefix.logs import get_logger
from motefix.offline.recorded_positions import PositionsChanged, adapt_to_recorded_positions, resolve_recorded_positions
from motefix.readings import Readings
from motefix_calibration.calibration import Calibration

REORDER_WINDOW_S = 10.0
"""Readings may be out of order by this time."""
MAX_TIMESTAMP_S = 1e12
"""A larger timestamp is in milliseconds or a finer unit."""
MAX_PAUSE_S = 5.0
"""A paced replay shortens gaps in the input to this time."""

log = get_logger()


class Replay:
    """Feeds events to a `TickScheduler`, and runs each refit to completion between two ticks."""

    def __init__(
        self,
        config: EngineConfig,
        fixed_calibration: Calibration | None = None,
        source_name: str = "the input",
        fit: FitFunction = fit_calibration,
        lag_s: float = REORDER_WINDOW_S,
    ) -> None:
        """`CalibrationManager.start_replay` chooses the calibration. `fit` lets several replays share their refits.

        A tick runs once the input is `lag_s` past it. A reading that arrives after its tick goes into the next one.
        """
        self._lag_s = lag_s
        self._site_config, self._site_calibration = config, fixed_calibration
        self._config = config
        """With the positions of the current recorded run."""
        self._fixed_calibration = fixed_calibration
        self._source_name = source_name
        self._fit = fit
        self._scheduler: TickScheduler | None = None
        self._latest_time = np.nan

    @property
    def solver(self) -> CalibratedSolver:
        """The solver for the next tick."""
        return self._get_scheduler().calibration_manager.solver

    @property
    def monotonic_time(self) -> float:
        """Of the last tick, without the steps of a recording's clock."""
        return self._get_scheduler().monotonic_time

    def run(self, events: Iterable[Event]) -> Iterator[TickResult]:
        """Consume the whole input `events` lazily, and yield the result of each tick."""
        yield from self.add_events(events)
        yield from self.run_pending()
        if self._get_scheduler().engine.dropped["new tags with the table full"]:
            log.warning(
                f"tags beyond the limit of {limits.MAX_TAGS:,} were dropped; list some and set only_listed_tags"
            )
        manager = self._get_scheduler().calibration_manager
        problem = describe_survey_problem(manager.calibration, self._config.points, manager.merge_links())
        if manager.is_learning and problem:
            log.warning(problem)

    def add_events(self, events: Iterable[Event]) -> Iterator[TickResult]:
        """Consume a part of the input, and yield the ticks that it completes."""
        return self._refit_between_ticks(self._dispatch_events(events))

    def run_until(self, t: float) -> Iterator[TickResult]:
        """Run the ticks up to and including time `t`."""
        self._latest_time = float(np.fmax(self._latest_time, t))
        return self._refit_between_ticks(self._get_scheduler().run_until(t))

    def run_pending(self) -> Iterator[TickResult]:
        """Run the ticks that still have readings."""
        return self._refit_between_ticks(self._get_scheduler().run_pending())

    def _refit_between_ticks(self, results: Iterable[TickResult]) -> Iterator[TickResult]:
        """Yield `results`, running any refit that is due after each. Offline, a plug-in's failure is an error."""
        for result in results:
            if result.snapshot.solver_error:
                raise result.snapshot.solver_error
            yield result
            manager = self._get_scheduler().calibration_manager
            if job := manager.poll_refit():
                state = job.run(fit=self._fit)
                manager.complete_refit(state, build_calibrated_solver(self._config, state.calibration))

    def _dispatch_events(self, events: Iterable[Event]) -> Iterator[TickResult]:
        """Pass each event to the handler of its type."""
        for event in self._resolve_positions(events):
            match event:
                case PositionsChanged():
                    self._config = event.config
                    self._fixed_calibration = adapt_to_recorded_positions(self._site_calibration, event.config)
                case Readings():
                    yield from self._handle_readings(event)
                case TickCheckpoint():
                    yield from self._handle_checkpoint(event)
                case DaemonStarted():
                    yield from self._handle_start(event)
                case CalibrationChanged():
                    self._handle_calibration_change(event)

    def _resolve_positions(self, events: Iterable[Event]) -> Iterable[Event | PositionsChanged]:
        return resolve_recorded_positions(self._site_config, events)

    def _handle_readings(self, readings: Readings) -> Iterator[TickResult]:
        """Validate and queue `readings`, and run the ticks that later readings can no longer affect."""
        if not len(readings):
            return
        scheduler, readings = self._get_scheduler(), forward_fill_times(readings, self._latest_time)
        if np.isnan(readings.t[0]):
            raise InputError(
                f"{self._source_name}: no times; give --rate in readings a second, or use `motefix locate`"
            )
        earliest, latest = float(readings.t.min()), float(readings.t.max())
        if max(-earliest, latest) > MAX_TIMESTAMP_S:
            extreme = max(earliest, latest, key=abs)
            raise InputError(f"{self._source_name}: the time {extreme:.0f} is too large; t is in seconds")
        if scheduler.has_tick_passed(earliest + REORDER_WINDOW_S):
            raise InputError(
                f"{self._source_name}: t={earliest:.3f} is {self._latest_time - earliest:.1f} s earlier than the "
                f"preceding t={self._latest_time:.3f} (limit: {REORDER_WINDOW_S:g} s); sort the input by time"
            )
        self._latest_time = latest
        scheduler.add_readings(readings)
        yield from scheduler.run_until(latest - self._lag_s)

    def _handle_checkpoint(self, checkpoint: TickCheckpoint) -> Iterator[TickResult]:
        """Run the ticks that the daemon had run, then apply its clock offset and load-shedding limit."""
        scheduler = self._get_scheduler()
        yield from scheduler.run_until(checkpoint.monotonic_time + scheduler.clock_offset)
        scheduler.clock_offset = checkpoint.clock_offset
        scheduler.engine.max_tags_per_tick = checkpoint.max_tags_per_tick
        if checkpoint.telemetry:
            scheduler.engine.apply_telemetry(checkpoint.telemetry)

    def _handle_start(self, start: DaemonStarted) -> Iterator[TickResult]:
        """Start a new run, which after a reload takes over the previous run's tags."""
        previous = self._scheduler
        if previous and not start.is_reload:
            yield from previous.run_pending()
        scheduler = self._start_run(start.state)
        scheduler.start_at(start.t)
        if previous and start.is_reload:
            scheduler.migrate_state(previous)
        elif start.presence:
            scheduler.engine.restore_tags(start.presence, scheduler.monotonic_time)
            scheduler.engine.emitter_detector.restore_floors(start.noise_floors)

    def _handle_calibration_change(self, change: CalibrationChanged) -> None:
        """Pass a recorded calibration to the calibration manager."""
        if not self._scheduler:  # a recording's later file begins with the calibration in force
            self._start_run(change.state)
        else:
            self._scheduler.calibration_manager.apply_recorded_refit(change.state)

    def _get_scheduler(self) -> TickScheduler:
        return self._scheduler or self._start_run(None)

    def _start_run(self, recorded: CalibrationState | None) -> TickScheduler:
        self._scheduler = TickScheduler(self._config, self._create_calibration_manager(recorded))
        return self._scheduler

    def _create_calibration_manager(self, recorded: CalibrationState | None) -> CalibrationManager:
        """Start the manager of a run. It continues from the last run's, unless an anchor moved in between."""
        previous = self._scheduler.calibration_manager if self._scheduler else None
        if previous and not has_same_points(self._config, previous.calibration):
            previous = None
        return CalibrationManager.start_replay(
            self._config, fixed=self._fixed_calibration, recorded=recorded, previous=previous
        )


def pace_ticks(ticks: Iterable[TickResult], speed: float, interval: float) -> Iterator[TickResult]:
    """Yield `ticks` at `speed` times real time. Deadlines count from the first tick, so delays do not accumulate."""
    deadline, previous_time = 0.0, None
    for tick in ticks:
        if previous_time is None:
            deadline = time.monotonic()
        else:
            deadline += min(max(tick.t - previous_time, 0), max(interval, MAX_PAUSE_S)) / speed
        previous_time = tick.t
        time.sleep(max(deadline - time.monotonic(), 0))
        yield tick
