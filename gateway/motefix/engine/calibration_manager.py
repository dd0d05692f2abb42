"""Which calibration is in force: start-up policy, link accumulation and refits, for every way of running the engine.

The manager starts no fit during a run. It hands out a `RefitJob`, which the daemon runs in a worker process and a
replay runs between two ticks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from motefix.calibration_state import CalibrationState
from motefix.config import EngineConfig, SurveyVisit
from motefix.engine.calibrated_solver import CalibratedSolver, build_calibrated_solver
from motefix.engine.fitting import (
    attach_links,
    describe_survey_problem,
    find_unobserved_points,
    fit_calibration,
    has_same_anchors,
    has_same_points,
    is_adaptable,
    is_adaptation_of,
    remap_links,
    remap_tag_samples,
)
from motefix.engine.link_history import LinkHistory
from motefix.engine.observations import ObservationMatch
from motefix.engine.refit_schedule import RefitScheduler
from motefix.engine.results import EngineSnapshot
from motefix.engine.tag_sampling import TagSampleReservoir
from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.self_calibration.fitting import self_calibrate
from motefix_calibration.self_calibration.samples import MIN_SAMPLES, TagSamples

MAX_ANCHORS_FOR_BLOCKING_FIT = 100
"""Up to this size a fit takes a few seconds on a Raspberry Pi, so start-up waits for it instead of using the prior."""
CHANGE_TEST_INTERVAL_S = 20.0
"""Between tests for anchors whose links have changed: several beacons of each anchor."""
SAMPLING_DELAY_S = 2.5
"""Tags are sampled from this long after the start. Until then, a missed detection cannot be told from a lost packet."""
SELF_CALIBRATION_DELAY_S = 15.0
"""Where there are reference links, refits within this time of the start omit the tags, which keeps them cheap."""
MAX_ANCHORS_FOR_EARLY_VALIDATION = 20
PROVISIONAL_PERIOD_S = 10.0
"""On a larger site that starts without links, the fits in this period omit cross-validation. It takes most of a fit's
time, which delays the first calibration, and most links have not been measured yet."""

type FitFunction = Callable[[EngineConfig, LinkStatistics, bool], Calibration]
"""Has the parameters of `fit_calibration`."""


@dataclass(frozen=True)
class RefitJob:
    """The input of one fit. Picklable."""

    config: EngineConfig
    links: LinkStatistics
    unobserved_visits: tuple[SurveyVisit, ...] = ()
    """Survey visits without links, which the caller may look up in past recordings."""
    tag_samples: TagSamples | None = None
    cross_validate: bool = True
    fixed: Calibration | None = None
    """Takes the place of the fit to `links`."""

    def run(self, recorded_links: LinkStatistics | None = None, fit: FitFunction = fit_calibration) -> CalibrationState:
        """Fit a calibration to the job's links and the `recorded_links` of its unobserved visits, then to its tags."""
        links = self.links if recorded_links is None else LinkStatistics.concatenate([self.links, recorded_links])
        calibration = self.fixed or fit(self.config, links, self.cross_validate)
        if self.tag_samples:
            calibration = self_calibrate(calibration, self.config.area, self.tag_samples)
        return replace(attach_links(self.config, calibration, links), tag_samples=self.tag_samples or None)


@dataclass(frozen=True)
class _LearnFromLinks:
    """Refit to the reference links and the tags."""

    initial_links: LinkStatistics


@dataclass(frozen=True)
class _AdaptToTags:
    """Refit a fixed calibration to the tags alone."""

    fixed: Calibration


@dataclass(frozen=True)
class _FollowRecording:
    """Fit nothing, and put those recorded calibrations in force for which `applies` is true."""

    applies: Callable[[Calibration], bool]


