"""Payloads of the applications that are distributed with TinyOS: RssiDemo, RssiToSerial and printf."""

from collections import defaultdict

import numpy as np

from motefix_protocol.batch import BoolColumn, FloatColumn, IntColumn, PacketBatch
from motefix_protocol.cc2420 import dbm_to_register
from motefix_protocol.packets import BROADCAST, Packet
from motefix_protocol.units import convert_to_dbm

AM_RSSI_DEMO = 10
"""The RSSI register as a signed 16-bit integer. The sender transmits 0, and RssiBase overwrites it."""

RSSI_BASE_GROUP = 0x3F
"""RssiBase sets no group, so the field holds the radio header's 6LoWPAN byte. A BaseStation sets a group."""

AM_PRINTF = 100
"""Text, padded with NULs. A line can span several messages."""

AM_RSSI_TO_SERIAL = 134
"""Channel energy on the scale of `ReadRssi`: mean (2 bytes), maximum (2), channel (1)."""

_RSSI_DEMO_SIZE, _RSSI_TO_SERIAL_SIZE = 2, 5


def build_rssi_demo_packet(sender: int, rssi_dbm: float) -> Packet:
    """Build the packet that RssiBase forwards when it receives `sender` at `rssi_dbm`."""
    payload = dbm_to_register(rssi_dbm).to_bytes(_RSSI_DEMO_SIZE, signed=True)
    return Packet(BROADCAST, sender, RSSI_BASE_GROUP, AM_RSSI_DEMO, payload)


class RssiDemoDecoder:
    """Decodes RssiDemo, in which a register value of 0 is ambiguous.

    It is -45 dBm from RssiBase, but only the sender's placeholder from a plain BaseStation. A value counts as measured
    if the packet has RssiBase's group, or if that sink has reported a non-zero value for that sender.
    """

    def __init__(self) -> None:
        self._measured_senders: defaultdict[int, set[int]] = defaultdict(set)

    def reset_sink(self, sink: int) -> None:
        """Forget the history of a sink that was reopened, and so may run other firmware."""
        self._measured_senders.pop(sink, None)

    def decode(self, packets: PacketBatch) -> tuple[PacketBatch, FloatColumn, BoolColumn]:
        """Return the well-formed packets, the RSSI in dBm of each, and whether the sink measured it."""
        packets = packets[(packets.length == _RSSI_DEMO_SIZE) & (packets.source != BROADCAST)]
        registers = packets.read_field(0, ">i2")
        is_measured = packets.group == RSSI_BASE_GROUP
        ambiguous_rows = np.flatnonzero(~is_measured)
        columns = (column[ambiguous_rows].tolist() for column in (packets.sink, packets.source, registers))
        is_measured[ambiguous_rows] = list(map(self._check_measured, *columns, strict=True))
        return packets, convert_to_dbm(registers, "register"), is_measured

    def _check_measured(self, sink: int, sender: int, register: int) -> bool:
        if register:
            self._measured_senders[sink].add(sender)
        return sender in self._measured_senders[sink]


def decode_rssi_to_serial(packets: PacketBatch) -> tuple[PacketBatch, FloatColumn, IntColumn]:
    """Return the well-formed RssiToSerial packets, with the mean channel energy in dBm and the channel of each."""
    packets = packets[packets.length == _RSSI_TO_SERIAL_SIZE]
    return packets, convert_to_dbm(packets.read_field(0, ">u2"), "read-rssi"), packets.read_field(4, "u1")
