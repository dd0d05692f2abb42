"""Receivers whose readings include their own noise, as those of software radios and energy detectors do.

Such a reading is y = 10 log10(signal + floor), so the readings of weak signals accumulate in a band at the floor, at
any distance. They show only that the signal is below a threshold. Each receiver's survey is fitted by a Tobit model:

    above the band:    y ⊖ floor ~ Normal(a + b log10(distance), σ²),    where ⊖ subtracts in milliwatts
    in the band:       P(signal < top of the band ⊖ floor) · Normal(y; mean and variance of the band)

The width of the band maximizes the likelihood. Floors are accepted only if they fit the site much better than none.
"""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.numerics import approximate_ndtr, compute_truncation_moments


@dataclass(frozen=True)
class NoiseFloorParameters:
    """The limits bound the time. The rest was chosen by position error on the sites of docs/accuracy.md."""

    band_widths_db: tuple[float, ...] = (0.25, 0.5, 1.0)
    """A floor that fluctuates by more cannot be subtracted reliably. The residual field models it better."""
    outlier_fraction: float = 0.02
    """The quantile of a receiver's readings that is the bottom of its band."""
    min_band_readings: int = 3
    min_band_std_widths: float = 1 / 6
    min_band_std_steps: float = 0.4
    """The band's standard deviation is at least these fractions of its width, and of the readings' resolution."""
    complexity_penalty: float = 2.5
    """Subtracted from a receiver's log-likelihood ratio, for the three parameters of its band."""
    min_evidence_per_reading: float = 0.7
    """Over all of a site's receivers. Fading alone gives about 0, drifting floors 0.3, and stable ones 1.5."""
    min_readings: int = 8
    max_points: int = 200
    slope_sample_size: float = 0.3
    """Shrinks each receiver's slope to the site's, in squared decades."""
    variance_sample_size: float = 10.0
    iteration_count: int = 12


PARAMETERS = NoiseFloorParameters()


@dataclass(frozen=True)
class NoiseFloors:
    """Both arrays are (anchor_count,), with NaN for an anchor whose readings include no noise."""

    floor_dbm: FloatArray
    threshold_dbm: FloatArray
    """A weaker signal cannot be told from the noise."""

    def extract_signals(self, rssi_dbm: FloatArray) -> FloatArray:
        """Return the signals in the readings (..., anchor_count), with -inf for those below the threshold."""
        signal_dbm = _subtract_power(rssi_dbm, self.floor_dbm)
        signal_dbm[signal_dbm <= self.threshold_dbm] = -np.inf
        return np.where(np.isnan(self.floor_dbm), rssi_dbm, signal_dbm)


