import contextlib
import gzip
import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from motefix.cli import cli
from motefix.errors import MotefixError
from motefix.inputs import source
from motefix.inputs.csv_export import format_readings_csv
from motefix.inputs.files import read_inputs
from motefix.inputs.formats import FORMATS
from motefix.inputs.merge import merge_by_time
from motefix.inputs.request import InputRequest
from motefix.readings import Readings
from motefix.site.sinks import Sink
from motefix_protocol.fields import LinkEntry, ReportHeader
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.messages import LinkReport
from motefix_protocol.packets import Packet
from support import ideal_site
from support.harness import parse_messages, run_motefix
from support.log_formats import DECLARED_SINK_TOML, LOG_WRITERS, PATTERN, list_rows

SINKS = [Sink(**tomllib.loads(DECLARED_SINK_TOML)["sinks"][0])]
ROWS = [(59.5 + n / 4, 126, 3, -100 + 5 * n) for n in range(20)]
TEXT_WRITERS = [name for name in LOG_WRITERS if not name.startswith("raw")]


def read_rows(directory, data, sinks=SINKS, **options):
    (path := directory / "input").write_bytes(data)
    return list_rows(read_inputs(InputRequest([str(path)], **{"nodes": ["3"], "sender": "126"} | options), sinks))


def get_expected_rows(name):
    start, node = LOG_WRITERS[name].time_offset, "m3-3" if name == "iotlab" else "3"
    return [(None if start is None else start + t, "126", node, dbm) for t, _, _, dbm in ROWS]


