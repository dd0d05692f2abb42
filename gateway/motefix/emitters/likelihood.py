"""The likelihood of channel-energy measurements, given a set of emitters.

Powers add in milliwatts, but shadowing adds in dB. So the emitters' total signal at an anchor is logistic in dB about
the sensing matrix's prediction, with CDF F and density f. With s the measured power less the noise floor, in dBm,

    p(measurement) = (F(s) + outage probability) * noise density + f(s) * ds / d(measurement) + outlier density

A measurement at the noise floor is left-censored: it lacks the second term.

Neighbouring anchors share part of their shadowing, as U z with z ~ N(0, I). The Laplace approximation integrates z out.
With g the gradient of the log-likelihood in the predictions and H its Fisher information, that adds

    (g' U P⁻¹ U' g - log det P) / 2,    P = I + U' H U
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix.emitters.measurements import PARAMETERS as MEASUREMENT_PARAMETERS
from motefix.emitters.measurements import EnergyMeasurements
from motefix.emitters.sensing_matrix import ModelCorrections, SensingMatrix
from motefix_calibration.arrays import FloatArray, IntArray

LOGISTIC_SCALE_PER_STD = 0.6
"""The logistic distribution of this scale approximates a Gaussian near its centre, and has heavier tails."""
LOGISTIC_INFORMATION = 1 / 3
"""The Fisher information of a standard logistic sample about its location."""
MIN_SIGNAL = 1e-12
"""Added to every total, so that an empty set of emitters has a logarithm."""


@dataclass(frozen=True)
class LikelihoodParameters:
    """Chosen on measured sites (benchmarks/emitter_accuracy.py)."""

    outage_probability: float = 0.001
    """That an anchor measures only noise, however strong the predicted signal."""
    censored_information: float = 0.08
    """The typical Fisher information of a censored measurement, in the unit of LOGISTIC_INFORMATION."""
    weak_power_offset_db: float = -4.0
    overshoot_penalty: float = 0.3
    """The proposal avoids cells where even an emitter this much below typical power would exceed the measurements."""
    match_tolerance_db: float = 3.0
    match_exponent: float = 1.5
    """The proposal favours cells where a typical emitter matches many uncensored measurements."""


PARAMETERS = LikelihoodParameters()


class SignalMoments(NamedTuple):
    """The emitters' total signal relative to the measured one. Shapes are (particle_count, anchor_count)."""

    total: FloatArray
    squared_scale: FloatArray
    """Squared logistic scale of `total`, from independent shadowing of each emitter."""


