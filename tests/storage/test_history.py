import csv
import json
import math
import sqlite3
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import motefix
from motefix.daemon.store import StateStore
from motefix.messages import Emitter, EmitterEvent, Fix, TagStatus, ZoneEvent, ZoneVisit
from motefix.site.history import HistorySettings
from motefix.site.loader import load_site
from motefix.storage.daemon_state import EventQueueChange, StateChanges, read_state
from motefix.storage.database import StoreError, open_read_only
from motefix.storage.history import History
from motefix.storage.history_codec import PERIOD_S, decode_segment, encode_segment
from motefix.storage.history_filter import HistoryFilter
from support import ideal_site
from support.harness import parse_messages, run_motefix

START = 1_800_000_000.0
DAY_S = 86_400


class ManualClock:
    def __init__(self):
        self.elapsed_s, self.wall_offset_s = 0.0, START

    def monotonic(self):
        return self.elapsed_s

    def time(self):
        return self.elapsed_s + self.wall_offset_s


def build_fix(tag_id, t, x, zone=None, moving=False):
    zones = (zone,) if zone else ()
    return Fix(
        tag_id, t, x, 2.0, 1.5, (1.0, 0.0, 1.0), 0, 8, "radiomap", "site", [], zone=zone, zones=zones, moving=moving
    )


def build_emitter_event(second, event):
    """The emitter has the same id as tag 7."""
    return EmitterEvent("7", START + second, event, Emitter(4.5, 3.0, 2.2, 0, -1.5, 26, "7", 0.99))


def generate_tick(second):
    """Tag 7 walks from west to east at 1000 s and is lost at 1560 s. Tag 8 stays in the east."""
    t = START + second
    if second < 1500:
        yield build_fix("7", t, 3.0 if second < 1000 else 9.0, "west" if second < 1000 else "east")
    yield build_fix("8", t, 10.0, "east")
    yield from {
        0: [ZoneEvent("7", t, "west", "enter"), ZoneEvent("8", t, "east", "enter")],
        1000: [ZoneEvent("7", t, "west", "exit"), ZoneEvent("7", t, "east", "enter")],
        1300: [build_emitter_event(1300, "appeared")],
        1900: [build_emitter_event(1900, "disappeared")],
        1505: [TagStatus("7", t, "stale", "not heard")],
        1560: [ZoneEvent("7", t, "east", "exit", "lost"), TagStatus("7", t, "lost", "not heard")],
    }.get(second, [])


@pytest.fixture
def site_path(tmp_path):
    tags = '[[tags]]\nid = 7\nname = "Zoë"\naliases = ["70"]\n'
    return ideal_site.write_site(tmp_path, ideal_site.ROOMS + tags, site_toml="origin = {latitude = 51, longitude = 3}")


@pytest.fixture
def history(site_path):
    return History(load_site(site_path))


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def open_store(register_cleanup, state_directory, clock):
    return lambda **settings: register_cleanup(StateStore(state_directory / "lab", HistorySettings(**settings), clock))


@pytest.fixture
def store(open_store, clock):
    """An open store with 2000 s of `generate_tick`, of which the last 200 s are still in the journal."""
    store, history_filter = open_store(), HistoryFilter()
    for second in range(2000):
        clock.elapsed_s = second
        if messages := history_filter.select_messages(generate_tick(second)):
            assert store.submit_changes(StateChanges(history=messages)).result()
    return store


def round_to(digits, limit):
    return st.floats(-limit, limit).map(lambda value: round(value, digits))


times = st.integers(0, PERIOD_S * 1000 - 1).map(lambda milliseconds: round(START + milliseconds / 1000, 6))
fixes = st.builds(
    Fix,
    id=st.just("7"),
    t=times,
    x=round_to(3, 1e7),
    y=round_to(3, 10),
    radius95=round_to(3, 1e4),
    covariance=st.tuples(*[round_to(3, 1e8)] * 3),
    floor=st.integers(-5, 5),
    anchors=st.integers(0, 1000),
    name=st.none() | st.text(),
    zone_probability=st.none() | round_to(2, 1),
    latitude=st.none() | round_to(8, 90),
    zones=st.lists(st.text(), max_size=2).map(tuple),
    moving=st.none() | st.booleans(),
    stationary_since=st.none() | times,
)


