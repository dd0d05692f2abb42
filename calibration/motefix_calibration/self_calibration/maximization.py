"""The M step: a Gauss-Newton update of the corrections, and moment updates of the variances.

The corrections have a Gaussian prior that is centred on the model from the reference links. Where there are such
links they determine the variances of the gains and the outage probability, which are then not updated.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.inference.likelihood import PARAMETERS as LIKELIHOOD
from motefix_calibration.inference.posterior import resample_systematic
from motefix_calibration.inference.priors import UNIFORM, PositionPrior, fit_mixture_weights
from motefix_calibration.numerics import approximate_ndtr, compute_truncation_moments, invert_positive_definite
from motefix_calibration.propagation.basis import (
    CURVATURE_TERM,
    RADIO_TERM_GROUPS,
    RADIO_TERM_MEAN_SQUARES,
    SLOPE_TERM,
)
from motefix_calibration.propagation.model import PropagationModel
from motefix_calibration.propagation.training import PRIOR_GROUP_VARIANCES, PRIOR_TREND_STD
from motefix_calibration.self_calibration.expectation import (
    GAIN_DEGREES_OF_FREEDOM,
    EmState,
    SampleLikelihood,
    SamplePosterior,
)


@dataclass(frozen=True)
class MaximizationParameters:
    """Chosen by position error on the sites of docs/accuracy.md. Sample sizes are the weights of priors."""

    particle_count: int = 8
    """Drawn from each sample's posterior to form the normal equations."""
    prior_slope_db: float = -22.0
    """Per decade, without reference links: the middle of the exponents from 1.4 to 3 that are usual indoors."""
    slope_std_db: float = 7.0
    curvature_std_db: float = 1.5
    site_trend_variance_fraction: float = 0.5
    """The fraction of the trend's prior variance that is left where there are reference links. Tags differ from
    anchors in height and mounting, so those links do not determine their trend."""
    trend_half_variance_points: float = 5.0
    """Survey points do resemble tags. This many of them halve that fraction."""
    link_degrees_of_freedom: float = 8.0
    """Of the Student's t weight that bounds the influence of a single link."""
    missing_information_factor: float = 2.0
    """The information of the complete data over that of the readings alone, as the positions are unknown."""
    initial_gain_variance: float = 6.0
    initial_outage_probability: float = 0.1
    variance_sample_size: float = 3.0
    shadowing_sample_size: float = 20.0
    shadowing_scale_range: tuple[float, float] = (0.2, 8.0)
    outage_sample_size: float = 5.0
    max_censoring_probability: float = 0.07
    """A missed detection that is less likely than this to be censored counts as an outage."""
    mixture_sample_size: float = 3.0
    min_uniform_weight: float = 0.02
    """Tags can always go where none has been."""
    max_squared_z: float = 12.0
    """Squared standardized values are winsorized at this."""


PARAMETERS = MaximizationParameters()


class _Particles(NamedTuple):
    """Equally probable draws from each sample's posterior. Arrays are (sample_count, particle_count, ...)."""

    candidates: tuple[IntArray, IntArray]
    """Into arrays of shape (sample_count, candidate_count)."""
    weights: FloatArray
    posterior: SamplePosterior
    censoring_probability: FloatArray
    """For each link: the probability that it is below its threshold and is no outage."""


