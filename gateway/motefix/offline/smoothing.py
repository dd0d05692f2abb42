"""Smoothed replay: the ticks of a causal replay, with fixes that use later readings too.

1. The engine runs with a solver that only records each tick's measurements. They and the input go to temporary files.
2. One calibration is fitted to the whole input, unless a fixed one is given, and is adapted to the tags.
3. The engine runs again, with a solver that returns the results of `Solver.smooth` on the recorded measurements. Tag
   states, zones and all other messages thus follow from the smoothed positions as they do from causal ones.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from motefix.calibration_state import CalibrationState
from motefix.config import EmitterConfig, EngineConfig
from motefix.engine.calibrated_solver import CalibratedSolver, build_calibrated_solver, build_solver_config
from motefix.engine.calibration_manager import CalibrationManager, FitFunction
from motefix.engine.fitting import describe_survey_problem, fit_calibration, is_adaptable, remap_links
from motefix.engine.link_history import LinkAccumulator
from motefix.engine.results import TickResult
from motefix.engine.tag_sampling import sample_tracking_steps
from motefix.events import CalibrationChanged, DaemonStarted, Event
from motefix.logs import get_logger
from motefix.offline.recorded_positions import PositionsChanged, adapt_to_recorded_positions, resolve_recorded_positions
from motefix.offline.replay import Replay
from motefix.readings import NO_SENDER, Readings
from motefix.solvers.base import Estimates, Solver, SolverConfig, TagMeasurements, TrackingStep
from motefix.solvers.state import TrackState
from motefix.solvers.track_table import create_unlocated_estimates
from motefix.storage.spool import Spool
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.progress import iterate_with_progress
from motefix_calibration.self_calibration.fitting import self_calibrate

NEW_TRACK = -1

log = get_logger()


class SmoothedReplay:
    """Like `Replay`, but not causal. Memory is independent of the input's length."""

    def __init__(
        self,
        config: EngineConfig,
        fixed_calibration: Calibration | None = None,
        source_name: str = "the input",
        fit: FitFunction = fit_calibration,
    ) -> None:
        self._config = config
        self._fixed_calibration = fixed_calibration
        self._source_name = source_name
        self._fit = fit
        self._recorded_state: CalibrationState | None = None

    def run(self, events: Iterable[Event]) -> Iterator[TickResult]:
        """Consume all of `events`, and then yield the result of each tick."""
        with closing(Spool[Event]()) as event_spool, closing(Spool[TrackingStep]()) as steps:
            links = self._record_steps(self._store_events(events, event_spool), steps)
            calibration = self._fixed_calibration or self._fit_links(links)
            if not self._fixed_calibration or is_adaptable(calibration):
                calibration = self._adapt_to_tags(calibration, steps)
            solver = build_calibrated_solver(self._config, calibration)
            estimates = solver.solver.smooth(iterate_with_progress(steps, "smoothing", "tick"))
            playback = replace(solver, solver=_PlaybackSolver(solver.solver, estimates))
            yield from _FixedSolverReplay(self._config, playback, self._source_name).run(event_spool)

    def _store_events(self, events: Iterable[Event], spool: Spool[Event]) -> Iterator[Event]:
        """Append each event to `spool`, and yield it without its energy samples, which tracking does not need."""
        for event in resolve_recorded_positions(self._config, events):
            if isinstance(event, PositionsChanged):  # one calibration serves all runs, so the last run's positions do
                self._config = event.config
                self._fixed_calibration = adapt_to_recorded_positions(self._fixed_calibration, event.config)
                continue
            spool.append(event)
            if isinstance(event, DaemonStarted | CalibrationChanged):
                self._recorded_state = event.state
            yield event[event.tx != NO_SENDER] if isinstance(event, Readings) and NO_SENDER in event.tx else event

    def _record_steps(self, events: Iterable[Event], steps: Spool[TrackingStep]) -> LinkStatistics:
        """Append the tracker's input in each tick to `steps`, and return the reference links of the whole input."""
        config = replace(self._config, zones=(), emitters=EmitterConfig())
        calibration = self._fixed_calibration or fit_calibration(config, LinkStatistics.empty())
        solver_config = build_solver_config(config, calibration)
        recorder, links = _RecordingSolver(solver_config, config.lost_after), LinkAccumulator()
        replay = _FixedSolverReplay(config, CalibratedSolver(solver_config, recorder), self._source_name)
        for tick in replay.run(events):
            links.add_links(tick.link_updates)
            if step := recorder.take_step(replay.monotonic_time):
                steps.append(step)
        return links.aggregate()

    def _fit_links(self, links: LinkStatistics) -> Calibration:
        """Fit `links`, with those that only a recording's last calibration has."""
        if self._recorded_state:
            stored, point_count = remap_links(self._config, self._recorded_state), self._config.points.point_count
            is_in_input = np.isin(stored.tx * point_count + stored.rx, links.tx * point_count + links.rx)
            links = LinkStatistics.concatenate([links, stored[~is_in_input]])
        calibration = self._fit(self._config, links, True)
        if problem := describe_survey_problem(calibration, self._config.points, links):
            log.warning(problem)
        return calibration

    def _adapt_to_tags(self, calibration: Calibration, steps: Spool[TrackingStep]) -> Calibration:
        """Self-calibrate on a sample of the tags of `steps`."""
        solver = build_calibrated_solver(self._config, calibration).solver
        samples = sample_tracking_steps(solver, iterate_with_progress(steps, "sampling tags", "tick"))
        return self_calibrate(calibration, self._config.area, samples)


