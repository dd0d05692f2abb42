"""The daemon's decoded readings for `motefix setup`, which cannot open the sinks while the daemon holds them."""

import time
from collections import deque

import numpy as np
from msgspec import Struct

from motefix.messages import Health, SinkHealth
from motefix.readings import Readings

MAX_BATCHES = 64
IDLE_TIMEOUT_S = 10.0
"""Readings are buffered only for this long after a request."""


class TapResponse(Struct):
    """The body of `/api/readings`: the columns of `Readings`, and the daemon's view of its sinks."""

    site_name: str
    cursor: int
    """The value of `?after=` that yields the following readings."""
    sinks: list[SinkHealth]
    tag_addresses: list[str]
    ids: list[str]
    t: list[float]
    tx: list[int]
    rx: list[int]
    rssi_dbm: list[float]
    channel: list[int]
    count: list[float]

    def to_readings(self) -> Readings:
        """Convert the columns to arrays."""
        tx, rx, channel = (np.array(column, int) for column in (self.tx, self.rx, self.channel))
        return Readings(self.ids, np.array(self.t), tx, rx, np.array(self.rssi_dbm), channel, np.array(self.count))


class ReadingsTap:
    """A bounded buffer, written by the main loop and read by the server thread."""

    def __init__(self) -> None:
        self._batches: deque[tuple[int, Readings]] = deque(maxlen=MAX_BATCHES)
        self._request_time = -float("inf")

    def add_readings(self, readings: Readings) -> None:
        """Buffer `readings` if a client is polling. A cursor is monotonic microseconds, which outlast a restart."""
        if time.monotonic() - self._request_time > IDLE_TIMEOUT_S:
            self._batches.clear()
        elif len(readings):
            self._batches.append((time.monotonic_ns() // 1000, readings))

    def read_after(self, cursor: int, site_name: str, health: Health | None) -> TapResponse:
        """Return the buffered readings that were added after `cursor`."""
        self._request_time = time.monotonic()
        batches = {added: readings for added, readings in list(self._batches) if added > cursor}
        readings = Readings.concatenate(list(batches.values())) if batches else Readings.empty()
        return TapResponse(
            site_name=site_name,
            cursor=max(batches, default=cursor),
            sinks=health.sinks if health else [],
            tag_addresses=[address for address, mote in health.motes.items() if mote.role == "tag"] if health else [],
            ids=list(readings.ids),
            t=readings.t.tolist(),
            tx=readings.tx.tolist(),
            rx=readings.rx.tolist(),
            rssi_dbm=readings.rssi_dbm.tolist(),
            channel=readings.channel.tolist(),
            count=readings.count.tolist(),
        )
