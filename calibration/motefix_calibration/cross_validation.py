"""Leave-one-out cross-validation: remove a reference point's links from the fit, and locate the point from them.

The errors calibrate the covariance of fixes. The Bayes factors between positions are the input of fault detection.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import (
    MIN_DISTANCE_M,
    Grid,
    ReferencePoints,
    SearchArea,
    compute_anchor_spacing,
    compute_distances,
)
from motefix_calibration.inference.likelihood import (
    compute_log_miss_probability,
    compute_student_t_log_density,
)
from motefix_calibration.inference.posterior import RadioMapGrid, compute_radius95
from motefix_calibration.inference.priors import PositionPrior
from motefix_calibration.numerics import compute_log_mean_exp
from motefix_calibration.progress import iterate_with_progress
from motefix_calibration.propagation.model import CENSORING_OFFSET_DB
from motefix_calibration.propagation.regression import PosteriorDowndate
from motefix_calibration.propagation.training import PropagationModelFit

MIN_DISPLACEMENT_M = 4.0
"""The smallest displacement in the hypothesis that an anchor has moved."""


@dataclass(frozen=True)
class ValidationParameters:
    """Chosen by the detection and false-alarm rates of benchmarks/audit.py."""

    min_links: int = 2
    max_peers: int = 28
    """Bounds the cost of one validation on a site of any size."""
    cells_per_floor: int = 300
    search_radius_links: float = 1.5
    search_radius_spacings: float = 4.0
    """The search radius is the lesser of these, in median link lengths and in anchor spacings."""
    position_tolerance_m: float = 1.5
    """The largest displacement in the null hypothesis: objects beside a radio can mimic one of this size."""
    reference_length_m: float = 25.0
    """On a site whose median link is longer, both displacements grow in proportion."""
    repulsion_range: float = 0.7
    """In anchor spacings. Anchors are installed apart, so positions nearer than this to another are less probable."""
    repulsion_floor: float = 0.1
    """The relative prior density directly beside another anchor."""
    out_of_bounds_fraction: float = 0.4
    """The probability that a wrong position lies outside the site's bounds."""
    min_log_odds_for_joint_test: float = -2.0
    """Below this, the joint test cannot lead to an alarm, and is skipped."""
    joint_test_weight: float = 0.5
    """The weight of the log Bayes factor under the links' full covariance, which allows for unknown walls."""


@dataclass(frozen=True)
class AccuracyParameters:
    """Chosen by the coverage of `radius95` on the sites of docs/accuracy.md."""

    prior_normalized_error: float = 0.43
    """The mean, over sites, of a fix's error divided by its regularized radius."""
    prior_sample_size: int = 10
    """The weight of that prior, in validation results."""
    p95_to_mean_ratio: float = 2.55
    """Of the normalized error."""
    base_radius_fraction: float = 0.85
    """The fraction of the median posterior radius that is added in quadrature to each radius."""
    uncalibrated_scale: float = 1.5
    """The factor on the radius where no point could be validated."""
    min_survey_points: int = 5
    """With this many validated survey points, the anchors' results are not used."""
    min_results_for_expected_error: int = 5
    tag_to_validation_error_ratio: float = 0.9
    """A tag's error is lower than a left-out anchor's, whose removal leaves a gap in the coverage."""


PARAMETERS = ValidationParameters()
ACCURACY_PARAMETERS = AccuracyParameters()


class LeaveOneOutResult(NamedTuple):
    """The position of a reference point as estimated from its links."""

    x: float
    y: float
    floor: int
    error_m: float
    """The horizontal distance from the stated position."""
    radius95_m: float
    """Of the posterior, before inflation."""
    log_bayes_factor: float
    """In favour of a displacement of at least MIN_DISPLACEMENT_M; -inf for a survey point."""


class _PeerLinks(NamedTuple):
    """Some links of one reference point, strongest first."""

    point_indices: IntArray
    rssi_dbm: FloatArray
    """As in `TrainingData.rssi_dbm`."""


