"""Radio maps, expected position error and anchor placement for one floor, from the propagation model.

The error is estimated by fingerprint ambiguity. Let f_i be the predicted RSSI vector of grid cell i, whitened by the
covariance of the residuals. A tag in cell i is confused with cell j with the weight

    w_ij = exp(-|f_i - f_j|² / 4),

the expected likelihood of cell j under unit Gaussian noise, up to a constant. The expected error of cell i is

    e_i = sum_j(w_ij d_ij) / sum_j(w_ij) / √2,

where d_ij is the distance between the cells, and √2 converts the error of a posterior sample to that of the posterior
mean. Unlike the Cramér-Rao bound, this accounts for the site's boundary and for distant cells with a similar f.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from motefix.solvers.base import SolverConfig
from motefix.web.raster import Raster, quantize_raster
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import Grid, compute_distances


@dataclass(frozen=True)
class CoverageParameters:
    """Resolution and thresholds of the coverage analysis."""

    max_cells: int = 1_500
    """Per floor. The cost is quadratic in it, and this is enough for a smooth map."""
    min_step_m: float = 0.05
    """The finest grid step."""
    cell_batch_size: int = 100
    """Cells processed at a time, to bound memory."""
    candidate_count: int = 150
    """About how many positions are tried for another anchor, and over how many cells each is scored."""
    censoring_margin_db: float = 3.0
    """Predictions more than this far below the sensitivity are indistinguishable."""
    max_squared_distance: float = 32.0
    """Fingerprint pairs further apart are ignored, since their weight is below exp(-8)."""


class AnchorProposal(Struct):
    """The best position for one more anchor."""

    x: float
    y: float
    gain: float
    """The fraction by which it would reduce the mean expected error."""


class ExpectedError(Struct):
    """The expected position error over one floor, in metres."""

    map: Raster
    mean: float
    best: AnchorProposal


class AmbiguousCellPairs(NamedTuple):
    """The pairs of cells whose fingerprints are similar, grouped by their first cell. Floats are single precision."""

    pair_counts: IntArray
    """`(queried_cell_count,)`, each at least 1. The other fields have shape `(pair_count,)`."""
    cell_index: IntArray
    """The second cell, as an index into all cells."""
    squared_distance: FloatArray
    """Between the whitened fingerprints."""
    distance_m: FloatArray

    def compute_errors(self, extra_squared_distance: FloatArray | float = 0.0) -> FloatArray:
        """Return e_i in metres for each queried cell, optionally with another anchor's term added to each pair."""
        weight = np.exp((self.squared_distance + extra_squared_distance) / -4)
        starts = np.cumsum(self.pair_counts) - self.pair_counts
        weighted_distance = np.add.reduceat(weight * self.distance_m, starts)
        errors: FloatArray = weighted_distance / np.add.reduceat(weight, starts) / np.sqrt(2)
        return errors


