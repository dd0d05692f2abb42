"""Detect deaf, stuck and noisy receivers by outlier tests across the anchors.

Poor correlation with distance alone is not a fault: healthy anchors in open rooms or beside walls often show it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motefix_calibration.anchor_status import AnchorFault
from motefix_calibration.geometry import compute_distances
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.training import PropagationModelFit
from motefix_calibration.propagation.training_data import TrainingData
from motefix_calibration.range_regression import extract_regression_samples

STD_PER_MAD = 1.48
"""The standard deviation of a normal distribution over its median absolute deviation."""


@dataclass(frozen=True)
class ReceiverFaultParameters:
    """Set beyond the range of the healthy anchors on the sites of docs/accuracy.md."""

    min_gain_deficit_db: float = 12.0
    min_gain_deficit_stds: float = 4.0
    """A deaf anchor's receive gain is below the median by both of these; the second is a robust z-score."""
    min_deafness_links: int = 3
    max_reverse_link_fraction: float = 0.25
    """A deaf anchor detects less than this fraction of the anchors that detect it strongly."""
    strong_link_margin_db: float = 10.0
    """A link this far above the sensitivity is expected in the reverse direction too."""
    min_forward_readings: int = 4
    """The number of readings after which the reverse direction is expected."""
    min_erratic_links: int = 8
    max_stuck_std_db: float = 0.5
    """Of a stuck receiver's RSSI across transmitters."""
    min_distance_ratio: float = 2.0
    """Between the farthest and the nearest transmitter, for the RSSI to be expected to differ."""
    stuck_margin_db: float = 3.0
    """Within this much of the sensitivity, a healthy receiver's readings are constant too."""
    min_noise_ratio: float = 2.0
    min_noise_std_db: float = 6.0
    """A noisy anchor's residual standard deviation exceeds both this and `min_noise_ratio` times the median."""
    noise_small_sample_term: float = 5.0
    """Divided by the anchor's link count and added to `min_noise_ratio`."""
    min_compared_anchors: int = 4


PARAMETERS = ReceiverFaultParameters()


def detect_deaf_anchors(fit: PropagationModelFit, links: LinkStatistics) -> dict[int, AnchorFault]:
    """Find anchors whose receive gain is a low outlier, or that lack the reverse direction of their strong links."""
    model, anchor_count = fit.model, fit.model.reference_points.anchor_count
    linked = np.isfinite(fit.training_data.rssi_dbm).sum(axis=1) >= PARAMETERS.min_deafness_links
    if linked.sum() <= PARAMETERS.min_deafness_links:
        return {}
    receive_offset = (model.weights.asymmetry_gain - 1) * model.gain_asymmetries
    receive_gain = (model.weights.radios[:, 0] + receive_offset)[:anchor_count]
    deficit = np.median(receive_gain[linked]) - receive_gain
    robust_std = STD_PER_MAD * float(np.median(np.abs(deficit[linked])))
    threshold = max(PARAMETERS.min_gain_deficit_db, PARAMETERS.min_gain_deficit_stds * robust_std)
    faults = {
        anchor: AnchorFault("deaf", f"receive gain is {deficit[anchor]:.0f} dB below the median anchor's")
        for anchor in np.flatnonzero(linked & (deficit > threshold)).tolist()
    }
    return faults | _detect_missing_reverse_links(links, anchor_count, model.sensitivity_dbm)


def _detect_missing_reverse_links(
    links: LinkStatistics, anchor_count: int, sensitivity_dbm: float
) -> dict[int, AnchorFault]:
    """Find anchors that detect few of the anchors that detect them strongly, on a site whose links are reciprocal."""
    links = links[(links.tx < anchor_count) & (links.rx < anchor_count)]
    rssi_dbm = links.to_directed_matrix(range(anchor_count), range(anchor_count))
    reading_count = np.bincount(links.tx * anchor_count + links.rx, links.count, anchor_count**2)
    expected = (
        (rssi_dbm > sensitivity_dbm + PARAMETERS.strong_link_margin_db)
        & (reading_count.reshape(rssi_dbm.shape) >= PARAMETERS.min_forward_readings)
        & np.isfinite(rssi_dbm).any(axis=1)
    )
    expected_count, observed_count = expected.sum(axis=1), (expected & np.isfinite(rssi_dbm.T)).sum(axis=1)
    if 2 * observed_count.sum() <= expected_count.sum():
        return {}
    deaf = (expected_count >= PARAMETERS.min_deafness_links) & (
        observed_count < PARAMETERS.max_reverse_link_fraction * expected_count
    )
    return {
        anchor: AnchorFault(
            "deaf",
            f"receives {observed_count[anchor]} of the {expected_count[anchor]} anchors that receive it strongly",
        )
        for anchor in np.flatnonzero(deaf).tolist()
    }


def detect_stuck_anchors(data: TrainingData, links: LinkStatistics) -> dict[int, AnchorFault]:
    """Find anchors that report the same RSSI for transmitters at very different distances."""
    points, faults = data.reference_points, {}
    received_dbm = links.to_directed_matrix(range(points.point_count), range(points.anchor_count)).T
    distances = compute_distances(points.anchor_xyz, points.xyz)
    for anchor, detected in enumerate(np.isfinite(received_dbm)):
        rssi_dbm, distance = received_dbm[anchor, detected], distances[anchor, detected]
        if len(rssi_dbm) < PARAMETERS.min_erratic_links:
            continue
        if (
            distance.max() >= PARAMETERS.min_distance_ratio * distance.min()
            and rssi_dbm.std() < PARAMETERS.max_stuck_std_db
            and rssi_dbm.mean() > data.sensitivity_dbm + PARAMETERS.stuck_margin_db
        ):
            reason = f"reports {rssi_dbm.mean():.0f} dBm for every transmitter, at any distance"
            faults[anchor] = AnchorFault("erratic", reason)
    return faults


def detect_noisy_anchors(
    data: TrainingData, links: LinkStatistics, excluded_anchors: Sequence[int]
) -> dict[int, AnchorFault]:
    """Find anchors whose residual standard deviation about a pooled log-distance fit is a high outlier."""
    rssi_dbm, log_distance = extract_regression_samples(data.reference_points, links)
    rssi_dbm[list(excluded_anchors)], rssi_dbm[:, list(excluded_anchors)] = np.nan, np.nan
    detected = np.isfinite(rssi_dbm)
    link_count = detected.sum(axis=1)
    compared = np.flatnonzero(link_count >= PARAMETERS.min_erratic_links)
    if len(compared) < PARAMETERS.min_compared_anchors:
        return {}
    slope = np.linalg.lstsq(np.vander(log_distance[detected], 2), rssi_dbm[detected])[0][0]
    residual_stds = np.nanstd((rssi_dbm - slope * log_distance)[compared], axis=1)
    median_std, faults = float(np.median(residual_stds)), {}
    for anchor, std in zip(compared.tolist(), residual_stds.tolist(), strict=True):
        ratio = PARAMETERS.min_noise_ratio + PARAMETERS.noise_small_sample_term / link_count[anchor]
        if std > max(ratio * median_std, PARAMETERS.min_noise_std_db):
            reason = (
                f"residual standard deviation is {std:.0f} dB (median: {median_std:.0f} dB): misplaced or defective"
            )
            faults[anchor] = AnchorFault("erratic", reason)
    return faults
