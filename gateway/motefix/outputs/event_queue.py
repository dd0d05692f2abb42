"""The events that the broker has not acknowledged."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import MQTTErrorCode

MAX_QUEUED_EVENTS = 100_000
"""About 25 MB: seven hours of twenty walking tags."""
MAX_EVENTS_IN_FLIGHT = 1_000


type QueuedEvent = tuple[str, bytes]
"""A topic below the site's prefix, and a JSON payload."""


class EventQueue:
    """A bounded FIFO of events with consecutive sequence numbers, delivered in order and at least once (QoS 1)."""

    def __init__(self) -> None:
        self.dropped_count = 0
        self._is_restored = False
        self._events: deque[QueuedEvent] = deque()
        self._first_sequence = 0
        self._in_flight: deque[MQTTMessageInfo] = deque()
        """For the first events."""

    @property
    def sequences(self) -> range:
        """The sequence numbers of the queued events."""
        return range(self._first_sequence, self._first_sequence + len(self._events))

    def restore_events(self, events: Iterable[QueuedEvent]) -> None:
        """Queue the undelivered events of earlier runs. Only the first call counts: a reload keeps the queue."""
        for event in () if self._is_restored else events:
            self.append(event)
        self._is_restored = True

    def append(self, event: QueuedEvent) -> None:
        """Queue an event. A full queue drops its oldest."""
        if len(self._events) >= MAX_QUEUED_EVENTS:
            self._remove_first()
            self.dropped_count += 1
        self._events.append(event)

    def list_events(self, min_sequence: float) -> list[tuple[int, QueuedEvent]]:
        """Return each queued event from `min_sequence` on, with its sequence number."""
        sequences = range(int(max(min_sequence, self._first_sequence)), self.sequences.stop)
        newest_first = list(islice(reversed(self._events), len(sequences)))
        return list(zip(sequences, reversed(newest_first), strict=True))

    def remove_acknowledged(self) -> None:
        while self._in_flight and self._in_flight[0].is_published():
            self._remove_first()

    def send_events(self, client: Client, prefix: str) -> None:
        """Pass `client` the next events, up to MAX_EVENTS_IN_FLIGHT. It resends them itself after a reconnection."""
        for subtopic, payload in list(islice(self._events, len(self._in_flight), MAX_EVENTS_IN_FLIGHT)):
            info = client.publish(f"{prefix}/{subtopic}", payload, qos=1)
            info.rc = MQTTErrorCode.MQTT_ERR_SUCCESS  # paho queues a QoS 1 message even when it reports "no connection"
            self._in_flight.append(info)

    def detach_client(self) -> None:
        """Treat the unacknowledged events as unsent, because their client is closed."""
        self.remove_acknowledged()
        self._in_flight.clear()

    def _remove_first(self) -> None:
        self._events.popleft()
        self._first_sequence += 1
        if self._in_flight:
            self._in_flight.popleft()
