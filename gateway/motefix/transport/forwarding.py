"""Sinks on other gateways: the MQTT payloads, and the solving gateway's end of the protocol.

A forwarding gateway publishes its sinks' bytes undecoded, so one decoder and one recording serve all sinks.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import msgspec
from paho.mqtt.client import MQTTMessage

from motefix.clock import Clock
from motefix.site.schema import SiteFile
from motefix.transport.mqtt import MqttConnection
from motefix.transport.receive_queue import ReceiveQueue
from motefix.transport.topics import format_gateway_topic

HEARTBEAT_INTERVAL_S = 2.0
GATEWAY_TIMEOUT_S = 10.0
MAX_BATCH_DELAY_S = 3.0
"""A batch that was delayed for longer is dropped, because its readings would count in the wrong tick."""
MAX_CLOCK_DRIFT = 1e-3
"""The assumed bound on the relative frequency error of two gateways' monotonic clocks."""


class ForwardedBatch(msgspec.Struct, array_like=True):
    """The payload of `gateways/<name>/batches`. The field order is the wire format."""

    version: Literal[1]
    session_id: int
    """Random for each start of the forwarder."""
    sequence: int
    monotonic_time: float
    """On the forwarder's clock."""
    chunks: list[tuple[str, bytes]]
    """A sink's URL, and bytes received from it."""
    problems: dict[str, str | None]
    """By sink URL."""


class SinkCommand(msgspec.Struct, array_like=True):
    """The payload of `gateways/<name>/commands`. The field order is the wire format."""

    version: Literal[1]
    url: str
    data: bytes | None
    """Bytes to write to the sink, or None to reopen its port."""


def decode_payload[T](message: MQTTMessage, payload_type: type[T]) -> T | None:
    """Return the MessagePack payload, or None if it is malformed or was retained from an earlier session."""
    if message.retain:
        return None
    try:
        return msgspec.msgpack.decode(message.payload, type=payload_type)
    except msgspec.MsgspecError, UnicodeDecodeError:
        return None


class RemoteGateway:
    """Receives one forwarder's batches. Bytes are timestamped on arrival, so the two clocks need not agree."""

    def __init__(
        self,
        config: SiteFile,
        name: str,
        connection: MqttConnection,
        receive_queue: ReceiveQueue,
        drop_counts: Counter[str],
        clock: Clock,
    ) -> None:
        self._name, self._topic = name, format_gateway_topic(config.site.name, name)
        self._connection, self._receive_queue = connection, receive_queue
        self._drop_counts, self._clock = drop_counts, clock
        self._sink_indices = {sink.url: index for index, sink in enumerate(config.sinks) if sink.gateway == name}
        self._last_batch: ForwardedBatch | None = None
        self._last_received_at = -math.inf
        self._min_clock_offset = math.inf
        connection.subscribe(f"{self._topic}/batches", self._handle_batch)

    def get_problem(self, url: str) -> str | None:
        if not self._last_batch or self._clock.monotonic() - self._last_received_at > GATEWAY_TIMEOUT_S:
            return f"no data from gateway {self._name}"
        return self._last_batch.problems.get(url, f"the site file on gateway {self._name} does not list this sink")

    def send_command(self, command: SinkCommand) -> None:
        if self._connection.is_connected:
            self._connection.client.publish(f"{self._topic}/commands", msgspec.msgpack.encode(command))

    def close(self) -> None:
        self._connection.unsubscribe(f"{self._topic}/batches")

    def _handle_batch(self, message: MQTTMessage) -> None:
        """Queue a batch's bytes unless it is malformed, duplicate or late, and mark a discontinuity at each gap."""
        batch = decode_payload(message, ForwardedBatch)
        if not batch:
            self._drop_counts["unreadable forwarded batches"] += 1
            return
        previous = self._last_batch if self._last_batch and self._last_batch.session_id == batch.session_id else None
        if previous and batch.sequence <= previous.sequence:
            self._drop_counts["duplicate forwarded batches"] += 1
            return
        self._last_batch = batch
        is_late = self._estimate_delay(batch, is_new_session=previous is None) > MAX_BATCH_DELAY_S
        missing_count = batch.sequence - previous.sequence - 1 if previous else 0
        if missing_count:
            self._drop_counts["missing forwarded batches"] += missing_count
        if is_late or missing_count or not previous:
            for sink_index in self._sink_indices.values():
                self._receive_queue.mark_discontinuity(sink_index)
        if is_late:
            self._drop_counts["late forwarded batches"] += 1
            return
        for url, data in batch.chunks:
            if url in self._sink_indices:
                self._receive_queue.put(self._sink_indices[url], data)

    def _estimate_delay(self, batch: ForwardedBatch, is_new_session: bool) -> float:
        """Update the minimum filter on the clock offset, and return the batch's one-way delay above it, in seconds.

        The minimum rises at MAX_CLOCK_DRIFT, so that a slow clock is not mistaken for a growing delay.
        """
        now = self._clock.monotonic()
        offset = now - batch.monotonic_time
        drifted_minimum = self._min_clock_offset + MAX_CLOCK_DRIFT * (now - self._last_received_at)
        self._min_clock_offset = offset if is_new_session else min(offset, drifted_minimum)
        self._last_received_at = now
        return offset - self._min_clock_offset


@dataclass(frozen=True)
class RemoteSinkConnection:
    """The SinkConnection of a sink behind a forwarding gateway."""

    gateway: RemoteGateway
    url: str

    @property
    def problem(self) -> str | None:
        """Why the forwarder or its sink is not connected, or None if both are."""
        return self.gateway.get_problem(self.url)

    def write(self, data: bytes) -> None:
        self.gateway.send_command(SinkCommand(1, self.url, data))

    def reopen(self) -> None:
        self.gateway.send_command(SinkCommand(1, self.url, None))
