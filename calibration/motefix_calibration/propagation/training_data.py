"""The input of the propagation model's regression: reference links as dense matrices, with their censoring."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import ReferencePoints, compute_distances
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.noise_floors import NoiseFloors, estimate_noise_floors
from motefix_calibration.reciprocal_links import ReciprocalLinks


@dataclass(frozen=True)
class ReceiverParameters:
    """Priors on the receivers, from the CC2420 and the sites of docs/accuracy.md."""

    default_sensitivity_dbm: float = -92.0
    max_sensitivity_dbm: float = -88.0
    """If the weakest reading is above this, the site has no weak links and the readings are not censored."""
    saturation_band_db: float = 0.6
    """Weak links accumulate within this much of the lowest value that a receiver reports."""
    outlier_fraction: float = 0.005
    """The quantile of the links' RSSI that estimates that lowest value."""
    min_sensitivity_links: int = 5
    """An anchor gets its own sensitivity only with this many detected links, and this many missed ones."""
    min_sensitivity_excess_db: float = 4.0
    """Its weakest reading must also be this far above the site's sensitivity."""
    prior_packet_variance: float = 4.0
    """dB²."""
    packet_prior_sample_size: int = 10


PARAMETERS = ReceiverParameters()


@dataclass(frozen=True)
class TrainingData:
    """The fields after `observable` are as in `PropagationModel`."""

    reference_points: ReferencePoints
    rssi_dbm: FloatArray
    """(anchor_count, point_count): reciprocal RSSI; NaN if undetected, -inf if at or below its censoring threshold."""
    observable: BoolArray
    """(anchor_count, point_count): one end transmits and the other receives, so a missed detection is informative."""
    gain_asymmetries: FloatArray
    frequency_diversity_gain: float
    sensitivity_dbm: float
    packet_variance: float
    noise_floors: NoiseFloors | None = None

    @classmethod
    def from_links(cls, points: ReferencePoints, links: LinkStatistics) -> Self:
        """Combine directions and channels, and estimate the gain asymmetries, sensitivity and packet variance."""
        pairs, point_count, anchor_count = (
            ReciprocalLinks.from_statistics(links),
            points.point_count,
            points.anchor_count,
        )
        asymmetries = pairs.estimate_gain_asymmetries(point_count)
        diversity_gain = float(pairs.frequency_diversity_gain.sum() / max((1 - 1 / pairs.channel_count).sum(), 1))
        sensitivity_dbm = estimate_sensitivity(pairs.uncorrected_dbm)
        pair_dbm = pairs.compute_reciprocal_rssi(asymmetries, diversity_gain)
        pair_dbm = np.where(pairs.uncorrected_dbm > sensitivity_dbm, pair_dbm, -np.inf)
        rssi_dbm = np.full((anchor_count, point_count), np.nan)
        for row, column in ((pairs.low_node, pairs.high_node), (pairs.high_node, pairs.low_node)):
            at_anchor = row < anchor_count
            rssi_dbm[row[at_anchor], column[at_anchor]] = pair_dbm[at_anchor]

        transmits, receives = (np.bincount(end, minlength=point_count) > 0 for end in (links.tx, links.rx))
        observable = (transmits[:anchor_count, None] & receives) | (receives[:anchor_count, None] & transmits)
        np.fill_diagonal(observable, False)

        prior_size = PARAMETERS.packet_prior_sample_size
        sum_of_squares = links.count @ links.variance + prior_size * PARAMETERS.prior_packet_variance
        packet_variance = float(sum_of_squares / ((links.count - 1).sum() + prior_size))
        data = cls(points, rssi_dbm, observable, asymmetries, diversity_gain, sensitivity_dbm, packet_variance)
        return data._subtract_noise_floors(~transmits[:anchor_count])

    def _subtract_noise_floors(self, only_receives: BoolArray) -> Self:
        """Estimate the noise floors of the anchors in `only_receives` from the survey, and subtract them."""
        points = self.reference_points
        survey = slice(points.anchor_count, None)
        log_distance = np.log10(compute_distances(points.anchor_xyz, points.xyz[survey]))
        floors = estimate_noise_floors(np.where(only_receives[:, None], self.rssi_dbm[:, survey], np.nan), log_distance)
        if floors is None:
            return self
        rssi_dbm, observable = self.rssi_dbm.copy(), self.observable.copy()
        rssi_dbm[:, survey] = floors.extract_signals(rssi_dbm[:, survey].T).T
        # Such a receiver reports a signal of any level, so its silence is no evidence of a weak one.
        observable[:, survey] &= ~np.isnan(rssi_dbm[:, survey]) | np.isnan(floors.floor_dbm)[:, None]
        sensitivity_dbm = min(self.sensitivity_dbm, float(np.nanmin(floors.threshold_dbm)) - 1)
        return replace(
            self, rssi_dbm=rssi_dbm, observable=observable, sensitivity_dbm=sensitivity_dbm, noise_floors=floors
        )

    def get_thresholds(self, first: IntArray | int, second: IntArray | int) -> FloatArray:
        """Return the censoring threshold in dBm of the links between these point indices, which broadcast together."""
        anchor = np.minimum(first, second)
        if self.noise_floors is None:
            return np.full(anchor.shape, self.sensitivity_dbm)
        is_survey_link = np.maximum(first, second) >= self.reference_points.anchor_count
        floor_thresholds_dbm = np.where(is_survey_link, self.noise_floors.threshold_dbm[anchor], np.nan)
        thresholds_dbm: FloatArray = np.fmax(floor_thresholds_dbm, self.sensitivity_dbm)
        return thresholds_dbm

    def append_tags(
        self, xyz: FloatArray, floor: IntArray, rssi_dbm: FloatArray, missed_detections: BoolArray, gain_db: float
    ) -> Self:
        """Append tags as survey points at `xyz`, with their common `gain_db` subtracted.

        `rssi_dbm` and `missed_detections` are (tag_count, anchor_count).
        """
        old = self.reference_points
        points = replace(old, ids=old.ids + ("",) * len(xyz), xyz=np.r_[old.xyz, xyz], floor=np.r_[old.floor, floor])
        reciprocal_dbm = rssi_dbm - gain_db + self.gain_asymmetries[: old.anchor_count]
        reciprocal_dbm = np.where(rssi_dbm <= self.sensitivity_dbm, -np.inf, reciprocal_dbm)
        return replace(
            self,
            reference_points=points,
            rssi_dbm=np.hstack([self.rssi_dbm, reciprocal_dbm.T]),
            observable=np.hstack([self.observable, (missed_detections | ~np.isnan(rssi_dbm)).T]),
            gain_asymmetries=np.r_[self.gain_asymmetries, np.zeros(len(xyz))],
        )


