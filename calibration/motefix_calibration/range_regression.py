"""Per-anchor ordinary least squares of log distance on RSSI, and anchor selection by goodness of fit.

    log10(distance_m) = intercept + slope * rssi_dbm + error

Distance is the dependent variable, as in Vanheel et al., "A linear regression based cost function for WSN
localization".
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from motefix_calibration.anchor_status import AnchorStatus
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import ReferencePoints, compute_distances
from motefix_calibration.link_statistics import LinkStatistics

MIN_REGRESSION_LINKS = 4
"""The smallest sample that is regressed: it leaves two degrees of freedom."""


@dataclass(frozen=True)
class SelectionParameters:
    """Deliberately lax: on measured sites, rejecting more than the plainly broken anchors raises the error."""

    min_standard_error: float = 0.03
    """In decades. The lower bound keeps a chance perfect fit from dominating the cost function."""
    max_standard_error: float = 0.6
    min_r_squared: float = 0.02
    min_links_to_reject: int = 8
    """With fewer links a poor fit may be chance, and the pooled regression is used instead."""


PARAMETERS = SelectionParameters()


class RangeRegression(NamedTuple):
    """The coefficients and goodness of fit of one regression."""

    slope: float
    """Decades per dB."""
    intercept: float
    standard_error: float
    """Of the residuals, in decades."""
    degrees_of_freedom: float
    r_squared: float


PRIOR_REGRESSION = RangeRegression(
    slope=-1 / 27, intercept=-45 / 27, standard_error=0.3, degrees_of_freedom=4, r_squared=np.nan
)
"""A CC2420 transmitting at 0 dBm indoors: -45 dBm at 1 m, path-loss exponent 2.7, accurate to a factor of two."""


@dataclass(frozen=True)
class RangeRegressions:
    """The `RangeRegression` that each anchor uses, in columns of shape (anchor_count,)."""

    slope: FloatArray
    intercept: FloatArray
    standard_error: FloatArray
    degrees_of_freedom: FloatArray
    r_squared: FloatArray
    """Of the anchor's own regression; NaN where it uses the pooled one or the prior."""
    link_count: IntArray
    """The number of reference points to which the anchor has a link."""

    def predict_log_ranges(self, rssi_dbm: FloatArray) -> FloatArray:
        """Return log10 of the range in metres for readings of shape (..., anchor_count)."""
        return rssi_dbm * self.slope + self.intercept


def extract_regression_samples(points: ReferencePoints, links: LinkStatistics) -> tuple[FloatArray, FloatArray]:
    """Return each link's RSSI in dBm (NaN if undetected) and log10 distance, both (anchor_count, point_count)."""
    rssi_dbm = links.to_reciprocal_matrix(range(points.anchor_count), range(points.point_count))
    return rssi_dbm, np.log10(compute_distances(points.anchor_xyz, points.xyz))


def fit_range_regressions(
    points: ReferencePoints, links: LinkStatistics, max_anchors: int | None = None
) -> tuple[RangeRegressions, tuple[AnchorStatus, ...]]:
    """Regress each anchor's links and assess the fit. `max_anchors` rejects all but that many, ranked by R²."""
    rssi_dbm, log_distance = extract_regression_samples(points, links)
    detected = np.isfinite(rssi_dbm)
    link_count = detected.sum(axis=1)
    unique_pairs = np.triu(detected, 1)
    pooled = _fit_least_squares(rssi_dbm[unique_pairs], log_distance[unique_pairs])
    regressions, statuses = [], []
    for anchor, columns in enumerate(detected):
        own = _fit_least_squares(rssi_dbm[anchor, columns], log_distance[anchor, columns])
        regression, status = _select_regression(own, int(link_count[anchor]), pooled)
        regressions.append(regression)
        statuses.append(status)
    slope, intercept, standard_error, degrees_of_freedom, r_squared = np.array(regressions, float).T
    if max_anchors is not None:
        for anchor in _rank_usable_anchors(statuses, r_squared)[max_anchors:]:
            reason = f"not among the best {max_anchors} by R²"
            statuses[anchor] = replace(statuses[anchor], regression_verdict="rejected", regression_reason=reason)
    columns = RangeRegressions(slope, intercept, standard_error, degrees_of_freedom, r_squared, link_count)
    return columns, tuple(statuses)


def _rank_usable_anchors(statuses: list[AnchorStatus], r_squared: FloatArray) -> list[int]:
    """Sort the anchors that are not rejected: those with their own regression first, then by descending R²."""
    usable = [anchor for anchor, status in enumerate(statuses) if status.is_used_by("range_regression")]
    return sorted(usable, key=lambda anchor: (statuses[anchor].verdict != "good", -np.nan_to_num(r_squared[anchor])))


def _fit_least_squares(rssi_dbm: FloatArray, log_distance: FloatArray) -> RangeRegression | None:
    """Fit one line by ordinary least squares. Return None with too few links, or if all have the same length."""
    if len(rssi_dbm) < MIN_REGRESSION_LINKS or np.ptp(log_distance) < PARAMETERS.min_standard_error:
        return None
    x, y = rssi_dbm - rssi_dbm.mean(), log_distance - log_distance.mean()
    slope = float(x @ y / (x @ x)) if np.ptp(rssi_dbm) > 1e-6 else 0.0
    residual_sum_of_squares, degrees_of_freedom = float(np.sum((y - slope * x) ** 2)), len(x) - 2
    return RangeRegression(
        slope=slope,
        intercept=float(log_distance.mean() - slope * rssi_dbm.mean()),
        standard_error=max((residual_sum_of_squares / degrees_of_freedom) ** 0.5, PARAMETERS.min_standard_error),
        degrees_of_freedom=degrees_of_freedom,
        r_squared=1 - residual_sum_of_squares / float(y @ y),
    )


def _describe_defect(regression: RangeRegression) -> str:
    """Return the reason why a regression is unusable, or an empty string if it is usable."""
    if regression.slope >= 0:
        return "RSSI does not fall with distance"
    if regression.r_squared < PARAMETERS.min_r_squared:
        return f"RSSI is nearly uncorrelated with distance (R² {regression.r_squared:.2f})"
    if regression.standard_error > PARAMETERS.max_standard_error:
        return f"the range error is a factor of {10**regression.standard_error:.1f}"
    return ""


def _select_regression(
    own: RangeRegression | None, link_count: int, pooled: RangeRegression | None
) -> tuple[RangeRegression, AnchorStatus]:
    """Choose between an anchor's own regression, the site's pooled one and the prior, or reject the anchor."""
    defect = _describe_defect(own) if own else "too few links of different lengths"
    if own and not defect:
        return own, AnchorStatus("good")
    if pooled and _describe_defect(pooled):
        pooled = None
    if own and link_count >= PARAMETERS.min_links_to_reject:
        return (pooled or PRIOR_REGRESSION)._replace(r_squared=own.r_squared), AnchorStatus("rejected", defect)
    if pooled:
        return pooled._replace(r_squared=np.nan), AnchorStatus("pooled", f"{defect}; using the pooled regression")
    return PRIOR_REGRESSION, AnchorStatus("prior", f"{defect}, and no pooled regression; using the CC2420 prior")
