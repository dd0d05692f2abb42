"""The posterior of a tag's position, by importance sampling from a grid, and point estimates from it.

The proposal is the tempered grid posterior under the fast, symmetric likelihood. The importance weights correct it
to the skewed, robust likelihood, which has to be evaluated link by link.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.inference.likelihood import (
    GridLikelihood,
    LikelihoodScores,
    compute_asymmetric_loss,
    compute_student_t_log_density,
    impute_censored_readings,
)
from motefix_calibration.propagation.model import Prediction, PropagationModel

MIN_LOG_WEIGHT = -60.0
"""Keeps float32 weights out of the slow subnormal range, and above zero."""
POOR_FIT_CHI_SQUARE = 6.0
"""The reduced chi-square, at the best position, above which a fix is flagged `poor_fit`."""


@dataclass(frozen=True)
class SamplingParameters:
    """Trade-offs between time and position error on the sites of docs/accuracy.md."""

    particle_count: int = 128
    proposal_inverse_temperature: float = 0.55
    """Below 1, so that the proposal covers the target."""
    max_reweighted_links: int = 32
    """Only this many of a tag's strongest links enter the importance weights."""
    weiszfeld_iteration_count: int = 6


PARAMETERS = SamplingParameters()


class ParticleSet(NamedTuple):
    """Weighted samples of each tag's position, each with a Gaussian gain. Arrays are (tag_count, particle_count)."""

    xyz: FloatArray
    """Has a last axis of 3."""
    floor: IntArray
    log_weight: FloatArray
    """Unnormalized."""
    gain: FloatArray
    gain_precision: FloatArray

    @staticmethod
    def concatenate(parts: Iterable[ParticleSet]) -> ParticleSet:
        """Stack particle sets along the tag axis."""
        return ParticleSet._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    def select_tags(self, tag_indices: IntArray) -> ParticleSet:
        """Return the particles of these tags."""
        return ParticleSet._make(array[tag_indices] for array in self)

    def compute_weights(self) -> FloatArray:
        """Return the weights, normalized to sum to 1 for each tag."""
        return normalize_log_weights(self.log_weight)

    def compute_expectation(self, values: FloatArray) -> FloatArray:
        """Return each tag's posterior mean of `values` (tag_count, particle_count)."""
        expectation: FloatArray = (self.compute_weights() * values).sum(axis=1)
        return expectation

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the horizontal posterior mean (tag_count, 2) and covariance (tag_count, 2, 2)."""
        weights = self.compute_weights()[..., None]
        mean = (weights * self.xyz[..., :2]).sum(axis=1)
        offset = self.xyz[..., :2] - mean[:, None]
        return mean, (weights * offset).transpose(0, 2, 1) @ offset

    def estimate_floor(self) -> IntArray:
        """Return each tag's maximum a posteriori floor."""
        floors, weights = np.unique(self.floor), self.compute_weights()
        probabilities = [(weights * (self.floor == floor)).sum(axis=1) for floor in floors]
        best_floor: IntArray = floors[np.argmax(probabilities, axis=0)]
        return best_floor

    def estimate_position(self, cell_size: float) -> tuple[FloatArray, FloatArray]:
        """Return the posterior's geometric median, and the second moment about it.

        Each particle represents a square of side `cell_size`.
        """
        mean, covariance = self.compute_moments()
        median = compute_geometric_median(self.compute_weights(), self.xyz[..., :2], mean, cell_size)
        bias = median - mean
        covariance += bias[:, None] * bias[..., None] + cell_size**2 / 12 * np.eye(2)
        return median, covariance


def compute_geometric_median(weights: FloatArray, xy: FloatArray, start_xy: FloatArray, cell_size: float) -> FloatArray:
    """Return the points (tag_count, 2) of least expected error, by Weiszfeld's algorithm from `start_xy`.

    `weights` is (tag_count, point_count). `xy` is (tag_count, point_count, 2), or (point_count, 2) for all tags.
    """
    median, (x, y) = start_xy, np.moveaxis(xy, -1, 0).copy()
    for _ in range(PARAMETERS.weiszfeld_iteration_count):
        inverse_distance = weights / np.sqrt((x - median[:, :1]) ** 2 + (y - median[:, 1:]) ** 2 + cell_size**2)
        median = np.vecmat(inverse_distance, xy) / inverse_distance.sum(axis=1, keepdims=True)
    return median


