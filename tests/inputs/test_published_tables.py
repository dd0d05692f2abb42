"""Wide tables, k7 traces, and files in no known format."""

import bz2
import lzma

import pytest
from structlog.testing import capture_logs

from motefix.errors import InputError
from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from motefix.readings import Readings
from motefix.tables.positions import read_positions
from motefix.tables.source import InMemoryTable

EXPECTED = [(None, "A", "1", -53), (None, "B", "1", -66), (None, "B", "2", -63)]


@pytest.mark.parametrize(
    "headings",
    [
        "RSSI A,RSSI B",
        "rssi_A,rssi_B",
        "A RSSI,B RSSI",
        "RSSI(A),RSSI(B)",
        "RSSI A (dBm),RSSI B (dBm)",
        "A,B",
        "A [dBm],B [dBm]",
    ],
)
@pytest.mark.parametrize("gap", ["", "NaN", "100", "0", "-200"])
def test_wide_headings_and_gaps(read_content, headings, gap):
    table = f"Point,x,y,{headings},note,noise\n1,-40,-50,-53,-66,door,-95\n2,5,3,{gap},-63,,-96\n"
    assert read_content(table) == EXPECTED


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("time,A,B\n1.5,-50,\n2.5,-51,-60\n", [(1.5, "A", "tag", -50), (2.5, "A", "tag", -51), (2.5, "B", "tag", -60)]),
        ("x;y;A;B\n1,5;2;-50,5;-60\n", [(None, "A", "at_1.5_2", -50.5), (None, "B", "at_1.5_2", -60)]),
        ("A,B\n-50,-60\n", [(None, "A", "row-2", -50), (None, "B", "row-2", -60)]),
        ("sender,A,B\n7,-50,-60\n", [(None, "7", "A", -50), (None, "7", "B", -60)]),
        (",1,2\n1,,-50\n2,-60,\n", [(None, "2", "1", -50), (None, "1", "2", -60)]),
        ("Point,RSSI 1,RSSI 2\n1,-50,-60\n", [(None, "1", "point-1", -50), (None, "2", "point-1", -60)]),
        ("id,A,B,C\n1,-50,-110,-110\n2,-110,-60,-110\n", [(None, "A", "1", -50), (None, "B", "2", -60)]),
    ],
    ids=["times", "positions", "no key", "senders", "matrix", "shared ids", "fill value"],
)
def test_wide_layouts(read_content, table, expected):
    assert read_content(table) == expected


def test_a_column_is_classified_by_its_first_values_however_late(read_content, monkeypatch):
    monkeypatch.setattr("motefix.inputs.source.BLOCK_BYTES", 2000)
    table = "id,A,B,C,building,note\n" + "p,-50,-60,100,0,\n" * 700 + "q,100,100,-70,2,moved\n"
    assert read_content(table)[-2:] == [(None, "B", "p", -60), (None, "C", "q", -70)]


