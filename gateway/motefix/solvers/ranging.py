"""The four cost functions of Vanheel et al., "A linear regression based cost function for WSN localization".

Each solver returns the grid point that minimizes Σᵢ wᵢ loss((kᵢ (f(dᵢ) - f(eᵢ)))²), where dᵢ is the point's distance to
anchor i, and eᵢ the range from that anchor's regression, with standard error sᵢ and nᵢ degrees of freedom.

    solver      f        kᵢ            wᵢ             loss(u)
    rle         log10    1             1              u
    rbrle       log10    1             1              u, with eᵢ / 1.2 for eᵢ
    mmse        identity 1             1              u
    lirecoful   log10    1 / (sᵢ √nᵢ)  (nᵢ + 1) / 2   ln(1 + u)
"""

import numpy as np

from motefix import limits
from motefix.solvers.base import Estimates, Solver, SolverConfig, Surface, TagMeasurements
from motefix.solvers.moving_average import MovingAverageState
from motefix.solvers.ranges import CovarianceEstimator, estimate_ranges
from motefix.solvers.search import BLOCK_SIZE, BranchAndBoundSearch, build_nested_grid
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import MIN_DISTANCE_M, compute_distances
from motefix_calibration.numerics import compute_log10
from motefix_calibration.range_regression import RangeRegressions

MAX_GRID_VALUES = 12_000_000
"""Points times anchors times tag heights. A larger grid is coarsened."""
SURFACE_CELLS_PER_FLOOR = 10_000
TAG_BATCH_SIZE = 512
NEWTON_ITERATIONS = 8
DIFFERENCE_STEP_M = MIN_DISTANCE_M / 100