def invoke_command(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_the_command_line_offers_every_format():
    assert f"[{'|'.join(FORMATS)}]" in invoke_command("decode", "--help")


@pytest.mark.parametrize("name", LOG_WRITERS)
def test_each_format_reads_plain_compressed_and_in_small_blocks(tmp_path, monkeypatch, name):
    data = LOG_WRITERS[name].write(ROWS)
    assert read_rows(tmp_path, data) == read_rows(tmp_path, gzip.compress(data)) == get_expected_rows(name)
    monkeypatch.setattr(source, "BLOCK_BYTES", 7)
    assert read_rows(tmp_path, data) == get_expected_rows(name)


@pytest.mark.parametrize("name", TEXT_WRITERS)
def test_encodings_and_line_endings_give_the_same_readings(tmp_path, name):
    text = LOG_WRITERS[name].write(ROWS).decode()
    windows = text.replace("\n", "\r\n")
    for data in (windows.encode(), windows.encode("utf-16"), windows.encode("utf-8-sig"), text.rstrip().encode()):
        assert read_rows(tmp_path, data) == get_expected_rows(name)


@pytest.mark.parametrize("name", [name for name in TEXT_WRITERS if name != "csv"])
def test_stderr_lines_are_skipped(tmp_path, name):
    noise, write = b"serial@/dev/ttyUSB0:115200: resynchronising\n", LOG_WRITERS[name].write
    assert read_rows(tmp_path, noise + write(ROWS[:5]) + noise + write(ROWS[5:])) == get_expected_rows(name)


@pytest.mark.parametrize("name", ["seriallisten", "prettylisten"])
def test_stderr_within_a_line_is_removed(tmp_path, name):
    data = LOG_WRITERS[name].write(ROWS)
    assert read_rows(tmp_path, data[:85] + b"Note: bad_crc\n" + data[85:]) == get_expected_rows(name)


@pytest.mark.parametrize("name", LOG_WRITERS)
def test_each_format_gives_an_accurate_fix(tmp_path, name):
    writer, truth = LOG_WRITERS[name], (4, 3)
    links = [row for row in ideal_site.generate_links({101: truth}) if name != "msgreader" or row[0] == 101]
    rows = [(1.0 + n, tx, rx, round(dbm)) for n in range(3) for tx, rx, dbm in links]
    anchors = {f"m3-{i}": at for i, at in ideal_site.ANCHORS.items()} if name == "iotlab" else ideal_site.ANCHORS
    site = ideal_site.write_site(tmp_path, DECLARED_SINK_TOML, anchors)
    arguments = ["--sender", 101]
    for node in ideal_site.ANCHORS if writer.per_sink else [None]:
        (path := tmp_path / f"{node}.log").write_bytes(writer.write([row for row in rows if node in (None, row[2])]))
        arguments += [path, "--node", node] if node else [path]
    if name in ("msgreader", "iotlab"):  # these logs hold no link between ids of the anchors table
        links = [
            (f"m3-{tx}", f"m3-{rx}", dbm) if name == "iotlab" else (tx, rx, dbm)
            for tx, rx, dbm in ideal_site.generate_links({})
        ]
        invoke_command(
            "calibrate",
            ideal_site.write_csv(tmp_path / "a.csv", {0: links}),
            "--site",
            site,
            "--output",
            tmp_path / "c",
        )
        arguments += ["--calibration", tmp_path / "c"]
    fixes = parse_messages("fix", invoke_command("locate", *arguments, "--site", site, "--solver", "lirecoful"))
    assert ideal_site.compute_position_error(next(fix for fix in fixes if fix["id"] == "101"), truth) < 0.5


def test_captured_tool_output_decodes(data_directory, tmp_path):
    outputs = json.loads((data_directory / "protocol/vectors.json").read_text())["tool_output"]
    del outputs["input_wire"]
    for text in outputs.values():
        assert [row[1:] for row in read_rows(tmp_path, text.encode(), [], sender="2")] == [("2", "3", -65)]
    for name in ("rssidemo-sweep", "rssidemo-3senders", "rssitoserial"):
        dump, log = (data_directory / f"protocol/captures/tinyos2-{name}.{end}" for end in ("bin", "seriallisten.txt"))
        assert read_rows(tmp_path, dump.read_bytes()) == read_rows(tmp_path, log.read_bytes())


def test_firmware_that_prints_two_numbers_first_is_no_cooja_log(tmp_path):
    pattern = r"^(?P<t>\d+) (?P<sender>\d+) (?P<rssi>-\d+)"
    actual = read_rows(tmp_path, b"200000 7 -60\n200001 8 -70\n", pattern=pattern, unit="dbm")
    assert actual == [(200000, "7", "3", -60), (200001, "8", "3", -70)]


def test_format_option_overrides_detection(tmp_path):
    data = b"62000000\tID:5\tfrom 7, rssi -60\n"
    assert [read_rows(tmp_path, data, format=name)[0][0] for name in ("cooja", "cooja-script")] == [62000, 62]


@pytest.mark.parametrize("name", ["java-listen", "rssidemo", "contiki"])
def test_ansi_colors_and_no_break_spaces_are_ignored(tmp_path, name):
    text = LOG_WRITERS[name].write(ROWS).decode().replace(" ", "\N{NO-BREAK SPACE}").replace("\n", "\x1b[0m\n")
    assert read_rows(tmp_path, text.encode()) == get_expected_rows(name)


def test_flocklab_saved_by_a_spreadsheet_is_read_or_rejected(tmp_path):
    header = b"timestamp;observer_id;node_id;direction;output\n"
    assert read_rows(tmp_path, header + b'1700000000.5;15;4;r;"from 7, rssi -60"\n') == [(1700000000.5, "7", "4", -60)]
    with pytest.raises(MotefixError, match="flocklab"):
        read_rows(tmp_path, header + b"1,7E+09;15;4;r;from 7, rssi -60\n")


def test_cooja_clock_time_with_hours_is_parsed(tmp_path):
    data = b"".join(b"%s\tID:3\tfrom 7, rssi -60\n" % time for time in (b"59:59.999", b"1:01:02.345"))
    assert [row[0] for row in read_rows(tmp_path, data)] == [3599.999, 3662.345]


def test_flocklab_input_to_a_mote_is_not_its_output(tmp_path):
    data = b"".join(b"1700000000.5,15,3,%s,from 7, rssi -60\n" % way for way in (b"w", b"r"))
    assert len(read_rows(tmp_path, data)) == 1


def test_flocklab_header_is_not_reported_as_skipped(tmp_path):
    data = b"timestamp,observer_id,node_id,direction,output\n1700000000.5,15,3,r,from 7, rssi -60\n"
    with capture_logs() as logs:
        assert len(read_rows(tmp_path, data)) == 1
    assert logs == []


def test_files_are_merged_by_time_and_given_a_rate(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        path.write_bytes(LOG_WRITERS["raw"].write(ROWS[:2]))
    actual = list_rows(read_inputs(InputRequest(list(map(str, paths)), ["1", "2"], rate=4)))
    assert [(t, rx) for t, _, rx, _ in actual] == [(0.25, "1"), (0.25, "2"), (0.5, "1"), (0.5, "2")]


@given(st.lists(st.lists(st.integers(0, 30), max_size=20).map(sorted), max_size=4), st.integers(1, 5))
def test_merging_sorts_and_loses_nothing(clocks, size):
    def generate_batches(node, times):
        batches = (times[start : start + size] for start in range(0, len(times), size))
        return (
            Readings.concatenate([ideal_site.build_readings(t, [(99, node, -60)]) for t in batch]) for batch in batches
        )

    actual = [
        (t, int(rx)) for t, _, rx, _ in list_rows(merge_by_time(generate_batches(*pair) for pair in enumerate(clocks)))
    ]
    assert sorted(actual) == sorted((t, node) for node, times in enumerate(clocks) for t in times)
    assert (np.diff([t for t, _ in actual]) >= 0).all()


@pytest.mark.parametrize(
    ("data", "options", "expected_message"),
    [
        (b"", {}, "it is empty"),
        (bytes(range(128, 256)), {}, "no valid frame"),
        (b"hello\n", {}, "none fits a pattern"),
        (b"x" * 1_000_000, {}, "line 1: longer than the limit"),
        (gzip.compress(LOG_WRITERS["raw"].write(ROWS))[:-12], {}, "truncated"),
        (LOG_WRITERS["raw"].write(ROWS), {"nodes": []}, "--node"),
        (LOG_WRITERS["raw"].write(ROWS), {"nodes": ["1", "2"]}, "one for each"),
        (LOG_WRITERS["msgreader"].write(ROWS), {"sender": None}, "--sender"),
        (LOG_WRITERS["rssidemo"].write([(0, 2, 3, -45)] * 9), {}, "measures no RSSI"),
        (b"tx,rx,rssi_dbm\n1,2,191\n", {}, "impossible"),
        (b"hello\n", {"pattern": PATTERN}, "--unit"),
        (b"hello\n", {"pattern": "(", "unit": "dbm"}, "not a regular expression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_input_error_names_the_cause(tmp_path, data, options, expected_message):
    with pytest.raises(MotefixError, match=expected_message):
        read_rows(tmp_path, data, **options)


@given(
    st.sampled_from(list(LOG_WRITERS)),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 9), st.binary(max_size=4) | st.just(b"9" * 400))),
    st.sampled_from([None, *FORMATS]),
)
def test_corrupt_file_gives_valid_readings_or_an_error(tmp_path, name, edits, format_name):
    data = bytearray(LOG_WRITERS[name].write(ROWS[:6]))
    for start, length, new in edits:
        data[start : start + length] = new
    with contextlib.suppress(MotefixError):
        assert all(-130 <= dbm <= 20 for *_, dbm in read_rows(tmp_path, data, format=format_name))


def test_decoded_csv_reads_back_and_ids_stay_text(tmp_path):
    report = LinkReport(ReportHeader(4, 1, 1), (LinkEntry(7, -60.5, 20, 3),))
    (tmp_path / "own.bin").write_bytes(
        encode_mote_frame(Packet(0xFFFF, 4, 0, report.AM_TYPE, report.encode()).encode())
    )
    (tmp_path / "in.csv").write_text(
        't,tx,rx,rssi_dbm\n1700000000.123456,"=SUM(1,2)",007,-60.25\n1700000001,,a b,-90\n'
    )
    paths = [str(tmp_path / "in.csv"), str(tmp_path / "own.bin")]
    text = invoke_command("decode", *paths)
    assert text.splitlines() == [
        "t,tx,rx,rssi_dbm,channel,count",
        ",7,4,-60.5,20,3",
        '1700000000.123456,"\'=SUM(1,2)",007,-60.25,,1',
        "1700000001,,a b,-90,,1",
    ]
    assert read_rows(tmp_path, text.encode()) == list_rows(read_inputs(InputRequest(paths)))


def test_standard_input_with_a_summary_on_stderr():
    text = LOG_WRITERS["contiki"].write([*ROWS[:1], (0, 7, 3, 200)]).decode()
    done = run_motefix("decode", "-", "--pattern", PATTERN, "--unit", "dbm", input=text)
    assert done.stdout.splitlines()[1:] == [",126,sink,-100,,1"]
    assert "impossible=1" in done.stderr


def test_unmatched_lines_are_counted(tmp_path):
    with capture_logs() as logs:
        read_rows(tmp_path, b"cut off\n" + LOG_WRITERS["cooja"].write(ROWS) + b"00:01.000\tID:3\tbooted\n")
    assert [(log["readings"], log["other"]) for log in logs] == [(len(ROWS), 2)]


@pytest.mark.parametrize("line", ["{},101,1,{}", "{} from 101, rssi {}"])
@pytest.mark.parametrize(("last", "kept"), [("-6", []), ("-61", [-61]), ("-6\n", [-6])])
def test_truncated_last_line_is_dropped(tmp_path, line, last, kept):
    (path := tmp_path / "log").write_text(
        "t,tx,rx,rssi_dbm\n" * line.startswith("{},") + f"{line.format(1, -60)}\n{line.format(2, last)}"
    )
    inputs = InputRequest([str(path)], ["1"], pattern=r"from (?P<sender>\d+), rssi (?P<rssi>-?\d+)", unit="dbm")
    assert Readings.concatenate(list(read_inputs(inputs))).rssi_dbm.tolist() == [-60, *kept]


def test_report_thresholds_round_trip_through_csv(tmp_path):
    thresholds = [-np.inf, -72.5, np.inf]
    readings = replace(ideal_site.build_readings(1.0, [(7, 1, -60)] * 3), threshold_dbm=np.array(thresholds))
    (path := tmp_path / "readings.csv").write_text("".join(format_readings_csv([readings])))
    [actual] = read_inputs(InputRequest([str(path)]))
    assert actual.threshold_dbm.tolist() == thresholds
