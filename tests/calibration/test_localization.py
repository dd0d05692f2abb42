"""Position error and radius coverage, on simulated sites with one difficulty each and on measured sites."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.calibration_state import CalibrationState
from motefix.storage.calibration_file import decode_calibration, encode_calibration
from support.radio_sites import load_measured_site, simulate_room, simulate_site

pytestmark = pytest.mark.filterwarnings("error")


def compute_coverage(estimates, errors):
    return np.mean(errors <= estimates.radius95)


def make_tags_transmit_only(site):
    return site.select_links(site.links.rx < site.anchor_count)


def remove_reference_links(site):
    return site.select_links(np.maximum(site.links.tx, site.links.rx) >= site.anchor_count)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("anchor_count", [3, 6, 20])
def test_error_is_below_centroid_with_calibrated_radius(rng, anchor_count):
    site = simulate_room(rng, anchor_count, tag_count=80, noise_db=3.0)
    calibration = site.fit_calibration()
    estimates, errors = site.locate_tags(calibration)
    assert errors.mean() < 0.9 * site.locate_tags(calibration, solver="centroid")[1].mean()
    assert compute_coverage(estimates, errors) >= 0.9
    assert estimates.radius95.mean() < 2 * np.quantile(errors, 0.95)


def test_noise_free_links_give_small_error_and_radius(rng):
    estimates, errors = simulate_room(rng, noise_db=0.0).locate_tags()
    assert errors.mean() < 0.4
    assert estimates.radius95.mean() < 2


def test_unequal_gains_barely_increase_error(rng):
    site = make_tags_transmit_only(simulate_room(rng, 16, tag_count=60))
    estimates, errors = site.apply_gains(*rng.uniform(-9, 9, (2, len(site.xyz)))).locate_tags()
    assert errors.mean() < 1.4 * site.locate_tags()[1].mean()
    assert compute_coverage(estimates, errors) >= 0.9


@pytest.mark.parametrize("weak", [np.s_[12:], np.s_[12::5]], ids=["all", "some"])
def test_tag_transmit_power_may_differ_from_anchors(rng, weak):
    site = make_tags_transmit_only(simulate_room(rng, 12, tag_count=60))
    power = np.zeros(len(site.xyz))
    power[weak] = -15
    errors, baseline = (each.locate_tags()[1][power[12:] < 0] for each in (site.apply_gains(power), site))
    assert errors.mean() < 1.5 * baseline.mean()


def test_self_calibration_learns_gains_without_reference_links(rng):
    site = simulate_room(rng, 12, tag_count=60)
    site = remove_reference_links(make_tags_transmit_only(site.apply_gains(rx_gain_db=rng.normal(0, 4, len(site.xyz)))))
    calibration = site.fit_calibration()
    assert (calibration.propagation_model.source, calibration.accuracy.expected_error_m) == ("prior", None)
    estimates, errors = site.locate_tags(calibration)
    single_tag_errors = [
        site.select_links(site.links.tx == tag).locate_tags(calibration)[1][tag - 12] for tag in range(12, 72)
    ]
    assert errors.mean() < 0.85 * np.mean(single_tag_errors)
    assert compute_coverage(estimates, errors) >= 0.9


def test_missed_detections_do_not_bias_fixes_without_reference_links(rng):
    site = simulate_room(rng, 30, tag_count=20, size=(50, 30))
    site = replace(site, links=replace(site.links, rssi_dbm=2 * site.links.rssi_dbm + 30)).apply_gains()  # many walls
    assert len(site.reference_links) < 30 * 29 / 4
    assert remove_reference_links(site).locate_tags()[1].mean() < 2.5


def test_missed_detection_counts_only_at_live_anchor(rng):
    xy = [(0, 0), (0, 10), (10, 0), (10, 10), (-10, 0), (-10, 10), (-6, 5)]
    site = simulate_site(rng, np.array(xy, float), 6, noise_db=0.0).apply_gains(-30)
    calibration, links = site.fit_calibration(), site.links
    collinear = (links.tx < 6) | (links.rx < 2)  # anchors 0 and 1 have a mirror ambiguity
    east_alive = site.select_links(collinear & np.isin(links.rx, [0, 1, 2, 3])).locate_tags(calibration)[0]
    both_dead = site.select_links(collinear & (links.rx < 2)).locate_tags(calibration)[0]
    assert east_alive.xy[0, 0] < -2
    assert abs(both_dead.xy[0, 0]) < 2


def test_collinear_anchors_give_radius_covering_both_modes(rng):
    xy = np.r_[[(x, 0) for x in range(0, 18, 3)], rng.uniform((2, -6), (13, 6), (40, 2))]
    site = simulate_site(rng, xy, 6)
    estimates, errors = site.locate_tags()
    assert np.abs(estimates.xy[:, 0] - xy[6:, 0]).mean() < 1.5
    assert compute_coverage(estimates, errors) >= 0.9


@pytest.mark.parametrize("anchor_count", [1, 2, 4, 8])
def test_colocated_anchors_give_radius_covering_the_ring(rng, anchor_count):
    site = simulate_site(rng, np.r_[np.zeros((anchor_count, 2)), rng.uniform(-8, 8, (30, 2))], anchor_count)
    assert compute_coverage(*site.locate_tags()) >= 0.9


def test_undetected_tag_has_no_position(rng):
    site = simulate_room(rng)
    estimates, _ = site.select_links((site.links.tx != 12) & (site.links.rx != 12)).locate_tags()
    assert np.isnan(estimates.xy).all(axis=1).tolist() == [True] + [False] * 29


def test_cooperation_reduces_error(rng):
    site = simulate_room(rng, 5, tag_count=40, noise_db=4.0)
    calibration = site.fit_calibration()
    estimates, errors = site.locate_tags(calibration, cooperative=True)
    assert errors.mean() < 0.8 * site.locate_tags(calibration)[1].mean()
    assert compute_coverage(estimates, errors) >= 0.9


def test_perimeter_prior_is_learnt_from_tags(rng):
    arc_length = np.r_[0:32:4, rng.uniform(0, 32, 40)]
    xy = np.column_stack([np.interp(arc_length, range(0, 33, 8), axis) for axis in ([0, 8, 8, 0, 0], [0, 0, 8, 8, 0])])
    estimates, errors = simulate_site(rng, xy, 8, noise_db=4.0).locate_tags()
    assert np.median(np.abs(4 - np.abs(estimates.xy - 4).max(axis=1))) < 0.25
    assert compute_coverage(estimates, errors) >= 0.9


def test_floor_is_estimated(rng):
    site = simulate_site(rng, rng.uniform(0, 15, (80, 2)), 20, floor=np.arange(80) % 2)
    assert np.array_equal(site.locate_tags()[0].floor, site.floor[20:])


def test_error_is_invariant_to_large_coordinate_offset(rng):
    site = simulate_room(rng)
    east, north = 500_000, 5_600_000
    area = replace(site.area, bounds=tuple(np.add(site.area.bounds, [east, north] * 2)))
    far = replace(site, xyz=np.add(site.xyz, (east, north, 0)), area=area)
    assert far.locate_tags()[1] == pytest.approx(site.locate_tags()[1], abs=0.1)


def test_stored_calibration_gives_identical_fixes(rng):
    site = simulate_room(rng)
    calibration = site.fit_calibration()
    stored = decode_calibration(
        encode_calibration(CalibrationState.from_calibration(calibration)), "stored"
    ).calibration
    assert np.array_equal(site.locate_tags(stored)[0].xy, site.locate_tags(calibration)[0].xy)


@pytest.mark.parametrize(
    ("name", "anchor_count", "cooperative", "max_error_m"),
    [
        ("patwari-office44", 12, False, 1.9),
        ("patwari-office44", 12, True, 1.6),
        ("iotlab-strasbourg", 14, False, 1.7),
        ("iotlab-strasbourg", 14, True, 1.3),
        ("iotlab-grenoble", 40, False, 1.1),
    ],
)
def test_measured_site_error_and_coverage(data_directory, rng, name, anchor_count, cooperative, max_error_m):
    site = load_measured_site(data_directory / "data" / name)
    runs = [
        site.choose_anchors(anchor_count, rng).locate_tags(cooperative=cooperative)
        for _ in range(1 if anchor_count > 20 else 3)
    ]
    assert np.nanmean([errors for _, errors in runs]) < max_error_m
    assert 0.9 <= np.mean([compute_coverage(*run) for run in runs]) < 1
