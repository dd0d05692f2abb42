from dataclasses import replace

import numpy as np
import pytest

from motefix.calibration_state import CalibrationState
from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.engine.calibration_manager import CalibrationManager, RefitJob
from motefix.engine.fitting import fit_calibration, has_same_points
from motefix.offline.batch import aggregate_readings
from motefix_calibration.link_statistics import LinkStatistics
from support import ideal_site
from support.engine_runs import build_config, build_rounds


def collect_reference_links(config):
    return aggregate_readings(config, build_rounds([1])).reference_links


def build_link(tx, rx, rssi_dbm):
    return LinkStatistics.from_readings(np.array([tx]), np.array([rx]), np.array([rssi_dbm]))


def test_refits_back_off_exponentially_to_ten_minutes(tmp_path):
    manager, refit_times = CalibrationManager.start(build_config(tmp_path)), []
    for t in range(1600):
        manager.add_links(t, build_link(0, 1, -50.0))
        if manager.poll_refit():
            refit_times.append(t)
            manager.complete_refit(manager.state, manager.solver)
    assert np.diff([0, *refit_times]).tolist() == [0, 4, 16, 64, 256, 600, 600]
    assert manager.refit_count == 7


def test_failed_refit_keeps_the_calibration_and_the_links(tmp_path):
    config = build_config(tmp_path)
    manager = CalibrationManager.start(config)
    prior_solver = manager.solver
    manager.add_links(0, collect_reference_links(config))
    assert manager.poll_refit()
    manager.add_links(10, build_link(0, 1, -50.0))
    assert manager.poll_refit() is None  # one job at a time
    manager.fail_refit()
    assert (manager.solver, manager.failed_refit_count) == (prior_solver, 1)

    state = manager.poll_refit().run()
    manager.complete_refit(state, build_calibrated_solver(config, state.calibration))
    assert manager.solver.is_site_calibrated
    assert len(state.links) == 8 * 7 + 1


def test_fixed_calibration_is_never_refitted_to_links_or_saved(tmp_path):
    config = build_config(tmp_path)
    links = collect_reference_links(config)
    manager = CalibrationManager.start(config, fixed=fit_calibration(config, links))
    for t in (0, 1000):
        manager.add_links(t, links)
    assert manager.solver.is_site_calibrated
    assert (manager.poll_refit(), manager.build_checkpoint()) == (None, None)


def test_replay_under_a_fixed_calibration_follows_only_its_own_adaptations(tmp_path):
    config = build_config(tmp_path)
    links = collect_reference_links(config)
    fixed = fit_calibration(config, links)
    own = CalibrationState.from_calibration(replace(fixed))
    other = CalibrationState.from_calibration(fit_calibration(config, replace(links, rssi_dbm=links.rssi_dbm - 3)))
    assert CalibrationManager.start_replay(config, fixed=fixed, recorded=other).calibration is fixed

    manager = CalibrationManager.start_replay(config, fixed=fixed, recorded=CalibrationState.from_calibration(fixed))
    for state in (own, other):
        manager.apply_recorded_refit(state)
    assert manager.state is own


def test_old_readings_decay_only_on_links_that_are_measured_again(tmp_path):
    config = build_config(tmp_path)
    old_links = LinkStatistics.concatenate([build_link(0, 1, -50.0), build_link(2, 1, -60.0)])
    calibration = fit_calibration(config, collect_reference_links(config))
    stored = CalibrationState(calibration, replace(old_links, count=np.full(2, 100.0)))
    manager = CalibrationManager.start(config, stored=stored)
    for t in range(0, 7200, 6):
        manager.add_links(t, build_link(0, 1, -70.0))
        if manager.poll_refit():
            manager.complete_refit(manager.state, manager.solver)
    links = manager.build_checkpoint().links
    assert links.rssi_dbm == pytest.approx([-70, -60], abs=0.1)
    assert links.count[1] == 100


def test_links_of_an_ignored_anchor_are_stored_but_not_fitted(tmp_path):
    links = collect_reference_links(build_config(tmp_path))
    state = RefitJob(build_config(tmp_path, "[locate]\nignore_anchors = [8]"), links).run()
    assert state.calibration.range_regressions.link_count.tolist() == [6] * 7 + [0]
    assert len(state.links) == len(links) == 8 * 7


@pytest.mark.parametrize(
    ("site_options", "expected_link_count"),
    [
        ({"site_toml": "tag_height = 2.5"}, 8 * 7),
        ({"anchors": ideal_site.ANCHORS | {8: (9.3, 4)}}, 8 * 7),
        ({"anchors": ideal_site.ANCHORS | {8: (5, 4)}}, 7 * 6),
        ({"anchors": {9: (3, 3)} | ideal_site.ANCHORS}, 8 * 7),
    ],
)
def test_start_refits_stored_links_except_those_of_moved_anchors(tmp_path, site_options, expected_link_count):
    config = build_config(tmp_path)
    stored = RefitJob(config, collect_reference_links(config)).run()
    edited_config = build_config(tmp_path, **site_options)
    manager = CalibrationManager.start(edited_config, stored=stored)
    assert len(manager.merge_links()) == expected_link_count
    assert manager.solver.is_site_calibrated
    assert has_same_points(edited_config, manager.calibration)
    assert not has_same_points(edited_config, stored.calibration)


@pytest.mark.parametrize(("anchor_count", "expected"), [(20, [(0, True)]), (21, [(0, False), (4, False), (20, True)])])
def test_large_site_gets_provisional_fits_and_then_a_validated_one_without_new_links(tmp_path, anchor_count, expected):
    anchors = {index + 1: divmod(3 * index, 24) for index in range(anchor_count)}
    manager, refits = CalibrationManager.start(build_config(tmp_path, solver="centroid", anchors=anchors)), []
    for t in range(100):
        manager.add_links(t, LinkStatistics.empty() if t else build_link(0, 1, -50.0))
        if job := manager.poll_refit():
            refits.append((t, job.cross_validate))
            manager.complete_refit(manager.state, manager.solver)
    assert refits == expected
