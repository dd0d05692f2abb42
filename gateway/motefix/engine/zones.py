"""Zone membership of tags, with hysteresis by a cumulative sum (CUSUM) test.

A region is the part of the site that one particular set of zones covers, or that none does. A tag is in one region at
a time, so adjacent rooms exclude each other, while a desk is entered without leaving its room. With the probabilities
p of the most probable region and q of the current one, a fix that comes Δt after the previous one gives

    S = max(S + (min(log(p / q), max_log_odds) - cusum_drift) Δt, 0)

and the tag changes to the most probable region when S reaches `cusum_threshold`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct
lazy import shapely

from motefix.config import ZoneConfig
from motefix.engine.zone_index import ZoneIndex
from motefix.messages import ZoneEvent
from motefix.solvers.base import Estimates
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import ReferencePoints, compute_anchor_spacing

SAMPLE_COUNT = 64
"""Equally weighted quasi-Monte Carlo samples of each fix's Gaussian."""
RESTORED_STATE_AGE_S = 1.0
"""Weights the first fix after a restart, so that clear evidence changes the zone at once."""
NO_REGION = -1
UNZONED_REGION = 0
"""The key of the region that no zone covers."""


@dataclass(frozen=True)
class HysteresisParameters:
    """Chosen with benchmarks/zones.py, for prompt crossings and almost no changes of a stationary tag's zone."""

    cusum_drift: float = 0.6
    """The log odds by which another region may be more probable than the current one indefinitely."""
    cusum_threshold: float = 1.5
    """In log odds times seconds."""
    max_log_odds: float = 2.0
    """Of one fix, so that a single outlier at the default interval changes nothing."""
    exterior_weight: float = 0.25
    """The prior weight of a position that is in no zone and just outside the anchors' convex hull: usually outdoors."""
    exterior_band_width: float = 0.5
    """How far from the hull that applies, in anchor spacings."""
    max_time_step_s: float = 10.0
    """A longer gap between two fixes counts as this long."""


HYSTERESIS = HysteresisParameters()


class ZoneState(Struct, frozen=True, gc=False):
    """The zones of one tag, and the state of its CUSUM test."""

    names: tuple[str, ...]
    """Every zone that the tag is in, smallest first."""
    probability: float | None
    """That the tag is in `names[0]`, to two decimals."""
    definitions_hash: int
    """Of the zone definitions to which `region_key` and `zone_index` refer."""
    region_key: int
    zone_index: int | None
    """Of `names[0]`."""
    t: float | None
    """Of the last fix."""
    cusum_statistic: float = 0.0

    @property
    def zone(self) -> str | None:
        return self.names[0] if self.names else None


class ZoneClassifier:
    """Assigns position estimates to zones. It is immutable: the caller keeps each tag's `ZoneState`."""

    def __init__(self, zones: Sequence[ZoneConfig], points: ReferencePoints) -> None:
        self._index = ZoneIndex(zones) if zones else None
        self._points = points
        self._definitions_hash = hash(tuple(zones))

    def update_states(
        self, t: float | None, states: Sequence[ZoneState | None], estimates: Estimates
    ) -> list[ZoneState | None]:
        """Return each tag's state after its fix at time `t`. A tag without a position keeps its state.

        A tag with no state, or with one from other zone definitions, takes its most probable region at once.
        """
        if self._index is None:
            return [None if located else state for state, located in zip(states, estimates.located, strict=True)]
        rows, updated = np.flatnonzero(estimates.located), list(states)
        samples = _sample_gaussians(estimates.xy[rows], estimates.covariance[rows])
        hits = self._index.query_samples(samples, estimates.floor[rows])
        if estimates.outside_bounds is not None:  # such a tag's position is only the best one inside the bounds
            hits = hits.select(~estimates.outside_bounds[rows][hits.tag])
        region_keys = self._index.compute_region_keys(hits, len(rows) * SAMPLE_COUNT).reshape(-1, SAMPLE_COUNT)
        current = [self._validate_state(states[row]) for row in rows.tolist()]
        current_keys = np.array([state.region_key if state else NO_REGION for state in current], np.int64)
        unzoned_weights = self._weigh_unzoned_samples(samples, region_keys == UNZONED_REGION)
        candidate_samples, log_odds = _find_candidate_regions(region_keys, current_keys, unzoned_weights)
        statistics = _update_cusum(current, t, log_odds)
        changes = statistics >= HYSTERESIS.cusum_threshold
        statistics[changes] = 0

        region_keys = np.where(changes, region_keys[np.arange(len(rows)), candidate_samples], current_keys)
        names = [state.names if state else () for state in current]
        zone_indices = [state.zone_index if state else None for state in current]
        chosen_samples = np.where(changes, np.arange(len(rows)) * SAMPLE_COUNT + candidate_samples, -1)
        candidate_zones = hits.select(hits.sample == chosen_samples[hits.tag]).group_by_tag()
        for index in np.flatnonzero(changes).tolist():
            names[index] = tuple(dict.fromkeys(self._index.names[zone] for zone in candidate_zones[index]))
            zone_indices[index] = min(candidate_zones[index], default=None)
        is_in_smallest_zone = hits.zone == np.array(zone_indices, float)[hits.tag]
        probabilities = (np.bincount(hits.tag, is_in_smallest_zone, len(rows)) / SAMPLE_COUNT).round(2)
        columns = rows.tolist(), names, probabilities.tolist(), region_keys.tolist(), zone_indices, statistics.tolist()
        for row, tag_names, probability, region_key, zone_index, statistic in zip(*columns, strict=True):
            probability = None if zone_index is None else probability
            updated[row] = ZoneState(
                tag_names, probability, self._definitions_hash, region_key, zone_index, t, statistic
            )
        return updated

    def restore_state(self, names: tuple[str, ...], floor: int | None, t: float) -> ZoneState:
        """Return the state of a tag that an earlier run left in the zones `names`, as of time `t`.

        With its `floor`, hysteresis applies to its next fix. Without, that fix decides its region at once.
        """
        if self._index is None or floor is None:
            return ZoneState(names, None, 0, NO_REGION, None, None)
        region_key, zone_index = self._index.find_region(names, floor)
        return ZoneState(names, None, self._definitions_hash, region_key, zone_index, t - RESTORED_STATE_AGE_S)

    @cached_property
    def _exterior_band(self) -> shapely.Geometry:
        """The strip just outside the anchors' convex hull."""
        hull = shapely.MultiPoint(self._points.anchor_xyz[:, :2]).convex_hull
        band = hull.buffer(HYSTERESIS.exterior_band_width * compute_anchor_spacing(self._points)) - hull
        shapely.prepare(band)
        return band

    def _weigh_unzoned_samples(self, samples: FloatArray, is_unzoned: BoolArray) -> FloatArray:
        """Return each tag's total prior weight of the `samples` that `is_unzoned` (tag_count, SAMPLE_COUNT) marks."""
        counts = is_unzoned.sum(axis=1)
        tag, sample = np.divmod(np.flatnonzero(is_unzoned & (counts < SAMPLE_COUNT)[:, None]), SAMPLE_COUNT)
        is_exterior = shapely.intersects_xy(self._exterior_band, *samples[:, tag, sample])
        exterior_counts = np.bincount(tag, is_exterior, len(counts))
        weights: FloatArray = counts - (1 - HYSTERESIS.exterior_weight) * exterior_counts
        return weights

    def _validate_state(self, state: ZoneState | None) -> ZoneState | None:
        """Return `state` if it was computed under this classifier's zone definitions, and None otherwise."""
        return state if state and state.definitions_hash == self._definitions_hash else None


