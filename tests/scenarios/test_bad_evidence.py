"""Faulty anchors, readings and surveys are reported and do not harm fixes, with default settings (synthetic)."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.errors import SiteError
from motefix.messages import AnchorReport
from motefix.offline.batch import aggregate_readings, fit_aggregated_links
from motefix.offline.replay import Replay
from support.synthetic import (
    create_config,
    create_grid,
    generate_readings,
    run_locate,
    run_replay,
    scatter_tags,
    score_fixes,
)

SURVEY_POINTS = [(1 + 5 * (index % 4), 1 + 5 * (index // 4)) for index in range(12)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_excluded_anchors(messages):
    reports = {message.id: message for message in messages if isinstance(message, AnchorReport)}
    return {anchor_id: report for anchor_id, report in reports.items() if not report.trusted}


def test_mistyped_anchor_is_excluded_without_reference_links(tmp_path, rng):
    anchors, tags = create_grid(), scatter_tags(rng, 16, 18, 12)
    readings = generate_readings(rng, anchors, tags, 15, anchor_links=False)
    messages = run_replay(create_config(tmp_path, anchors | {"7": (120, 6)}), readings)
    excluded, score = get_excluded_anchors(messages), score_fixes(messages, tags)
    assert list(excluded) == ["7"]
    assert excluded["7"].verdict == "moved"
    assert np.linalg.norm(np.subtract(excluded["7"].seems_at, anchors["7"])) < 4
    assert score.mean_m <= 2.5
    assert score.covered >= 0.8


@pytest.mark.parametrize("placeholder_dbm", [0, -10])
def test_placeholder_for_no_reading_does_not_harm_fixes(tmp_path, rng, placeholder_dbm):
    anchors, tags = create_grid(), scatter_tags(rng, 16, 18, 12)
    config, clean = create_config(tmp_path, anchors), generate_readings(rng, anchors, tags, 15, anchor_links=False)
    is_replaced = (clean.rx == 3) & (clean.rssi_dbm < -68)
    faulty = replace(clean, rssi_dbm=np.where(is_replaced, placeholder_dbm, clean.rssi_dbm))
    expected, actual = (score_fixes(run_locate(config, readings), tags) for readings in (clean, faulty))
    assert is_replaced.any()
    assert actual.mean_m <= 1.25 * expected.mean_m


@pytest.mark.parametrize(
    ("get_true_position", "is_rejected"),
    [
        (lambda t: SURVEY_POINTS[min(int(t / 3), 11)], False),
        (lambda t: (4, 9), True),
        (lambda t: SURVEY_POINTS[[3, 10, 1, 4, 11, 0, 9, 2, 7, 8, 5, 6][min(int(t / 3), 11)]], True),
    ],
    ids=["correct", "tag lay still", "wrong order"],
)
def test_survey_with_wrong_times_is_rejected_and_no_anchor_is_blamed(tmp_path, rng, get_true_position, is_rejected):
    anchors = create_grid()
    readings = generate_readings(rng, anchors, {"900": get_true_position}, 36, anchor_links=False)
    visits = "".join(f"900,{x},{y},{3 * index},{3 * index + 3}\n" for index, (x, y) in enumerate(SURVEY_POINTS))
    (tmp_path / "survey.csv").write_text(f"id,x,y,from,to\n{visits}")
    config = create_config(tmp_path, anchors, 'survey = "survey.csv"\n')
    calibration = fit_aggregated_links(config, aggregate_readings(config, [readings]))
    assert bool(calibration.survey_fault) == is_rejected != calibration.is_site_specific
    assert calibration.select_anchors("propagation").all()


def test_anchor_moved_during_a_run_is_excluded_within_two_minutes(tmp_path, rng):
    anchors, move_time = create_grid(), 400
    moved = anchors | {"1": lambda t: (0, 0) if t < move_time else (12, 9)}
    config = create_config(tmp_path, anchors, "[locate]\ninterval = 5\n")
    ticks = Replay(config).run([generate_readings(rng, moved, {}, move_time + 120)])
    exclusions = [(tick.t, get_excluded_anchors(tick.messages)) for tick in ticks]
    t, excluded = next((t, excluded) for t, excluded in exclusions if excluded)
    assert t > move_time
    assert list(excluded) == ["1"]
    x, y = excluded["1"].seems_at
    assert f"({x:.1f}, {y:.1f})" in excluded["1"].reason
    assert excluded["1"].seems_on_floor == 0


def test_vouched_anchor_is_not_questioned(tmp_path, rng):
    anchors = create_grid()
    readings, stated = generate_readings(rng, anchors, {}, 3), anchors | {"1": (15, 9)}
    assert list(get_excluded_anchors(run_replay(create_config(tmp_path, stated), readings))) == ["1"]
    vouched = create_config(tmp_path, stated, "[locate]\nvouched_anchors = [1]\n")
    assert "1" not in get_excluded_anchors(run_replay(vouched, readings))
    with pytest.raises(SiteError, match="vouched_anchors: '99'"):
        create_config(tmp_path, anchors, "[locate]\nvouched_anchors = [99]\n")
