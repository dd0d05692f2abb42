"""The most recent readings, and the radios that appear in them."""

from collections import deque

import numpy as np
from msgspec import Struct

from motefix import limits
from motefix.ids import normalize_id
from motefix.readings import NO_SENDER, Readings

WINDOW_S = 60.0
MAX_READINGS = 1_000_000


class HeardNode(Struct):
    """A radio that has sent or received within the window."""

    id: str
    last_seen: float
    is_receiver: bool = False


class ReadingWindow:
    """The identified readings of the last WINDOW_S seconds."""

    def __init__(self) -> None:
        self.nodes: dict[str, HeardNode] = {}
        """By normalized id."""
        self._batches: deque[tuple[float, Readings]] = deque()
        self._reading_count = 0

    def add_readings(self, readings: Readings, now: float) -> None:
        """Append `readings`, which arrived at `now`, and discard what has expired."""
        readings = readings[readings.tx != NO_SENDER]
        if len(readings):
            self._batches.append((now, readings))
            self._reading_count += len(readings)
            self._update_nodes(readings, now)
        while self._batches and (self._batches[0][0] < now - WINDOW_S or self._reading_count > MAX_READINGS):
            self._reading_count -= len(self._batches.popleft()[1])
        self.nodes = {key: node for key, node in self.nodes.items() if node.last_seen >= now - WINDOW_S}

    def list_batches(self) -> list[Readings]:
        """Return the window's content, oldest first."""
        return [readings for _, readings in self._batches]

    def _update_nodes(self, readings: Readings, now: float) -> None:
        """Record each radio in `readings` as seen at `now`, and whether it has been a receiver."""
        receivers = set(readings.rx.tolist())
        for index in np.union1d(readings.tx, readings.rx).tolist():
            key = normalize_id(readings.ids[index])
            if key in self.nodes or len(self.nodes) < limits.MAX_RADIOS:
                node = self.nodes.setdefault(key, HeardNode(readings.ids[index], now))
                node.last_seen = now
                node.is_receiver |= index in receivers
