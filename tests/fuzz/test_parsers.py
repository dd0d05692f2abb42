"""Property tests that mutate valid inputs of every parser. `make fuzz` runs them under coverage guidance."""

import io
import tempfile
import tomllib
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.errors import MotefixError
from motefix.inputs.csv_export import format_readings_csv
from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from motefix.readings import Readings
from motefix.site.sinks import Sink
from motefix.storage import recording
from motefix.tables import reader
from motefix.tables.positions import read_positions
from motefix.tables.source import InMemoryTable
from motefix_protocol import framing
from motefix_protocol.fields import LinkEntry, ReportHeader
from motefix_protocol.forwarder import ForwarderClient
from motefix_protocol.messages import LinkReport
from motefix_protocol.packets import Packet
from support.log_formats import DECLARED_SINK_TOML, LOG_WRITERS
from support.workbooks import encode_ods

SINK = Sink(**tomllib.loads(DECLARED_SINK_TOML)["sinks"][0], node="1")
SINKS = [SINK, SINK.model_copy(update={"framing": "text"}), SINK.model_copy(update={"url": "sf://localhost"})]
LOGS = {name: writer.write([(1.5, 2, 3, -60), (2.5, 126, 4, -45)]) for name, writer in LOG_WRITERS.items()}
REPORT = LinkReport(ReportHeader(4, 1, 1), (LinkEntry(7, -60, 26, 3),))
PACKET = Packet(0xFFFF, 4, 0x22, REPORT.AM_TYPE, REPORT.encode()).encode()
DUMPS = [framing.encode_mote_frame(PACKET), *(data for name, data in LOGS.items() if name.startswith("raw"))]
BLOCK = recording.encode_block(
    [recording.SinkConfigRecord.from_sinks(SINKS), recording.DataRecord(0, 1.0, 1.0, b"".join(DUMPS))]
)


@st.composite
def mutate(draw, valid_inputs):
    """Draw one of `valid_inputs`, with short slices replaced by arbitrary bytes or by its own slices."""
    data = bytearray(draw(st.sampled_from(valid_inputs)))
    for _ in range(draw(st.integers(0, 8))):
        offsets = st.integers(0, len(data))
        start = draw(offsets)
        own_slices = offsets.map(lambda offset: bytes(data[offset : offset + 32]))
        data[start : start + draw(st.integers(0, 8))] = draw(st.binary(max_size=8) | own_slices)
    return bytes(data)


def assert_in_range(readings):
    assert ((readings.rssi_dbm >= -130) & (readings.rssi_dbm <= 20)).all()


def assert_file_is_read_or_rejected(data, **options):
    with tempfile.TemporaryDirectory() as directory, suppress(MotefixError):
        path = Path(directory, "input")
        path.write_bytes(data)
        events = read_inputs(InputRequest([str(path)], sender="2", **options), [SINK])
        batches = [event for event in events if isinstance(event, Readings)]
        for readings in batches:
            assert_in_range(readings)
        list(format_readings_csv(batches))


def assert_stream_is_decoded(data, is_block=False):
    decoder = StreamDecoder(SINKS)
    for sink_index in range(len(SINKS)):
        for chunk in [data] if is_block else (data[:7], b"", data[7:40], data[40:]):
            decoder.feed(Chunk(sink_index, 1.0, chunk))
        assert all(isinstance(problem, str) for problem in decoder.list_problems(sink_index))
    assert_in_range(decoder.take_readings())


@given(mutate([*LOGS.values(), recording.FIRST_LINE + BLOCK]))
def test_a_mutated_file_is_read_or_rejected(data):
    assert_file_is_read_or_rejected(data)


@given(mutate([zlib.decompress(BLOCK[recording.BLOCK_HEADER.size :])]))
def test_mutated_records_behind_a_valid_checksum_are_read_or_rejected(data):
    body = zlib.compress(data)
    header = recording.BLOCK_HEADER.pack(recording.BLOCK_MARKER, len(body), len(body) ^ 0xFFFFFFFF)
    assert_file_is_read_or_rejected(recording.FIRST_LINE + header + body)


