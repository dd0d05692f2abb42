"""Energy measurements with their noise model, and the noise-only hypothesis against which emitters are tested."""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class MeasurementParameters:
    """Chosen on measured sites (benchmarks/emitter_accuracy.py)."""

    censoring_threshold_stds: float = 1.0
    """A measurement within this many standard deviations above the noise floor is censored."""
    outlier_density_per_db: float = 1e-5
    """Density of a faulty receiver's measurements, under every hypothesis."""
    peak_density_per_db: float = 0.2
    """Density of a measurement that an emitter explains well."""


PARAMETERS = MeasurementParameters()


@dataclass(frozen=True)
class EnergyMeasurements:
    """Channel energy at some anchors on one channel, with each one's noise model. Shapes are (anchor_count,)."""

    anchor_indices: IntArray
    rssi_dbm: FloatArray
    noise_floor_dbm: FloatArray
    noise_std_db: FloatArray
    null_log_likelihood: float
    """Of noise alone, marginalized over a shift that is common to all floors."""

    def bound_log_likelihood_ratio(self) -> float:
        """Approximate the largest log-likelihood ratio that any emitters could reach against noise alone.

        The anchor that would contribute most is omitted: alone, it cannot be told from a faulty receiver.
        """
        is_elevated = self.rssi_dbm - self.noise_floor_dbm > 2 * self.noise_std_db
        densities = self.compute_noise_density() + PARAMETERS.outlier_density_per_db
        gains = np.log1p(is_elevated * PARAMETERS.peak_density_per_db / densities)
        return float(np.log(densities).sum() + gains.sum() - gains.max(initial=0)) - self.null_log_likelihood

    def compute_noise_density(self) -> FloatArray:
        """Evaluate each measurement's density per dB, given that it contains no signal."""
        return compute_student_t_density(self.rssi_dbm - self.noise_floor_dbm, self.noise_std_db)

    def subtract_noise(self) -> tuple[FloatArray, BoolArray]:
        """Return each measurement's signal in dBm, or its censoring threshold, and which of them are uncensored."""
        snr = 10 ** ((self.rssi_dbm - self.noise_floor_dbm) / 10) - 1
        censoring_snr = 10 ** (PARAMETERS.censoring_threshold_stds * self.noise_std_db / 10) - 1
        return self.noise_floor_dbm + 10 * np.log10(np.maximum(snr, censoring_snr)), snr > censoring_snr


def compute_student_t_density(residuals_db: FloatArray, scale_db: FloatArray | float) -> FloatArray:
    """Evaluate the density per dB of Student's t with 6 degrees of freedom, which models all noise here."""
    density: FloatArray = 0.383 / scale_db * (1 + (residuals_db / scale_db) ** 2 / 6) ** -3.5
    return density


def compute_noise_log_likelihood(residuals_db: FloatArray, scale_db: FloatArray) -> FloatArray:
    """Sum the log densities of residuals about the noise floors, with the outlier component, along the last axis."""
    densities = compute_student_t_density(residuals_db, scale_db) + PARAMETERS.outlier_density_per_db
    log_likelihood: FloatArray = np.log(densities).sum(axis=-1)
    return log_likelihood
