"""Statuses, event reasons and occupancy of tags, within a run and across restored runs."""

from dataclasses import replace

import pytest

from motefix.engine import presence
from motefix.events import DaemonStarted, TickCheckpoint
from motefix.presence_state import MoteTelemetry, SavedPresence, SavedTag
from support import ideal_site
from support.engine_runs import build_config, build_rounds, replay_events

SETTINGS = f'{ideal_site.ROOMS}[locate]\nsolver = "lirecoful"\nlost_after = 10\n'
WING = '[[zones]]\nname = "wing"\npolygon = [[-3, -3], [15, -3], [15, 11], [-3, 11]]\n'


def list_exit_reasons(config, events):
    return [
        (event["id"], event["reason"]) for event in replay_events(config, events, "zone") if event["event"] == "exit"
    ]


def test_tag_whose_own_anchors_fall_silent_has_no_coverage_although_others_report(tmp_path):
    west, east = [1, 4, 7], [2, 3, 5, 6, 8]
    anchor_links = ideal_site.generate_links({})
    tag_links = [link for link in ideal_site.generate_links({101: (1, 2)}, receivers=west) if link[0] == 101]
    before = [ideal_site.build_readings(t, anchor_links + tag_links) for t in (1, 2)]
    config = build_config(tmp_path, SETTINGS)
    for receivers, expected_reason in ((east, "no_coverage"), (west + east, "lost")):
        after = [ideal_site.build_readings(t, ideal_site.generate_links({}, receivers=receivers)) for t in range(3, 14)]
        assert list_exit_reasons(config, before + after) == [("101", expected_reason)]


@pytest.mark.parametrize(("has_sink_traffic", "expected_reason"), [(True, "lost"), (False, "no_coverage")])
def test_sink_traffic_decides_where_anchors_only_receive(tmp_path, has_sink_traffic, expected_reason):
    links = [link for link in ideal_site.generate_links({101: (3, 2)}) if link[0] == 101]
    telemetry = TickCheckpoint(1, 0, 100, MoteTelemetry(has_sink_traffic))
    events = [ideal_site.build_readings(1, links), telemetry, TickCheckpoint(20, 0, 100)]
    assert list_exit_reasons(build_config(tmp_path, SETTINGS), events) == [("101", expected_reason)]


def test_restored_tag_on_a_boundary_stays_in_either_zone(tmp_path):
    config = build_config(tmp_path, SETTINGS)
    checksums = presence.compute_zone_checksums(config.zones)
    for zone in ("west", "east"):
        saved = SavedPresence((SavedTag("101", zones=(zone,), last_position=(6, 4, 0)),), checksums)
        messages = replay_events(config, [DaemonStarted(0, None, False, saved), *build_rounds([1], {101: (6, 4)})])
        assert [message["zone"] for message in messages if message["type"] in ("fix", "zone")] == [zone]


def test_nested_zones_each_count_a_tag(tmp_path):
    events = build_rounds([1, 2], {101: (2, 2), 102: (11, 6)})
    occupancies = replay_events(build_config(tmp_path, WING + SETTINGS), events, "occupancy")
    expected = [("wing", 2, ["101", "102"]), ("west", 1, ["101"]), ("east", 1, ["102"])]
    assert [(each["zone"], each["count"], each["tags"]) for each in occupancies] == expected


def test_unlisted_lost_tags_are_bounded_and_expire_but_listed_ones_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(presence, "PARAMETERS", replace(presence.PARAMETERS, max_lost_tags=3))
    now = 1e9
    tags = [SavedTag(str(100 + age), "not heard", last_seen=now - age) for age in range(1, 7)]
    old_tags = [SavedTag(tag_id, "not heard", last_seen=1.0) for tag_id in ("55", "56")]
    config = build_config(tmp_path, "[[tags]]\nid = 55")
    for saved, expected_ids in ((tags, {"101", "102", "103"}), (old_tags, {"55"})):
        events = [DaemonStarted(now, None, False, SavedPresence(tuple(saved))), TickCheckpoint(now + 1, 0, 100)]
        assert {status["id"] for status in replay_events(config, events, "tag")} == expected_ids


@pytest.mark.parametrize(
    ("outage_s", "position", "is_restored"),
    [(0, (3, 2), True), (90, (3, 2), True), (900, (3, 2), False), (5, (11, 7), False)],
)
def test_stationary_since_persists_across_restarts_unless_the_tag_may_have_moved(
    tmp_path, outage_s, position, is_restored
):
    config = build_config(tmp_path, solver="radiomap")
    saved_tag = SavedTag("101", last_seen=30.0, last_position=(3, 2, 0), stationary_since=2.0)
    saved, start = SavedPresence((saved_tag,)), 30 + outage_s
    events = [
        DaemonStarted(start, None, False, saved),
        *build_rounds([start + 1], {101: position}),
        TickCheckpoint(start + 1, 0, 100),
        DaemonStarted(start + 1, None, True),  # a reload before the new track has a motion verdict
        *build_rounds(range(start + 2, start + 10), {101: position}),
        *build_rounds(range(start + 10, start + 16), {101: (10, 1)}),
        *build_rounds(range(start + 16, start + 26), {101: position}),
    ]
    since = {fix["t"] - start: fix.get("stationary_since") for fix in replay_events(config, events, "fix")}
    assert since[9] == 2 if is_restored else since[9] >= start
    assert since[25] >= start + 15