class CalibrationManager:
    """Owns the calibration in force and, while learning, the observations from which the next one is fitted.

    Create one with `start`, `start_replay` or `start_batch`. Times are those of `TickScheduler.monotonic_time`.
    """

    def __init__(
        self,
        config: EngineConfig,
        state: CalibrationState,
        mode: _LearnFromLinks | _AdaptToTags | _FollowRecording | None = None,
        solver: CalibratedSolver | None = None,
    ) -> None:
        """Put `state` in force. Without a `mode` it stays in force."""
        self.state = state
        self.solver = solver or build_calibrated_solver(config, state.calibration)
        self.refit_count = 0
        self.failed_refit_count = 0
        self.problem: str | None = None
        """A warning about survey points that the last refit had no links for, or about a survey that it rejected."""
        self._config, self._mode = config, mode
        links = mode.initial_links if isinstance(mode, _LearnFromLinks) else LinkStatistics.empty()
        self._allows_provisional_fits = not len(links) and config.points.anchor_count > MAX_ANCHORS_FOR_EARLY_VALIDATION
        self._history = LinkHistory(links)
        self._schedule = RefitScheduler(config.points, links, self.solver.is_site_calibrated)
        self._reservoir = TagSampleReservoir(remap_tag_samples(config, state))
        self._snapshot: EngineSnapshot | None = None
        self._start_time = self._change_test_time = 0.0
        self._outstanding_job: RefitJob | None = None
        self._time = 0.0
        self._interval_start: float | None = None

    @staticmethod
    def start(
        config: EngineConfig,
        *,
        fixed: Calibration | None = None,
        stored: CalibrationState | None = None,
        observations: ObservationMatch | None = None,
    ) -> CalibrationManager:
        """Start a live run: adapt `fixed` to the tags, or else learn, continuing from `stored`.

        A stored calibration for other reference points contributes only its links. They are fitted at once on a small
        site, and by the first refit on a large one. `observations`, if given, replace the links of `stored`.
        """
        if fixed:
            mode = _AdaptToTags(fixed) if is_adaptable(fixed) else None
            return CalibrationManager(config, CalibrationState.from_calibration(fixed), mode)
        if observations:
            links = observations.links
        else:
            links = remap_links(config, stored) if stored else LinkStatistics.empty()
        if stored and has_same_points(config, stored.calibration) and not (observations and observations.is_changed):
            return CalibrationManager(config, stored, _LearnFromLinks(links))
        is_small_site = config.points.anchor_count <= MAX_ANCHORS_FOR_BLOCKING_FIT
        samples = remap_tag_samples(config, stored) if stored else None
        state = RefitJob(config, links if is_small_site else LinkStatistics.empty(), tag_samples=samples).run()
        return CalibrationManager(config, state, _LearnFromLinks(links))

    @staticmethod
    def start_replay(
        config: EngineConfig,
        *,
        fixed: Calibration | None = None,
        recorded: CalibrationState | None = None,
        previous: CalibrationManager | None = None,
    ) -> CalibrationManager:
        """Start one run of a replay: follow the `recorded` calibrations if they apply, or else start as a live run.

        `previous` managed the preceding run. If it was learning, it has seen more than the recorded daemon had.
        """
        applies = partial(is_adaptation_of, fixed) if fixed else partial(has_same_points, config)
        if recorded and applies(recorded.calibration):
            return CalibrationManager(config, recorded, _FollowRecording(applies))
        if not fixed and previous and previous.is_learning:
            state = replace(previous.state, tag_samples=previous.tag_samples)
            return CalibrationManager(config, state, _LearnFromLinks(previous.merge_links()), previous.solver)
        return CalibrationManager.start(config, fixed=fixed, stored=recorded)

    @staticmethod
    def start_batch(
        config: EngineConfig, links: LinkStatistics, *, fixed: Calibration | None = None
    ) -> CalibrationManager:
        """Hold `fixed`, or else a calibration fitted to `links`, the reference links of a whole input."""
        if fixed:
            return CalibrationManager.start(config, fixed=fixed)
        manager = CalibrationManager(config, RefitJob(config, links).run())
        manager.problem = describe_survey_problem(manager.calibration, config.points, links)
        return manager

    @property
    def is_learning(self) -> bool:
        """Whether the calibration is refitted to the reference links of this run."""
        return isinstance(self._mode, _LearnFromLinks)

    @property
    def calibration(self) -> Calibration:
        return self.state.calibration

    @property
    def tag_samples(self) -> TagSamples | None:
        """The current sample of the tags' readings; None if it is empty."""
        return self._reservoir.samples or None

    def set_time(self, t: float) -> None:
        self._time = t

    def add_links(self, t: float, links: LinkStatistics) -> None:
        """Accumulate the reference links of the tick at time `t`, if learning."""
        self._time = t
        if self._interval_start is None:
            self._interval_start = self._start_time = self._change_test_time = t
        if self.is_learning and len(links):
            self._history.add_links(links)
            self._schedule.record_links(links)
            if t - self._change_test_time >= CHANGE_TEST_INTERVAL_S:
                self._change_test_time = t
                if self._history.discard_changed_anchors(self._config.points.anchor_count):
                    self._schedule.record_change(self._elapsed_s)

    def observe_tags(self, snapshot: EngineSnapshot) -> None:
        """Sample the tags of the current tick for self-calibration, if a collection is due."""
        samples_tags = isinstance(self._mode, _LearnFromLinks | _AdaptToTags)
        self._snapshot = snapshot if samples_tags and self._time - self._start_time >= SAMPLING_DELAY_S else None
        if self._reservoir.is_collection_due(self._time):
            self._collect_samples()

    def _collect_samples(self) -> None:
        """Add the tags of the last tick to the reservoir, unless that has been done."""
        snapshot, self._snapshot = self._snapshot, None
        if not snapshot:
            return
        t, solver = self._time, snapshot.solver.solver
        heights_m = {key: tag.height for key, tag in snapshot.tags.items() if tag.last_solved == t}
        live_anchors = t - snapshot.anchor_report_times <= self._config.silence_timeout
        if self._reservoir.collect_samples(t, solver, snapshot.tracks, heights_m, live_anchors, snapshot.threshold_dbm):
            self._schedule.record_samples(len(self._reservoir.samples) >= MIN_SAMPLES)

    def merge_links(self) -> LinkStatistics:
        """Return all accumulated links, fitted or not, decayed to the current time."""
        return self._history.merge_links(self._elapsed_s)

    def poll_refit(self) -> RefitJob | None:
        """Return a job if a refit is due and none is outstanding. Answer it with `complete_refit` or `fail_refit`."""
        if self._outstanding_job or self._interval_start is None or not self._schedule.is_refit_due(self._elapsed_s):
            return None
        self._collect_samples()
        fixed = self._mode.fixed if isinstance(self._mode, _AdaptToTags) else None
        links = fixed.training_links if fixed else self._history.commit_links(self._elapsed_s)
        is_early = self._time - self._start_time < SELF_CALIBRATION_DELAY_S
        omits_tags = is_early and self._schedule.has_links and not self.state.tag_samples
        is_provisional = self._allows_provisional_fits and self._time - self._start_time < PROVISIONAL_PERIOD_S
        samples = None if omits_tags else self.tag_samples
        self._outstanding_job = RefitJob(self._config, links, (), samples, not is_provisional, fixed)
        self._schedule.record_refit(is_provisional)
        self._interval_start = self._time
        return self._outstanding_job

    def request_survey_refit(self) -> RefitJob | None:
        """Return a job for the timed survey visits that have no links, if there are any."""
        if self._outstanding_job or not (self.is_learning and self._config.visits):
            return None
        links = self.merge_links()
        unobserved_points = set(find_unobserved_points(self._config.points, links))
        visits = tuple(visit for visit in self._config.visits if visit.point_index in unobserved_points)
        if visits:
            self._outstanding_job = RefitJob(self._config, links, visits, self.tag_samples)
        return self._outstanding_job

    def complete_refit(self, state: CalibrationState, solver: CalibratedSolver) -> None:
        """Put the result of the outstanding job, and the `solver` built from it, in force from the next tick."""
        if self._outstanding_job and self._outstanding_job.unobserved_visits:
            self._history.replace_committed_links(state.links)  # now with the links from past recordings
        self.state, self.solver = state, solver
        if self.is_learning:
            self.problem = describe_survey_problem(state.calibration, self._config.points, state.links)
        self.refit_count += 1
        self._outstanding_job = None

    def fail_refit(self) -> None:
        """Keep the current calibration. The links of the outstanding job remain for the next refit."""
        self.failed_refit_count += 1
        self._outstanding_job = None

    def apply_recorded_refit(self, state: CalibrationState) -> None:
        """Put a recording's next calibration in force, if this run follows the recording's and that one applies."""
        if isinstance(self._mode, _FollowRecording) and self._mode.applies(state.calibration):
            self.complete_refit(state, build_calibrated_solver(self._config, state.calibration))

    def build_checkpoint(self) -> CalibrationState | None:
        """Return the state to save at a stop, including observations newer than the fit; None if there are none."""
        links, samples = self.merge_links(), self.tag_samples if self.is_learning else None
        return CalibrationState(self.calibration, links, samples) if len(links) or samples else None

    @property
    def _elapsed_s(self) -> float:
        """Seconds since the last refit, or else since the first tick."""
        return 0.0 if self._interval_start is None else self._time - self._interval_start


def adapt_fixed_calibration(config: EngineConfig, state: CalibrationState) -> Calibration | None:
    """Return the calibration of `state` if its anchors are those of `config`, or else a refit of its valid links.

    Returns None if no link is still valid.
    """
    if has_same_anchors(config, state.calibration):
        return state.calibration
    links = remap_links(config, state)
    return fit_calibration(config, links) if len(links) else None
