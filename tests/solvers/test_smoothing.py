"""`Solver.smooth` beside `Solver.track`, on simulated sites."""

from dataclasses import replace
from functools import cache
from itertools import count, islice

import numpy as np
import pytest

from motefix.solvers import build_solver
from motefix.solvers.base import TrackingStep
from motefix.solvers.smoothing import LAG_S
from motefix.solvers.track_table import TrackTable
from support.tracking import STATIONARY, WALKING, TrackingRun, build_simulated_solver

KEYS = [str(index) for index in range(30)]


def record_steps(run, tick_count, start=0):
    """Return the steps of `run`, and the true positions (tick_count, tag_count, 2)."""
    steps, truth = [], []
    for tick in range(tick_count):
        steps.append(TrackingStep(start + tick, KEYS, run.measure_tags(), np.ones(len(KEYS))))
        truth.append(run.network.truth().xyz[:, :2])
    return steps, np.array(truth)


@cache
def record_walks():
    return record_steps(TrackingRun(WALKING), 70)


def track_steps(solver, steps):
    tracks = TrackTable()
    for step in steps:
        estimates, tracks = tracks.advance(solver, step.keys, step.measurements, step.elapsed_s)
        yield estimates


def compute_errors(estimates, truth):
    return np.linalg.norm([each.xy for each in estimates] - truth, axis=2)


@pytest.mark.parametrize(("name", "max_error_ratio"), [("radiomap", 0.97), ("lirecoful", 0.97)])
def test_smoothing_lowers_the_error_and_radius_covers_it(name, max_error_ratio):
    (steps, truth), solver = record_walks(), build_solver(name, build_simulated_solver(WALKING).config)
    smoothed = list(solver.smooth(steps))
    errors = compute_errors(smoothed, truth)
    assert errors.mean() < max_error_ratio * compute_errors(track_steps(solver, steps), truth).mean()
    assert np.mean(errors <= [each.radius95 for each in smoothed]) > 0.88


@pytest.mark.parametrize("name", ["radiomap", "centroid"])
def test_look_ahead_is_bounded(name):
    (steps, _), solver = record_walks(), build_solver(name, build_simulated_solver(WALKING).config)
    ticks = count()
    endless_steps = (replace(steps[tick % len(steps)], t=tick) for tick in ticks)
    assert len(list(islice(solver.smooth(endless_steps), 40))) == 40
    assert 40 + LAG_S <= next(ticks) <= 41 + 2 * LAG_S


def test_smoothing_does_not_blur_a_jump_or_a_change_of_floor():
    run = TrackingRun(replace(STATIONARY, floors=2, anchors=40))
    before, truth_before = record_steps(run, 8)
    first_floor = run.network.truth().floor
    for tag, (x, y) in enumerate(truth_before[-1]):
        run.network.move(tag, (x + 15) % 30, y, 1 - first_floor[tag])
    after, truth_after = record_steps(run, 8, start=8)
    smoothed = list(run.solver.smooth(before + after))
    errors = compute_errors(smoothed, np.concatenate([truth_before, truth_after])).mean(axis=1)
    assert errors[7] < 1.2 * errors[3]
    assert errors[9] < 1.3 * errors[-1]
    assert np.mean(smoothed[7].floor == first_floor) >= 0.95
    assert np.mean(smoothed[8].floor == 1 - first_floor) >= 0.9


@pytest.mark.parametrize("name", ["radiomap", "centroid"])
def test_ended_tracks_are_smoothed_separately(name):
    (steps, _), solver = record_walks(), build_solver(name, build_simulated_solver(WALKING).config)
    first, second = steps[:5], [replace(steps[40], t=5, ended_keys=KEYS), replace(steps[41], t=6)]
    actual = [each.xy for each in solver.smooth(first + second)]
    assert np.array_equal(actual, [each.xy for part in (first, second) for each in solver.smooth(part)])
