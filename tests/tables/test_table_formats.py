"""One table in the forms that people save and type gives one result, or a message with the row and the cause."""

import io
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motefix import limits
from motefix.errors import MotefixError
from motefix.inputs.readings_table import COLUMNS, convert_rows, has_readings_header
from motefix.readings import Readings
from motefix.tables import reader
from motefix.tables.columns import RSSI, RX
from motefix.tables.header import find_header
from motefix.tables.positions import read_positions
from motefix.tables.text import decode_text
from support.log_formats import list_rows

BLOCK_BYTES = 20_000
ANCHORS = "id,x,y\n007,1.5,-2.25\nKüche,12.125,4\n"
READINGS = "t,tx,rx,rssi_dbm,channel\n0.5,007,Küche,-60.5,26\n1.125,,3,-91,\n"


@pytest.fixture(autouse=True, params=["csv", "arrow"])
def select_parser(request, monkeypatch):
    """Run each test with either parser, whatever the size of its table."""
    monkeypatch.setattr(reader, "MIN_ARROW_BLOCK_LENGTH", 0 if request.param == "arrow" else 10**9)


def read_row_batches(stream, name, columns, block_bytes=BLOCK_BYTES):
    table = reader.TableReader(stream, name, block_bytes)
    header = find_header(table.head_lines, name, columns)
    return table.read_batches(header, header.locate_columns(columns, name))


def read_readings_table(stream, name):
    return map(convert_rows, read_row_batches(stream, name, COLUMNS))


