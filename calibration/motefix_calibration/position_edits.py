"""Decides from stored links whether an edit of a node's coordinates corrects them or records a move.

The old coordinates are first registered to the new frame, since shifting, rotating, mirroring or rescaling a whole site
changes no link. Each node that is still displaced has two hypotheses: its links were measured at the old position (a
move) or at the new one (a correction). Both are scored under the log-distance model

    rssi_ij = a + b log10(d_ij) - floor_loss |f_i - f_j| + g_i + g_j + ε,   ε ~ N(0, σ²)

and the joint assignment is found by iterated conditional modes, started from "all moved" and from "all corrected".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import MIN_DISTANCE_M
from motefix_calibration.link_statistics import LinkStatistics


@dataclass(frozen=True)
class EditTestParameters:
    max_correction_m: float = 1.0
    """A smaller horizontal change, or any change of height, is a correction: links cannot resolve it."""
    registration_sample_count: int = 32
    """Point pairs from which RANSAC derives candidate transforms."""
    slope_range_db: tuple[float, float] = (-60.0, -15.0)
    """Per decade of distance. The bounds keep a wrong hypothesis from fitting with a flat line."""
    floor_loss_db: float = 10.0
    gain_prior_link_count: float = 3.0
    """The ratio of the links' variance to that of the radios' gains, which shrinks each gain towards zero."""
    min_variance_db2: float = 1.0
    iteration_count: int = 4


PARAMETERS = EditTestParameters()


class Positions(NamedTuple):
    xyz: FloatArray
    """(node_count, 3), in metres."""
    floor: IntArray


def register_positions(old: Positions, new: Positions) -> Positions:
    """Map `old` into the frame of `new`, whose rows correspond.

    The map is the similarity transform, found by RANSAC, under which most nodes keep their position. It is the
    identity unless another explains more nodes, a majority of them and at least three.
    """
    node_count = len(old.floor)
    source, target = (positions.xyz[:, 0] + 1j * positions.xyz[:, 1] for positions in (old, new))
    best = source
    unchanged_count = int(np.count_nonzero(abs(source - target) <= PARAMETERS.max_correction_m))
    required_count = max(unchanged_count, node_count // 2, 2) + 1
    sample_count = PARAMETERS.registration_sample_count if required_count <= node_count else 0
    for first, second in np.random.default_rng(0).integers(max(node_count, 1), size=(sample_count, 2)):
        for plane in (source, source.conj()) if source[first] != source[second] else ():
            scale = (target[first] - target[second]) / (plane[first] - plane[second])
            candidate = target[first] + scale * (plane - plane[first])
            inlier_count = int(np.count_nonzero(abs(candidate - target) <= PARAMETERS.max_correction_m))
            if inlier_count >= required_count:
                best, required_count = candidate, inlier_count + 1
    height_offset_m = np.median(new.xyz[:, 2] - old.xyz[:, 2]) if node_count else 0.0
    floor_offset = int(np.median(new.floor - old.floor)) if node_count else 0
    return Positions(np.column_stack([best.real, best.imag, old.xyz[:, 2] + height_offset_m]), old.floor + floor_offset)


def find_displaced_nodes(old: Positions, new: Positions) -> BoolArray:
    """Return which nodes changed floor or moved by more than `max_correction_m`. Both are in one frame."""
    distance_m = np.linalg.norm(new.xyz[:, :2] - old.xyz[:, :2], axis=1)
    is_displaced: BoolArray = (distance_m > PARAMETERS.max_correction_m) | (new.floor != old.floor)
    return is_displaced


def detect_moves(links: LinkStatistics, old: Positions, new: Positions, prior_log_odds: float = 0.0) -> BoolArray:
    """Return which displaced nodes stood at `old` while `links` were measured, given `prior_log_odds` of that."""
    is_displaced = find_displaced_nodes(old, new)
    if not (is_displaced[links.tx] | is_displaced[links.rx]).any():
        return is_displaced & (prior_log_odds > 0)
    links = _pool_channels(links)
    best_cost, best = np.inf, is_displaced
    for is_moved in (np.zeros_like(is_displaced), is_displaced):
        for _ in range(PARAMETERS.iteration_count):
            current = _select_positions(is_moved, old, new)
            fit = _fit_path_loss(links, current)
            cost = len(links) / 2 * np.log(fit.variance_db2) - prior_log_odds * is_moved.sum()
            if cost < best_cost:
                best_cost, best = cost, is_moved
            old_error, new_error = (_sum_node_errors(links, fit, each, current) for each in (old, new))
            is_moved = is_displaced & ((new_error - old_error) / (2 * fit.variance_db2) + prior_log_odds > 0)
    return best


def compute_residual_variance(links: LinkStatistics, positions: Positions) -> float:
    """Return σ² of the log-distance model fitted to `links`, in dB². Of two labellings, the true one has less."""
    return _fit_path_loss(_pool_channels(links), positions).variance_db2


class _PathLossFit(NamedTuple):
    intercept_dbm: float
    slope_db: float
    gains_db: FloatArray
    variance_db2: float


def _pool_channels(links: LinkStatistics) -> LinkStatistics:
    """Return one row for each directed link."""
    channel = np.zeros_like(links.channel)
    return LinkStatistics(links.tx, links.rx, channel, links.rssi_dbm, links.variance, links.count).aggregate()


def _select_positions(is_old: BoolArray, old: Positions, new: Positions) -> Positions:
    return Positions(np.where(is_old[:, None], old.xyz, new.xyz), np.where(is_old, old.floor, new.floor))


def _compute_path_terms(
    first: Positions, first_nodes: IntArray, second: Positions, second_nodes: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log10 distance and the floor loss in dB of each pair of nodes."""
    distance_m = np.linalg.norm(first.xyz[first_nodes] - second.xyz[second_nodes], axis=1)
    floor_count = np.abs(first.floor[first_nodes] - second.floor[second_nodes])
    return np.log10(np.maximum(distance_m, MIN_DISTANCE_M)), PARAMETERS.floor_loss_db * floor_count


