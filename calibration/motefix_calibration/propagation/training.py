"""Fit the propagation model: select training links, build the design matrix, and run the censored regression."""

from dataclasses import dataclass, replace

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import compute_distances
from motefix_calibration.inference.likelihood import HUBER_THRESHOLD
from motefix_calibration.propagation.basis import RADIO_TERM_GROUPS, RADIO_TERM_MEAN_SQUARES, BasisFunctions
from motefix_calibration.propagation.design_matrix import DesignMatrix
from motefix_calibration.propagation.model import ModelWeights, PropagationModel
from motefix_calibration.propagation.regression import CensoredRegression, PosteriorDowndate, VariancePrior
from motefix_calibration.propagation.training_data import TrainingData
from motefix_calibration.range_regression import PRIOR_REGRESSION

PRIOR_TREND_MEAN = np.array(
    [-PRIOR_REGRESSION.intercept / PRIOR_REGRESSION.slope, 1 / PRIOR_REGRESSION.slope, -12, 0, 0, 0, 0, 0, 0, 0]
)
"""dB, for each trend term and then for `ModelWeights.asymmetry_gain`."""
PRIOR_TREND_STD = np.array([15, 6, 6, 3, 5, 1, 1, 1, 1, 0.5])
TREND_COLUMN_COUNT = len(PRIOR_TREND_MEAN)
PRIOR_GROUP_VARIANCES = np.array([3.0, 4.0, 1.3, 0.8, 0.5, 12.0, 10.0])
"""dB², for each of RADIO_TERM_GROUPS, for the knots of the attenuation field, and for the noise."""
MAX_GROUP_VARIANCES = np.array([400.0, 20, 20, 20, 20, 36, 400])
"""Unbounded, the field fits sharp edges with large knot weights, and extrapolates badly where no link passes."""
FIELD_GROUP = 5


@dataclass(frozen=True)
class TrainingParameters:
    """The limits bound time and memory. The rest was chosen by position error on the sites of docs/accuracy.md."""

    iteration_count: int = 5
    unobserved_field_fraction: float = 0.5
    """The fraction of the knot variance that remains in a tag's link, whose path differs from the training links'."""
    min_gain_variance: float = 0.5
    """dB², added to the variance of a tag's gain."""
    skewness_prior_sample_size: int = 30
    """Shrinks the residual skewness towards 0."""
    max_undetected_length_ratio: float = 1.5
    """Undetected links longer than this times the detected links' 95th percentile are uninformative, and omitted."""
    max_training_links: int = 12_000
    """The size of a random subsample, weighted towards short links."""
    max_radios: int = 1_200
    """Reference points past this index share one radio's weights."""
    max_radio_weights: int = 1_200
    """Above this, the highest antenna harmonics of every radio are omitted."""


PARAMETERS = TrainingParameters()