@pytest.mark.parametrize(
    "table",
    [
        "Point,RSSI A,RSSI B\n1,53,66\n2,64,63\n",
        "Point,x,y,A,B\n1,2,1,53,66\n2,5,3,64,63\n",
        "tx,rx,rssi\n1,2,53\n1,3,66\n1,4,0\n",
        "00:01.000\tID:1\tfrom 9, rssi 53\n",
    ],
)
def test_rssi_without_its_sign_is_named(read_content, table):
    with pytest.raises(InputError, match="without its minus sign"):
        read_content(table, with_pattern=True)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,RSSI A,RSSI B\np,-50,-60\nq,weak,-60\n", "row 3: column RSSI A: 'weak' is not a number"),
        ("id,RSSI A,A rssi\np,-50,-60\n", "two columns hold 'A'"),
        ("id,A,B\n" + "p,-50,-60\n" * 700 + "A,-50,-60\n", "row 702: id 'A' is also the id of an RSSI column"),
        ("id,RSSI A,RSSI B\np,(50),(60)\n", "row 2: column RSSI A: '.50.' is not a number"),
        ("id,A,B\np,-50,-60\nAverage,-50,-60\n", "row 3: id 'Average' is a spreadsheet's summary"),
        ("id,A,B\n#REF!,-50,-60\n", "row 2: id '#REF!' is the error of a spreadsheet formula"),
        ("t,A,B\n45418.3958449074,-50,-60\n45418.3958564815,-50,-60\n", "row 2: t .* is a spreadsheet's day number"),
    ],
    ids=["text", "repeated anchor", "late collision", "brackets", "summary", "formula", "days"],
)
def test_invalid_wide_tables_are_rejected(read_content, table, message):
    with pytest.raises(InputError, match=message):
        read_content(table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,x,y,A,B,C\n", "a table with the header 'id,x,y,A,B,C' and no rows"),
        ("RSSI A;RSSI B", "a table with the header 'RSSI A;RSSI B' and no rows"),
        ("id,RSSI A,RSSI B\n", "there are no rows under the header"),
        ("t,tx,rx,rssi\n", "there are no rows under the header"),
        ("id,RSSI A,RSSI B\np,,\nq,100,100\n", "no row under the header has an RSSI"),
        ("t,tx,rx,rssi\n1,2,3,\n", "no row under the header has an RSSI"),
    ],
)
def test_table_without_readings_is_described(read_content, table, message):
    with pytest.raises(InputError, match=message):
        read_content(table)


