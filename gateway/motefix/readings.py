"""The columnar batch in which RSSI readings travel from every input to the engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

NO_SENDER = -1
"""The `tx` of a channel-energy sample."""

NO_CHANNEL = -1
"""The `channel` of a reading whose channel is unknown."""


@dataclass(frozen=True, slots=True)
class Readings:
    """Columns of shape `(reading_count,)`. `tx` and `rx` index `ids`, which is specific to this batch."""

    ids: Sequence[str]
    t: FloatArray
    """Seconds on the input's clock; NaN where the input has no timestamp."""
    tx: IntArray
    rx: IntArray
    rssi_dbm: FloatArray
    """Normalized to a transmit power of 0 dBm, where the transmit power is known."""
    channel: IntArray
    count: FloatArray
    """The number of packets or samples of which `rssi_dbm` is the mean."""
    threshold_dbm: FloatArray | None = None
    """The receiver's censoring threshold, below which it omitted tags from its report: -inf if it omitted none, and
    +inf if absence from the report carries no information. None stands for -inf throughout."""

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: slice | BoolArray | IntArray) -> Readings:
        return Readings(
            self.ids,
            self.t[rows],
            self.tx[rows],
            self.rx[rows],
            self.rssi_dbm[rows],
            self.channel[rows],
            self.count[rows],
            None if self.threshold_dbm is None else self.threshold_dbm[rows],
        )

    def sort_by_time(self) -> Readings:
        """Return the rows in a stable order of time."""
        return self if (self.t[1:] >= self.t[:-1]).all() else self[np.argsort(self.t, kind="stable")]

    @staticmethod
    def empty() -> Readings:
        floats, integers = np.empty(0), np.empty(0, int)
        return Readings([], floats, integers, integers, floats, integers, floats)

    @staticmethod
    def concatenate(batches: Sequence[Readings]) -> Readings:
        """Return the rows of one or more `batches` in order, re-indexed into the union of their ids."""
        if len(batches) == 1:
            return batches[0]
        id_indices: dict[str, int] = {}
        tx, rx = [], []
        for batch in batches:
            indices = [id_indices.setdefault(node_id, len(id_indices)) for node_id in batch.ids]
            new_index = np.array([*indices, NO_SENDER])  # index -1 maps NO_SENDER to itself
            tx.append(new_index[batch.tx])
            rx.append(new_index[batch.rx])
        return Readings(
            list(id_indices),
            np.concatenate([batch.t for batch in batches]),
            np.concatenate(tx),
            np.concatenate(rx),
            np.concatenate([batch.rssi_dbm for batch in batches]),
            np.concatenate([batch.channel for batch in batches]),
            np.concatenate([batch.count for batch in batches]),
            _concatenate_thresholds(batches),
        )


def _concatenate_thresholds(batches: Sequence[Readings]) -> FloatArray | None:
    if all(batch.threshold_dbm is None for batch in batches):
        return None
    return np.concatenate(
        [np.full(len(batch), -np.inf) if batch.threshold_dbm is None else batch.threshold_dbm for batch in batches]
    )