class _FixedSolverReplay(Replay):
    """A replay with one given solver in every run."""

    def __init__(self, config: EngineConfig, solver: CalibratedSolver, source_name: str) -> None:
        super().__init__(config, solver.calibration, source_name)
        self._solver = solver

    @override
    def _resolve_positions(self, events: Iterable[Event]) -> Iterable[Event]:
        return events

    @override
    def _create_calibration_manager(self, recorded: CalibrationState | None) -> CalibrationManager:
        state = CalibrationState.from_calibration(self._solver.calibration)
        return CalibrationManager(self._config, state, solver=self._solver)


@dataclass(frozen=True)
class _TrackNumbers(TrackState):
    """Identifies each track, so that a tag which the engine has lost or restarted gets a new one."""

    numbers: IntArray


class _SubstituteSolver(Solver):
    """Takes the place of the site's solver in the engine, which calls only `create_state` and `track`."""

    @override
    def locate(self, measurements: TagMeasurements) -> Estimates:
        return create_unlocated_estimates(measurements.tag_count)

    @override
    def create_state(self, tag_count: int) -> _TrackNumbers:
        return _TrackNumbers(np.full(tag_count, NEW_TRACK))


class _RecordingSolver(_SubstituteSolver):
    """Locates no tag, and keeps the arguments of `track` for `take_step`."""

    def __init__(self, config: SolverConfig, lost_after_s: float) -> None:
        super().__init__(config)
        self._lost_after_s = lost_after_s
        self._track_count = 0
        self._pending: TrackingStep | None = None
        self._last_step_times: dict[str, float] = {}

    @override
    def track(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, state: TrackState
    ) -> tuple[Estimates, _TrackNumbers]:
        assert isinstance(state, _TrackNumbers)
        is_new = state.numbers == NEW_TRACK
        numbers = np.where(is_new, self._track_count + is_new.cumsum(), state.numbers)
        self._track_count += int(is_new.sum())
        self._pending = TrackingStep(np.nan, list(map(str, numbers.tolist())), measurements, elapsed_s)
        return self.locate(measurements), _TrackNumbers(numbers)

    def take_step(self, t: float) -> TrackingStep | None:
        """Return the step of the tick that has just run at monotonic time `t`, if it had any tags."""
        step, self._pending = self._pending, None
        if step is None:
            return None
        self._last_step_times.update(dict.fromkeys(step.keys, t))
        ended_keys = [key for key, last in self._last_step_times.items() if abs(t - last) > self._lost_after_s]
        for key in ended_keys:
            del self._last_step_times[key]
        return replace(step, t=t, ended_keys=ended_keys)


class _PlaybackSolver(_SubstituteSolver):
    """Answers each call of `track` with the next of `estimates`, which `solver` computes."""

    def __init__(self, solver: Solver, estimates: Iterator[Estimates]) -> None:
        super().__init__(solver.config)
        self.measurement_model = solver.measurement_model  # type: ignore[misc]
        self._estimates = estimates

    @override
    def track(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, state: TrackState
    ) -> tuple[Estimates, TrackState]:
        return next(self._estimates), state
