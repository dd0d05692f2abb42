"""The tracker's state for a batch of tags. It holds metres and dB, not cells, so it outlasts a refit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from motefix.solvers.radiomap.gaussians import GaussianMixture
from motefix.solvers.radiomap.parameters import MOTION
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class FilterState(TrackState):
    """A distribution over each tag's position, velocity, floor and gain."""

    modes: GaussianMixture
    """Over (x, y, vx, vy), with one component for each IMM mode."""
    jump_probability: FloatArray
    """(tag_count,): that the position is independent of `modes`. It is 1 before the first update."""
    floor_probabilities: FloatArray
    """(tag_count, floor_count)."""
    gain_db: FloatArray
    """(tag_count,): the mean of the offset that is common to all of the tag's links."""
    gain_variance: FloatArray
    """(tag_count,), in dB²."""


@dataclass(frozen=True)
class LinkAverages(TrackState):
    """The exponentially weighted readings of each link since its tag stopped, or of the last tick if it is moving.

    Only the channels and directions that are in use take memory. Shapes are (tag_count, slot_count, anchor_count).
    """

    packet_count: FloatArray
    mean_power_mw: FloatArray
    """It is kept when `packet_count` is reset, for comparison with the link's next reading."""
    age_s: FloatArray
    """The time since the last reading."""
    slots: IntArray
    """(slot_count,), sorted and common to all tags: twice the channel index, plus 1 if the anchor transmits."""

    def take(self, rows: IntArray) -> Self:
        """Return the averages of the tags at the indices `rows`."""
        return type(self)(self.packet_count[rows], self.mean_power_mw[rows], self.age_s[rows], self.slots)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join `batches` along the tag axis, on the union of their slots."""
        slots = np.array(sorted({*batch.slots.tolist() for batch in batches}), int)
        aligned = [batch.expand_slots(slots) for batch in batches]
        tables = [(batch.packet_count, batch.mean_power_mw, batch.age_s) for batch in aligned]
        packet_count, mean_power_mw, age_s = map(np.concatenate, zip(*tables, strict=True))
        return cls(packet_count, mean_power_mw, age_s, slots)

    def expand_slots(self, slots: IntArray) -> Self:
        """Return the same averages on `slots`, a sorted superset of `self.slots`."""
        if len(slots) == len(self.slots):
            return self
        tag_count, _, anchor_count = self.packet_count.shape
        tables = np.zeros((3, tag_count, len(slots), anchor_count), np.float32)
        tables[:, :, np.searchsorted(slots, self.slots)] = self.packet_count, self.mean_power_mw, self.age_s
        packet_count, mean_power_mw, age_s = tables
        return type(self)(packet_count, mean_power_mw, age_s, slots)


@dataclass(frozen=True)
class StationarityState(TrackState):
    """Whether each tag is stationary, and its readings since it stopped."""

    log_odds: FloatArray
    """(tag_count,): of being stationary."""
    log_ratio: FloatArray
    """(tag_count,): what the last tick's readings added to `log_odds`."""
    displacement_log_odds: FloatArray
    """(tag_count,): of moving although the fading is unchanged."""
    duration_s: FloatArray
    """(tag_count,): the time for which the tag has been stationary; 0 while it moves."""
    track_age_s: FloatArray
    """(tag_count,): the time since the tag's first reading."""
    link_age_s: FloatArray
    """(tag_count, anchor_count): the time since each link's last reading."""
    link_interval_s: FloatArray
    """(tag_count,): the mean time between two readings of one link."""
    averages: LinkAverages

    @property
    def is_stationary(self) -> BoolArray:
        return self.duration_s > 0


@dataclass(frozen=True)
class Observation(TrackState):
    """The input of a measurement update. Shapes are (tag_count,) unless stated."""

    rssi_dbm: FloatArray
    """(tag_count, anchor_count): NaN where there is no usable reading."""
    missed_detections: BoolArray
    """(tag_count, anchor_count): the absence of a reading is evidence."""
    threshold_dbm: FloatArray
    """(tag_count, anchor_count): as in `TagMeasurements`. The rows of tags that were updated together are equal."""
    likelihood_weight: FloatArray
    """The exponent of the tempered likelihood."""
    is_moving: BoolArray
    """The readings are one tick's, of a tag that has a track."""
    uses_site_gain_prior: BoolArray
    """The gain's prior is the site's, as in `locate`, and not the track's."""
    site_gain_variance: FloatArray
    """The variance of that prior, in dB²."""
    packets_per_link: FloatArray
    diversity_order: FloatArray
    """The mean number of channels and directions of a link."""


