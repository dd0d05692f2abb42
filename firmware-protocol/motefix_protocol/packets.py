"""TinyOS active messages, and the conversion of other packet headers to that of TinyOS 2.x."""

import struct
from typing import NamedTuple

BROADCAST = 0xFFFF
DEFAULT_GROUP = 0x22
DEFAULT_PAYLOAD_SIZE = 28
"""TinyOS's limit in bytes (TOSH_DATA_LENGTH), unless a build raises it."""

AM_DISPATCH = 0
HEADER = struct.Struct(">BHHBBB")
"""Dispatch, destination, source, payload length, group, AM type."""

INVALID_PACKET = b"\xff"
"""TinyOS's dispatch byte for an unknown format: no packet that starts with it is an active message."""

_LENGTH_OFFSET = 5
_DISPATCH_802154 = 2
_HEADER_802154 = struct.Struct("<BB5xHHxB")
_HEADER_1X_TELOS = struct.Struct("<B5xHBB")
_HEADER_1X_MICA = struct.Struct("<HBBB")


class Packet(NamedTuple):
    """One active message."""

    destination: int
    source: int
    group: int
    am_type: int
    payload: bytes

    def encode(self) -> bytes:
        """Serialize in the TinyOS 2.x layout, from the dispatch byte on."""
        header = HEADER.pack(AM_DISPATCH, self.destination, self.source, len(self.payload), self.group, self.am_type)
        return header + self.payload


def encode_header(destination: int, source: int, length: int, group: int, am_type: int) -> bytes:
    """Serialize a TinyOS 2.x header, or return INVALID_PACKET if a value does not fit its field."""
    try:
        return HEADER.pack(AM_DISPATCH, destination, source, length, group, am_type)
    except struct.error:
        return INVALID_PACKET


def parse_packet(data: bytes) -> Packet | None:
    """Parse a TinyOS 2.x packet from a BaseStation or a BaseStation15.4. Return None if `data` is neither."""
    if _is_active_message(data):
        _, destination, source, _, group, am_type = HEADER.unpack_from(data)
        return Packet(destination, source, group, am_type, data[HEADER.size :])
    if len(data) >= _HEADER_802154.size and data[0] == _DISPATCH_802154:
        _, length, destination, source, am_type = _HEADER_802154.unpack_from(data)
        if length == len(data):  # it includes the absent 2-byte FCS, and excludes itself and the dispatch byte
            return Packet(destination, source, 0, am_type, data[_HEADER_802154.size :])
    return None


def convert_tinyos1_packet(data: bytes) -> bytes:
    """Convert a TinyOS 1.x or Boomerang packet (Telos or Mica header) to the 2.x layout. Return b"" if it is invalid.

    Those headers have no source address, so the source becomes BROADCAST.
    """
    if data and data[0] == len(data) - _HEADER_1X_TELOS.size:
        length, destination, am_type, group = _HEADER_1X_TELOS.unpack_from(data)
    elif len(data) >= _HEADER_1X_MICA.size and data[4] == len(data) - _HEADER_1X_MICA.size:
        destination, am_type, group, length = _HEADER_1X_MICA.unpack_from(data)
    else:
        return b""
    return Packet(destination, BROADCAST, group, am_type, data[len(data) - length :]).encode()


def convert_tinyos2_packet(data: bytes) -> bytes:
    """Convert a packet of a BaseStation or a BaseStation15.4 to the 2.x layout. Return b"" if it is invalid."""
    if _is_active_message(data):
        return data
    packet = parse_packet(data)
    return packet.encode() if packet else b""


def normalize_packets(packets: list[bytes]) -> list[bytes]:
    """Convert packets of unknown TinyOS version to the 2.x layout, with b"" in place of each invalid one."""
    return [
        packet if _is_active_message(packet) else convert_tinyos2_packet(packet) or convert_tinyos1_packet(packet)
        for packet in packets
    ]


def _is_active_message(data: bytes) -> bool:
    payload_size = len(data) - HEADER.size
    return payload_size >= 0 and data[0] == AM_DISPATCH and data[_LENGTH_OFFSET] == payload_size