@given(mutate([*DUMPS, b"booted\n" + LOGS["contiki"]]))
def test_a_mutated_serial_stream_never_raises(data):
    assert_stream_is_decoded(data)


@given(mutate([framing.FLAG.join(framing.Deframer().feed(data)[0]) for data in DUMPS]))
def test_mutated_frame_bodies_behind_a_valid_crc_never_raise(data):
    assert_stream_is_decoded(b"".join(map(framing.encode_frame, data.split(framing.FLAG))))


@given(mutate([bytes([len(PACKET)]) + PACKET]))
def test_a_mutated_serial_forwarder_stream_never_raises(data):
    assert_stream_is_decoded(ForwarderClient().feed(data), is_block=True)


CASES = Path(__file__).parents[1] / "inputs" / "cases"
READINGS_TABLES = [
    *(
        (CASES / name).read_bytes()
        for name in ("k7-trace/hall.k7", "wide-table/points.csv", "cooja-microseconds/test.log")
    ),
    b'Lab\ntime;x;y;A;B;note\n2025-03-01 10:00:00;1,5;2;-50,5;100;"a\nb"\n2025-03-01 10:00:01;1,5;2;-51;-60;\n',
    b",1,2\n1,,-50\n2,-60,\n",
    b"t,tx,rx,rssi,channel,count\n" + b"0,1,2,-50,26,1\n1,07,2,-51,A,\n" * 2,
]
POSITION_TABLES = [
    (CASES / "csc-anchors/sim.csc").read_bytes(),
    (CASES / "wide-table/points.csv").read_bytes(),
    b'{"items": [{"network_address": "m3-1.site.example", "uid": "b080", "mobile": 0, "x": "1", "y": 2, "z": null}]}',
    b"id,lat,lon,floor,role\n1,50.1,4.2,0,anchor\n2,50.1001,4.2,1,tag\n",
]
ODS = zipfile.ZipFile(io.BytesIO(encode_ods([["id", "x", "y"], ["a", 1.5, 2]])))


def assert_positions_are_read_or_rejected(data, role):
    with suppress(MotefixError):
        table = read_positions(InMemoryTable("table", data), 10, role=role)
        assert len(table.ids) == len(table.xy) > 0
        assert (abs(table.xy) <= 1e7).all()


@given(mutate(READINGS_TABLES), st.sampled_from([0, 10**9]), st.booleans())
def test_a_mutated_readings_table_is_read_or_rejected_by_either_parser(data, arrow_threshold, sort_by_time):
    with patch.object(reader, "MIN_ARROW_BLOCK_LENGTH", arrow_threshold):
        assert_file_is_read_or_rejected(data, sort_by_time=sort_by_time)


@given(mutate([(CASES / "pattern-date-time/run.log").read_bytes()[:300]]))
def test_a_mutated_log_with_dates_is_read_or_rejected(data):
    pattern = r"^\[(?P<t>[^]]+)\].* (?P<receiver>\d+)\.mote <.*from (?P<sender>\d+), rssi (?P<rssi>-?\d+)"
    assert_file_is_read_or_rejected(data, pattern=pattern, unit="dbm")


@given(mutate(POSITION_TABLES), st.sampled_from(["anchor", "survey", "tag"]))
def test_a_mutated_position_table_or_node_list_is_read_or_rejected(data, role):
    assert_positions_are_read_or_rejected(data, role)


@settings(max_examples=8)
@given(mutate([ODS.read("content.xml")]))
def test_a_mutated_workbook_behind_a_valid_checksum_is_read_or_rejected(content):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in ODS.namelist():
            archive.writestr(name, content if name == "content.xml" else ODS.read(name))
    assert_positions_are_read_or_rejected(data.getvalue(), "anchor")
