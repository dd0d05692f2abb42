"""Bayes' rule on the cells: the product of a Gaussian mixture prior and the RSSI likelihood, reduced to its moments.

For component k of the prior and cell c, with likelihood weight β, site prior p, exterior density e and anchor
density a, whose exponent δ is 0 unless the tag is moving:

    w(k, c) ∝ area(c) · μₖ N(xy(c); mₖ, Pₖ) · e(c)^γₖ · a(c)^δβ · p(floor(c)) · p(c)^min(β, 1) · p(RSSI | c)^β
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix.solvers.base import Surface
from motefix.solvers.radiomap.gaussians import GaussianMixture, invert_symmetric_2x2
from motefix.solvers.radiomap.parameters import TRACKER
from motefix.solvers.radiomap.state import FilterState, Observation
from motefix.solvers.radiomap.windows import SearchWindow, WindowCache
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.inference.likelihood import LikelihoodScores, impute_censored_readings
from motefix_calibration.inference.posterior import (
    MIN_LOG_WEIGHT,
    ParticleSet,
    compute_geometric_median,
    resample_systematic,
)
from motefix_calibration.numerics import approximate_exp
from motefix_calibration.propagation.model import Prediction, PropagationModel

MIN_FLOOR_PROBABILITY = 1e-9


class GridPosterior(NamedTuple):
    """The moments of each tag's posterior."""

    position: GaussianMixture
    """Over (x, y), with one component for each of the prior's."""
    median_offset_m: FloatArray
    """The geometric median less the mean; 0 for a tag with a tracked gain, whose posterior is nearly Gaussian."""
    floor_probabilities: FloatArray
    gain_db: FloatArray
    gain_precision: FloatArray
    reduced_chi_square: FloatArray
    """The mean squared standardized residual at the most probable cell."""
    cell_size_m: FloatArray
    outside_probability: FloatArray
    outside_squared_distance: FloatArray
    particles: ParticleSet | None
    """Weighted samples of the posterior, if they were requested."""


@dataclass(frozen=True)
class _UpdateInputs(TrackState):
    """The factors of w(k, c) in float32. Scalars of a tag are columns, (tag_count, 1)."""

    rssi_dbm: FloatArray
    missed_detections: BoolArray
    threshold_dbm: FloatArray
    likelihood_weight: FloatArray
    gain_db: FloatArray
    gain_variance: FloatArray
    log_prior_coefficients: FloatArray
    """(tag_count, component_count, term_count): each component's log prior, on the window's `log_prior_terms`."""