class Maximizer:
    """The priors of one self-calibration, and the updates of its parameters."""

    def __init__(self, model: PropagationModel, prior: PositionPrior, likelihood: SampleLikelihood) -> None:
        self._model, self._prior, self._likelihood = model, prior, likelihood
        self._has_reference_links = model.source == "site"
        self._groups = RADIO_TERM_GROUPS[: len(likelihood.radio_terms)]
        self._mean_squares = RADIO_TERM_MEAN_SQUARES[: len(self._groups)]
        self._trend_mean, self._trend_variances = np.zeros(len(model.weights.trend)), PRIOR_TREND_STD[:-1] ** 2
        self._trend_variances[SLOPE_TERM] = PARAMETERS.slope_std_db**2
        self._trend_variances[CURVATURE_TERM] = PARAMETERS.curvature_std_db**2
        if self._has_reference_links:
            survey_count = len(model.residual_field.xy) if model.residual_field else 0
            survey_factor = 1 + survey_count / PARAMETERS.trend_half_variance_points
            self._trend_variances[SLOPE_TERM:] *= PARAMETERS.site_trend_variance_fraction / survey_factor
        else:
            self._trend_mean[SLOPE_TERM] = PARAMETERS.prior_slope_db - model.weights.trend[SLOPE_TERM]

    def create_state(self) -> EmState:
        """Return the prior mean of the parameters."""
        model, anchor_count = self._model, self._model.reference_points.anchor_count
        posterior_variances = model.radio_posterior_variances[:anchor_count]
        prior_variances = np.tile(PRIOR_GROUP_VARIANCES[self._groups], (anchor_count, 1))
        gain_variance, outage = PARAMETERS.initial_gain_variance, PARAMETERS.initial_outage_probability
        if self._has_reference_links:
            total_variance = PRIOR_GROUP_VARIANCES[RADIO_TERM_GROUPS] @ RADIO_TERM_MEAN_SQUARES
            prior_variances *= posterior_variances[:, None] / total_variance
            gain_variance, outage = model.gain_variance, model.link_outage_probability
        return EmState(
            trend_correction=self._trend_mean,
            radio_corrections=np.zeros_like(prior_variances),
            radio_prior_variances=prior_variances,
            radio_posterior_variances=posterior_variances,
            shadowing_scale=1.0,
            gain_variance=gain_variance,
            outage_probability=outage,
            mixture_weights=self._prior.mixture_weights,
        )

    def update_state(
        self, state: EmState, posterior: SamplePosterior, sample_weights: FloatArray, step_size: float
    ) -> EmState:
        """Run one M step. A `step_size` above 1 over-relaxes it, which makes up for the slow convergence of EM."""
        count = PARAMETERS.particle_count
        index = np.arange(len(sample_weights))[:, None], resample_systematic(posterior.weights, count)
        drawn = SamplePosterior._make(array[index].astype(float) for array in posterior)
        z = np.clip(drawn.residuals / np.sqrt(drawn.variance), -8, 5)
        censoring_probability = (1 - state.outage_probability) * approximate_ndtr(z)
        particles = _Particles(
            index, np.repeat(sample_weights[:, None] / count, count, 1), drawn, censoring_probability
        )

        mixture_weights = self._update_mixture_weights(state, posterior, sample_weights)
        state = replace(self._update_corrections(state, particles, step_size), mixture_weights=mixture_weights)
        state = replace(state, shadowing_scale=self._update_shadowing_scale(state, particles, step_size))
        if self._has_reference_links:
            return state
        return replace(
            state,
            gain_variance=self._update_gain_variance(state, drawn),
            outage_probability=self._update_outage_probability(particles),
        )

    def _update_mixture_weights(
        self, state: EmState, posterior: SamplePosterior, sample_weights: FloatArray
    ) -> FloatArray:
        """Fit the position prior's weights to each sample's marginal likelihood under each component."""
        components = self._likelihood.prior_components
        marginal_likelihoods = np.vecmat(posterior.weights / (components @ state.mixture_weights), components)
        pseudocounts = PARAMETERS.mixture_sample_size * self._prior.mixture_weights
        weights = (1 - PARAMETERS.min_uniform_weight) * fit_mixture_weights(
            marginal_likelihoods, pseudocounts, sample_weights
        )
        weights[UNIFORM] += PARAMETERS.min_uniform_weight
        return weights

    def _update_corrections(self, state: EmState, particles: _Particles, step_size: float) -> EmState:
        """Solve the regularized normal equations, and update the radio terms' prior and posterior variances."""
        information, gradient = self._build_normal_equations(state, particles)
        trend_count, shape = len(self._trend_mean), state.radio_corrections.shape
        prior_variances = np.r_[self._trend_variances, state.radio_prior_variances.ravel()]
        deviation = np.r_[state.trend_correction - self._trend_mean, state.radio_corrections.ravel()]
        covariance = invert_positive_definite(information + np.diag(1 / prior_variances))
        deviation += step_size * covariance @ (gradient - deviation / prior_variances)
        corrections = deviation[trend_count:].reshape(shape)

        radio_prior = state.radio_prior_variances
        complete_variances = np.diag(covariance)[trend_count:].reshape(shape)
        data_precisions = (1 / complete_variances - 1 / radio_prior) / PARAMETERS.missing_information_factor
        posterior_variances = 1 / (data_precisions + 1 / radio_prior) @ self._mean_squares
        if self._has_reference_links:
            remaining_fraction = posterior_variances / (radio_prior @ self._mean_squares)
            posterior_variances = remaining_fraction * self._model.radio_posterior_variances[: shape[0]]
        else:  # MacKay's update, as in `propagation.regression`
            sums_of_squares = np.bincount(self._groups, (corrections**2).sum(axis=0))
            counts = np.bincount(self._groups, (1 - complete_variances / radio_prior).sum(axis=0))
            size = PARAMETERS.variance_sample_size
            group_variances = (sums_of_squares + size * PRIOR_GROUP_VARIANCES[: len(counts)]) / (counts + size)
            radio_prior = np.broadcast_to(group_variances[self._groups], shape)
        return replace(
            state,
            trend_correction=self._trend_mean + deviation[:trend_count],
            radio_corrections=corrections,
            radio_prior_variances=radio_prior,
            radio_posterior_variances=posterior_variances,
        )

    def _build_normal_equations(self, state: EmState, particles: _Particles) -> tuple[FloatArray, FloatArray]:
        """Return the information matrix and gradient of the corrections, with the gains marginalized."""
        likelihood, gain = self._likelihood, particles.posterior.gain
        residuals, precision = self._linearize_links(state, particles)
        targets = residuals + gain[..., None]
        terms = np.concatenate(
            [likelihood.trend_terms[:, *particles.candidates], likelihood.radio_terms[:, *particles.candidates]]
        )
        terms = np.moveaxis(terms, 0, -1).astype(float)  # (sample_count, particle_count, link_count, term_count)

        anchors, trend_count = likelihood.candidates.anchor_indices, len(self._trend_mean)
        size = trend_count + state.radio_corrections.size
        radio_columns = trend_count + anchors[..., None] * len(self._groups) + np.arange(len(self._groups))
        columns = np.dstack([np.broadcast_to(np.arange(trend_count), (*anchors.shape, trend_count)), radio_columns])
        weighted = terms * (precision * particles.weights[..., None])[..., None]
        information, gradient = np.zeros((size, size)), np.zeros(size)
        for anchor in np.unique(anchors).tolist():
            sample, link = np.nonzero(anchors == anchor)
            rows, own_columns = weighted[sample, :, link].reshape(-1, terms.shape[3]), columns[sample[0], link[0]]
            information[own_columns[:, None], own_columns] += rows.T @ terms[sample, :, link].reshape(rows.shape)
            gradient[own_columns] += targets[sample, :, link].ravel() @ rows

        nu = GAIN_DEGREES_OF_FREEDOM
        gain_precision = precision.sum(axis=2) + (nu + 1) / (nu * state.gain_variance + gain**2)
        entries = np.arange(gain.size).reshape(*gain.shape, 1, 1) * size + columns[:, None]
        cross = np.bincount(entries.ravel(), (terms * precision[..., None]).ravel(), gain.size * size).reshape(-1, size)
        scale = np.sqrt(particles.weights / gain_precision).ravel()
        cross *= scale[:, None]  # a matrix times its own transpose takes half the work
        return information - cross.T @ cross, gradient - (scale * np.vecdot(precision, targets).ravel()) @ cross

    def _linearize_links(self, state: EmState, particles: _Particles) -> tuple[FloatArray, FloatArray]:
        """Return each link's residual and precision: reweighted for Student's t, or a Laplace pseudo-observation."""
        drawn, link_weights = particles.posterior, self._likelihood.link_weights[:, None]
        nu, link_nu = LIKELIHOOD.degrees_of_freedom, PARAMETERS.link_degrees_of_freedom
        sample_scale = ((nu + link_weights.sum(axis=2)) / (nu + drawn.chi_square))[..., None]
        link_scale = (link_nu + 1) / (link_nu + sample_scale * drawn.residuals**2 / drawn.variance)

        z = np.clip(drawn.residuals / np.sqrt(drawn.variance), -8, 5)
        mills_ratio, curvature = compute_truncation_moments(z)
        curvature = np.clip(curvature, 1e-6, 1)
        censored = particles.censoring_probability / (particles.censoring_probability + state.outage_probability)
        is_missed = self._likelihood.is_missed[:, None]
        residuals = np.where(is_missed, -np.sqrt(drawn.variance) * mills_ratio / curvature, drawn.residuals)
        weights = np.where(is_missed, censored * curvature, link_weights * sample_scale * link_scale)
        return residuals, weights / drawn.variance

    def _update_shadowing_scale(self, state: EmState, particles: _Particles, step_size: float) -> float:
        """Match the links' variance to their squared residuals, corrected for the fitted gains and radio terms."""
        likelihood, drawn = self._likelihood, particles.posterior
        weights = likelihood.is_uncensored[:, None] * particles.weights[..., None]
        # The parameters' variance is part of the predicted variance, and fitting also takes it out of the residuals.
        fitted_variance = 2 * state.radio_posterior_variances[likelihood.candidates.anchor_indices][:, None]
        squares = drawn.residuals**2 + 1 / drawn.gain_precision[..., None] + fitted_variance
        size = PARAMETERS.shadowing_sample_size
        excess = (weights * (np.minimum(squares / drawn.variance, PARAMETERS.max_squared_z) - 1)).sum()
        sensitivity = (weights * likelihood.link_variance[particles.candidates] / drawn.variance).sum() + size
        return float(
            np.clip(state.shadowing_scale + step_size * excess / sensitivity, *PARAMETERS.shadowing_scale_range)
        )

    def _update_gain_variance(self, state: EmState, drawn: SamplePosterior) -> float:
        """Return the winsorized mean square of the gains. Each tag counts once, however many samples it has."""
        tag = self._likelihood.samples.tag
        weights = 1 / (tag[:, None] == tag).sum(axis=1)
        squares = np.minimum(drawn.gain**2 + 1 / drawn.gain_precision, PARAMETERS.max_squared_z * state.gain_variance)
        size = PARAMETERS.variance_sample_size
        return float(
            (weights @ squares.mean(axis=1) + size * PARAMETERS.initial_gain_variance) / (weights.sum() + size)
        )

    def _update_outage_probability(self, particles: _Particles) -> float:
        """Return the missed fraction of the links that are predicted to be well above their threshold."""
        is_strong = particles.censoring_probability < PARAMETERS.max_censoring_probability
        weights, size = particles.weights[..., None], PARAMETERS.outage_sample_size
        outage_count = (weights * (self._likelihood.is_missed[:, None] & is_strong)).sum()
        detection_count = (weights * self._likelihood.is_uncensored[:, None]).sum()
        outage = (outage_count + size * PARAMETERS.initial_outage_probability) / (outage_count + detection_count + size)
        return float(np.clip(outage, 0.01, 0.9))