class PropagationModelFit:
    """A propagation model with the posterior of its weights, which cross-validation needs.

    Attributes:
        model: the fitted model; the prior if there are no links.
        detected_pairs: (anchor_count, point_count), the upper triangle of the uncensored links that are not excluded.
    """

    def __init__(
        self,
        training_data: TrainingData,
        excluded_points: IntArray | None = None,
        basis_functions: BasisFunctions | None = None,
        iteration_count: int = PARAMETERS.iteration_count,
        max_radio_weights: int = PARAMETERS.max_radio_weights,
    ) -> None:
        """Fit all links except those of `excluded_points`. By default the basis is laid out to cover the others."""
        self.training_data, points = training_data, training_data.reference_points
        self.excluded_points = np.zeros(0, int) if excluded_points is None else excluded_points
        candidates = np.triu(training_data.observable, 1)
        candidates[self.excluded_points], candidates[:, self.excluded_points] = False, False
        self.detected_pairs: BoolArray = candidates & np.isfinite(training_data.rssi_dbm)
        self._link_ends, median_length = self._select_training_links(candidates)

        included_xyz = np.delete(points.xyz, self.excluded_points, axis=0)
        self._basis = basis_functions or BasisFunctions.from_points(included_xyz, points.floor, max(median_length, 1.0))
        self._radio_index = np.minimum(np.arange(points.point_count), PARAMETERS.max_radios)
        self._radio_count = int(self._radio_index[-1]) + 1
        odd_term_count = (max_radio_weights // self._radio_count - 1) | 1  # harmonics come in pairs
        self._radio_term_count = int(np.clip(odd_term_count, 1, len(RADIO_TERM_GROUPS)))

        start, end = self._link_ends
        design = self._build_design_matrix(start, end, points.xyz[end], points.floor[end])
        self._shared_column_count = design.shared_column_count
        field_groups = np.full(design.shared_column_count - TREND_COLUMN_COUNT, FIELD_GROUP)
        radio_groups = np.tile(RADIO_TERM_GROUPS[: self._radio_term_count], self._radio_count)
        group_indices = np.r_[field_groups, radio_groups]
        prior_mean = design.shared_terms[:, :TREND_COLUMN_COUNT] @ PRIOR_TREND_MEAN
        self._regression = CensoredRegression(
            design,
            observations=training_data.rssi_dbm[start, end] - prior_mean,
            censoring_thresholds=training_data.get_thresholds(start, end) - prior_mean,
            prior=VariancePrior(PRIOR_TREND_STD**2, group_indices, PRIOR_GROUP_VARIANCES, MAX_GROUP_VARIANCES),
            iteration_count=iteration_count,
        )
        self.model = self._build_model()
        self._recent_downdates: list[tuple[frozenset[int], PosteriorDowndate]] = []

    def remove_points(self, point_indices: IntArray) -> PosteriorDowndate:
        """Return the posterior of the weights without any link of these reference points.

        The audit removes a growing set of suspects, so this continues from a recent result for a subset of the points.
        """
        points = frozenset(point_indices.tolist())
        self._recent_downdates = [each for each in self._recent_downdates if each[0] <= points][-1:]
        base_points, base = self._recent_downdates[0] if self._recent_downdates else (frozenset[int](), None)
        if base and base_points == points:
            return base
        is_removed, was_removed = (np.isin(self._link_ends, list(each)).any(axis=0) for each in (points, base_points))
        downdate = self._regression.remove_observations(is_removed, was_removed, base)
        self._recent_downdates.append((points, downdate))
        return downdate

    def build_downdated_model(self, downdate: PosteriorDowndate) -> PropagationModel:
        """Return `model` with the weights of a downdated posterior."""
        return replace(self.model, weights=self._unpack_weights(downdate.weights))

    def predict_joint_rssi(
        self, downdate: PosteriorDowndate, point_index: int, xyz: FloatArray, floor: int, peer_indices: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the predictive mean and full covariance of the links from peers to a removed point placed at `xyz`."""
        link_count = len(peer_indices)
        design = self._build_design_matrix(
            peer_indices, np.full(link_count, point_index), np.tile(xyz, (link_count, 1)), np.full(link_count, floor)
        )
        mean = design.multiply_vector(downdate.weights) + design.shared_terms[:, :TREND_COLUMN_COUNT] @ PRIOR_TREND_MEAN
        return mean, downdate.project_covariance(design) + self._regression.variances[-1] * np.eye(link_count)

    def _select_training_links(self, candidates: BoolArray) -> tuple[IntArray, float]:
        """Subsample the informative links. Return their point indices (2, link_count) and the median link length."""
        points, detected = self.training_data.reference_points, self.detected_pairs
        length = compute_distances(points.anchor_xyz, points.xyz)
        median_length, long_length = np.quantile(length[detected] if detected.any() else length, [0.5, 0.95]).tolist()
        informative = detected | (candidates & (length < PARAMETERS.max_undetected_length_ratio * long_length))
        ends = np.array(np.nonzero(informative))
        sort_keys = length[*ends] * np.random.default_rng(0).random(ends.shape[1])
        return ends[:, np.argsort(sort_keys)[: PARAMETERS.max_training_links]], median_length

    def _build_design_matrix(
        self, start: IntArray, end: IntArray, end_xyz: FloatArray, end_floor: IntArray
    ) -> DesignMatrix:
        """Evaluate the basis for links between the reference points `start` and `end`, the latter at `end_xyz`."""
        basis, points = self._basis, self.training_data.reference_points
        paths = basis.build_paths(points.xyz[start], points.floor[start], end_xyz, end_floor)
        asymmetry = self.training_data.gain_asymmetries[start] + self.training_data.gain_asymmetries[end]
        shared = np.column_stack([*basis.evaluate_trend_terms(paths), asymmetry, basis.integrate_field_terms(paths)])
        radio_terms = [
            np.stack(basis.evaluate_radio_terms(displacement, paths.length)[: self._radio_term_count], axis=1)
            for displacement in (paths.displacement, -paths.displacement)
        ]
        radio_indices = self._radio_index[np.array([start, end])]
        return DesignMatrix(shared, radio_indices, np.array(radio_terms, float), self._radio_count)

    def _extract_radio_block(self, values: FloatArray) -> FloatArray:
        """Reshape the radio part of a vector over the design's columns to (point_count, radio_term_count)."""
        return values[self._shared_column_count :].reshape(-1, self._radio_term_count)[self._radio_index]

    def _unpack_weights(self, weights: FloatArray) -> ModelWeights:
        """Split the regression's weight vector by kind of term, and add back the prior mean of the trend."""
        trend = weights[:TREND_COLUMN_COUNT] + PRIOR_TREND_MEAN
        field = weights[TREND_COLUMN_COUNT : self._shared_column_count]
        return ModelWeights(trend[:-1], field, self._extract_radio_block(weights), float(trend[-1]))

    def _build_model(self) -> PropagationModel:
        """Summarize the regression's posterior as point weights and predictive variances."""
        data, regression, residuals = self.training_data, self._regression, self._regression.residuals
        points, weights = data.reference_points, self._unpack_weights(regression.weights)
        gain_variance, near_field_variance, *harmonic_variances, field_variance, noise_variance = (
            regression.variances.tolist()
        )
        intercept_variance = float(PRIOR_TREND_STD[0] / (1 + len(residuals))) ** 2
        gain_variance += PARAMETERS.min_gain_variance + intercept_variance
        transmit_offsets = (1 + weights.asymmetry_gain) * data.gain_asymmetries[: points.anchor_count]
        radio_variances = self._extract_radio_block(regression.posterior_variances)
        return PropagationModel(
            source="site" if len(residuals) else "prior",
            reference_points=points,
            basis_functions=self._basis,
            weights=weights,
            gain_asymmetries=data.gain_asymmetries,
            radio_posterior_variances=radio_variances @ RADIO_TERM_MEAN_SQUARES[: self._radio_term_count],
            noise_variance=noise_variance + PARAMETERS.unobserved_field_fraction * field_variance,
            pattern_variance=sum(harmonic_variances),
            near_field_variance=near_field_variance,
            gain_variance=gain_variance + float(np.mean(transmit_offsets**2)),
            two_way_gain_variance=gain_variance,
            packet_variance=data.packet_variance,
            residual_skewness=_estimate_negative_skewness(residuals),
            frequency_diversity_gain=data.frequency_diversity_gain,
            sensitivity_dbm=data.sensitivity_dbm,
            link_outage_probability=regression.outage_probability,
            max_link_length_m=self._find_max_link_length(),
        )

    def _find_max_link_length(self) -> float | None:
        """Return the length of the longest training link, detected or not, or None if there is none."""
        start_xyz, end_xyz = self.training_data.reference_points.xyz[self._link_ends]
        return float(np.linalg.norm(end_xyz - start_xyz, axis=1).max(initial=0)) or None


def _estimate_negative_skewness(residuals: FloatArray) -> float:
    """Return minus the winsorized sample skewness, shrunk towards 0; or 0 if the skewness is positive."""
    scale = np.sqrt((residuals @ residuals + 1) / (len(residuals) + 1))
    standardized = np.clip(residuals / scale, -HUBER_THRESHOLD, HUBER_THRESHOLD)
    return float(max(-np.sum(standardized**3), 0) / (len(residuals) + PARAMETERS.skewness_prior_sample_size))
