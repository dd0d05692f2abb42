"""A bounded sample of the tags' readings, from which self-calibration learns."""

import heapq
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from motefix.solvers.base import Solver, TrackingStep
from motefix.solvers.track_table import TrackTable
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.self_calibration.samples import MAX_SAMPLES, TagSamples


@dataclass(frozen=True)
class SamplingParameters:
    """The interval between collections bounds their cost to a few percent of the tracker's."""

    tags_per_second: float = 8.0
    interval_per_age: float = 0.01
    """The interval is also at least this fraction of the time since the first collection."""
    max_interval_s: float = 60.0
    initial_tag_count: int = 24
    tag_count_growth_per_s: float = 6.0
    """The first fits use fewer tags: they are cheap, and are replaced within seconds."""
    forgetting_time_s: float = 3_600.0
    """A sample's odds of being retained fall by a factor of e in this time."""


PARAMETERS = SamplingParameters()


class TagSampleReservoir:
    """Weighted reservoir sampling with exponential forgetting (the Gumbel top-k method) of the tracker's observations.

    A stationary tag has one sample for each stop, which is replaced as its average improves, so that repeated readings
    do not count as new evidence. A moving tag adds one at each collection. Every tag has the same total weight.
    """

    def __init__(self, samples: TagSamples, forgetting_time_s: float = PARAMETERS.forgetting_time_s) -> None:
        """Continue from `samples`, which count as collected at the first collection."""
        self._forgetting_time_s = forgetting_time_s
        self.samples = samples
        self._rng = np.random.default_rng(0)
        self._times = np.zeros(len(samples))
        """Of each sample's collection, in seconds since the first collection."""
        self._log_priorities = self._rng.gumbel(size=len(samples))
        self._start_time: float | None = None
        self._next_time = -np.inf

    def is_collection_due(self, t: float) -> bool:
        """Return whether the interval since the last collection has passed at the monotonic time `t`."""
        return t >= self._next_time

    def collect_samples(
        self,
        t: float,
        solver: Solver,
        tracks: TrackTable,
        heights_m: Mapping[str, float],
        live_anchors: BoolArray,
        threshold_dbm: FloatArray | None,
    ) -> bool:
        """Sample the tags that were solved at `t`, the keys of `heights_m`. Return whether any sample was added."""
        if not heights_m:
            return False
        self._start_time = t if self._start_time is None else self._start_time
        age_s = t - self._start_time
        tag_count = min(PARAMETERS.initial_tag_count + int(PARAMETERS.tag_count_growth_per_s * age_s), MAX_SAMPLES)
        keys = heapq.nsmallest(tag_count, heights_m, key=_hash_key)  # the same subset each time
        interval_s = max(len(keys) / PARAMETERS.tags_per_second, PARAMETERS.interval_per_age * age_s)
        self._next_time = t + min(interval_s, PARAMETERS.max_interval_s)

        state = tracks.gather_states(keys, solver.create_state)
        observed = solver.extract_samples(
            state, np.array([heights_m[key] for key in keys]), live_anchors, threshold_dbm
        )
        if observed is None:
            return False
        samples, stationary_s = observed
        samples, is_informative = replace(samples, tag=np.array(list(map(_hash_key, keys)))), samples.is_informative
        self._add_samples(age_s, samples[is_informative], stationary_s[is_informative])
        return bool(is_informative.any())

    def _add_samples(self, age_s: float, new: TagSamples, stationary_s: FloatArray) -> None:
        """Append `new` in place of the earlier samples of the same stops, then evict the lowest priorities."""
        is_same_stop = (self.samples.tag[:, None] == new.tag) & (self._times[:, None] >= age_s - stationary_s)
        is_kept = ~is_same_stop.any(axis=1)
        samples = TagSamples.concatenate([self.samples[is_kept], new])
        times = np.r_[self._times[is_kept], np.full(len(new), age_s)]
        log_priorities = np.r_[self._log_priorities[is_kept], self._rng.gumbel(size=len(new))]
        _, tag_index, tag_counts = np.unique(samples.tag, return_inverse=True, return_counts=True)
        scores = log_priorities + times / self._forgetting_time_s - np.log(tag_counts[tag_index])
        rows = np.sort(np.argsort(-scores)[:MAX_SAMPLES])
        self.samples, self._times, self._log_priorities = samples[rows], times[rows], log_priorities[rows]


def sample_tracking_steps(solver: Solver, steps: Iterable[TrackingStep]) -> TagSamples:
    """Track the tags of `steps`, and return a sample in which all times are equally likely."""
    anchor_count = solver.config.calibration.reference_points.anchor_count
    reservoir, tracks = TagSampleReservoir(TagSamples.empty(anchor_count), np.inf), TrackTable()
    for step in steps if solver.measurement_model == "propagation" else ():
        measurements = step.measurements
        _, tracks = tracks.advance(solver, step.keys, measurements, step.elapsed_s)
        if reservoir.is_collection_due(step.t):
            heights_m = dict(zip(step.keys, measurements.heights_m.tolist(), strict=True))
            reservoir.collect_samples(
                step.t, solver, tracks, heights_m, measurements.live_anchors, measurements.threshold_dbm
            )
        tracks = tracks.remove(step.ended_keys)
    return reservoir.samples


def _hash_key(key: str) -> int:
    """Return a number for a tag's key that is the same in every process."""
    return zlib.crc32(key.encode(errors="replace"))