@pytest.mark.parametrize("role", ["survey", "tag"])
@pytest.mark.parametrize(("heading", "cell"), [("Point,", "{point},"), ("", ""), ("time,", "{row},")])
def test_a_wide_tables_positions_have_the_ids_of_its_readings(read_content, role, heading, cell):
    rows = (cell.format(point=row // 4 + 1, row=row) + f"{row // 4},2.5,-50,-60\n" for row in range(8))
    table = f"{heading}x,y,RSSI 1,RSSI 2\n{''.join(rows)}"
    positions = read_positions(InMemoryTable("t", table.encode()), 2, role=role)
    assert positions.xy.tolist() == [[0, 2.5], [1, 2.5]]
    assert positions.ids == list(dict.fromkeys(rx for _, _, rx, _ in read_content(table)))


def read_wide_tables(directory, first_table, second_table):
    paths = [directory / "survey.csv", directory / "test.csv"]
    for path, table in zip(paths, [first_table, second_table], strict=True):
        path.write_text(table)
    return sum(map(len, read_inputs(InputRequest(list(map(str, paths))))))


@pytest.mark.parametrize(
    ("first_table", "second_table", "message"),
    [
        ("id,x,y,A,B\n1,2,1,-50,-60\n", "id,x,y,A,B\n2,0,0,-50,-60\n01,5,1,-60,-50\n", "row 3: point '01' has other"),
        ("id,lat,lon,A,B\n1,51,4,-50,-60\n", "id,lat,lon,A,B\n1,51.0001,4,-60,-50\n", "row 2: point '1' has other"),
        ("id,x,y,floor,A,B\n1,2,1,0,-50,-60\n", "id,x,y,floor,A,B\n1,2,1,1,-60,-50\n", "row 2: point '1' has other"),
        ("A,B\n-50,-60\n", "A,B\n-60,-50\n", "row 2: would be one point with"),
    ],
)
def test_one_id_for_different_points_of_two_files_is_rejected(tmp_path, first_table, second_table, message):
    with pytest.raises(InputError, match=f"test.csv, {message} .*survey.csv, row 2"):
        read_wide_tables(tmp_path, first_table, second_table)


@pytest.mark.parametrize(
    ("first_table", "second_table"),
    [
        ("id,x,y,A,B\n1,2.04,1,-50,-60\n", "id,x,y,A,B\n1,2,1,-51,-61\n"),
        ("id,x,y,A,B\n1,2,1,-50,-60\n", "id,A,B\n1,-51,-61\n"),
        ("x,y,A,B\n2,1,-50,-60\n", "x,y,A,B\n5,1,-60,-50\n"),
        ("t,id,x,y,A,B\n0,7,2,1,-50,-60\n", "t,id,x,y,A,B\n9,7,5,1,-60,-50\n"),
    ],
)
def test_two_files_may_share_a_point_or_a_moving_tag(tmp_path, first_table, second_table):
    assert read_wide_tables(tmp_path, first_table, second_table) == 4


def test_seconds_since_midnight_are_no_day_numbers(read_content):
    times = [45418.395, 45418.395844, 45419.0]
    assert [row[0] for row in read_content("t,tx,rx,rssi\n" + "".join(f"{t},1,2,-50\n" for t in times))] == times


def test_k7_counts_packets_and_skips_unheard_and_aggregated_rows(tmp_path):
    (path := tmp_path / "trace.k7").write_text(
        '{"location": "hall", "channels": [11, 12]}\ndatetime,src,dst,channel,mean_rssi,pdr,tx_count\n'
        + "2024-05-06T09:30:01.0Z,0,1,11,-74.5,0.9,100\n"
        + "2024-05-06T09:30:01.0Z,,,11,-70,0.7,100\n"
        + "2024-05-06T09:30:01.0Z,,1,11,-70,0.7,100\n"
        + "2024-05-06T09:30:01.0Z,0,2,,,0.0,100\n" * 50
        + "2024-05-06T09:30:02.0Z,1,0,,-79.5,1.0\n"
    )
    with capture_logs() as logs:
        readings = Readings.concatenate(list(read_inputs(InputRequest([str(path)]))))
    assert (readings.rssi_dbm.tolist(), readings.count.tolist()) == ([-74.5, -79.5], [90, 1])
    assert [(log["log_level"], log["other"]) for log in logs] == [("info", 52)]


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_compressed_files_are_read_or_named_as_truncated(read_content, compress):
    data = compress(b"tx,rx,rssi\n1,2,-50\n")
    assert read_content(data) == [(None, "1", "2", -50)]
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_content(data[:-20])


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"\xd4\xc3\xb2\xa1\x02\x00\x04\x00" + bytes(range(256)), "capture file"),
        (b"%PDF-1.4\n", "Portable Document Format"),
        (b"SQLite format 3\0" + bytes(100), "SQLite"),
        (b"MATLAB 5.0 MAT-file" + bytes(range(256)), "MATLAB"),
        (b"PK\x03\x04" + bytes(range(256)), "ZIP archive"),
        ('<?xml version="1.0"?>\n<simconf></simconf>', "a Cooja simulation"),
        ("<!DOCTYPE html>\n<html>", "an HTML page"),
        ('[{"rssi": -60, "from": 1}' + ', {"rssi": -60, "from": 1}' * 5000 + "]", "JSON"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ('[site]\nname = "lab"\n', "a site file"),
        ("id,x,y\n1,0,0\n", "a table of positions"),
        ("distance,level\n1,-40\n2,-50\n", "a table with the header 'distance,level'"),
        ("1,2,-60,-61\n1,3,-70,-71\n", "a table without a header row"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_in_no_known_format_is_described(read_content, content, description):
    with pytest.raises(InputError, match=description) as raised:
        read_content(content)
    assert "baud" not in str(raised.value)


def test_a_file_on_which_the_pattern_keeps_timing_out_is_rejected(read_content):
    with pytest.raises(InputError, match=r"on lines such as 'aaa.*it backtracks"):
        read_content(
            ("a" * 59 + "!: 1 -1\n") * 40,
            pattern=r"^(?:a|aa)+: (?P<sender>\d) (?P<rssi>-\d)",
            unit="dbm",
            format="text",
        )