def estimate_receiver_sensitivities(
    rssi_dbm: FloatArray, missed_detections: BoolArray, site_sensitivity_dbm: float
) -> FloatArray | None:
    """Estimate each anchor's censoring threshold by its weakest reading; None if the site's holds for all.

    Both arrays are (sample_count, anchor_count). The minimum is the maximum-likelihood estimate.
    """
    weakest_dbm = np.fmin.reduce(rssi_dbm, axis=0)
    link_count = np.minimum(np.isfinite(rssi_dbm).sum(axis=0), missed_detections.sum(axis=0))
    is_higher = (link_count >= PARAMETERS.min_sensitivity_links) & (
        weakest_dbm > site_sensitivity_dbm + PARAMETERS.min_sensitivity_excess_db
    )
    return np.where(is_higher, weakest_dbm, site_sensitivity_dbm).astype(float) if is_higher.any() else None


def estimate_sensitivity(rssi_dbm: FloatArray) -> float:
    """Estimate the censoring threshold in dBm from a low quantile of the links' mean RSSI."""
    if not len(rssi_dbm):
        return PARAMETERS.default_sensitivity_dbm
    lowest_dbm = float(np.quantile(rssi_dbm, PARAMETERS.outlier_fraction))
    return min(lowest_dbm + PARAMETERS.saturation_band_db, PARAMETERS.max_sensitivity_dbm)
