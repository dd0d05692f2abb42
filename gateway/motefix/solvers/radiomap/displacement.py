"""A score test for motion that does not change the fading, as with a line of sight or averaged readings.

To first order, a displacement δ changes link i by Jᵢ · δ, where Jᵢ is the gradient of the log-distance trend. With
changes Δᵢ of variance vᵢ, the score g = Σ Jᵢ Δᵢ / vᵢ and the information H = Σ Jᵢ Jᵢᵀ / vᵢ, and a prior δ ~ N(0, s I):

    log-likelihood ratio of displaced to stationary = (gᵀ (H + I / s)⁻¹ g - log det(I + s H)) / 2
"""

from typing import NamedTuple

import numpy as np

from motefix.solvers.radiomap.parameters import STATIONARITY
from motefix_calibration.arrays import FloatArray, IntArray


class LinkChanges(NamedTuple):
    """The changes of one tick's readings from their averages, with one row for each tag, slot and anchor."""

    tag: IntArray
    anchor: IntArray
    change_db: FloatArray
    variance: FloatArray
    """Of the change if the tag is stationary, in dB²."""


class TrendGeometry(NamedTuple):
    """What the gradients of the trend depend on."""

    tag_xyz: FloatArray
    """(tag_count, 3)."""
    position_variance: FloatArray
    """(tag_count,), in m². It is added to the squared distances, so that an anchor's own gradient stays finite."""
    anchor_xyz: FloatArray
    slope_db: float
    """For each decade of distance."""
    displacement_variance: FloatArray
    """(tag_count,): s, in m²."""


def compute_displacement_log_ratios(changes: LinkChanges, geometry: TrendGeometry) -> FloatArray:
    """Return each tag's log-likelihood ratio of displaced to stationary."""
    tag, tag_count = changes.tag, len(geometry.tag_xyz)

    def sum_by_tag(values: FloatArray) -> FloatArray:
        return np.bincount(tag, values, tag_count).astype(float)

    dx, dy, dz = (geometry.tag_xyz[:, axis][tag] - geometry.anchor_xyz[:, axis][changes.anchor] for axis in range(3))
    squared_distance = dx * dx + dy * dy + dz * dz + geometry.position_variance[tag]
    deviation_db = np.sqrt(changes.variance)
    factor = geometry.slope_db / np.log(10) / (squared_distance * deviation_db)
    gradient_x, gradient_y = factor * dx, factor * dy
    # Winsorized, since somebody who walks past changes a few links greatly.
    z = np.clip(changes.change_db / deviation_db, -STATIONARITY.max_change_sigmas, STATIONARITY.max_change_sigmas)
    score_x, score_y = sum_by_tag(gradient_x * z), sum_by_tag(gradient_y * z)
    prior_precision = 1 / geometry.displacement_variance
    xx, yy = sum_by_tag(gradient_x**2) + prior_precision, sum_by_tag(gradient_y**2) + prior_precision
    xy = sum_by_tag(gradient_x * gradient_y)
    determinant = xx * yy - xy**2
    explained = (yy * score_x**2 - 2 * xy * score_x * score_y + xx * score_y**2) / determinant
    # Where the links scatter more than expected, the test is studentized by their residuals.
    residual_variance = (sum_by_tag(z * z) - explained) / np.maximum(np.bincount(tag, minlength=tag_count) - 2, 1)
    log_ratios: FloatArray = (
        explained / np.maximum(residual_variance, 1) - np.log(determinant / prior_precision**2)
    ) / 2
    return log_ratios
