"""Anchors, tags and emitters in a building, and the readings that they produce."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from motefix.readings import NO_SENDER, Readings
from motefix.simulator.building import FLOOR_HEIGHT_M, TAG_HEIGHT_M, Building
from motefix.simulator.channel_model import ChannelModel
from motefix.simulator.mobility import MobilityModel
from motefix.simulator.scenario import Scenario
from motefix_calibration.arrays import FloatArray, IntArray

EMITTER_START_S = 10.0
"""Until then the channel is idle, so that each receiver's noise floor can be estimated."""
MAX_EMITTER_GAIN_DB = 5.0
MIN_ANCHOR_INTERVAL_S = 4
SENDER_BATCH_SIZE = 500
"""Bounds the size of the link matrices."""


@dataclass(frozen=True)
class GroundTruth:
    """True positions of some radios. z is the height above each one's own floor, as in a site's tables."""

    ids: list[str]
    xyz: FloatArray
    floor: IntArray


class Network:
    """A discrete-time simulation whose step is one beacon period. Radio indices run over anchors, tags, emitters."""

    def __init__(self, scenario: Scenario, start: float = 0.0) -> None:
        self.scenario, self.start, self.period = scenario, start, 1 / scenario.beacons
        layout_rng, mobility_rng, channel_rng, self._rng = np.random.default_rng(scenario.seed).spawn(4)
        anchor_count, mote_count = scenario.anchors, scenario.anchors + scenario.tags
        radio_count = mote_count + scenario.emitters

        first_tag_address = 10 ** max(len(str(anchor_count)), 2) + 1
        self.addresses = np.r_[1 : anchor_count + 1, first_tag_address : first_tag_address + scenario.tags]
        self.ids = [str(address) for address in self.addresses]
        self.anchor_indices, self.tag_indices = np.arange(anchor_count), np.arange(anchor_count, mote_count)
        self._emitter_indices = np.arange(mote_count, radio_count)

        self.building = Building(scenario, layout_rng)
        self._anchor_xyz = self.building.sample_anchor_positions(anchor_count, layout_rng)
        self._emitter_xyz = self.building.sample_positions(scenario.emitters, layout_rng)
        walker_count = round(scenario.tags * scenario.walking)
        self.mobility = MobilityModel(self.building, scenario.tags, walker_count, mobility_rng)
        self.channel_model = ChannelModel(self.building, radio_count, scenario.gain_spread, channel_rng)
        emitter_gains_db = layout_rng.uniform(-MAX_EMITTER_GAIN_DB, MAX_EMITTER_GAIN_DB, scenario.emitters)
        self.channel_model.gain_db[mote_count:] = emitter_gains_db

        self.on = np.ones(radio_count, bool)
        """Whether each radio is switched on. One that is off neither transmits nor receives."""
        self._beacon_phases = self._rng.uniform(0.01, 0.99, mote_count)
        # An interval that is coprime to the hopping sequence's length puts each anchor's beacons on every channel.
        intervals_s = itertools.count(MIN_ANCHOR_INTERVAL_S)
        self._anchor_interval_s = next(s for s in intervals_s if math.gcd(s, len(scenario.channels)) == 1)
        self.step_count = 0

    @property
    def elapsed(self) -> float:
        """Simulated seconds since `start`."""
        return self.step_count / self.scenario.beacons

    @property
    def t(self) -> float:
        """The current simulated time."""
        return self.start + self.elapsed

    @property
    def channel(self) -> int:
        """The current channel of the hopping sequence."""
        return self.scenario.channels[int(self.elapsed) % len(self.scenario.channels)]

    def step(self) -> Readings:
        """Advance by one period. Return the packets received in it, in order of time, and any energy samples."""
        readings = self._exchange_beacons()
        self.step_count += 1
        if self.scenario.energy and self.step_count % self.scenario.beacons == 0:
            return Readings.concatenate([readings, self.sample_energy(self.anchor_indices)])
        return readings

    def run(self, seconds: float) -> Readings:
        """Advance by `seconds`, and by at least one period. Return all readings as one batch."""
        return Readings.concatenate([self.step() for _ in range(max(round(seconds / self.period), 1))])

    def sample_energy(self, anchors: IntArray, channel: int | None = None) -> Readings:
        """Measure the channel energy at the anchors with these indices.

        Emitters are stationary and transmit continuously on the scenario's first channel, which is also the default.
        """
        emitter_channel = self.scenario.channels[0]
        channel, anchors = channel or emitter_channel, anchors[self.on[anchors]]
        are_emitters_active = channel == emitter_channel and self.elapsed > EMITTER_START_S
        emitters = self._emitter_indices[self.on[self._emitter_indices] & are_emitters_active]
        xyz = self.get_positions(self.elapsed)
        power_dbm = self.channel_model.compute_received_power(xyz, emitters, anchors, channel, self.elapsed)
        rssi_dbm = self.channel_model.sample_rssi((10 ** (power_dbm / 10)).sum(axis=0), anchors)
        count = len(anchors)
        return self._build_readings(channel, np.full(count, self.elapsed), np.full(count, NO_SENDER), anchors, rssi_dbm)

    def move(self, tag: int, x: float, y: float, floor: int = 0, seconds: float = 0.0) -> None:
        """Move the tag with this index among the tags to a position, in `seconds`, and keep it there."""
        xyz = np.array([x, y, floor * FLOOR_HEIGHT_M + TAG_HEIGHT_M])
        self.mobility.set_destination(tag, xyz, self.elapsed, seconds)

    def truth(self) -> GroundTruth:
        """Return the current positions of the tags."""
        return _build_truth(self.ids[self.scenario.anchors :], self.mobility.get_positions(self.elapsed))

    def get_anchor_truth(self) -> GroundTruth:
        """Return the positions of the anchors."""
        return _build_truth(self.ids[: self.scenario.anchors], self._anchor_xyz)

    def get_emitter_truth(self) -> GroundTruth:
        """Return the positions of the emitters."""
        return _build_truth([f"emitter{index + 1}" for index in range(self.scenario.emitters)], self._emitter_xyz)

    def get_positions(self, elapsed: float | FloatArray) -> FloatArray:
        """Return the position of every radio, shape (radio_count, 3), at one time or at one for each tag."""
        return np.vstack([self._anchor_xyz, self.mobility.get_positions(elapsed), self._emitter_xyz])

    def _exchange_beacons(self) -> Readings:
        """Transmit one beacon of each tag and of each anchor that is due, and return those that are received."""
        send_times = self.elapsed + self._beacon_phases * self.period
        xyz = self.get_positions(send_times[self.tag_indices])
        is_due = (self.anchor_indices + self.step_count) % (self._anchor_interval_s * self.scenario.beacons) == 0
        senders = np.r_[self.anchor_indices[is_due], self.tag_indices]
        senders = senders[self.on[senders]]
        senders = senders[np.argsort(send_times[senders])]
        receivers = np.flatnonzero(self.on[: len(self.ids) if self.scenario.cooperative else self.scenario.anchors])
        batches = []
        for batch in np.array_split(senders, len(senders) // SENDER_BATCH_SIZE + 1):
            power_dbm = self.channel_model.compute_received_power(xyz, batch, receivers, self.channel, self.elapsed)
            is_received, rssi_dbm = self.channel_model.sample_reception(power_dbm, receivers)
            rows, columns = np.nonzero(is_received & (batch[:, None] != receivers))
            batches.append((send_times[batch[rows]], batch[rows], receivers[columns], rssi_dbm[rows, columns]))
        return self._build_readings(self.channel, *map(np.concatenate, zip(*batches, strict=True)))

    def _build_readings(
        self, channel: int, elapsed: FloatArray, tx: IntArray, rx: IntArray, rssi_dbm: FloatArray
    ) -> Readings:
        count = len(rssi_dbm)
        return Readings(self.ids, self.start + elapsed, tx, rx, rssi_dbm, np.full(count, channel), np.ones(count))


def _build_truth(ids: list[str], xyz: FloatArray) -> GroundTruth:
    floor, height_m = np.divmod(xyz[:, 2], FLOOR_HEIGHT_M)
    return GroundTruth(ids, np.column_stack([xyz[:, :2], height_m]), floor.astype(int))
