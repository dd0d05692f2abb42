"""The data header of TinyOS's Collection Tree Protocol (CTP).

Big-endian: options (1 byte), hop count (1), ETX (2), origin (2), origin's sequence number (1), collection id (1).
"""

import numpy as np

from motefix_protocol.batch import IntColumn, PacketBatch

HEADER_SIZE = 8
_ORIGIN_OFFSET, _SEQUENCE_OFFSET, _COLLECTION_ID_OFFSET = 4, 6, 7


def read_origins(packets: PacketBatch) -> IntColumn:
    """Return the address of the mote that created each packet."""
    return packets.read_field(_ORIGIN_OFFSET, ">u2")


def read_collection_ids(packets: PacketBatch) -> IntColumn:
    """Return the collection id of each packet, which identifies the application's message type."""
    return packets.read_field(_COLLECTION_ID_OFFSET, "u1")


class CtpDeduplicator:
    """Removes the copies of a packet that a sink overhears on each hop and each retransmission."""

    def __init__(self) -> None:
        self._last_sequences: dict[int, int] = {}

    def select_first_copies(self, packets: PacketBatch) -> PacketBatch:
        """Return the packets whose sequence number differs from the previous one of the same origin."""
        origins = read_origins(packets).tolist()
        sequences = packets.read_field(_SEQUENCE_OFFSET, "u1").tolist()
        is_first = np.empty(len(packets), bool)
        for row, (origin, sequence) in enumerate(zip(origins, sequences, strict=True)):
            is_first[row] = self._last_sequences.get(origin) != sequence
            self._last_sequences[origin] = sequence
        return packets[is_first]
