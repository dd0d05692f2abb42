"""Sufficient statistics of the RSSI on directed links between indexed nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.numerics import index_groups

MAX_POWER_MEAN_EXCESS_DB = 6
"""The bound on how far a mean in milliwatts exceeds the mean in dBm, so that outliers cannot dominate it."""


@dataclass(frozen=True)
class LinkStatistics:
    """A table in columns of shape (row_count,). A row summarizes readings of one directed link on one channel."""

    tx: IntArray
    """The transmitter's node index."""
    rx: IntArray
    """The receiver's node index."""
    channel: IntArray
    """-1 where unknown."""
    rssi_dbm: FloatArray
    """The mean of the readings."""
    variance: FloatArray
    """Their population variance, in dB²."""
    count: FloatArray
    """Their number; fractional after exponential decay."""

    @staticmethod
    def from_readings(tx: IntArray, rx: IntArray, rssi_dbm: FloatArray) -> LinkStatistics:
        """Build one row for each reading, on an unknown channel."""
        return LinkStatistics(tx, rx, np.full(len(tx), -1), rssi_dbm, np.zeros(len(tx)), np.ones(len(tx)))

    @staticmethod
    def empty() -> LinkStatistics:
        """Build a table with no rows."""
        return LinkStatistics.from_readings(np.zeros(0, int), np.zeros(0, int), np.zeros(0))

    @staticmethod
    def concatenate(parts: Sequence[LinkStatistics]) -> LinkStatistics:
        """Stack the rows of one or more tables, without aggregating them."""
        names = [column.name for column in fields(LinkStatistics)]
        return LinkStatistics(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.tx)

    def __getitem__(self, rows: slice | BoolArray | IntArray) -> LinkStatistics:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = rows.nonzero()[0]  # one scan of the mask, instead of one for each column
            if len(rows) == len(self):
                return self
        return LinkStatistics(
            self.tx[rows], self.rx[rows], self.channel[rows], self.rssi_dbm[rows], self.variance[rows], self.count[rows]
        )

    def aggregate(self) -> LinkStatistics:
        """Pool the means and variances into one row for each (tx, rx, channel), sorted by that key."""
        if not len(self):
            return self
        channels, channel_index = index_groups(self.channel)
        shape = (int(self.tx.max()) + 1, int(self.rx.max()) + 1, len(channels))
        keys, group = index_groups(np.ravel_multi_index((self.tx, self.rx, channel_index), shape))
        count = np.bincount(group, self.count).astype(float)
        rssi_dbm = np.bincount(group, self.count * self.rssi_dbm) / count
        variance = np.bincount(group, self.count * (self.variance + (self.rssi_dbm - rssi_dbm[group]) ** 2)) / count
        tx, rx, channel_index = np.unravel_index(keys, shape)
        return LinkStatistics(tx, rx, channels[channel_index], rssi_dbm, variance, count)

    def compute_mean_power_dbm(self) -> FloatArray:
        """Approximate each row's mean in milliwatts, expressed in dBm, from its mean and variance in dB.

        This is the log-normal correction with a saturating term. Deep fades bias it less than the mean in dB.
        """
        power_dbm: FloatArray = self.rssi_dbm + self.variance / (10 + self.variance / MAX_POWER_MEAN_EXCESS_DB)
        return power_dbm

    def to_directed_matrix(self, senders: range, receivers: range) -> FloatArray:
        """Return the count-weighted mean RSSI over all channels, (len(senders), len(receivers)); NaN if undetected."""
        tx, rx = self.tx - senders.start, self.rx - receivers.start
        is_inside = (tx >= 0) & (tx < len(senders)) & (rx >= 0) & (rx < len(receivers))
        mean_dbm = self.average_groups(tx * len(receivers) + rx, is_inside, len(senders) * len(receivers))
        return mean_dbm.reshape(len(senders), len(receivers))

    def average_groups(self, group_indices: IntArray, is_included: BoolArray, group_count: int) -> FloatArray:
        """Return the count-weighted mean RSSI of the included rows of each group; NaN for a group without any."""
        bins = np.where(is_included, group_indices, group_count)
        count = np.bincount(bins, self.count, group_count + 1)
        mean_dbm = np.bincount(bins, self.count * self.rssi_dbm, group_count + 1) / np.where(count, count, np.nan)
        return mean_dbm[:-1]

    def to_reciprocal_matrix(self, rows: range, columns: range) -> FloatArray:
        """Return the mean RSSI over the detected directions, (len(rows), len(columns)); NaN if neither was."""
        return average_directions(self.to_directed_matrix(rows, columns), self.to_directed_matrix(columns, rows).T)


def average_directions(forward_dbm: FloatArray, reverse_dbm: FloatArray) -> FloatArray:
    """Return the element-wise mean of two arrays, ignoring NaN unless both are NaN."""
    mean: FloatArray = (np.fmin(forward_dbm, reverse_dbm) + np.fmax(forward_dbm, reverse_dbm)) / 2
    return mean
