"""Maximum a posteriori support of s in y = theta s + n, by tabu search with add, swap and drop moves.

The paper's prior gives each cell its own variance, so extra cells are not penalized and noise is fitted with many. Here
a support S of K cells among N, with least-squares powers s > 0 and residual energy R over M sensors, has the score

    log p(S | y) = log Gamma((M - K) / 2) - (M - K) / 2 log(pi R) - log det(theta_S' theta_S) / 2
                   - log C(N, K) + sum_k log p(s_k) + constant

The powers and the noise variance are integrated out by Laplace's method. p(s_k) is Student's t in log s_k, centred on
the mean log power, so that targets probably lie within a few dB of each other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import exp, lgamma, log, log1p, pi
from typing import NamedTuple

import numpy as np

from motefix.solvers.bcs.sparse_solution import SparseSolution
from motefix_calibration.arrays import FloatArray

type Support = tuple[int, ...]


@dataclass(frozen=True)
class SearchParameters:
    """Priors and search limits, chosen on the paper's simulation (benchmarks/bcs_paper.py)."""

    log_power_scale: float = 0.5
    """Scale of the Student-t prior on the natural logarithm of each power."""
    log_power_degrees_of_freedom: int = 4
    detection_threshold: float = 6.0
    """Log Bayes factor needed to report any target. Noise alone reaches it in under 1% of trials."""
    scored_swap_count: int = 2
    """Number of swap moves, best approximate cost first, that are scored exactly in each step."""
    pruning_threshold: float = 10.0
    """A move whose log-likelihood is this far below the best move's is not scored: priors seldom differ more."""
    max_non_improving_steps: int = 3
    """Steps taken past the best support. A further target may improve the score only after a swap."""
    max_score_loss: float = 6.0
    """The search also ends when its log posterior falls this far below the best."""
    relative_residual_floor: float = 1e-12
    """Fraction of the signal energy that is added to each residual, so that an exact fit has a finite score."""


PARAMETERS = SearchParameters()


class _Move(NamedTuple):
    """A neighbouring support, with the determinant that the rank-one updates give."""

    cells: Support
    log_gram_determinant: float


class _SupportFit(NamedTuple):
    """The least-squares fit on one support."""

    cells: Support
    powers: FloatArray
    inverse_gram: FloatArray
    log_gram_determinant: float
    mean_log_power: float
    residual_energy: float
    log_posterior: float


def search_support(theta: FloatArray, y: FloatArray, at_least_one: bool) -> SparseSolution:
    """Find the most probable support for the mean snapshot by tabu search, with its least-squares powers.

    `theta` has shape (sensor_count, cell_count) and `y` (sensor_count, snapshot_count). Both have peak magnitude 1.
    `at_least_one` disables the detection threshold.
    """
    sensor_count, snapshot_count = y.shape
    mean_snapshot = y.mean(axis=1)
    if not mean_snapshot.any():
        return SparseSolution.from_noise(y)
    detection_threshold = -np.inf if at_least_one else PARAMETERS.detection_threshold
    best = _SupportSearch(theta, mean_snapshot).find_best_support(detection_threshold)
    mean_noise_variance = best.residual_energy / (sensor_count - len(best.cells))
    return SparseSolution(
        cells=np.array(best.cells, int),
        powers=best.powers,
        power_variances=mean_noise_variance * best.inverse_gram.diagonal(),
        noise_variance=mean_noise_variance * snapshot_count,
    )


def _compute_power_penalty[T: (float, FloatArray)](log_power_offset: T, log_one_plus: Callable[[T], T]) -> T:
    """Evaluate the negative log Student-t prior, up to a constant, of a log power relative to the mean one."""
    degrees_of_freedom = PARAMETERS.log_power_degrees_of_freedom
    square = log_power_offset * log_power_offset * (1 / (degrees_of_freedom * PARAMETERS.log_power_scale**2))
    return (degrees_of_freedom + 1) / 2 * log_one_plus(square)


