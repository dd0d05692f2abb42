"""Adaptive sensing (AIBCSL) with fixed anchors: which anchors to request energy samples from, and when.

The paper adds a sensor in each target's cell until the error bars on the powers converge. Anchors cannot be moved, and
it is the positions that matter, so anchors are instead chosen by the posterior variance of their predicted signal.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix.config import EmitterConfig
from motefix.emitters.extraction import EmitterEstimates
from motefix.emitters.sensing_matrix import SensingMatrix
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import compute_distances


@dataclass(frozen=True)
class SelectionParameters:
    """Trade radio traffic against accuracy. Chosen on simulated sites (benchmarks/emitters.py)."""

    min_covering_fraction: float = 1 / 3
    min_covering_set_size: int = 6
    """The covering set, which is always sampled, has at least this fraction and this number of the anchors."""
    detectable_rssi_dbm: float = -85.0
    min_covering_anchors: int = 3
    max_uncovered_fraction: float = 0.05
    """In all but this fraction of cells, `min_covering_anchors` of the set receive `detectable_rssi_dbm` or more."""
    anchors_per_emitter: int = 2
    """Informative anchors that are added in one round, for each estimated emitter."""
    min_variance_ratio: float = 1.0
    """An anchor is informative if its predicted signal has this posterior variance, relative to that of shadowing."""
    particle_stride: int = 4
    retry_delay_s: float = 60.0
    """Until an anchor that did not respond is used again."""


PARAMETERS = SelectionParameters()


def select_informative_anchors(
    matrix: SensingMatrix, estimates: EmitterEstimates, is_candidate: BoolArray, sensitivity_dbm: float
) -> list[int]:
    """Greedily select the candidate anchors whose predicted signal varies most among the posterior particles.

    After each choice, an ensemble square-root update removes the variance that its measurement would explain.
    """
    if not estimates.particles:
        return []
    subsample = slice(None, None, PARAMETERS.particle_stride)
    cells, powers_db = estimates.particles.cells[subsample], estimates.particles.powers_db[subsample]
    candidates = np.flatnonzero(is_candidate)
    signals_dbm = np.maximum(matrix.predict_signal_dbm(cells, powers_db)[:, candidates], sensitivity_dbm)
    anomalies = (signals_dbm - signals_dbm.mean(axis=0)) / np.sqrt(matrix.variance[cells[:, 0]][:, candidates].sum(0))
    selected: list[int] = []
    while len(selected) < PARAMETERS.anchors_per_emitter * len(estimates):
        variance_ratios = np.sum(anomalies**2, axis=0)
        if variance_ratios.max(initial=0) < PARAMETERS.min_variance_ratio:
            break
        best = variance_ratios.argmax()
        anomaly, ratio = anomalies[:, best], variance_ratios[best]
        anomalies = anomalies - np.outer(anomaly, anomaly @ anomalies) * (1 - (1 + ratio) ** -0.5) / ratio
        anomalies[:, best] = 0
        selected.append(int(candidates[best]))
    return selected


def select_covering_anchors(matrix: SensingMatrix, anchor_xyz: FloatArray, is_usable: BoolArray) -> BoolArray:
    """Select usable anchors by farthest-point sampling from the centre, until they cover nearly every cell."""
    is_detectable = matrix.mean_dbm > PARAMETERS.detectable_rssi_dbm
    missing_counts = np.minimum(is_detectable[:, is_usable].sum(axis=1), PARAMETERS.min_covering_anchors)
    min_count = max(PARAMETERS.min_covering_set_size, PARAMETERS.min_covering_fraction * len(is_usable))
    is_selected = np.zeros_like(is_usable)
    # The offset makes the most central anchor the first choice, and leaves later distances to take precedence.
    distances = np.where(is_usable, 1e9 - compute_distances(anchor_xyz.mean(axis=0)[None], anchor_xyz)[0], -1)
    while distances.max() > 0 and (
        is_selected.sum() < min_count or np.mean(missing_counts > 0) > PARAMETERS.max_uncovered_fraction
    ):
        anchor = distances.argmax()
        is_selected[anchor] = True
        missing_counts -= is_detectable[:, anchor]
        new_distances = compute_distances(anchor_xyz[anchor, None], anchor_xyz)[0]
        distances = np.where(is_selected, -1, np.minimum(distances, new_distances))
    return is_selected


class _CoveringSet(NamedTuple):
    matrix: SensingMatrix
    is_usable: BoolArray
    is_selected: BoolArray


class SensorScheduler:
    """Requests samples from a covering set of anchors, then from informative ones until none is left.

    It then repeats that request periodically. A change on the channel restarts it from the covering set.
    """

    def __init__(self, config: EmitterConfig, anchor_xyz: FloatArray) -> None:
        self._config, self._anchor_xyz = config, anchor_xyz
        self._request_times, self._response_times, self._timeout_times = np.full((3, len(anchor_xyz)), -np.inf)
        self._is_pending, self._is_informative = np.zeros((2, len(anchor_xyz)), bool)
        self._has_converged = False
        self._covering_set: _CoveringSet | None = None

    def record_responses(self, t: float, anchor_indices: IntArray, has_changed: bool) -> None:
        """Record that samples of `anchor_indices` arrived at `t`. If the channel `has_changed`, restart selection."""
        self._response_times[anchor_indices] = t
        self._timeout_times[anchor_indices] = -np.inf
        self._is_pending[anchor_indices] = False
        if has_changed:
            self._is_informative[:] = False
            self._has_converged = False

    def schedule_requests(
        self, t: float, calibration: Calibration, matrix: SensingMatrix, estimates: EmitterEstimates
    ) -> IntArray:
        """Return the anchors to request samples from at `t`, and mark them pending. Empty while any is pending."""
        has_timed_out = self._is_pending & (t - self._request_times >= self._config.timeout)
        self._timeout_times[has_timed_out], self._is_pending[has_timed_out] = t, False
        if self._is_pending.any():
            return np.zeros(0, int)
        self._has_converged &= not has_timed_out.any()

        is_trusted = calibration.select_anchors("propagation")
        is_usable = is_trusted & (t - self._timeout_times >= PARAMETERS.retry_delay_s)
        if is_usable.sum() < min(PARAMETERS.min_covering_set_size, len(is_usable) / 2):
            is_usable = is_trusted  # so many timeouts more probably mean that the sink was disconnected
        has_responded = self._response_times >= self._request_times
        sample_times = np.where(has_responded, np.maximum(self._request_times, self._response_times - 1), -np.inf)
        is_due = is_usable & (t - sample_times >= self._config.request_interval)
        is_covering = is_due & self._get_covering_set(matrix, is_usable)

        # Informative anchors are requested with the covering set, so that one estimate uses all their responses.
        self._is_pending = is_covering | (self._is_informative & (is_usable if is_covering.any() else is_due))
        if not (self._is_pending.any() or self._has_converged):
            sensitivity_dbm = calibration.propagation_model.sensitivity_dbm
            self._is_pending[select_informative_anchors(matrix, estimates, is_due, sensitivity_dbm)] = True
            self._is_informative |= self._is_pending
            self._has_converged = not self._is_pending.any()
        self._request_times[self._is_pending] = t
        return np.flatnonzero(self._is_pending)

    def _get_covering_set(self, matrix: SensingMatrix, is_usable: BoolArray) -> BoolArray:
        """Return `select_covering_anchors`, cached until `matrix` or `is_usable` changes."""
        cached = self._covering_set
        if cached is None or cached.matrix is not matrix or not np.array_equal(cached.is_usable, is_usable):
            is_selected = select_covering_anchors(matrix, self._anchor_xyz, is_usable)
            cached = self._covering_set = _CoveringSet(matrix, is_usable, is_selected)
        return cached.is_selected
