"""The backward pass: a Rauch-Tung-Striebel (RTS) smoother on the filter's moment-matched states.

With a tick's posterior (m, P), and the next tick's transition F, prediction (m⁻, P⁻) and smoothed state (mˢ, Pˢ):

    G = P Fᵀ (P⁻)⁻¹,    m ← m + c G (mˢ - m⁻),    P ← P + c G (Pˢ - P⁻) Gᵀ

where c is the posterior probability that the track continued and did not jump. A stationary tag's later estimate
already includes the earlier readings, and replaces the earlier estimate as far as the stop is certain. Floors are
smoothed by the backward recursion of a hidden Markov model.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from motefix.solvers.base import Estimates, SolverConfig, TrackingStep
from motefix.solvers.radiomap.filter import relax_floor_probabilities
from motefix.solvers.radiomap.gaussians import GaussianMixture
from motefix.solvers.radiomap.motion import discretize_motion
from motefix.solvers.radiomap.parameters import SMOOTHER
from motefix.solvers.radiomap.report import StateSummary, report_estimates
from motefix.solvers.radiomap.state import RadioMapTrackState
from motefix.solvers.radiomap.stationarity import estimate_mobility
from motefix.solvers.radiomap.tracker import Tracker, keep_unlocated_states
from motefix.solvers.smoothing import Smoother
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import BoolArray, FloatArray


class _Record(NamedTuple):
    """One tick of the filter. The Gaussians are over (x, y, vx, vy), with the modes merged."""

    prediction: GaussianMixture
    posterior: GaussianMixture
    predicted_floors: FloatArray
    floors: FloatArray
    is_stationary: BoolArray
    mobility: FloatArray
    summary: StateSummary
    filtered_variance: FloatArray
    """The trace of the position's covariance before smoothing."""


@dataclass(frozen=True)
class _BackwardMessage(TrackState):
    """What a tag's later ticks add to its posterior (m, P): m + P `mean_term` and P + P `covariance_term` P."""

    mean_term: FloatArray
    covariance_term: FloatArray
    floor_likelihood: FloatArray
    stationary_weight: FloatArray
    """From 0 to 1: how surely the tag is stationary in its next tick, whose estimate is `smoothed`."""
    smoothed: GaussianMixture


class RadioMapSmoother(Smoother[_Record]):
    """The forward and backward passes of the radio map's tracker."""

    def __init__(self, config: SolverConfig, tracker: Tracker) -> None:
        self._config, self._tracker = config, tracker

    @override
    def create_forward_state(self, tag_count: int) -> TrackState:
        return self._tracker.create_state(tag_count)

    @override
    def create_backward_state(self, tag_count: int) -> TrackState:
        mean, covariance = np.zeros((tag_count, 4)), np.zeros((tag_count, 4, 4))
        floor_likelihood = np.ones((tag_count, len(self._config.area.floors)))
        smoothed = GaussianMixture(np.ones(tag_count), mean, covariance)
        return _BackwardMessage(mean, covariance, floor_likelihood, np.zeros(tag_count), smoothed)

    @override
    def filter_step(self, step: TrackingStep, earlier: TrackState) -> tuple[TrackState, _Record]:
        assert isinstance(earlier, RadioMapTrackState)
        state = self._tracker.filter_measurements(step.measurements, step.elapsed_s, earlier)
        posterior = state.posterior.modes.merge_components()
        record = _Record(
            prediction=state.prediction.modes.merge_components(),
            posterior=posterior,
            predicted_floors=state.prediction.floor_probabilities,
            floors=state.posterior.floor_probabilities,
            is_stationary=state.stationarity.is_stationary,
            mobility=estimate_mobility(state.stationarity),
            summary=self._tracker.summarize_state(state),
            filtered_variance=np.linalg.trace(posterior.covariance[:, :2, :2]),
        )
        return keep_unlocated_states(state, earlier), record

    @override
    def smooth_step(self, step: TrackingStep, record: _Record, later: TrackState) -> tuple[TrackState, _Record]:
        assert isinstance(later, _BackwardMessage)
        mean, covariance = record.posterior.mean, record.posterior.covariance
        weight = later.stationary_weight
        mean_change = np.matvec(covariance, later.mean_term) + weight[:, None] * (later.smoothed.mean - mean)
        covariance_change = covariance @ later.covariance_term @ covariance
        covariance_change += weight[:, None, None] * (later.smoothed.covariance - covariance)
        smoothed = GaussianMixture(record.posterior.weight, mean + mean_change, covariance + covariance_change)
        floors = record.floors * later.floor_likelihood
        floors /= floors.sum(axis=1, keepdims=True)

        continued = (1 - record.summary.last_update.jump_probability) * ~record.is_stationary
        transition, _ = discretize_motion(step.elapsed_s, self._config.top_speed_m_s)
        projection = transition[:, 0].mT @ np.linalg.inv(record.prediction.covariance)
        covariance_change = smoothed.covariance - record.prediction.covariance
        message = _BackwardMessage(
            mean_term=continued[:, None] * np.matvec(projection, smoothed.mean - record.prediction.mean),
            covariance_term=continued[:, None, None] * (projection @ covariance_change @ projection.mT),
            floor_likelihood=relax_floor_probabilities(floors / record.predicted_floors, step.elapsed_s),
            stationary_weight=record.is_stationary * np.maximum(1 - record.mobility, later.stationary_weight),
            smoothed=smoothed,
        )
        skipped = ~record.summary.located
        return message.replace_rows(skipped, later.select(skipped)), record._replace(posterior=smoothed, floors=floors)

    @override
    def build_estimates(self, step: TrackingStep, record: _Record) -> Estimates:
        mean, covariance = record.posterior.mean, record.posterior.covariance[:, :2, :2]
        mean_reading_age_s = ~record.is_stationary * self._config.interval_s / 2
        xy = mean[:, :2] + mean_reading_age_s[:, None] * mean[:, 2:]
        reduction = np.linalg.trace(covariance) / record.filtered_variance
        summary = record.summary._replace(
            covariance_factor=record.summary.covariance_factor * reduction**SMOOTHER.covariance_exponent,
            last_update=replace(record.summary.last_update, floor_index=record.floors.argmax(axis=1)),
        )
        return report_estimates(self._config, summary, xy, covariance / reduction[:, None, None])
