"""A site's calibration: every model that is fitted to its reference links, and the status of each anchor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from motefix_calibration.anchor_status import AnchorFault, AnchorStatus, CalibrationBasis, MeasurementModel
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.cross_validation import AccuracyEstimate, CrossValidator, LeaveOneOutResult, estimate_accuracy
from motefix_calibration.fault_detection.positions import describe_move, detect_position_faults
from motefix_calibration.fault_detection.receivers import (
    detect_deaf_anchors,
    detect_noisy_anchors,
    detect_stuck_anchors,
)
from motefix_calibration.fault_detection.survey import detect_survey_fault
from motefix_calibration.geometry import ReferencePoints, SearchArea, compute_anchor_spacing, compute_distances
from motefix_calibration.inference.priors import PositionPrior, fit_position_prior
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.model import PropagationModel
from motefix_calibration.propagation.survey import apply_survey
from motefix_calibration.propagation.training import PropagationModelFit
from motefix_calibration.propagation.training_data import TrainingData
from motefix_calibration.range_regression import RangeRegressions, fit_range_regressions

MAX_ACCURACY_SAMPLE_SIZE = 30
"""The number of anchors, and of survey points, that are validated only to estimate the accuracy."""
PROVISIONAL_ITERATION_COUNT = 2
PROVISIONAL_MAX_RADIO_WEIGHTS = 400
"""These two limit a fit without cross-validation, which is replaced within seconds."""
COVERAGE_RANK = 3
USUAL_COVERAGE_SPACINGS = 1.3
"""Among evenly spread anchors, the third nearest is within about this many anchor spacings."""
MAX_COVERAGE_SURVEY_POINTS = 200
RADIUS_PER_EXCESS_DISTANCE = 1.4
"""Chosen by the coverage of tags beyond the anchors, simulated and on the sites with scattered anchors."""


@dataclass(frozen=True)
class Calibration:
    """The immutable result of `fit_calibration`."""

    reference_points: ReferencePoints
    training_links: LinkStatistics
    """The input of the fit, aggregated."""
    range_regressions: RangeRegressions
    propagation_model: PropagationModel
    position_prior: PositionPrior
    anchor_statuses: tuple[AnchorStatus, ...]
    accuracy: AccuracyEstimate
    survey_fault: str | None = None
    """Why the survey's links were not used."""

    @property
    def is_site_specific(self) -> bool:
        """Whether the propagation model was fitted to any link, rather than being the prior."""
        return self.propagation_model.source == "site"

    def select_anchors(self, model: MeasurementModel) -> BoolArray:
        """Return a mask (anchor_count,) of the anchors that solvers with this measurement model use."""
        return self._anchor_masks[model]

    def inflate_covariance(self, covariance: FloatArray, xy: FloatArray) -> FloatArray:
        """Widen the posterior covariances (tag_count, 2, 2) of fixes at `xy` to the errors that are to be expected.

        Cross-validation measures those where the reference points are. Farther from them the model extrapolates, so
        the excess of the distance to the third nearest over its usual value widens the radius in quadrature.
        """
        reference_xy, usual_distance_m = self._coverage
        distances = compute_distances(np.nan_to_num(xy), reference_xy)
        rank = min(COVERAGE_RANK, len(reference_xy)) - 1
        excess_m = np.maximum(np.partition(distances, rank, axis=1)[:, rank] - usual_distance_m, 0)
        excess_m *= RADIUS_PER_EXCESS_DISTANCE
        extrapolation: FloatArray = np.multiply.outer(excess_m**2 / 6, np.eye(2))
        return self.accuracy.inflate_covariance(covariance) + extrapolation

    @cached_property
    def _coverage(self) -> tuple[FloatArray, float]:
        """The xy of the anchors and of a sample of the survey points, and the usual distance to the third nearest."""
        points = self.reference_points
        xy = np.r_[points.anchor_xyz[:, :2], self.position_prior.kernels.ends[0, :MAX_COVERAGE_SURVEY_POINTS]]
        return xy, USUAL_COVERAGE_SPACINGS * compute_anchor_spacing(points)

    def select_training_links(self) -> LinkStatistics:
        """Return the training links, without those of a faulty survey."""
        links = self.training_links
        return _select_anchor_links(self.reference_points, links) if self.survey_fault else links

    def replace_status(self, anchor: int, status: AnchorStatus) -> Calibration:
        """Return the calibration with a new status for the anchor of this index."""
        statuses = self.anchor_statuses
        return replace(self, anchor_statuses=(*statuses[:anchor], status, *statuses[anchor + 1 :]))

    def classify_basis(self, model: MeasurementModel, detected: BoolArray) -> list[CalibrationBasis]:
        """Return what `model` was fitted to, for each row of the detection mask (tag_count, anchor_count)."""
        if model == "propagation":
            is_fitted = self.is_site_specific
            has_own_fit = (self.range_regressions.link_count > 0) & self.select_anchors(model) & is_fitted
        else:
            verdicts = np.array([status.regression_verdict for status in self.anchor_statuses])
            is_fitted = bool(np.isin(verdicts, ("good", "pooled")).any())
            has_own_fit = verdicts == "good"
        fallback: CalibrationBasis = "pooled" if is_fitted else "prior"
        return ["site" if own else fallback for own in detected[:, has_own_fit].any(axis=1).tolist()]

    @cached_property
    def _anchor_masks(self) -> dict[MeasurementModel, BoolArray]:
        models: tuple[MeasurementModel, ...] = ("propagation", "range_regression")
        return {model: np.array([status.is_used_by(model) for status in self.anchor_statuses]) for model in models}


