"""Adaptive sensor placement (AIBCSL and MT-AIBCSL, Algorithm 1): add sensors until the error bars converge.

With d the posterior variances of the recovered powers, the stopping statistics (equation 20) are

    xi1 = |change of var(d) / mean(d) since the previous round|,    xi2 = var(d)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from motefix.errors import MotefixError
from motefix.solvers.bcs.recovery import Recovery, RecoveryMethod, energy_threshold, recover, validate_finite_array
from motefix_calibration.arrays import FloatArray, IntArray

type StoppingCondition = Literal["both", "xi1", "xi2", "either"]
STOPPING_CONDITIONS: frozendict[str, Callable[[bool, bool], bool]] = frozendict(
    both=lambda xi1_converged, xi2_converged: xi1_converged and xi2_converged,
    xi1=lambda xi1_converged, _: xi1_converged,
    xi2=lambda _, xi2_converged: xi2_converged,
    either=lambda xi1_converged, xi2_converged: xi1_converged or xi2_converged,
)


@dataclass(frozen=True)
class ConfirmationParameters:
    """Log-likelihood ratios, in nats, that decide whether a result is ambiguous. Chosen on the paper's simulation."""

    min_cell_margin: float = 7.0
    """Margin by which a target's cell must beat every other cell."""
    extra_target_threshold: float = 4.0
    """Gain from one more target that justifies a sensor. It is below the detection threshold of the search."""


PARAMETERS = ConfirmationParameters()


@dataclass(frozen=True)
class AdaptiveRound:
    """The result and the stopping statistics of one round."""

    sensor_count: int
    found: Recovery
    xi1: float
    """Infinite in the first round."""
    xi2: float


@dataclass(frozen=True)
class AdaptiveResult:
    """The outcome of `localize_adaptively`."""

    found: Recovery
    """The targets of the last round."""
    sensors: IntArray
    """The measured cells, in order of measurement."""
    rounds: tuple[AdaptiveRound, ...]
    converged: bool


def localize_adaptively(
    psi: ArrayLike,
    measure: Callable[[IntArray], ArrayLike],
    initial: int | ArrayLike,
    *,
    condition: StoppingCondition = "both",
    thresholds: tuple[float, float] = (5e-3, 5e-3),
    confirm: bool = True,
    max_rounds: int = 50,
    share: float = 0.99,
    method: RecoveryMethod = "search",
    rng: np.random.Generator | int | None = None,
) -> AdaptiveResult:
    """Alternate between `recover` and adding one sensor for each recovered target, until convergence (AIBCSL).

    Args:
        psi: Shape (N, N): the gain between all cells, as from `Grid.attenuation`.
        measure: Takes cells that have no sensor yet. Returns a value for each, or a row of W snapshots (MT-AIBCSL).
        initial: The cells of the first sensors, or the number to draw at random.
        condition: Which of xi1 and xi2 must be below their `thresholds` (equation 21).
        confirm: Also continue while another cell fits a target nearly as well, and measure where the two hypotheses
            differ most. This is not in the paper, whose error bars on powers cannot reveal a wrong cell.
        share: Passed to `energy_threshold`.
    """
    matrix = validate_finite_array("psi", psi)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        raise MotefixError(f"psi must be N x N, not {matrix.shape}")
    if condition not in STOPPING_CONDITIONS:
        raise MotefixError(f"condition must be one of {', '.join(STOPPING_CONDITIONS)}, not {condition!r}")
    if max_rounds < 1:
        raise MotefixError(f"max_rounds must be at least 1, not {max_rounds}")

    shuffled_cells = np.random.default_rng(rng).permutation(len(matrix))
    new_sensors = _select_initial_sensors(initial, shuffled_cells)
    sensors, previous_dispersion, converged = new_sensors[:0], np.inf, False
    measurements: list[FloatArray] = []
    rounds: list[AdaptiveRound] = []
    while len(new_sensors) and len(rounds) < max_rounds and not converged:
        measurements.append(np.atleast_1d(validate_finite_array("the result of measure", measure(new_sensors))))
        expected_shape = (len(new_sensors), *measurements[0].shape[1:])
        if measurements[-1].shape != expected_shape:
            raise MotefixError(f"the result of measure has shape {measurements[-1].shape}, not {expected_shape}")
        sensors = np.append(sensors, new_sensors)
        y = np.concatenate(measurements)
        recovery = recover(matrix[sensors], y, method)
        found = energy_threshold(recovery, share)

        variances = found.error_bars**2 if found.error_bars.any() else np.zeros(1)
        dispersion = float(variances.var() / variances.mean()) if variances.any() else 0.0
        xi1, xi2 = abs(dispersion - previous_dispersion), float(variances.var())
        previous_dispersion = dispersion
        rounds.append(AdaptiveRound(len(sensors), found, xi1, xi2))

        confirming_cells = _select_confirming_cells(matrix, sensors, y.reshape(len(y), -1), recovery) if confirm else []
        converged = not confirming_cells and STOPPING_CONDITIONS[condition](xi1 < thresholds[0], xi2 < thresholds[1])
        ranked_cells = np.array([*dict.fromkeys([*found.cells, *confirming_cells, *shuffled_cells])])
        new_sensors = ranked_cells[~np.isin(ranked_cells, sensors)][: max(len(found.cells), 1)]
    return AdaptiveResult(rounds[-1].found, sensors, tuple(rounds), converged)


