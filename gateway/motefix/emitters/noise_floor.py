"""Each receiver's noise floor and noise variance on one channel, in a hierarchical model.

    floor_a ~ t(site floor + surveyed offset_a, receiver std),    sample ~ t(floor_a + common shift, std_a)

An anchor's floor and variance are winsorized running moments of its samples without signal, and its variance shrinks
towards that of all anchors. Until it has such samples, the prior stands in. The learnt floors are themselves tested
against the prior at intervals, so that an emitter that was too weak for one snapshot does not remain in them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from motefix.emitters.measurements import EnergyMeasurements, compute_noise_log_likelihood
from motefix.emitters.sensing_matrix import SensingMatrix
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

MEDIAN_STD_FACTOR = math.sqrt(math.pi / 2)
"""The standard error of a Gaussian sample's median over that of its mean."""


@dataclass(frozen=True)
class NoiseParameters:
    """Priors for CC2420 receivers, wide enough for software radios."""

    default_floor_dbm: float = -95.0
    max_floor_dbm: float = -90.0
    """If even the weakest measurements exceed this and the weakest training link, they probably contain a signal."""
    excess_floor_log_odds_per_db: float = -0.5
    """The prior on a site floor above that limit."""
    receiver_std_db: float = 2.0
    """Of the noise floor between receivers."""
    surveyed_std_db: float = 0.5
    """The same about the floors that a survey shows."""
    wide_std_factors: tuple[float, ...] = (2.0, 4.0)
    wide_log_odds: float = -4.0
    """Under the noise-only hypothesis, floors differ from their prior by each factor more with these log odds."""
    max_excess_std_db: float = 3.5
    """The most that such a factor adds, in quadrature."""
    common_shift_log_odds: float = -4.0
    """Of a step in all floors, including the Occam penalty for its size."""
    min_common_shift_anchors: int = 4
    prior_sample_std_db: float = 1.2
    site_prior_sample_size: int = 4
    anchor_prior_sample_size: int = 8
    quantized_std_db: float = 0.5
    """Lower limit of the standard deviation of a receiver that reports whole dB."""
    min_drift_std_db: float = 0.25
    drift_variance_per_s: float = 0.05 / 3600
    max_drift_std_db: float = 1.5
    """A floor drifts as a bounded random walk while an emitter hides it."""
    correlated_noise_fraction: float = 0.1
    """Of a sample's variance, which averaging does not reduce."""
    max_sample_count: int = 200
    """From this count on the running moments are exponential averages, so that they follow a drift."""
    min_saved_sample_count: int = 16
    """A floor is saved for the next run from this count on, by which it has been tested for an emitter."""
    outlier_threshold_stds: float = 4.0
    elevation_threshold_stds: float = 3.0
    max_elevated_updates: int = 64
    """An anchor whose mean is above its floor is not learnt from for this many updates, while evidence accumulates."""


PARAMETERS = NoiseParameters()


