"""The solvers that work from regression ranges."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import t as student

from motefix.solvers import build_solver
from motefix.solvers.base import SolverConfig, TagMeasurements
from motefix_calibration.calibration import fit_calibration
from motefix_calibration.geometry import MIN_DISTANCE_M, ReferencePoints, SearchArea
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.range_regression import fit_range_regressions

# Functions of the distance d, the estimated range e, and the regressions.
PAPER_COSTS = {
    "lirecoful": lambda d, e, fit: -student.logpdf(np.log10(d / e) / fit.standard_error, fit.degrees_of_freedom),
    "mmse": lambda d, e, _: (d - e) ** 2,
    "rle": lambda d, e, _: np.log(e**2 / d**2) ** 2,
    "rbrle": lambda d, e, _: np.log(e**2 / (1.2**2 * d**2)) ** 2,
}


def create_measurements(rssi_dbm, height_m=1.0):
    tag_count, anchor_count = rssi_dbm.shape
    tag, anchor = np.nonzero(np.isfinite(rssi_dbm))
    links = LinkStatistics.from_readings(tag + anchor_count, anchor, rssi_dbm[tag, anchor])
    return TagMeasurements(links, np.ones(anchor_count, bool), np.full(tag_count, height_m))


def simulate_rssi(sender_xyz, anchor_xyz, rng, noise_db):
    distances = np.maximum(cdist(sender_xyz, anchor_xyz), MIN_DISTANCE_M)
    return -40 - 25 * np.log10(distances) + rng.normal(0, noise_db, distances.shape)


def create_config(anchor_xyz, area, rng, noise_db):
    """Fit only the range regressions, which is faster than a whole calibration."""
    count = len(anchor_xyz)
    points = ReferencePoints(tuple(map(str, range(count))), anchor_xyz, np.zeros(count, int), count)
    tx, rx = np.nonzero(~np.eye(count, dtype=bool))
    links = LinkStatistics.from_readings(tx, rx, simulate_rssi(anchor_xyz, anchor_xyz, rng, noise_db)[tx, rx])
    regressions, statuses = fit_range_regressions(points, links)
    prior = fit_calibration(points, LinkStatistics.empty(), area)
    return SolverConfig(replace(prior, range_regressions=regressions, anchor_statuses=statuses), area)


def compute_paper_cost(name, config, rssi_dbm, points):
    regressions = config.calibration.range_regressions
    ranges = 10 ** (rssi_dbm * regressions.slope + regressions.intercept)
    used = np.isfinite(ranges) & config.calibration.select_anchors("range_regression")
    distances = np.maximum(cdist(points, config.calibration.reference_points.xyz), MIN_DISTANCE_M)
    return PAPER_COSTS[name](distances, ranges, regressions)[:, used].sum(axis=1)


@pytest.mark.parametrize("name", PAPER_COSTS)
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), anchor_count=st.integers(1, 30), width=st.floats(0.1, 60), depth=st.floats(0.1, 20))
def test_branch_and_bound_finds_the_exhaustive_minimum(name, seed, anchor_count, width, depth):
    rng, area = np.random.default_rng(seed), SearchArea((0, 0, width, depth))
    anchor_xyz = rng.uniform(0, (width, depth, 3), (anchor_count, 3))
    config = create_config(anchor_xyz, area, rng, noise_db=rng.uniform(0, 8))
    rssi_dbm = simulate_rssi(rng.uniform(-3, (width + 3, depth + 3, 2), (3, 3)), anchor_xyz, rng, 7)
    rssi_dbm[rng.random(rssi_dbm.shape) < 0.3] = np.nan
    grid = np.stack(np.meshgrid(*area.compute_axes(0.25, 250_000), [1.0]), axis=-1).reshape(-1, 3)

    solver = build_solver(name, config)
    together = solver.locate(create_measurements(rssi_dbm)).xy
    alone = [solver.locate(create_measurements(row[None])).xy[0] for row in rssi_dbm]
    for row, xy in zip([*rssi_dbm, *rssi_dbm], [*together, *alone], strict=True):
        if np.isnan(row).all():
            assert np.isnan(xy).all()
        else:
            expected = compute_paper_cost(name, config, row, grid).min()
            assert compute_paper_cost(name, config, row, [[*xy, 1.0]])[0] == pytest.approx(expected, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", ["lirecoful", "rle", "mmse"])
def test_refinement_reaches_the_truth_between_grid_points(name):
    rng = np.random.default_rng(0)
    anchor_xyz, truth = rng.uniform(0, (20, 10, 3), (9, 3)), rng.uniform((1, 1, 1), (19, 9, 1), (20, 3))
    config = replace(create_config(anchor_xyz, SearchArea((0, 0, 20, 10)), rng, noise_db=0), grid_step_m=0.5)
    measurements = create_measurements(simulate_rssi(truth, anchor_xyz, rng, 0))
    coarse, fine = (build_solver(name, replace(config, refine=each)).locate(measurements).xy for each in (False, True))
    assert np.abs(coarse - truth[:, :2]).max() > 0.15
    assert np.abs(fine - truth[:, :2]).max() < 0.02


@pytest.mark.parametrize("name", [*PAPER_COSTS, "centroid"])
@pytest.mark.parametrize("layout", ["line", "one", "two", "spread"])
def test_radius_covers_the_error_in_any_layout(name, layout):
    rng = np.random.default_rng(1)
    anchor_xyz = rng.uniform((0, 0, 1), (30, 16, 1), (10, 3))
    if layout == "line":
        anchor_xyz[:, 1] = 8
    truth = rng.uniform((0, 0, 1), (30, 16, 1), (300, 3))
    rssi_dbm = simulate_rssi(truth, anchor_xyz, rng, 4)
    rssi_dbm[:, {"one": 1, "two": 2}.get(layout, 10) :] = np.nan
    solver = build_solver(name, create_config(anchor_xyz, SearchArea((0, 0, 30, 16)), rng, 4))
    estimates = solver.locate(create_measurements(rssi_dbm))
    assert np.mean(np.linalg.norm(estimates.xy - truth[:, :2], axis=1) <= estimates.radius95) > 0.9


@pytest.mark.parametrize("name", [*PAPER_COSTS, "centroid"])
def test_poor_fit_is_set_only_for_ranges_that_fit_no_position(name):
    rng = np.random.default_rng(3)
    anchor_xyz = rng.uniform((0, 0, 1), (30, 16, 1), (10, 3))
    rssi_dbm = simulate_rssi(rng.uniform((0, 0, 1), (30, 16, 1), (10, 3)), anchor_xyz, rng, 2)
    rssi_dbm[0] = -40  # 1 m from every anchor
    solver = build_solver(name, create_config(anchor_xyz, SearchArea((0, 0, 30, 16)), rng, 2))
    assert np.flatnonzero(solver.locate(create_measurements(rssi_dbm)).poor_fit).tolist() == [0]


def test_configured_tag_height_is_used():
    rng = np.random.default_rng(2)
    anchor_xyz, truth = rng.uniform((0, 0, 0), (8, 8, 1), (8, 3)), np.array([[2.0, 5.0, 4.0]])
    config = replace(create_config(anchor_xyz, SearchArea((0, 0, 8, 8)), rng, 0), tag_heights_m=(4.0,))
    measurements = create_measurements(simulate_rssi(truth, anchor_xyz, rng, 0), height_m=4.0)
    assert build_solver("lirecoful", config).locate(measurements).xy == pytest.approx(truth[:, :2], abs=0.01)


def test_grid_of_a_large_area_is_coarsened():
    x, y = SearchArea((0, 0, 1e6, 1e6)).compute_axes(0.25, 250_000)
    assert 200_000 < len(x) * len(y) < 260_000
    x, y = SearchArea((0, 0, 1e7, 0.01)).compute_axes(0.25, 250_000)
    assert len(x) * len(y) < 260_000