class GridUpdater:
    """Computes posteriors in the search windows of a site."""

    def __init__(self, windows: WindowCache, model: PropagationModel) -> None:
        self._windows, self._model = windows, model

    def compute_posterior(
        self,
        prediction: FilterState,
        position_prior: GaussianMixture,
        observation: Observation,
        heights_m: FloatArray,
        with_particles: bool,
    ) -> GridPosterior:
        """Multiply `position_prior` by the likelihood of `observation`, and return the moments of the product."""
        batches = list(self._windows.batch_tags(observation.rssi_dbm, heights_m, observation.uses_site_gain_prior))
        origins = np.empty((len(prediction), 2))
        for rows, window in batches:
            origins[rows] = window.origin
        inputs = _build_inputs(prediction, position_prior, observation, origins)
        moment_sums = np.empty((*position_prior.weight.shape, 7))
        floor_sums: FloatArray = np.empty(prediction.floor_probabilities.shape)
        gain_sums, precision_sums, outside_probability, outside_squared_distance = np.empty((4, len(prediction)))
        at_mode = Prediction(np.zeros_like(observation.rssi_dbm), np.full_like(observation.rssi_dbm, np.inf))
        median_offset_m, particle_sets = np.zeros((len(prediction), 2)), []
        for rows, window in batches:
            batch = inputs.take(rows)
            scores = _score_cells(window, batch, observation.uses_site_gain_prior[rows[0]])
            outside_probability[rows], outside_squared_distance[rows] = window.estimate_outside(scores.log_likelihood)
            scores = LikelihoodScores(*(table[:, window.searched] for table in scores))
            weights = _compute_cell_weights(window, batch, scores)
            moment_sums[rows] = (weights @ window.moment_terms).swapaxes(0, 1)
            weights = weights.sum(axis=0)
            floor_sums[rows] = weights @ window.floor_indicators.T
            gain_sums[rows] = np.vecdot(weights, scores.gain)
            precision_sums[rows] = np.vecdot(weights, scores.gain_precision)
            links, mode_cells = (rows[:, None], window.geometry.anchor_indices), weights.argmax(axis=1)
            at_mode.mean[links], at_mode.variance[links] = (table[mode_cells] for table in window.radio_map.prediction)
            if observation.uses_site_gain_prior[rows[0]]:
                median_offset_m[rows] = _compute_median_offset(window, weights)
            if with_particles:
                particle_sets.append(_sample_particles(window, weights, scores))

        particles = None
        if with_particles:
            input_order = np.argsort(np.concatenate([rows for rows, _ in batches]))
            particles = ParticleSet.concatenate(particle_sets).select_tags(input_order)
        total, likelihood_weight = floor_sums.sum(axis=1), observation.likelihood_weight
        gain_db = gain_sums / total
        reduced_chi_square = self._compute_reduced_chi_square(observation.rssi_dbm, gain_db, at_mode)
        return GridPosterior(
            position=_convert_moments(moment_sums / total[:, None, None], origins),
            median_offset_m=median_offset_m,
            floor_probabilities=floor_sums / total[:, None] + MIN_FLOOR_PROBABILITY,
            gain_db=gain_db,
            gain_precision=likelihood_weight * precision_sums / total,
            reduced_chi_square=reduced_chi_square * np.minimum(likelihood_weight, 1),
            cell_size_m=np.sqrt(moment_sums[..., 6].sum(axis=1) / total),
            outside_probability=outside_probability,
            outside_squared_distance=outside_squared_distance,
            particles=particles,
        )

    def compute_surface(
        self,
        prediction: FilterState,
        position_prior: GaussianMixture,
        observation: Observation,
        height_m: float,
        floor_index: int,
    ) -> Surface:
        """Return one tag's posterior density on a regular grid on one floor."""
        [(_, window)] = self._windows.batch_tags(observation.rssi_dbm, np.array([height_m]))
        inputs = _build_inputs(prediction, position_prior, observation, window.origin)
        scores = _score_cells(window, inputs, observation.uses_site_gain_prior[0])
        scores = LikelihoodScores(*(table[:, window.searched] for table in scores))
        return window.rasterize(_compute_cell_weights(window, inputs, scores)[:, 0].sum(axis=0), floor_index)

    def _compute_reduced_chi_square(
        self, rssi_dbm: FloatArray, gain_db: FloatArray, predicted: Prediction
    ) -> FloatArray:
        """Return each tag's weighted mean squared standardized residual against `predicted` plus `gain_db`."""
        rssi_dbm, weights = impute_censored_readings(self._model, rssi_dbm)
        chi_square = np.vecdot(weights / predicted.variance, (rssi_dbm - predicted.mean - gain_db[:, None]) ** 2)
        reduced_chi_square: FloatArray = chi_square / np.maximum(weights.sum(axis=1), 1)
        return reduced_chi_square


def _convert_moments(moment_sums: FloatArray, origins: FloatArray) -> GaussianMixture:
    """Convert weighted sums of the monomials of x and y about `origins` to Gaussians."""
    moments = moment_sums / moment_sums[..., :1]
    offset = moments[..., 1:3]
    covariance = moments[..., [[3, 4], [4, 5]]] - offset[..., None] * offset[..., None, :]
    return GaussianMixture(moment_sums[..., 0], offset + origins[:, None], covariance)


