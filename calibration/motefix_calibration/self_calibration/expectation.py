"""The E step: each sample's posterior over its candidate positions, under the current parameters.

    rssi[s, a] = model(x[s], a) + trend terms · δ + radio terms of a · δ[a] + g[s] + noise

The position x is summed over candidates and the gain g is integrated out, so no sample is fitted at a point estimate
of its own position. Arrays over links are (sample_count, candidate_count, link_count).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import FloatArray
from motefix_calibration.geometry import SearchArea
from motefix_calibration.inference.likelihood import (
    compute_student_t_log_density,
    impute_censored_readings,
)
from motefix_calibration.inference.posterior import normalize_log_weights
from motefix_calibration.inference.priors import PositionPrior
from motefix_calibration.numerics import approximate_ndtr
from motefix_calibration.propagation.model import PropagationModel
from motefix_calibration.propagation.residual_field import LinkFeatures, compute_link_features
from motefix_calibration.self_calibration.candidates import draw_candidates
from motefix_calibration.self_calibration.samples import TagSamples

GAIN_DEGREES_OF_FREEDOM = 4.0
"""Of the Student's t prior on a tag's gain, which allows for tags of other hardware."""
MAX_RADIO_WEIGHTS = 400
"""Above this, the highest antenna harmonics of every anchor are not corrected."""


@dataclass(frozen=True)
class EmState:
    """The parameters that self-calibration estimates. Corrections are in dB, and variances in dB²."""

    trend_correction: FloatArray
    """(trend_term_count,)"""
    radio_corrections: FloatArray
    """(anchor_count, radio_term_count)"""
    radio_prior_variances: FloatArray
    """(anchor_count, radio_term_count)"""
    radio_posterior_variances: FloatArray
    """(anchor_count,), as in `PropagationModel`."""
    shadowing_scale: float
    """The factor on the model's link variance."""
    gain_variance: float
    outage_probability: float
    mixture_weights: FloatArray
    """Of the position prior."""


class SamplePosterior(NamedTuple):
    """The result of an E step. The first four arrays are (sample_count, candidate_count)."""

    weights: FloatArray
    gain: FloatArray
    gain_precision: FloatArray
    chi_square: FloatArray
    residuals: FloatArray
    """The reading, or for a missed detection the threshold, minus the prediction and the gain."""
    variance: FloatArray


class SampleLikelihood:
    """The samples' links, with everything that does not depend on the parameters evaluated at the candidates."""

    def __init__(self, model: PropagationModel, prior: PositionPrior, area: SearchArea, samples: TagSamples) -> None:
        points, basis = model.reference_points, model.basis_functions
        self.samples, self.candidates = samples, draw_candidates(points, area, samples)
        xyz, floor, _, anchors = self.candidates
        paths = basis.build_paths(
            points.xyz[anchors][:, None], points.floor[anchors][:, None], xyz[:, :, None], floor[:, None, None]
        )
        self.link_length = paths.length
        self.trend_terms = np.stack(basis.evaluate_trend_terms(paths))
        odd_term_count = max((MAX_RADIO_WEIGHTS // points.anchor_count - 1) | 1, 1)  # harmonics come in pairs
        self.radio_terms = np.stack(basis.evaluate_radio_terms(paths.displacement, paths.length)[:odd_term_count])
        self.link_variance = model.compute_link_variance(paths.length, paths.rise)
        densities = prior.evaluate_components(xyz.reshape(-1, 3), np.repeat(floor, xyz.shape[1]))
        self.prior_components = densities.reshape(*xyz.shape[:2], -1)

        links = np.arange(len(samples))[:, None], anchors
        rssi_dbm = samples.censor_readings(model.sensitivity_dbm)[links]
        self.is_uncensored, self.is_missed = rssi_dbm > model.sensitivity_dbm, samples.missed_detections[links]
        imputed_dbm, self.link_weights = impute_censored_readings(model, rssi_dbm)
        threshold_dbm = np.fmax(model.compute_miss_thresholds(anchors), samples.threshold_dbm[links])
        observed_dbm = np.where(self.is_missed, threshold_dbm, imputed_dbm).astype(np.float32)
        self._initial_residuals = observed_dbm[:, None] - model.predict_anchor_rssi(paths, anchors[:, None])
        if model.residual_field:
            for row, features in enumerate(zip(*compute_link_features(paths, basis.length_scale), strict=True)):
                floors = np.full(xyz.shape[1], floor[row])
                mean, factor = model.residual_field.predict_residuals(
                    xyz[row], floors, anchors[row], LinkFeatures(*features)
                )
                self._initial_residuals[row] -= mean
                self.link_variance[row] *= factor

    def compute_posterior(self, state: EmState, uses_missed_detections: bool = True) -> SamplePosterior:
        """Evaluate the likelihood of `inference.likelihood` at every candidate, and normalize it with the prior."""
        anchors, link_weights = self.candidates.anchor_indices, self.link_weights[:, None]
        residuals = self._initial_residuals - np.tensordot(
            state.trend_correction.astype(np.float32), self.trend_terms, 1
        )
        for terms, corrections in zip(self.radio_terms, state.radio_corrections.T.astype(np.float32), strict=True):
            residuals -= terms * corrections[anchors][:, None]
        extra_variance = state.radio_posterior_variances[anchors] + self.samples.sampling_variance[:, None]
        variance = np.float32(state.shadowing_scale) * self.link_variance + extra_variance.astype(np.float32)[:, None]

        precision = link_weights / variance
        gain_precision = precision.sum(axis=2) + 1 / state.gain_variance
        gain = np.vecdot(precision, residuals) / gain_precision
        residuals -= gain[..., None]
        chi_square = np.vecdot(precision, residuals**2)
        log_likelihood = compute_student_t_log_density(chi_square, link_weights.sum(axis=2))
        log_likelihood -= (np.vecdot(np.log(variance), link_weights) + np.log(gain_precision)) / 2
        nu = GAIN_DEGREES_OF_FREEDOM
        log_likelihood -= (nu + 1) / 2 * np.log(1 + gain**2 / (nu * state.gain_variance))
        if uses_missed_detections and self.is_missed.any():
            sample, link = np.nonzero(self.is_missed)
            z = (residuals[sample, :, link] / np.sqrt(variance[sample, :, link])).clip(-6, 6)
            outage = state.outage_probability
            log_miss = np.log(outage + (1 - outage) * approximate_ndtr(z))
            log_likelihood += (sample == np.arange(len(gain))[:, None]).astype(np.float32) @ log_miss

        log_prior = self.candidates.log_mass + np.log(self.prior_components @ state.mixture_weights)
        weights = normalize_log_weights(log_likelihood + log_prior)
        return SamplePosterior(weights, gain, gain_precision, chi_square, residuals, variance)

    def compute_moments(self, posterior: SamplePosterior) -> tuple[FloatArray, FloatArray]:
        """Return each sample's mean position (sample_count, 3), and each candidate's squared distance from it."""
        xyz = np.vecmat(posterior.weights, self.candidates.xyz)
        return xyz, ((self.candidates.xyz - xyz[:, None]) ** 2).sum(axis=2)
