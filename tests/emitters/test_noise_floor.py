from dataclasses import replace

import numpy as np
import pytest

from motefix.emitters.detector import EmitterDetector
from motefix.emitters.noise_floor import NoiseFloorEstimator
from support.emitter_site import ANCHOR_COUNT, EAST, WEST, SimulatedChannel, assert_located, create_config


@pytest.mark.parametrize(("floor_dbm", "noise_std_db"), [(-97, 1), (-102, 0), (-90, 2), (-80, 1)])
def test_false_alarm_rate_is_low(floor_dbm, noise_std_db):
    counts = [*SimulatedChannel(floor_dbm, noise_std_db, seed).run_ticks(30, elapsed_s=60) for seed in range(5)]
    assert counts == [0] * 150


@pytest.mark.parametrize("noise_tick_count", [0, 5])
def test_a_constant_emitter_is_not_absorbed_into_the_floor(noise_tick_count):
    channel = SimulatedChannel()
    channel.run_ticks(noise_tick_count)
    channel.add_emitter(EAST, -10)
    for _ in range(12):
        assert_located(channel.run_tick(elapsed_s=3600), EAST)
    channel.remove_emitters()
    assert channel.run_tick().count == 0


def test_an_emitter_near_the_detection_threshold_is_not_absorbed_into_the_floor():
    channel = SimulatedChannel(seed=0)
    channel.run_ticks(20)
    channel.add_emitter(WEST, -26)
    assert sum(channel.run_ticks(20, elapsed_s=60)[-8:]) >= 4


def test_one_noisy_receiver_is_not_an_emitter():
    channel = SimulatedChannel()
    channel.floors_dbm[17] = -70
    assert channel.run_ticks(5) == [0] * 5


def test_a_drifting_floor_is_tracked():
    channel = SimulatedChannel()
    for _ in range(300):
        channel.floors_dbm += 0.02
        assert channel.run_tick().count == 0


def test_a_common_step_of_all_floors_is_not_an_emitter():
    channel = SimulatedChannel()
    channel.run_ticks(20)
    channel.floors_dbm += 6
    assert channel.run_ticks(5) == [0] * 5


def test_a_weak_emitter_that_is_on_from_the_start_is_reported():
    channel = SimulatedChannel(seed=3)
    channel.add_emitter(WEST, -24)
    assert channel.run_ticks(14)[-4:] == [1] * 4


def test_an_emitter_that_fades_in_slowly_is_not_absorbed_into_the_floor():
    channel = SimulatedChannel(seed=2)
    channel.add_emitter(WEST, -50)
    for _ in range(30):
        channel.signal_mw *= 10**0.1
        message = channel.run_tick(elapsed_s=3600)
    assert message.count == 1


def test_a_floor_that_contained_a_signal_is_relearnt_when_the_signal_ends():
    estimator, anchors = NoiseFloorEstimator(8, None), np.arange(8)
    for level_dbm in [-80.0] * 50 + [-95.0]:
        estimator.add_noise_samples(0, anchors, np.r_[level_dbm, np.full(7, -95.0)])
    assert estimator.get_sample_model(anchors)[0] == pytest.approx(-95)


def test_each_receivers_floor_and_variance_are_learnt():
    rng, estimator, anchors = np.random.default_rng(0), NoiseFloorEstimator(6, None), np.arange(6)
    floors_dbm, stds_db = np.array([-48, -52, -47, -50, -49, -45]), np.array([0.3, 0.3, 0.3, 0.3, 0.6, 1.5])
    for _ in range(300):
        estimator.add_noise_samples(0, anchors, rng.normal(floors_dbm, stds_db))
    estimated_floors_dbm, estimated_stds_db = estimator.get_sample_model(anchors)
    assert estimated_floors_dbm == pytest.approx(floors_dbm, abs=0.3)
    assert estimated_stds_db == pytest.approx(stds_db, rel=0.25)


def test_a_receiver_that_becomes_noisy_is_not_an_emitter_and_gets_a_new_floor():
    channel = SimulatedChannel()
    channel.run_ticks(20)
    channel.floors_dbm[17] += 12
    assert channel.run_ticks(80) == [0] * 80
    channel.add_emitter((15, 12), -20)
    assert_located(channel.run_tick(), (15, 12))


def restart_detector(channel, downtime_s):
    saved_floors, channel.detector = channel.detector.export_floors(), EmitterDetector(create_config())
    channel.detector.restore_floors(saved_floors)
    channel.t += downtime_s


def test_an_emitter_within_the_spread_of_floors_that_came_on_between_two_runs_is_reported():
    channel = SimulatedChannel()
    channel.run_ticks(20)
    channel.add_emitter(WEST, -30)
    restart_detector(channel, 600)
    channel.run_ticks(11)
    assert_located(channel.run_tick(), WEST, max_error_m=3)

    restart_detector(channel, 600)  # the floors that the emitter hid are passed on
    assert channel.run_ticks(12)[-1] == 1
    channel.detector = EmitterDetector(create_config())
    assert channel.run_ticks(12)[-1] == 0


@pytest.mark.parametrize(("shift_db", "change_std_db"), [(0, 0), (3, 0), (-3, 0), (0, 1), (0, 3)])
def test_outdated_saved_floors_cause_no_false_alarm(shift_db, change_std_db):
    channel = SimulatedChannel()
    channel.run_ticks(20)
    channel.floors_dbm += channel.rng.normal(shift_db, change_std_db, ANCHOR_COUNT)
    restart_detector(channel, 600)
    assert channel.run_ticks(20) == [0] * 20
    (saved,) = channel.detector.export_floors()
    assert [floor_dbm for floor_dbm, *_ in saved.floors.values()] == pytest.approx(channel.floors_dbm, abs=1)


def test_saved_noise_levels_are_the_prior_of_the_next_run():
    estimator = NoiseFloorEstimator(3, None, np.array([[-95, 2.0, 0], [-97, 3.0, 0], [np.nan] * 3]))
    assert estimator.get_sample_model(np.arange(3))[1] == pytest.approx(2.5)


def test_floors_follow_anchor_ids_through_a_reload():
    channel, config = SimulatedChannel(), create_config()
    channel.run_ticks(20)
    points = replace(config.points, ids=config.points.ids[::-1], xyz=config.points.xyz[::-1])
    detector = EmitterDetector(replace(config, points=points))
    detector.migrate_state(channel.detector)
    (saved,) = detector.export_floors()
    assert saved.floors["3"] == pytest.approx((channel.floors_dbm[3], 1, 20), abs=0.6)


def test_noise_of_a_few_anchors_is_not_taken_for_a_common_shift():
    rng, anchor_indices, mean_errors_db = np.random.default_rng(0), np.arange(7), []
    for _ in range(100):
        floors_dbm, estimator = rng.normal(-95, 2, 7), NoiseFloorEstimator(7, None)
        for t in range(30):
            estimator.add_noise_samples(t, anchor_indices, rng.normal(floors_dbm, 0.8).round())
        mean_errors_db.append(np.mean(estimator.get_sample_model(anchor_indices)[0] - floors_dbm))
    assert np.abs(mean_errors_db).max() < 0.3
