"""The calibration of a subset of the reference points, for the folds of a cross-validation on a large site."""

from dataclasses import replace

import numpy as np

from motefix_calibration.arrays import IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import ReferencePoints, SearchArea
from motefix_calibration.inference.priors import fit_position_prior
from motefix_calibration.propagation.survey import apply_survey
from motefix_calibration.propagation.training import PropagationModelFit
from motefix_calibration.propagation.training_data import TrainingData
from motefix_calibration.range_regression import fit_range_regressions


def select_points(points: ReferencePoints, kept: IntArray) -> ReferencePoints:
    """Return the reference points at the ascending indices `kept`."""
    anchor_count = int(np.count_nonzero(kept < points.anchor_count))
    return ReferencePoints(
        tuple(points.ids[index] for index in kept), points.xyz[kept], points.floor[kept], anchor_count
    )


def refit_on_points(
    calibration: Calibration, kept: IntArray, area: SearchArea, max_anchors: int | None = None
) -> Calibration:
    """Fit every model afresh to the links among the points at the ascending indices `kept`.

    The audit, which takes most of a calibration's time, is not repeated: the anchors' faults and the inflation of the
    radius remain those of `calibration`.
    """
    points, links = select_points(calibration.reference_points, kept), calibration.select_training_links()
    links = links[np.isin(links.tx, kept) & np.isin(links.rx, kept)]
    links = replace(links, tx=np.searchsorted(kept, links.tx), rx=np.searchsorted(kept, links.rx))
    audited_statuses = [calibration.anchor_statuses[index] for index in kept[: points.anchor_count]]
    excluded = np.flatnonzero([not status.trusted for status in audited_statuses])

    data = TrainingData.from_links(points, links)
    fit = PropagationModelFit(data, excluded)
    healthy_links = links[~(np.isin(links.tx, excluded) | np.isin(links.rx, excluded))]
    regressions, statuses = fit_range_regressions(points, healthy_links, max_anchors)
    return replace(
        calibration,
        reference_points=points,
        training_links=links,
        range_regressions=regressions,
        propagation_model=apply_survey(fit.model, data),
        position_prior=fit_position_prior(points, fit.detected_pairs, area),
        anchor_statuses=tuple(
            status if audited.trusted else audited for status, audited in zip(statuses, audited_statuses, strict=True)
        ),
        accuracy=replace(
            calibration.accuracy, leave_one_out_errors_m=calibration.accuracy.leave_one_out_errors_m[kept]
        ),
    )
