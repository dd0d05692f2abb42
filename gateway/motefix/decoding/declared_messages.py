"""Decoding of active messages whose layout the site file declares in `[[sinks.binary]]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from motefix.decoding.columns import DecodedReadings, build_readings, encode_sink_address
from motefix.readings import NO_CHANNEL, NO_SENDER, Readings
from motefix.site import sinks
from motefix_calibration.arrays import IntArray
from motefix_protocol import ctp
from motefix_protocol.batch import PacketBatch
from motefix_protocol.packets import BROADCAST
from motefix_protocol.units import convert_to_dbm


class _Field(NamedTuple):
    offset: int
    """In the payload, in bytes. For a repeated field, that of the first entry."""
    dtype: np.dtype[np.integer]


class _Entries(NamedTuple):
    """The entries of a batch of packets, each of which yields one reading."""

    packets: PacketBatch
    rows: IntArray
    """The row of `packets` that contains each entry."""
    slots: IntArray
    """The index of each entry within its packet."""


class DeclaredMessageDecoder:
    """Decodes one declared layout: an optional CTP header, fixed fields, then any number of repeated entries."""

    def __init__(self, layout: sinks.BinaryFormat, sink_nodes: Sequence[str]) -> None:
        self._layout, self._sink_nodes = layout, sink_nodes
        self._deduplicator = ctp.CtpDeduplicator()
        offset = ctp.HEADER_SIZE if layout.ctp else 0
        self._first_entry_offset = offset + sum(map(sinks.get_field_size, layout.fields))
        self._entry_size = sum(map(sinks.get_field_size, layout.repeat))
        self._fields: dict[str, _Field] = {}
        byte_order = ">" if layout.byte_order == "big" else "<"
        for declaration in layout.fields + layout.repeat:
            name, type_name = declaration.split(":")
            size = sinks.get_field_size(declaration)
            if not type_name.startswith("skip"):
                self._fields[name] = _Field(offset, np.dtype(f"{byte_order}{type_name[0]}{size}"))
            offset += size

    def decode_packets(self, packets: PacketBatch) -> DecodedReadings:
        """Return one reading for each entry in use. Packets that are too short for the layout yield none."""
        layout = self._layout
        packets = packets[packets.length >= self._first_entry_offset + self._entry_size]
        if layout.ctp:
            packets = self._select_ctp_packets(packets)
        if not len(packets):
            return DecodedReadings(Readings.empty(), packets.index)
        entries = self._find_entries(packets)
        tx, rx = self._read_address(entries, layout.sender), self._read_address(entries, layout.receiver)
        rssi_dbm = convert_to_dbm(self._read_field(entries, layout.rssi), layout.unit)
        channel = self._read_field(entries, layout.channel) if layout.channel else NO_CHANNEL
        readings = build_readings(packets.t[entries.rows], tx, rx, rssi_dbm, channel, sink_nodes=self._sink_nodes)
        is_used = (tx != layout.unused) & (tx != BROADCAST) & (rx != BROADCAST)
        return DecodedReadings(readings[is_used], packets.index[entries.rows[is_used]])

    def _select_ctp_packets(self, packets: PacketBatch) -> PacketBatch:
        """Filter by collection id, and drop the copies that a sink overhears on each hop and retransmission.

        If the sink is the receiver, each copy is a measurement of its own and is kept.
        """
        if self._layout.collection_id is not None:
            packets = packets[ctp.read_collection_ids(packets) == self._layout.collection_id]
        return packets if self._layout.receiver == sinks.SINK else self._deduplicator.select_first_copies(packets)

    def _find_entries(self, packets: PacketBatch) -> _Entries:
        """Enumerate the entries that fit in each payload, up to the count in the `entries` field if there is one."""
        if self._entry_size:
            entry_counts = (packets.length - self._first_entry_offset) // self._entry_size
        else:
            entry_counts = np.ones(len(packets), int)
        if self._layout.entries:
            offset, dtype = self._fields[self._layout.entries]
            entry_counts = np.clip(packets.read_field(offset, dtype.str), 0, entry_counts)
        rows, slots = np.nonzero(np.arange(entry_counts.max()) < entry_counts[:, None])
        return _Entries(packets, rows, slots)

    def _read_field(self, entries: _Entries, name: str) -> IntArray:
        """Return the value of the fixed or repeated field `name` for each entry."""
        offset, dtype = self._fields[name]
        stride = self._entry_size if offset >= self._first_entry_offset else 0
        byte_offsets = (offset + entries.slots * stride)[:, None] + np.arange(dtype.itemsize)
        return np.asarray(entries.packets.payload[entries.rows[:, None], byte_offsets].view(dtype)[:, 0], int)

    def _read_address(self, entries: _Entries, source: str) -> IntArray:
        """Return each entry's address for `build_readings`. `source` is the layout's `sender` or `receiver`."""
        match source:
            case sinks.SINK:
                return encode_sink_address(entries.packets.sink[entries.rows])
            case sinks.NO_SENDER:
                return np.full(len(entries.rows), NO_SENDER)
            case sinks.AM_SOURCE:
                return entries.packets.source[entries.rows]
            case sinks.CTP_ORIGIN:
                return ctp.read_origins(entries.packets)[entries.rows]
        bit_count = 8 * self._fields[source].dtype.itemsize
        return self._read_field(entries, source) % (1 << bit_count)  # an address is unsigned, however it is declared
