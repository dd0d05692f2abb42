"""Detect moved, mistyped and swapped anchors by Bayes factors between their stated and alternative positions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import numpy as np

from motefix_calibration.anchor_status import AnchorFault
from motefix_calibration.arrays import FloatArray
from motefix_calibration.cross_validation import MIN_DISPLACEMENT_M, CrossValidator, LeaveOneOutResult
from motefix_calibration.geometry import ReferencePoints, compute_distances
from motefix_calibration.progress import iterate_with_progress
from motefix_calibration.propagation.model import CENSORING_OFFSET_DB
from motefix_calibration.propagation.training_data import TrainingData


@dataclass(frozen=True)
class PositionFaultParameters:
    """Thresholds are log Bayes factors, chosen by the detection and false-alarm rates of benchmarks/audit.py."""

    min_validated_points: int = 6
    """With fewer, the faulty anchor is not identifiable."""
    max_moved_fraction: float = 0.25
    move_candidate_threshold: float = 0.0
    move_report_threshold: float = 1.2
    """Exceeded by about 1 healthy anchor in 35 on measured sites."""
    move_confirm_threshold: float = 10.0
    surveyed_report_ratio: float = 3.0
    surveyed_confirm_correlation: float = -0.3
    """Links to survey points have correlated errors, which inflate the Bayes factor. A move that only they show must
    be that multiple of the median anchor's error. To confirm it, RSSI must correlate less than this with the log
    distance from the stated position; otherwise the residual field absorbs the error."""
    swap_single_threshold: float = 0.3
    """For each anchor of the pair. The next two are for their sum."""
    swap_report_threshold: float = 4.4
    swap_confirm_threshold: float = 8.0
    max_rejected_swaps: int = 3
    """The search ends after this many candidate pairs have failed the test."""
    screening_db_per_decade: float = 22.0
    """The path loss assumed when screening pairs. The sign of the result does not depend on it."""
    screening_prior_variance: float = 50.0
    """dB², of the difference between two links."""
    screening_prior_sample_size: int = 4


PARAMETERS = PositionFaultParameters()


def detect_position_faults(
    data: TrainingData,
    validator: CrossValidator,
    results: Mapping[int, LeaveOneOutResult],
    vouched_anchors: frozenset[int],
) -> dict[int, AnchorFault]:
    """Test for swaps, then for moves in descending order of evidence. `vouched_anchors` are not tested.

    A fault also raises the Bayes factors of its neighbours, so each test leaves out the faults found before it. The
    reason of a move is completed by `describe_move`, once the anchor has been located under the final model.
    """
    if len(results) < PARAMETERS.min_validated_points:
        return {}
    points, faults = data.reference_points, _detect_swaps(data, validator, vouched_anchors)
    candidates = [
        anchor
        for anchor, result in results.items()
        if result.log_bayes_factor > PARAMETERS.move_candidate_threshold and anchor not in {*faults, *vouched_anchors}
    ]
    candidates.sort(key=lambda anchor: -results[anchor].log_bayes_factor)
    moves: dict[int, LeaveOneOutResult] = {}
    del candidates[max(3, int(PARAMETERS.max_moved_fraction * points.anchor_count)) :]
    for anchor in iterate_with_progress(candidates, "testing suspects", "anchor"):
        result = validator.validate_point(anchor, [*faults, *moves]) if faults or moves else results[anchor]
        if result and result.log_bayes_factor > PARAMETERS.move_report_threshold:
            moves[anchor] = result
    for anchor in list(moves)[:-1]:  # backward elimination: a fault that was found later may explain this one
        result = validator.validate_point(anchor, [*faults, *moves.keys() - {anchor}])
        if result and result.log_bayes_factor <= PARAMETERS.move_report_threshold:
            del moves[anchor]

    anchor_errors_m = [result.error_m for index, result in results.items() if index < points.anchor_count]
    for anchor, result in moves.items():
        confirmed = result.log_bayes_factor > PARAMETERS.move_confirm_threshold
        if not np.isfinite(data.rssi_dbm[anchor, : points.anchor_count]).any():
            error_ratio = result.error_m / max(float(np.median(anchor_errors_m)), 1e-3)
            if error_ratio < PARAMETERS.surveyed_report_ratio:
                continue
            confirmed = confirmed and _correlate_with_distance(data, anchor) > PARAMETERS.surveyed_confirm_correlation
        faults[anchor] = _build_fault("moved", "moved or mistyped", "its links", confirmed)
    return faults


def _correlate_with_distance(data: TrainingData, anchor: int) -> float:
    """Return Pearson's correlation of an anchor's uncensored RSSI with the log distance from its stated position."""
    xyz, is_uncensored = data.reference_points.xyz, np.isfinite(data.rssi_dbm[anchor])
    log_distance = np.log10(compute_distances(xyz[[anchor]], xyz[is_uncensored])[0])
    x, y = (values - values.mean() for values in (log_distance, data.rssi_dbm[anchor, is_uncensored]))
    return float(x @ y / np.sqrt((x @ x) * (y @ y) + 1e-9))


def describe_move(points: ReferencePoints, anchor: int, xy: tuple[float, float], floor: int) -> str:
    """Return the end of a moved anchor's reason: its estimated position, and the distance from the stated one."""
    on_floor = f" on floor {floor}" if np.ptp(points.floor) or floor != points.floor[anchor] else ""
    return f"place it at ({xy[0]:.1f}, {xy[1]:.1f}){on_floor}, {math.dist(xy, points.xyz[anchor, :2]):.1f} m away"