def list_zone_events(
    tag_id: str, t: float | None, before: ZoneState | None, after: ZoneState | None
) -> list[ZoneEvent]:
    """Return the events of a change of state: exits from the inside out, then entries from the outside in."""
    old_names, new_names = before.names if before else (), after.names if after else ()
    if old_names == new_names:
        return []
    exits = [ZoneEvent(tag_id, t, name, "exit") for name in old_names if name not in new_names]
    return exits + [ZoneEvent(tag_id, t, name, "enter") for name in reversed(new_names) if name not in old_names]


def _sample_gaussians(xy: FloatArray, covariance: FloatArray) -> FloatArray:
    """Return (2, tag_count, SAMPLE_COUNT) samples of each N(`xy`, `covariance`), on a golden-angle spiral."""
    index = np.arange(SAMPLE_COUNT)
    radius, angle = np.sqrt(-2 * np.log1p(-(index + 0.5) / SAMPLE_COUNT)), index * np.pi * (3 - 5**0.5)
    # The closed form of a 2 x 2 matrix's square root.
    shifted = covariance + np.sqrt(np.maximum(np.linalg.det(covariance), 0))[:, None, None] * np.eye(2)
    square_root = shifted / np.sqrt(np.linalg.trace(shifted) + 1e-12)[:, None, None]
    spiral = np.array([np.ones(SAMPLE_COUNT), radius * np.cos(angle), radius * np.sin(angle)])
    samples: FloatArray = np.dstack([xy.T, square_root.transpose(1, 0, 2)]) @ spiral
    return samples


def _find_candidate_regions(
    region_keys: IntArray, current_keys: IntArray, unzoned_weights: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return the index of a sample in each tag's candidate region, and its log odds against the current region.

    The candidate is the region without zones only if its samples' `unzoned_weights` (tag_count,) exceed all the other
    samples together. Otherwise it is the most probable other region, so rooms that share a fix do not lose to it.
    """
    # The mode of each row is the longest run of its sorted keys.
    sorted_keys, index = np.sort(region_keys, axis=1), np.arange(SAMPLE_COUNT)
    run_starts = np.maximum.accumulate(index * (np.diff(sorted_keys, axis=1, prepend=NO_REGION) != 0), axis=1)
    run_lengths = (index + 1 - run_starts) * (sorted_keys != UNZONED_REGION)
    modal_keys = np.take_along_axis(sorted_keys, run_lengths.argmax(axis=1, keepdims=True), axis=1)
    current_counts = (region_keys == current_keys[:, None]).sum(axis=1)
    modal_log_odds = np.log((run_lengths.max(axis=1) + 1) / (current_counts + 1))

    unzoned_log_odds = np.log((unzoned_weights + 1) / ((region_keys != UNZONED_REGION).sum(axis=1) + 1))
    candidate_keys = np.where(unzoned_log_odds[:, None] > 0, UNZONED_REGION, modal_keys)
    log_odds = np.where(current_keys == UNZONED_REGION, -unzoned_log_odds, np.fmax(unzoned_log_odds, modal_log_odds))
    return (region_keys == candidate_keys).argmax(axis=1), log_odds.clip(0, HYSTERESIS.max_log_odds)


def _update_cusum(states: Sequence[ZoneState | None], t: float | None, log_odds: FloatArray) -> FloatArray:
    """Return the CUSUM statistics after fixes at `t` with `log_odds` against the regions; inf without a state."""
    previous = np.array([state.cusum_statistic if state else np.inf for state in states])
    times = np.array([t, *(state.t if state else None for state in states)], float)
    time_steps_s = np.fmin(np.abs(times[0] - times[1:]), HYSTERESIS.max_time_step_s)  # the maximum if a time is None
    statistics: FloatArray = np.maximum(previous + (log_odds - HYSTERESIS.cusum_drift) * time_steps_s, 0)
    return statistics
