"""The broker's intended retained state and the messages still to be sent, in bounded memory."""

from collections import Counter

from motefix.outputs.event_queue import EventQueue
from motefix.transport.mqtt import MqttConnection


class Outbox:
    """Passes messages to paho only while it is connected and has no backlog.

    paho's own queues are unbounded, and resend stale values after fresh ones. State is therefore sent at QoS 0, as
    the latest value of each topic, and in full after each reconnection. Events are sent in order at QoS 1.
    """

    def __init__(self, connection: MqttConnection, prefix: str) -> None:
        self.retained: dict[str, bytes] = {}
        """The payload that the broker should retain, by topic."""
        self.drop_counts: Counter[str] = Counter()
        self.event_queue = EventQueue()
        self._connection, self._prefix = connection, prefix
        self._unsent: dict[str, tuple[bytes, bool]] = {}
        """The payload and retain flag, by topic."""
        self._session_count = 0

    def set_retained(self, topic: str, payload: bytes) -> None:
        self.retained[topic] = payload
        self._unsent[topic] = payload, True

    def clear_retained(self, topic: str) -> None:
        self.retained.pop(topic, None)
        self._unsent[topic] = b"", True

    def send_transient(self, topic: str, payload: bytes) -> None:
        """Queue a message that is not retained, and is dropped if the broker is disconnected."""
        self._unsent[topic] = payload, False

    def enqueue_event(self, topic: str, payload: bytes) -> None:
        """Queue a message that outlasts a disconnection. A full queue drops its oldest event."""
        self.event_queue.append((topic.removeprefix(f"{self._prefix}/"), payload))

    def resend_retained(self) -> None:
        """Queue all retained state, after every message that is already queued."""
        for topic, payload in self.retained.items():
            self._unsent.pop(topic, None)
            self._unsent[topic] = payload, True

    def flush(self, force: bool = False) -> None:
        """Pass the queued messages to paho. Unless `force`, defer them while paho has a backlog."""
        client = self._connection.client
        self.event_queue.remove_acknowledged()
        if not self._connection.is_connected:
            self._unsent.clear()
            return
        if self._session_count != self._connection.session_count:
            self._session_count = self._connection.session_count
            self.resend_retained()
        elif client.want_write() and not force:
            return
        for topic, (payload, retain) in self._unsent.items():
            client.publish(topic, payload, retain=retain)
        self._unsent.clear()
        self.event_queue.send_events(client, self._prefix)
