"""motefix's own messages, which firmware-protocol/README.md specifies: those of version 1, and the registry of all.

Each is the payload of an active message. `message.encode()` serializes it, and `decode_message` is the inverse.
"""

import struct
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self, get_args

from motefix_protocol.cc2420 import CHANNELS
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.control import LoadReport, SyncBeacon
from motefix_protocol.fields import (
    REPORT_HEADER,
    LinkEntry,
    MessageError,
    ReportHeader,
    Role,
    decode_flags,
    decode_level,
    encode_flags,
    encode_level,
    validate_channel,
)
from motefix_protocol.packets import BROADCAST, DEFAULT_GROUP, Packet
from motefix_protocol.settings import Settings

NO_ROUTE = 255
MAX_LINKS_PER_REPORT = 5
MAX_BEACONS_PER_LINK = 16
MAX_ANCHORS_PER_REQUEST = 11

LINK_ENTRY = struct.Struct(">HBB")
_BEACON = struct.Struct(">BBHbB")
_NETWORK_STATE = struct.Struct(">BI12s")
_ENERGY_REPORT = struct.Struct(">HBBBB")
_STATUS = struct.Struct(">BBBBHH12s")
_ENERGY_REQUEST = struct.Struct(">BBHB")


class NetworkState(NamedTuple):
    """What an anchor or sink with firmware 0.1 appends to its beacon. `control.SyncBeacon` replaces it."""

    depth: int
    """Route cost to a sink, in which a weak hop counts as two or three; NO_ROUTE if there is none."""
    clock: int
    """Network time in units of 1/1024 s."""
    settings: Settings


@dataclass(frozen=True, slots=True)
class Beacon:
    """The broadcast whose RSSI is measured."""

    AM_TYPE: ClassVar[int] = 0xD0
    VERSION: ClassVar[int] = 1
    role: Role
    sequence: int
    power_dbm: int
    channel: int
    is_solicitation: bool = False
    """The sender requests a beacon with `network` in reply."""
    is_control: bool = False
    """Sent only to maintain the network, and so not reported."""
    network: NetworkState | None = None

    def encode(self) -> bytes:
        flags = encode_flags(self.role, self.is_solicitation, self.is_control)
        payload = _BEACON.pack(self.VERSION, flags, self.sequence, self.power_dbm, validate_channel(self.channel))
        if self.network is not None:
            payload += _NETWORK_STATE.pack(self.network.depth, self.network.clock, self.network.settings.encode())
        return payload

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Parse the short form or, if more bytes follow, the long form with the network state."""
        _, flags, sequence, power_dbm, channel = _BEACON.unpack_from(payload)
        network = None
        if len(payload) > _BEACON.size:
            depth, clock, settings = _NETWORK_STATE.unpack(payload[_BEACON.size :])
            network = NetworkState(depth, clock, Settings.decode(settings))
        role, is_solicitation, is_control = decode_flags(flags)
        return cls(role, sequence, power_dbm, validate_channel(channel), is_solicitation, is_control, network)


def _encode_link(link: LinkEntry) -> bytes:
    if not 1 <= link.beacon_count <= MAX_BEACONS_PER_LINK:
        raise MessageError(f"beacon_count={link.beacon_count} is not in the range 1 to {MAX_BEACONS_PER_LINK}")
    channel_index = validate_channel(link.channel) - CHANNELS.start
    return LINK_ENTRY.pack(link.sender, encode_level(link.rssi_dbm), channel_index << 4 | link.beacon_count - 1)


@dataclass(frozen=True, slots=True)
class LinkReport:
    """The senders that the origin has received since its previous report."""

    AM_TYPE: ClassVar[int] = 0xD1
    VERSION: ClassVar[int] = 1
    header: ReportHeader
    links: tuple[LinkEntry, ...]

    def __post_init__(self) -> None:
        if not 1 <= len(self.links) <= MAX_LINKS_PER_REPORT:
            raise MessageError(f"a report holds 1 to {MAX_LINKS_PER_REPORT} links, not {len(self.links)}")

    def encode(self) -> bytes:
        return self.header.encode(self.VERSION) + b"".join(map(_encode_link, self.links))

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        links = tuple(
            LinkEntry(sender, decode_level(level), CHANNELS[nibbles >> 4], (nibbles & 15) + 1)
            for sender, level, nibbles in LINK_ENTRY.iter_unpack(payload[REPORT_HEADER.size :])
        )
        return cls(ReportHeader.decode(payload), links)


@dataclass(frozen=True, slots=True)
class EnergyReport:
    """The reply to a SampleEnergy."""

    AM_TYPE: ClassVar[int] = 0xD2
    VERSION: ClassVar[int] = 1
    header: ReportHeader
    request_id: int
    channel: int
    sample_count: int
    median_dbm: float
    """The median is insensitive to the network's own packets."""
    peak_dbm: float

    def encode(self) -> bytes:
        levels = encode_level(self.median_dbm), encode_level(self.peak_dbm)
        body = _ENERGY_REPORT.pack(self.request_id, validate_channel(self.channel), self.sample_count, *levels)
        return self.header.encode(self.VERSION) + body

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        request_id, channel, sample_count, *levels = _ENERGY_REPORT.unpack(payload[REPORT_HEADER.size :])
        header = ReportHeader.decode(payload)
        return cls(header, request_id, validate_channel(channel), sample_count, *map(decode_level, levels))