class RangingSolver(Solver):
    """Grid search for the least sum of range losses. The defaults are least squares on log range."""

    measurement_model = "range_regression"

    def __init__(self, config: SolverConfig) -> None:
        super().__init__(config)
        area, self._anchor_xyz = config.area, config.calibration.reference_points.anchor_xyz
        self._covariance_estimator = CovarianceEstimator(config)
        self._scales, self._weights = self._compute_scales_and_weights(config.calibration.range_regressions)
        self._heights_m = np.unique([area.tag_height, *config.tag_heights_m])
        max_cells = min(limits.MAX_GRID_CELLS, MAX_GRID_VALUES // (len(self._anchor_xyz) * len(self._heights_m)))
        x, y = area.compute_axes(config.grid_step_m, max_cells)
        self._grid_step_m = max(np.ptp(x[:2]), np.ptp(y[:2]))
        self._points, depth = build_nested_grid(x, y, np.array(area.elevations))
        self._point_floors = np.repeat(area.floors, len(self._points) // len(area.floors))
        values = (self._compute_grid_values(x, y, height) for height in self._heights_m)
        self._searches = [
            BranchAndBoundSearch(each, depth, self._weights, self._compute_loss, self._compute_loss_bound)
            for each in values
        ]

    def locate(self, measurements: TagMeasurements) -> Estimates:
        """Return each tag's least-cost grid point, refined by Newton's method if `config.refine` is set."""
        ranges = estimate_ranges(self.config.calibration, measurements)
        targets = self._compute_targets(ranges.log_ranges)
        point_indices = self._search_grid(targets, measurements.heights_m)
        points = self._points[point_indices]
        if self.config.refine:
            points[:, 2] += measurements.heights_m
            self._refine_points(points, targets)
        return self._covariance_estimator.build_estimates(points[:, :2], self._point_floors[point_indices], ranges)

    def _search_grid(self, targets: FloatArray, heights_m: FloatArray) -> IntArray:
        """Return the index of each tag's least-cost point, on the grid whose height is nearest to its own."""
        if len(self._searches) == 1 and len(targets) <= TAG_BATCH_SIZE:
            return self._searches[0].find_minima(targets)
        height_indices = np.abs(heights_m[:, None] - self._heights_m).argmin(axis=1)
        point_indices = np.zeros(len(targets), int)
        for height_index, search in enumerate(self._searches):
            tags = np.flatnonzero(height_indices == height_index)
            for start in range(0, len(tags), TAG_BATCH_SIZE):
                batch = tags[start : start + TAG_BATCH_SIZE]
                point_indices[batch] = search.find_minima(targets[batch])
        return point_indices

    def compute_cost_surface(self, rssi_dbm: FloatArray, height_m: float) -> Surface:
        """Evaluate one tag's cost on the floor that has the minimum. `rssi_dbm` is (anchor_count,), and may be NaN."""
        area, calibration = self.config.area, self.config.calibration
        x, y = area.compute_axes(self.config.grid_step_m, SURFACE_CELLS_PER_FLOOR * len(area.floors))
        points = np.stack(np.meshgrid(np.add(area.elevations, height_m), y, x, indexing="ij")[::-1], axis=-1)
        log_ranges = calibration.range_regressions.predict_log_ranges(rssi_dbm)
        targets = self._compute_targets(np.where(calibration.select_anchors("range_regression"), log_ranges, np.nan))
        cost = np.array([self._compute_cost(floor_points.reshape(-1, 3), targets) for floor_points in points])
        floor_index = int(cost.min(axis=1).argmin())
        return Surface(x, y, area.floors[floor_index], cost[floor_index].reshape(len(y), len(x)))

    def _compute_scales_and_weights(self, regressions: RangeRegressions) -> tuple[FloatArray, FloatArray]:
        """Return each anchor's factor kᵢ on its residual, and its factor wᵢ on its loss."""
        return np.ones(len(regressions.slope)), np.ones(len(regressions.slope))

    def _transform_distances(self, squared_distances: FloatArray) -> FloatArray:
        """Return f(d) from d², where f is the scale on which distances and ranges are compared."""
        return compute_log10(squared_distances) * 0.5

    @staticmethod
    def _compute_loss(squared_residuals: FloatArray) -> FloatArray:
        """Apply the loss function, possibly in place."""
        return squared_residuals

    _compute_loss_bound = _compute_loss
    """A lower bound on the loss that is cheaper to compute."""

    def _compute_targets(self, log_ranges: FloatArray) -> FloatArray:
        """Return kᵢ f(eᵢ) for log10 ranges whose last axis is the anchor."""
        return log_ranges * self._scales

    def _compute_point_values(self, points: FloatArray) -> FloatArray:
        """Return kᵢ f(dᵢ), of shape (point_count, anchor_count), for `points` (point_count, 3)."""
        return self._transform_distances(compute_distances(points, self._anchor_xyz) ** 2) * self._scales

    def _compute_grid_values(self, x: FloatArray, y: FloatArray, height_m: float) -> FloatArray:
        """Return `_compute_point_values` for the search grid in float32, from each axis's squared offsets."""
        elevations = np.array(self.config.area.elevations)
        x_squares, y_squares, z_squares = (
            np.square(axis[:, None] - anchor_axis, dtype=np.float32)
            for axis, anchor_axis in zip((x, y, elevations + height_m), self._anchor_xyz.T, strict=True)
        )
        point_x, point_y, point_z = self._points.T
        row_indices = np.searchsorted(elevations, point_z) * len(y) + np.searchsorted(y, point_y)
        row_squares = (z_squares[:, None] + y_squares).reshape(-1, len(self._anchor_xyz))
        column_indices = np.searchsorted(x, point_x)
        values, scales = np.empty((len(self._points), len(self._anchor_xyz)), np.float32), self._scales.astype("f")
        batch_size = max(1, BLOCK_SIZE // len(scales))
        for start in range(0, len(values), batch_size):
            batch = slice(start, start + batch_size)
            squares = x_squares.take(column_indices[batch], axis=0) + row_squares.take(row_indices[batch], axis=0)
            squares.clip(MIN_DISTANCE_M**2, np.inf, out=squares)
            np.multiply(self._transform_distances(squares), scales, out=values[batch])
        return values

    def _compute_cost(self, points: FloatArray, targets: FloatArray) -> FloatArray:
        """Return the weighted sum of losses at each of `points`. A NaN target adds nothing."""
        residuals = np.nan_to_num(self._compute_point_values(points) - targets)
        cost: FloatArray = self._compute_loss(residuals**2) @ self._weights
        return cost

    def _refine_points(self, points: FloatArray, targets: FloatArray) -> None:
        """Lower the cost of `points` (tag_count, 3) in place, by trust-region Newton steps on finite differences.

        All tags are stepped together, which is far faster than one call of a library optimizer for each.
        """
        bounds = self.config.area.bounds
        stencil = DIFFERENCE_STEP_M * np.array([(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (1, 1, 0)])
        trust_radius = np.full((len(points), 1), self._grid_step_m)
        for _ in range(NEWTON_ITERATIONS):
            cost, east, west, north, south, corner = (self._compute_cost(points + step, targets) for step in stencil)
            gradient = np.column_stack([east - west, north - south]) / (2 * DIFFERENCE_STEP_M)
            mixed = corner - east - north + cost
            hessian = np.column_stack([east + west - 2 * cost, mixed, mixed, north + south - 2 * cost])
            curvatures, axes = np.linalg.eigh(hessian.reshape(-1, 2, 2) / DIFFERENCE_STEP_M**2)
            newton_step = np.einsum("tij,ti->tj", axes, gradient) / (np.abs(curvatures) + 1e-9)
            candidates = points.copy()
            candidates[:, :2] -= np.einsum("tij,tj->ti", axes, newton_step.clip(-trust_radius, trust_radius))
            candidates[:, :2] = candidates[:, :2].clip(bounds[:2], bounds[2:])
            improved = self._compute_cost(candidates, targets) < cost
            points[improved] = candidates[improved]
            trust_radius[~improved] /= 3


class RleSolver(RangingSolver):
    """Relative location estimation: least squares on log range."""


class RbrleSolver(RangingSolver):
    """Reduced-bias RLE: ranges are divided by the factor by which log-normal shadowing inflates their mean."""

    RANGE_BIAS = 1.2

    def _compute_targets(self, log_ranges: FloatArray) -> FloatArray:
        """Return log10(eᵢ / RANGE_BIAS)."""
        return super()._compute_targets(log_ranges - np.log10(self.RANGE_BIAS))


class MmseSolver(RangingSolver):
    """Least squares on range in metres."""

    def _transform_distances(self, squared_distances: FloatArray) -> FloatArray:
        """Return the distances in metres."""
        return np.sqrt(squared_distances)

    def _compute_targets(self, log_ranges: FloatArray) -> FloatArray:
        """Return the ranges in metres."""
        return 10**log_ranges


class LirecofulSolver(RangingSolver):
    """LiReCoFuL: maximum likelihood with a Student-t density of log range for each anchor's regression."""

    def compute_surface(self, state: TrackState, height_m: float) -> Surface:
        """Return the likelihood of the tag's moving-average RSSI, scaled to a maximum of 1."""
        assert isinstance(state, MovingAverageState)
        cost = self.compute_cost_surface(state.rssi_dbm[0], height_m)
        return Surface(cost.x, cost.y, cost.floor, np.exp(cost.values.min() - cost.values))

    def _compute_scales_and_weights(self, regressions: RangeRegressions) -> tuple[FloatArray, FloatArray]:
        """Return the factors that make the cost the negative log of the product of Student-t densities."""
        degrees_of_freedom = regressions.degrees_of_freedom
        return 1 / (regressions.standard_error * np.sqrt(degrees_of_freedom)), (degrees_of_freedom + 1) / 2

    @staticmethod
    def _compute_loss(squared_residuals: FloatArray) -> FloatArray:
        """Return ln(1 + u), in place. `np.log1p` is several times slower."""
        squared_residuals += 1
        return np.log(squared_residuals, out=squared_residuals)

    @staticmethod
    def _compute_loss_bound(squared_residuals: FloatArray) -> FloatArray:
        """Return 2 y + 2 y³ / 3 with y = u / (2 + u), in place: the first terms of ln(1 + u) = 2 artanh(y)."""
        factor = squared_residuals + 2
        y = np.divide(squared_residuals, factor, out=squared_residuals)
        np.square(y, out=factor)
        factor *= 2 / 3
        factor += 2
        y *= factor
        return y
