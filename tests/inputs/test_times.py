"""Time units, time formats, the order of readings, and clocks that restart."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from motefix.errors import InputError
from motefix.inputs import ordering
from motefix.readings import Readings
from support.log_formats import PATTERN, encode_printf_frames, list_rows

TIMED_PATTERN = r"^\[(?P<t>[^]]*)\] " + PATTERN


def format_cooja_log(ticks_per_second, period_s, start_s, first_line=""):
    times = (round((start_s + step * period_s) * ticks_per_second) for step in range(10))
    return first_line + "".join(f"{t}\tID:{node}\tfrom 9, rssi -60\n" for t in times for node in (1, 2))


@pytest.mark.parametrize(
    ("ticks_per_second", "period_s", "start_s", "first_line"),
    [
        (1e3, 0.1, 2, ""),
        (1e3, 4, 3600, ""),
        (1e3, 60, 61, "512\tID:1\tbooted\n"),
        (1e6, 0.25, 0.7, ""),
        (1e6, 60, 3600, ""),
        (1e6, 1, 2, "0\tID:1\tstart\n"),
        (1e6, 0.05, 2, "Random seed: 123456\n"),
    ],
)
def test_cooja_time_unit_is_inferred(read_content, ticks_per_second, period_s, start_s, first_line):
    rows = read_content(format_cooja_log(ticks_per_second, period_s, start_s, first_line), with_pattern=True)
    assert (rows[0][0], rows[-1][0]) == pytest.approx((start_s, start_s + 9 * period_s))


def test_an_ambiguous_cooja_time_unit_must_be_declared(read_content):
    log = format_cooja_log(1e3, 60, 600)
    with pytest.raises(InputError, match="such as 600000, could be milliseconds or microseconds; give --format"):
        read_content(log, with_pattern=True)
    assert [read_content(log, with_pattern=True, format=name)[0][0] for name in ("cooja", "cooja-script")] == [600, 0.6]


def test_a_script_that_prints_milliseconds_is_not_misread(read_content):
    log = format_cooja_log(1e3, 2, 600).replace("\tID:", " ").replace("\t", " ")
    with pytest.raises(InputError, match="could be milliseconds or microseconds"):
        read_content(log, with_pattern=True)
    assert read_content(log, with_pattern=True, format="cooja")[0] == (600, "9", "1", -60)


@pytest.mark.parametrize("line", ["01:02.500 ID:3 ", "01:02.500\tID:3\t", "62500000 node-3 ", "62500000:3:"])
def test_cooja_prefixes_give_time_and_receiver(read_content, line):
    assert read_content(f"{line}from 9, rssi -60\n", with_pattern=True) == [(62.5, "9", "3", -60)]


@pytest.mark.parametrize(
    "time", ["1740823200.5", "1740823200,5 s", "2025-03-01T10:00:00.5Z", "2025/03/01 12:00:00,500+02:00"]
)
@pytest.mark.parametrize("is_framed", [False, True])
def test_a_pattern_takes_the_time_formats_of_tables(read_content, time, is_framed):
    text = f"[{time}] from 9, rssi -60\n".encode()
    content = b"".join(encode_printf_frames(text)) if is_framed else text
    assert read_content(content, pattern=TIMED_PATTERN, unit="dbm", nodes=["1"]) == [(1740823200.5, "9", "1", -60)]


@pytest.mark.parametrize(
    ("time", "message"),
    [("09:30:00", "neither seconds nor an ISO time"), ("1740823200500", "milliseconds"), ("nan", "not a number")],
)
def test_a_pattern_time_that_does_not_parse_is_an_error(read_content, time, message):
    with pytest.raises(InputError, match=f"matched '{time}', which is .*{message}"):
        read_content(f"[{time}] from 9, rssi -60\n", pattern=TIMED_PATTERN, unit="dbm", nodes=["1"])


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=12), max_size=25))
def test_the_external_sort_orders_and_keeps_every_reading(monkeypatch, batch_times):
    for name, value in (("RUN_READING_COUNT", 7), ("BLOCK_READING_COUNT", 3), ("MAX_MERGE_WIDTH", 3)):
        monkeypatch.setattr(ordering, name, value)
    batches = []
    for number, times in enumerate(batch_times):
        size = len(times)
        ids = [f"{number}.{row}" for row in range(size)]
        columns = (
            np.arange(size) - 1,
            np.arange(size),
            -np.arange(size, dtype=float),
            np.zeros(size, int),
            np.ones(size),
        )
        batches.append(Readings(ids, np.array(times, float), *columns))
    actual = list_rows(ordering.sort_by_time(batches))
    assert [row[0] for row in actual] == sorted([*times for times in batch_times])
    assert sorted(actual, key=repr) == sorted(list_rows(batches), key=repr)


def generate_run(rng, jitter_s=0.0, packets_per_time=1):
    links = [(tx, rx) for tx in (8, 9) for rx in (1, 2, 3)] * packets_per_time
    return [
        (round(t + rng.uniform(0, jitter_s), 3), *link, rng.integers(-80, -50)) for t in range(20) for link in links
    ]


def format_table(rows):
    return "t,tx,rx,rssi\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def group_by_receiver(rows):
    return sorted(rows, key=lambda row: row[2])


@pytest.mark.parametrize("arrange", [list, group_by_receiver])
def test_a_clock_restart_stops_a_replay_and_warns_otherwise(read_content, arrange):
    rng = np.random.default_rng(1)
    table = format_table(arrange(generate_run(rng)) + arrange(generate_run(rng)))
    with pytest.raises(InputError, match=r"time restarts at reading 121, from t=19 to t=0, .* the same times"):
        read_content(table, sort_by_time=True)
    with capture_logs() as logs:
        assert len(read_content(table)) == 240
    assert ["time restarts" in log["event"] for log in logs] == [True]


def test_a_second_run_at_other_times_gets_a_warning(read_content):
    rng = np.random.default_rng(1)
    with capture_logs() as logs:
        read_content(format_table(sorted(generate_run(rng, 0.9)) + sorted(generate_run(rng, 0.9))), sort_by_time=True)
    assert ["time restarts at reading 121" in log["event"] for log in logs] == [True]


@pytest.mark.parametrize("packets_per_time", [1, 3])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda rng, rows: group_by_receiver(rows),
        lambda rng, rows: rows[::-1],
        lambda rng, rows: rows[len(rows) // 2 :] + rows[: len(rows) // 2],
        lambda rng, rows: [rows[index] for index in rng.permutation(len(rows))],
        lambda rng, rows: sorted(rows, key=lambda row: row[0] + rng.uniform(0, 3)),
    ],
    ids=["by receiver", "reversed", "halves swapped", "shuffled", "delayed"],
)
def test_a_file_that_is_out_of_order_is_sorted_without_a_warning(read_content, arrange, packets_per_time):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rows = generate_run(rng, packets_per_time=packets_per_time)
        with capture_logs() as logs:
            actual = read_content(format_table(arrange(rng, rows)), sort_by_time=True)
        assert ([row[0] for row in actual], logs) == ([row[0] for row in rows], [])