def _detect_swaps(
    data: TrainingData, validator: CrossValidator, vouched_anchors: frozenset[int]
) -> dict[int, AnchorFault]:
    """Test the screened pairs under the propagation model, in order, until `max_rejected_swaps` have failed."""
    points, rejected_count = data.reference_points, 0
    faults: dict[int, AnchorFault] = {}
    for first, second in _screen_swap_candidates(data):
        if {first, second} & {*faults, *vouched_anchors}:
            continue
        lazy_factors = validator.compute_swap_log_bayes_factors(first, second, list(faults))
        factors = list(takewhile(lambda factor: factor > PARAMETERS.swap_single_threshold, lazy_factors))
        # Close neighbours are easily confused, so their evidence is discounted.
        separation = min(float(np.linalg.norm(points.xyz[first] - points.xyz[second])) / MIN_DISPLACEMENT_M, 1)
        log_bayes_factor = sum(factors) * separation**2
        if len(factors) == 2 and log_bayes_factor > PARAMETERS.swap_report_threshold:
            confirmed = log_bayes_factor > PARAMETERS.swap_confirm_threshold
            for anchor, partner in ((first, second), (second, first)):
                finding, evidence = f"swapped with {points.ids[partner]}", "each one's links fit the other's position"
                faults[anchor] = _build_fault("swapped", finding, evidence, confirmed)
        else:
            rejected_count += 1
            if rejected_count == PARAMETERS.max_rejected_swaps:
                break
    return faults


def _screen_swap_candidates(data: TrainingData) -> list[tuple[int, int]]:
    """Return the anchor pairs that fit log-distance path loss better when exchanged, by descending likelihood ratio.

    The statistic is the variance of the difference between the two anchors' links to each third point. The third
    point's gain cancels in the difference, and the pair's gains in the removal of its mean.
    """
    points, observable = data.reference_points, data.observable.astype(float)
    thresholds_dbm = data.get_thresholds(np.arange(points.anchor_count)[:, None], np.arange(points.point_count))
    imputed_dbm = thresholds_dbm - CENSORING_OFFSET_DB
    rssi_dbm = observable * np.where(np.isfinite(data.rssi_dbm), data.rssi_dbm, imputed_dbm)
    log_distance = np.log10(compute_distances(points.anchor_xyz, points.xyz))
    path_loss = observable * PARAMETERS.screening_db_per_decade * log_distance
    common_count, prior_size = observable @ observable.T, PARAMETERS.screening_prior_sample_size

    def compute_difference_scatter(table: FloatArray) -> FloatArray:
        """For each pair of rows, return the centred sum of squares of their difference over their common columns."""
        squares, sums = table**2 @ observable.T - table @ table.T, table @ observable.T
        scatter: FloatArray = squares + squares.T - (sums - sums.T) ** 2 / np.maximum(common_count, 1)
        return scatter + prior_size * PARAMETERS.screening_prior_variance

    scatter_ratio = compute_difference_scatter(rssi_dbm + path_loss) / compute_difference_scatter(rssi_dbm - path_loss)
    log_ratio = np.triu((common_count + prior_size) / 2 * np.log(scatter_ratio), 1)
    pairs = np.argwhere(log_ratio > 0)
    return [(first, second) for first, second in pairs[np.argsort(-log_ratio[*pairs.T])].tolist()]


def _build_fault(kind: Literal["moved", "swapped"], finding: str, evidence: str, confirmed: bool) -> AnchorFault:
    """Format the reason. That of an unconfirmed fault starts with "perhaps"."""
    reason = f"{finding}: {evidence}" if confirmed else f"perhaps {finding}, but still in use: {evidence}"
    return AnchorFault(kind, reason, confirmed)