@dataclass(frozen=True)
class UpdateSummary(TrackState):
    """By-products of each tag's last measurement update."""

    age_s: FloatArray
    """(tag_count,): the time since that update."""
    reduced_chi_square: FloatArray
    """(tag_count,): at the most probable cell."""
    measurement_xy: FloatArray
    """(tag_count, 2): the posterior mean under a flat prior, which ignores the track."""
    median_offset_m: FloatArray
    """(tag_count, 2): as in `GridPosterior`."""
    floor_index: IntArray
    """(tag_count,): the reported floor, which follows the floor probabilities with hysteresis."""
    jump_probability: FloatArray
    """(tag_count,): the posterior probability that the track restarted."""
    cell_size_m: FloatArray
    """(tag_count,): the root-mean-square side of the cells under the posterior."""
    outside_probability: FloatArray
    """(tag_count,): that the tag is outside the searched area."""
    outside_squared_distance: FloatArray
    """(tag_count,): its mean squared distance from the estimate in that case, in m²."""


@dataclass(frozen=True)
class CooperativeCorrection(TrackState):
    """Moving averages of the effect that links to other tags have on each tag's estimate."""

    offset_m: FloatArray
    """(tag_count, 2)."""
    variance_reduction: FloatArray
    """(tag_count,): the fraction of the variance that is removed."""
    sample_count: FloatArray
    """(tag_count,): the effective number of ticks in the averages."""


@dataclass(frozen=True)
class MotionVerdict(TrackState):
    """The debounced form of `StationarityState` that is published."""

    stationary_s: FloatArray
    """(tag_count,): the time for which the tag has not moved, 0 if it is moving, and NaN if that is undecided."""
    motion_s: FloatArray
    """(tag_count,): a leaky integral of the evidence of motion."""
    stop_xy: FloatArray
    """(tag_count, 2): a stationary tag's position before its links were last disturbed."""


@dataclass(frozen=True)
class RadioMapTrackState(TrackState):
    """Everything that the tracker remembers. `posterior` is `prediction` updated by `observation`."""

    initialized: BoolArray
    """(tag_count,): the tag has been located at least once."""
    prediction: FilterState
    posterior: FilterState
    observation: Observation
    last_update: UpdateSummary
    stationarity: StationarityState
    cooperation: CooperativeCorrection
    verdict: MotionVerdict


def create_track_state(tag_count: int, anchor_count: int, floor_count: int, gain_variance: float) -> RadioMapTrackState:
    """Return the state of new tags: a flat prior over position and floor, and a gain of variance `gain_variance`."""
    zeros, ones, false = np.zeros(tag_count), np.ones(tag_count), np.zeros(tag_count, bool)
    zero_xy = np.zeros((tag_count, 2))
    mode_shape, link_shape = (tag_count, MOTION.mode_count), (tag_count, anchor_count)
    modes = GaussianMixture(
        np.full(mode_shape, 1 / MOTION.mode_count), np.zeros((*mode_shape, 4)), np.tile(np.eye(4), (*mode_shape, 1, 1))
    )
    prior = FilterState(modes, ones, np.full((tag_count, floor_count), 1 / floor_count), zeros, gain_variance * ones)
    no_readings = np.zeros((tag_count, 0, anchor_count), np.float32)
    averages = LinkAverages(no_readings, no_readings, no_readings, np.zeros(0, int))
    return RadioMapTrackState(
        initialized=false,
        prediction=prior,
        posterior=prior,
        observation=Observation(
            rssi_dbm=np.full(link_shape, np.nan, np.float32),
            missed_detections=np.zeros(link_shape, bool),
            threshold_dbm=np.full(link_shape, -np.inf, np.float32),
            likelihood_weight=zeros.astype(np.float32),
            is_moving=false,
            uses_site_gain_prior=false,
            site_gain_variance=zeros,
            packets_per_link=zeros,
            diversity_order=zeros,
        ),
        last_update=UpdateSummary(zeros, zeros, zero_xy, zero_xy, np.zeros(tag_count, int), ones, ones, zeros, zeros),
        stationarity=StationarityState(
            zeros, zeros, zeros, zeros, zeros, np.zeros(link_shape, np.float32), zeros, averages
        ),
        cooperation=CooperativeCorrection(zero_xy, zeros, zeros),
        verdict=MotionVerdict(np.full(tag_count, np.nan), zeros, zero_xy),
    )