def is_detected(content):
    return has_readings_header(decode_text(content).split("\n"))


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def map_lines(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


VARIANTS = {
    "clean": lambda text: text,
    "decimal commas": use_decimal_commas,
    "semicolons with points": lambda text: text.replace(",", ";"),
    "quoted decimal commas": lambda text: map_lines(
        use_decimal_commas(text), lambda line: '"' + line.replace(";", '","') + '"'
    ),
    "tabs": lambda text: text.replace(",", "\t"),
    "tabs with decimal commas": lambda text: use_decimal_commas(text).replace(";", "\t"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "doubled carriage returns": lambda text: text.replace("\n", "\r\r\n"),
    "no last line break": str.rstrip,
    "title": lambda text: "Lab 3, second try,,\n,,\n" + text,
    "sep line": lambda text: "sep=;\n" + use_decimal_commas(text),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n  \n"),
    "comments": lambda text: text.replace("\n", "\n# moved, on Monday\n"),
    "commented header": lambda text: "# " + text,
    "repeated header": lambda text: text + text.splitlines()[0],
    "padding": lambda text: text.replace(",", " ,\xa0 "),
    "padded quotes": lambda text: map_lines(text, lambda line: '"' + line.replace(",", '", "') + '"'),
    "reversed columns": lambda text: map_lines(text, lambda line: ",".join(line.split(",")[::-1])),
    "notes": lambda text: map_lines(text, lambda line: line + ',"a ""5"" nail,\nrusty"').replace(
        '"a ""5"" nail,\nrusty"', "note", 1
    ),
    "latin-1 notes": lambda text: text.encode().replace(b"\n", b",\xe9\n"),
    "index column": lambda text: map_lines(text, lambda line: "0," + line).removeprefix("0"),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "headings": lambda text: text.replace("id,x,y", "Node ID, X (m), Y [metres]").replace(
        "t,tx,rx,rssi_dbm", "Time (s),Sender,RX,RSSI (dBm)"
    ),
    "units in cells": lambda text: text.replace("1.5", "1.5 m").replace("-91", "-91dBm"),
    "kept as text": lambda text: text.replace("007", "'007"),
    "NA for nothing": lambda text: text.replace(",,", ",NA,").replace(",\n", ",NA\n"),
    "short row": lambda text: text.replace(",\n", "\n"),
}


def encode_content(content):
    return content if isinstance(content, bytes) else content.encode()


def parse_positions(directory, content, max_rows=10):
    (directory / "a.csv").write_bytes(encode_content(content))
    return read_positions(directory / "a.csv", max_rows)


def parse_readings(content):
    return Readings.concatenate(list(read_readings_table(io.BytesIO(encode_content(content)), "r.csv")))


@pytest.mark.parametrize("variant", VARIANTS)
def test_position_table_variants_are_equivalent(variant, tmp_path):
    table = parse_positions(tmp_path, VARIANTS[variant](ANCHORS))
    assert table.ids == ["007", "Küche"]
    assert table.xy.tolist() == [[1.5, -2.25], [12.125, 4]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_readings_table_variants_are_equivalent(variant):
    content = VARIANTS[variant](READINGS)
    assert is_detected(encode_content(content))
    read = parse_readings(content)
    names = [*read.ids, None]
    assert [(names[tx], names[rx]) for tx, rx in zip(read.tx, read.rx, strict=True)] == [("007", "Küche"), (None, "3")]
    assert np.array_equal(
        [read.t, read.rssi_dbm, read.channel, read.count], [[0.5, 1.125], [-60.5, -91], [26, -1], [1, 1]]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("id,x,y\n", "no rows"),
        ("1,0,0\n", "no header row"),
        ("id x y\n1 0 0\n", "with commas, semicolons or tabs"),
        (b"PK\3\4\0\0\0\x08", "save the sheet as CSV"),
        ("id,lat,y\n1,0,0\n", "row 1: no column x"),
        ("id,x,y,X\n1,0,0,0\n", "row 1: 2 columns are headed 'x'"),
        ("id,x (cm),y\n1,0,0\n", "row 1: column 'x (cm)' is in 'cm'"),
        ("id,x,y,z_mm\n1,0,0,0\n", "row 1: column 'z_mm' is in 'mm'"),
        ("Positions in feet\nid,x,y\n1,0,0\n", "row 2: the title says 'feet'"),
        ("Title\nid,x,y\n\n1,0,30 cm\n", "row 4: y '30 cm' is in 'cm'"),
        ("id,x,y\n1,0,0\n2,3\n", "row 3: y is missing"),
        ("id,x,y\n,0,0\n", "row 2: id is missing"),
        ("id,x,y\n1,nan,0\n", "is missing"),
        ("id,x,y\n1,inf,0\n", "row 2: x 'inf' is not a number"),
        ("id,x,y\n1,1_5,0\n", "row 2: x '1_5' is not a number"),
        ("id,x,y\n1,20000000,0\n", "row 2: x '20000000' is beyond the limit"),
        ("id,x,y\n1,2,5,3,5\n", "row 2: more cells than the header's 3; with decimal commas"),
        ("id;x;y\n1;1.234;0,5\n", "row 2: x '1.234' could be 1.234 or 1234"),
        ("id\tx\ty\n1\t1,234\t5\n", "row 2: x '1,234' could be 1.234 or 1234"),
        ('id,x,y\n1,"1,234.5",0\n', "row 2: x '1,234.5' has a thousands separator"),
        ('id,x,y,note\n1,0,0,ok\n2,1,1,"open\n3,2,2,\n', "row 3: a cell opens a quote"),
        ('id,x,y,note\n1,0,0,"big\n2,1,1,"small\n', "row 2: a cell opens a quote"),
        ("id,x,y\n1,2,3,,5\n", "row 2: more cells"),
        ("id,x,y\n1,2,1_000.5\n", "row 2: y '1_000.5' is not a number"),
        ("id,x,y\n1,1,2\nTotal,1,2\n", "row 3: id 'Total' is a spreadsheet's summary"),
        ("id,x,y\nKüche,0,0\n".encode("cp1252"), "is not UTF-8 text"),
        ("id,x,y\n\x1b[1m,0,0\n", "control character"),
        (f"id,x,y\n{'a' * 200},0,0\n", "longer than 128 characters"),
        ("id,x,y,floor\n1,0,0,1.5\n", "row 2: floor '1.5' is not a whole number"),
        ("id,x,y,floor\n1,0,0,1\n2,0,0,\n", "row 3: floor is missing"),
        ("id,x,y\n" + "1,0,0\n" * 11, "row 12: more than 10 rows"),
        pytest.param("id,x,y\n1,0," + "0" * limits.MAX_LINE_BYTES + "\n", "row 2: longer than", id="long line"),
    ],
)
def test_invalid_position_table_error_names_row_and_cause(content, message, tmp_path):
    with pytest.raises(MotefixError, match=r"a\.csv") as raised:
        parse_positions(tmp_path, content)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,tx,rssi\n0,1,-50\n", "row 1: no column rx"),
        ("t (ms),tx,rx,rssi\n0,1,2,-50\n", "is in 'ms'"),
        ("t,tx,rx,rssi (raw)\n0,1,2,-50\n", "is in 'raw'"),
        ("t,tx,rx,rssi\n1740823200000,1,2,-50\n", "row 2: t '1740823200000' is too large for seconds"),
        ("t,tx,rx,rssi\n01/02/2025 10:00,1,2,-50\n", "row 2: t '01/02/2025 10:00' is neither seconds nor an ISO time"),
        ("t,tx,rx,rssi\n0,1,,-50\n", "row 2: rx is missing"),
        ("t,tx,rx,rssi,channel\n0,5,1,2,-50,\n", "row 2: channel '-50' is negative"),
        ("tx,rx,rssi,count\n1,2,-50,0\n", "row 2: count '0'"),
    ],
)
def test_invalid_readings_table_is_detected_and_rejected(content, message):
    assert is_detected(content.encode())
    with pytest.raises(MotefixError) as raised:
        parse_readings(content)
    assert message in str(raised.value)


