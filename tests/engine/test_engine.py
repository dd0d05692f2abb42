import numpy as np
import pytest

from motefix import limits
from motefix.engine.calibration_manager import CalibrationManager
from motefix.engine.engine import Engine
from motefix.events import TickCheckpoint
from motefix.messages import EnergyRequest
from motefix.offline.replay import Replay
from motefix.solvers import SOLVERS
from support import ideal_site
from support.engine_runs import ONE_TAG, TAG_POSITION, build_config, build_rounds, replay_events, select_messages


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_locates_a_tag_from_a_cold_start(tmp_path, solver):
    fixes = replay_events(build_config(tmp_path, solver=solver), build_rounds(np.arange(0.5, 8)), "fix")
    assert [fix["t"] for fix in fixes] == list(range(1, 9))
    assert (fixes[0]["calibration"], fixes[-1]["calibration"], fixes[-1]["solver"]) == ("prior", "site", solver)
    assert ideal_site.compute_position_error(fixes[-1], TAG_POSITION) < min(1.2, fixes[-1]["radius95"])


def test_silent_tag_becomes_stale_then_lost_and_exits_its_zone(tmp_path):
    events = [*build_rounds([1, 2, 3]), *build_rounds([1e9], {})]
    messages = replay_events(build_config(tmp_path, ideal_site.ROOMS), events)
    states = [(m["t"], m["state"], m["reason"]) for m in messages if m["type"] == "tag"]
    assert states == [(1, "located", ""), (8, "stale", "not heard for 5 s"), (63, "lost", "not heard for 60 s")]
    zone_events = [(m["t"], m["zone"], m["event"]) for m in messages if m["type"] == "zone"]
    assert zone_events == [(1, "west", "enter"), (63, "west", "exit")]


def test_two_spellings_of_an_id_share_one_status_and_zone_state(tmp_path):
    events = [*build_rounds([1], {"0x65": TAG_POSITION}), *build_rounds([2, 3], {"0101": TAG_POSITION})]
    messages = replay_events(build_config(tmp_path, ideal_site.ROOMS), events)
    tag_messages = [(m["type"], m["id"]) for m in messages if m["type"] not in ("anchor", "occupancy")]
    assert tag_messages == [(message_type, "0x65") for message_type in ("fix", "tag", "zone", "fix", "fix")]


def test_load_shedding_solves_the_longest_waiting_tags_first(tmp_path):
    tags = dict.fromkeys(range(101, 107), TAG_POSITION)
    events = [*build_rounds([1], tags), TickCheckpoint(1, 0, 2), *build_rounds([2, 3, 4], tags)]
    fixes = replay_events(build_config(tmp_path), events, "fix")
    assert sorted(fix["id"] for fix in fixes if fix["t"] > 1) == list(map(str, tags))


def test_new_ids_beyond_the_limit_evict_no_tag(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TAGS", 20)
    known_tag, new_tags = {999: TAG_POSITION}, dict.fromkeys(range(1000, 1100), (9, 6))
    events = [*build_rounds([1], known_tag), *build_rounds([2], known_tag | new_tags)]
    *_, last = Replay(build_config(tmp_path)).run(events)
    assert "999" in {message.id for message in last.messages}
    assert (len(last.snapshot.tags), last.snapshot.dropped["new tags with the table full"]) == (20, 81)


def test_mote_commands_are_separate_from_messages(tmp_path):
    config = build_config(tmp_path, "[emitters]\nadaptive = true")
    result = Engine(config, CalibrationManager.start(config).solver).run_tick(1, *build_rounds([1]))
    (command,) = result.mote_commands
    assert isinstance(command, EnergyRequest)
    assert set(command.anchors) <= set(map(str, ideal_site.ANCHORS))
    assert {message["type"] for message in select_messages([result])} == {"anchor", "fix", "tag"}
    assert len(result.link_updates) == 8 * 7


def test_snapshot_is_unchanged_by_later_ticks(tmp_path):
    events = [*build_rounds([1, 2]), *build_rounds([3, 4], {101: (9, 6), 102: (1, 1)}), *build_rounds([100], {})]
    results = Replay(build_config(tmp_path, solver="radiomap")).run(events)
    snapshot = next(result for result in results if result.t == 2).snapshot
    surface, rssi_dbm = snapshot.compute_surface("101").values.copy(), snapshot.tags["101"].rssi_dbm.copy()
    *_, last = results
    assert (list(last.snapshot.tags), last.snapshot.compute_surface("101")) == ([], None)
    assert (list(snapshot.tags), snapshot.fix_count, snapshot.anchor_report_times.tolist()) == (["101"], 2, [2] * 8)
    assert np.array_equal(snapshot.compute_surface("101").values, surface)
    assert np.array_equal(snapshot.tags["101"].rssi_dbm, rssi_dbm)
    with pytest.raises(TypeError):
        snapshot.tags["102"] = snapshot.tags["101"]


@pytest.mark.parametrize(
    ("zones", "expected_events"),
    [
        (ideal_site.ROOMS, []),
        (ideal_site.ROOMS.replace("east", "right"), []),
        ("", ["exit"]),
        (ideal_site.ROOMS.replace("west", "left"), ["exit", "enter"]),
    ],
)
def test_reload_raises_zone_events_only_for_edited_zones(tmp_path, zones, expected_events):
    config, rounds = build_config(tmp_path, ideal_site.ROOMS), build_rounds([1, 2, 3], ONE_TAG | {102: (10, 6)})
    *_, calibrated = Replay(config).run(rounds)
    previous = Engine(config, calibrated.snapshot.solver)
    for t, readings in enumerate(rounds, 1):
        previous.run_tick(t, readings)

    engine = Engine(build_config(tmp_path, zones), previous.solver)
    engine.migrate_state(previous, 3)
    results = [engine.run_tick(4, *build_rounds([4])), engine.run_tick(63, None)]
    zone_events = select_messages(results, "zone")
    assert [event["event"] for event in zone_events if event["id"] == "101"] == expected_events
    assert [event["event"] for event in zone_events if event["id"] == "102"] == ["exit"]
    assert ("102", "lost") in [(status["id"], status["state"]) for status in select_messages(results, "tag")]
