"""The paper's own recovery method, kept as the reference: a relevance vector machine (RVM).

Each power has the prior s_i ~ N(0, 1 / lambda_i). The method alternates between the Gaussian posterior of s
(equation 8) and MacKay's fixed-point updates of lambda and the noise variance (10; 14 and 15 for several snapshots).
"""

from dataclasses import dataclass

import numpy as np

from motefix.solvers.bcs.sparse_solution import SparseSolution
from motefix_calibration.arrays import FloatArray


@dataclass(frozen=True)
class RvmParameters:
    """Numerical limits of the iteration, which the paper does not state."""

    max_iterations: int = 1000
    relative_tolerance: float = 1e-4
    """Convergence: the largest change of a power, relative to the largest power."""
    pruning_ratio: float = 1e-8
    """A cell is removed when its prior variance falls below this fraction of the largest."""
    initial_noise_fraction: float = 0.1
    """Initial noise variance, as a fraction of the mean squared measurement."""
    min_noise_variance: float = 1e-10
    """Keeps the measurement covariance invertible on noise-free input."""


PARAMETERS = RvmParameters()


def fit_relevance_vector_machine(theta: FloatArray, y: FloatArray) -> SparseSolution:
    """Recover sparse powers by type-II maximum likelihood.

    `theta` has shape (sensor_count, cell_count) and `y` (sensor_count, snapshot_count). Both have peak magnitude 1.
    """
    sensor_count, snapshot_count = y.shape
    cells = np.flatnonzero(theta.any(axis=0))
    prior_variances = np.full(len(cells), np.sum(y**2) / snapshot_count / np.sum(theta**2))  # 1 / lambda
    noise_variance = PARAMETERS.initial_noise_fraction * float(np.mean(y**2))
    previous_powers = np.zeros(theta.shape[1])
    for _ in range(PARAMETERS.max_iterations):
        is_relevant = prior_variances > PARAMETERS.pruning_ratio * prior_variances.max()
        cells, prior_variances = cells[is_relevant], prior_variances[is_relevant]
        if not len(cells):
            return SparseSolution.from_noise(y)

        # Equation 8 by the Woodbury identity, which solves an M x M system instead of an N x N one.
        columns = theta[:, cells]
        measurement_covariance = noise_variance * np.eye(sensor_count) + (columns * prior_variances) @ columns.T
        gain = np.linalg.solve(measurement_covariance, columns) * prior_variances
        posterior_means = gain.T @ y
        gamma = np.clip(np.einsum("mn,mn->n", gain, columns), 1e-12, 1)  # 1 - lambda_i Sigma_ii
        powers = posterior_means.mean(axis=1)
        power_variances = prior_variances * (1 - gamma) / snapshot_count
        if np.abs(powers - previous_powers[cells]).max() <= PARAMETERS.relative_tolerance * np.abs(powers).max():
            break

        previous_powers[cells] = powers
        prior_variances = np.mean(posterior_means**2, axis=1) / gamma
        degrees_of_freedom = max(sensor_count - gamma.sum(), 1e-6) * snapshot_count
        residual_energy = np.sum((y - columns @ posterior_means) ** 2)
        noise_variance = max(float(residual_energy / degrees_of_freedom), PARAMETERS.min_noise_variance)
    return SparseSolution(cells, powers, power_variances, noise_variance)
