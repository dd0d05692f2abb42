"""Numerical routines that SciPy also provides, and faster forms of some of NumPy's.

Importing `scipy.special` or `scipy.linalg` would add about half to the run time of `motefix locate` on a small file,
and would not make the computation faster. benchmarks/calibration.py measures both.
"""

import math
from functools import cached_property

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray

MIN_BLOCK_SIZE = 32
"""Below this, `invert_positive_definite` calls LAPACK directly."""
TRIANGULAR_BLOCK_SIZE = 48
MAX_COUNTING_RANGE_RATIO = 8
"""`index_groups` counts the keys if their range is at most this many times their number, and otherwise sorts them."""

_BITS_PER_NEPER = 2**23 / math.log(2)
_BITS_OF_ONE = (127 - 0.043) * 2**23
"""The bits of a float32, read as an integer, are linear in its logarithm at each power of two, and up to 0.086 of an
octave too low in between. This is the value for 1.0, lowered by half of that."""


def approximate_ndtr(z: FloatArray) -> FloatArray:
    """Approximate the standard normal CDF, with a relative error of about 2%. Clip a float32 `z` to ±12 for speed.

    The tail is an algebraic approximation of Mills' ratio, exact at 0 and, as 1.657 + sqrt(0.722) = sqrt(2 pi), in
    the limit.
    """
    squares = z * z
    tail = np.exp(-0.5 * squares) / (1.657 * np.abs(z) + np.sqrt(0.722 * squares + 4))
    cdf: FloatArray = np.abs((z > 0) - tail)
    return cdf


def approximate_exp(values: FloatArray) -> FloatArray:
    """Approximate exp of float32 `values` between -87 and 88 to within 3%, by Schraudolph's method. Overwrites them.

    It takes a fifth of the time of `np.exp`, and suits the weights of many cells, whose errors average out.
    """
    values *= _BITS_PER_NEPER
    values += _BITS_OF_ONE
    return values.astype(np.int32).view(np.float32)


def approximate_log(values: FloatArray) -> FloatArray:
    """Approximate ln of positive float32 `values` to within 0.03, as the inverse of `approximate_exp`."""
    logarithms = values.view(np.int32).astype(np.float32)
    logarithms -= _BITS_OF_ONE
    logarithms *= 1 / _BITS_PER_NEPER
    return logarithms


