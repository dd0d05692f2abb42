"""Moved, mistyped, swapped, deaf and erratic anchors are reported and excluded."""

from dataclasses import replace

import numpy as np
import pytest

from motefix_calibration.anchor_status import AnchorStatus
from support.radio_sites import load_measured_site, simulate_room, simulate_site

pytestmark = pytest.mark.filterwarnings("error")


def get_faults(calibration):
    return {anchor: status.verdict for anchor, status in enumerate(calibration.anchor_statuses) if status.fault}


def override_positions(site, anchor_indices, xy):
    xyz = site.xyz.copy()
    xyz[anchor_indices, :2] = xy
    return replace(site, xyz=xyz)


@pytest.fixture(params=range(3))
def site(request):
    return simulate_room(np.random.default_rng(request.param), anchor_count=16, size=(20, 14))


def test_healthy_site_has_no_faults_and_predicts_its_error(site):
    calibration = site.fit_calibration()
    assert get_faults(calibration) == {}
    assert calibration.accuracy.expected_error_m == pytest.approx(site.locate_tags(calibration)[1].mean(), rel=0.6)


@pytest.mark.parametrize("distance_m", [6, 100, 5000])
def test_misplaced_anchor_is_detected_and_excluded(site, distance_m):
    true_xy = site.xyz[3, :2]
    inwards = (10, 7) - true_xy
    faulty = override_positions(site, 3, true_xy + distance_m * inwards / np.linalg.norm(inwards))
    calibration = faulty.fit_calibration()
    assert get_faults(calibration) == {3: "moved"}
    assert np.flatnonzero(~calibration.select_anchors("propagation")).tolist() == [3]
    assert np.linalg.norm(calibration.anchor_statuses[3].estimated_xy - true_xy) < 2.5
    assert faulty.locate_tags(calibration)[1].mean() < 1.25 * site.locate_tags()[1].mean()


def test_healthy_anchor_outside_bounds_is_not_reported(site):
    second = np.sort(site.xyz[: site.anchor_count, 0])[1]
    assert (
        get_faults(replace(site, area=replace(site.area, bounds=(second, *site.area.bounds[1:]))).fit_calibration())
        == {}
    )


def test_swapped_anchors_are_reported_as_a_pair(site):
    calibration = override_positions(site, [0, 1], site.xyz[[1, 0], :2]).fit_calibration()
    assert get_faults(calibration) == {0: "swapped", 1: "swapped"}
    assert calibration.anchor_statuses[0].reason.startswith("swapped with 1:")
    assert not calibration.select_anchors("range_regression")[:2].any()


def test_low_receive_gain_is_reported_as_deaf(site):
    calibration = site.apply_gains(rx_gain_db=-22 * (np.arange(len(site.xyz)) == 5)).fit_calibration()
    assert get_faults(calibration) == {5: "deaf"}


def test_missing_reverse_links_are_reported_as_deaf(site):
    site = replace(site, links=replace(site.links, count=10 * site.links.count))
    calibration = site.select_links((site.links.rx != 5) | (site.links.tx == 6)).fit_calibration()
    assert get_faults(calibration) == {5: "deaf"}
    assert calibration.anchor_statuses[5].reason.startswith("receives 1 of the 15")


def test_anchor_without_links_has_no_fault(site):
    calibration = site.select_links((site.links.rx != 5) & (site.links.tx != 5)).fit_calibration()
    assert get_faults(calibration) == {}
    assert np.isnan(calibration.anchor_statuses[5].estimated_xy).all()


def test_wrong_floor_is_detected():
    rng = np.random.default_rng(0)
    site = simulate_site(rng, rng.uniform(0, 15, (24, 2)), 24, floor=np.arange(24) % 2)
    site.floor[0], site.xyz[0, 2] = site.floor[1], site.xyz[1, 2]
    calibration = site.fit_calibration()
    assert get_faults(calibration) == {0: "moved"}
    assert "on floor 0" in calibration.anchor_statuses[0].reason


def test_swaps_are_detected_on_measured_site_with_few_false_alarms(data_directory):
    rng, false_alarm_count = np.random.default_rng(0), 0
    for _ in range(5):
        site = load_measured_site(data_directory / "data" / "patwari-office44").choose_anchors(24, rng)
        verdicts = get_faults(override_positions(site, [0, 1], site.xyz[[1, 0], :2]).fit_calibration())
        assert verdicts.pop(0) == verdicts.pop(1) == "swapped"
        false_alarm_count += len(verdicts)
    assert false_alarm_count <= 5 * 22 / 50


@pytest.mark.parametrize("fault", ["stuck", "random"])
def test_erratic_anchor_is_excluded(fault):
    rng = np.random.default_rng(0)
    site = simulate_room(rng, anchor_count=14, size=(24, 16))
    rssi_dbm = site.links.rssi_dbm
    faulty = {"stuck": -45, "random": rng.uniform(-90, -35, len(rssi_dbm))}[fault]
    broken = replace(site, links=replace(site.links, rssi_dbm=np.where(site.links.rx == 3, faulty, rssi_dbm)))
    calibration = broken.fit_calibration()
    assert np.flatnonzero(~calibration.select_anchors("propagation")).tolist() == [3]
    without_it = site.select_links((site.links.tx != 3) & (site.links.rx != 3))
    assert broken.locate_tags(calibration)[1].mean() < 1.1 * without_it.locate_tags()[1].mean()


def test_radio_map_uses_anchor_with_rejected_regression():
    site = simulate_room(np.random.default_rng(0))
    calibration = site.fit_calibration()
    rejected = replace(calibration, anchor_statuses=(AnchorStatus("rejected"),) * site.anchor_count)
    assert np.array_equal(site.locate_tags(rejected)[1], site.locate_tags(calibration)[1])
