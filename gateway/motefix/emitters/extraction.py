"""Point estimates from posterior particles, by approximately minimizing the expected OSPA error.

Peaks of the particles' intensity are extracted one at a time, each taking the nearest emitter of every particle. With
d the distances of those emitters, c the cutoff and n a particle's count, the first K peaks have the expected score

    mean over particles of  sum_{k <= K} max(1 - d_k / c, 0) / max(K, n)  =  1 - OSPA / c

So an emitter is reported only if the particles agree on where it is, whatever the prior says of the count.
"""

from dataclasses import dataclass

import numpy as np

from motefix.emitters.sensing_matrix import SensingMatrix
from motefix.emitters.smc_sampler import EmitterParticles
from motefix_calibration.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class ExtractionParameters:
    """Chosen on measured sites (benchmarks/emitter_accuracy.py). Distances are multiples of the anchor spacing."""

    cutoff_spacings: float = 1.4
    inner_radius_spacings: float = 0.3
    """Samples this near a peak have equal weight in its Weiszfeld steps."""
    gate_spacings: float = 3.0
    """A particle contains a peak's emitter if it has one this near."""
    count_weight: float = 0.1
    """Weight of the posterior probability of the count, beside the expected score."""
    max_count_quantile: float = 0.9
    seed_count: int = 48
    """Samples that are tried as the starting point of each peak."""
    refinement_count: int = 3
    radius_quantiles: tuple[float, ...] = (0.5, 0.95)
    radius_factors: tuple[float, ...] = (2.9, 1.0)
    """The radius is the largest of these quantiles of the samples' distances, each times its factor. The upper
    quantile alone is too small on real transmitters."""
    min_radius_scale: float = 0.9
    """Lower limit of the site's scale, since cross-validation on a smooth survey is optimistic."""
    cell_radius_steps: float = 0.5
    """The extent of a cell, which is added in quadrature."""


PARAMETERS = ExtractionParameters()


@dataclass(frozen=True)
class EmitterEstimates:
    """One row for each emitter."""

    xy: FloatArray
    radius95: FloatArray
    floor: IntArray
    power_db: FloatArray
    probability: FloatArray
    """That the emitter exists."""
    particles: EmitterParticles | None
    """The posterior samples that the rows summarize."""

    def __len__(self) -> int:
        return len(self.xy)


NO_EMITTERS = EmitterEstimates(np.zeros((0, 2)), np.zeros(0), np.zeros(0, int), np.zeros(0), np.zeros(0), None)


def extract_estimates(
    matrix: SensingMatrix, particles: EmitterParticles, detection_probability: float
) -> EmitterEstimates:
    """Summarize `particles`, which are conditional on there being an emitter; that has `detection_probability`."""
    counts = particles.emitter_counts
    peak_count = int(np.quantile(counts, PARAMETERS.max_count_quantile, method="higher"))
    xyz = matrix.cell_xyz[particles.cells].astype(np.float32)
    xyz[np.isinf(particles.powers_db)] = np.inf
    centres, distances = _find_peaks(xyz / matrix.anchor_spacing_m, peak_count)

    candidate_counts = np.arange(1, peak_count + 1)[:, None]
    gains = np.maximum(1 - distances / PARAMETERS.cutoff_spacings, 0).cumsum(axis=0)
    scores = gains / np.maximum(candidate_counts, counts) + PARAMETERS.count_weight * (candidate_counts == counts)
    count = 1 + int(scores.mean(axis=1).argmax())
    centres = centres[:count] * matrix.anchor_spacing_m

    slots, distances = _assign_greedily(_compute_distances(xyz, centres))
    rows, is_assigned = np.arange(len(xyz))[:, None], np.isfinite(distances)
    errors = np.linalg.norm(xyz[rows, slots, :2] - centres[:, :2], axis=2)
    is_within_gate = distances < PARAMETERS.gate_spacings * matrix.anchor_spacing_m
    return EmitterEstimates(
        xy=centres[:, :2].astype(float),
        radius95=np.array([_compute_radius(matrix, errors[is_assigned[:, k], k]) for k in range(count)]),
        floor=matrix.cell_floor[np.abs(matrix.cell_xyz[:, 2] - centres[:, 2:]).argmin(axis=1)],
        power_db=np.mean(particles.powers_db[rows, slots], axis=0, where=is_assigned),
        probability=detection_probability * is_within_gate.mean(axis=0),
        particles=particles,
    )


