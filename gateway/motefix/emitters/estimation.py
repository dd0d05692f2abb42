"""From one set of energy measurements to estimates of the emitters: a Bayes factor test, sampling and extraction."""

from dataclasses import dataclass, replace

import numpy as np

from motefix.emitters.extraction import NO_EMITTERS, EmitterEstimates, extract_estimates
from motefix.emitters.likelihood import EnergyLikelihood
from motefix.emitters.measurements import EnergyMeasurements
from motefix.emitters.sensing_matrix import ModelCorrections, PowerPrior, SensingMatrix
from motefix.emitters.smc_sampler import EmitterParticles, sample_posterior
from motefix_calibration.arrays import FloatArray


@dataclass(frozen=True)
class EstimationParameters:
    """Chosen on measured sites (benchmarks/emitter_accuracy.py)."""

    onset_log_odds: float = -4.0
    """Prior log odds of any emitter on a channel that had none. It sets the false alarm rate."""
    persistence_log_odds: float = 1.0
    """The same on a channel that had one and has not changed."""
    min_log_likelihood_ratio: float = 3.0
    """If the measurements cannot reach this against noise alone, sampling is skipped."""
    offset_threshold_stds: float = 2.0
    offset_log_odds: float = -2.5
    """A second run tests that all powers are offset from the prior, if the strongest is this far from its mean."""
    weak_power_mean_db: float = -22.0
    weak_power_std_db: float = 8.0
    """The offset prior if the first run detected nothing, since few of its particles had such weak emitters."""
    min_observability: float = 3.5
    min_relative_observability: float = 0.03
    """An emitter is kept if it has `min_observability`, or this fraction of the largest in its particle."""


PARAMETERS = EstimationParameters()


def estimate_emitters(
    matrix: SensingMatrix,
    corrections: ModelCorrections,
    measurements: EnergyMeasurements,
    count_prior: FloatArray,
    *,
    had_emitters: bool = False,
) -> EmitterEstimates:
    """Estimate up to `len(count_prior)` emitters by SMC, if the posterior odds favour any. It is deterministic."""
    if measurements.bound_log_likelihood_ratio() < PARAMETERS.min_log_likelihood_ratio:
        return NO_EMITTERS
    likelihood = EnergyLikelihood(matrix, corrections, measurements)
    prior_log_odds = PARAMETERS.persistence_log_odds if had_emitters else PARAMETERS.onset_log_odds
    particles, log_bayes_factor = sample_posterior(matrix, likelihood, corrections.power_prior, count_prior)
    offset_prior = _propose_offset_prior(corrections.power_prior, particles, prior_log_odds + log_bayes_factor > 0)
    if offset_prior:
        offset_particles, offset_log_bayes_factor = sample_posterior(matrix, likelihood, offset_prior, count_prior)
        if offset_log_bayes_factor + PARAMETERS.offset_log_odds > log_bayes_factor:
            particles, log_bayes_factor = offset_particles, offset_log_bayes_factor + PARAMETERS.offset_log_odds
    log_odds = prior_log_odds + log_bayes_factor
    if log_odds <= 0:
        return NO_EMITTERS
    return extract_estimates(matrix, remove_masked_emitters(particles, likelihood), 1 / (1 + np.exp(-log_odds)))


def _propose_offset_prior(prior: PowerPrior, particles: EmitterParticles, is_detected: bool) -> PowerPrior | None:
    """Return a power prior for emitters of another make than `prior` describes, unless `particles` agree with it."""
    if not is_detected:
        return replace(prior, mean_db=PARAMETERS.weak_power_mean_db, typical_std_db=PARAMETERS.weak_power_std_db)
    strongest_db = float(np.median(particles.powers_db.max(axis=1)))
    if abs(strongest_db - prior.mean_db) > PARAMETERS.offset_threshold_stds * prior.typical_std_db:
        return replace(prior, mean_db=strongest_db)
    return None


def remove_masked_emitters(particles: EmitterParticles, likelihood: EnergyLikelihood) -> EmitterParticles:
    """Remove the emitters that stronger ones mask at every anchor. Only the prior supports them."""
    used_slots = slice(particles.emitter_counts.max())
    cells, powers_db = particles.cells[:, used_slots], particles.powers_db[:, used_slots]
    observability = likelihood.compute_observability(cells, powers_db)
    relative_threshold = PARAMETERS.min_relative_observability * observability.max(axis=1, keepdims=True)
    is_masked = observability < np.minimum(PARAMETERS.min_observability, relative_threshold)
    order = np.arange(len(cells))[:, None], np.argsort(is_masked | np.isinf(powers_db), axis=1, kind="stable")
    return EmitterParticles(cells[order], np.where(is_masked, -np.inf, powers_db)[order])