@given(st.lists(fixes | st.builds(ZoneEvent, t=times) | st.builds(TagStatus, t=times), min_size=1, max_size=8), times)
def test_segment_reproduces_its_messages_exactly(messages, start):
    period = int(START // PERIOD_S)
    data = encode_segment(period, messages)
    assert decode_segment(period, data) == messages
    assert decode_segment(period, data, start) == [message for message in messages if message.t >= start]
    assert decode_segment(period, data, scope="events") == [each for each in messages if type(each) is ZoneEvent]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (-1, {}),
        (605, {"7": "west", "8": "east"}),
        (999.5, {"7": "west", "8": "east"}),
        (1000, {"7": "east", "8": "east"}),
        (1559, {"7": "east", "8": "east"}),
        (1560, {"8": "east"}),
        (1990, {"8": "east"}),
        (3000, {}),
    ],
)
def test_fixes_in_force(store, history, second, expected):
    assert {fix.id: fix.zone for fix in history.find_fixes_at(START + second)} == expected


def test_stationary_tag_costs_one_fix_a_minute_and_its_last_fix_is_kept(store, history):
    assert [fix.t - START for fix in history.iter_fixes(tags=["8"])] == list(range(0, 2000, 60))
    assert list(history.iter_fixes(tags=["70"]))[-1] == build_fix("7", START + 1499, 9.0, "east")
    assert [fix.t - START for fix in history.iter_fixes(START + 130, START + 140, ["8"])] == [120]
    assert history.get_time_range() == (START, START + 1980)


def test_visits_are_clipped_to_the_interval(store, history):
    assert history.list_visits(START + 700, START + 1900) == [
        ZoneVisit("7", "west", None, START + 1000, "moved"),
        ZoneVisit("8", "east", None, None, None),
        ZoneVisit("7", "east", START + 1000, START + 1560, "lost"),
    ]
    assert [visit.id for visit in history.list_visits(START + 10, START + 20, zone="east")] == ["8"]
    assert history.list_visits(tags=["8"]) == [ZoneVisit("8", "east", START, None, None)]


def test_command_and_api_answer_alike(store, site_path):
    def query(*arguments, expected_status=0):
        return run_motefix("history", "--site", site_path, *arguments, expected_status=expected_status)

    api = motefix.open_history(site_path)
    (fix,) = parse_messages("fix", query("--at", "2027-01-15T08:10:05Z", "--zone", "west").stdout)
    assert (
        (fix["id"], fix["t"])
        == ("7", START + 600)
        == tuple(api.find_fixes_at(START + 605, zone="west")[name][0] for name in ("id", "t"))
    )
    events = parse_messages("zone", query("--tag", "zoë", "--events", "--from", START + 1).stdout)
    assert (
        [event["reason"] for event in events]
        == ["moved", "moved", "lost"]
        == list(api.list_events(start=START + 1, tags=7)["reason"])
    )
    rows = list(csv.DictReader(query("--visits", "--zone", "east", "--output-format", "csv").stdout.splitlines()))
    assert [row["id"] for row in rows] == ["8", "7"] == list(api.list_visits(zone="east")["id"])
    features = json.loads(query("--tag", 8, "--output-format", "geojson").stdout)["features"]
    assert len(features) == api.list_fixes(tags="8").row_count == 34
    assert features[0]["properties"]["zone"] == "east"
    assert "east, west" in query("--zone", "wset").stderr
    assert "--at" in query("--at", START, "--from", START, expected_status=2).stderr