def index_groups(keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return `np.unique(keys, return_inverse=True)` for one-dimensional `keys`, in linear time if they are dense."""
    if not len(keys) or int(keys.max()) - (least := int(keys.min())) > MAX_COUNTING_RANGE_RATIO * len(keys):
        return np.unique(keys, return_inverse=True)
    offsets = keys - least
    group_indices = np.bincount(offsets)
    distinct_offsets = np.flatnonzero(group_indices > 0)
    group_indices[distinct_offsets] = np.arange(len(distinct_offsets))
    return distinct_offsets + least, group_indices.take(offsets)


def compute_log10(values: FloatArray) -> FloatArray:
    """Return `np.log10(values)` through `np.log`, which is vectorized on more processors."""
    return np.log(values) * math.log10(math.e)


def compute_inverse_mills_ratio(z: FloatArray) -> FloatArray:
    """Return pdf(z) / cdf(z) of the standard normal distribution, which is -E[Z | Z < z]."""
    ratio: FloatArray = np.exp(-(z**2) / 2) / (math.sqrt(math.tau) * approximate_ndtr(z))
    return ratio


def compute_truncation_moments(z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return -E[Z | Z < z] and 1 - Var[Z | Z < z] for a standard normal Z: the slope and -curvature of log cdf(z)."""
    mills_ratio = compute_inverse_mills_ratio(z)
    return mills_ratio, mills_ratio * (z + mills_ratio)


def invert_positive_definite(matrix: FloatArray) -> FloatArray:
    """Invert a symmetric positive definite matrix by recursive block inversion with Schur complements.

    Nearly all the work is in matrix products, so for large matrices it is faster than `numpy.linalg.inv`.
    """
    half = len(matrix) // 2
    if half < MIN_BLOCK_SIZE:
        return np.linalg.inv(matrix)
    leading_inverse = invert_positive_definite(matrix[:half, :half])
    projection = leading_inverse @ matrix[:half, half:]
    schur_inverse = invert_positive_definite(matrix[half:, half:] - matrix[half:, :half] @ projection)
    off_diagonal = -projection @ schur_inverse
    inverse = np.empty_like(matrix)
    np.subtract(leading_inverse, off_diagonal @ projection.T, out=inverse[:half, :half])
    inverse[:half, half:], inverse[half:, :half], inverse[half:, half:] = off_diagonal, off_diagonal.T, schur_inverse
    return inverse


def invert_cholesky_factor(matrix: FloatArray) -> FloatArray:
    """Return the lower triangular W for which Wᵀ W is the inverse of a positive definite `matrix`.

    NumPy has no triangular solver, so the factor is inverted in place, by forward substitution on blocks.
    """
    factor = np.linalg.cholesky(matrix)
    for start in range(0, len(factor), TRIANGULAR_BLOCK_SIZE):
        block = slice(start, start + TRIANGULAR_BLOCK_SIZE)
        factor[block, block] = np.linalg.inv(factor[block, block])
        rows = -factor[block, block] @ factor[block, :start]
        for first in range(0, start, TRIANGULAR_BLOCK_SIZE):
            columns = slice(first, first + TRIANGULAR_BLOCK_SIZE)
            factor[block, columns] = rows[:, first:] @ factor[first:start, columns]
    return factor


class ArrowheadInverse:
    """The inverse of a positive definite matrix that is block-diagonal beyond its first `dense_size` rows and columns.

    The blocks are eliminated first, so the cost of `multiply_vector` and `diagonal` is linear in their number. Both
    need only the factor of the Schur complement's inverse, which takes half the work of that inverse.
    """

    def __init__(self, matrix: FloatArray, dense_size: int, block_size: int) -> None:
        self._block_rows = np.arange(dense_size, len(matrix)).reshape(-1, block_size)
        blocks = matrix[self._block_rows[:, :, None], self._block_rows[:, None]]
        block_factors = np.linalg.inv(np.linalg.cholesky(blocks))
        self._block_inverses = block_factors.mT @ block_factors
        whitened = block_factors @ matrix[dense_size:, :dense_size].reshape(-1, block_size, dense_size)
        self._projection = (block_factors.mT @ whitened).reshape(-1, dense_size)
        border = whitened.reshape(-1, dense_size)
        self._schur_factor = invert_cholesky_factor(matrix[:dense_size, :dense_size] - border.T @ border)

    def multiply_vector(self, vector: FloatArray) -> FloatArray:
        """Return the inverse times `vector`."""
        leading, trailing = np.split(vector, [len(self._schur_factor)])
        solution = (self._schur_factor @ (leading - trailing @ self._projection)) @ self._schur_factor
        block_solution = np.matvec(self._block_inverses, vector[self._block_rows]).ravel()
        return np.concatenate([solution, block_solution - self._projection @ solution])

    @cached_property
    def _factor(self) -> FloatArray:
        """F, for which the inverse is Fᵀ F plus the inverses of the blocks."""
        return np.hstack([self._schur_factor, -(self._schur_factor @ self._projection.T)])

    @cached_property
    def diagonal(self) -> FloatArray:
        """The diagonal of the inverse."""
        diagonal: FloatArray = np.einsum("ij,ij->j", self._factor, self._factor)
        diagonal[self._block_rows] += np.linalg.diagonal(self._block_inverses)
        return diagonal

    @cached_property
    def matrix(self) -> FloatArray:
        """The whole inverse."""
        inverse: FloatArray = self._factor.T @ self._factor
        inverse[self._block_rows[:, :, None], self._block_rows[:, None]] += self._block_inverses
        return inverse


def compute_log_mean_exp(values: FloatArray) -> float:
    """Return log(mean(exp(values))) without overflow."""
    return float(values.max() + np.log(np.exp(values - values.max()).mean()))
