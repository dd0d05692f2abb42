"""A LiReCoFuL fix on the paper's 26,000-point grid, beside what a user would write or install instead (simulated)."""

import contextlib
import io
from dataclasses import replace
from functools import partial

import localization
import numpy as np
from scipy.optimize import least_squares, minimize
from scipy.spatial.distance import cdist
from scipy.stats import t as student
from timing import Row, measure_alternately, measure_cpu_time, run_benchmarks

from motefix.solvers.base import SolverConfig, TagMeasurements
from motefix.solvers.ranging import LirecofulSolver
from motefix_calibration.calibration import fit_calibration
from motefix_calibration.geometry import ReferencePoints, SearchArea
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.range_regression import fit_range_regressions

WIDTH_M, DEPTH_M = 90.0, 17.75
TAG_COUNT, PEER_TAG_COUNT = 200, 20


def create_scene(anchor_count, rng):
    """Return a solver configuration with fitted regressions, and RSSI of shape (TAG_COUNT, anchor_count)."""
    anchor_xyz = rng.uniform((0, 0, 1), (WIDTH_M, DEPTH_M, 1), (anchor_count, 3))

    def simulate_rssi(sender_xyz):
        distances = np.maximum(cdist(sender_xyz, anchor_xyz), 0.3)
        return -45 - 27 * np.log10(distances) + rng.normal(0, 5, distances.shape)

    area, ids = SearchArea((0, 0, WIDTH_M, DEPTH_M)), tuple(map(str, range(anchor_count)))
    points = ReferencePoints(ids, anchor_xyz, np.zeros(anchor_count, int), anchor_count)
    tx, rx = np.nonzero(~np.eye(anchor_count, dtype=bool))
    links = LinkStatistics.from_readings(tx, rx, simulate_rssi(anchor_xyz)[tx, rx])
    regressions, statuses = fit_range_regressions(points, links)
    prior = fit_calibration(points, LinkStatistics.empty(), area)
    config = SolverConfig(replace(prior, range_regressions=regressions, anchor_statuses=statuses), area)
    return config, simulate_rssi(rng.uniform((0, 0, 1), (WIDTH_M, DEPTH_M, 1), (TAG_COUNT, 3)))


def create_peer_solvers(anchor_xy):
    """Return multilateration functions of one tag's ranges in metres, by name."""

    def compute_residuals(xy, ranges):
        return np.hypot(*(anchor_xy - xy).T) - ranges

    def solve_nelder_mead(ranges):
        start = anchor_xy[ranges.argmin()]
        minimize(lambda xy: np.sum(compute_residuals(xy, ranges) ** 2), start, method="Nelder-Mead")

    def solve_least_squares(ranges):
        least_squares(compute_residuals, anchor_xy[ranges.argmin()], args=(ranges,))

    def solve_with_package(ranges):
        project = localization.Project(mode="2D", solver="LSE")
        target, _ = project.add_target()
        for name, (xy, range_m) in enumerate(zip(anchor_xy, ranges, strict=True)):
            project.add_anchor(name, tuple(xy))
            target.add_measure(name, range_m)
        with contextlib.redirect_stdout(io.StringIO()):
            project.solve()

    return {"Nelder-Mead": solve_nelder_mead, "least_squares": solve_least_squares, "Localization": solve_with_package}


def time_plain_grid_search(config, log_ranges):
    """Return the CPU time of one fix by evaluating the product of densities at every grid point."""
    regressions, anchor_xy = config.calibration.range_regressions, config.calibration.reference_points.xyz[:, :2]
    grid = np.stack(np.meshgrid(*config.area.compute_axes(0.25, 10**6)), axis=-1).reshape(-1, 2)
    log_distances = np.log10(np.maximum(cdist(grid, anchor_xy), 0.3))

    def search_grid():
        residuals = (log_distances - log_ranges) / regressions.standard_error
        return student.pdf(residuals, regressions.degrees_of_freedom).prod(axis=1).argmax()

    return measure_cpu_time(search_grid)


def locate_tags(solver, rssi_dbm):
    """Return the position and radius of each row of `rssi_dbm` (tag_count, anchor_count)."""
    tag_count, anchor_count = rssi_dbm.shape
    tag, anchor = np.nonzero(np.isfinite(rssi_dbm))
    links = LinkStatistics.from_readings(tag + anchor_count, anchor, rssi_dbm.ravel())
    return solver.locate(TagMeasurements(links, np.ones(anchor_count, bool), np.ones(tag_count)))


def compare_with_fastest_peer(path, process_tags, config, rssi_dbm):
    """Return the row of `process_tags`, a function that handles all TAG_COUNT rows of `rssi_dbm`."""
    ranges = 10 ** config.calibration.range_regressions.predict_log_ranges(rssi_dbm[:PEER_TAG_COUNT])
    peers = create_peer_solvers(config.calibration.reference_points.xyz[:, :2])

    def time_peer(solve):
        return measure_cpu_time(lambda: list(map(solve, ranges)), 1) / len(ranges)

    peer_timers = (partial(time_peer, solve) for solve in peers.values())
    seconds, *peer_seconds = measure_alternately(partial(measure_cpu_time, process_tags, 1), *peer_timers, rounds=7)
    least_seconds, fastest_peer = min(zip(peer_seconds, peers, strict=True))
    return Row(f"LiReCoFuL fix, {rssi_dbm.shape[1]} anchors, {path}", seconds / TAG_COUNT, fastest_peer, least_seconds)


def compare_single_fix(anchor_count, rng):
    """Return the row of one call for each tag, with the radius."""
    config, rssi_dbm = create_scene(anchor_count, rng)
    solver = LirecofulSolver(config)
    return compare_with_fastest_peer(
        "alone", lambda: [locate_tags(solver, row[None]) for row in rssi_dbm], config, rssi_dbm
    )


def compare_with_peers(anchor_count, rng):
    config, rssi_dbm = create_scene(anchor_count, rng)
    solver, log_ranges = LirecofulSolver(config), config.calibration.range_regressions.predict_log_ranges(rssi_dbm)
    plain_seconds = time_plain_grid_search(config, log_ranges[0])
    # "Search only" goes from ranges to a point, as the peers do.
    find_minima, targets = solver._searches[0].find_minima, solver._compute_targets(log_ranges)
    variants = {
        f"in a tick of {TAG_COUNT}": lambda: locate_tags(solver, rssi_dbm),
        "alone, search only": lambda: [find_minima(row[None]) for row in targets],
    }
    for variant, function in variants.items():
        row = compare_with_fastest_peer(variant, function, config, rssi_dbm)
        yield row
        yield row._replace(peer="scipy.stats.t.pdf", peer_seconds=plain_seconds)


def generate_rows(rng):
    for anchor_count in (10, 50):
        yield from compare_with_peers(anchor_count, rng)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
