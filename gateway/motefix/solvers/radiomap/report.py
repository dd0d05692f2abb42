"""From a filtered or smoothed position to the reported estimate: corrections, the calibrated radius and flags."""

from typing import NamedTuple

import numpy as np

from motefix.solvers.base import Estimates, SolverConfig
from motefix.solvers.radiomap.cooperation import apply_correction
from motefix.solvers.radiomap.parameters import AREA
from motefix.solvers.radiomap.state import CooperativeCorrection, UpdateSummary
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.inference.posterior import POOR_FIT_CHI_SQUARE, compute_radius95


class StateSummary(NamedTuple):
    """What a report needs of a `RadioMapTrackState` apart from the position. It has no array over the anchors."""

    located: BoolArray
    stationary_s: FloatArray
    covariance_factor: FloatArray
    """(tag_count,): scales the covariance that was calibrated on stationary tags."""
    last_update: UpdateSummary
    cooperation: CooperativeCorrection


def report_estimates(config: SolverConfig, summary: StateSummary, xy: FloatArray, covariance: FloatArray) -> Estimates:
    """Apply the median and cooperative offsets, the bounds and the cross-validated scale to `xy` and `covariance`."""
    area, update = config.area, summary.last_update
    offset_m = update.median_offset_m
    covariance = covariance + offset_m[:, None] * offset_m[..., None]
    xy, covariance = apply_correction(summary.cooperation, xy + offset_m, covariance)
    if area.is_bounded:
        xy = np.clip(xy, area.bounds[:2], area.bounds[2:])
    covariance, outside_bounds = widen_outside_covariance(
        config.calibration.inflate_covariance(covariance, xy) * summary.covariance_factor[:, None, None],
        update.outside_probability,
        update.outside_squared_distance,
    )
    return Estimates(
        xy=np.where(summary.located[:, None], xy, np.nan),
        covariance=covariance,
        radius95=compute_radius95(covariance),
        floor=np.take(area.floors, update.floor_index),
        poor_fit=update.reduced_chi_square > POOR_FIT_CHI_SQUARE,
        outside_bounds=outside_bounds,
        stationary_s=summary.stationary_s,
    )


def widen_outside_covariance(
    covariance: FloatArray, outside_probability: FloatArray, outside_squared_distance: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Flag the tags that are probably outside the searched area, and add their expected squared distance from it."""
    is_outside = outside_probability > AREA.outside_probability_threshold
    variance = is_outside * outside_probability * outside_squared_distance / 2
    return covariance + variance[:, None, None] * np.eye(2), is_outside
