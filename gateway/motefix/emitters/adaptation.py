"""Online adaptation of the measurement model to real emitters, by recursive expectation-maximization (EM).

The radio map is fitted to packets or a survey, which may come from other radios, bandwidths or days. For an emitter,

    signal_a = map_a + power + gain_a + slope * (map_a - reference) + shadowing of variance factor_a * variance_a

The E step averages the score and Fisher information of the censored logistic likelihood over a scene's particles. The
M step adds them to Gaussian posteriors of the gains and the slope, and makes conjugate updates of the variance factors
and of the distribution of emitter powers.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from motefix.emitters.extraction import EmitterEstimates
from motefix.emitters.likelihood import LOGISTIC_SCALE_PER_STD
from motefix.emitters.measurements import EnergyMeasurements
from motefix.emitters.sensing_matrix import ModelCorrections, PowerPrior, SensingMatrix
from motefix_calibration.arrays import FloatArray
from motefix_calibration.inference.posterior import normalize_log_weights

LOG_VARIANCE_STEP = 1.4
"""Twice the inverse Fisher information of a logistic sample about its log scale."""


@dataclass(frozen=True)
class AdaptationParameters:
    """Priors of the corrections. Chosen on measured sites (benchmarks/emitter_accuracy.py)."""

    gain_stds_db: tuple[float, ...] = (0.3, 1.0, 2.5)
    slope_stds: tuple[float, ...] = (0.01, 0.1)
    """Equally probable priors, so that a radio map that already fits is hardly changed."""
    anchor_variance_prior_sample_size: float = 10.0
    site_variance_prior_sample_size: float = 60.0
    """An anchor's variance factor shrinks towards the site's, and that towards 1."""
    power_prior_sample_size: float = 5.0
    region_size_spacings: float = 0.5
    """The nth scene with an emitter in one region has weight 1 / n², since it repeats the same shadowing."""
    particle_stride: int = 8


PARAMETERS = AdaptationParameters()


class ModelAdapter:
    """Accumulates the sufficient statistics of `ModelCorrections` over the scenes of all channels."""

    def __init__(self, anchor_count: int) -> None:
        self._gain_information, self._gain_precisions = np.zeros((2, anchor_count))
        self._slope_information, self._slope_precision = np.zeros((2, 1))
        self._variance_sums, self._variance_counts = np.zeros((2, anchor_count))
        self._power_moments = np.zeros(3)
        self._region_visits: Counter[tuple[float, ...]] = Counter()
        self._cached_corrections: tuple[SensingMatrix, ModelCorrections] | None = None

    def get_corrections(self, matrix: SensingMatrix) -> ModelCorrections:
        """Return the corrections to `matrix`, cached until the next scene is added."""
        if self._cached_corrections is None or self._cached_corrections[0] is not matrix:
            self._cached_corrections = matrix, self._compute_corrections(matrix)
        return self._cached_corrections[1]

    def _compute_corrections(self, matrix: SensingMatrix) -> ModelCorrections:
        """Compute the posterior means of the corrections to `matrix`."""
        site_size = PARAMETERS.site_variance_prior_sample_size
        anchor_size = PARAMETERS.anchor_variance_prior_sample_size
        site_factor = (site_size + self._variance_sums.sum()) / (site_size + self._variance_counts.sum())
        factors = (anchor_size * site_factor + self._variance_sums) / (anchor_size + self._variance_counts)
        gains_db = _average_posterior_means(self._gain_information, self._gain_precisions, PARAMETERS.gain_stds_db)
        slope = _average_posterior_means(self._slope_information, self._slope_precision, PARAMETERS.slope_stds).item()
        return ModelCorrections(gains_db, factors, slope, self._update_prior(matrix.power_prior))

    def add_scene(self, matrix: SensingMatrix, measurements: EnergyMeasurements, estimates: EmitterEstimates) -> None:
        """Make one EM step with the final `measurements` and `estimates` of a period in which nothing changed."""
        if estimates.particles is None:
            return
        weight, anchors = self._register_visits(matrix, estimates), measurements.anchor_indices
        cells = estimates.particles.cells[:: PARAMETERS.particle_stride]
        powers_db = estimates.particles.powers_db[:: PARAMETERS.particle_stride]
        corrections, self._cached_corrections = self.get_corrections(matrix), None
        mean_dbm, variance = matrix.predict_links(corrections, anchors, cells)
        signals = np.exp(matrix.nepers_per_db * (mean_dbm + powers_db[..., None]))
        fractions = signals / signals.sum(axis=1, keepdims=True)
        predicted_dbm = np.log(signals.sum(axis=1)) / matrix.nepers_per_db
        scale_db = LOGISTIC_SCALE_PER_STD * np.sqrt((fractions**2 * variance).sum(axis=1))

        # From here on, shapes are (particle_count, anchor_count).
        signal_dbm, is_uncensored = measurements.subtract_noise()
        residuals = np.clip((signal_dbm - predicted_dbm) / scale_db, -8, 8)
        cdf = 1 / (1 + np.exp(-residuals))
        standard_score = np.where(is_uncensored, 2 * cdf - 1, cdf - 1)
        score = standard_score / scale_db
        information = np.where(is_uncensored, 1 / 3, cdf * (1 - cdf)) / scale_db**2
        self._gain_precisions[anchors] += weight * information.mean(axis=0)
        self._gain_information[anchors] += weight * (score + information * corrections.gains_db[anchors]).mean(axis=0)

        levels_db = (fractions * mean_dbm).sum(axis=1)
        levels_db -= np.average(levels_db, axis=1, weights=information, keepdims=True)  # the power absorbs the mean
        slope_score = score + information * levels_db * corrections.slope
        self._slope_precision += weight * (information * levels_db**2).sum(axis=1).mean()
        self._slope_information += weight * (slope_score * levels_db).sum(axis=1).mean()

        sample_sizes = np.where(is_uncensored, 1, 2 * (cdf * (1 - cdf)).mean(axis=0))
        log_scale_score = (residuals * standard_score - is_uncensored).mean(axis=0)
        relative_squares = np.maximum(sample_sizes + LOG_VARIANCE_STEP * log_scale_score, 0)
        self._variance_counts[anchors] += weight * sample_sizes
        self._variance_sums[anchors] += weight * corrections.variance_factors[anchors] * relative_squares

        samples_db: FloatArray = powers_db[np.isfinite(powers_db)]
        self._power_moments += weight / len(cells) * (samples_db[:, None] ** np.arange(3)).sum(axis=0)

    def _register_visits(self, matrix: SensingMatrix, estimates: EmitterEstimates) -> float:
        """Count a visit to each emitter's region, and return the scene's weight."""
        region_xy = estimates.xy // (PARAMETERS.region_size_spacings * matrix.anchor_spacing_m)
        regions = list(map(tuple, np.column_stack([region_xy, estimates.floor]).tolist()))
        self._region_visits.update(regions)
        return float(np.mean([self._region_visits[region] ** -2.0 for region in regions]))

    def _update_prior(self, prior: PowerPrior) -> PowerPrior:
        """Update the zero-mean `prior` with the moments of the powers seen so far (normal-inverse-gamma)."""
        count, total, squares = self._power_moments.tolist()
        size = PARAMETERS.power_prior_sample_size
        mean_db = total / (count + size)
        variance = (squares - total * mean_db + size * prior.typical_std_db**2) / (count + size)
        return replace(prior, mean_db=mean_db, typical_std_db=variance**0.5)


def _average_posterior_means(
    information: FloatArray, precisions: FloatArray, prior_stds: tuple[float, ...]
) -> FloatArray:
    """Estimate independent parameters by Bayesian model averaging over zero-mean Gaussian priors with `prior_stds`.

    Each parameter has a Gaussian likelihood with the information vector `information` and the precision `precisions`.
    """
    prior_variances = np.square(prior_stds)[:, None]
    means = information / (precisions + 1 / prior_variances)
    log_marginal_likelihoods = (information * means - np.log1p(precisions * prior_variances)).sum(axis=1) / 2
    estimates: FloatArray = normalize_log_weights(log_marginal_likelihoods) @ means
    return estimates
