"""Detect anchors whose links have changed abruptly, as when one is moved, turned or replaced."""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import IntArray
from motefix_calibration.link_statistics import LinkStatistics


@dataclass(frozen=True)
class ChangeParameters:
    """A false alarm costs only a refit on fewer readings, so the thresholds favour detection."""

    min_links: int = 4
    max_change_db: float = 15.0
    """Changes are winsorized at this, so that one link does not decide."""
    min_rms_change_db: float = 4.5
    min_mean_square_ratio: float = 3.0
    """Over the median anchor's mean square, which measures the site's usual variation."""


PARAMETERS = ChangeParameters()


def detect_changed_anchors(old: LinkStatistics, new: LinkStatistics, anchor_count: int) -> IntArray:
    """Return the anchors whose mean squared change of RSSI is an outlier. Both tables must be aggregated.

    Links between anchors are compared by direction and channel.
    """
    old, new = (links[np.maximum(links.tx, links.rx) < anchor_count] for links in (old, new))
    old_keys, new_keys = (
        (links.channel.astype(int) * anchor_count + links.tx) * anchor_count + links.rx for links in (old, new)
    )
    _, old_rows, new_rows = np.intersect1d(old_keys, new_keys, return_indices=True)
    if not len(new_rows):
        return np.zeros(0, int)
    squares = np.minimum((new.rssi_dbm[new_rows] - old.rssi_dbm[old_rows]) ** 2, PARAMETERS.max_change_db**2)
    ends = np.r_[new.tx[new_rows], new.rx[new_rows]]
    link_count = np.bincount(ends, minlength=anchor_count)
    mean_square = np.bincount(ends, np.r_[squares, squares], anchor_count) / np.maximum(link_count, 1)
    usual = float(np.median(mean_square[link_count > 0]))
    threshold = max(PARAMETERS.min_rms_change_db**2, PARAMETERS.min_mean_square_ratio * usual)
    return np.flatnonzero((link_count >= PARAMETERS.min_links) & (mean_square > threshold))
