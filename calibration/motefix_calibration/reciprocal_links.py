"""Combine both directions and all channels of a pair of radios into one RSSI.

Propagation is reciprocal, so the directions differ only by the radios' gain asymmetries a = (tx gain - rx gain) / 2:

    rssi(i -> j) = rssi(i, j) + a[i] - a[j]

Fading differs between channels. Fades are deep and peaks are flat, so channels are combined by log-sum-exp, which
favours the strongest, plus a correction that grows with frequency selectivity, which indicates an obstructed path.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.link_statistics import LinkStatistics, average_directions
from motefix_calibration.numerics import index_groups


@dataclass(frozen=True)
class CombiningParameters:
    """Chosen by position error on the multi-channel sites of docs/accuracy.md."""

    log_sum_exp_scale: float = 0.6
    """Per dB. At 0 channels are averaged; at infinity the strongest is taken."""
    selectivity_gain_db: float = 2.0
    """The correction for each e-fold of frequency selectivity above `typical_selectivity`."""
    typical_selectivity: float = 0.27
    """The RMS difference in normalized amplitude between adjacent channels."""
    min_selectivity: float = 0.02
    """What quantization to 1 dB contributes."""
    selectivity_prior_sample_size: int = 3
    """With this many differences between channels, the correction is shrunk by half."""
    asymmetry_prior_sample_size: float = 0.5
    """The ridge penalty on a gain asymmetry, in links."""
    asymmetry_iteration_count: int = 20
    asymmetry_damping: float = 0.7
    """The undamped Jacobi iteration oscillates on a bipartite graph."""


PARAMETERS = CombiningParameters()


@dataclass(frozen=True)
class ReciprocalLinks:
    """A table in columns of shape (pair_count,), with one row for each unordered pair of nodes."""

    low_node: IntArray
    high_node: IntArray
    """Greater than `low_node`."""
    forward_dbm: FloatArray
    """The mean over channels from `low_node` to `high_node`; NaN if that direction was not detected."""
    reverse_dbm: FloatArray
    frequency_diversity_gain: FloatArray
    """dB by which the combination of the channels exceeds their mean."""
    channel_count: FloatArray

    @classmethod
    def from_statistics(cls, links: LinkStatistics) -> Self:
        """Group directed per-channel statistics by pair of nodes. Self-links are discarded."""
        links = links[links.tx != links.rx].aggregate()
        low_node, high_node = np.minimum(links.tx, links.rx).astype(int), np.maximum(links.tx, links.rx)
        node_count = int(high_node.max(initial=0)) + 1
        keys, pair_index = index_groups(low_node * node_count + high_node)
        direction_index = 2 * pair_index + (links.tx > links.rx)
        channel_count = np.bincount(direction_index, minlength=2 * len(keys))
        power_dbm = links.compute_mean_power_dbm()
        with np.errstate(invalid="ignore"):
            mean_dbm = np.bincount(direction_index, power_dbm, len(channel_count)) / channel_count
        diversity_gain: FloatArray = np.zeros(len(keys))
        if channel_count.max(initial=0) > 1:
            diversity_gain = _compute_diversity_gain(power_dbm - mean_dbm[direction_index], direction_index, len(keys))
        return cls(
            low_node=keys // node_count,
            high_node=keys % node_count,
            forward_dbm=mean_dbm[::2],
            reverse_dbm=mean_dbm[1::2],
            frequency_diversity_gain=diversity_gain,
            channel_count=np.maximum(channel_count[::2], channel_count[1::2]).astype(float),
        )

    @property
    def uncorrected_dbm(self) -> FloatArray:
        """The mean RSSI of the detected directions."""
        return average_directions(self.forward_dbm, self.reverse_dbm)

    def estimate_gain_asymmetries(self, node_count: int, fixed_asymmetries: FloatArray | None = None) -> FloatArray:
        """Estimate each node's gain asymmetry in dB by ridge regression, solved by damped Jacobi iteration.

        The first nodes are held at `fixed_asymmetries`, if given.
        """
        bidirectional = np.isfinite(self.forward_dbm + self.reverse_dbm)
        low_node, high_node = self.low_node[bidirectional], self.high_node[bidirectional]
        node, neighbour = np.r_[low_node, high_node], np.r_[high_node, low_node]
        half_difference = (self.forward_dbm - self.reverse_dbm)[bidirectional] / 2
        target = np.r_[half_difference, -half_difference]
        degree = np.bincount(node, minlength=node_count) + PARAMETERS.asymmetry_prior_sample_size
        asymmetries = np.zeros(node_count)
        for _ in range(PARAMETERS.asymmetry_iteration_count if len(node) else 1):
            update = np.bincount(node, target + asymmetries[neighbour], node_count) / degree
            asymmetries += PARAMETERS.asymmetry_damping * (update - asymmetries)
            if fixed_asymmetries is not None:
                asymmetries[: len(fixed_asymmetries)] = fixed_asymmetries
        return asymmetries

    def compute_reciprocal_rssi(self, gain_asymmetries: FloatArray, typical_diversity_gain: float) -> FloatArray:
        """Return each pair's RSSI in dBm, corrected for gain asymmetry and with its channels combined.

        `typical_diversity_gain` is subtracted in proportion, so that single- and multi-channel pairs are comparable.
        """
        offset = gain_asymmetries[self.low_node] - gain_asymmetries[self.high_node]
        mean_dbm = average_directions(self.forward_dbm - offset, self.reverse_dbm + offset)
        rssi_dbm: FloatArray = (
            mean_dbm + self.frequency_diversity_gain - typical_diversity_gain * (1 - 1 / self.channel_count)
        )
        return rssi_dbm


def _compute_diversity_gain(deviation_db: FloatArray, direction_index: IntArray, pair_count: int) -> FloatArray:
    """Return each pair's log-sum-exp of its channels' deviations from their mean, plus the selectivity correction."""
    scale, pair_index = PARAMETERS.log_sum_exp_scale, direction_index // 2
    mean_exp = np.bincount(pair_index, np.exp(scale * deviation_db)) / np.bincount(pair_index)
    log_selectivity = _estimate_log_selectivity(deviation_db, direction_index, pair_count)
    gain_db: FloatArray = np.log(mean_exp) / scale + PARAMETERS.selectivity_gain_db * log_selectivity
    return gain_db


def _estimate_log_selectivity(deviation_db: FloatArray, direction_index: IntArray, pair_count: int) -> FloatArray:
    """Estimate log(frequency selectivity / typical selectivity) for each pair, shrunk towards 0.

    `direction_index` is 2 * pair index + direction. Within each direction the rows are sorted by channel.
    """
    power = 10 ** (deviation_db / 10)
    row_count, total_power = np.bincount(direction_index), np.bincount(direction_index, power)
    amplitude = np.sqrt(power * row_count[direction_index] / total_power[direction_index])
    adjacent = np.flatnonzero(direction_index[1:] == direction_index[:-1])
    pair_index = direction_index[adjacent] // 2
    count = np.bincount(pair_index, minlength=pair_count)
    sum_of_squares = np.bincount(pair_index, np.diff(amplitude)[adjacent] ** 2, pair_count)
    selectivity = np.sqrt(sum_of_squares / np.maximum(count, 1)) + PARAMETERS.min_selectivity
    log_ratio: FloatArray = np.log(selectivity / PARAMETERS.typical_selectivity)
    shrunk: FloatArray = log_ratio * count / (count + PARAMETERS.selectivity_prior_sample_size)
    return shrunk