def _remove_index(cells: Support, index: int) -> Support:
    return cells[:index] + cells[index + 1 :]


class _SupportSearch:
    """The search for one `theta` of shape (sensor_count, cell_count) and one `y` of shape (sensor_count,).

    Supports are small, so quantities with one value for each target are Python floats, which are faster than arrays.
    """

    def __init__(self, theta: FloatArray, y: FloatArray) -> None:
        self._theta, self._y = theta, y
        self._residual_floor = PARAMETERS.relative_residual_floor * float(y @ y)
        self._column_energies = np.einsum("mn,mn->n", theta, theta)
        self._min_orthogonal_energies = 1e-9 * self._column_energies + np.finfo(float).tiny
        self._correlations = y @ theta
        self._get_gram_row = cache(lambda cell: theta[:, cell].copy().dot(theta))

    def find_best_support(self, detection_threshold: float) -> _SupportFit:
        """Run the tabu search. Return the empty support unless another beats it by `detection_threshold` nats."""
        best = current = empty = self._fit_support((), 0.0)
        visited = {current.cells}
        non_improving_steps = 0
        while non_improving_steps < PARAMETERS.max_non_improving_steps:
            fits = (self._fit_support(*move) for move in self._propose_moves(current) if move.cells not in visited)
            neighbours = [fit for fit in fits if fit.cells not in visited]
            if not neighbours:
                break
            current = max(neighbours, key=lambda fit: fit.log_posterior)
            visited.add(current.cells)
            if best is empty or current.log_posterior > best.log_posterior + 1e-6:
                best, non_improving_steps = current, 0
            elif current.log_posterior < best.log_posterior - PARAMETERS.max_score_loss:
                break
            else:
                non_improving_steps += 1
        return best if best.log_posterior > empty.log_posterior + detection_threshold else empty

    def _fit_support(self, cells: Support, log_gram_determinant: float) -> _SupportFit:
        """Fit `cells` by least squares, removing those with non-positive power, and compute the log posterior."""
        sensor_count, cell_count = self._theta.shape
        target_count = len(cells)
        columns = self._theta.take(cells, 1) if cells else self._theta[:, :0]
        inverse_gram = np.linalg.inv(columns.T.dot(columns))
        powers = inverse_gram.dot(self._y.dot(columns))
        power_values, variance_factors = powers.tolist(), inverse_gram.diagonal().tolist()
        if cells and min(power_values) <= 0:
            index = int(powers.argmin())
            return self._fit_support(_remove_index(cells, index), log_gram_determinant + log(variance_factors[index]))

        residual = self._y - columns.dot(powers)
        residual_energy = float(residual.dot(residual))
        floored_energy = residual_energy + self._residual_floor
        degrees_of_freedom = sensor_count - target_count
        log_posterior = lgamma(degrees_of_freedom / 2) - degrees_of_freedom / 2 * log(pi * floored_energy)
        log_posterior += lgamma(target_count + 1) + lgamma(cell_count - target_count + 1) - log_gram_determinant / 2
        mean_log_power = sum(map(log, power_values)) / max(target_count, 1)
        for power, variance_factor in zip(power_values, variance_factors, strict=True):
            # The prior's 1 / s factor uses the posterior RMS power; at the point estimate it is unbounded near 0.
            second_moment = power * power + floored_energy / degrees_of_freedom * variance_factor
            log_posterior -= log(second_moment) / 2 + _compute_power_penalty(log(power) - mean_log_power, log1p)
        return _SupportFit(
            cells, powers, inverse_gram, log_gram_determinant, mean_log_power, residual_energy, log_posterior
        )

    def _propose_moves(self, fit: _SupportFit) -> list[_Move]:
        """List the neighbouring supports with the best approximate score: one addition, a few swaps and one drop.

        In the arrays and lists below, row k is for the support without its cell k, and the last for the whole support.
        """
        target_count, sensor_count = len(fit.cells), len(self._y)
        powers, variance_factors = fit.powers.tolist(), fit.inverse_gram.diagonal().tolist()
        removal_energies = [power * power / factor for power, factor in zip(powers, variance_factors, strict=True)]
        base_energies = np.array([*removal_energies, 0.0]) + fit.residual_energy
        correlations, orthogonal_energies = self._project_columns(fit)
        new_powers = correlations / orthogonal_energies
        explained_energies = new_powers * np.abs(correlations)  # negative where the power would be
        if target_count + 2 > sensor_count:  # an addition would leave no degree of freedom for the noise
            explained_energies[-1] = 0

        min_energy = min(fit.residual_energy, *(base_energies - explained_energies.max(axis=1)).tolist())
        max_energy = (max(min_energy, 0) + self._residual_floor) * exp(2 * PARAMETERS.pruning_threshold / sensor_count)
        is_candidate = explained_energies > np.maximum(base_energies - max_energy, 0)[:, None]
        candidates = is_candidate.ravel().nonzero()[0]
        rows = candidates // len(self._column_energies)
        explained = explained_energies.take(candidates)
        remaining = np.maximum(base_energies.take(rows) - explained, 0) + self._residual_floor
        costs = (sensor_count - target_count) / 2 * np.log(remaining) + np.log(explained + remaining / sensor_count) / 2
        if target_count:
            penalties = _compute_power_penalty(np.log(new_powers.take(candidates)) - fit.mean_log_power, np.log1p)
            costs += penalties if target_count > 1 else penalties * rows  # a sole target is its own mean

        swaps, moves = [], []
        for row, (start, end) in enumerate(pairwise(rows.searchsorted(np.arange(target_count + 2)).tolist())):
            if start == end:
                continue
            best = start + costs[start:end].argmin()
            cell = int(candidates[best]) % len(self._column_energies)
            cells = tuple(sorted((*_remove_index(fit.cells, row), cell)))
            log_determinant = fit.log_gram_determinant + log(orthogonal_energies[row, cell])
            if row == target_count:
                moves.append(_Move(cells, log_determinant))
                continue
            log_power, log_factor = log(powers[row]), log(variance_factors[row])
            removal_cost = log_factor / 2 - log_power - _compute_power_penalty(log_power - fit.mean_log_power, log1p)
            swaps.append((costs[best] + removal_cost, cells, log_determinant + log_factor))
        moves += [_Move(*swap[1:]) for swap in sorted(swaps)[: PARAMETERS.scored_swap_count]]
        if target_count and fit.residual_energy + min(removal_energies) <= max_energy:
            row = removal_energies.index(min(removal_energies))
            moves.append(_Move(_remove_index(fit.cells, row), fit.log_gram_determinant + log(variance_factors[row])))
        return moves

    def _project_columns(self, fit: _SupportFit) -> tuple[FloatArray, FloatArray]:
        """Compute each column's correlation with the residual, and its energy orthogonal to the support.

        Both have shape (target_count + 1, cell_count), with rows as in `_propose_moves`, and come from rank-one
        downdates. The energy is infinite for a column in the span of the support, which excludes it from all moves.
        """
        target_count, cell_count = len(fit.cells), len(self._column_energies)
        gram_rows = np.array([self._get_gram_row(cell) for cell in fit.cells]).reshape(target_count, cell_count)
        coefficients = fit.inverse_gram.dot(gram_rows)
        correlations, orthogonal_energies = np.empty((2, target_count + 1, cell_count))
        correlations[-1] = self._correlations - fit.powers.dot(gram_rows)
        energies = self._column_energies - np.einsum("kn,kn->n", gram_rows, coefficients)
        energies[energies <= self._min_orthogonal_energies] = np.inf
        orthogonal_energies[-1] = energies
        scaled_coefficients = coefficients * (1 / fit.inverse_gram.diagonal())[:, None]
        np.add(scaled_coefficients * fit.powers[:, None], correlations[-1], out=correlations[:-1])
        np.add(scaled_coefficients * coefficients, energies, out=orthogonal_energies[:-1])
        return correlations, orthogonal_energies
