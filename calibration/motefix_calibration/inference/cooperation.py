"""Cooperative localization by loopy belief propagation over the links between tags.

Each tag's particles are reweighted by its links to its neighbours, whose beliefs are summarized by their moments: a
neighbour acts as an anchor whose position variance adds to the variance of the link.
"""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.inference.likelihood import (
    compute_asymmetric_loss,
    compute_log_miss_probability,
    compute_student_t_log_density,
    impute_censored_readings,
)
from motefix_calibration.inference.measurements import PeerMeasurements
from motefix_calibration.inference.posterior import ParticleSet
from motefix_calibration.propagation.model import PropagationModel

DOUBLE_COUNTING_FACTOR = 0.3
"""The fraction of the variance reduction from cooperation that is spurious, since the beliefs are not independent."""


@dataclass(frozen=True)
class CooperationParameters:
    """Chosen by position error on the sites of docs/accuracy.md."""

    peer_likelihood_weight: float = 0.5
    """The exponent on a link between tags. Below 1, because its evidence returns around the graph's cycles."""
    max_neighbours: int = 48
    tag_batch_size: int = 8
    """Tags updated in parallel. Batches are updated in sequence, which damps oscillation."""
    length_bias_factor: float = 0.3
    """The fraction of a neighbour's position variance that is added to the squared length of its links."""
    iteration_count: int = 4
    min_position_variance: float = 0.05
    """m², for the quantization of a belief that lies in one cell."""


PARAMETERS = CooperationParameters()


