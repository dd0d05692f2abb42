"""Per-anchor range regressions, anchor selection, and the aggregation of link statistics."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import linregress

from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.range_regression import PRIOR_REGRESSION, fit_range_regressions

ANCHOR_COUNT = 12


@pytest.fixture
def network():
    rng = np.random.default_rng(0)
    xyz = rng.uniform(0, 30, (ANCHOR_COUNT, 3))
    distance_m = cdist(xyz, xyz) + np.eye(ANCHOR_COUNT)
    noise = np.triu(rng.normal(0, 2, distance_m.shape), 1)
    points = ReferencePoints(tuple(map(str, range(ANCHOR_COUNT))), xyz, np.zeros(ANCHOR_COUNT, int), ANCHOR_COUNT)
    return points, distance_m, np.where(np.eye(ANCHOR_COUNT), np.nan, -40 - 25 * np.log10(distance_m) + noise + noise.T)


def build_links(rssi_dbm):
    tx, rx = np.nonzero(np.isfinite(rssi_dbm))
    return LinkStatistics.from_readings(tx, rx, rssi_dbm[tx, rx])


def test_regression_matches_scipy(network):
    points, distance_m, rssi_dbm = network
    regressions, statuses = fit_range_regressions(points, build_links(rssi_dbm))
    reference = linregress(rssi_dbm[0, 1:], np.log10(distance_m[0, 1:]))
    assert {status.verdict for status in statuses} == {"good"}
    actual = regressions.slope[0], regressions.intercept[0], regressions.r_squared[0], regressions.degrees_of_freedom[0]
    assert actual == pytest.approx((reference.slope, reference.intercept, reference.rvalue**2, ANCHOR_COUNT - 3))


@pytest.mark.parametrize("fault", ["stuck", "reversed"])
def test_broken_anchor_is_rejected_with_reason(network, fault):
    points, _, rssi_dbm = network
    rssi_dbm[3] = rssi_dbm[:, 3] = rssi_dbm[3] * 0 - 60 if fault == "stuck" else -140 - rssi_dbm[3]
    _, statuses = fit_range_regressions(points, build_links(rssi_dbm))
    assert (statuses[3].verdict, statuses[3].reason) == ("rejected", "RSSI does not fall with distance")


def test_anchor_with_few_links_uses_pooled_regression(network):
    points, _, rssi_dbm = network
    rssi_dbm[5, 2:] = rssi_dbm[2:, 5] = np.nan
    regressions, statuses = fit_range_regressions(points, build_links(rssi_dbm))
    assert (statuses[5].verdict, regressions.link_count[5]) == ("pooled", 2)
    assert -0.1 / regressions.slope[5] == pytest.approx(2.5, rel=0.3)


def test_site_without_links_uses_prior(network):
    regressions, statuses = fit_range_regressions(network[0], LinkStatistics.empty())
    assert {status.verdict for status in statuses} == {"prior"}
    assert 10 ** regressions.predict_log_ranges(np.full(ANCHOR_COUNT, -72.0)) == pytest.approx(10)
    assert regressions.standard_error[0] == PRIOR_REGRESSION.standard_error


def test_max_anchors_keeps_highest_r_squared(network):
    regressions, statuses = fit_range_regressions(network[0], build_links(network[2]), max_anchors=4)
    assert set(np.flatnonzero([status.is_used_by("range_regression") for status in statuses])) == set(
        np.argsort(-regressions.r_squared)[:4]
    )


def test_aggregation_is_associative():
    rng = np.random.default_rng(0)
    links = LinkStatistics.from_readings(rng.integers(0, 3, 500), rng.integers(0, 3, 500), rng.normal(-70, 5, 500))
    merged = LinkStatistics.concatenate([links[:123].aggregate(), links[123:].aggregate()]).aggregate()
    first = links.rssi_dbm[(links.tx == 0) & (links.rx == 0)]
    assert (merged.rssi_dbm[0], merged.variance[0], merged.count[0]) == pytest.approx(
        (first.mean(), first.var(), len(first))
    )