def _select_confirming_cells(psi: FloatArray, sensors: IntArray, y: FloatArray, recovery: Recovery) -> list[int]:
    """Select, for each alternative to `recovery` that is nearly as likely, the free cell that best tells them apart.

    The alternatives are a target in another cell, and one more target. `y` has shape (sensor_count, snapshot_count).
    """
    theta = psi[sensors]
    energy_per_nat = 2 * recovery.noise_variance / y.shape[1]
    residual = y.mean(axis=1) - theta[:, recovery.cells] @ recovery.powers
    # Row k is the residual without target k, and the last row is the residual with all targets.
    residuals = np.vstack([residual + (theta[:, recovery.cells] * recovery.powers).T, residual])
    correlations = np.maximum(residuals @ theta, 0)
    powers = correlations / np.maximum(np.sum(theta**2, axis=0), np.finfo(float).tiny)
    explained_energies = correlations * powers

    contrasts = []
    for row, cell in enumerate(recovery.cells):
        target_energy = explained_energies[row, cell]
        explained_energies[row, cell] = 0
        runner_up = explained_energies[row].argmax()
        if target_energy - explained_energies[row, runner_up] < PARAMETERS.min_cell_margin * energy_per_nat:
            contrasts.append(np.abs(psi[:, cell] * recovery.powers[row] - psi[:, runner_up] * powers[row, runner_up]))
    extra_cell = explained_energies[-1].argmax()
    is_plausible = explained_energies[-1, extra_cell] > PARAMETERS.extra_target_threshold * energy_per_nat
    if is_plausible and extra_cell not in sensors:
        contrasts.append(psi[:, extra_cell] + (np.arange(len(psi)) == extra_cell))
    free_cells = np.setdiff1d(np.arange(len(psi)), sensors)
    return [int(free_cells[contrast[free_cells].argmax()]) for contrast in contrasts if len(free_cells)]


def _select_initial_sensors(initial: int | ArrayLike, shuffled_cells: IntArray) -> IntArray:
    """Validate `initial`, and return its cells or that many of `shuffled_cells`."""
    values, cell_count = np.asarray(initial), len(shuffled_cells)
    if values.dtype.kind in "iu":
        if values.ndim == 0 and 1 <= values <= cell_count:
            return shuffled_cells[: int(values)]
        if values.ndim == 1 and 0 < len(np.intersect1d(values, shuffled_cells)) == len(values):
            return values.astype(int)
    raise MotefixError(f"initial must be a sensor count from 1 to {cell_count}, or distinct cells under {cell_count}")
