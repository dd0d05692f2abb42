"""Derives the engine's MoteTelemetry from the decoder's counters and the motes' status reports."""

import math

from motefix.config import EngineConfig
from motefix.decoding.decoder import StreamDecoder
from motefix.engine.coverage import COVERAGE_WINDOW_FRACTION
from motefix.presence_state import MoteTelemetry

BATTERY_DEAD_BAND_V = 0.05
"""A smaller change is not passed on, so that measurement noise does not republish a tag's status."""
MIN_POLL_INTERVAL_S = 0.9


class TelemetrySampler:
    def __init__(self, config: EngineConfig, decoder: StreamDecoder, previous: TelemetrySampler | None) -> None:
        """After a reload, `previous` supplies the motes' roles until their next status reports."""
        self.latest = MoteTelemetry()
        self._roles: dict[str, str] = previous._roles if previous else {}
        self._config, self._decoder = config, decoder
        self._battery_v: dict[str, float] = {}
        self._frame_count = 0
        self._frame_received_at = self._polled_at = -math.inf

    def poll_changes(self, now: float) -> MoteTelemetry | None:
        """Return an update if anything has changed. `now` is monotonic."""
        if now - self._polled_at < MIN_POLL_INTERVAL_S:
            return None
        self._polled_at = now
        frame_count = sum(counters.frames for counters in self._decoder.counters)
        if frame_count != self._frame_count:
            self._frame_count, self._frame_received_at = frame_count, now
        motes = {str(address): mote for address, mote in self._decoder.motes.items()}
        changed_voltages = {
            address: round(mote.battery_v, 2)
            for address, mote in motes.items()
            if mote.battery_v and abs(mote.battery_v - self._battery_v.get(address, 0)) >= BATTERY_DEAD_BAND_V
        }
        self._battery_v |= changed_voltages
        self._roles |= {address: mote.role for address, mote in motes.items() if mote.role}
        is_listed = self._config.id_resolver.is_listed
        anchors = [address for address, role in self._roles.items() if role == "anchor"]
        telemetry = MoteTelemetry(
            has_sink_traffic=now - self._frame_received_at < COVERAGE_WINDOW_FRACTION * self._config.lost_after,
            battery_v=changed_voltages,
            unlisted_anchors=tuple(sorted(address for address in anchors if not is_listed(address))),
        )
        previous, self.latest = self.latest, MoteTelemetry(telemetry.has_sink_traffic, {}, telemetry.unlisted_anchors)
        return telemetry if changed_voltages or self.latest != previous else None
