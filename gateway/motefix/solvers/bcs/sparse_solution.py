"""The result type that both sparse recovery methods return."""

from typing import NamedTuple, Self

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray


class SparseSolution(NamedTuple):
    """The nonzero entries of s in y = theta s + n, unsorted and in the normalized units of the method's input."""

    cells: IntArray
    powers: FloatArray
    power_variances: FloatArray
    noise_variance: float
    """Variance of one measurement in one snapshot."""

    @classmethod
    def from_noise(cls, y: FloatArray) -> Self:
        """Build the empty solution, which attributes all of the measurements `y` to noise."""
        return cls(np.zeros(0, int), np.zeros(0), np.zeros(0), float(np.mean(y**2)))
