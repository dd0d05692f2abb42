"""Ranges from the anchors' regressions, and the uncertainty of a position that was computed from them.

A cell at distances dᵢ from the n detecting anchors, with ranges eᵢ and standard errors sᵢ, has

    χ² = Σ ((log10 dᵢ - log10 eᵢ) / sᵢ)²,    weight = exp(-χ² / (2 (1 + c (n - 1)) max(min χ² / n, 1)))

where c is the correlation between range errors. The covariance is the cells' second moment about the position.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix.solvers.base import Estimates, SolverConfig, TagMeasurements
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import compute_distances

MIN_LOG_WEIGHT = -50.0
"""Keeps float32 weights out of the slow subnormal range."""


@dataclass(frozen=True)
class CovarianceParameters:
    """Chosen so that `radius95` covers about 95% of the errors on measured and simulated sites."""

    cells_per_floor: int = 600
    min_cell_size_m: float = 0.1
    radius_per_rms: float = 1.73
    """Covers 95% of a circular Gaussian, and both modes of a symmetric mirror ambiguity."""
    error_correlation: float = 0.25
    """Between the range errors of two anchors, which share the tag's gain and surroundings."""
    min_standard_error: float = 0.12
    """In decades of range. A regression on a few links can fit better than it predicts."""
    poor_fit_chi_square: float = 6.0
    """The reduced chi-square at the best cell above which `poor_fit` is set."""


PARAMETERS = CovarianceParameters()


class Ranges(NamedTuple):
    """Estimated distances from tags to anchors."""

    log_ranges: FloatArray
    """(tag_count, anchor_count): log10 of metres, NaN where there is no reading or the anchor is not used."""
    uses_rejected_anchors: BoolArray
    """(tag_count,): no selected anchor detected the tag, so its ranges come from the rejected ones."""


def mask_rejected_anchors(values: FloatArray, is_selected: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Return `values` (tag_count, anchor_count) with NaN at the anchors that are not selected.

    A tag that would have no value left keeps all of its own, and is marked in the second result.
    """
    selected_values = np.where(is_selected, values, np.nan)
    uses_rejected_anchors = np.isnan(np.fmax.reduce(selected_values, axis=1))
    np.copyto(selected_values, values, where=uses_rejected_anchors[:, None])
    return selected_values, uses_rejected_anchors


def estimate_ranges(calibration: Calibration, measurements: TagMeasurements) -> Ranges:
    """Convert RSSI to ranges by the selected anchors' regressions, falling back to the rejected anchors'."""
    log_ranges = calibration.range_regressions.predict_log_ranges(measurements.rssi_dbm)
    return Ranges(*mask_rejected_anchors(log_ranges, calibration.select_anchors("range_regression")))


class CovarianceEstimator:
    """Computes the second moment of the range likelihood, on a coarse grid, about a given position."""

    def __init__(self, config: SolverConfig) -> None:
        area, calibration = config.area, config.calibration
        x, y = area.compute_axes(PARAMETERS.min_cell_size_m, PARAMETERS.cells_per_floor * len(area.floors))
        cells = np.stack(np.meshgrid(x, y, np.add(area.elevations, area.tag_height)), axis=-1).reshape(-1, 3)
        log_distance = np.log10(compute_distances(calibration.reference_points.anchor_xyz, cells))
        self._origin = cells[:, :2].mean(axis=0)
        dx, dy = (cells[:, :2] - self._origin).T
        cell_variance = np.ptp(x[:2]) ** 2 / 6
        monomials = [np.ones_like(dx), dx, dy, dx * dx + cell_variance, dx * dy, dx * dy, dy * dy + cell_variance]
        self._monomials = np.column_stack(monomials).astype(np.float32)
        self._chi_square_terms = np.vstack([log_distance**2, -2 * log_distance]).astype(np.float32)
        self._precision = np.maximum(calibration.range_regressions.standard_error, PARAMETERS.min_standard_error) ** -2

    def build_estimates(self, xy: FloatArray, floor: IntArray, ranges: Ranges) -> Estimates:
        """Add covariance, radius and `poor_fit` to the positions `xy` (tag_count, 2). Tags without a range get NaN."""
        detected = np.isfinite(ranges.log_ranges)
        range_count = np.add.reduce(detected, axis=1, dtype=float)
        weights, reduced_chi_square = self._compute_cell_weights(
            ranges.log_ranges, detected, np.maximum(range_count, 1)
        )
        moment_sums = weights.dot(self._monomials).astype(float)
        moments = moment_sums / moment_sums[:, :1]
        mean = moments[:, 1:3, None]
        bias = mean - (xy - self._origin)[:, :, None]
        covariance = moments[:, 3:].reshape(-1, 2, 2) + (bias * bias.mT - mean * mean.mT)
        radius95 = PARAMETERS.radius_per_rms * np.sqrt(covariance[:, 0, 0] + covariance[:, 1, 1])
        poor_fit = ranges.uses_rejected_anchors | (reduced_chi_square > PARAMETERS.poor_fit_chi_square)
        return Estimates(np.where(range_count[:, None], xy, np.nan), covariance, radius95, floor, poor_fit)

    def _compute_cell_weights(
        self, log_ranges: FloatArray, detected: BoolArray, range_count: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the likelihood weights (tag_count, cell_count), and each tag's minimum reduced chi-square."""
        precision, log_ranges = detected * self._precision, np.where(detected, log_ranges, 0.0)
        information = precision * log_ranges
        # Chi-square up to a constant for each tag, expanded into one matrix product.
        chi_square = np.concatenate([precision, information], axis=1, dtype=np.float32).dot(self._chi_square_terms)
        minimum = np.minimum.reduce(chi_square, axis=1)
        reduced_chi_square = (minimum + np.vecdot(information, log_ranges)) / range_count
        correlation = PARAMETERS.error_correlation
        variance_inflation = (1 - correlation + correlation * range_count) * np.maximum(reduced_chi_square, 1.0)
        chi_square -= minimum[:, None]
        chi_square *= np.divide(-0.5, variance_inflation, dtype=np.float32)[:, None]
        log_weights = chi_square.clip(MIN_LOG_WEIGHT, 0.0, out=chi_square)
        return np.exp(log_weights, out=log_weights), reduced_chi_square
