"""The predict and update steps of the tracking filter, an assumed-density IMM filter with a jump component.

The prior over position is (1 - ε) Σⱼ μⱼ N(mⱼ, Pⱼ) + ε · flat, with mode probabilities μ and jump probability ε. The
RSSI likelihood is not Gaussian, so each component is multiplied by it on the grid (see `grid_update`), and then
projected back onto a Gaussian by moment matching.
"""

from dataclasses import replace

import numpy as np

from motefix.solvers.radiomap.gaussians import GaussianMixture
from motefix.solvers.radiomap.grid_update import GridPosterior
from motefix.solvers.radiomap.motion import initialize_modes, predict_modes, update_modes
from motefix.solvers.radiomap.parameters import FILTER
from motefix.solvers.radiomap.state import FilterState
from motefix_calibration.arrays import BoolArray, FloatArray

FLAT_PRIOR_SCALE_M = 1e4
"""The standard deviation of the Gaussian that represents the flat jump component."""
MIN_MODE_WEIGHT = 1e-30
"""Keeps the logarithm of a new tag's mode weights finite."""

_MODE_COMPONENTS, _JUMP_COMPONENT = slice(None, -1), slice(-1, None)


def predict_state(
    state: FilterState,
    elapsed_s: FloatArray,
    mobility: FloatArray,
    diversity_order: FloatArray,
    top_speed_m_s: float,
    prior_gain_variance: float,
) -> FilterState:
    """The prediction step over `elapsed_s`. Array arguments are (tag_count,).

    Tags follow the motion model for the fraction `mobility` of the time. At a mobility of 0 they keep their mean, and
    their covariance is inflated at a rate proportional to `diversity_order`. The floor probabilities and the gain's
    variance relax towards their priors.
    """
    mean = state.modes.mean.copy()
    mean[..., 2:] *= (mobility > 0)[:, None, None]
    modes = predict_modes(replace(state.modes, mean=mean), elapsed_s * mobility, top_speed_m_s)
    inflation = -np.expm1(-elapsed_s * (mobility == 0) * diversity_order / FILTER.settling_time_constant_s)
    is_diffuse = modes.covariance[..., 0, 0] > FILTER.jump_scale_m**2
    modes.covariance[..., :2, :2] *= (1 + inflation[:, None] * ~is_diffuse)[..., None, None]

    gain_relaxation = -np.expm1(-elapsed_s / FILTER.gain_time_constant_s)
    gain_variance = state.gain_variance + gain_relaxation * (prior_gain_variance - state.gain_variance)
    floors = relax_floor_probabilities(state.floor_probabilities, elapsed_s)
    jump_probability = np.maximum(state.jump_probability, (1 - mobility) * FILTER.stationary_jump_probability)
    return FilterState(modes, jump_probability, floors, state.gain_db, gain_variance)


def relax_floor_probabilities(probabilities: FloatArray, elapsed_s: FloatArray) -> FloatArray:
    """Apply the symmetric Markov transition between floors over `elapsed_s` to `probabilities` (tag, floor)."""
    relaxation = -np.expm1(-elapsed_s / FILTER.floor_time_constant_s)[:, None]
    relaxed: FloatArray = probabilities + relaxation * (probabilities.mean(axis=1, keepdims=True) - probabilities)
    return relaxed


def build_position_prior(prediction: FilterState, cell_size_m: FloatArray) -> GaussianMixture:
    """Return the prior over (x, y): a component for each mode, and a last, flat one for a jump.

    The modes are widened so that cells of side `cell_size_m` (tag_count,) resolve them.
    """
    modes, jump_probability = prediction.modes, prediction.jump_probability[:, None]
    mean, covariance = modes.mean[..., :2], modes.covariance[..., :2, :2]
    flat_covariance = np.broadcast_to(FLAT_PRIOR_SCALE_M**2 * np.eye(2), covariance[:, :1].shape)
    jump_weight = jump_probability * (FLAT_PRIOR_SCALE_M / FILTER.jump_scale_m) ** 2
    return GaussianMixture(
        np.hstack([modes.weight * (1 - jump_probability) + MIN_MODE_WEIGHT, jump_weight]),
        np.hstack([mean, mean[:, :1]]),
        np.hstack([covariance + (cell_size_m[:, None, None, None] / 2) ** 2 * np.eye(2), flat_covariance]),
    )


def update_state(
    prediction: FilterState,
    position_prior: GaussianMixture,
    grid_posterior: GridPosterior,
    uses_site_gain_prior: BoolArray,
    top_speed_m_s: float,
) -> FilterState:
    """The update step: condition `prediction` on `grid_posterior`, the product of `position_prior` and the likelihood.

    The jump component starts a new track, which is merged into each mode in proportion to its posterior weight.
    """
    continued = update_modes(
        prediction.modes,
        position_prior.select_components(_MODE_COMPONENTS),
        grid_posterior.position.select_components(_MODE_COMPONENTS),
    )
    restarted = initialize_modes(grid_posterior.position.select_components(_JUMP_COMPONENT), top_speed_m_s)
    hypotheses = GaussianMixture(
        np.stack([continued.weight, restarted.weight], axis=2),
        np.stack([continued.mean, restarted.mean], axis=2),
        np.stack([continued.covariance, restarted.covariance], axis=2),
    )
    return FilterState(
        hypotheses.merge_components(),
        np.full(len(prediction), FILTER.jump_probability),
        grid_posterior.floor_probabilities,
        *_update_gain(prediction, grid_posterior, uses_site_gain_prior),
    )


def _update_gain(
    prediction: FilterState, grid_posterior: GridPosterior, uses_site_gain_prior: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the gain's mean and variance after a damped Kalman update.

    A correction that is larger than the update predicts inflates the variance, so that a changed gain is followed.
    Tags with `uses_site_gain_prior` take the grid posterior's gain instead.
    """
    correction = grid_posterior.gain_db - prediction.gain_db
    variance_reduction = prediction.gain_variance - 1 / grid_posterior.gain_precision
    variance_change = np.maximum(correction**2 - variance_reduction, 0) - variance_reduction
    tracked_gain_db = prediction.gain_db + FILTER.gain_learning_rate * correction
    tracked_variance = prediction.gain_variance + FILTER.gain_learning_rate * variance_change
    uses_site_gain_prior = uses_site_gain_prior & (prediction.jump_probability < 1)
    stationary_variance = FILTER.stationary_gain_variance_factor / grid_posterior.gain_precision
    return (
        np.where(uses_site_gain_prior, grid_posterior.gain_db, tracked_gain_db),
        np.where(uses_site_gain_prior, stationary_variance, tracked_variance),
    )
