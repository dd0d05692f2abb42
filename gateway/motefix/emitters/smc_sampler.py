"""A tempered sequential Monte Carlo (SMC) sampler over sets of emitters of unknown size.

Each particle is a set of (cell, power) pairs. The particles start from the prior, and the target at each stage is

    prior(set) * likelihood(set) ** inverse_temperature

Reversible-jump Metropolis-Hastings moves (birth, death, replacement, random walk) keep each target invariant, and
systematic resampling controls the effective sample size. The weights' normalizers multiply to the marginal likelihood.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from motefix.emitters.likelihood import EnergyLikelihood
from motefix.emitters.sensing_matrix import PowerPrior, SensingMatrix
from motefix_calibration.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class SamplerParameters:
    """Chosen on measured links (benchmarks/emitter_accuracy.py), for accuracy within a few percent of a tick."""

    min_particle_count: int = 216
    max_particle_count: int = 640
    evaluation_budget: int = 13_000
    """Particles times anchors. Few anchors leave a diffuse posterior, which needs more particles and affords them."""
    stage_count: int = 25
    moves_per_stage: int = 4
    """A stage updates one slot of every particle, so the other emitters are summed once for all of its moves."""
    tempering_stage_count: int = 19
    """Stages until the inverse temperature reaches 1."""
    min_effective_fraction: float = 0.6
    """Particles are resampled when the effective sample size falls below this fraction of their number."""
    recorded_stage_count: int = 3
    recorded_stage_stride: int = 2
    """The result pools the particles of the last `recorded_stage_count` stages at this stride."""
    death_probability: float = 0.25
    replacement_probability: float = 0.1
    """The other moves of an emitter are random-walk steps. The move of an empty slot is always a birth."""
    min_step_std_cells: float = 0.7
    step_std_range: float = 9
    """A step's standard deviation is log-uniform, from `min_step_std_cells` to this multiple of it."""
    power_step_std_db: float = 2.0
    log_scale_std: float = 0.2
    log_scale_step_std: float = 0.08
    """Each particle scales all shadowing by a log-normal factor, which takes a step along with an emitter."""
    defensive_fraction: float = 0.1
    """Fraction of births that are proposed from the cell prior, regardless of the measurements."""


PARAMETERS = SamplerParameters()


@dataclass(frozen=True)
class EmitterParticles:
    """Equally weighted posterior samples. Each particle's emitters fill its first slots; the rest have -inf dB."""

    cells: IntArray
    """Shape (particle_count, slot_count)."""
    powers_db: FloatArray

    @property
    def emitter_counts(self) -> IntArray:
        counts: IntArray = np.isfinite(self.powers_db).sum(axis=1)
        return counts


def sample_posterior(
    matrix: SensingMatrix, likelihood: EnergyLikelihood, power_prior: PowerPrior, count_prior: FloatArray
) -> tuple[EmitterParticles, float]:
    """Sample sets of emitters by tempered SMC, with a fixed seed. `count_prior[k]` is the probability of k + 1.

    Returns the particles, and the log Bayes factor of some emitter against none.
    """
    affordable_count = PARAMETERS.evaluation_budget // matrix.mean_dbm.shape[1]
    particle_count = min(max(affordable_count, PARAMETERS.min_particle_count), PARAMETERS.max_particle_count)
    sampler = SmcSampler(matrix, likelihood, power_prior, count_prior, particle_count)
    stage_count, move_count = PARAMETERS.stage_count, PARAMETERS.moves_per_stage
    progress = np.arange(stage_count * move_count + 1) / (PARAMETERS.tempering_stage_count * move_count)
    inverse_temperatures = (np.minimum(progress, 1) ** 2).tolist()
    recorded_stages = range(stage_count - 1, -1, -PARAMETERS.recorded_stage_stride)[: PARAMETERS.recorded_stage_count]
    log_weights = np.zeros(particle_count)
    log_bayes_factor = -likelihood.null_log_likelihood
    recorded = []
    for stage in range(stage_count):
        weights = np.exp(log_weights - log_weights.max())
        is_degenerate = weights.sum() ** 2 < PARAMETERS.min_effective_fraction * particle_count * (weights @ weights)
        if is_degenerate or stage == PARAMETERS.tempering_stage_count:
            log_bayes_factor += log_weights.max() + np.log(weights.mean())
            sampler.resample_particles(weights)
            log_weights[:] = 0
        log_weights += sampler.run_stage(stage, inverse_temperatures[stage * move_count :][: move_count + 1])
        if stage in recorded_stages:
            recorded.append((sampler.cells.copy(), sampler.powers_db.copy()))
    return EmitterParticles(*map(np.concatenate, zip(*recorded, strict=True))), log_bayes_factor


