"""The engine's interface to the package: energy samples in, `Emitters` messages and sample requests out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

import numpy as np

from motefix.config import EngineConfig
from motefix.messages import EmitterEvent, Emitters
from motefix.noise_floor_state import SavedFloors
from motefix.readings import NO_CHANNEL
from motefix.solvers.base import SolverConfig
from motefix_calibration.link_statistics import LinkStatistics
from motefix_protocol.cc2420 import CHANNELS
lazy from motefix.emitters.adaptation import ModelAdapter
lazy from motefix.emitters.channel import ChannelMonitor
lazy from motefix.emitters.extraction import NO_EMITTERS
lazy from motefix.emitters.noise_floor import NoiseFloorEstimator
lazy from motefix.emitters.sample_window import SampleWindow
lazy from motefix.emitters.sensing_matrix import SensingMatrix
lazy from motefix.emitters.sensor_selection import SensorScheduler
lazy from motefix.emitters.tracking import EmitterTracker

MAX_CHANNELS = 128


@dataclass(frozen=True)
class DetectionResult:
    """The output of one tick."""

    messages: list[Emitters | EmitterEvent]
    """Empty without samples. Otherwise the set of emitters, followed by its changes."""
    requested_anchors: list[int]
    """Indices of the anchors that should sample `requested_channel`. Empty if there is no request."""
    requested_channel: int | None


class EmitterDetector:
    """Estimates the emitters on each channel independently. Its state survives a change of calibration.

    Attributes:
        is_active: A tick may produce a request even without samples.
        dropped: Discarded samples, by reason.
    """

    def __init__(self, config: EngineConfig, dropped: Counter[str] | None = None) -> None:
        self._config = config.emitters
        self._anchor_count, self._anchor_xyz = config.points.anchor_count, config.points.anchor_xyz
        self._anchor_ids = config.points.ids[: self._anchor_count]
        self._channels: dict[int, ChannelMonitor] = {}
        self._saved_floors: dict[int, SavedFloors] = {}
        self._adapter: ModelAdapter | None = None
        self._emitter_ids = map(str, count(1))
        self._cached_matrix: tuple[SolverConfig, SensingMatrix] | None = None
        self._scheduler = SensorScheduler(self._config, self._anchor_xyz) if self._config.adaptive else None
        self._requested_channel = self._config.channel
        # With adaptive sensing a sample must stay valid until the latest time at which the next can arrive.
        request_cycle_s = self._config.request_interval + self._config.timeout + 2 * config.interval
        self._window_s = max(self._config.window, request_cycle_s) if self._config.adaptive else self._config.window
        self.is_active = self._config.adaptive
        self.dropped: Counter[str] = Counter() if dropped is None else dropped

    def migrate_state(self, previous: EmitterDetector) -> None:
        """After a reload, keep the ids and floors of `previous`, and all state if anchors and settings are the same."""
        self._emitter_ids = previous._emitter_ids
        self.restore_floors(previous.export_floors())
        if np.array_equal(self._anchor_xyz, previous._anchor_xyz) and self._config == previous._config:
            self._channels, self._adapter = previous._channels, previous._adapter
            self._cached_matrix, self._requested_channel = previous._cached_matrix, previous._requested_channel

    def restore_floors(self, channels: Iterable[SavedFloors]) -> None:
        """Use the noise floors of an earlier run as priors. Call it before the first samples."""
        self._saved_floors = {saved.channel: saved for saved in channels}

    def export_floors(self) -> tuple[SavedFloors, ...]:
        """Return the floors for a later run: those learnt in this one, and otherwise the restored ones."""
        channels = dict(self._saved_floors)
        for channel, monitor in self._channels.items():
            channels.pop(channel, None)  # the latest channels go last, and so are kept
            channels[channel] = SavedFloors(channel, monitor.noise_floors.export_floors(self._anchor_ids))
        return tuple(channels.values())[-MAX_CHANNELS:]

    def process_samples(self, t: float | None, samples: LinkStatistics, solver_config: SolverConfig) -> DetectionResult:
        """Update the estimates with one tick's energy `samples`, and schedule the next request.

        The messages depend only on the samples, never on the requests, so a replay reproduces them.
        """
        events = [
            *self._update_channel(t, channel, samples[samples.channel == channel], solver_config)
            for channel in sorted(set(samples.channel.tolist()))
        ]
        messages: list[Emitters | EmitterEvent] = [self._build_message(t), *events] if len(samples) else []
        requested_anchors: list[int] = []
        if self._scheduler and t is not None:
            monitor = None if self._requested_channel is None else self._channels.get(self._requested_channel)
            estimates, matrix = monitor.estimates if monitor else NO_EMITTERS, self._get_matrix(solver_config)
            requested_anchors = self._scheduler.schedule_requests(
                t, solver_config.calibration, matrix, estimates
            ).tolist()
        return DetectionResult(messages, requested_anchors, self._requested_channel)

    def _get_matrix(self, solver_config: SolverConfig) -> SensingMatrix:
        """Return the sensing matrix, which is built on first use after each change of calibration."""
        if self._cached_matrix is None or self._cached_matrix[0] is not solver_config:
            if self._cached_matrix and not self._cached_matrix[0].calibration.is_site_specific:
                self._adapter = None  # its corrections were those of the prior model
            self._cached_matrix = solver_config, SensingMatrix(solver_config)
        return self._cached_matrix[1]

    def _update_channel(
        self, t: float | None, channel: int, samples: LinkStatistics, solver_config: SolverConfig
    ) -> list[EmitterEvent]:
        """Pass each anchor's mean of one channel's `samples` to its monitor and the scheduler. Return the events."""
        if channel not in self._channels:
            if len(self._channels) >= MAX_CHANNELS:
                self.dropped["energy samples with the table of channels full"] += len(samples)
                return []
            window = SampleWindow(self._anchor_count, self._window_s)
            tracker = EmitterTracker(None if channel == NO_CHANNEL else channel, self._emitter_ids)
            saved = self._saved_floors[channel].floors if channel in self._saved_floors else {}
            saved_floors = np.array([saved.get(anchor_id, (np.nan,) * 3) for anchor_id in self._anchor_ids])
            noise_floors = NoiseFloorEstimator(self._anchor_count, self._config.noise_floor, saved_floors)
            self._channels[channel] = ChannelMonitor(self._config.max_emitters, window, noise_floors, tracker)
        monitor, matrix = self._channels[channel], self._get_matrix(solver_config)
        anchor_indices, rows = np.unique(samples.rx, return_inverse=True)
        rssi_dbm = np.bincount(rows, samples.count * samples.rssi_dbm) / np.bincount(rows, samples.count)
        is_trusted = solver_config.calibration.select_anchors("propagation")
        self._adapter = self._adapter or ModelAdapter(self._anchor_count)
        events = monitor.process_samples(t, anchor_indices, rssi_dbm, matrix, is_trusted, self._adapter)

        if self._requested_channel is None and channel in CHANNELS:
            self._requested_channel = channel
        if self._scheduler and self._requested_channel in (None, channel):
            self._scheduler.record_responses(t or 0.0, anchor_indices, monitor.has_changed)
        return events

    def _build_message(self, t: float | None) -> Emitters:
        """List the emitters of every channel that has current samples."""
        emitters, is_used = [], np.zeros(self._anchor_count, bool)
        for _, monitor in sorted(self._channels.items()):
            is_current = monitor.window.select_current_anchors(t or 0.0)
            if is_current.any():
                is_used |= is_current
                emitters += monitor.tracker.list_emitters()
        return Emitters(t, len(emitters), emitters, int(is_used.sum()))