class CrossValidator:
    """Leave-one-out tests on one fit. `suspects` are anchors whose links are left out as well."""

    def __init__(self, fit: PropagationModelFit, area: SearchArea, prior: PositionPrior) -> None:
        self._fit, self._area, self._prior = fit, area, prior
        self._points = points = fit.training_data.reference_points
        self.length_scale = fit.model.basis_functions.length_scale
        self._anchor_spacing = compute_anchor_spacing(points)
        self._search_radius = min(
            PARAMETERS.search_radius_links * self.length_scale,
            PARAMETERS.search_radius_spacings * self._anchor_spacing,
        )
        self._displacement_scale = max(self.length_scale / PARAMETERS.reference_length_m, 1)
        self._out_of_bounds_log_odds = _compute_out_of_bounds_log_odds(points, area)
        self._min_xy = np.minimum(area.bounds[:2], points.xyz[:, :2].min(axis=0))
        self._max_xy = np.maximum(area.bounds[2:], points.xyz[:, :2].max(axis=0))

    def validate_points(self, point_indices: Collection[int]) -> dict[int, LeaveOneOutResult]:
        """Return the result of each of these points that has enough links."""
        results = {
            index: self.validate_point(index) for index in iterate_with_progress(point_indices, "auditing", "point")
        }
        return {index: result for index, result in results.items() if result}

    def validate_point(self, point_index: int, suspects: Sequence[int] = ()) -> LeaveOneOutResult | None:
        """Locate a point under the model downdated by its links. Return None if it has too few links."""
        links = self._select_links(point_index, suspects)
        if not np.isfinite(links.rssi_dbm).any() or (~np.isnan(links.rssi_dbm)).sum() < PARAMETERS.min_links:
            return None
        downdate = self._fit.remove_points(np.array([point_index, *suspects]))
        model, stated_xyz = self._fit.build_downdated_model(downdate), self._points.xyz[point_index]
        own_offset = model.weights.asymmetry_gain * model.gain_asymmetries[point_index]
        rssi_dbm = links.rssi_dbm - model.gain_asymmetries[links.point_indices] - own_offset
        thresholds_dbm = self._get_miss_thresholds(point_index, links)
        is_noise = np.isneginf(rssi_dbm) & (thresholds_dbm > model.sensitivity_dbm)
        rssi_dbm = np.where(is_noise, np.nan, np.maximum(rssi_dbm, model.sensitivity_dbm))[None]

        grid = self._build_search_grid(point_index, self._estimate_centre(links)[:2])
        xyz, floors = grid.compute_cells(stated_xyz[2])
        xyz, floors = np.r_[xyz, [stated_xyz]], np.r_[floors, self._points.floor[point_index]]
        radio_map = RadioMapGrid(model, xyz, floors, self._prior.compute_log_density(xyz, floors), links.point_indices)
        scores = radio_map.likelihood.compute_scores(
            rssi_dbm, np.isnan(rssi_dbm), model.two_way_gain_variance, threshold_dbm=thresholds_dbm
        )
        particles, _ = radio_map.sample_posterior(rssi_dbm, scores)
        (xy,), (covariance,) = particles.estimate_position(grid.step)

        log_odds, cell = self._compute_displacement_log_odds(point_index, radio_map, scores.log_likelihood[0])
        if log_odds > PARAMETERS.min_log_odds_for_joint_test:
            joint = self._compute_joint_log_bayes_factor(downdate, point_index, xyz[cell], floors[cell], suspects)
            log_odds += PARAMETERS.joint_test_weight * joint
        return LeaveOneOutResult(
            x=float(xy[0]),
            y=float(xy[1]),
            floor=int(particles.estimate_floor()[0]),
            error_m=float(np.hypot(*(xy - stated_xyz[:2]))),
            radius95_m=float(compute_radius95(covariance)),
            log_bayes_factor=log_odds,
        )

    def compute_swap_log_bayes_factors(self, first: int, second: int, suspects: Sequence[int]) -> Iterator[float]:
        """Yield, for each of two anchors, the log Bayes factor of the other's stated position against its own."""
        downdate = self._fit.remove_points(np.array([first, second, *suspects]))
        for anchor, partner in ((first, second), (second, first)):
            xyz, floor = self._points.xyz[partner], self._points.floor[partner]
            yield self._compute_joint_log_bayes_factor(downdate, anchor, xyz, floor, [partner, *suspects])

    def _compute_displacement_log_odds(
        self, point_index: int, radio_map: RadioMapGrid, log_likelihood: FloatArray
    ) -> tuple[float, int]:
        """Return the log odds of the cells far from an anchor's stated position against those near it.

        The second value is the index of the most probable far cell.
        """
        points = self._points
        displacement = np.hypot(*(radio_map.xyz - points.xyz[point_index])[:, :2].T) / self._displacement_scale
        displacement[radio_map.floor != points.floor[point_index]] = np.inf
        near, far = displacement <= PARAMETERS.position_tolerance_m, np.flatnonzero(displacement >= MIN_DISPLACEMENT_M)
        if point_index >= points.anchor_count or not len(far):
            return -np.inf, 0
        nearest_other = compute_distances(radio_map.xyz, np.delete(points.anchor_xyz, point_index, axis=0)).min(axis=1)
        clearance = nearest_other / (PARAMETERS.repulsion_range * self._anchor_spacing)
        log_density = log_likelihood + np.log(np.minimum(clearance, 1) ** 2 + PARAMETERS.repulsion_floor)
        far_log_density = log_density[far] + radio_map.log_prior[far] - compute_log_mean_exp(radio_map.log_prior[far])
        log_odds = compute_log_mean_exp(far_log_density) - compute_log_mean_exp(log_density[near])
        return float(log_odds + self._out_of_bounds_log_odds[point_index]), int(far[far_log_density.argmax()])

    def _get_miss_thresholds(self, point_index: int, links: _PeerLinks) -> FloatArray:
        """Return the level in dBm below which each link is missed, or is replaced by its receiver's noise."""
        data = self._fit.training_data
        thresholds_dbm = data.get_thresholds(point_index, links.point_indices)
        return np.where(thresholds_dbm > data.sensitivity_dbm, thresholds_dbm, thresholds_dbm - CENSORING_OFFSET_DB)

    def _select_links(self, point_index: int, suspects: Sequence[int]) -> _PeerLinks:
        """Select up to `max_peers` links: the strongest, then those nearest the stated or the apparent position."""
        data, xyz, max_peers = self._fit.training_data, self._points.xyz, PARAMETERS.max_peers
        entries = np.s_[point_index, :] if point_index < self._points.anchor_count else np.s_[:, point_index]
        peers = np.setdiff1d(np.flatnonzero(data.observable[entries]), [*suspects, *self._fit.excluded_points])
        peers = peers[np.argsort(-data.rssi_dbm[entries][peers], kind="stable")]
        rssi_dbm = data.rssi_dbm[entries][peers]
        if len(peers) <= max_peers or np.isnan(rssi_dbm[0]):
            return _PeerLinks(peers[:max_peers], rssi_dbm[:max_peers])
        candidate_positions = np.array([self._estimate_centre(_PeerLinks(peers, rssi_dbm)), xyz[point_index]])
        distance = compute_distances(candidate_positions, xyz[peers]).min(axis=0)
        distance[: max_peers // 2] *= np.isnan(rssi_dbm[: max_peers // 2])
        selected = np.sort(np.argsort(distance, kind="stable")[:max_peers])
        return _PeerLinks(peers[selected], rssi_dbm[selected])

    def _estimate_centre(self, links: _PeerLinks) -> FloatArray:
        """Return the median xyz of the three strongest peers, which does not depend on the stated position."""
        strongest = links.point_indices[~np.isnan(links.rssi_dbm)][:3]
        centre: FloatArray = np.median(self._points.xyz[strongest], axis=0)
        return centre

    def _build_search_grid(self, point_index: int, centre_xy: FloatArray) -> Grid:
        """Build a grid around `centre_xy` on the point's floor and the adjacent ones, with relative elevations."""
        own_floor = int(self._points.floor[point_index])
        elevations = {own_floor: 0.0} | dict(zip(self._area.floors, self._area.elevations, strict=True))
        floors = tuple(floor for floor in sorted(elevations) if abs(floor - own_floor) <= 1)
        relative_elevations = tuple(elevations[floor] - elevations[own_floor] for floor in floors)
        min_x, min_y = np.maximum(centre_xy - self._search_radius, self._min_xy)
        max_x, max_y = np.minimum(centre_xy + self._search_radius, self._max_xy)
        area = SearchArea((min_x, min_y, max_x, max_y), 0, floors, relative_elevations)
        return Grid.from_area(area, 0.01, PARAMETERS.cells_per_floor * len(floors))

    def _compute_joint_log_bayes_factor(
        self, downdate: PosteriorDowndate, point_index: int, xyz: FloatArray, floor: int, suspects: Sequence[int]
    ) -> float:
        """Return the log Bayes factor of the position `xyz` against the stated one, under the full covariance."""
        links = self._select_links(point_index, suspects)
        stated_xyz, stated_floor = self._points.xyz[point_index], self._points.floor[point_index]
        alternative = self._compute_joint_log_likelihood(downdate, point_index, xyz, floor, links)
        return alternative - self._compute_joint_log_likelihood(downdate, point_index, stated_xyz, stated_floor, links)

    def _compute_joint_log_likelihood(
        self, downdate: PosteriorDowndate, point_index: int, xyz: FloatArray, floor: int, links: _PeerLinks
    ) -> float:
        """Return the log marginal likelihood of a point's links at `xyz`, with all weights integrated out.

        The censored links are conditioned on the uncensored ones, and taken as independent of each other.
        """
        mean, covariance = self._fit.predict_joint_rssi(downdate, point_index, xyz, floor, links.point_indices)
        uncensored = np.isfinite(links.rssi_dbm)
        censored = ~uncensored
        precision = np.linalg.inv(covariance[uncensored][:, uncensored])
        cross_covariance = covariance[censored][:, uncensored]
        residuals, coefficients = (links.rssi_dbm - mean)[uncensored], cross_covariance @ precision
        thresholds_dbm = self._fit.training_data.get_thresholds(point_index, links.point_indices[censored])
        thresholds_dbm -= CENSORING_OFFSET_DB * np.isnan(links.rssi_dbm[censored])
        conditional_mean = mean[censored] + coefficients @ residuals
        conditional_variance = np.diag(covariance)[censored] - (coefficients * cross_covariance).sum(axis=1)
        log_miss = compute_log_miss_probability(self._fit.model, conditional_mean, conditional_variance, thresholds_dbm)
        log_density = compute_student_t_log_density(residuals @ precision @ residuals, uncensored.sum())
        return float(log_density + np.linalg.slogdet(precision).logabsdet / 2 + log_miss.sum())


def _compute_out_of_bounds_log_odds(points: ReferencePoints, area: SearchArea) -> FloatArray:
    """Return each anchor's log odds of a wrong position that follow from being stated outside the bounds."""
    xy = points.anchor_xyz[:, :2]
    outside = ((xy < area.bounds[:2]) | (xy > area.bounds[2:])).any(axis=1)
    base_rate = (max(int(outside.sum()), 1) - 0.5) / points.anchor_count  # among the others, with Jeffreys' prior
    log_odds: FloatArray = np.where(outside, np.log(max(PARAMETERS.out_of_bounds_fraction / base_rate, 1)), 0.0)
    return log_odds


@dataclass(frozen=True)
class AccuracyEstimate:
    """The site's accuracy according to cross-validation, and the covariance inflation that matches it."""

    leave_one_out_errors_m: FloatArray
    """(point_count,); NaN for a point that was not validated."""
    expected_errors_m: FloatArray
    """The validation errors that represent tags, scaled so that their mean is `expected_error_m`."""
    expected_error_m: float | None
    """The mean error to expect of a fix; None with too few validation results."""
    radius_scale: float
    radius_base_m: float
    """Added to each radius in quadrature, because the narrowest posteriors are the most overconfident."""

    def inflate_covariance(self, covariance: FloatArray) -> FloatArray:
        """Scale posterior covariances (..., 2, 2) so that their 95% radius covers 95% of the validation errors."""
        return self.radius_scale**2 * (covariance + self.radius_base_m**2 / 6 * np.eye(2))


def estimate_accuracy(
    points: ReferencePoints, results: Mapping[int, LeaveOneOutResult], excluded_anchors: Sequence[int]
) -> AccuracyEstimate:
    """Estimate the mean error and the radius inflation from validation results, shrunk towards a prior.

    Survey points resemble tags more than anchors do, so only they are used if there are enough.
    """
    parameters = ACCURACY_PARAMETERS
    errors, radii = np.full((2, points.point_count), np.nan)
    for index, result in results.items():
        errors[index], radii[index] = result.error_m, result.radius95_m
    usable = np.isfinite(errors) & ~_find_colocated_points(points)
    usable[list(excluded_anchors)] = False
    if usable[points.anchor_count :].sum() >= parameters.min_survey_points:
        usable[: points.anchor_count] = False
    if not usable.any():
        return AccuracyEstimate(errors, np.zeros(0), None, parameters.uncalibrated_scale, 0.0)

    expected_errors = parameters.tag_to_validation_error_ratio * errors[usable]
    expected_error = (
        float(expected_errors.mean()) if usable.sum() >= parameters.min_results_for_expected_error else None
    )
    base = parameters.base_radius_fraction * float(np.median(radii[usable]))
    normalized = errors[usable] / np.hypot(radii[usable], base)
    total = float(normalized.sum() + parameters.prior_sample_size * parameters.prior_normalized_error)
    scale = parameters.p95_to_mean_ratio * total / (len(normalized) + parameters.prior_sample_size)
    return AccuracyEstimate(errors, expected_errors, expected_error, scale, base)


def _find_colocated_points(points: ReferencePoints) -> BoolArray:
    """Mark the points that share their horizontal position with another anchor: they are easier to locate than tags."""
    positions = np.column_stack([points.xyz[:, :2], points.floor])
    colocated = compute_distances(positions, positions[: points.anchor_count]) <= MIN_DISTANCE_M
    np.fill_diagonal(colocated, False)
    return np.asarray(colocated.any(axis=1))