def _compute_radius(matrix: SensingMatrix, distances_m: FloatArray) -> float:
    """Return an estimate's 95% radius in metres, from the distances of its posterior samples."""
    radius_m = (np.quantile(distances_m, PARAMETERS.radius_quantiles) * PARAMETERS.radius_factors).max()
    radius_m *= max(matrix.radius_scale, PARAMETERS.min_radius_scale)
    return float(np.hypot(radius_m, PARAMETERS.cell_radius_steps * matrix.grid.step))


def _find_peaks(xyz: FloatArray, peak_count: int) -> tuple[FloatArray, FloatArray]:
    """Extract peaks by matching pursuit on a triangular kernel, and refine each by robust Weiszfeld steps.

    `xyz` has shape (particle_count, slot_count, 3), in anchor spacings, and is infinite for an empty slot. Returns the
    peaks (peak_count, 3), and their distances to each particle's nearest free emitter (peak_count, particle_count).
    """
    rows, is_free = np.arange(len(xyz)), np.isfinite(xyz[..., 0])
    samples, points = xyz[is_free], np.where(is_free[..., None], xyz, 0)
    seeds = samples[np.linspace(0, len(samples) - 1, PARAMETERS.seed_count).astype(int)]
    kernels = np.maximum(1 - _compute_distances(xyz[::4].swapaxes(0, 1), seeds) / PARAMETERS.cutoff_spacings, 0)
    centres, peak_distances = [], []
    for _ in range(peak_count):
        centre = seeds[(kernels * is_free[::4].T[..., None]).max(axis=0).sum(axis=0).argmax()]
        for _ in range(PARAMETERS.refinement_count):
            all_distances = np.where(is_free, _compute_distances(points, centre[None])[..., 0], np.inf)
            slots = all_distances.argmin(axis=1)
            distances = all_distances[rows, slots]
            weights = 1 / np.maximum(distances, PARAMETERS.inner_radius_spacings)
            weights /= 1 + (distances / PARAMETERS.cutoff_spacings) ** 4
            if weights.any():
                centre = weights @ points[rows, slots] / weights.sum()
        is_free[rows, slots] &= distances > PARAMETERS.gate_spacings
        centres.append(centre)
        peak_distances.append(distances)
    return np.array(centres), np.array(peak_distances)


def _compute_distances(xyz: FloatArray, centres: FloatArray) -> FloatArray:
    """Compute the distance from each of `xyz` (..., 3) to each of `centres` (centre_count, 3), as a last axis."""
    squares = sum((xyz[..., axis, None] - centres[:, axis]) ** 2 for axis in range(3))
    return np.asarray(np.sqrt(squares))


def _assign_greedily(distances: FloatArray) -> tuple[IntArray, FloatArray]:
    """Assign slots to centres in each particle by greedy nearest neighbour, overwriting `distances`.

    `distances` has shape (particle_count, slot_count, centre_count). Returns each centre's slot and its distance, which
    is infinite if it has none, both of shape (particle_count, centre_count).
    """
    particle_count, _, centre_count = distances.shape
    rows = np.arange(particle_count)
    slots = np.zeros((particle_count, centre_count), int)
    assigned_distances = np.full((particle_count, centre_count), np.inf)
    for _ in range(centre_count):
        slot, centre = np.divmod(distances.reshape(particle_count, -1).argmin(axis=1), centre_count)
        nearest = distances[rows, slot, centre]
        is_valid = np.isfinite(nearest)
        slots[is_valid, centre[is_valid]] = slot[is_valid]
        assigned_distances[is_valid, centre[is_valid]] = nearest[is_valid]
        distances[rows, slot] = distances[rows, :, centre] = np.inf
    return slots, assigned_distances
