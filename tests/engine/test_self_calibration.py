"""Online self-calibration on sites whose anchors only receive (synthetic)."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.engine.calibration_manager import CalibrationManager
from motefix.engine.scheduler import TickScheduler
from motefix.offline.replay import Replay
from motefix.storage.calibration_file import decode_calibration, encode_calibration
from motefix_calibration.propagation.basis import SLOPE_TERM
from motefix_calibration.self_calibration.samples import MAX_SAMPLES
from support.synthetic import create_config, create_grid, generate_readings, scatter_tags, score_fixes

EXPONENT = 1.5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def collect_samples(config, readings):
    """Run the engine without refits, and return its calibration manager."""
    scheduler = TickScheduler(config, CalibrationManager.start(config))
    scheduler.add_readings(readings)
    assert list(scheduler.run_pending())
    return scheduler.calibration_manager


def test_replay_learns_exponent_and_gains_from_tags_alone(tmp_path, rng):
    anchors, tags = create_grid(), scatter_tags(rng, 40, 18, 12)
    config = create_config(tmp_path, anchors)
    readings = generate_readings(rng, anchors, tags, 14, anchor_links=False, exponent=EXPONENT)
    readings = replace(readings, rssi_dbm=readings.rssi_dbm + rng.normal(0, 4, len(anchors))[readings.rx])
    replay = Replay(config)
    prior = replay.solver.calibration
    learnt = score_fixes([*tick.messages for tick in replay.run([readings])], tags)
    fixed = score_fixes([*tick.messages for tick in Replay(config, prior).run([readings])], tags)
    assert replay.solver.calibration.propagation_model.weights.trend[SLOPE_TERM] == pytest.approx(-10 * EXPONENT, abs=5)
    assert learnt.mean_m < 0.8 * fixed.mean_m
    assert learnt.covered >= 0.87


def test_stationary_tag_counts_once_and_triggers_no_refit(tmp_path, rng):
    anchors = create_grid()
    readings = generate_readings(rng, anchors, {"2000": (5, 5)}, 40, anchor_links=False)
    manager = collect_samples(create_config(tmp_path, anchors), readings)
    assert len(manager.tag_samples) == 1
    assert not len(manager.merge_links())


def test_sample_count_is_bounded(tmp_path, rng):
    anchors = create_grid()
    readings = generate_readings(rng, anchors, scatter_tags(rng, 200, 18, 12), 25, anchor_links=False)
    assert len(collect_samples(create_config(tmp_path, anchors), readings).tag_samples) == MAX_SAMPLES


def test_samples_and_model_survive_a_restart_and_an_edit_of_the_anchors(tmp_path, rng):
    anchors = create_grid()
    config = create_config(tmp_path, anchors)
    manager = collect_samples(config, generate_readings(rng, anchors, scatter_tags(rng, 7, 18, 12), 8, False))
    state = manager.poll_refit().run()
    restarted = CalibrationManager.start(config, stored=decode_calibration(encode_calibration(state), "stored"))
    assert np.array_equal(restarted.tag_samples.rssi_dbm, state.tag_samples.rssi_dbm)
    fitted, restored, prior = (each.calibration.propagation_model.weights.trend for each in (state, restarted, manager))
    assert np.array_equal(restored, fitted)
    assert not np.array_equal(restored, prior)

    del anchors["1"]
    edited = CalibrationManager.start(create_config(tmp_path, anchors), stored=state)
    assert np.array_equal(edited.tag_samples.rssi_dbm, state.tag_samples.rssi_dbm[:, 1:])
    assert not np.array_equal(edited.calibration.propagation_model.weights.trend, prior)