def _build_inputs(
    prediction: FilterState, position_prior: GaussianMixture, observation: Observation, origins: FloatArray
) -> _UpdateInputs:
    """Collect the factors of the posterior, with the prior as a quadratic form about each tag's window origin."""
    precision, determinant = invert_symmetric_2x2(position_prior.covariance)
    mean = position_prior.mean - origins[..., None, :]
    linear = np.matvec(precision, mean)
    constant = np.log(position_prior.weight) - (np.log(determinant) + np.vecdot(linear, mean)) / 2
    quadratic = precision.reshape(*constant.shape, 4)[..., [0, 1, 3]] * [-0.5, -1, -0.5]
    exterior_exponent = np.ones_like(constant)
    exterior_exponent[~observation.uses_site_gain_prior, :-1] = TRACKER.moving_exterior_exponent
    coefficients = [constant[..., None], linear, quadratic, exterior_exponent[..., None]]
    density_exponent = observation.is_moving * observation.likelihood_weight * TRACKER.moving_density_exponent
    exponents = [np.minimum(observation.likelihood_weight, 1), density_exponent, np.ones(len(prediction))]
    shared_coefficients = np.column_stack([*exponents, np.log(prediction.floor_probabilities)])
    coefficients.append(shared_coefficients[:, None].repeat(constant.shape[1], axis=1))
    # The gain's prior is tempered together with the likelihood, so its variance is scaled to compensate.
    tracked_variance = prediction.gain_variance * observation.likelihood_weight
    gain_variance = np.where(observation.uses_site_gain_prior, observation.site_gain_variance, tracked_variance)
    return _UpdateInputs(
        rssi_dbm=observation.rssi_dbm,
        missed_detections=observation.missed_detections,
        threshold_dbm=observation.threshold_dbm,
        likelihood_weight=observation.likelihood_weight[:, None],
        gain_db=prediction.gain_db.astype(np.float32)[:, None],
        gain_variance=gain_variance.astype(np.float32)[:, None],
        log_prior_coefficients=np.concatenate(coefficients, axis=-1, dtype=np.float32),
    )


def _score_cells(window: SearchWindow, inputs: _UpdateInputs, uses_site_gain_prior: bool) -> LikelihoodScores:
    """Evaluate the likelihood of the window's anchors at all its cells."""
    anchors, likelihood = window.geometry.anchor_indices, window.radio_map.likelihood
    rssi_dbm, missed = inputs.rssi_dbm[:, anchors], inputs.missed_detections[:, anchors]
    threshold_dbm = inputs.threshold_dbm[0, anchors]
    if uses_site_gain_prior:
        return likelihood.compute_mixture_scores(rssi_dbm, missed, inputs.gain_variance, threshold_dbm)
    return likelihood.compute_scores(rssi_dbm, missed, inputs.gain_variance, inputs.gain_db, threshold_dbm)


def _compute_cell_weights(window: SearchWindow, inputs: _UpdateInputs, scores: LikelihoodScores) -> FloatArray:
    """Return the unnormalized posterior w, (component_count, tag_count, searched_count)."""
    terms = window.log_prior_terms
    log_weights = inputs.log_prior_coefficients.swapaxes(0, 1).reshape(-1, len(terms)) @ terms
    log_weights = log_weights.reshape(-1, *scores.log_likelihood.shape)
    log_weights += inputs.likelihood_weight * scores.log_likelihood
    log_weights -= log_weights.max(axis=0).max(axis=1, keepdims=True)
    return approximate_exp(log_weights.clip(MIN_LOG_WEIGHT, 0.0, out=log_weights))


def _compute_median_offset(window: SearchWindow, weights: FloatArray) -> FloatArray:
    """Return each posterior's geometric median less its mean, from the unnormalized `weights` of the searched cells."""
    xy = window.moment_terms[:, 1:3]
    mean: FloatArray = weights @ xy / weights.sum(axis=1, keepdims=True)
    return compute_geometric_median(weights, xy, mean, window.geometry.step_m) - mean


def _sample_particles(window: SearchWindow, weights: FloatArray, scores: LikelihoodScores) -> ParticleSet:
    """Importance-sample each posterior, with its square root as a proposal that is wide enough for reweighting."""
    cells = resample_systematic(np.sqrt(weights), TRACKER.cooperation_particle_count)
    samples = np.arange(len(weights))[:, None], cells
    xyz, floor = window.radio_map.xyz[cells], window.radio_map.floor[cells]
    return ParticleSet(xyz, floor, np.log(weights[samples]) / 2, scores.gain[samples], scores.gain_precision[samples])