class NoiseFloorEstimator:
    """The noise model of one channel. `typical_floor_dbm` is the site floor until samples show it.

    `saved_floors` has shape (anchor_count, 3): the values of `SavedFloors.floors`, or NaN.
    """

    def __init__(
        self, anchor_count: int, typical_floor_dbm: float | None, saved_floors: FloatArray | None = None
    ) -> None:
        self._typical_floor_dbm = typical_floor_dbm
        self._saved_floors = np.full((anchor_count, 3), np.nan) if saved_floors is None else saved_floors
        saved_stds_db = self._saved_floors[np.isfinite(self._saved_floors[:, 1]), 1].tolist()
        self._prior_sample_std_db = median(saved_stds_db or [PARAMETERS.prior_sample_std_db])
        self._floor_dbm, self._sample_counts, self._squared_steps, self._update_times = np.zeros((4, anchor_count))
        self._previous_residuals_db = np.zeros(anchor_count)
        self._is_quantized = np.ones(anchor_count, bool)
        self._elevated_counts = np.zeros(anchor_count, int)

    def copy_prior(self) -> NoiseFloorEstimator:
        """Return an estimator with the same prior and no samples."""
        return NoiseFloorEstimator(len(self._floor_dbm), self._typical_floor_dbm, self._saved_floors)

    def export_floors(self, anchor_ids: Sequence[str]) -> dict[str, tuple[float, float, float]]:
        """Return `SavedFloors.floors`: what was learnt, or for an anchor with few samples what was saved."""
        is_learnt = self._sample_counts[:, None] >= PARAMETERS.min_saved_sample_count
        learnt = np.column_stack([*self.get_sample_model(np.arange(len(anchor_ids))), self._update_times])
        rows = np.where(is_learnt, learnt, self._saved_floors).tolist()
        return {anchor_id: tuple(row) for anchor_id, row in zip(anchor_ids, rows, strict=True) if math.isfinite(row[0])}

    def get_sample_model(self, anchor_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the floor in dBm, or -inf if it is unknown, and the standard deviation in dB of one noise sample."""
        degrees_of_freedom = np.maximum(self._sample_counts - 1, 0)
        site_size, anchor_size = PARAMETERS.site_prior_sample_size, PARAMETERS.anchor_prior_sample_size
        site_squares = self._squared_steps.sum() + site_size * self._prior_sample_std_db**2
        site_variance = site_squares / (degrees_of_freedom.sum() + site_size)
        variances = (self._squared_steps + anchor_size * site_variance) / (degrees_of_freedom + anchor_size)
        std_db = np.maximum(np.sqrt(variances), self._is_quantized * PARAMETERS.quantized_std_db)
        floor_dbm = np.where(self._sample_counts, self._floor_dbm, -np.inf)
        return floor_dbm[anchor_indices], np.maximum(std_db[anchor_indices], PARAMETERS.min_drift_std_db)

    def build_measurements(
        self, t: float, matrix: SensingMatrix, anchor_indices: IntArray, mean_dbm: FloatArray, sample_counts: FloatArray
    ) -> EnergyMeasurements:
        """Attach the predictive noise distribution to `mean_dbm`, which averages `sample_counts` samples."""
        floor_dbm, sample_std_db = self.get_sample_model(anchor_indices)
        floor_counts = self._sample_counts[anchor_indices]
        is_learnt = floor_counts > 0
        floor_variances = _compute_drift_variances(t - self._update_times[anchor_indices])
        floor_variances += sample_std_db**2 / np.maximum(floor_counts, 1)
        if not is_learnt.all():
            prior_dbm, prior_variances = self._estimate_prior_floors(t, matrix, anchor_indices, mean_dbm)
            floor_dbm = np.where(is_learnt, floor_dbm, prior_dbm)
            floor_variances = np.where(is_learnt, floor_variances, prior_variances)
        correlated = PARAMETERS.correlated_noise_fraction
        std_db = np.sqrt(floor_variances + sample_std_db**2 * (correlated + (1 - correlated) / sample_counts))
        factors = np.array(PARAMETERS.wide_std_factors)[:, None]
        max_std_db = np.hypot(std_db, PARAMETERS.max_excess_std_db)
        wide_stds_db = np.where(is_learnt, std_db, np.minimum(factors * std_db, max_std_db))
        return _build_measurements(matrix, anchor_indices, mean_dbm, floor_dbm, std_db, wide_stds_db)

    def build_floor_measurements(self, t: float, matrix: SensingMatrix, anchor_indices: IntArray) -> EnergyMeasurements:
        """Return the learnt floors as measurements under the prior, to test whether they contain an emitter."""
        anchor_indices = anchor_indices[self._sample_counts[anchor_indices] > 0]
        floor_dbm, counts = self._floor_dbm[anchor_indices], self._sample_counts[anchor_indices]
        return self.copy_prior().build_measurements(t, matrix, anchor_indices, floor_dbm, counts)

    def select_noise_anchors(self, measurements: EnergyMeasurements) -> BoolArray:
        """Select, of all anchors, those to learn from: not those recently elevated above the common shift.

        An anchor that stays elevated although no emitter is detected has a new floor, so its moments restart.
        """
        anchors, residuals_db = measurements.anchor_indices, measurements.rssi_dbm - measurements.noise_floor_dbm
        if len(anchors):
            limits_db = PARAMETERS.elevation_threshold_stds * measurements.noise_std_db + median(residuals_db.tolist())
            is_elevated = (residuals_db > limits_db) & (self._sample_counts[anchors] > 0)
            self._elevated_counts[anchors] = is_elevated * (self._elevated_counts[anchors] + 1)
        has_expired = self._elevated_counts > PARAMETERS.max_elevated_updates
        self._sample_counts[has_expired] = self._elevated_counts[has_expired] = 0
        is_noise: BoolArray = self._elevated_counts == 0
        return is_noise

    def add_noise_samples(self, t: float, anchor_indices: IntArray, rssi_dbm: FloatArray) -> None:
        """Update the moments of distinct anchors, after removing a significant common shift.

        The variance is the mean square successive difference, which a trend does not inflate.
        A sample far below a floor shows that the floor contained a signal, and restarts that anchor's moments.
        """
        floor_dbm, std_db = self.get_sample_model(anchor_indices)
        is_learnt, threshold = np.isfinite(floor_dbm), PARAMETERS.outlier_threshold_stds
        limits_db = threshold * std_db * np.sqrt(1 + 1 / np.maximum(self._sample_counts[anchor_indices], 1))
        if is_learnt.sum() >= PARAMETERS.min_common_shift_anchors:
            shift_db = median((rssi_dbm - floor_dbm)[is_learnt].tolist())
            if abs(shift_db) > MEDIAN_STD_FACTOR * limits_db[is_learnt].mean() / np.sqrt(is_learnt.sum()):
                self._floor_dbm += shift_db
        residuals_db = rssi_dbm - self._floor_dbm[anchor_indices]
        is_continued = is_learnt & (residuals_db > -1.5 * limits_db)
        residuals_db = np.where(is_continued, np.clip(residuals_db, -limits_db, limits_db), residuals_db)

        steps_db = np.clip(residuals_db - self._previous_residuals_db[anchor_indices], -limits_db, limits_db)
        uncapped_counts = self._sample_counts[anchor_indices] * is_continued + 1
        counts = np.minimum(uncapped_counts, PARAMETERS.max_sample_count)
        self._sample_counts[anchor_indices] = counts
        self._floor_dbm[anchor_indices] += residuals_db / counts
        squares = self._squared_steps[anchor_indices] * is_continued + is_continued * steps_db**2 / 2
        self._squared_steps[anchor_indices] = squares * counts / uncapped_counts
        self._previous_residuals_db[anchor_indices] = residuals_db * (1 - 1 / counts)
        self._is_quantized[anchor_indices] &= np.abs(rssi_dbm - np.rint(rssi_dbm)) < 1e-6
        self._update_times[anchor_indices] = t

    def _estimate_prior_floors(
        self, t: float, matrix: SensingMatrix, anchor_indices: IntArray, rssi_dbm: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the saved, surveyed or default floors in dBm, and their variances.

        They are moved to the level of the learnt floors, or else of the saved, configured or weakest measured ones.
        """
        prior_dbm, variance = matrix.survey_floors_dbm, PARAMETERS.surveyed_std_db**2
        if prior_dbm is None:
            prior_dbm = np.full(len(self._floor_dbm), PARAMETERS.default_floor_dbm)
            variance = PARAMETERS.receiver_std_db**2
        saved_dbm, _, saved_times = self._saved_floors.T
        is_saved = np.isfinite(saved_dbm)
        variances = np.where(is_saved, _compute_drift_variances(t - saved_times), variance)
        if is_saved.any():
            prior_dbm = np.where(is_saved, saved_dbm, prior_dbm + np.nanmedian(saved_dbm - prior_dbm))
        prior_median_dbm = float(np.median(prior_dbm))
        if self._sample_counts.any():
            shift_db = np.median((self._floor_dbm - prior_dbm)[self._sample_counts > 0])
        elif is_saved.any():
            shift_db = 0
        elif self._typical_floor_dbm is not None:
            shift_db = self._typical_floor_dbm - prior_median_dbm
        else:
            offsets_db = rssi_dbm - prior_dbm[anchor_indices]
            shift_db = np.median(
                offsets_db[offsets_db <= np.quantile(offsets_db, 0.1) + 3 * PARAMETERS.receiver_std_db]
            )
            if prior_median_dbm + shift_db > _get_max_floor_dbm(matrix):
                shift_db = 0
        return prior_dbm[anchor_indices] + shift_db, variances[anchor_indices]


def _compute_drift_variances(elapsed_s: FloatArray) -> FloatArray:
    """Return the variance in dB² of a floor's drift since its latest sample."""
    variances = PARAMETERS.min_drift_std_db**2 + PARAMETERS.drift_variance_per_s * np.maximum(elapsed_s, 0)
    return np.asarray(np.minimum(variances, PARAMETERS.max_drift_std_db**2))


def _get_max_floor_dbm(matrix: SensingMatrix) -> float:
    """Return the highest plausible site floor: a receiver's floor is below the links that it reported."""
    return max(PARAMETERS.max_floor_dbm, matrix.weakest_link_dbm + 1)


def _build_measurements(
    matrix: SensingMatrix,
    anchor_indices: IntArray,
    rssi_dbm: FloatArray,
    floor_dbm: FloatArray,
    std_db: FloatArray,
    wide_stds_db: FloatArray,
) -> EnergyMeasurements:
    """Evaluate the noise-only hypothesis as a mixture: with or without a common shift, and with each wider scale."""
    residuals_db = rssi_dbm - floor_dbm
    shifts = [(0.0, 0.0)]
    if len(rssi_dbm) >= PARAMETERS.min_common_shift_anchors:
        shift_db, typical_floor_dbm = median(residuals_db.tolist()), median(floor_dbm.tolist())
        excess_db = max(typical_floor_dbm + shift_db - max(typical_floor_dbm, _get_max_floor_dbm(matrix)), 0)
        shifts.append(
            (shift_db, PARAMETERS.common_shift_log_odds + PARAMETERS.excess_floor_log_odds_per_db * excess_db)
        )
    shifts_db, shift_log_odds = np.array(shifts).T
    scales_db = np.vstack([std_db, wide_stds_db])[:, None]
    log_likelihoods = compute_noise_log_likelihood(residuals_db - shifts_db[:, None], scales_db) + shift_log_odds
    log_likelihoods[1:] += PARAMETERS.wide_log_odds
    null_log_likelihood = float(np.logaddexp.reduce(log_likelihoods.ravel()))
    return EnergyMeasurements(anchor_indices, rssi_dbm, floor_dbm, std_db, null_log_likelihood)
