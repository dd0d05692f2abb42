"""Detect a survey whose readings were not taken at its stated positions, as when its times or ids are wrong."""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.geometry import compute_distances
from motefix_calibration.propagation.training_data import TrainingData


@dataclass(frozen=True)
class SurveyFaultParameters:
    """Slopes are in dB per decade of distance. Measured sites have -7 to -57."""

    min_points: int = 4
    centring_iterations: int = 10
    max_plausible_slope_db: float = -3.0
    typical_slope_db: float = -15.0
    z_threshold: float = 2.5


PARAMETERS = SurveyFaultParameters()


def detect_survey_fault(data: TrainingData) -> str | None:
    """Return why the survey is unusable, or None if it is usable or too small to test.

    The test regresses RSSI on log distance, with a fixed effect for each anchor and each survey point. It rejects a
    slope that is both indistinguishable from 0 and significantly shallower than a typical one.
    """
    points = data.reference_points
    rssi_dbm = data.rssi_dbm[:, points.anchor_count :]
    anchor, point = np.nonzero(np.isfinite(rssi_dbm))
    point_count = len(np.unique(point))
    degrees_of_freedom = len(point) - point_count - len(np.unique(anchor))
    if point_count < PARAMETERS.min_points or degrees_of_freedom < 1:
        return None
    log_distance = np.log10(compute_distances(points.anchor_xyz, points.xyz[points.anchor_count :]))
    x, y = log_distance[anchor, point], rssi_dbm[anchor, point]
    for group in (anchor, point) * PARAMETERS.centring_iterations:
        x, y = (values - np.bincount(group, values)[group] / np.bincount(group)[group] for values in (x, y))
    leverage = float(x @ x) + 1e-9
    slope = float(x @ y) / leverage
    margin = PARAMETERS.z_threshold * float(np.sum((y - slope * x) ** 2) / degrees_of_freedom / leverage) ** 0.5
    if slope < min(-margin, PARAMETERS.max_plausible_slope_db) or slope - margin < PARAMETERS.typical_slope_db:
        return None
    return (
        f"the survey is not used: its RSSI does not fall with distance ({slope:+.0f} dB per decade over {point_count} "
        "points); check its positions, ids and times"
    )
