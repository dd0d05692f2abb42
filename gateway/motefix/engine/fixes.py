"""Conversion of a solver's estimates to `fix` messages: rounding, quality flags, zones and geographic coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import CalibratedSolver
from motefix.engine.registry import TagIdentity
from motefix.engine.zones import ZoneState
from motefix.geodesy import convert_to_geographic
from motefix.messages import Fix, QualityFlag
from motefix.solvers import get_solver_name
from motefix.solvers.base import CHI_SQUARE_95, Estimates, TagMeasurements
from motefix_calibration.arrays import BoolArray, FloatArray

UNLOCATED_REASON = "heard by no anchor, nor by a tag that the solver can use"
MIN_ANCHORS_FOR_UNIQUE_FIX = 3
"""Ranges to fewer anchors fit more than one position."""
MAX_COLLINEAR_ASPECT_RATIO = 0.05
"""Anchors are collinear if their standard deviation across their principal axis is at most this part of that along."""


def build_fixes(
    config: EngineConfig,
    solver: CalibratedSolver,
    t: float | None,
    tags: Sequence[TagIdentity],
    measurements: TagMeasurements,
    estimates: Estimates,
    zone_states: Sequence[ZoneState | None],
) -> list[Fix | None]:
    """Return a fix for each of `tags`, or None where its row of `estimates` has no position."""
    rows = np.flatnonzero(estimates.located)
    estimates = estimates[rows]
    if config.anchor_radii_m:
        estimates = _add_anchor_uncertainty(estimates, measurements.rssi_dbm[rows], np.array(config.anchor_radii_m))
    is_detected = np.isfinite(measurements.rssi_dbm[rows])
    bases = solver.calibration.classify_basis(solver.solver.measurement_model, is_detected)
    flags = _compute_quality_flags(is_detected, config.points.anchor_xyz[:, :2], estimates)
    anchor_counts, floors = is_detected.sum(axis=1).tolist(), estimates.floor.tolist()
    unique_covariances = estimates.covariance.reshape(-1, 4)[:, [0, 1, 3]]
    values = np.column_stack([estimates.xy, estimates.radius95, unique_covariances]).astype(float).round(3).tolist()
    geographic = convert_to_geographic(config.origin, estimates.xy).round(8).tolist() if config.origin else None
    stationary_s = None if estimates.stationary_s is None else estimates.stationary_s.tolist()

    solver_name = get_solver_name(config.solver)
    fixes: list[Fix | None] = [None] * len(tags)
    for index, row in enumerate(rows.tolist()):
        x, y, radius95, xx, xy, yy = values[index]
        fix = fixes[row] = Fix(
            id=tags[row].display_id,
            t=t,
            x=x,
            y=y,
            radius95=radius95,
            covariance=(xx, xy, yy),
            floor=floors[index],
            anchors=anchor_counts[index],
            solver=solver_name,
            calibration=bases[index],
            flags=flags[index],
            name=tags[row].name,
        )
        if zone_state := zone_states[row]:
            fix.zone, fix.zone_probability = zone_state.zone, zone_state.probability
            fix.zones = zone_state.names
        if stationary_s and t is not None and stationary_s[index] >= 0:  # false for NaN
            fix.moving = stationary_s[index] == 0
            fix.stationary_since = None if fix.moving else round(t - stationary_s[index], 3)
        if geographic:
            fix.latitude, fix.longitude = geographic[index]
    return fixes


def _add_anchor_uncertainty(estimates: Estimates, rssi_dbm: FloatArray, anchor_radii_m: FloatArray) -> Estimates:
    """Widen each estimate by the position uncertainty of the anchors in `rssi_dbm`, shape `(tag_count, anchor_count)`.

    A fix moves with its anchors, roughly as their mean weighted by signal amplitude. Positions that were estimated from
    links have correlated errors, so the radii are averaged as if fully correlated, then added in quadrature.
    """
    weights = np.nan_to_num(10 ** (rssi_dbm.astype(float) / 20)) + 1e-12  # uniform for a tag that no anchor detects
    radius_m = weights @ anchor_radii_m / weights.sum(axis=1)
    covariance = estimates.covariance + (radius_m**2 / CHI_SQUARE_95)[:, None, None] * np.eye(2)
    return replace(estimates, covariance=covariance, radius95=np.hypot(estimates.radius95, radius_m))


def _compute_quality_flags(
    is_detected: BoolArray, anchor_xy: FloatArray, estimates: Estimates
) -> list[list[QualityFlag]]:
    """Return each tag's flags. `is_detected` is `(tag_count, anchor_count)`."""
    has_few_anchors = is_detected.sum(axis=1) < MIN_ANCHORS_FOR_UNIQUE_FIX
    conditions: dict[QualityFlag, BoolArray] = {
        "few_anchors": has_few_anchors,
        "collinear": ~has_few_anchors & _detect_collinear_anchors(is_detected, anchor_xy),
        "poor_fit": estimates.poor_fit,
    }
    if estimates.outside_bounds is not None:
        conditions["outside_bounds"] = estimates.outside_bounds
    flags: list[list[QualityFlag]] = [[] for _ in range(len(is_detected))]
    for flag, is_raised in conditions.items():
        for row in np.flatnonzero(is_raised).tolist():
            flags[row].append(flag)
    return flags


def _detect_collinear_anchors(is_detected: BoolArray, anchor_xy: FloatArray) -> BoolArray:
    """Test for each tag whether the covariance C of its anchors' positions has sqrt(det C) <= ratio * trace C."""
    x, y = (anchor_xy - anchor_xy.mean(axis=0)).T
    anchor_counts = np.maximum(is_detected.sum(axis=1, keepdims=True), 1)
    moments = is_detected @ np.column_stack([x, y, x * x, x * y, y * y]) / anchor_counts
    mean_x, mean_y, mean_xx, mean_xy, mean_yy = moments.T
    xx, xy, yy = mean_xx - mean_x * mean_x, mean_xy - mean_x * mean_y, mean_yy - mean_y * mean_y
    is_collinear: BoolArray = xx * yy - xy * xy <= (MAX_COLLINEAR_ASPECT_RATIO * (xx + yy)) ** 2 + 1e-9
    return is_collinear