def propagate_beliefs(
    model: PropagationModel,
    particles: ParticleSet,
    peers: PeerMeasurements,
    iteration_count: int = PARAMETERS.iteration_count,
) -> ParticleSet:
    """Reweight the particles by the links between tags. Without such links, return `particles` itself."""
    linked = np.unique(np.r_[peers.first_tag, peers.second_tag])
    if not len(linked):
        return particles
    rssi_dbm = np.full((len(linked), len(linked)), np.nan, np.float32)
    first, second = np.searchsorted(linked, [peers.first_tag, peers.second_tag])
    rssi_dbm[first, second] = rssi_dbm[second, first] = peers.rssi_dbm
    graph = _BeliefGraph(
        model, particles.select_tags(linked), rssi_dbm, peers.transmits[linked], peers.receives[linked]
    )
    log_weight = particles.log_weight.copy()
    batch_size = min(PARAMETERS.tag_batch_size, len(linked) // 4 + 1)
    for _ in range(iteration_count):
        for batch in np.split(np.arange(len(linked)), range(batch_size, len(linked), batch_size)):
            log_weight[linked[batch]] = graph.update_beliefs(batch)
    return particles._replace(log_weight=log_weight)


class _BeliefGraph:
    """The current message of each tag: its mean position, floor, position variance and gain."""

    def __init__(
        self,
        model: PropagationModel,
        local_particles: ParticleSet,
        rssi_dbm: FloatArray,
        transmits: BoolArray,
        receives: BoolArray,
    ) -> None:
        """`local_particles` are the posteriors given the anchors alone; `rssi_dbm` is (tag_count, tag_count)."""
        self._model, self._local_particles, self._rssi_dbm = model, local_particles, rssi_dbm
        self._transmits, self._receives = transmits, receives
        self._db_per_neper = float(model.weights.trend[1]) / np.log(10).item()
        self._xyz, self._floor, self._position_variance, self._gain = _summarize_beliefs(local_particles)

    def update_beliefs(self, tags: IntArray) -> FloatArray:
        """Multiply these tags' local posteriors by their neighbours' messages, and return the new log weights."""
        model, particles = self._model, self._local_particles.select_tags(tags)
        peer_weight = PARAMETERS.peer_likelihood_weight
        neighbours = self._select_neighbours(tags)
        rssi_dbm = self._rssi_dbm[tags[:, None], neighbours]
        mean, variance = self._predict_peer_links(particles, neighbours)

        imputed_dbm, weight = impute_censored_readings(model, rssi_dbm)
        link_precision = peer_weight * weight[:, None] / variance
        gain_precision = particles.gain_precision + link_precision.sum(axis=2)
        information = (link_precision * (imputed_dbm[:, None] - mean)).sum(axis=2)
        gain = (particles.gain_precision * particles.gain + information) / gain_precision
        mean += gain[..., None]

        z, weight = (imputed_dbm[:, None] - mean) / np.sqrt(variance), peer_weight * weight[..., None]
        loss = (compute_asymmetric_loss(model, z) @ weight)[..., 0]
        log_likelihood = compute_student_t_log_density(loss, weight.sum(axis=1))
        log_likelihood = log_likelihood - (np.log(variance) @ weight)[..., 0] / 2
        gain_penalty = particles.gain_precision * (gain - particles.gain) ** 2
        log_likelihood -= (gain_penalty + np.log(gain_precision / particles.gain_precision)) / 2
        missed = self._find_missed_detections(tags, neighbours, rssi_dbm).astype(np.float32)
        if missed.any():
            log_miss = compute_log_miss_probability(model, mean, variance)
            log_likelihood += peer_weight * (log_miss @ missed[..., None])[..., 0]

        particles = particles._replace(log_weight=particles.log_weight + log_likelihood, gain=gain)
        summary = _summarize_beliefs(particles)
        self._xyz[tags], self._floor[tags], self._position_variance[tags], self._gain[tags] = summary
        return particles.log_weight

    def _select_neighbours(self, tags: IntArray) -> IntArray:
        """Return the tags with the highest measured or predicted RSSI, (len(tags), at most max_neighbours)."""
        squared_distance = ((self._xyz[tags, None] - self._xyz) ** 2).sum(axis=2) + 1
        predicted_dbm = self._model.weights.trend[0] + self._db_per_neper * np.log(squared_distance) / 2
        return np.argsort(-np.fmax(self._rssi_dbm[tags], predicted_dbm), axis=1)[:, : PARAMETERS.max_neighbours]

    def _find_missed_detections(self, tags: IntArray, neighbours: IntArray, rssi_dbm: FloatArray) -> BoolArray:
        """Mark the undetected links of which one end transmits and the other receives."""
        outgoing = self._transmits[tags, None] & self._receives[neighbours]
        incoming = self._receives[tags, None] & self._transmits[neighbours]
        missed: BoolArray = np.isnan(rssi_dbm) & (outgoing | incoming) & (neighbours != tags[:, None])
        return missed

    def _predict_peer_links(self, particles: ParticleSet, neighbours: IntArray) -> tuple[FloatArray, FloatArray]:
        """Predict the RSSI mean and variance, (tag_count, particle_count, neighbour_count), by the delta method."""
        model, position_variance = self._model, self._position_variance[neighbours][:, None]
        paths = model.basis_functions.build_paths(
            self._xyz[neighbours][:, None],
            self._floor[neighbours][:, None],
            particles.xyz[:, :, None],
            particles.floor[..., None],
        )
        squared_length = paths.length**2
        paths = paths._replace(length=np.sqrt(squared_length + PARAMETERS.length_bias_factor * position_variance))
        mean = model.predict_path_rssi(paths) + (self._gain[neighbours][:, None] + 2 * model.tag_gain_db).astype(
            np.float32
        )
        slope = self._db_per_neper
        position_term = slope**2 * position_variance / 2 / (squared_length + position_variance)
        return mean, model.compute_link_variance(paths.length, paths.rise, unknown_antenna_count=2) + position_term


def _summarize_beliefs(particles: ParticleSet) -> tuple[FloatArray, IntArray, FloatArray, FloatArray]:
    """Return each tag's mean xyz, most probable floor, total horizontal variance and mean gain."""
    xy, covariance = particles.compute_moments()
    xyz = np.column_stack([xy, particles.compute_expectation(particles.xyz[..., 2])])
    variance = np.trace(covariance, axis1=1, axis2=2).astype(np.float32) + PARAMETERS.min_position_variance
    return xyz, particles.estimate_floor(), variance, particles.compute_expectation(particles.gain)
