"""All sinks of a site: decodes their bytes, sends them commands, and monitors their connections."""

import random
from collections import Counter
from dataclasses import asdict, dataclass
from itertools import batched, count

import structlog

from motefix.clock import Clock
from motefix.daemon.control import ControlServer
from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.ids import normalize_id
from motefix.messages import MoteCommand, SinkHealth
from motefix.site.schema import SiteFile
from motefix.site.sinks import Sink
from motefix.storage.recording import DataRecord
from motefix.transport.connections import LocalSinkConnection, SinkConnection, close_connections
from motefix.transport.forwarding import RemoteGateway, RemoteSinkConnection
from motefix.transport.mqtt import MqttConnection
from motefix.transport.receive_queue import ReceiveQueue
from motefix_protocol.cc2420 import CHANNELS
from motefix_protocol.messages import MAX_ANCHORS_PER_REQUEST, Configure, Hello, SampleEnergy
from motefix_protocol.packets import BROADCAST

SILENT_SINK_PROBLEM = (
    "open, but silent: is the mote programmed, and is a sender switched on and on its channel? "
    "A Telos rev A is held in reset unless dtr = false and rts = false"
)

log = structlog.get_logger()


@dataclass
class _MonitoredSink:
    config: Sink
    connection: SinkConnection
    idle_timer_started_at: float
    frame_count: int = 0
    """When the idle timer was last restarted."""
    is_idle: bool = False
    last_received_at: float | None = None


class SinkManager:
    def __init__(self, config: SiteFile, mqtt: MqttConnection | None, idle_timeout_s: float, clock: Clock) -> None:
        self.decoder = StreamDecoder(config.sinks)
        self.receive_queue = ReceiveQueue(clock)
        self._idle_timeout_s, self._clock = idle_timeout_s, clock
        self._forwarding_drop_counts: Counter[str] = Counter()
        self._gateways = {
            name: RemoteGateway(config, name, mqtt, self.receive_queue, self._forwarding_drop_counts, clock)
            for name in {sink.gateway for sink in config.sinks}
            if name and mqtt
        }
        self._sinks = [
            _MonitoredSink(sink, self._connect_sink(index, sink), clock.monotonic())
            for index, sink in enumerate(config.sinks)
        ]
        self._control_server = ControlServer([sink.url for sink in config.sinks])
        self._hello_sent_at = clock.monotonic()
        self._request_ids = count(random.getrandbits(16))

    @property
    def drop_counts(self) -> dict[str, int]:
        return {
            **self._forwarding_drop_counts,
            "bytes with the daemon behind": self.receive_queue.dropped_byte_count,
            "motes forgotten with the table full": self.decoder.evicted_mote_count,
        }

    @property
    def has_active_sink(self) -> bool:
        """At least one sink is connected and has not reached the idle timeout."""
        return any(not sink.connection.problem and not sink.is_idle for sink in self._sinks)

    def receive_data(self, time_offset: float) -> tuple[float, list[DataRecord]]:
        """Feed the queued bytes to the decoder. Return the current time, and the bytes as records.

        Times are the monotonic clock plus `time_offset`. No later call returns data from before the returned time.
        """
        now, chunks = self.receive_queue.drain()
        records = []
        for sink_index, monotonic_time, data in chunks:
            t, sink = monotonic_time + time_offset, self._sinks[sink_index]
            if reply := self.decoder.feed(Chunk(sink_index, t, data)):
                sink.connection.write(reply)
            self._control_server.copy_chunk(sink_index, data)
            if data:
                sink.last_received_at = monotonic_time
            records.append(DataRecord(sink_index, t, monotonic_time, data))
        return now + time_offset, records

    def poll_connections(self) -> None:
        """Send the periodic Hello and control clients' commands, and reopen each sink that has been idle too long."""
        now = self._clock.monotonic()
        if now - self._hello_sent_at >= Hello.INTERVAL_S:
            self._hello_sent_at = now
            self._broadcast_message(Hello())
        self._control_server.update_listeners(self.decoder.firmware_sinks)
        for command in self._control_server.receive_commands():
            self._broadcast_message(command)
        for sink, counters in zip(self._sinks, self.decoder.counters, strict=True):
            if counters.frames != sink.frame_count or sink.connection.problem:
                sink.frame_count, sink.idle_timer_started_at, sink.is_idle = counters.frames, now, False
            elif now - sink.idle_timer_started_at >= self._idle_timeout_s:
                log.warning(f"no frame for {self._idle_timeout_s:g} s; reopening", sink=sink.config.url)
                sink.idle_timer_started_at, sink.is_idle = now, True
                sink.connection.reopen()

    def send_command(self, command: MoteCommand) -> None:
        """Request an energy sample from each of the command's anchors whose id is a mote address."""
        keys = map(normalize_id, command.anchors)
        addresses = [int(key) for key in keys if key.isdecimal() and int(key) < BROADCAST]
        channel = command.channel if command.channel is not None and command.channel in CHANNELS else 0
        for anchors in batched(addresses, MAX_ANCHORS_PER_REQUEST, strict=False):
            self._broadcast_message(SampleEnergy(next(self._request_ids) % 0x10000, anchors, channel))

    def report_health(self) -> list[SinkHealth]:
        """Return each sink's state, and log the problems of those that are connected."""
        now, reports = self._clock.monotonic(), []
        for index, sink in enumerate(self._sinks):
            if connection_problem := sink.connection.problem:
                problems = [connection_problem]
            else:
                problems = self.decoder.list_problems(index) or ([SILENT_SINK_PROBLEM] if sink.is_idle else [])
                for problem in problems:
                    log.warning(problem, sink=sink.config.url)
            age_s = None if sink.last_received_at is None else round(now - sink.last_received_at, 1)
            counters = asdict(self.decoder.counters[index])
            reports.append(
                SinkHealth(sink.config.url, sink.config.gateway, not connection_problem, age_s, counters, problems)
            )
        return reports

    def close(self) -> None:
        self._control_server.close()
        for gateway in self._gateways.values():
            gateway.close()
        close_connections([sink.connection for sink in self._sinks if isinstance(sink.connection, LocalSinkConnection)])

    def _connect_sink(self, sink_index: int, sink: Sink) -> SinkConnection:
        if sink.gateway:
            return RemoteSinkConnection(self._gateways[sink.gateway], sink.url)
        return LocalSinkConnection(sink_index, sink, self.receive_queue)

    def _broadcast_message(self, message: Hello | SampleEnergy | Configure) -> None:
        """Send through the sinks that have delivered motefix reports, so that other firmware receives nothing."""
        for index in self.decoder.firmware_sinks:
            data = self.decoder.encode_command(index, BROADCAST, message.AM_TYPE, message.encode())
            self._sinks[index].connection.write(data)