def compute_radius95(covariance: FloatArray) -> FloatArray:
    """Return sqrt(3 trace) of covariances (..., 2, 2): the 95% radius of an isotropic Gaussian.

    For an elongated Gaussian it is at most 12% too small.
    """
    radius: FloatArray = np.sqrt(3 * np.trace(covariance, axis1=-2, axis2=-1))
    return radius


def normalize_log_weights(log_weights: FloatArray) -> FloatArray:
    """Return the softmax along the last axis."""
    weights = np.exp((log_weights - log_weights.max(axis=-1, keepdims=True)).clip(MIN_LOG_WEIGHT, 0.0))
    normalized: FloatArray = weights / weights.sum(axis=-1, keepdims=True, dtype=float)
    return normalized


def resample_systematic(weights: FloatArray, sample_count: int) -> IntArray:
    """Draw `sample_count` column indices from each row of unnormalized weights, with a fixed offset of one half."""
    quantiles = (np.arange(sample_count) + 0.5) / sample_count
    return np.array([np.searchsorted(row, quantiles * row[-1]) for row in weights.cumsum(axis=1)])


class RadioMapGrid:
    """The predicted RSSI and the log prior at a set of cells."""

    def __init__(
        self,
        model: PropagationModel,
        xyz: FloatArray,
        floor: IntArray,
        log_prior: FloatArray,
        anchor_indices: IntArray | None = None,
        prediction: Prediction | None = None,
    ) -> None:
        """Predict at the cells `xyz` (cell_count, 3) for `anchor_indices` or all anchors, unless given `prediction`."""
        self._model, self.xyz, self.floor, self.log_prior = model, xyz, floor, log_prior
        self._anchor_indices = anchor_indices
        self.prediction = prediction or model.predict_rssi(xyz, floor, anchor_indices)

    @cached_property
    def likelihood(self) -> GridLikelihood:
        """Built on first use: its tables are large, and the tracker builds its own."""
        return GridLikelihood(self._model, self.prediction, self._anchor_indices)

    def compute_posterior(self, rssi_dbm: FloatArray, missed_detections: BoolArray) -> tuple[ParticleSet, FloatArray]:
        """Score readings (tag_count, anchor_count) at every cell, then apply `sample_posterior`."""
        return self.sample_posterior(rssi_dbm, self.likelihood.compute_scores(rssi_dbm, missed_detections))

    def sample_posterior(self, rssi_dbm: FloatArray, scores: LikelihoodScores) -> tuple[ParticleSet, FloatArray]:
        """Draw each tag's particles by importance sampling. Also return its least reduced chi-square over them."""
        log_posterior, beta = scores.log_likelihood + self.log_prior, PARAMETERS.proposal_inverse_temperature
        tag = np.arange(len(rssi_dbm))[:, None]
        cell = resample_systematic(normalize_log_weights(beta * log_posterior), PARAMETERS.particle_count)
        gain = scores.gain[tag, cell]

        imputed_dbm, weight = impute_censored_readings(self._model, rssi_dbm)
        column_count = min(PARAMETERS.max_reweighted_links, (weight > 0).sum(axis=1).max())
        strongest = np.argsort(-np.nan_to_num(rssi_dbm, nan=-np.inf), axis=1)[:, :column_count]
        links = cell[..., None] * rssi_dbm.shape[1] + strongest[:, None]
        mean, variance = (table.take(links) for table in self.prediction)
        z = (imputed_dbm[tag, strongest][:, None] - mean - gain[..., None]) / np.sqrt(variance)
        weight = weight[tag, strongest][..., None]
        link_count = weight.sum(axis=1)
        chi_square = (z**2 @ weight)[..., 0]
        robust_loss = (compute_asymmetric_loss(self._model, z) @ weight)[..., 0]
        log_weight = (
            (1 - beta) * log_posterior[tag, cell]
            + compute_student_t_log_density(robust_loss, link_count)
            - compute_student_t_log_density(chi_square, link_count)
        )
        particles = ParticleSet(self.xyz[cell], self.floor[cell], log_weight, gain, scores.gain_precision[tag, cell])
        return particles, chi_square.min(axis=1) / np.maximum(link_count[:, 0], 1)
