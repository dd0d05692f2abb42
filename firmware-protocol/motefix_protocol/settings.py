"""The radio settings that all motes of a network share."""

from dataclasses import dataclass
from struct import Struct
from typing import Self

from motefix_protocol.cc2420 import CHANNELS, PA_LEVEL_DBM
from motefix_protocol.fields import MessageError, validate_channel

POWERS_DBM = tuple(PA_LEVEL_DBM.values())
DEFAULT_CHANNELS = tuple(CHANNELS)
INTERVALS_MS = range(100, 60_001)

_LAYOUT = Struct(">HHHHHbB")


@dataclass(frozen=True, slots=True)
class Settings:
    """Network-wide settings, which beacons disseminate. The field names are the keys of `motefix configure`."""

    epoch: int = 0
    """Version number modulo 65,536. A mote replaces its settings by any with a later epoch."""
    channels: tuple[int, ...] = DEFAULT_CHANNELS
    """The hopping set. Without a sink that has motefix's firmware, the network stays on the highest."""
    tag_ms: int = 250
    """Shortest interval between a tag's beacons. The network lengthens it under load."""
    anchor_ms: int = 4000
    """Interval between an anchor's beacons."""
    report_ms: int = 1000
    """Interval between an anchor's reports, and between channel hops."""
    power_dbm: int = 0
    tags_listen: bool = False
    """Whether tags keep their receivers on and report other tags."""

    def __post_init__(self) -> None:
        if not self.channels:
            raise MessageError("channels must not be empty")
        for channel in self.channels:
            validate_channel(channel)
        if self.power_dbm not in POWERS_DBM:
            raise MessageError(f"power_dbm={self.power_dbm} is not one of {POWERS_DBM}")
        for interval_ms in self.tag_ms, self.anchor_ms, self.report_ms:
            if interval_ms not in INTERVALS_MS:
                raise MessageError(f"an interval of {interval_ms} ms is not in the range 100 to 60,000")

    def encode(self) -> bytes:
        """Serialize to 12 bytes."""
        channel_mask = sum(1 << (channel - CHANNELS.start) for channel in set(self.channels))
        intervals_ms = self.tag_ms, self.anchor_ms, self.report_ms
        return _LAYOUT.pack(self.epoch, channel_mask, *intervals_ms, self.power_dbm, self.tags_listen)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Parse and validate the output of `encode`."""
        epoch, channel_mask, tag_ms, anchor_ms, report_ms, power_dbm, flags = _LAYOUT.unpack(data)
        channels = tuple(channel for bit, channel in enumerate(CHANNELS) if channel_mask >> bit & 1)
        return cls(epoch, channels, tag_ms, anchor_ms, report_ms, power_dbm, bool(flags & 1))
