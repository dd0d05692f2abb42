"""Tracking and smoothing for solvers without a motion model: `locate` on an exponential moving average of each link."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from motefix.solvers.smoothing import Smoother
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import FloatArray
from motefix_calibration.link_statistics import LinkStatistics
lazy from motefix.solvers.base import Estimates, Solver, TagMeasurements, TrackingStep

TIME_CONSTANT_S = 1.5
"""Long enough for a few beacons, in which a pedestrian covers about 2 m."""
MIN_WEIGHT = 0.05
"""A link whose weight has decayed below this, three time constants after its last reading, is dropped."""


@dataclass(frozen=True)
class MovingAverageState(TrackState):
    """An exponentially weighted moving average of each link's RSSI. Shapes are (tag_count, anchor_count)."""

    weighted_sum_dbm: FloatArray
    weight: FloatArray

    @property
    def rssi_dbm(self) -> FloatArray:
        """The average, NaN for a link without recent readings."""
        return self.weighted_sum_dbm / np.where(self.weight > 0, self.weight, np.nan)

    def decay_weights(self, elapsed_s: FloatArray) -> MovingAverageState:
        """Return the average as it is `elapsed_s` (tag_count,) away from its readings."""
        decay = np.exp(-np.abs(elapsed_s) / TIME_CONSTANT_S)[:, None]
        decay = decay * (self.weight * decay > MIN_WEIGHT)
        return MovingAverageState(self.weighted_sum_dbm * decay, self.weight * decay)

    def add_readings(self, rssi_dbm: FloatArray) -> MovingAverageState:
        """Add each finite value of `rssi_dbm` with weight 1."""
        return MovingAverageState(self.weighted_sum_dbm + np.nan_to_num(rssi_dbm), self.weight + np.isfinite(rssi_dbm))

    def replace_links(self, measurements: TagMeasurements) -> TagMeasurements:
        """Return `measurements` with the averages in place of its links."""
        tag, anchor = np.nonzero(self.weight)
        links = LinkStatistics.from_readings(tag + measurements.anchor_count, anchor, self.rssi_dbm[tag, anchor])
        return replace(measurements, links=links)


def create_moving_average(tag_count: int, anchor_count: int) -> MovingAverageState:
    """Return an average without readings."""
    return MovingAverageState(*np.zeros((2, tag_count, anchor_count)))


class MovingAverageSmoother(Smoother[MovingAverageState]):
    """Applies `solver.locate` to a two-sided average: the sum of a forward and a backward moving average."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver

    @override
    def create_forward_state(self, tag_count: int) -> MovingAverageState:
        return create_moving_average(tag_count, self._solver.config.calibration.reference_points.anchor_count)

    @override
    def create_backward_state(self, tag_count: int) -> MovingAverageState:
        return self.create_forward_state(tag_count)

    @override
    def filter_step(self, step: TrackingStep, earlier: TrackState) -> tuple[TrackState, MovingAverageState]:
        assert isinstance(earlier, MovingAverageState)
        average = earlier.decay_weights(step.elapsed_s).add_readings(step.measurements.rssi_dbm)
        return average, average

    @override
    def smooth_step(
        self, step: TrackingStep, record: MovingAverageState, later: TrackState
    ) -> tuple[TrackState, MovingAverageState]:
        assert isinstance(later, MovingAverageState)
        two_sided = MovingAverageState(record.weighted_sum_dbm + later.weighted_sum_dbm, record.weight + later.weight)
        return later.add_readings(step.measurements.rssi_dbm).decay_weights(step.elapsed_s), two_sided

    @override
    def build_estimates(self, step: TrackingStep, record: MovingAverageState) -> Estimates:
        return self._solver.locate(record.replace_links(step.measurements))
