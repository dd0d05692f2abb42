"""Tag samples: the observations from which self-calibration learns, kept apart from the reference links."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.inference.measurements import combine_tag_links
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.model import PropagationModel

MIN_SAMPLES = 3
"""With fewer, a fit would only confirm their position estimates."""
MAX_SAMPLES = 128
"""Bounds the time of a fit and the size of the stored state. More samples do not lower the error measurably."""
MIN_SAMPLE_LINKS = 3
"""With fewer detections, some position fits under any model."""


@dataclass(frozen=True)
class TagSamples:
    """Each row holds the readings of one tag at one unknown position. Rows are in the order of their arrival."""

    tag: IntArray
    """(sample_count,): equal for samples of the same tag."""
    height_m: FloatArray
    """(sample_count,)"""
    sampling_variance: FloatArray
    """(sample_count,): dB² that a small packet count adds to the variance of each link."""
    rssi_dbm: FloatArray
    """(sample_count, anchor_count): as from `extract_measurements`, but not censored. NaN if undetected."""
    uncorrected_dbm: FloatArray
    """(sample_count, anchor_count): the plain mean of the readings, which shows whether a link is censored."""
    missed_detections: BoolArray
    """(sample_count, anchor_count)"""
    threshold_dbm: FloatArray
    """(sample_count, anchor_count): the anchor omitted weaker links from its reports. NaN where it omitted none."""

    @staticmethod
    def from_links(
        model: PropagationModel,
        links: LinkStatistics,
        observable: BoolArray,
        height_m: FloatArray,
        sampling_variance: FloatArray,
        threshold_dbm: FloatArray | None = None,
    ) -> TagSamples:
        """Build one sample for each tag in `links`, whose nodes are the anchors and then the tags.

        `observable` broadcasts to (tag_count, anchor_count), and marks where no reading is a missed detection.
        `threshold_dbm` (anchor_count,) is as in `GridLikelihood.compute_scores`.
        """
        tag_count, anchor_count = len(height_m), model.reference_points.anchor_count
        pairs, pair_dbm = combine_tag_links(model, links, tag_count)
        to_anchor = (pairs.low_node < anchor_count) & (pairs.high_node >= anchor_count)
        entries = pairs.high_node[to_anchor] - anchor_count, pairs.low_node[to_anchor]
        rssi_dbm, uncorrected_dbm = np.full((2, tag_count, anchor_count), np.nan, np.float32)
        rssi_dbm[entries], uncorrected_dbm[entries] = pair_dbm[to_anchor], pairs.uncorrected_dbm[to_anchor]
        thresholds = np.full_like(rssi_dbm, np.nan)
        if threshold_dbm is not None:
            observable = observable & (threshold_dbm < np.inf)
            thresholds[:] = np.where(np.isfinite(threshold_dbm), threshold_dbm, np.nan)
        missed = observable & np.isnan(rssi_dbm)
        return TagSamples(
            np.arange(tag_count), height_m, sampling_variance, rssi_dbm, uncorrected_dbm, missed, thresholds
        )

    @staticmethod
    def empty(anchor_count: int) -> TagSamples:
        """Build a table with no rows."""
        no_links = np.zeros((0, anchor_count), np.float32)
        return TagSamples(
            np.zeros(0, int), np.zeros(0), np.zeros(0), no_links, no_links, no_links.astype(bool), no_links
        )

    @staticmethod
    def concatenate(parts: Sequence[TagSamples]) -> TagSamples:
        """Stack the rows of one or more tables."""
        names = [column.name for column in fields(TagSamples)]
        return TagSamples(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.tag)

    def __getitem__(self, rows: slice | BoolArray | IntArray) -> TagSamples:
        return TagSamples(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def is_informative(self) -> BoolArray:
        """(sample_count,): the sample has at least MIN_SAMPLE_LINKS detections."""
        return np.asarray(np.isfinite(self.rssi_dbm).sum(axis=1) >= MIN_SAMPLE_LINKS)

    def censor_readings(self, sensitivity_dbm: float) -> FloatArray:
        """Return `rssi_dbm` with every link that was received at or below `sensitivity_dbm` set below it."""
        return np.where(self.uncorrected_dbm <= sensitivity_dbm, sensitivity_dbm - 1, self.rssi_dbm)

    def subtract_noise(self, model: PropagationModel) -> TagSamples:
        """Return the samples without the noise floors of `model`."""
        rssi_dbm, missed = model.subtract_noise(self.rssi_dbm, self.missed_detections)
        uncorrected_dbm = self.uncorrected_dbm + (rssi_dbm - self.rssi_dbm)
        return replace(self, rssi_dbm=rssi_dbm, uncorrected_dbm=uncorrected_dbm, missed_detections=missed)

    def reindex_anchors(self, old_indices: IntArray) -> TagSamples:
        """Return the samples with column k taken from column `old_indices[k]`, or unobserved where that is -1."""
        is_kept = old_indices >= 0
        return replace(
            self,
            rssi_dbm=np.where(is_kept, self.rssi_dbm[:, old_indices], np.nan),
            uncorrected_dbm=np.where(is_kept, self.uncorrected_dbm[:, old_indices], np.nan),
            missed_detections=is_kept & self.missed_detections[:, old_indices],
            threshold_dbm=np.where(is_kept, self.threshold_dbm[:, old_indices], np.nan),
        )

    def mask_anchors(self, is_used: BoolArray) -> TagSamples:
        """Return the samples with the anchors that are not marked in `is_used` unobserved."""
        return self.reindex_anchors(np.where(is_used, np.arange(len(is_used)), -1))

    def subsample_evenly(self) -> TagSamples:
        """Return at most MAX_SAMPLES rows, at a constant stride."""
        return self[np.linspace(0, len(self), min(len(self), MAX_SAMPLES), endpoint=False).astype(int)]
