"""Audit the anchors that have no reference links, by locating each from the tags that it detects.

The tags' positions are themselves estimates, so only gross faults are identifiable: a position that is wrong by
several anchor spacings, or readings that are unrelated to the tags' positions.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from motefix_calibration.anchor_status import AnchorFault, AnchorStatus
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.fault_detection.positions import describe_move
from motefix_calibration.geometry import compute_anchor_spacing, compute_distances
from motefix_calibration.inference.posterior import normalize_log_weights
from motefix_calibration.numerics import compute_log_mean_exp
from motefix_calibration.propagation.basis import SLOPE_TERM
from motefix_calibration.propagation.model import PropagationModel
from motefix_calibration.self_calibration.samples import TagSamples


@dataclass(frozen=True)
class TagAuditParameters:
    """Set beyond the range of the healthy anchors on the sites of docs/accuracy.md, without their reference links."""

    min_anchors: int = 6
    min_effective_samples: float = 6.0
    max_samples: int = 32
    """An anchor is located from this many of the samples that it detects most strongly."""
    grid_side: int = 13
    search_radius_spacings: float = 2.0
    min_displacement_spacings: float = 1.5
    gain_std_db: float = 4.0
    gain_degrees_of_freedom: float = 4.0
    """The prior on the anchor's gain is Student's t: a receiver of other hardware is no fault."""
    min_log_bayes_factor: float = 18.0
    gross_displacement_spacings: float = 4.0
    gross_log_bayes_factor: float = 5.0
    """Suffices for a displacement of at least `gross_displacement_spacings`."""
    isolation_spacings: float = 3.0
    suspect_std_ratio: float = 2.5
    max_suspect_fraction: float = 0.25
    """These three select the anchors of `find_suspect_anchors`."""
    min_noise_ratio: float = 4.0
    """An erratic anchor's residual standard deviation, over the median anchor's."""
    min_noise_std_db: float = 9.0
    max_stuck_std_db: float = 0.3
    stuck_margin_db: float = 6.0
    """Within this much of the sensitivity, a healthy receiver's readings are constant too."""


PARAMETERS = TagAuditParameters()


class LocatedSamples(NamedTuple):
    """Tag samples with the moments of their posteriors under `model`. Arrays have one row for each sample."""

    model: PropagationModel
    samples: TagSamples
    weights: FloatArray
    xyz: FloatArray
    floor: IntArray
    position_variance: FloatArray
    gain: FloatArray


class _AnchorTest(NamedTuple):
    """The statistics of one anchor."""

    log_bayes_factor: float
    """In favour of a distant position."""
    estimated_xy: tuple[float, float]
    estimated_floor: int
    displacement_m: float
    residual_std_db: float
    """At the best position."""
    readings_dbm: FloatArray


def find_suspect_anchors(calibration: Calibration, samples: TagSamples) -> BoolArray:
    """Mark the few unaudited anchors that are stated far from all others, or whose readings vary far more.

    Such a fault would distort every sample's position, so these anchors are tested on a fit without them.
    """
    points, is_detected = calibration.reference_points, np.isfinite(samples.rssi_dbm)
    is_compared = is_detected.sum(axis=0) >= PARAMETERS.min_effective_samples
    if points.anchor_count < PARAMETERS.min_anchors or not is_compared.any():
        return np.zeros(points.anchor_count, bool)
    nearest_m = np.partition(compute_distances(points.anchor_xyz, points.anchor_xyz), 1, axis=1)[:, 1]
    is_suspect = nearest_m > PARAMETERS.isolation_spacings * compute_anchor_spacing(points)
    std_db = np.nanstd(samples.rssi_dbm[:, is_compared], axis=0)
    is_suspect[is_compared] |= std_db > PARAMETERS.suspect_std_ratio * np.median(std_db)
    is_suspect &= is_compared & _is_unaudited(calibration)
    return np.asarray(is_suspect & (is_suspect.mean() <= PARAMETERS.max_suspect_fraction))


def _is_unaudited(calibration: Calibration) -> BoolArray:
    """Mark the anchors in use that have no reference links."""
    has_links = (calibration.range_regressions.link_count > 0) & calibration.is_site_specific
    return ~has_links & calibration.select_anchors("propagation")


