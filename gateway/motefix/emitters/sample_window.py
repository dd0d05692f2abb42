"""Each anchor's mean energy on one channel since its last change, which a chi-square test detects.

This is the paper's multi-snapshot idea. Shadowing is the same in every snapshot, so the mean is a sufficient statistic,
and only the receiver noise averages out.
"""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class WindowParameters:
    """Trade noise reduction against the delay with which a small change shows."""

    max_sample_count: int = 16
    """From this count on, the mean is an exponential average."""
    fading_std_db: float = 1.5
    """Of a constant emitter's signal from one sample to the next."""
    change_threshold_stds: float = 4.0
    """A change is one anchor's shift, or the chi-square of all shifts, this far from its expectation."""


PARAMETERS = WindowParameters()


class SampleWindow:
    """Running means. An anchor's mean is used for `window_s` seconds after its latest sample."""

    def __init__(self, anchor_count: int, window_s: float) -> None:
        self._window_s = window_s
        self.mean_dbm, self.sample_counts = np.zeros((2, anchor_count))
        self._sample_times = np.full(anchor_count, -np.inf)

    def select_current_anchors(self, t: float) -> BoolArray:
        """Select the anchors that have a sample within the window that ends at `t`."""
        is_current: BoolArray = (t - self._sample_times <= self._window_s) & (self.sample_counts > 0)
        return is_current

    def add_samples(
        self, t: float, anchor_indices: IntArray, rssi_dbm: FloatArray, floor_dbm: FloatArray, noise_std_db: FloatArray
    ) -> bool:
        """Update the means of distinct anchors. On a change, discard all earlier samples and return True.

        `floor_dbm` and `noise_std_db` describe one noise sample at each of `anchor_indices`.
        """
        counts, shifts_db = self.sample_counts[anchor_indices], rssi_dbm - self.mean_dbm[anchor_indices]
        signal_fractions = np.maximum(1 - 10 ** ((floor_dbm - self.mean_dbm[anchor_indices]) / 10), 0)
        variances = np.maximum(noise_std_db, PARAMETERS.fading_std_db * signal_fractions) ** 2
        squares = (shifts_db**2 / variances * counts / (counts + 1))[counts > 0]
        threshold = PARAMETERS.change_threshold_stds
        has_changed = bool(
            squares.max(initial=0) > 2 * threshold**2
            or squares.sum() > len(squares) + threshold * ((2 * len(squares)) ** 0.5 + 2)
        )
        if has_changed:
            self.sample_counts[:] = 0
        counts = np.minimum(self.sample_counts[anchor_indices] + 1, PARAMETERS.max_sample_count)
        self.sample_counts[anchor_indices] = counts
        self.mean_dbm[anchor_indices] += shifts_db / counts
        self._sample_times[anchor_indices] = t
        return has_changed
