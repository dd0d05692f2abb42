"""The likelihood of a tag's readings at each of a set of positions, with the tag's gain g marginalized.

    detected anchors:    (rssi - mean - g) / std  ~  multivariate Student's t
    missed detections:   P = outage + (1 - outage) * Phi((threshold - mean - g) / std)
    gain:                g ~ Normal(gain_mean, gain_variance)

The quadratic forms are expanded, so that all tags are scored together by single-precision matrix products.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.numerics import approximate_log, approximate_ndtr
from motefix_calibration.propagation.model import CENSORING_OFFSET_DB, Prediction, PropagationModel

REFERENCE_DBM = -70.0
"""Subtracted from RSSI before squaring, to avoid cancellation in single precision."""
HUBER_THRESHOLD = 3.0
"""Standard deviations beyond which the loss of a residual grows linearly."""
HALF_NORMAL_MODE_OFFSET = 1.6
"""2 sqrt(2 / pi): the mode minus the mean of a two-piece normal distribution, per unit of asymmetry."""
MAX_MISS_Z, MISS_TABLE_STEPS_PER_Z = 6, 1024
"""The range and resolution of the table of miss probabilities, in standard deviations below the threshold."""


@dataclass(frozen=True)
class LikelihoodParameters:
    """Chosen by position error on the sites of docs/accuracy.md."""

    degrees_of_freedom: float = 8.0
    """Of the Student's t over all of a tag's links together: some tags fit the model worse than others."""
    censored_reading_weight: float = 0.3
    """The likelihood weight of a reading at the sensitivity."""
    gain_approximation_range: float = 3.0
    """Standard deviations of the gain over which the log miss probability is approximated by a quadratic."""
    heterogeneous_tag_fraction: float = 0.1
    """The prior probability that a tag differs from the anchors in hardware or transmit power."""
    heterogeneous_gain_variance: float = 100.0
    """dB², the additional gain variance of such a tag."""
    loss_asymmetry_per_skewness: float = 0.5
    max_loss_asymmetry: float = 0.35
    """The relative difference in slope between the loss of positive residuals and the symmetric loss."""


PARAMETERS = LikelihoodParameters()


class LikelihoodScores(NamedTuple):
    """Arrays of shape (tag_count, point_count)."""

    log_likelihood: FloatArray
    gain: FloatArray
    """dB: the posterior mean of the tag's gain, given that it is at the point."""
    gain_precision: FloatArray


