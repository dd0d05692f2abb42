"""The decoder of all sinks' byte streams.

`feed` only splits each chunk into packets. `take_readings` then decodes all pending packets and text in columns.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from motefix.decoding.builtin_messages import BuiltinMessageDecoder, summarize_mote
from motefix.decoding.columns import DecodedReadings, merge_decoded
from motefix.decoding.declared_messages import DeclaredMessageDecoder
from motefix.decoding.diagnostics import InputDiagnostics, count_by_source
from motefix.decoding.text_patterns import TimeParser
from motefix.decoding.text_streams import TextStreamDecoder
from motefix.decoding.validation import MISSING_ID, filter_valid_readings
from motefix.messages import Mote
from motefix.readings import Readings
from motefix.site.sinks import Sink
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_protocol import reports
from motefix_protocol.batch import PacketBatch
from motefix_protocol.link_layer import create_codec, is_forwarder_url
from motefix_protocol.packets import DEFAULT_GROUP, Packet
from motefix_protocol.tinyos_apps import AM_PRINTF, AM_RSSI_DEMO, AM_RSSI_TO_SERIAL

_AM_TYPE_COUNT = 256


@dataclass(frozen=True)
class Chunk:
    """The bytes of one read from a sink, which arrived at time `t`. Empty `data` means that its port was opened."""

    sink_index: int
    t: float
    data: bytes


class _Route(NamedTuple):
    decode: Callable[[PacketBatch], DecodedReadings]
    accepts: BoolArray
    """Shape (sink_count, 256): whether `decode` takes each AM type from each sink."""


@dataclass
class _PendingRecords:
    """Packets, or chunks of unframed text, that have arrived and are not yet decoded."""

    records: list[bytes] = field(default_factory=list)
    _arrivals: list[float] = field(default_factory=list)
    """Flat triples of sink index, time and record count."""

    def add_records(self, chunk: Chunk, records: list[bytes]) -> None:
        self.records += records
        self._arrivals += (chunk.sink_index, chunk.t, len(records))

    def build_columns(self) -> tuple[FloatArray, IntArray]:
        """Return the arrival time and the sink index of each record."""
        sink_indices, t, counts = np.array(self._arrivals, float).reshape(-1, 3).T
        counts = counts.astype(int)
        return t.repeat(counts), sink_indices.astype(int).repeat(counts)


class StreamDecoder:
    """Decodes all sinks together, so that a report that reaches two of them is counted once."""

    def __init__(self, sinks: Sequence[Sink], parse_times: TimeParser | None = None) -> None:
        """`parse_times` converts a pattern's group `t`, for chunks without an arrival time."""
        self._codecs = [create_codec(sink.url) for sink in sinks]
        self.diagnostics = [_create_diagnostics(sink) for sink in sinks]
        self.counters = [diagnostics.counters for diagnostics in self.diagnostics]
        sink_nodes = [sink.node or MISSING_ID for sink in sinks]
        self._builtin = BuiltinMessageDecoder(sink_nodes, self.diagnostics)
        self._text = TextStreamDecoder(sinks, self.diagnostics, parse_times)

        self._routes = _build_declared_routes(sinks, sink_nodes)
        is_undeclared = np.ones((len(sinks), _AM_TYPE_COUNT), bool)  # a declared AM type hides its built-in meaning
        for route in self._routes:
            is_undeclared &= ~route.accepts

        def build_mask(*am_types: int) -> BoolArray:
            return np.isin(range(_AM_TYPE_COUNT), am_types) & is_undeclared

        self._accepts_printf, self._accepts_reports = build_mask(AM_PRINTF), build_mask(*reports.AM_TYPES)
        self._routes += [
            _Route(self._builtin.decode_reports, self._accepts_reports),
            _Route(self._builtin.decode_rssi_demo, build_mask(AM_RSSI_DEMO)),
            _Route(self._builtin.decode_rssi_to_serial, build_mask(AM_RSSI_TO_SERIAL)),
        ]
        self._pending_packets, self._pending_text = _PendingRecords(), _PendingRecords()
        self._pending_gaps: dict[int, list[int]] = defaultdict(list)
        self._decoded: list[Readings] = []

    @property
    def motes(self) -> dict[int, Mote]:
        """The motes that run motefix's firmware, by address."""
        return {address: summarize_mote(mote) for address, mote in sorted(self._builtin.reports.motes.items())}

    @property
    def mote_statistics(self) -> Collection[reports.MoteStatistics]:
        """The sequence counters and last reports of the motes that run motefix's firmware."""
        return self._builtin.reports.motes.values()

    @property
    def firmware_sinks(self) -> set[int]:
        """The indices of the sinks that have delivered a report of motefix's firmware."""
        return self._builtin.reports.active_sinks

    @property
    def evicted_mote_count(self) -> int:
        """The number of motes that were removed from `motes` because it was full."""
        return self._builtin.reports.evicted_count

    def feed(self, chunk: Chunk) -> bytes:
        """Queue the packets or text in `chunk` for decoding. Return the acknowledgements to write to the sink."""
        if not chunk.data:
            self._reset_sink(chunk.sink_index)
            return b""
        diagnostics = self.diagnostics[chunk.sink_index]
        counters = diagnostics.counters
        diagnostics.count_bytes(chunk.data)
        deframed = self._codecs[chunk.sink_index].feed(chunk.data)
        if diagnostics.expects_text:
            diagnostics.evidence.unexpected_frame_count += sum(map(bool, deframed.packets))
            counters.frames += chunk.data.count(b"\n")
            self._pending_text.add_records(chunk, [chunk.data])
            return b""
        counters.frames += deframed.frame_count
        counters.acks += deframed.ack_count
        diagnostics.evidence.tinyos1_frame_count += deframed.tinyos1_frame_count
        if deframed.gap_indices:
            counters.crc_errors += len(deframed.gap_indices)
            offset = len(self._pending_packets.records)
            self._pending_gaps[chunk.sink_index] += [offset + index for index in deframed.gap_indices]
        if deframed.packets:
            self._pending_packets.add_records(chunk, deframed.packets)
        return deframed.reply

    def take_readings(self) -> Readings:
        """Return the readings in all chunks since the last call, sorted by time."""
        self._decode_pending()
        readings, self._decoded = Readings.concatenate(self._decoded or [Readings.empty()]), []
        return readings[np.argsort(readings.t, kind="stable")] if (np.diff(readings.t) < 0).any() else readings

    def encode_command(self, sink_index: int, destination: int, am_type: int, payload: bytes) -> bytes:
        """Return the bytes that make the sink transmit a packet; none for a sink that prints unframed text."""
        diagnostics = self.diagnostics[sink_index]
        if diagnostics.expects_text:
            return b""
        diagnostics.counters.commands += 1
        packet = Packet(destination, 0, DEFAULT_GROUP, am_type, payload)
        return self._codecs[sink_index].encode_packet(packet, diagnostics.counters.commands)

    def list_problems(self, sink_index: int, *, is_final: bool = False) -> list[str]:
        """Return the sink's diagnosed faults, from the opening of its port to the last `take_readings`."""
        return self.diagnostics[sink_index].list_problems(is_final=is_final)

    def decode_packets(
        self,
        packets: Sequence[bytes],
        t: FloatArray,
        sink_indices: IntArray,
        gaps: Mapping[int, Sequence[int]] = frozendict(),
    ) -> Readings:
        """Return the valid readings in deframed TinyOS 2.x `packets`, in their order.

        `sink_indices[i]` delivered `packets[i]` at `t[i]`. `gaps[sink_index]` lists the positions in `packets` before
        which that sink lost a frame.
        """
        batch = PacketBatch.from_packets(packets, t, sink_indices)
        parts = []
        is_printf = self._accepts_printf[batch.sink, batch.am_type]
        if gaps or is_printf.any():
            parts.append(self._text.decode_printf(batch[is_printf], gaps))
        for route in self._routes:
            is_accepted = route.accepts[batch.sink, batch.am_type]
            if is_accepted.any():
                parts.append(route.decode(batch if is_accepted.all() else batch[is_accepted]))
        readings, packet_indices = merge_decoded(parts)
        self._count_other_packets(batch, sink_indices, packet_indices)
        return filter_valid_readings(readings, self.diagnostics, sink_indices[packet_indices])

    def _reset_sink(self, sink_index: int) -> None:
        """Discard a sink's partial frame, partial line and fault evidence: the mote may now run other firmware."""
        self._decode_pending()
        self._codecs[sink_index].reset()
        self._builtin.rssi_demo.reset_sink(sink_index)
        self._text.mark_gap(sink_index)
        self.diagnostics[sink_index].reset_evidence()

    def _decode_pending(self) -> None:
        """Decode the pending packets and text, and append their readings to `_decoded`."""
        packets, text, gaps = self._pending_packets, self._pending_text, self._pending_gaps
        if packets.records or gaps:
            self._pending_packets, self._pending_gaps = _PendingRecords(), defaultdict(list)
            self._decoded.append(self.decode_packets(packets.records, *packets.build_columns(), gaps))
        if text.records:
            self._pending_text = _PendingRecords()
            t, sink_indices = text.build_columns()
            readings, chunk_indices = self._text.decode_unframed(text.records, t, sink_indices)
            self._decoded.append(filter_valid_readings(readings, self.diagnostics, sink_indices[chunk_indices]))

    def _count_other_packets(self, batch: PacketBatch, sink_indices: IntArray, decoded_indices: IntArray) -> None:
        """Count the packets that yielded no reading, except motefix's own messages, and record their AM types."""
        is_other = np.ones(len(sink_indices), bool)
        is_other[decoded_indices] = False
        is_other[batch.index[self._accepts_reports[batch.sink, batch.am_type]]] = False
        if not is_other.any():
            return
        for diagnostics, count in count_by_source(self.diagnostics, sink_indices[is_other]):
            diagnostics.counters.other += count
        rows = is_other[batch.index] & (batch.am_type != AM_PRINTF)
        for sink_index, am_type in set(zip(batch.sink[rows].tolist(), batch.am_type[rows].tolist(), strict=True)):
            self.diagnostics[sink_index].evidence.other_am_types.add(am_type)


def _create_diagnostics(sink: Sink) -> InputDiagnostics:
    units = [layout.unit for layout in sink.binary] + [text_format.unit for text_format in sink.text]
    return InputDiagnostics(
        baud=sink.baud,
        expects_text=sink.framing == "text",
        expects_acks=not is_forwarder_url(sink.url),  # a SerialForwarder consumes the mote's acknowledgements
        is_declared_dbm=any(unit.startswith("dbm") for unit in units),
    )


def _build_declared_routes(sinks: Sequence[Sink], sink_nodes: Sequence[str]) -> list[_Route]:
    """Return one route for each distinct `[[sinks.binary]]` layout, shared by the sinks that declare it."""
    routes: dict[str, _Route] = {}
    for sink_index, sink in enumerate(sinks):
        for layout in sink.binary:
            key = repr(layout)
            if key not in routes:
                decoder = DeclaredMessageDecoder(layout, sink_nodes)
                routes[key] = _Route(decoder.decode_packets, np.zeros((len(sinks), _AM_TYPE_COUNT), bool))
            routes[key].accepts[sink_index, layout.am_type] = True
    return list(routes.values())