def detect_worst_fault(calibration: Calibration, located: LocatedSamples) -> tuple[int, AnchorStatus] | None:
    """Return the index and the new status of the most clearly faulty anchor without reference links, if any.

    A fault distorts the samples' positions, so the others are to be tested again without it.
    """
    points, model = calibration.reference_points, located.model
    detection_count = located.weights @ np.isfinite(located.samples.rssi_dbm)
    anchors = np.flatnonzero(
        _is_unaudited(calibration) & (detection_count >= PARAMETERS.min_effective_samples)
    ).tolist()
    if not anchors or np.count_nonzero(detection_count) < PARAMETERS.min_anchors:
        return None
    spacing_m = compute_anchor_spacing(points)
    tests = {anchor: _test_anchor(located, anchor, spacing_m) for anchor in anchors}
    median_std_db = float(np.median([test.residual_std_db for test in tests.values()]))
    max_std_db = max(PARAMETERS.min_noise_ratio * median_std_db, PARAMETERS.min_noise_std_db)
    is_spread_out = bool(np.ptp(located.xyz[:, :2], axis=0).max() > spacing_m)

    for anchor, test in sorted(tests.items(), key=lambda item: -item[1].log_bayes_factor):
        status, mean_dbm = calibration.anchor_statuses[anchor], test.readings_dbm.mean()
        is_constant = test.readings_dbm.std() < PARAMETERS.max_stuck_std_db
        if is_spread_out and is_constant and mean_dbm > model.sensitivity_dbm + PARAMETERS.stuck_margin_db:
            fault = AnchorFault("erratic", f"reports {mean_dbm:.0f} dBm for every tag, at any distance")
        elif test.residual_std_db > max_std_db:
            reason = f"its readings of tags have a residual standard deviation of {test.residual_std_db:.0f} dB"
            fault = AnchorFault("erratic", f"{reason} (median: {median_std_db:.0f} dB)")
        elif _is_displaced(test, spacing_m) and not status.is_vouched:
            status = replace(status, estimated_xy=test.estimated_xy, estimated_floor=test.estimated_floor)
            evidence = describe_move(points, anchor, test.estimated_xy, test.estimated_floor)
            fault = AnchorFault("moved", f"moved or mistyped: its readings of tags {evidence}")
        else:
            continue
        return anchor, replace(status, fault=fault)
    return None


def _is_displaced(test: _AnchorTest, spacing_m: float) -> bool:
    """Return whether the evidence of a move suffices. A gross one needs less: model errors cannot mimic it."""
    displacement = test.displacement_m / spacing_m
    if displacement > PARAMETERS.gross_displacement_spacings:
        return test.log_bayes_factor > PARAMETERS.gross_log_bayes_factor
    return (
        displacement > PARAMETERS.min_displacement_spacings and test.log_bayes_factor > PARAMETERS.min_log_bayes_factor
    )


def _test_anchor(located: LocatedSamples, anchor: int, spacing_m: float) -> _AnchorTest:
    """Compare the stated position with a grid around the strongest samples, under the model's path-loss trend."""
    points, rssi_dbm = located.model.reference_points, located.samples.rssi_dbm[:, anchor]
    rows = np.argsort(-rssi_dbm)[: min(np.isfinite(rssi_dbm).sum(), PARAMETERS.max_samples)]
    stated_xyz, floor = points.xyz[anchor], int(located.floor[rows[0]])
    axis = np.linspace(-1, 1, PARAMETERS.grid_side) * PARAMETERS.search_radius_spacings * spacing_m
    grid_xy = np.median(located.xyz[rows[:3], :2], axis=0) + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    xyz = np.vstack([stated_xyz, np.column_stack([grid_xy, np.full(len(grid_xy), stated_xyz[2])])])

    log_likelihood, residual_std_db = _score_positions(located, rows, rssi_dbm[rows], xyz)
    displacement_m = np.linalg.norm(xyz[:, :2] - stated_xyz[:2], axis=1)
    is_near = displacement_m <= PARAMETERS.min_displacement_spacings * spacing_m / 2
    x, y = (normalize_log_weights(log_likelihood[1:]) @ grid_xy).tolist()
    return _AnchorTest(
        log_bayes_factor=compute_log_mean_exp(log_likelihood[1:]) - compute_log_mean_exp(log_likelihood[is_near]),
        estimated_xy=(x, y),
        estimated_floor=floor,
        displacement_m=float(np.hypot(x - stated_xyz[0], y - stated_xyz[1])),
        residual_std_db=float(residual_std_db[log_likelihood.argmax()]),
        readings_dbm=located.samples.uncorrected_dbm[np.isfinite(rssi_dbm), anchor],
    )


def _score_positions(
    located: LocatedSamples, rows: IntArray, rssi_dbm: FloatArray, xyz: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log-likelihood of an anchor's readings at each position `xyz`, and their residual standard deviation.

    The samples' position variance enters by the delta method, and the anchor's gain is maximized under its prior.
    """
    model, position_variance, weights = located.model, located.position_variance[rows], located.weights[rows]
    slope_db = float(model.weights.trend[SLOPE_TERM])
    squared_length = compute_distances(xyz, located.xyz[rows]) ** 2 + position_variance
    mean_dbm = model.weights.trend[0] + model.tag_gain_db + slope_db * np.log10(squared_length) / 2
    position_term = (slope_db / np.log(10)) ** 2 * position_variance / (2 * squared_length)
    variance = model.compute_link_variance(np.sqrt(squared_length)) + position_term
    residuals = rssi_dbm - located.gain[rows] - mean_dbm
    precision = weights / variance
    gain = np.vecdot(precision, residuals) / (precision.sum(axis=1) + PARAMETERS.gain_std_db**-2)
    residuals -= gain[:, None]
    nu = PARAMETERS.gain_degrees_of_freedom
    log_prior = -(nu + 1) / 2 * np.log1p(gain**2 / (nu * PARAMETERS.gain_std_db**2))
    log_densities = -(nu + 1) / 2 * np.log1p(residuals**2 / (nu * variance)) - np.log(variance) / 2
    return log_densities @ weights + log_prior, np.sqrt(residuals**2 @ weights / weights.sum())
