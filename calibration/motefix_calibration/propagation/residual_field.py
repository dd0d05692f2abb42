"""Kriging of a survey's residuals: the detail of each anchor's radio map that the parametric model cannot represent.

    residual(x, a) = f_a(x) + slope_a · log10(distance / length scale) + h_a(bearing) + noise
    cov(f_a(x), f_a(x')) = variance_a · spatial_fraction · exp(-|x - x'| / correlation_length)

h_a is a Fourier series, since an obstacle near an anchor shadows everything behind it. The anchors share the
correlation length and the spatial fraction, which maximize the marginal likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import ComplexArray, FloatArray, IntArray
from motefix_calibration.geometry import compute_distances
from motefix_calibration.numerics import compute_log10
from motefix_calibration.propagation.basis import LinkPaths

MIN_SURVEY_POINTS = 8
KERNEL_BATCH_SIZE = 200_000
"""Query points times survey points."""


@dataclass(frozen=True)
class KrigingParameters:
    """The limits bound time and memory. The rest was chosen by position error on the sites of docs/accuracy.md."""

    max_points: int = 2_000
    max_selection_points: int = 300
    """The hyperparameters are selected on this many neighbouring points."""
    relative_lengths: tuple[float, ...] = (0.08, 0.16, 0.32, 0.64)
    """In median link lengths."""
    spatial_fractions: tuple[float, ...] = (0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8)
    relative_slope_variance: float = 0.5
    """The prior variance of an anchor's slope, per squared decade, over that of its residuals."""
    harmonic_count: int = 10
    relative_bearing_variance: float = 0.25
    """The variance of an anchor's Fourier series over that of its residuals."""
    correlation_angle: float = 0.3
    """In radians, of the exponential kernel on the bearing that the series approximates."""
    variance_sample_size: float = 20.0
    """Shrinks each anchor's residual variance towards the pooled one."""
    conjugate_gradient_iterations: int = 25


PARAMETERS = KrigingParameters()


class LinkFeatures(NamedTuple):
    """Of the links from anchors to points. Both arrays are (point_count, anchor_count)."""

    log_length: FloatArray
    """log10 of the length, in units of the model's length scale."""
    direction: ComplexArray
    """The horizontal part of the unit vector."""


def compute_link_features(paths: LinkPaths, length_scale: float) -> LinkFeatures:
    """Return the features of `paths`, which start at the anchors."""
    return LinkFeatures(compute_log10(paths.length / length_scale), paths.displacement / paths.length)


