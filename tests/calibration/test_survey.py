"""What a survey teaches the propagation model about a tag's links."""

import numpy as np
import pytest

import motefix
from motefix.storage.calibration_file import load_calibration
from motefix_calibration.geometry import compute_distances

ANCHOR_XY = np.array([(x, y) for x in range(0, 31, 10) for y in range(0, 21, 10)], float)


def fit_excess_scale(path, seed, point_count, short_link_std_db):
    """Calibrate on a survey whose links under 5 m have `short_link_std_db`, and the others 3 dB."""
    rng = np.random.default_rng(seed)
    survey_xy = rng.uniform(0, (30, 20), (point_count, 2))
    distance = compute_distances(ANCHOR_XY, survey_xy)
    rssi_dbm = -40 - 22 * np.log10(distance) + rng.normal(0, np.where(distance < 5, short_link_std_db, 3))
    rx, tx = np.indices(distance.shape).reshape(2, -1)
    anchors = {"id": np.arange(1, len(ANCHOR_XY) + 1), "x": ANCHOR_XY[:, 0], "y": ANCHOR_XY[:, 1]}
    survey = {"id": 100 + np.arange(point_count), "x": survey_xy[:, 0], "y": survey_xy[:, 1]}
    readings = {"tx": 100 + tx, "rx": 1 + rx, "rssi_dbm": rssi_dbm.ravel()}
    motefix.calibrate_site(readings, motefix.Site(anchors=anchors, survey=survey)).save(path)
    return load_calibration(path).calibration.propagation_model.excess_variance_scale


@pytest.mark.parametrize("seed", range(2))
def test_saved_excess_variance_follows_the_survey(tmp_path, seed):
    path = tmp_path / "calibration.json"
    assert fit_excess_scale(path, seed, 80, short_link_std_db=3) < 0.25
    assert fit_excess_scale(path, seed, 80, short_link_std_db=8) > 0.75


def test_small_survey_keeps_the_whole_excess_variance(tmp_path):
    assert fit_excess_scale(tmp_path / "calibration.json", 0, 5, short_link_std_db=3) == 1
