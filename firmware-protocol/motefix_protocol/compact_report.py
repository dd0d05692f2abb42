"""The compact link report of version 2: long frames, two bytes for each link, and a censoring threshold.

After the header come 16-bit words. The sender's address starts at 0 and advances modulo 65,536:

    1 | address step / 2 (15 bits)                                                           a jump
    0 | address step (4) | channel selector (1) | beacon count - 1 (2) | level (8)           a link
"""

import math
import struct
from dataclasses import dataclass
from typing import ClassVar, Self

from motefix_protocol.cc2420 import CHANNELS
from motefix_protocol.fields import (
    REPORT_HEADER,
    LinkEntry,
    MessageError,
    ReportHeader,
    decode_level,
    encode_level,
    validate_channel,
)

CHANNELS_OFFSET, THRESHOLD_OFFSET, WORDS_OFFSET = range(REPORT_HEADER.size, REPORT_HEADER.size + 3)
MAX_SIZE = 112
JUMP_FLAG = 0x8000
STEP_SHIFT, CHANNEL_SHIFT, COUNT_SHIFT = 11, 10, 8
MAX_STEP = 15
MAX_BEACON_COUNT = 4
"""Stands for this many beacons or more."""

THRESHOLDS_DBM = (math.inf, *map(decode_level, range(1, 255)), -math.inf)
"""By level byte."""


@dataclass(frozen=True, slots=True)
class CompactReport:
    """Some of the links of one report period, on at most two channels."""

    AM_TYPE: ClassVar[int] = 0xD8
    VERSION: ClassVar[int] = 2
    header: ReportHeader
    links: tuple[LinkEntry, ...]
    threshold_dbm: float = -math.inf
    """Tags below it were omitted. At +inf, the absence of a tag carries no information."""

    def encode(self) -> bytes:
        """Serialize the links in the order given. Ascending senders need the fewest jumps."""
        channels = list(dict.fromkeys(validate_channel(link.channel) for link in self.links))
        if not 1 <= len(channels) <= 2:
            raise MessageError(f"a compact report holds links on 1 or 2 channels, not {len(channels)}")
        words, previous_sender = [], 0
        for sender, rssi_dbm, channel, beacon_count in self.links:
            step, previous_sender = (sender - previous_sender) % 0x10000, sender
            if step > MAX_STEP:
                words.append(JUMP_FLAG | step // 2)
                step %= 2
            count_bits = (min(beacon_count, MAX_BEACON_COUNT) - 1) << COUNT_SHIFT
            channel_bit = channels.index(channel) << CHANNEL_SHIFT
            words.append(step << STEP_SHIFT | channel_bit | count_bits | encode_level(rssi_dbm))
        if WORDS_OFFSET + 2 * len(words) > MAX_SIZE:
            raise MessageError(f"{len(self.links)} links do not fit into {MAX_SIZE} bytes")
        channel_nibbles = (channels[0] - CHANNELS.start) << 4 | channels[-1] - CHANNELS.start
        body = struct.pack(f">BB{len(words)}H", channel_nibbles, THRESHOLDS_DBM.index(self.threshold_dbm), *words)
        return self.header.encode(self.VERSION) + body

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Parse one report. `reports.ReportDecoder` is the vectorized equivalent."""
        if not WORDS_OFFSET < len(payload) <= MAX_SIZE:
            raise MessageError(f"expected {WORDS_OFFSET + 2} to {MAX_SIZE} bytes, not {len(payload)}")
        channels = [CHANNELS[index] for index in divmod(payload[CHANNELS_OFFSET], 16)]
        links, sender = [], 0
        for (word,) in struct.iter_unpack(">H", payload[WORDS_OFFSET:]):
            is_jump = word >= JUMP_FLAG
            sender = (sender + (2 * word if is_jump else word >> STEP_SHIFT)) % 0x10000
            if not is_jump:
                channel, beacon_count = channels[word >> CHANNEL_SHIFT & 1], (word >> COUNT_SHIFT & 3) + 1
                links.append(LinkEntry(sender, decode_level(word & 0xFF), channel, beacon_count))
        return cls(ReportHeader.decode(payload), tuple(links), THRESHOLDS_DBM[payload[THRESHOLD_OFFSET]])
