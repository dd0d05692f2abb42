"""`moving`, `stationary_since` and `zones` on fixes."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.offline.batch import aggregate_readings, fit_aggregated_links
from motefix.offline.replay import Replay
from motefix.site.loader import load_site
from support import ideal_site
from support.synthetic import (
    create_config,
    create_grid,
    format_zone,
    generate_readings,
    run_locate,
    run_replay,
    score_fixes,
    select_fixes,
)


def test_fixes_report_motion_and_the_time_of_the_stop(tmp_path):
    anchors, tags = create_grid(), {"900": lambda t: (3, 3) if t < 20 else (15, 9)}
    config, readings = create_config(tmp_path, anchors), generate_readings(np.random.default_rng(0), anchors, tags, 40)
    fixes = {fix.t: fix for fix in select_fixes(run_replay(config, readings), tags, since=0)}
    assert (fixes[1].moving, fixes[1].stationary_since) == (None, None)
    assert fixes[20].moving is False
    assert fixes[20].stationary_since == fixes[19].stationary_since <= 10
    assert (fixes[21].moving, fixes[21].stationary_since) == (True, None)
    assert fixes[40].stationary_since == pytest.approx(22, abs=2)
    [located] = select_fixes(run_locate(config, readings), tags)
    assert (located.moving, located.stationary_since) == (None, None)


def test_fixes_list_nested_zones_smallest_first(tmp_path):
    anchors, tags = create_grid(), {"900": (4, 6)}
    config = create_config(tmp_path, anchors, format_zone("Floor", -5, -5, 23, 17) + format_zone("Ward", -2, 0, 9, 12))
    fixes = select_fixes(run_replay(config, generate_readings(np.random.default_rng(0), anchors, tags, 12)), tags)
    assert {(fix.zone, fix.zones) for fix in fixes} == {("Ward", ("Ward", "Floor"))}


def test_walk_without_fading_is_followed_and_reported_as_moving(tmp_path):
    """Only the nearest of the many anchors change from one second to the next."""
    anchors = create_grid(12, 2, first_id=1)
    tags = {str(900 + index): lambda t, y=index: (10 + t, y) for index in range(6)}
    messages = run_replay(
        create_config(tmp_path, anchors), generate_readings(np.random.default_rng(0), anchors, tags, 30)
    )
    score = score_fixes(messages, tags)
    assert score.mean_m < 1.5
    assert score.covered >= 0.9
    assert np.mean([fix.moving is True for fix in select_fixes(messages, tags)]) >= 0.9


def test_stop_after_a_jump_is_not_held_back_by_the_track(tmp_path):
    config = load_site(ideal_site.write_site(tmp_path, "[locate]\ninterval = 0.5\n")).engine_config
    positions = {t: (3, 2) if t < 8.3 else (10, 6) for t in np.arange(0.1, 13, 0.25)}
    events = [ideal_site.build_readings(t, ideal_site.generate_links({101: xy})) for t, xy in positions.items()]
    *_, last_tick = Replay(config, fit_aggregated_links(config, aggregate_readings(config, events))).run(events)
    [fix] = select_fixes(last_tick.messages, ["101"])
    assert (fix.x, fix.y) == pytest.approx((10, 6), abs=0.5)


def test_brief_disturbance_of_the_links_does_not_end_a_stop(tmp_path):
    anchors, tags = create_grid(), {"900": (8, 5)}
    readings = generate_readings(np.random.default_rng(0), anchors, tags, 40)
    is_shadowed = (readings.tx == len(anchors)) & (readings.rx % 2 == 0) & (readings.t > 25) & (readings.t < 26)
    readings = replace(readings, rssi_dbm=readings.rssi_dbm - 10 * is_shadowed)
    fixes = select_fixes(run_replay(create_config(tmp_path, anchors), readings), tags, since=20)
    assert {(fix.moving, fix.stationary_since) for fix in fixes} == {(False, fixes[0].stationary_since)}