def test_emitter_events_are_stored_apart_from_the_tags(store, history, site_path):
    expected = [build_emitter_event(1300, "appeared"), build_emitter_event(1900, "disappeared")]
    history.erase_tags(["7"])
    assert list(history.iter_emitter_events()) == expected
    table = motefix.open_history(site_path).list_emitter_events(start=START + 1301)
    assert table["emitter"].tolist() == [expected[1].emitter]
    command = "history", "--site", site_path, "--emitters"
    printed = parse_messages("emitter", run_motefix(*command, "--to", START + 1301).stdout)
    assert printed == msgspec.to_builtins(expected[:1])
    assert "only with --from and --to" in run_motefix(*command, "--tag", 8, expected_status=2).stderr


def test_version_1_database_is_read_and_upgraded(store, history, open_store):
    expected = list(history.iter_fixes())
    store.close()
    with closing(sqlite3.connect(history.path)) as connection:
        connection.execute("PRAGMA user_version = 1")
        assert list(history.iter_fixes()) == expected
        assert open_store().submit_changes(StateChanges()).result()
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)
    assert list(history.iter_fixes()) == expected


def test_erased_tag_leaves_no_trace_in_the_files(store, history, site_path, state_directory):
    status = TagStatus("private-tag", START + 1999, "lost", "")
    payloads = [msgspec.json.encode(ZoneEvent(tag_id, START, "west", "enter")) for tag_id in ("private-tag", "8")]
    events = EventQueueChange(0, [(index, ("events", payload)) for index, payload in enumerate(payloads)])
    changes = StateChanges(events=events, history=[status, build_fix("private-tag", START + 1999, 1.0)])
    assert store.submit_changes(changes).result()
    store.close()
    run_motefix("history", "--site", site_path, "--tag", "private-tag", "--tag", 7, "--erase")
    assert {fix.id for fix in history.iter_fixes()} == {"8"} == {event.id for event in history.iter_events()}
    assert not any(b"private-tag" in path.read_bytes() for path in (state_directory / "lab").iterdir())
    with closing(open_read_only(history.path)) as connection:
        assert read_state(connection).undelivered_events == [("events", payloads[1])]
    run_motefix("history", "--site", site_path, "--erase", expected_status=2)


def test_retention_ignores_a_wall_clock_that_jumps_ahead_for_less_than_a_day(open_store, history, clock):
    store = open_store(days=2)

    def store_fix_and_list_days(day):
        clock.elapsed_s = day * DAY_S
        assert store.submit_changes(StateChanges(history=[build_fix("7", clock.time(), 1.0)])).result()
        return [(fix.t - START) / DAY_S for fix in history.iter_fixes()]

    assert [store_fix_and_list_days(day) for day in range(4)][-1] == [1, 2, 3]
    clock.wall_offset_s += 1000 * DAY_S
    assert store_fix_and_list_days(3.5) == [2, 3, 1003.5]
    assert store_fix_and_list_days(4.5) == [1003.5, 1004.5]


def test_size_cap_deletes_the_oldest_history(open_store, history, clock):
    with closing(open_store(max_mb=0.1)) as store:
        for period in range(100):
            clock.elapsed_s = period * PERIOD_S
            track = [build_fix(str(tag), clock.time(), round(math.sin(tag + period), 3)) for tag in range(20)]
            assert store.submit_changes(StateChanges(history=track)).result()
    first_time, last_time = history.get_time_range()
    assert START + 20 * PERIOD_S < first_time < last_time == clock.time()
    assert history.path.stat().st_size < 120_000


def test_missing_or_damaged_database_gives_a_clear_error(history, site_path):
    assert "no history" in run_motefix("history", "--site", site_path, expected_status=1).stderr
    history.path.parent.mkdir(parents=True)
    history.path.write_bytes(b"x" * 2000)
    with pytest.raises(StoreError, match=r"state\.sqlite3: file is not a database"):
        history.find_fixes_at(START)
