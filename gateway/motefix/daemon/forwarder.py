"""The service of a forwarding gateway, which relays its sinks' bytes over MQTT and solves nothing."""

import math
import random
from collections.abc import Callable

import msgspec
from paho.mqtt.client import MQTTMessage

from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.errors import SiteError
from motefix.site.schema import SiteFile
from motefix.site.sinks import Sink
from motefix.transport.connections import LocalSinkConnection, close_connections
from motefix.transport.forwarding import HEARTBEAT_INTERVAL_S, ForwardedBatch, SinkCommand, decode_payload
from motefix.transport.mqtt import MqttConnection
from motefix.transport.receive_queue import ReceiveQueue
from motefix.transport.topics import encode_topic_level, format_gateway_topic


class Forwarder:
    def __init__(self, read_config: Callable[[], SiteFile], gateway_name: str, clock: Clock = SYSTEM_CLOCK) -> None:
        self._read_config, self._gateway_name, self._clock = read_config, gateway_name, clock
        self._sinks, self._topic, self._mqtt = self._load_settings()
        self._connections: dict[str, LocalSinkConnection] = {}

    def start(self) -> None:
        self._receive_queue = ReceiveQueue(self._clock)
        self._session_id, self._sequence, self._sent_at = random.getrandbits(63), 0, -math.inf
        self._connections = {
            sink.url: LocalSinkConnection(index, sink, self._receive_queue) for index, sink in enumerate(self._sinks)
        }
        self._mqtt.subscribe(f"{self._topic}/commands", self._handle_command)
        self._mqtt.start()

    def step(self) -> float:
        """Publish the received bytes as one batch. If the broker cannot take it, it leaves a gap in the sequence."""
        now, chunks = self._receive_queue.drain()
        if chunks or now - self._sent_at >= HEARTBEAT_INTERVAL_S:
            self._sequence, self._sent_at = self._sequence + 1, now
            if self._mqtt.is_connected and not self._mqtt.client.want_write():
                url_chunks = [(self._sinks[chunk.sink_index].url, chunk.data) for chunk in chunks]
                problems = {url: connection.problem for url, connection in self._connections.items()}
                batch = ForwardedBatch(1, self._session_id, self._sequence, now, url_chunks, problems)
                self._mqtt.client.publish(f"{self._topic}/batches", msgspec.msgpack.encode(batch))
        return math.inf

    def reload(self) -> None:
        settings = self._load_settings()
        self.close()
        self._sinks, self._topic, self._mqtt = settings
        self.start()

    def close(self) -> None:
        self._mqtt.close()
        close_connections(self._connections.values())

    def _load_settings(self) -> tuple[list[Sink], str, MqttConnection]:
        """Return this gateway's sinks, its topic prefix and an unstarted MQTT connection. Raises SiteError."""
        config = self._read_config()
        sinks = [sink for sink in config.sinks if sink.gateway == self._gateway_name]
        if not sinks or not config.mqtt:
            raise SiteError(f"no sink in the site file has gateway = {self._gateway_name!r}")
        topic = format_gateway_topic(config.site.name, self._gateway_name)
        client_id = f"motefix-{encode_topic_level(config.site.name)}/{encode_topic_level(self._gateway_name)}"
        return sinks, topic, MqttConnection(config.mqtt, client_id, f"{topic}/status", self._clock)

    def _handle_command(self, message: MQTTMessage) -> None:
        """Apply a SinkCommand from the solving gateway to the sink that it names."""
        command = decode_payload(message, SinkCommand)
        if not command or command.url not in self._connections:
            return
        if command.data is None:
            self._connections[command.url].reopen()
        else:
            self._connections[command.url].write(command.data)
