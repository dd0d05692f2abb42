"""The fitted propagation model: the distribution of the RSSI at each anchor from a tag at any position.

    rssi = mean(position, anchor) + tag gain + shadowing + packet noise

`propagation.basis` defines the mean. Gains and weights are in dB, and variances in dB².
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import ReferencePoints, compute_distances
from motefix_calibration.numerics import compute_log10
from motefix_calibration.propagation.basis import CURVATURE_TERM, SLOPE_TERM, BasisFunctions, LinkPaths
from motefix_calibration.propagation.noise_floors import NoiseFloors
from motefix_calibration.propagation.residual_field import ResidualField, compute_link_features

CENSORING_OFFSET_DB = 3.0
"""A reading at the sensitivity is imputed this much below it. Detection fails below the imputed value."""
PREDICTION_BATCH_SIZE = 20_000
"""Links evaluated together, so that the intermediate arrays fit in the cache."""
MAX_EXTRAPOLATED_SLOPE_DB = -20.0
"""Per decade, beyond the longest training link: that of free space. Waveguiding by walls ends with the walls."""
EXTRAPOLATED_SLOPE_STD_DB = 6.0
"""The uncertainty of the slope there."""


@dataclass(frozen=True)
class VarianceParameters:
    """The relative excess of a link's variance. Chosen by position error on the sites of docs/accuracy.md.

    A short link is sensitive to a tag's height and to objects beside it, and a steep one leaves near the antennas'
    nulls. Few links between anchors are either, so only a survey can correct these values.
    """

    short_link_length: float = 0.15
    """In median link lengths."""
    short_link_excess: float = 3.0
    vertical_link_excess: float = 2.5
    typical_excess: float = 0.3


PARAMETERS = VarianceParameters()


class Prediction(NamedTuple):
    """The predictive distribution for a stationary tag of average gain, each array (point_count, anchor_count)."""

    mean: FloatArray
    """dBm. It may lie below the receiver's sensitivity."""
    variance: FloatArray
    """Of the link's long-term mean: without the tag's gain or packet noise."""


@dataclass(frozen=True)
class ModelWeights:
    """The posterior mean weights of the basis functions."""

    trend: FloatArray
    """(trend_term_count,)"""
    field: FloatArray
    """(knot_count,)"""
    radios: FloatArray
    """(point_count, radio_term_count). Column 0 is the gain."""
    asymmetry_gain: float
    """Gain per dB of gain asymmetry: 1 if radios differ only in transmit gain, -1 if only in receive gain."""


