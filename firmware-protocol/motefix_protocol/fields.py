"""Fields that several of motefix's messages share."""

from enum import IntEnum
from struct import Struct
from typing import NamedTuple, Self

from motefix_protocol.cc2420 import CHANNELS

MAX_LEVEL_DBM = 20.0
"""A signal level is one byte: the number of half decibels below this power."""

REPORT_HEADER = Struct(">BBHHH")
_ROLE_MASK, _CONTROL_FLAG, _SOLICITATION_FLAG = 0x03, 0x40, 0x80


class MessageError(ValueError):
    """A payload is not a valid message, or a value does not fit its field."""


class Role(IntEnum):
    """The role that a mote was flashed with."""

    ANCHOR = 0
    TAG = 1
    SINK = 2


class ReportHeader(NamedTuple):
    """The start of every message that is routed to a sink."""

    origin: int
    boot: int
    """A random number that the origin draws when it starts."""
    sequence: int
    """From 0 at each start, modulo 65,536. Link reports, energy reports and statuses share the counter."""
    hop_count: int = 0

    def encode(self, version: int) -> bytes:
        return REPORT_HEADER.pack(version, self.hop_count, self.origin, self.boot, self.sequence)

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        _, hop_count, origin, boot, sequence = REPORT_HEADER.unpack_from(payload)
        return cls(origin, boot, sequence, hop_count)


class LinkEntry(NamedTuple):
    """The mean RSSI of one sender's beacons on one channel, normalized to a transmit power of 0 dBm."""

    sender: int
    rssi_dbm: float
    channel: int
    beacon_count: int = 1


def encode_flags(role: Role, is_solicitation: bool, is_control: bool) -> int:
    """Pack the flag byte of a beacon."""
    return role | _SOLICITATION_FLAG * is_solicitation | _CONTROL_FLAG * is_control


def decode_flags(flags: int) -> tuple[Role, bool, bool]:
    """Unpack the flag byte of a beacon into the arguments of `encode_flags`."""
    return Role(flags & _ROLE_MASK), bool(flags & _SOLICITATION_FLAG), bool(flags & _CONTROL_FLAG)


def encode_level(rssi_dbm: float) -> int:
    """Quantize `rssi_dbm` to a level byte, saturating at both ends."""
    return min(max(round(2 * (MAX_LEVEL_DBM - rssi_dbm)), 0), 255)


def decode_level(level: int) -> float:
    """Convert a level byte to dBm."""
    return MAX_LEVEL_DBM - level / 2


def validate_channel(channel: int) -> int:
    """Return `channel`, or raise MessageError if it is no IEEE 802.15.4 channel at 2.4 GHz."""
    if channel not in CHANNELS:
        raise MessageError(f"channel {channel} is not in the range 11 to 26")
    return channel