def impute_censored_readings(model: PropagationModel, rssi_dbm: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the readings with censored and missing values imputed, and their likelihood weights (0 for NaN)."""
    uncensored = rssi_dbm > model.sensitivity_dbm
    weight = np.where(uncensored, 1, PARAMETERS.censored_reading_weight * ~np.isnan(rssi_dbm))
    imputed_dbm = np.where(uncensored, rssi_dbm, model.sensitivity_dbm - CENSORING_OFFSET_DB)
    return imputed_dbm.astype(np.float32), weight.astype(np.float32)


def compute_log_miss_probability(
    model: PropagationModel, mean: FloatArray, variance: FloatArray, threshold_dbm: FloatArray | None = None
) -> FloatArray:
    """Return the log probability that a link with this predictive mean (dBm) and variance is undetected.

    `threshold_dbm` replaces the detection threshold that follows from the model's sensitivity.
    """
    threshold = model.sensitivity_dbm - CENSORING_OFFSET_DB if threshold_dbm is None else threshold_dbm
    steps = (threshold - mean) * (MISS_TABLE_STEPS_PER_Z / np.sqrt(variance))
    steps += MAX_MISS_Z * MISS_TABLE_STEPS_PER_Z + 0.5
    table = _tabulate_log_miss_probability(model.link_outage_probability)
    indices = steps.clip(0.0, len(table) - 1.0, out=steps).astype(np.intp)
    log_probability: FloatArray = table.take(indices, mode="clip")
    return log_probability


@lru_cache(4)
def _tabulate_log_miss_probability(outage: float) -> FloatArray:
    """Return the log miss probability at each step of z. A lookup takes an eighth of the time of the formula."""
    z = np.linspace(-MAX_MISS_Z, MAX_MISS_Z, 2 * MAX_MISS_Z * MISS_TABLE_STEPS_PER_Z + 1, dtype=np.float32)
    return np.log(outage + (1 - outage) * approximate_ndtr(z))


def compute_student_t_log_density(sum_of_squares: FloatArray, link_count: FloatArray) -> FloatArray:
    """Return the unnormalized multivariate Student's t log density of `link_count` standardized residuals.

    `sum_of_squares` may be slightly negative through rounding.
    """
    nu = PARAMETERS.degrees_of_freedom
    log_density: FloatArray = np.log(1 + np.abs(sum_of_squares) * (1 / nu))  # log1p is much slower
    log_density *= -(nu + link_count) / 2
    return log_density


def compute_asymmetric_loss(model: PropagationModel, z: FloatArray) -> FloatArray:
    """Return a skewed Huber loss of standardized residuals, in place of z²: fades are deeper than peaks are high."""
    asymmetry = min(PARAMETERS.loss_asymmetry_per_skewness * model.residual_skewness, PARAMETERS.max_loss_asymmetry)
    z = z - HALF_NORMAL_MODE_OFFSET * asymmetry
    magnitude = np.abs(z) + asymmetry * z
    bounded = magnitude.clip(0.0, HUBER_THRESHOLD)
    loss: FloatArray = bounded * (2 * magnitude - bounded)
    return loss


class _DataTerms(NamedTuple):
    """The terms of the log-likelihood that do not depend on the gain's prior, each (tag_count, point_count)."""

    precision: FloatArray
    information: FloatArray
    sum_of_squares: FloatArray
    """These three are the weighted sums over the detecting anchors of the residuals' powers 0, 1 and 2."""
    constant: FloatArray
    miss_gradient: FloatArray | float
    miss_curvature: FloatArray | float
    link_count: FloatArray
    """(tag_count, 1)"""


class GridLikelihood:
    """The likelihood at a fixed set of points, with the tables that do not depend on the readings precomputed."""

    def __init__(self, model: PropagationModel, prediction: Prediction, anchor_indices: IntArray | None = None) -> None:
        """`anchor_indices` are the anchors of the prediction's columns; by default all."""
        self._model, self._prediction = model, prediction
        mean, variance = (np.ascontiguousarray(table.T, np.float32) for table in prediction)
        centred, precision = mean - REFERENCE_DBM, 1 / variance
        information = centred * precision
        self._detection_tables = np.concatenate([precision, information, centred * information, np.log(variance)])
        anchors = np.arange(len(mean)) if anchor_indices is None else anchor_indices
        self._own_thresholds = model.compute_miss_thresholds(anchors).astype(np.float32)
        self._miss_cache = np.full_like(self._own_thresholds, np.nan), np.zeros((3, *mean.shape), np.float32)

    def _compute_miss_tables(self, columns: IntArray, threshold_dbm: FloatArray) -> FloatArray:
        """Return the value, gradient and curvature in the gain of the log miss probability, (3, columns, point_count).

        It must depend on the gain, or a distant tag of high gain would explain any readings. The quadratic
        approximation keeps the marginalization in closed form.
        """
        mean, variance = (table.T[columns] for table in self._prediction)
        step = PARAMETERS.gain_approximation_range * self._model.gain_variance**0.5
        gains = np.array([-step, 0, step], np.float32)[:, None, None]
        low, middle, high = compute_log_miss_probability(self._model, mean + gains, variance, threshold_dbm[:, None])
        gradient, curvature = (high - low) / (2 * step), (2 * middle - low - high).clip(0.0, np.inf) / step**2
        return np.array([middle, gradient, curvature], np.float32)

    def _get_miss_tables(self, is_needed: BoolArray, threshold_dbm: FloatArray | None) -> FloatArray:
        """Return the miss tables, after computing those of the needed anchors whose threshold is not cached."""
        cached_thresholds, tables = self._miss_cache
        thresholds = self._own_thresholds
        if threshold_dbm is not None:
            thresholds = np.maximum(thresholds, threshold_dbm, dtype=np.float32)
        changed = np.flatnonzero(is_needed & (thresholds != cached_thresholds))
        if len(changed):
            tables = tables.copy()  # another thread may be reading the cached ones
            tables[:, changed] = self._compute_miss_tables(changed, thresholds[changed])
            self._miss_cache = np.where(is_needed, thresholds, cached_thresholds), tables
        return tables

    def _compute_data_terms(
        self, rssi_dbm: FloatArray, missed_detections: BoolArray, threshold_dbm: FloatArray | None
    ) -> _DataTerms:
        """Sum the terms of each tag's readings and missed detections over the anchors."""
        tables, anchor_count = self._detection_tables, rssi_dbm.shape[1]
        centred, weight = impute_censored_readings(self._model, rssi_dbm)
        centred -= REFERENCE_DBM
        weighted = weight * centred
        constant = (-0.5 * weight) @ tables[3 * anchor_count :]
        miss_gradient: FloatArray | float = 0.0
        miss_curvature: FloatArray | float = 0.0
        if threshold_dbm is not None:
            missed_detections = missed_detections & (threshold_dbm < np.inf)
        if (is_needed := missed_detections.any(axis=0)).any():
            miss_tables = self._get_miss_tables(is_needed, threshold_dbm)
            log_miss, miss_gradient, miss_curvature = missed_detections.astype(np.float32) @ miss_tables
            constant += log_miss
        return _DataTerms(
            weight @ tables[:anchor_count],
            np.concatenate([weighted, -weight], axis=1) @ tables[: 2 * anchor_count],
            np.concatenate([weighted * centred, -2 * weighted, weight], axis=1) @ tables[: 3 * anchor_count],
            constant,
            miss_gradient,
            miss_curvature,
            weight.sum(axis=1, keepdims=True),
        )

    def compute_scores(
        self,
        rssi_dbm: FloatArray,
        missed_detections: BoolArray,
        gain_variance: FloatArray | float | None = None,
        gain_mean: FloatArray | float = 0.0,
        threshold_dbm: FloatArray | None = None,
    ) -> LikelihoodScores:
        """Compute the log-likelihood at every point, with each tag's gain marginalized by Laplace's method.

        Args:
            rssi_dbm: (tag_count, anchor_count); NaN where there is no reading.
            missed_detections: (tag_count, anchor_count); the NaNs at anchors that would have reported a reading.
            gain_variance: the prior variance of the gain, scalar or (tag_count, 1); by default the model's.
            gain_mean: its prior mean in dB, likewise.
            threshold_dbm: (anchor_count,); each anchor omitted the links below it. -inf if it omitted none, and +inf
                if the absence of a reading is no evidence.
        """
        terms = self._compute_data_terms(rssi_dbm, missed_detections, threshold_dbm)
        return _marginalize_gain(
            terms, self._model.gain_variance if gain_variance is None else gain_variance, gain_mean
        )

    def compute_mixture_scores(
        self,
        rssi_dbm: FloatArray,
        missed_detections: BoolArray,
        gain_variance: FloatArray,
        threshold_dbm: FloatArray | None = None,
    ) -> LikelihoodScores:
        """Compute scores under a two-component Gaussian mixture prior on the gain, to allow for heterogeneous tags."""
        fraction, extra_variance = PARAMETERS.heterogeneous_tag_fraction, PARAMETERS.heterogeneous_gain_variance
        terms = self._compute_data_terms(rssi_dbm, missed_detections, threshold_dbm)
        narrow, wide = _marginalize_gain(terms, gain_variance), _marginalize_gain(terms, gain_variance + extra_variance)
        prior_log_odds = np.log(fraction / (1 - fraction)) - np.log(1 + extra_variance / gain_variance) / 2
        log_odds = wide.log_likelihood - narrow.log_likelihood + prior_log_odds.astype(np.float32)
        odds = np.exp(log_odds.clip(-30.0, 30.0))
        responsibility = odds / (1 + odds)
        return LikelihoodScores(
            narrow.log_likelihood + np.log(1 + odds) + (log_odds - 30).clip(0.0, np.inf),
            narrow.gain + responsibility * (wide.gain - narrow.gain),
            narrow.gain_precision + responsibility * (wide.gain_precision - narrow.gain_precision),
        )


def _marginalize_gain(
    terms: _DataTerms, gain_variance: FloatArray | float, gain_mean: FloatArray | float = 0.0
) -> LikelihoodScores:
    """Integrate over the gain. Its prior and the missed detections together are a quadratic in it."""
    prior_precision = 1 / np.asarray(gain_variance, np.float32)
    curvature = terms.miss_curvature + prior_precision
    gradient = terms.miss_gradient + np.asarray(gain_mean, np.float32) * prior_precision
    gain_precision = terms.precision + curvature
    gain = (terms.information + gradient) / gain_precision
    # At the mode, this equals both the data's gain * precision - information and gradient - gain * curvature.
    slope = gradient - gain * curvature
    sum_of_squares = terms.sum_of_squares + gain * (slope - terms.information)
    log_likelihood = compute_student_t_log_density(sum_of_squares, terms.link_count)
    log_likelihood += terms.constant
    log_likelihood += 0.5 * (gain * (gradient + slope) - approximate_log(gain_precision))
    return LikelihoodScores(log_likelihood, gain, gain_precision)