def estimate_noise_floors(rssi_dbm: FloatArray, log_distance: FloatArray) -> NoiseFloors | None:
    """Estimate the floors from the finite values of `rssi_dbm`. Both arguments are (anchor_count, point_count)."""
    columns = slice(None, None, rssi_dbm.shape[1] // (PARAMETERS.max_points + 1) + 1)
    tested = np.flatnonzero(np.isfinite(rssi_dbm[:, columns]).sum(axis=1) >= PARAMETERS.min_readings)
    if not len(tested):
        return None
    is_observed = np.isfinite(rssi_dbm[tested, columns])
    readings_dbm = np.where(is_observed, rssi_dbm[tested, columns], np.nan)
    bottom_dbm = np.nanquantile(readings_dbm, PARAMETERS.outlier_fraction, axis=1, keepdims=True)
    level_db, log_distance = np.nan_to_num(readings_dbm - bottom_dbm), log_distance[tested, columns]
    steps_db = np.diff(np.unique(readings_dbm[is_observed]))
    resolution_db = float(np.median(steps_db)) if len(steps_db) else 1.0

    bands = [
        _fit_band(level_db, log_distance, is_observed, width_db, resolution_db)
        for width_db in PARAMETERS.band_widths_db
    ]
    scores, floors_db, thresholds_db = np.transpose(bands, (1, 0, 2))
    baseline = _fit_tobit_model(level_db, log_distance, is_observed, np.zeros_like(is_observed), 0.0)
    evidence = np.maximum(scores.max(axis=0) - baseline, 0) - PARAMETERS.complexity_penalty
    if evidence.sum() <= PARAMETERS.min_evidence_per_reading * is_observed.sum():
        return None
    rows = np.flatnonzero(evidence > 0)
    best = scores.argmax(axis=0)[rows], rows
    floor_dbm, threshold_dbm = np.full((2, len(rssi_dbm)), np.nan)
    floor_dbm[tested[rows]] = bottom_dbm[rows, 0] + floors_db[best]
    threshold_dbm[tested[rows]] = bottom_dbm[rows, 0] + thresholds_db[best]
    return NoiseFloors(floor_dbm, threshold_dbm)


def _fit_band(
    level_db: FloatArray, log_distance: FloatArray, is_observed: BoolArray, width_db: float, resolution_db: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Take each receiver's levels up to `width_db` for noise. Return its log-likelihood, floor and threshold."""
    in_band = is_observed & (level_db <= width_db)
    band_count = in_band.sum(axis=1, keepdims=True)
    mean_db = (in_band * level_db).sum(axis=1, keepdims=True) / band_count
    variance = (in_band * (level_db - mean_db) ** 2).sum(axis=1, keepdims=True) / band_count
    min_std_db = max(PARAMETERS.min_band_std_widths * width_db, PARAMETERS.min_band_std_steps * resolution_db)
    std_db = np.maximum(np.sqrt(variance), min_std_db)
    floor_db = mean_db - std_db  # weak signals raise the band's mean above the floor
    signal_db = _subtract_power(np.maximum(level_db, width_db), floor_db)
    threshold_db = _subtract_power(np.full_like(floor_db, width_db), floor_db)

    log_jacobian = (level_db - signal_db) * np.log(10) / 10
    log_density = np.where(in_band, _compute_log_normal(level_db, mean_db, std_db), is_observed * log_jacobian)
    score = log_density.sum(axis=1) + _fit_tobit_model(signal_db, log_distance, is_observed, in_band, threshold_db)
    return (
        np.where(band_count[:, 0] >= PARAMETERS.min_band_readings, score, -np.inf),
        floor_db[:, 0],
        threshold_db[:, 0],
    )


def _fit_tobit_model(
    level_db: FloatArray,
    log_distance: FloatArray,
    is_observed: BoolArray,
    is_censored: BoolArray,
    threshold_db: FloatArray | float,
) -> FloatArray:
    """Regress each receiver's levels on the log distance by EM, and return its log-likelihood."""
    count = is_observed.sum(axis=1, keepdims=True)
    x = is_observed * (log_distance - (is_observed * log_distance).sum(axis=1, keepdims=True) / count)
    leverage = (x**2).sum(axis=1, keepdims=True)
    imputed_db, imputation_variance = level_db, np.zeros_like(level_db)
    for _ in range(PARAMETERS.iteration_count):
        covariation = (x * imputed_db).sum(axis=1, keepdims=True)
        site_slope = covariation.sum() / (leverage.sum() + 1e-9)
        slope = (covariation + PARAMETERS.slope_sample_size * site_slope) / (leverage + PARAMETERS.slope_sample_size)
        mean_db = (is_observed * imputed_db).sum(axis=1, keepdims=True) / count + slope * x
        squares = (is_observed * (imputed_db - mean_db) ** 2 + imputation_variance).sum(axis=1, keepdims=True)
        size = PARAMETERS.variance_sample_size
        std_db = np.sqrt((squares + size * squares.sum() / count.sum()) / (count + size) + 1e-2)
        z = np.clip((threshold_db - mean_db) / std_db, -8, 8)
        mills_ratio, variance_reduction = compute_truncation_moments(z)
        imputed_db = np.where(is_censored, mean_db - std_db * mills_ratio, level_db)
        imputation_variance = is_censored * std_db**2 * np.maximum(1 - variance_reduction, 0)
    log_density = np.where(is_censored, np.log(approximate_ndtr(z)), _compute_log_normal(level_db, mean_db, std_db))
    log_likelihood: FloatArray = (is_observed * log_density).sum(axis=1)
    return log_likelihood


def _compute_log_normal(values: FloatArray, mean: FloatArray, std: FloatArray) -> FloatArray:
    """Return the log density of a normal distribution, less its constant."""
    log_density: FloatArray = -(((values - mean) / std) ** 2) / 2 - np.log(std)
    return log_density


def _subtract_power(total_db: FloatArray, part_db: FloatArray) -> FloatArray:
    """Subtract two levels in linear units. The result is at most 60 dB below `total_db`."""
    remainder_db: FloatArray = total_db + 10 * np.log10(np.maximum(1 - 10 ** ((part_db - total_db) / 10), 1e-6))
    return remainder_db