@pytest.mark.parametrize("head", [ANCHORS, "rx,3,rssi,-70\n", "Rssi Message received from node 1: Rssi = -3\n", "~E\0"])
def test_other_input_is_not_recognised(head):
    assert not is_detected(head.encode())


@pytest.mark.parametrize(
    "cell", ["2025-03-01T10:00:00.5Z", "2025-03-01 12:00:00.500+02:00", "2025/03/01 05:00:00.5", "1740823200.5"]
)
def test_time_formats_are_equivalent(cell, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        t = parse_readings(f"t,tx,rx,rssi\n{cell},1,2,-50\n").t
    time.tzset()
    assert t.tolist() == [1740823200.5]


def test_optional_columns():
    read = parse_readings("rssi,rx,tx,count,channel\n-50,1,2,8,11.0\n-51,1,2,,A\n,1,2,1,B\n-53,1,2,1,A\n")
    assert np.isnan(read.t).all()
    assert read.count.tolist() == [8, 1, 1, 1]
    assert read.channel[0] == 11
    assert read.channel[1] == read.channel[3] != read.channel[2]
    assert np.isnan(read.rssi_dbm).tolist() == [False, False, True, False]


def test_a_long_table_is_streamed_and_its_rows_are_counted():
    stream = io.BytesIO(b"tx,rx,rssi\n" + b"1,2,-50\n\n" * (pairs := BLOCK_BYTES) + b"1,2,weak\n")
    batches = read_readings_table(stream, "r.csv")
    assert len(next(batches)) < pairs / 2
    assert stream.tell() < len(stream.getvalue()) / 2
    with pytest.raises(MotefixError, match=f"row {2 * pairs + 2}: rssi 'weak'"):
        list(batches)


def test_the_decimal_mark_holds_from_batch_to_batch():
    stream = io.BytesIO(b"tx\trx\trssi\n1\t2\t-50,5\n1\t2\t-51,125\n")
    assert [rows.parse_numbers(RSSI)[0] for rows in read_row_batches(stream, "r.csv", COLUMNS, 1)] == [-50.5, -51.125]


@given(st.lists(st.tuples(st.text('abé ,"1', min_size=1), st.floats(-99, 0)), min_size=1), st.integers(1, 200))
def test_batch_size_never_changes_the_result(table, size):
    lines = "".join(f'1,"q{name.replace(chr(34), chr(34) * 2)}n",{dbm!r}\n' for name, dbm in table)
    index, read = {}, []
    for rows in read_row_batches(io.BytesIO(f"tx,rx,rssi\n{lines}".encode()), "r.csv", COLUMNS, size):
        read += zip(rows.parse_ids(RX, index), rows.parse_numbers(RSSI), strict=True)
    assert [(list(index)[number], dbm) for number, dbm in read] == [(f"q{name}n", dbm) for name, dbm in table]


def test_a_table_of_several_batches_is_read_whole(tmp_path):
    count = reader.BLOCK_BYTES // 20
    table = parse_positions(
        tmp_path, "id,x,y\n" + "".join(f"sensor number {n // 2},{n / 8},-1\n" for n in range(count)), count
    )
    assert table.ids == [f"sensor number {n // 2}" for n in range(count)]
    assert np.array_equal(table.xy[:, 0], np.arange(count) / 8)


cell_texts = st.sampled_from(
    [
        "",
        "7",
        "07",
        "0",
        "0x1A",
        "+7",
        " 7",
        "70000",
        "-60",
        "-60.5",
        "1e2",
        "inf",
        "nan",
        "NA",
        "é",
        '"a,b"',
        '"1"',
        "1,5",
    ]
)
time_texts = st.sampled_from(["1.5", "2", "", "2025-03-30 02:30:00", "2025-10-26T02:30:00.25", "2025-03-01T10:00:00Z"])


@given(st.lists(st.tuples(time_texts, st.lists(cell_texts, max_size=5)), min_size=1, max_size=4), st.sampled_from(",;"))
def test_both_parsers_give_the_same_readings_or_the_same_error(monkeypatch, rows, delimiter):
    lines = ["t", "tx", "rx", "rssi", "channel"], *([t, *cells] for t, cells in rows)
    content = "".join(delimiter.join(line) + "\n" for line in lines).encode()
    results = []
    for threshold in (0, 10**9):
        monkeypatch.setattr(reader, "MIN_ARROW_BLOCK_LENGTH", threshold)
        try:
            results.append(list_rows(read_readings_table(io.BytesIO(content), "r.csv")))
        except MotefixError as error:
            results.append(str(error).partition(":")[0])
    assert repr(results[0]) == repr(results[1])


@pytest.mark.parametrize("node_id", ["007", "0x07", "70000", "a7", "-7"])
def test_an_id_keeps_its_spelling_after_many_plain_numbers(node_id):
    readings = parse_readings("tx,rx,rssi\n" + "7,1,-60\n" * 200 + f"{node_id},1,-61.5\n")
    assert list_rows([readings])[-2:] == [(None, "7", "1", -60), (None, node_id, "1", -61.5)]


def test_local_times_follow_daylight_saving(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        t = parse_readings("t,tx,rx,rssi\n2025-03-30 01:59:59,1,2,-50\n2025-03-30 03:00:00,1,2,-50\n").t
    time.tzset()
    assert t.tolist() == [1743296399, 1743296400]


@pytest.mark.parametrize("preceding_rows", [1, 5000])
def test_the_line_limit_is_exact(preceding_rows):
    start = "tx,rx,rssi,note\n" + "1,2,-50,\n" * preceding_rows
    line = "1,2,-50,".ljust(limits.MAX_LINE_BYTES, "x")
    assert len(parse_readings(f"{start}{line}\n")) == preceding_rows + 1
    with pytest.raises(MotefixError, match=f"row {preceding_rows + 2}: longer than the limit of 65,536"):
        parse_readings(f"{start}{line}x\n")


@given(
    st.sampled_from(["", READINGS, use_decimal_commas(READINGS)]),
    st.text('0123,;.:-"#\n\r\te/T\0 x'),
    st.binary(max_size=9),
)
def test_any_bytes_give_readings_or_a_message(start, text, junk):
    content = (start + text).encode() + junk
    is_detected(content)
    try:
        batches = list(read_readings_table(io.BytesIO(content), "r.csv"))
    except MotefixError as error:
        assert str(error).startswith("r.csv")
    else:
        assert all((batch.rx >= 0).all() and not np.isinf(batch.t).any() for batch in batches)