@dataclass(frozen=True)
class ResidualField:
    """The posterior of the residuals, as kernel weights at the survey points."""

    xy: FloatArray
    """(point_count, 2)"""
    floor: IntArray
    correlation_length_m: float
    spatial_fraction: float
    kernel_weights: FloatArray
    """(point_count, anchor_count), in dB."""
    slopes: FloatArray
    """(anchor_count,), in dB per decade."""
    variance_ratios: FloatArray
    """(anchor_count,): each anchor's residual variance over the pooled one."""
    harmonic_weights: FloatArray | None = None
    """(2, harmonic_count, anchor_count), in dB: of the cosines, and of the sines."""

    def predict_residuals(
        self, xyz: FloatArray, floor: IntArray, anchor_indices: IntArray, features: LinkFeatures
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean residual in dB and a factor on the link variance, each (point_count, len(anchor_indices))."""
        mean = (self.slopes[anchor_indices] * features.log_length).astype(np.float32)
        if self.harmonic_weights is not None:
            cosines, sines = self.harmonic_weights[..., anchor_indices]
            series = np.zeros_like(features.direction)
            for coefficient in (cosines - 1j * sines).astype(series.dtype)[::-1]:  # Horner's method
                series = (series + coefficient) * features.direction
            mean += series.real
        explained, weights = np.empty(len(xyz)), self.kernel_weights[:, anchor_indices].astype(np.float32)
        batch_size, fraction = KERNEL_BATCH_SIZE // len(self.xy) + 1, self.spatial_fraction
        for start in range(0, len(xyz), batch_size):
            rows = slice(start, start + batch_size)
            kernel = _evaluate_kernel(xyz[rows, :2], floor[rows], self.xy, self.floor, self.correlation_length_m)
            mean[rows] += kernel @ weights
            # The explained part of the field's variance: exact for one survey point, and linear in time for many.
            signal, nearest = fraction * np.vecdot(kernel, kernel), kernel.max(axis=1)
            explained[rows] = np.minimum(signal / (signal + 1 - fraction * nearest**2), nearest)
        return mean, np.outer(1 - fraction * explained, self.variance_ratios[anchor_indices]).astype(np.float32)


def fit_residual_field(
    xyz: FloatArray,
    floor: IntArray,
    residuals: FloatArray,
    information: FloatArray,
    features: LinkFeatures,
    length_scale: float,
) -> ResidualField | None:
    """Fit the field to `residuals` (point_count, anchor_count), in dB and NaN if undetected; None with too few points.

    `information`, of that shape too, is 1 for a measured residual. For the conditional mean of a censored one, it is
    the fraction by which the censoring reduces its variance.
    """
    rows = np.flatnonzero(np.isfinite(residuals).any(axis=1))
    rows = np.sort(np.random.default_rng(0).permutation(rows)[: PARAMETERS.max_points])
    if len(rows) < MIN_SURVEY_POINTS:
        return None
    xy, floor, information = xyz[rows, :2], floor[rows], np.isfinite(residuals[rows]) * information[rows]
    residuals = np.nan_to_num(residuals[rows])
    residuals -= information * residuals.sum() / information.sum()
    pooled_variance = max(float((residuals**2).sum() / information.sum()), 1e-6)
    size = PARAMETERS.variance_sample_size
    variance_ratios = ((residuals**2).sum(axis=0) / pooled_variance + size) / (information.sum(axis=0) + size)

    length_m, fraction = _select_hyperparameters(xy, floor, residuals / np.sqrt(variance_ratios), length_scale)
    covariance = fraction * (_evaluate_kernel(xy, floor, xy, floor, length_m) - np.eye(len(xy)))
    terms, term_variances = _evaluate_anchor_terms(LinkFeatures(features.log_length[rows], features.direction[rows]))
    solution = _solve_kriging_systems(covariance, terms * np.sqrt(term_variances), information, residuals)
    slopes, *harmonic_weights = (term_variances * np.vecmat(solution.T, terms)).T
    return ResidualField(
        xy,
        floor,
        length_m,
        fraction,
        (fraction * solution).astype(np.float32),
        slopes,
        variance_ratios,
        np.reshape(harmonic_weights, (2, PARAMETERS.harmonic_count, -1)),
    )


def _evaluate_anchor_terms(features: LinkFeatures) -> tuple[FloatArray, FloatArray]:
    """Return the slope, cosine and sine terms (anchor_count, point_count, term_count), and their prior variances."""
    orders = np.arange(1, PARAMETERS.harmonic_count + 1)
    spectrum = 1 / (1 + (PARAMETERS.correlation_angle * orders) ** 2)
    spectrum *= PARAMETERS.relative_bearing_variance / spectrum.sum()
    harmonics = features.direction.T[..., None] ** orders
    terms = np.dstack([features.log_length.T, harmonics.real, harmonics.imag])
    return terms, np.r_[PARAMETERS.relative_slope_variance, spectrum, spectrum]


def _select_hyperparameters(
    xy: FloatArray, floor: IntArray, residuals: FloatArray, length_scale: float
) -> tuple[float, float]:
    """Grid-search the correlation length and spatial fraction by marginal likelihood, profiling out the variance."""
    central = np.argsort(np.linalg.norm(xy - np.median(xy, axis=0), axis=1))[: PARAMETERS.max_selection_points]
    xy, floor, residuals = xy[central], floor[central], residuals[central]
    costs = {}
    for relative_length in PARAMETERS.relative_lengths:
        length_m = relative_length * length_scale
        eigenvalues, eigenvectors = np.linalg.eigh(_evaluate_kernel(xy, floor, xy, floor, length_m).astype(float))
        power = ((eigenvectors.T @ residuals) ** 2).sum(axis=1)
        for fraction in PARAMETERS.spatial_fractions:
            spectrum = fraction * np.maximum(eigenvalues, 0) + 1 - fraction
            costs[length_m, fraction] = np.log((power / spectrum).sum() + 1e-9) + np.log(spectrum).mean()
    return min(costs, key=costs.__getitem__)


def _solve_kriging_systems(
    covariance: FloatArray, terms: FloatArray, information: FloatArray, residuals: FloatArray
) -> FloatArray:
    """Solve (covariance + terms termsᵀ + 1 / information) x = residuals / information for each anchor.

    `covariance` has a zero diagonal. The system is scaled symmetrically, and solved by conjugate gradients.
    """
    scale = np.sqrt(information)
    remainder = residuals / np.where(scale > 0, scale, 1)
    solution, direction = np.zeros_like(remainder), remainder.copy()
    squared_norm = (remainder**2).sum(axis=0) + 1e-30
    for _ in range(PARAMETERS.conjugate_gradient_iterations):
        scaled = scale * direction
        product = scale * (covariance @ scaled + np.matvec(terms, np.vecmat(scaled.T, terms)).T) + direction
        step = squared_norm / ((direction * product).sum(axis=0) + 1e-30)
        solution += step * direction
        remainder -= step * product
        previous_norm, squared_norm = squared_norm, (remainder**2).sum(axis=0) + 1e-30
        direction = remainder + squared_norm / previous_norm * direction
    weights: FloatArray = scale * solution
    return weights


def _evaluate_kernel(
    xy: FloatArray, floor: IntArray, other_xy: FloatArray, other_floor: IntArray, length_m: float
) -> FloatArray:
    """Return the exponential kernel (len(xy), len(other_xy)) in single precision. It is 0 between floors."""
    origin = other_xy[0]
    distance = compute_distances((xy - origin).astype(np.float32), (other_xy - origin).astype(np.float32), 0.0)
    kernel: FloatArray = np.exp(-np.minimum(distance / np.float32(length_m), 20)) * (floor[:, None] == other_floor)
    return kernel