@dataclass(frozen=True)
class PropagationModel:
    """Log-distance path loss, an attenuation field, and each anchor's gain and antenna pattern."""

    source: Literal["site", "prior"]
    """Whether the model was fitted to any link."""
    reference_points: ReferencePoints
    basis_functions: BasisFunctions
    weights: ModelWeights
    gain_asymmetries: FloatArray
    """(point_count,): (tx gain - rx gain) / 2."""
    radio_posterior_variances: FloatArray
    """(point_count,): the predictive variance that is due to the uncertainty of each radio's weights."""
    noise_variance: float
    """The shadowing that no term explains, including the uncertainty of the attenuation field."""
    pattern_variance: float
    """Of an unknown antenna pattern."""
    near_field_variance: float
    """Of an unknown radio's near-field weights."""
    gain_variance: float
    """Of the gain of a transmit-only tag, which is common to all its links."""
    two_way_gain_variance: float
    """Of the gain of a tag that also receives, whose gain asymmetry is therefore observed."""
    packet_variance: float
    """Of one reading about the long-term mean of a stationary link."""
    residual_skewness: float
    """The magnitude of the residuals' negative skewness, usually from 0 to 1."""
    frequency_diversity_gain: float
    """The mean gain from combining many channels."""
    sensitivity_dbm: float
    """The censoring threshold: a weaker link is undetected, or reads as this value."""
    link_outage_probability: float
    """The probability that a link well above `sensitivity_dbm` is undetected."""
    max_link_length_m: float | None = None
    """The longest link that the trend was fitted to. None if the trend holds at any length."""
    tag_gain_db: float = 0.0
    """The gain that the tags have in common, relative to the anchors."""
    receiver_sensitivities_dbm: FloatArray | None = None
    """(anchor_count,), if some anchors miss links well above `sensitivity_dbm`."""
    residual_field: ResidualField | None = None
    noise_floors: NoiseFloors | None = None
    """If some anchors' readings include their own noise. The model predicts the signal alone."""
    excess_variance_scale: float = 1.0
    """From 0 to 1: the part of the excess in `VarianceParameters` that the survey confirms."""

    def subtract_noise(self, rssi_dbm: FloatArray, missed_detections: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Remove the noise floors from readings (tag_count, anchor_count). Return those and the missed detections.

        An anchor with a floor misses a tag exactly when it reports only noise. A tag that all anchors miss keeps its
        strongest reading, at the threshold, so that it is still located.
        """
        floors = self.noise_floors
        if floors is None:
            return rssi_dbm, missed_detections
        signal_dbm = floors.extract_signals(rssi_dbm).astype(rssi_dbm.dtype)
        tags = np.flatnonzero(np.isneginf(np.fmax.reduce(signal_dbm, axis=1)))
        strongest = np.nanargmax(rssi_dbm[tags] - floors.floor_dbm, axis=1)
        signal_dbm[tags, strongest] = floors.threshold_dbm[strongest]
        is_noise = np.isneginf(signal_dbm)
        signal_dbm[is_noise] = np.nan
        return signal_dbm, is_noise | (missed_detections & np.isnan(floors.floor_dbm))

    def compute_miss_thresholds(self, anchor_indices: IntArray) -> FloatArray:
        """Return the level in dBm below which each of these anchors misses a signal, or reports only noise."""
        thresholds_dbm = self.get_sensitivities(anchor_indices) - CENSORING_OFFSET_DB
        if self.noise_floors is None:
            return thresholds_dbm
        return np.fmax(thresholds_dbm, self.noise_floors.threshold_dbm[anchor_indices])

    def get_sensitivities(self, anchor_indices: IntArray) -> FloatArray:
        """Return the sensitivity in dBm of each of these anchors."""
        if self.receiver_sensitivities_dbm is None:
            return np.full(anchor_indices.shape, self.sensitivity_dbm)
        return self.receiver_sensitivities_dbm[anchor_indices]

    def predict_rssi(self, xyz: FloatArray, floor: IntArray, anchor_indices: IntArray | None = None) -> Prediction:
        """Predict the RSSI from tags at `xyz` (point_count, 3) at all anchors, or at those in `anchor_indices`."""
        points, basis = self.reference_points, self.basis_functions
        anchors = np.arange(points.anchor_count) if anchor_indices is None else anchor_indices
        mean, variance = np.empty((2, len(xyz), len(anchors)), np.float32)
        radio_variance = self.radio_posterior_variances[anchors].astype(np.float32)
        batch_size = PREDICTION_BATCH_SIZE // max(len(anchors), 1) + 1
        for start in range(0, len(xyz), batch_size):
            rows = slice(start, start + batch_size)
            paths = basis.build_paths(points.xyz[anchors], points.floor[anchors], xyz[rows, None], floor[rows, None])
            mean[rows] = self.predict_anchor_rssi(paths, anchors)
            variance[rows] = self.compute_link_variance(paths.length, paths.rise) + radio_variance
            if self.residual_field:
                features = compute_link_features(paths, basis.length_scale)
                residual, factor = self.residual_field.predict_residuals(xyz[rows], floor[rows], anchors, features)
                mean[rows] += residual
                variance[rows] *= factor
        return Prediction(mean, variance)

    def predict_anchor_rssi(self, paths: LinkPaths, anchor_indices: IntArray) -> FloatArray:
        """Predict the parametric mean RSSI in dBm along `paths`, from the anchors, which broadcast with them."""
        radio_terms = self.basis_functions.evaluate_radio_terms(paths.displacement, paths.length)
        radio_weights = np.moveaxis(self.weights.radios[anchor_indices], -1, 0).astype(np.float32)
        radio_gain = sum(term * weight for term, weight in zip(radio_terms, radio_weights, strict=False))
        offset = (self.weights.asymmetry_gain - 1) * self.gain_asymmetries[anchor_indices] + self.tag_gain_db
        mean: FloatArray = self.predict_path_rssi(paths) + radio_gain + offset.astype(np.float32)
        return mean

    def predict_path_rssi(self, paths: LinkPaths) -> FloatArray:
        """Predict the mean RSSI in dBm between two average radios: the trend plus the attenuation field.

        Beyond `max_link_length_m` the trend continues as a straight line in log distance.
        """
        basis, weights = self.basis_functions, self.weights.trend.tolist()
        trend = sum(term * weight for term, weight in zip(basis.evaluate_trend_terms(paths), weights, strict=True))
        mean: FloatArray = basis.integrate_field(paths, self.weights.field) + trend
        if self.max_link_length_m and np.max(paths.length, initial=0) > self.max_link_length_m:
            excess, curvature = self._compute_excess_decades(paths.length), weights[CURVATURE_TERM]
            slope = weights[SLOPE_TERM] + 2 * curvature * math.log10(self.max_link_length_m / basis.length_scale)
            mean += (min(MAX_EXTRAPOLATED_SLOPE_DB - slope, 0) - curvature * excess) * excess
        return mean

    def compute_link_variance(
        self, length: FloatArray, rise: FloatArray | float = 0.0, unknown_antenna_count: int = 1
    ) -> FloatArray:
        """Return the variance of links with one or two uncalibrated antennas. `length` and `rise` are in metres."""
        envelope = self.basis_functions.compute_near_field_envelope(length)
        antenna_variance = self.pattern_variance + self.near_field_variance * envelope**2
        variance: FloatArray = self.noise_variance + unknown_antenna_count * antenna_variance
        relative_length = length / (PARAMETERS.short_link_length * self.basis_functions.length_scale)
        excess = PARAMETERS.short_link_excess / (1 + relative_length**2)
        excess += PARAMETERS.vertical_link_excess * (rise / length) ** 2
        scale = self.excess_variance_scale
        variance *= (1 + scale * excess) / (1 + scale * PARAMETERS.typical_excess)
        if self.max_link_length_m and np.max(length, initial=0) > self.max_link_length_m:
            variance += (EXTRAPOLATED_SLOPE_STD_DB * self._compute_excess_decades(length)) ** 2
        return variance

    def _compute_excess_decades(self, length: FloatArray) -> FloatArray:
        """Return log10 of the factor by which each length exceeds `max_link_length_m`, or 0 if it does not."""
        return compute_log10((length / (self.max_link_length_m or math.inf)).clip(1.0, np.inf))

    def compute_residual_correlation(self) -> FloatArray:
        """Return the correlation of one tag's residuals given its gain, (anchor_count, anchor_count).

        Neighbouring anchors lie at similar bearings from the tag, so they share its antenna pattern. The kernel is
        exponential in the distance between the anchors.
        """
        xyz = self.reference_points.anchor_xyz
        total_variance = self.pattern_variance + self.noise_variance + self.radio_posterior_variances.mean()
        kernel = np.exp(-2 * compute_distances(xyz, xyz) / self.basis_functions.length_scale)
        correlation: FloatArray = self.pattern_variance / total_variance * kernel
        np.fill_diagonal(correlation, 1)
        return correlation
