"""Construction of `Readings` from decoded columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from motefix.readings import NO_CHANNEL, NO_SENDER, Readings
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.numerics import index_groups


class DecodedReadings(NamedTuple):
    """Readings with their provenance."""

    readings: Readings
    record_index: IntArray
    """For each reading, the index of the packet, chunk or line that contained it."""


def merge_decoded(parts: Sequence[DecodedReadings]) -> DecodedReadings:
    """Concatenate readings that several decoders took from one sequence of records, in the order of the records."""
    if not parts:
        return DecodedReadings(Readings.empty(), np.empty(0, int))
    readings = Readings.concatenate([part.readings for part in parts])
    record_index = np.concatenate([part.record_index for part in parts])
    if (np.diff(record_index) < 0).any():
        order = np.argsort(record_index, kind="stable")
        return DecodedReadings(readings[order], record_index[order])
    return DecodedReadings(readings, record_index)


def encode_sink_address(sink_index: IntArray) -> IntArray:
    """Return the negative pseudo-address that `build_readings` resolves to `sink_nodes[sink_index]`."""
    return NO_SENDER - 1 - sink_index


def build_readings(
    t: FloatArray,
    tx: ArrayLike,
    rx: ArrayLike,
    rssi_dbm: ArrayLike,
    channel: ArrayLike = NO_CHANNEL,
    count: ArrayLike = 1.0,
    sink_nodes: Sequence[str] = (),
) -> Readings:
    """Build readings from numeric addresses. Each column has the shape of `t` or is a scalar, which is broadcast.

    An element of `tx` or `rx` is a mote address or a result of `encode_sink_address`. `tx` may also be NO_SENDER.
    """
    row_count = len(t)
    addresses = np.empty((2, row_count), int)
    addresses[0], addresses[1] = tx, rx
    unique_addresses, inverse = index_groups(addresses.ravel())
    index_by_id: dict[str, int] = {}
    id_indices = []
    for address in unique_addresses.tolist():
        if address == NO_SENDER:
            id_indices.append(NO_SENDER)
        else:
            node_id = str(address) if address >= 0 else sink_nodes[NO_SENDER - 1 - address]
            id_indices.append(index_by_id.setdefault(node_id, len(index_by_id)))
    tx_index, rx_index = np.array(id_indices, int)[inverse].reshape(2, row_count)
    return Readings(
        list(index_by_id),
        t,
        tx_index,
        rx_index,
        np.full(row_count, rssi_dbm, float),
        np.full(row_count, channel, int),
        np.full(row_count, count, float),
    )
