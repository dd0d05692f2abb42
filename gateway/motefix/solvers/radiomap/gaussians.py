"""Batched Gaussian mixtures, and the small matrix operations that they need."""

from dataclasses import dataclass

import numpy as np

from motefix.solvers.state import TrackState
from motefix_calibration.arrays import FloatArray


@dataclass(frozen=True)
class GaussianMixture(TrackState):
    """One mixture for each tag. The dimensions are (x, y) or (x, y, vx, vy), in metres and m/s."""

    weight: FloatArray
    """(tag_count, ..., component_count)."""
    mean: FloatArray
    """(tag_count, ..., component_count, dimension_count)."""
    covariance: FloatArray
    """(tag_count, ..., component_count, dimension_count, dimension_count)."""

    def select_components(self, components: slice) -> GaussianMixture:
        """Return a view of `components` of each tag's mixture."""
        return GaussianMixture(self.weight[:, components], self.mean[:, components], self.covariance[:, components])

    def merge_components(self) -> GaussianMixture:
        """Reduce each mixture to one Gaussian by moment matching, which removes the component axis."""
        total = self.weight.sum(axis=-1)
        fraction = self.weight / total[..., None]
        mean = np.einsum("...k,...ki->...i", fraction, self.mean)
        offset = self.mean - mean[..., None, :]
        second_moment = self.covariance + offset[..., None] * offset[..., None, :]
        return GaussianMixture(total, mean, np.einsum("...k,...kij->...ij", fraction, second_moment))

    def project_position(self, lead_time_s: FloatArray | float = 0.0) -> GaussianMixture:
        """Return the marginal of (x, y), extrapolated at constant velocity by `lead_time_s` (tag_count,)."""
        lead_time_s = np.reshape(lead_time_s, (-1, 1, 1, 1))
        rows = self.covariance[..., :2, :] + lead_time_s * self.covariance[..., 2:, :]
        mean = self.mean[..., :2] + lead_time_s[..., 0] * self.mean[..., 2:]
        return GaussianMixture(self.weight, mean, rows[..., :2] + lead_time_s * rows[..., 2:])


def invert_symmetric_2x2(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the inverses and determinants of `matrices` (..., 2, 2) in closed form, without LAPACK's cost per call."""
    determinant = matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2
    return matrices[..., ::-1, ::-1] * [[1, -1], [-1, 1]] / determinant[..., None, None], determinant