def _invert_cdf(weights: FloatArray, quantiles: FloatArray) -> IntArray:
    """Map `quantiles` to indices of the categorical distribution with unnormalized `weights`."""
    cumulative_weights = np.cumsum(weights)
    indices: IntArray = np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
    return indices


class _RandomDraws:
    """All random numbers of a run. The seed is fixed, so they are drawn once and shared."""

    def __init__(self, particle_count: int, max_emitters: int, parameters: SamplerParameters) -> None:
        rng = np.random.default_rng(0)
        shape = (parameters.stage_count, parameters.moves_per_stage, particle_count)
        # One row of emitters for each initial slot, then one for each move's births.
        emitter_shape = (max_emitters + 1 + shape[0] * shape[1], particle_count)
        emitter_count = emitter_shape[0] * particle_count
        self.cell_quantiles = (np.arange(emitter_count) + 0.5) / emitter_count
        self.cell_order = rng.permutation(emitter_count).reshape(emitter_shape)
        self.power_deviates = rng.normal(size=emitter_shape), rng.random(emitter_shape)
        self.count_quantiles = rng.random(particle_count)
        self.log_scales = rng.normal(0, parameters.log_scale_std, particle_count)

        # With this probability of an empty slot, births are proposed as often as deaths.
        empty_probability = parameters.death_probability / (1 + parameters.death_probability)
        self.is_empty_slot = rng.random((parameters.stage_count, particle_count)) < empty_probability
        self.slot_quantiles = rng.random((parameters.stage_count, particle_count))
        move_types, self.acceptance_thresholds = rng.random((2, *shape))
        self.is_death = move_types < parameters.death_probability
        self.is_step = move_types > parameters.death_probability + parameters.replacement_probability
        min_steps = rng.normal(size=(2, *shape)) * parameters.min_step_std_cells
        self.cell_steps = np.rint(min_steps * parameters.step_std_range ** rng.random(shape)).astype(int)
        self.power_steps_db = rng.normal(0, parameters.power_step_std_db, shape)
        self.log_scale_steps = rng.normal(0, parameters.log_scale_step_std, shape)


_get_random_draws = lru_cache(maxsize=4)(_RandomDraws)