def fit_calibration(
    reference_points: ReferencePoints,
    links: LinkStatistics,
    area: SearchArea,
    max_anchors: int | None = None,
    vouched_anchors: frozenset[int] = frozenset(),
    cross_validate: bool = True,
) -> Calibration:
    """Fit the propagation model, detect faulty anchors by cross-validation, and fit all models without them.

    Args:
        reference_points: the anchors and survey points.
        links: between those points, by their indices. With none, the result is the prior.
        area: the search area.
        max_anchors: the number of anchors to keep for the range regressions; by default all usable ones.
        vouched_anchors: the indices of anchors whose positions are known to be right, and are not tested.
        cross_validate: if false, no position is tested, and the radius gets the scale of an uncalibrated site.
    """
    training_links = links = links.aggregate()
    data = TrainingData.from_links(reference_points, links)
    survey_fault = detect_survey_fault(data)
    if survey_fault:
        links = _select_anchor_links(reference_points, links)
        data = TrainingData.from_links(reference_points, links)
    anchors = range(reference_points.anchor_count)
    survey_sample = _subsample_evenly(range(reference_points.anchor_count, reference_points.point_count))

    if cross_validate:
        fit = PropagationModelFit(data)
    else:
        fit = PropagationModelFit(
            data, iteration_count=PROVISIONAL_ITERATION_COUNT, max_radio_weights=PROVISIONAL_MAX_RADIO_WEIGHTS
        )
    prior = fit_position_prior(reference_points, fit.detected_pairs, area)
    validator = CrossValidator(fit, area, prior)
    results = validator.validate_points([*anchors, *survey_sample] if cross_validate else [])
    faults = detect_position_faults(data, validator, results, vouched_anchors)
    faults |= detect_deaf_anchors(fit, links) | detect_stuck_anchors(data, links)
    faults |= detect_noisy_anchors(data, links, _list_confirmed_faults(faults))

    excluded = _list_confirmed_faults(faults)
    if excluded:
        fit = PropagationModelFit(data, np.array(excluded))
        prior = fit_position_prior(reference_points, fit.detected_pairs, area)
        revalidated = {*excluded, *_subsample_evenly(anchors), *survey_sample}
        results |= CrossValidator(fit, area, prior).validate_points(revalidated if cross_validate else [])

    healthy_links = links[~(np.isin(links.tx, excluded) | np.isin(links.rx, excluded))]
    regressions, statuses = fit_range_regressions(reference_points, healthy_links, max_anchors)
    statuses = tuple(replace(status, is_vouched=anchor in vouched_anchors) for anchor, status in enumerate(statuses))
    link_count = np.isfinite(links.to_reciprocal_matrix(anchors, range(reference_points.point_count))).sum(axis=1)
    return Calibration(
        reference_points=reference_points,
        training_links=training_links,
        range_regressions=replace(regressions, link_count=link_count),
        propagation_model=apply_survey(fit.model, data),
        position_prior=prior,
        anchor_statuses=tuple(
            _complete_status(reference_points, i, statuses[i], faults.get(i), results.get(i)) for i in anchors
        ),
        accuracy=estimate_accuracy(reference_points, results, excluded),
        survey_fault=survey_fault,
    )


def _select_anchor_links(points: ReferencePoints, links: LinkStatistics) -> LinkStatistics:
    """Return the links that join two anchors."""
    return links[np.maximum(links.tx, links.rx) < points.anchor_count]


def _subsample_evenly(indices: range) -> range:
    """Return at most about MAX_ACCURACY_SAMPLE_SIZE of `indices`, at a constant stride."""
    return indices[:: len(indices) // (MAX_ACCURACY_SAMPLE_SIZE + 1) + 1]


def _list_confirmed_faults(faults: Mapping[int, AnchorFault]) -> list[int]:
    """Return the indices of the anchors to exclude."""
    return [anchor for anchor, fault in faults.items() if fault.confirmed]


def _complete_status(
    points: ReferencePoints,
    anchor: int,
    status: AnchorStatus,
    fault: AnchorFault | None,
    result: LeaveOneOutResult | None,
) -> AnchorStatus:
    """Add the fault and the validation result to a status. A confirmed fault also rejects the range regression."""
    if fault and result and fault.kind == "moved":
        move = describe_move(points, anchor, (result.x, result.y), result.floor)
        fault = fault._replace(reason=f"{fault.reason} {move}")
    if fault and fault.confirmed:
        status = replace(status, regression_verdict="rejected", regression_reason=fault.reason)
    if result:
        status = replace(status, estimated_xy=(result.x, result.y), estimated_floor=result.floor)
    return replace(status, fault=fault)
