"""The control messages of version 2: sync beacons, and the reports of the network's load."""

import struct
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from motefix_protocol.fields import REPORT_HEADER, ReportHeader, Role, decode_flags, encode_flags, validate_channel
from motefix_protocol.settings import Settings

SUPERFRAME_S = 0.125
MIN_CENSORING_LEVEL, MAX_CENSORING_LEVEL = 2, 8
"""The congestion levels at which anchors omit weak links, and tags still beacon in every report period."""

_SYNC = struct.Struct(">BBBBI12sHBBBBB")
_LOAD_REPORT = struct.Struct(">HHBBBB")


class Lease(NamedTuple):
    """A value that holds in the whole network for a limited time."""

    value: int
    remaining_s: int


@dataclass(frozen=True, slots=True)
class SyncBeacon:
    """An anchor's or sink's beacon, with all that a mote needs to join the network."""

    AM_TYPE: ClassVar[int] = 0xD7
    VERSION: ClassVar[int] = 2
    role: Role
    is_solicitation: bool
    is_control: bool
    channel: int
    depth: int
    clock: int
    """Network time at the transmit command, in 1/32,768 s."""
    settings: Settings
    root: Lease
    """The complement of the address of the mote whose clock is the reference."""
    hopping_remaining_s: int
    """While it is above 0, the network has a sink with motefix's firmware, and hops."""
    rate: Lease
    congestion: Lease

    def encode(self) -> bytes:
        """Serialize to 27 bytes, which a stock BaseStation can still receive."""
        return _SYNC.pack(
            self.VERSION,
            encode_flags(self.role, self.is_solicitation, self.is_control),
            validate_channel(self.channel),
            self.depth,
            self.clock,
            self.settings.encode(),
            *self.root,
            self.hopping_remaining_s,
            self.rate.value << 4 | self.congestion.value,
            self.rate.remaining_s,
            self.congestion.remaining_s,
        )

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Parse the fields. The rate and congestion levels share one byte."""
        _, flags, channel, depth, clock, settings, *leases = _SYNC.unpack(payload)
        root, root_s, hopping_s, levels, rate_s, congestion_s = leases
        return cls(
            *decode_flags(flags),
            validate_channel(channel),
            depth,
            clock,
            Settings.decode(settings),
            Lease(root, root_s),
            hopping_s,
            Lease(levels >> 4, rate_s),
            Lease(levels & 15, congestion_s),
        )


@dataclass(frozen=True, slots=True)
class LoadReport:
    """The load that one router has measured over the last two seconds, and the network's response to it."""

    AM_TYPE: ClassVar[int] = 0xD9
    VERSION: ClassVar[int] = 2
    header: ReportHeader
    tag_count: int
    tag_superframes: int
    """The tags' current beacon interval, in units of SUPERFRAME_S."""
    congestion_level: int
    slot_percent: int
    """Of the beacon slots, those in which a tag was received."""
    contention_percent: int
    """Utilization of the contention periods."""
    serial_percent: int

    def encode(self) -> bytes:
        percentages = self.slot_percent, self.contention_percent, self.serial_percent
        body = _LOAD_REPORT.pack(self.tag_count, self.tag_superframes, self.congestion_level, *percentages)
        return self.header.encode(self.VERSION) + body

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        return cls(ReportHeader.decode(payload), *_LOAD_REPORT.unpack(payload[REPORT_HEADER.size :]))