class SmcSampler:
    """The particles and their reversible-jump kernel."""

    def __init__(
        self,
        matrix: SensingMatrix,
        likelihood: EnergyLikelihood,
        power_prior: PowerPrior,
        count_prior: FloatArray,
        particle_count: int,
    ) -> None:
        max_emitters = len(count_prior)
        self._draws = draws = _get_random_draws(particle_count, max_emitters, PARAMETERS)
        self._likelihood, self._power_prior = likelihood, power_prior
        # Steps are taken in the flat cell index, with helical boundaries, which keeps the proposal symmetric.
        self._cell_steps = draws.cell_steps[0] + matrix.grid.shape[2] * draws.cell_steps[1]
        self._count_prior = np.r_[0, count_prior, 0]

        # The cell prior is tilted by the proposal weights, and a term in the score removes the tilt during tempering.
        proposal_weights = likelihood.compute_proposal_weights(power_prior.mean_db)
        proposal_weights /= np.average(proposal_weights, weights=matrix.cell_prior)
        tilt = PARAMETERS.defensive_fraction + (1 - PARAMETERS.defensive_fraction) * proposal_weights
        self._cell_prior = matrix.cell_prior * tilt
        self._tilt_corrections = -np.log(tilt)

        cells = _invert_cdf(self._cell_prior, draws.cell_quantiles)[draws.cell_order]
        powers_db = power_prior.transform_deviates(*draws.power_deviates)
        slot_count = max_emitters + 1
        self._birth_cells = cells[slot_count:].reshape(draws.is_step.shape)
        self._birth_powers_db = powers_db[slot_count:].reshape(draws.is_step.shape)
        self.counts = _invert_cdf(self._count_prior, draws.count_quantiles)
        self.cells, self.powers_db = cells[:slot_count].T.copy(), powers_db[:slot_count].T.copy()
        self.powers_db[np.arange(slot_count) >= self.counts[:, None]] = -np.inf
        self.log_scales = draws.log_scales
        moments = likelihood.sum_emitters(self.cells, self.powers_db)
        self.scores = likelihood.compute_log_likelihood(moments, self.log_scales) + self._sum_tilt_corrections()

    def resample_particles(self, weights: FloatArray) -> None:
        """Replace the particles by systematic resampling with the unnormalized `weights`."""
        rows = _invert_cdf(weights, (np.arange(len(weights)) + 0.5) / len(weights))
        self.cells, self.powers_db = self.cells[rows], self.powers_db[rows]
        self.counts, self.scores, self.log_scales = self.counts[rows], self.scores[rows], self.log_scales[rows]

    def run_stage(self, stage: int, inverse_temperatures: list[float]) -> FloatArray:
        """Make one Metropolis-Hastings move on one slot of each particle at each inverse temperature but the first.

        Returns the increment of each particle's log weight.
        """
        cell, power_db = self._pop_slot(stage)
        used_slots = slice(self.counts.max())
        others = self._likelihood.sum_emitters(self.cells[:, used_slots], self.powers_db[:, used_slots])
        other_corrections, log_weights = self._sum_tilt_corrections(), np.zeros(len(cell))
        prior_without, prior_with = self._count_prior[self.counts], self._count_prior[self.counts + 1]
        density = self._compute_prior_density(cell, power_db)
        draws = self._draws
        for move, inverse_temperature in enumerate(inverse_temperatures[1:]):
            log_weights += (inverse_temperature - inverse_temperatures[move]) * self.scores
            is_occupied = power_db > -np.inf
            is_death, is_step = is_occupied & draws.is_death[stage, move], is_occupied & draws.is_step[stage, move]
            stepped_cell = (cell + self._cell_steps[stage, move]) % len(self._cell_prior)
            stepped_power_db = power_db + draws.power_steps_db[stage, move]
            log_scales = self.log_scales + is_step * draws.log_scale_steps[stage, move]
            new_cell = np.where(is_step, stepped_cell, self._birth_cells[stage, move])
            new_power_db = np.where(is_step, stepped_power_db, self._birth_powers_db[stage, move])
            new_power_db[is_death] = -np.inf
            moments = self._likelihood.add_emitter(others, new_cell, new_power_db)
            scores = self._likelihood.compute_log_likelihood(moments, log_scales)
            scores = scores + other_corrections + self._tilt_corrections[new_cell] * ~is_death

            # Births and replacements are proposed from the prior, whose density cancels in the acceptance ratio.
            new_density = self._compute_prior_density(new_cell, new_power_db)
            numerator = np.where(is_step, new_density, np.where(is_death, prior_without, prior_with))
            denominator = np.where(is_step, density, np.where(is_occupied, prior_with, prior_without))
            log_ratio = inverse_temperature * (scores - self.scores)
            log_ratio += (self.log_scales**2 - log_scales**2) * (0.5 / PARAMETERS.log_scale_std**2)
            numerator *= np.exp(np.minimum(log_ratio, 50))
            is_accepted = draws.acceptance_thresholds[stage, move] * denominator < numerator
            self.log_scales = np.where(is_accepted, log_scales, self.log_scales)
            cell, power_db = np.where(is_accepted, new_cell, cell), np.where(is_accepted, new_power_db, power_db)
            density = np.where(is_accepted, new_density, density)
            self.scores = np.where(is_accepted, scores, self.scores)

        first_free_slot = np.arange(len(cell)), self.counts
        self.cells[first_free_slot], self.powers_db[first_free_slot] = cell, power_db
        self.counts = self.counts + (power_db > -np.inf)
        return log_weights

    def _pop_slot(self, stage: int) -> tuple[IntArray, FloatArray]:
        """Remove a random slot from each particle by swapping in its last emitter, and return its cell and power."""
        rows, is_empty = np.arange(len(self.counts)), self._draws.is_empty_slot[stage]
        slot = rows, np.where(is_empty, self.counts, (self._draws.slot_quantiles[stage] * self.counts).astype(int))
        cell, power_db = self.cells[slot], self.powers_db[slot]
        self.counts = self.counts - ~is_empty
        last_slot = rows, self.counts
        self.cells[slot], self.powers_db[slot] = self.cells[last_slot], self.powers_db[last_slot]
        self.powers_db[last_slot] = -np.inf
        return cell, power_db

    def _sum_tilt_corrections(self) -> FloatArray:
        corrections: FloatArray = np.einsum("pe,pe->p", self._tilt_corrections[self.cells], self.powers_db > -np.inf)
        return corrections

    def _compute_prior_density(self, cells: IntArray, powers_db: FloatArray) -> FloatArray:
        density: FloatArray = self._cell_prior[cells] * self._power_prior.compute_density(powers_db)
        return density
