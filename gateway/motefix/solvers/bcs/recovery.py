"""Sparse recovery of targets from one or several snapshots of y = theta s + n: validation, scaling and thresholding."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from motefix.errors import MotefixError
from motefix.solvers.bcs.relevance_vector import fit_relevance_vector_machine
from motefix.solvers.bcs.support_search import search_support
from motefix_calibration.arrays import FloatArray, IntArray

type RecoveryMethod = Literal["search", "paper"]
RECOVERY_METHODS = get_args(RecoveryMethod.__value__)


@dataclass(frozen=True)
class Recovery:
    """The recovered targets, in descending order of power."""

    cells: IntArray
    """Column indices of theta."""
    powers: FloatArray
    error_bars: FloatArray
    """Posterior standard deviation of each power."""
    noise_variance: float
    """Variance of one measurement in one snapshot."""


def recover(
    theta: ArrayLike, y: ArrayLike, method: RecoveryMethod = "search", *, at_least_one: bool = False
) -> Recovery:
    """Estimate the number, cells and powers of the targets by Bayesian compressive sensing.

    Args:
        theta: Shape (M, N): the linear gain from each of N cells to each of M sensors.
        y: Shape (M,), or (M, W) for W snapshots: the received powers.
        method: "search" finds the most probable set of positive powers. "paper" is the published relevance vector
            machine, which is far slower and keeps many weak cells: follow it with `energy_threshold`.
        at_least_one: Assume that a target exists, as the paper does. Otherwise the search returns no target when
            noise explains `y`.
    """
    if method not in RECOVERY_METHODS:
        raise MotefixError(f"method must be one of {', '.join(RECOVERY_METHODS)}, not {method!r}")
    matrix, snapshots = validate_finite_array("theta", theta), validate_finite_array("y", y)
    if matrix.ndim != 2 or snapshots.ndim not in (1, 2) or len(snapshots) != len(matrix):
        raise MotefixError(f"theta must be M x N and y must be M or M x W, not {matrix.shape} and {snapshots.shape}")
    peak_gain, peak_measurement = max(matrix.max(), -matrix.min()), np.abs(snapshots).max()
    if not (peak_gain and peak_measurement):
        return Recovery(np.zeros(0, int), np.zeros(0), np.zeros(0), float(np.mean(snapshots**2)))

    normalized_theta = matrix / peak_gain
    normalized_y = snapshots.reshape(len(matrix), -1) / peak_measurement
    if method == "search":
        solution = search_support(normalized_theta, normalized_y, at_least_one)
    else:
        solution = fit_relevance_vector_machine(normalized_theta, normalized_y)
    order, power_scale = np.argsort(-np.abs(solution.powers)), peak_measurement / peak_gain
    return Recovery(
        cells=solution.cells[order],
        powers=power_scale * solution.powers[order],
        error_bars=power_scale * np.sqrt(solution.power_variances[order]),
        noise_variance=float(solution.noise_variance * peak_measurement**2),
    )


def energy_threshold(found: Recovery, share: float = 0.99) -> Recovery:
    """Keep the fewest targets of `found` that hold the fraction `share` of the sum of squared powers (Algorithm 2)."""
    if not 0 < share <= 1:
        raise MotefixError(f"share must be above 0 and at most 1, not {share}")
    if not len(found.cells):
        return found
    cumulative_energy = np.cumsum((found.powers / found.powers[0]) ** 2)
    kept = slice(np.searchsorted(cumulative_energy, share * cumulative_energy[-1]) + 1)
    return Recovery(found.cells[kept], found.powers[kept], found.error_bars[kept], found.noise_variance)


def validate_finite_array(name: str, values: ArrayLike) -> FloatArray:
    """Convert `values` to a non-empty float array, or raise an error with `name` and the first non-finite index."""
    try:
        array = np.asarray(values).astype(float, casting="same_kind", copy=False)
    except TypeError, ValueError:
        raise MotefixError(f"{name} must be a rectangular array of real numbers") from None
    if not array.size:
        raise MotefixError(f"{name} is empty")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise MotefixError(f"{name}{index} is {array[tuple(index)]}; every value must be finite")
    return array
