"""Active messages in columns, for vectorized decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motefix_protocol.packets import AM_DISPATCH, DEFAULT_PAYLOAD_SIZE, HEADER

type IntColumn = NDArray[np.integer[Any]]
type FloatColumn = NDArray[np.floating[Any]]
type BoolColumn = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class PacketBatch:
    """One row for each active message, in order of arrival. Columns have shape (packet_count,)."""

    index: IntColumn
    """Of the packet in the sequence that was passed to `from_packets`."""
    t: FloatColumn
    """Arrival time in seconds; NaN if unknown."""
    sink: IntColumn
    """Index of the sink that delivered the packet."""
    source: IntColumn
    group: IntColumn
    am_type: IntColumn
    length: IntColumn
    """Of the payload, in bytes."""
    payload: NDArray[np.uint8]
    """Shape (packet_count, width), zero-padded to a width of at least DEFAULT_PAYLOAD_SIZE."""

    @classmethod
    def from_packets(cls, packets: Sequence[bytes], t: FloatColumn, sink: IntColumn) -> PacketBatch:
        """Parse TinyOS 2.x `packets`, omitting those with a wrong dispatch byte or length field."""
        sizes = np.fromiter(map(len, packets), int, len(packets))
        width = int(sizes.max(initial=HEADER.size + DEFAULT_PAYLOAD_SIZE))
        table = np.array(packets, f"S{width}").view(np.uint8).reshape(-1, width)
        dispatch, _, _, source_high, source_low, length, group, am_type = table[:, : HEADER.size].T.astype(int)
        source = source_high << 8 | source_low
        batch = cls(np.arange(len(packets)), t, sink, source, group, am_type, length, table[:, HEADER.size :])
        is_valid = (dispatch == AM_DISPATCH) & (length == sizes - HEADER.size)
        return batch if is_valid.all() else batch[is_valid]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: BoolColumn | IntColumn) -> PacketBatch:
        return PacketBatch(*(getattr(self, column)[rows] for column in self.__slots__))

    def read_field(self, offset: int, dtype: str) -> IntColumn:
        """Return the integer of NumPy type `dtype`, such as ">u2", at byte `offset` of every payload."""
        field_bytes = self.payload[:, offset : offset + np.dtype(dtype).itemsize]
        return np.ascontiguousarray(field_bytes).view(dtype)[:, 0].astype(int)

    def get_payload(self, row: int) -> bytes:
        """Return the payload of one row, without its padding."""
        return self.payload[row, : self.length[row]].tobytes()