class EnergyLikelihood:
    """The likelihood of one `EnergyMeasurements`, vectorized over particles in float32."""

    def __init__(self, matrix: SensingMatrix, corrections: ModelCorrections, measurements: EnergyMeasurements) -> None:
        self._nepers_per_db = matrix.nepers_per_db
        signal_dbm, is_uncensored = measurements.subtract_noise()
        jacobian = is_uncensored * (1 + 10 ** ((measurements.noise_floor_dbm - signal_dbm) / 10))
        self._jacobian = (self._nepers_per_db * jacobian).astype(np.float32)
        self._is_uncensored = is_uncensored.astype(np.float32)
        self._noise_density = measurements.compute_noise_density().astype(np.float32)
        outage_density = PARAMETERS.outage_probability * self._noise_density
        self._min_density = outage_density + MEASUREMENT_PARAMETERS.outlier_density_per_db
        self._ones = np.ones(len(signal_dbm), np.float32)  # a product with it sums rows faster than `sum`

        modes = matrix.residual_modes[measurements.anchor_indices] * (np.pi / np.sqrt(3))  # in logistic scales
        information = np.where(is_uncensored, LOGISTIC_INFORMATION, PARAMETERS.censored_information)
        cholesky = np.linalg.cholesky(np.eye(modes.shape[1]) + modes.T * information @ modes)
        self._whitened_modes = np.ascontiguousarray(np.linalg.solve(cholesky, modes.T).T / np.sqrt(2), np.float32)
        self.null_log_likelihood = measurements.null_log_likelihood + float(np.log(cholesky.diagonal()).sum())
        """Of noise alone. It includes the term log det P / 2, which `compute_log_likelihood` omits."""

        mean_dbm, self._variance = matrix.predict_links(corrections, measurements.anchor_indices)
        self._excess_db = np.clip(mean_dbm - signal_dbm.astype(np.float32), -70, 70)
        self._gain = np.exp(self._nepers_per_db * self._excess_db)
        self._squared_scale = (LOGISTIC_SCALE_PER_STD * self._nepers_per_db * self._gain) ** 2 * self._variance

    def compute_proposal_weights(self, typical_power_db: float) -> FloatArray:
        """Score each cell by how well one emitter there agrees with the measurements. It only guides the sampler."""
        excess_db = self._excess_db + typical_power_db
        overshoot = (np.maximum(excess_db + PARAMETERS.weak_power_offset_db, 0) ** 2 / self._variance) @ self._ones
        matches = np.exp(-0.5 * excess_db**2 / (self._variance + PARAMETERS.match_tolerance_db**2))
        weights: FloatArray = np.exp(-PARAMETERS.overshoot_penalty * (overshoot - overshoot.min()))
        weights *= (matches @ self._is_uncensored + 1e-3) ** PARAMETERS.match_exponent
        return weights

    def sum_emitters(self, cells: IntArray, powers_db: FloatArray) -> SignalMoments:
        """Sum each particle's emitter signals. Shapes are (particle_count, slot_count); -inf dB is no emitter."""
        weights = self._convert_to_linear(powers_db)[:, None]
        total = weights @ self._gain.take(cells, 0)
        squared_scale = (weights * weights) @ self._squared_scale.take(cells, 0)
        return SignalMoments(total[:, 0] + MIN_SIGNAL, squared_scale[:, 0] + MIN_SIGNAL**2)

    def add_emitter(self, moments: SignalMoments, cells: IntArray, powers_db: FloatArray) -> SignalMoments:
        """Return `moments` with one more emitter in each particle. `cells` and `powers_db` are (particle_count,)."""
        weights = self._convert_to_linear(powers_db)[:, None]
        total, squared_scale = self._gain.take(cells, 0), self._squared_scale.take(cells, 0)
        total *= weights
        total += moments.total
        squared_scale *= weights * weights
        squared_scale += moments.squared_scale
        return SignalMoments(total, squared_scale)

    def compute_observability(self, cells: IntArray, powers_db: FloatArray) -> FloatArray:
        """Count the anchors that each emitter dominates, as the sum of its squared fractions. Shaped like `cells`."""
        signals = self._convert_to_linear(powers_db)[..., None] * self._gain.take(cells, 0)
        fractions = signals / np.maximum(signals.sum(axis=1, keepdims=True), 1)
        anchor_counts: FloatArray = (fractions * fractions) @ self._ones
        return anchor_counts

    def compute_log_likelihood(self, moments: SignalMoments, log_scale_factors: FloatArray) -> FloatArray:
        """Sum the logarithm of the module's equation over the anchors, for each particle, overwriting `moments`.

        `log_scale_factors` has shape (particle_count,), and scales the shadowing at all anchors.
        """
        total, squared_scale = moments
        inverse_scale = np.divide(total, np.sqrt(squared_scale, out=squared_scale), out=squared_scale)
        inverse_scale *= np.exp(-log_scale_factors, dtype=np.float32)[:, None]
        odds = np.log(total, out=total)  # becomes (1 - F) / F
        odds *= inverse_scale
        np.exp(odds.clip(-30, 30, out=odds), out=odds)
        cdf = 1 / (1 + odds)
        signal_density = inverse_scale  # becomes f(s) * ds / d(measurement) / F(s)
        signal_density *= self._jacobian
        signal_density *= odds
        signal_density *= cdf
        density = np.add(signal_density, self._noise_density, out=signal_density)
        gradient = np.multiply(cdf, 1 + self._is_uncensored, out=odds)  # becomes 2 F - 1, or F - 1 if censored
        gradient -= 1
        projections = gradient @ self._whitened_modes
        density *= cdf
        density += self._min_density
        log_likelihood: FloatArray = _sum_logarithms(density) + np.einsum("pm,pm->p", projections, projections)
        return log_likelihood

    def _convert_to_linear(self, powers_db: FloatArray) -> FloatArray:
        weights: FloatArray = np.exp(self._nepers_per_db * powers_db, dtype=np.float32)
        return weights


def _sum_logarithms(densities: FloatArray) -> FloatArray:
    """Sum the logarithms along each row. Products of four densities cannot underflow, and save most logarithms."""
    columns = densities.T.copy()
    grouped_count = len(columns) // 4 * 4
    products = columns[:grouped_count].reshape(4, -1, len(densities)).prod(axis=0)
    sums: FloatArray = np.log(products).sum(axis=0) + np.log(columns[grouped_count:]).sum(axis=0)
    return sums