def _fit_path_loss(links: LinkStatistics, positions: Positions) -> _PathLossFit:
    """Fit the line by bounded least squares and the gains by ridge regression, alternately (backfitting)."""
    log_distance, floor_loss_db = _compute_path_terms(positions, links.tx, positions, links.rx)
    centered = log_distance - log_distance.mean()
    nodes, node_count = np.concatenate([links.tx, links.rx]), len(positions.floor)
    gain_weights = np.bincount(nodes, minlength=node_count) + PARAMETERS.gain_prior_link_count
    gains_db = np.zeros(node_count)
    for _ in range(2 * PARAMETERS.iteration_count):
        path_dbm = links.rssi_dbm + floor_loss_db - gains_db[links.tx] - gains_db[links.rx]
        slope_db = float(np.clip(centered @ path_dbm / (centered @ centered + 1e-9), *PARAMETERS.slope_range_db))
        intercept_dbm = float(np.mean(path_dbm - slope_db * log_distance))
        residual_db = path_dbm - intercept_dbm - slope_db * log_distance
        gradient = np.bincount(nodes, np.tile(residual_db, 2), node_count) - PARAMETERS.gain_prior_link_count * gains_db
        gains_db = gains_db + gradient / gain_weights / 2  # halved, because both ends of a link are updated at once
    penalty = PARAMETERS.gain_prior_link_count * (gains_db @ gains_db)
    variance_db2 = float(residual_db @ residual_db + penalty) / len(links) + PARAMETERS.min_variance_db2
    return _PathLossFit(intercept_dbm, slope_db, gains_db, variance_db2)


def _sum_node_errors(links: LinkStatistics, fit: _PathLossFit, candidate: Positions, others: Positions) -> FloatArray:
    """Return each node's squared residuals if it alone stood at `candidate`, with its own gain fitted again."""
    nodes, peers = np.concatenate([links.tx, links.rx]), np.concatenate([links.rx, links.tx])
    log_distance, floor_loss_db = _compute_path_terms(candidate, nodes, others, peers)
    expected_dbm = fit.intercept_dbm + fit.slope_db * log_distance - floor_loss_db + fit.gains_db[peers]
    residual_db, node_count = np.tile(links.rssi_dbm, 2) - expected_dbm, len(candidate.floor)
    weights = np.bincount(nodes, minlength=node_count) + PARAMETERS.gain_prior_link_count
    errors: FloatArray = (
        np.bincount(nodes, residual_db**2, node_count) - np.bincount(nodes, residual_db, node_count) ** 2 / weights
    )
    return errors
