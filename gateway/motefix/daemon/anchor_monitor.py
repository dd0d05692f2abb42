"""Detects anchors that have stopped reporting where they should not have.

Silence alone proves nothing: an anchor that only receives is silent whenever no tag is in range. A silent anchor is a
problem if it has a link to another anchor, or if a located tag has been where that anchor should hear it.
"""

from dataclasses import dataclass

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.results import EngineSnapshot
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.geometry import compute_distances
from motefix_calibration.link_statistics import LinkStatistics


@dataclass(frozen=True)
class SilenceParameters:
    reliable_rssi_dbm: float = -85.0
    """About 10 dB above the CC2420's sensitivity: fading does not silence a stronger link for long."""
    range_margin_m: float = 1.0
    """For the scatter of a stationary tag's fixes."""
    min_missed_fraction: float = 0.5
    """Of the timeout: how long a tag must have been in range of a silent anchor."""
    max_sampled_tags: int = 200
    """Bounds the work of one check. The sample rotates."""


PARAMETERS = SilenceParameters()


class AnchorMonitor:
    """Times are those of `TickScheduler.monotonic_time`."""

    def __init__(self, config: EngineConfig, stored_links: LinkStatistics, timeout_s: float, t: float) -> None:
        """`stored_links` are the reference links of earlier runs. `t` is the start of this one."""
        anchor_count = config.points.anchor_count
        self._config, self._started_at, self._checked_at = config, t, t
        self._timeout_s = max(timeout_s, 3 * config.interval)
        self._is_monitored = np.array(
            [each not in config.ignored_anchor_ids for each in config.points.ids[:anchor_count]]
        )
        self._is_receiver, self._hears_anchors, self._is_heard_by_anchors = np.zeros((3, anchor_count), bool)
        self._linked_at = np.full(anchor_count, -np.inf)
        """When the anchor was last at either end of a link."""
        self._reliable_range_m = np.zeros(anchor_count)
        """The distance of the farthest tag that the anchor heard well when it was last active."""
        self._missed_s = np.zeros(anchor_count)
        """For how long tags have been in range since then."""
        self._check_count = 0
        self.record_links(stored_links, -np.inf)

    def record_links(self, reference_links: LinkStatistics, t: float) -> None:
        """Note which anchors receive, and which are linked to other anchors."""
        anchor_count, tx, rx = self._config.points.anchor_count, reference_links.tx, reference_links.rx
        self._is_receiver[rx[rx < anchor_count]] = True
        self._linked_at[tx[tx < anchor_count]] = t
        is_reliable = (np.maximum(tx, rx) < anchor_count) & (reference_links.rssi_dbm >= PARAMETERS.reliable_rssi_dbm)
        self._hears_anchors[rx[is_reliable]] = self._is_heard_by_anchors[tx[is_reliable]] = True

    def find_silent_anchors(self, snapshot: EngineSnapshot, t: float) -> dict[str, str]:
        """Update the evidence from the located tags, and return a description of each silent anchor by id."""
        report_times = snapshot.anchor_report_times
        self._is_receiver |= np.isfinite(report_times)
        misses_tag, reliable_range_m = self._sample_tags(snapshot, t)
        active_at = np.where(self._is_receiver, report_times, self._linked_at)
        is_active = active_at > self._checked_at
        self._reliable_range_m = np.where(is_active & (reliable_range_m >= 0), reliable_range_m, self._reliable_range_m)
        self._missed_s = np.where(is_active, 0, self._missed_s + misses_tag * (t - self._checked_at))
        self._checked_at = t

        is_never_linked = ~self._is_receiver & np.isneginf(active_at)
        is_expected = (
            np.where(self._is_receiver, self._hears_anchors, self._is_heard_by_anchors)
            | (self._is_heard_by_anchors & self._hears_anchors.any() & (self._linked_at < t - self._timeout_s))
            | (is_never_linked & (self._hears_anchors.mean() > 0.5))
            | (self._missed_s >= PARAMETERS.min_missed_fraction * self._timeout_s)
        )
        is_silent = self._is_monitored & is_expected & (t - np.maximum(active_at, self._started_at) >= self._timeout_s)
        return {
            self._config.points.ids[index]: self._describe_silence(index, active_at[index], t)
            for index in np.flatnonzero(is_silent).tolist()
        }

    def _sample_tags(self, snapshot: EngineSnapshot, t: float) -> tuple[BoolArray, FloatArray]:
        """Return whether each anchor misses a tag in range, and the distance of the farthest that it hears well, or 0.

        A tag is in range within the anchor's reliable range, or if it is nearer than half of the anchors that hear it.
        The distance is -1 if the anchor hears no sampled tag.
        """
        points = self._config.points
        tags = [
            (tag.last_fix, tag.height, tag.rssi_dbm)
            for tag in snapshot.tags.values()
            if tag.last_fix and tag.rssi_dbm is not None and t - tag.last_solved <= self._config.silence_timeout
        ]
        stride = len(tags) // PARAMETERS.max_sampled_tags + 1
        self._check_count += 1
        tags = tags[self._check_count % stride :: stride]
        if not tags:
            return np.zeros(points.anchor_count, bool), np.full(points.anchor_count, -1.0)
        xy, floor = np.array([(fix.x, fix.y) for fix, _, _ in tags]), np.array([fix.floor for fix, _, _ in tags])
        rssi_dbm = np.array([rssi_dbm for _, _, rssi_dbm in tags])
        distance_m = compute_distances(xy, points.anchor_xyz[:, :2])
        is_heard, is_same_floor = np.isfinite(rssi_dbm), floor[:, None] == points.floor[: points.anchor_count]
        self._linked_at[is_heard.any(axis=0)] = t

        sorted_distance_m = np.sort(np.where(is_heard, distance_m, np.inf), axis=1)
        median_distance_m = np.take_along_axis(sorted_distance_m, (is_heard.sum(axis=1, keepdims=True) - 1) // 2, 1)
        range_m = np.maximum(
            np.where(is_heard.any(axis=1, keepdims=True), median_distance_m, 0), self._reliable_range_m
        )
        is_reliable = is_same_floor & (rssi_dbm >= PARAMETERS.reliable_rssi_dbm)
        reliable_range_m = np.where(is_reliable, distance_m + PARAMETERS.range_margin_m, is_heard - 1.0).max(axis=0)
        return (is_same_floor & ~is_heard & (distance_m <= range_m)).any(axis=0), reliable_range_m

    def _describe_silence(self, index: int, active_at: float, t: float) -> str:
        """Return the symptom and the remedy. The text is constant while the fault lasts, so it is logged once."""
        if t - self._linked_at[index] < self._timeout_s and self._is_receiver[index]:
            return "transmits, but has stopped reporting what it hears; check its antenna, and reset it"
        symptom = "has stopped reporting" if np.isfinite(active_at) else "has not reported since the daemon started"
        return f"{symptom}; check its power, antenna and channel, or list it in locate.ignore_anchors"