class FloorCoverage:
    """The propagation model's predictions on a grid over one floor."""

    def __init__(self, config: SolverConfig, floor: int, parameters: CoverageParameters | None = None) -> None:
        self._parameters = parameters = parameters or CoverageParameters()
        self._calibration = config.calibration
        self._model = config.calibration.propagation_model
        self._floor = floor
        self._grid = Grid.from_area(config.area, parameters.min_step_m, parameters.max_cells * len(config.area.floors))
        xyz, floors = self._grid.compute_cells(config.area.tag_height)
        self._xyz = xyz[floors == floor]
        cell_count = len(self._xyz)
        self._batches = np.array_split(np.arange(cell_count), cell_count // parameters.cell_batch_size + 1)

        predictions = [
            self._model.predict_rssi(self._xyz[cells], np.full(len(cells), floor)) for cells in self._batches
        ]
        self._rssi_dbm = np.vstack([batch.mean for batch in predictions], dtype=np.float32)
        # The predictive variance is approximated as separable: an anchor's variance times a cell's scale factor.
        self._anchor_variance = np.mean([batch.variance.mean(axis=0) for batch in predictions], axis=0)
        self._cell_variance_scale = np.concatenate(
            [(batch.variance / self._anchor_variance).mean(axis=1) for batch in predictions]
        )

    def render_radio_map(self, anchor_index: int) -> Raster:
        """Return the predicted RSSI in dBm at an anchor from a tag in each cell, on one scale for all anchors."""
        low_dbm = 5 * np.floor(self._model.sensitivity_dbm / 5)
        high_dbm = 5 * np.ceil(max(self._rssi_dbm.max(), low_dbm + 5) / 5)
        return self._quantize(self._rssi_dbm[:, anchor_index], float(low_dbm), float(high_dbm))

    def compute_expected_error(self, excluded_anchors: Sequence[int] = ()) -> ExpectedError:
        """Estimate each cell's position error by fingerprint ambiguity, and propose a position for another anchor.

        `excluded_anchors` are the indices of anchors that contribute no readings, such as dead ones.
        The map is scaled up to the leave-one-out error but never down, since that covers only reference points.
        """
        is_used = self._calibration.select_anchors("propagation").copy()
        is_used[list(excluded_anchors)] = False
        deviation = np.sqrt(self._anchor_variance[is_used])
        correlation = self._model.compute_residual_correlation()[is_used][:, is_used]
        covariance = correlation * np.outer(deviation, deviation) + self._model.gain_variance
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        fingerprints = self._censor(self._rssi_dbm[:, is_used]) @ whitening

        errors = np.concatenate(
            [self._find_ambiguous_pairs(fingerprints, cells).compute_errors() for cells in self._batches]
        )
        errors *= max((self._calibration.accuracy.expected_error_m or 0) / errors.mean(), 1)
        error_map = self._quantize(errors, np.floor(10 * errors.min()) / 10, np.floor(10 * errors.max() + 1) / 10)
        gain_coefficients = self._model.gain_variance * whitening.sum(axis=0)
        return ExpectedError(error_map, float(errors.mean()), self._propose_anchor(fingerprints, gain_coefficients))

    def _propose_anchor(self, fingerprints: FloatArray, gain_coefficients: FloatArray) -> AnchorProposal:
        """Search candidate positions for the anchor that minimizes the mean expected error.

        A new anchor appends one whitened component to `fingerprints`, shape `(cell_count, anchor_count)`: its RSSI,
        from a log-distance fit to the existing anchors' maps, minus the tag's gain as estimated from the other
        components, which is `fingerprints @ gain_coefficients`.
        """
        points = self._calibration.reference_points
        scored_cells, candidate_xyz = self._sample_candidates()
        floor_gap = abs(points.floor[: points.anchor_count] - self._floor)
        nearest_anchors = np.flatnonzero(floor_gap == floor_gap.min())[: self._parameters.candidate_count]
        log_distance = np.log10(compute_distances(self._xyz, points.xyz[nearest_anchors]))
        slope, intercept = np.polyfit(log_distance.ravel(), self._rssi_dbm[:, nearest_anchors].ravel(), 1)
        if floor_gap.min() == 0:
            candidate_xyz[:, 2] = np.median(points.xyz[nearest_anchors, 2])

        candidate_rssi_dbm = self._censor(intercept + slope * np.log10(compute_distances(candidate_xyz, self._xyz)))
        variance = self._anchor_variance.mean() + self._model.gain_variance - gain_coefficients @ gain_coefficients
        components = (candidate_rssi_dbm - fingerprints @ gain_coefficients) / np.sqrt(variance)
        pairs = self._find_ambiguous_pairs(fingerprints, scored_cells)
        mean_errors = [
            pairs.compute_errors(
                (component[scored_cells].repeat(pairs.pair_counts) - component[pairs.cell_index]) ** 2
            ).mean()
            for component in components.astype(np.float32)
        ]
        x, y, _ = candidate_xyz[np.argmin(mean_errors)].tolist()
        return AnchorProposal(x, y, max(1 - float(min(mean_errors) / pairs.compute_errors().mean()), 0))

    def _find_ambiguous_pairs(self, fingerprints: FloatArray, query_cells: IntArray) -> AmbiguousCellPairs:
        """Pair each of `query_cells` with every cell, itself included, whose whitened fingerprint is similar."""
        squared_norms = np.sum(fingerprints**2, axis=1)
        squared = squared_norms[query_cells, None] + squared_norms - 2 * fingerprints[query_cells] @ fingerprints.T
        squared /= (self._cell_variance_scale[query_cells, None] + self._cell_variance_scale) / 2
        is_similar = squared < self._parameters.max_squared_distance
        pair_counts, (_, cell_index) = is_similar.sum(axis=1), np.nonzero(is_similar)
        x, y = (self._xyz[:, :2] - self._xyz[0, :2]).T.astype(np.float32)
        dx, dy = (axis[query_cells].repeat(pair_counts) - axis[cell_index] for axis in (x, y))
        half_step_m = max(self._grid.step, self._parameters.min_step_m) / 2  # the error within one cell
        distance_m = np.maximum(np.sqrt(dx * dx + dy * dy), half_step_m)
        return AmbiguousCellPairs(pair_counts, cell_index.copy(), squared[is_similar].astype(np.float32), distance_m)

    def _censor(self, rssi_dbm: FloatArray) -> FloatArray:
        """Clip predictions that are too far below the receiver sensitivity to be told apart."""
        return np.maximum(rssi_dbm, self._model.sensitivity_dbm - self._parameters.censoring_margin_db)

    def _sample_candidates(self) -> tuple[IntArray, FloatArray]:
        """Return a regular subsample of cell indices, and candidate anchor positions midway between those cells.

        A candidate on a scored cell would be favoured, since RSSI is steepest next to an anchor.
        """
        cells = np.arange(len(self._xyz)).reshape(self._grid.shape[1:])
        stride = max(round(np.sqrt(cells.size / self._parameters.candidate_count)), 1)
        rows, columns = (slice((count - 1) % stride // 2, None, stride) for count in cells.shape)
        xs, ys = _compute_midpoints(self._grid.x[columns]), _compute_midpoints(self._grid.y[rows])
        return cells[rows, columns].ravel(), np.array([(x, y, self._xyz[0, 2]) for x in xs for y in ys])

    def _quantize(self, values: FloatArray, low: float, high: float) -> Raster:
        return quantize_raster(self._grid.x, self._grid.y, self._floor, values.reshape(self._grid.shape[1:]), low, high)


def _compute_midpoints(axis: FloatArray) -> FloatArray:
    """Return the midpoints between consecutive coordinates, or `axis` itself if it has only one."""
    return (axis[1:] + axis[:-1]) / 2 if len(axis) > 1 else axis
