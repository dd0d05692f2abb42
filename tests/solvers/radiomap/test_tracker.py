"""The radio map's tracker, on simulated sites."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from motefix.engine.fitting import fit_calibration
from motefix.messages import Fix
from motefix.offline.batch import aggregate_readings
from motefix.offline.replay import Replay
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.site.loader import load_site
from motefix.solvers.base import TagMeasurements
from motefix.solvers.radiomap import RadioMapSolver
from motefix_calibration.link_statistics import LinkStatistics
from support.tracking import STATIONARY, WALKING, TrackingRun, build_simulated_solver


def test_tracking_beats_independent_fixes_and_radius_covers_error():
    scenario = replace(WALKING, beacons=1)
    errors, radii, _ = TrackingRun(scenario).run_ticks(40)
    assert errors.mean() < 0.95 * TrackingRun(scenario).run_ticks(40, reset_state=True).errors.mean()
    assert 0.88 < np.mean(errors <= radii) < 0.995


@pytest.mark.parametrize("channels", [(26,), (11, 16, 21, 26)])
def test_stationary_tag_converges_without_shrinking_its_radius(channels):
    run = TrackingRun(replace(STATIONARY, channels=channels))
    run.run_ticks(100)
    earlier_xy = run.estimates.xy
    errors, radii, _ = run.run_ticks(10)
    assert np.median(np.linalg.norm(run.estimates.xy - earlier_xy, axis=1)) < 0.15
    assert np.mean(errors <= radii) >= 0.85
    located = run.solver.locate(run.measure_tags(20))
    assert errors[-1].mean() < 1.15 * run.compute_errors(located).mean()
    assert np.median(run.estimates.radius95 / located.radius95) == pytest.approx(1, abs=0.3)


def test_tag_that_never_moved_has_the_radius_of_its_averaged_readings():
    run = TrackingRun(STATIONARY)
    run.run_ticks(30)
    restarted = run.solver.create_state(len(run.state))
    single, _ = run.solver.track(run.measure_tags(30), np.zeros(len(run.state)), restarted)
    assert np.median(run.estimates.radius95 / single.radius95) == pytest.approx(1, abs=0.04)


def test_tracking_builds_no_window_after_precompute_tables(monkeypatch):
    run = TrackingRun(replace(STATIONARY, anchors=45))
    solver = RadioMapSolver(run.solver.config)
    solver.precompute_tables()
    measurements = run.measure_tags(1)
    arguments = measurements, np.zeros(measurements.tag_count), solver.create_state(measurements.tag_count)
    expected, _ = RadioMapSolver(run.solver.config).track(*arguments)
    monkeypatch.delattr("motefix.solvers.radiomap.windows.SearchWindow")
    np.testing.assert_array_equal(solver.track(*arguments)[0].xy, expected.xy)


def test_stop_of_a_hopping_tag_uses_the_whole_hop_cycle():
    channels = tuple(range(11, 23))
    run = TrackingRun(replace(STATIONARY, channels=channels, beacons=1))
    run.run_ticks(len(channels) + 3)
    stopped = run.state.stationarity.is_stationary
    assert stopped.mean() > 0.8
    assert np.median(run.state.stationarity.duration_s[stopped]) >= len(channels)
    assert np.median((run.state.stationarity.averages.packet_count[stopped] > 0).any(axis=2).sum(axis=1)) >= len(
        channels
    )


@pytest.mark.parametrize("interval_s", [0.25, 5.0])
def test_error_is_similar_at_other_intervals(interval_s):
    errors, radii, _ = TrackingRun(WALKING).run_ticks(round(30 / interval_s), interval_s)
    assert np.nanmean(errors) < (1.1 if interval_s < 1 else 1.7) * TrackingRun(WALKING).run_ticks(30).errors.mean()
    assert np.mean(errors <= radii) > 0.85


def test_position_jump_is_followed_within_two_ticks():
    run = TrackingRun(replace(STATIONARY, width=60, depth=30, anchors=50))
    run.run_ticks(10)
    for tag, (x, y, _) in enumerate(run.network.truth().xyz):
        run.network.move(tag, (x + 30) % 60, y)
    assert run.run_ticks(2).errors[-1].mean() < 3


def test_stationary_tag_is_followed_when_it_starts_moving():
    run = TrackingRun(STATIONARY)
    run.run_ticks(60)
    for tag, (x, y, _) in enumerate(run.network.truth().xyz):
        run.network.move(tag, x + (6 if x < 15 else -6), y, seconds=6)
    assert run.run_ticks(6).errors[-1].mean() < 2.2


def test_gain_step_of_moving_tag_is_learned():
    run = TrackingRun(WALKING)
    run.run_ticks(15)
    run.network.channel_model.gain_db[run.network.tag_indices] -= 8
    constant_gain_errors = TrackingRun(WALKING, gain_db=-8).run_ticks(45).errors
    assert run.run_ticks(30).errors[15:].mean() < 1.15 * constant_gain_errors[30:].mean()


@pytest.mark.parametrize("gain_db", [-10, 12])
def test_gain_offset_of_stationary_tag_adds_little_error(gain_db):
    errors, radii, _ = TrackingRun(STATIONARY, gain_db).run_ticks(20)
    assert errors[-1].mean() < 1.35 * TrackingRun(STATIONARY).run_ticks(20).errors[-1].mean()
    assert np.mean(errors[-1] <= radii[-1]) >= 0.85


def test_packet_loss_is_not_a_missed_detection():
    errors, radii, _ = TrackingRun(STATIONARY, packet_loss=0.97).run_ticks(90)
    assert np.nanmean(errors[-10:]) < 1.3 * TrackingRun(STATIONARY).run_ticks(10).errors[-1].mean()
    assert np.mean(errors[-10:] <= radii[-10:]) > 0.8


def test_links_between_tags_lower_the_error_in_a_replay(tmp_path):
    network = Network(Scenario(anchors=10, tags=30, walking=0.2, cooperative=True))
    config = load_site(write_site(network, tmp_path)).engine_config
    calibration = fit_calibration(config, aggregate_readings(config, [network.run(16)]).reference_links)
    readings, truth = network.run(10), network.truth()

    def compute_mean_error(readings):
        *_, last_tick = Replay(config, calibration).run([readings])
        xy = {fix.id: (fix.x, fix.y) for fix in last_tick.messages if isinstance(fix, Fix)}
        return np.linalg.norm([xy[tag_id] for tag_id in truth.ids] - truth.xyz[:, :2], axis=1).mean()

    anchor_readings = readings[np.minimum(readings.tx, readings.rx) < 10]
    assert compute_mean_error(readings) < 0.96 * compute_mean_error(anchor_readings)


def test_offline_anchor_is_not_a_missed_detection():
    run = TrackingRun(STATIONARY)
    run.network.on[:8] = run.live_anchors[:8] = False
    errors, radii, _ = run.run_ticks(8)
    assert errors[-1].mean() < 3.2
    assert np.mean(errors[-1] <= radii[-1]) >= 0.85


def test_floor_is_estimated_and_follows_a_change():
    run = TrackingRun(replace(STATIONARY, floors=2, anchors=40))
    truth = run.network.truth()
    assert np.mean(run.run_ticks(10).floors == truth.floor) >= 0.98
    for tag, (x, y, _) in enumerate(truth.xyz):
        run.network.move(tag, x, y, 1 - truth.floor[tag])
    assert np.mean(run.run_ticks(8).floors[3:] == 1 - truth.floor) >= 0.95


def test_state_is_valid_under_another_calibration_and_grid():
    unchanged, switched = TrackingRun(WALKING), TrackingRun(WALKING)
    unchanged.run_ticks(10)
    switched.run_ticks(10)
    switched.solver = pickle.loads(pickle.dumps(build_simulated_solver(WALKING, 80, grid_step_m=0.9)))
    unchanged.run_ticks(1)
    switched.run_ticks(1)
    assert np.median(np.linalg.norm(unchanged.estimates.xy - switched.estimates.xy, axis=1)) < 0.3


def test_link_averages_do_not_depend_on_other_tags_channels():
    run, elapsed_s = TrackingRun(STATIONARY), np.ones(30)
    run.run_ticks(5)
    measurements = run.measure_tags()
    links = measurements.links
    links = replace(links, channel=np.where(links.tx > 30, links.tx % 16 + 11, links.channel))
    actual, multichannel_state = run.solver.track(replace(measurements, links=links), elapsed_s, run.state)
    expected, state = run.solver.track(measurements, elapsed_s, run.state)
    assert actual.xy[:10] == pytest.approx(expected.xy[:10], abs=1e-3)

    measurements = run.measure_tags()
    mixed_state = state.concatenate([multichannel_state.take(np.arange(5)), state.take(np.arange(5, 30))])
    actual, expected = (run.solver.track(measurements, elapsed_s, each)[0] for each in (mixed_state, state))
    assert actual.xy == pytest.approx(expected.xy, abs=1e-3)


def test_estimate_does_not_depend_on_the_rest_of_the_batch():
    run = TrackingRun(WALKING)
    run.run_ticks(5)
    measurements = run.measure_tags()
    in_batch, _ = run.solver.track(measurements, np.ones(30), run.state)
    first_tag = replace(measurements, links=measurements.links[measurements.links.tx == 20], heights_m=np.ones(1))
    alone, _ = run.solver.track(first_tag, np.ones(1), run.state.take(np.array([0])))
    assert alone.xy[0] == pytest.approx(in_batch.xy[0], abs=1e-3)
    assert np.array_equal(run.solver.track(measurements, np.ones(30), run.state)[0].xy, in_batch.xy)


def test_state_keeps_prediction_and_posterior_and_is_not_modified():
    run = TrackingRun(WALKING)
    run.run_ticks(5)
    previous, serialized = run.state, pickle.dumps(run.state)
    run.run_ticks(1)
    assert pickle.dumps(previous) == serialized

    moving = ~run.state.stationarity.is_stationary
    before, predicted, updated = (
        np.linalg.trace(state.modes.project_position().merge_components().covariance)[moving]
        for state in (previous.posterior, run.state.prediction, run.state.posterior)
    )
    assert moving.sum() >= 10
    assert np.median(predicted / before) > 1.1
    assert np.median(predicted / updated) > 1.1


@pytest.mark.parametrize("method", ["locate", "track"])
def test_poor_fit_is_set_only_for_readings_that_fit_no_position(method):
    run = TrackingRun(STATIONARY)
    measurements = run.measure_tags(5)
    links = measurements.links
    inconsistent_rssi_dbm = np.where(links.rx % 2, -30.0, -90.0)
    links = replace(links, rssi_dbm=np.where(links.tx == 20, inconsistent_rssi_dbm, links.rssi_dbm))
    measurements = replace(measurements, links=links)
    if method == "locate":
        estimates = run.solver.locate(measurements)
    else:
        estimates, _ = run.solver.track(measurements, np.ones(30), run.state)
    assert np.flatnonzero(estimates.poor_fit).tolist() == [0]


@pytest.mark.parametrize("elapsed_s", [0.05, 1.0, 1e6])
def test_extreme_readings_give_finite_estimates_inside_bounds(elapsed_s):
    rng, solver = np.random.default_rng(0), build_simulated_solver(STATIONARY)
    state = solver.create_state(8)
    for _ in range(60):
        tx = np.r_[20:28, rng.integers(20, 28, rng.choice([0, 200]))]
        links = LinkStatistics.from_readings(tx, rng.integers(20, size=len(tx)), rng.choice([-130.0, -70, 20], len(tx)))
        measurements = TagMeasurements(links, rng.random(20) < 0.7, np.ones(8))
        estimates, state = solver.track(measurements, np.full(8, elapsed_s), state)
        assert ((estimates.xy >= 0) & (estimates.xy <= (30, 18))).all()
        assert ((estimates.radius95 > 0) & (estimates.radius95 < np.where(estimates.outside_bounds, 1000, 100))).all()
        assert (np.linalg.eigvalsh(estimates.covariance) > 0).all()


def test_tag_without_anchor_links_is_not_located():
    solver = build_simulated_solver(STATIONARY)
    links = LinkStatistics.from_readings(np.array([20]), np.array([21]), np.array([-50.0]))
    estimates, state = solver.track(
        TagMeasurements(links, np.ones(20, bool), np.ones(2)), np.ones(2), solver.create_state(2)
    )
    assert estimates.located.tolist() == [False, False]
    assert solver.compute_surface(state.take(np.array([0])), 1.0) is None


def test_surface_mean_matches_the_estimate():
    run = TrackingRun(STATIONARY)
    run.run_ticks(3)
    surface = run.solver.compute_surface(run.state.take(np.array([0])), 1.0)
    density = surface.values / surface.values.sum()
    mean_xy = [density.sum(axis=0) @ surface.x, density.sum(axis=1) @ surface.y]
    assert mean_xy == pytest.approx(run.estimates.xy[0], abs=0.3)
