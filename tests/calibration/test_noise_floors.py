"""Receivers whose readings include their own noise."""

import numpy as np
import pytest

import motefix
from motefix_calibration.geometry import compute_distances
from motefix_calibration.propagation import training_data
from motefix_calibration.propagation.noise_floors import estimate_noise_floors

ANCHOR_XY = np.array([(x, y) for x in range(0, 31, 10) for y in range(0, 21, 10)], float)
FLOORS_DBM = np.linspace(-67, -61, len(ANCHOR_XY))


def generate_signals(rng, xy):
    """Return the log distance and the signal in dBm, each (anchor_count, len(xy)), with 4 dB of shadowing."""
    log_distance = np.log10(compute_distances(ANCHOR_XY, xy))
    return log_distance, -38 - 32 * log_distance + rng.normal(0, 4, log_distance.shape)


def add_noise(rng, signal_dbm):
    noise_dbm = rng.normal(FLOORS_DBM[:, None], 0.1, signal_dbm.shape)
    return 10 * np.log10(10 ** (signal_dbm / 10) + 10 ** (noise_dbm / 10))


def tabulate_readings(rssi_dbm, prefix):
    rx, tx = np.indices(rssi_dbm.shape).reshape(2, -1)
    return {"tx": [f"{prefix}{n}" for n in tx], "rx": [f"a{n}" for n in rx], "rssi_dbm": rssi_dbm.ravel()}


def tabulate_points(xy, prefix):
    return {"id": [f"{prefix}{n}" for n in range(len(xy))], "x": xy[:, 0], "y": xy[:, 1]}


@pytest.mark.parametrize("seed", range(3))
def test_floors_are_recovered(seed):
    rng = np.random.default_rng(seed)
    log_distance, signal_dbm = generate_signals(rng, rng.uniform(0, (30, 20), (60, 2)))
    floors = estimate_noise_floors(add_noise(rng, signal_dbm), log_distance)
    assert np.isfinite(floors.floor_dbm).mean() > 0.7
    assert np.nanmax(np.abs(floors.floor_dbm - FLOORS_DBM)) < 0.6


@pytest.mark.parametrize("point_count", [0, 8, 15, 60, 500])
@pytest.mark.parametrize("decimals", [0, 2])
def test_fading_is_not_taken_for_a_floor(point_count, decimals):
    rng = np.random.default_rng(point_count)
    log_distance, signal_dbm = generate_signals(rng, rng.uniform(0, (30, 20), (point_count, 2)))
    faded_dbm = signal_dbm + 10 * np.log10(rng.exponential(size=signal_dbm.shape))
    assert estimate_noise_floors(faded_dbm.round(decimals), log_distance) is None


def test_saved_floors_lower_the_error_of_located_and_tracked_tags(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    survey_xy, tag_xy = rng.uniform(0, (30, 20), (25, 2)), rng.uniform(0, (30, 20), (60, 2))
    site = motefix.Site(anchors=tabulate_points(ANCHOR_XY, "a"), survey=tabulate_points(survey_xy, "s"))
    survey = tabulate_readings(add_noise(rng, generate_signals(rng, survey_xy)[1]), "s")
    tags = tabulate_readings(add_noise(rng, generate_signals(rng, tag_xy)[1]), "t")

    def measure_errors():
        path = tmp_path / "calibration.json"
        motefix.calibrate_site(survey, site).save(path)
        located = motefix.locate_tags(tags, site, calibration=path)
        tracked = motefix.track_tags(tags | {"t": np.full(len(tags["tx"]), 0.5)}, site, calibration=path)
        return np.array([compute_mean_error(fixes, tag_xy) for fixes in (located, tracked)])

    errors_m = measure_errors()
    monkeypatch.setattr(training_data, "estimate_noise_floors", lambda *_: None)
    assert (errors_m < 0.97 * measure_errors()).all()


def compute_mean_error(fixes, tag_xy):
    assert len(fixes["id"]) == len(tag_xy)
    truth = tag_xy[[int(tag_id[1:]) for tag_id in fixes["id"]]]
    return np.hypot(fixes["x"] - truth[:, 0], fixes["y"] - truth[:, 1]).mean()
