"""Weighted centroid localization: xy = Σ wᵢ aᵢ / Σ wᵢ, with anchor positions aᵢ and wᵢ = 1 / rangeᵢ²."""

import numpy as np

from motefix.solvers.base import Estimates, Solver, SolverConfig, TagMeasurements
from motefix.solvers.ranges import CovarianceEstimator, estimate_ranges


class CentroidSolver(Solver):
    """The mean of the detecting anchors' positions, weighted by inverse squared range."""

    measurement_model = "range_regression"

    def __init__(self, config: SolverConfig) -> None:
        super().__init__(config)
        points = config.calibration.reference_points
        self._covariance_estimator = CovarianceEstimator(config)
        self._anchor_xy = points.anchor_xyz[:, :2]
        self._floors = np.array(config.area.floors)
        self._anchor_on_floor = points.floor[: points.anchor_count, None] == self._floors

    def locate(self, measurements: TagMeasurements) -> Estimates:
        """Return each tag's weighted centroid, on the floor whose anchors have the greatest total weight."""
        ranges, bounds = estimate_ranges(self.config.calibration, measurements), self.config.area.bounds
        weight = np.nan_to_num(10 ** (-2 * ranges.log_ranges))
        xy = weight @ self._anchor_xy / np.maximum(weight.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        floor = self._floors[(weight @ self._anchor_on_floor).argmax(axis=1)]
        return self._covariance_estimator.build_estimates(xy.clip(bounds[:2], bounds[2:]), floor, ranges)
