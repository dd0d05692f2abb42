"""The motion model: interacting multiple models (IMM; Blom and Bar-Shalom, 1988) over (x, y, vx, vy).

In mode j, each axis's velocity is an Ornstein-Uhlenbeck process with time constant τ and variance qⱼ:

    dx = v dt,    dv = -(v / τ) dt + √(2 qⱼ / τ) dW

Mixtures have one component for each mode.
"""

import numpy as np

from motefix.solvers.radiomap.gaussians import GaussianMixture, invert_symmetric_2x2
from motefix.solvers.radiomap.parameters import MOTION
from motefix_calibration.arrays import FloatArray

_KRONECKER_BASIS = np.kron(np.eye(4).reshape(4, 2, 2), np.eye(2)).reshape(4, 16)


def predict_modes(modes: GaussianMixture, elapsed_s: FloatArray, top_speed_m_s: float) -> GaussianMixture:
    """IMM prediction: mix the modes by their transition probabilities, then propagate each over `elapsed_s`."""
    joint_weight = compute_mode_transitions(elapsed_s) * modes.weight[:, None]
    mixed = GaussianMixture(joint_weight, modes.mean[:, None], modes.covariance[:, None]).merge_components()
    transition, process_noise = discretize_motion(elapsed_s, top_speed_m_s)
    covariance = transition @ mixed.covariance @ transition.mT + process_noise
    return GaussianMixture(mixed.weight, np.matvec(transition, mixed.mean), covariance)


def compute_mode_transitions(elapsed_s: FloatArray) -> FloatArray:
    """Return the symmetric Markov transition matrices (tag_count, mode_count, mode_count) over `elapsed_s`."""
    persistence = np.exp(-elapsed_s / MOTION.mode_time_constant_s)[:, None, None]
    transitions: FloatArray = persistence * np.eye(MOTION.mode_count) + (1 - persistence) / MOTION.mode_count
    return transitions


def discretize_motion(elapsed_s: FloatArray, top_speed_m_s: float) -> tuple[FloatArray, FloatArray]:
    """Return the exact transition matrix (tag_count, 1, 4, 4) and process noise (tag_count, mode_count, 4, 4)."""
    time_constant_s = MOTION.velocity_time_constant_s
    decay = -np.expm1(-elapsed_s / time_constant_s)
    displacement_s, cross_noise = time_constant_s * decay, time_constant_s * decay**2
    position_noise = np.maximum(2 * time_constant_s * (elapsed_s - displacement_s) - time_constant_s * cross_noise, 0)
    transition = _expand_to_both_axes(np.ones_like(decay), displacement_s, np.zeros_like(decay), 1 - decay)
    unit_noise = _expand_to_both_axes(position_noise, cross_noise, cross_noise, decay * (2 - decay))
    return transition, unit_noise * _compute_velocity_variances(top_speed_m_s)


def update_modes(modes: GaussianMixture, prior: GaussianMixture, posterior: GaussianMixture) -> GaussianMixture:
    """Condition `modes` on a change of their position marginals from `prior` to `posterior`.

    The velocity follows by linear regression on the position, as in a Kalman update.
    """
    prior_precision, _ = invert_symmetric_2x2(prior.covariance)
    kalman_gain = modes.covariance[..., :2] @ prior_precision
    mean = modes.mean + np.matvec(kalman_gain, posterior.mean - prior.mean)
    covariance = modes.covariance + kalman_gain @ (posterior.covariance - prior.covariance) @ kalman_gain.mT
    return GaussianMixture(posterior.weight, mean, covariance)


def initialize_modes(position: GaussianMixture, top_speed_m_s: float) -> GaussianMixture:
    """Start tracks at `position`, which has one component, with equal mode weights and zero mean velocity."""
    shape = len(position), MOTION.mode_count
    mean, covariance = np.zeros((*shape, 4)), np.zeros((*shape, 4, 4))
    mean[..., :2], covariance[..., :2, :2] = position.mean, position.covariance
    covariance[..., 2:, 2:] = np.eye(2) * _compute_velocity_variances(top_speed_m_s)
    return GaussianMixture(np.repeat(position.weight / MOTION.mode_count, MOTION.mode_count, axis=1), mean, covariance)


def _compute_velocity_variances(top_speed_m_s: float) -> FloatArray:
    """Return each mode's variance of the velocity along one axis, (mode_count, 1, 1), in (m/s)²."""
    variances: FloatArray = (top_speed_m_s * np.reshape(MOTION.mode_speed_fractions, (-1, 1, 1))) ** 2 / 2
    return variances


def _expand_to_both_axes(*entries: FloatArray) -> FloatArray:
    """Return M ⊗ I₂, of shape (tag_count, 1, 4, 4), from the four row-major `entries` of one axis's 2 x 2 matrix M."""
    matrices: FloatArray = (np.stack(entries, axis=1) @ _KRONECKER_BASIS).reshape(-1, 1, 4, 4)
    return matrices