@dataclass(frozen=True, slots=True)
class Status:
    """A mote's periodic report of its own state."""

    AM_TYPE: ClassVar[int] = 0xD3
    VERSION: ClassVar[int] = 1
    header: ReportHeader
    role: Role
    depth: int
    firmware_version: tuple[int, int]
    battery_mv: int
    dropped_count: int = 0
    """Beacons and messages that the mote could not queue or deliver, modulo 65,536."""
    settings: Settings = field(default_factory=Settings)

    def encode(self) -> bytes:
        return self.header.encode(self.VERSION) + _STATUS.pack(
            self.role, self.depth, *self.firmware_version, self.battery_mv, self.dropped_count, self.settings.encode()
        )

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        role, depth, major, minor, battery_mv, dropped_count, settings = _STATUS.unpack(payload[REPORT_HEADER.size :])
        header = ReportHeader.decode(payload)
        return cls(header, Role(role), depth, (major, minor), battery_mv, dropped_count, Settings.decode(settings))


@dataclass(frozen=True, slots=True)
class SampleEnergy:
    """Requests an EnergyReport from the listed anchors, or from all anchors if none is listed."""

    AM_TYPE: ClassVar[int] = 0xD4
    VERSION: ClassVar[int] = 1
    request_id: int
    """Must differ from that of recent requests, because motes serve each id once."""
    anchors: tuple[int, ...] = ()
    channel: int = 0
    """0 selects the lowest channel of the hopping set."""
    hop_count: int = 0

    def __post_init__(self) -> None:
        if len(self.anchors) > MAX_ANCHORS_PER_REQUEST:
            raise MessageError(f"a request lists at most {MAX_ANCHORS_PER_REQUEST} anchors, not {len(self.anchors)}")
        if self.channel:
            validate_channel(self.channel)

    def encode(self) -> bytes:
        header = _ENERGY_REQUEST.pack(self.VERSION, self.hop_count, self.request_id, self.channel)
        return header + b"".join(anchor.to_bytes(2) for anchor in self.anchors)

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        _, hop_count, request_id, channel = _ENERGY_REQUEST.unpack_from(payload)
        anchors = tuple(anchor for (anchor,) in struct.iter_unpack(">H", payload[_ENERGY_REQUEST.size :]))
        return cls(request_id, anchors, channel, hop_count)


@dataclass(frozen=True, slots=True)
class Configure:
    """Delivers new settings to a sink, whose beacons disseminate them."""

    AM_TYPE: ClassVar[int] = 0xD5
    VERSION: ClassVar[int] = 1
    settings: Settings

    def encode(self) -> bytes:
        return bytes([self.VERSION]) + self.settings.encode()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        return cls(Settings.decode(payload[1:]))


@dataclass(frozen=True, slots=True)
class Hello:
    """The gateway's keepalive. A mote that receives it on its serial line acts as a sink."""

    AM_TYPE: ClassVar[int] = 0xD6
    VERSION: ClassVar[int] = 1
    INTERVAL_S: ClassVar[float] = 5.0

    def encode(self) -> bytes:
        return bytes([self.VERSION])

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        if len(payload) != 1:
            raise MessageError(f"expected 1 byte, not {len(payload)}")
        return cls()


Message = (
    Beacon
    | LinkReport
    | EnergyReport
    | Status
    | SampleEnergy
    | Configure
    | Hello
    | SyncBeacon
    | CompactReport
    | LoadReport
)
MESSAGE_CLASSES: frozendict[int, type[Message]] = frozendict({cls.AM_TYPE: cls for cls in get_args(Message)})
"""By AM type."""


def decode_message(am_type: int, payload: bytes) -> Message:
    """Parse `payload` as the message of `am_type`. Raise MessageError if the type is not ours or it is malformed."""
    message_class = MESSAGE_CLASSES.get(am_type)
    if message_class is None:
        raise MessageError(f"AM type {am_type} is not one of motefix's")
    if not payload or payload[0] != message_class.VERSION:
        raise MessageError(f"not a {message_class.__name__} of version {message_class.VERSION}")
    try:
        return message_class.decode(payload)
    except (struct.error, ValueError) as error:
        raise MessageError(f"malformed {message_class.__name__}: {error}") from error


def build_packet(message: Message, source: int = 0, destination: int = BROADCAST) -> Packet:
    """Wrap `message` in an active message of the default group."""
    return Packet(destination, source, DEFAULT_GROUP, message.AM_TYPE, message.encode())
