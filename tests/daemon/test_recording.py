import io
import os
import resource
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motefix.daemon.recorder import Recorder
from motefix.errors import MotefixError
from motefix.events import TickCheckpoint
from motefix.inputs.files import read_inputs
from motefix.inputs.recording import RecordingReader
from motefix.inputs.request import InputRequest
from motefix.readings import Readings
from motefix.site.sinks import Sink
from motefix.storage.recording import FIRST_LINE, DataRecord, SinkConfigRecord, TickRecord, encode_block
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support.harness import run_motefix

SINKS = SinkConfigRecord.from_sinks([Sink(url="/dev/ttyUSB0", node="3")])
FRAME = encode_mote_frame(build_rssi_demo_packet(101, -60).encode())
BLOCKS = [encode_block([DataRecord(0, t, t, FRAME)]) for t in range(10)]
HEADER = FIRST_LINE + encode_block([SINKS])


def read_events(data):
    return list(RecordingReader().read(io.BytesIO(data), "test.mfx"))


def read_times(data):
    return [t for event in read_events(data) if isinstance(event, Readings) for t in event.t]


@given(st.integers(0, len(b"".join(BLOCKS))), st.sampled_from([b"", bytes(4096)]))
def test_truncation_loses_only_the_last_block(length, padding):
    complete_count = sum(len(b"".join(BLOCKS[: index + 1])) <= length for index in range(10))
    assert read_times(HEADER + b"".join(BLOCKS)[:length] + padding)[:complete_count] == list(range(complete_count))


@given(st.integers(0, len(BLOCKS[4]) - 1), st.integers(1, 255))
def test_corruption_loses_only_one_block(offset, mask):
    damaged = bytearray(BLOCKS[4])
    damaged[offset] ^= mask
    assert set(read_times(HEADER + b"".join([*BLOCKS[:4], damaged, *BLOCKS[5:]]))) ^ set(range(10)) <= {4}


@pytest.mark.parametrize(("sinks", "nodes"), [([Sink(url="/dev/ttyUSB0", node="4")], []), ([], ["4"])])
def test_site_file_or_option_overrides_a_recorded_sink_node(tmp_path, sinks, nodes):
    path = tmp_path / "a.mfx"
    path.write_bytes(HEADER + BLOCKS[0])
    (readings,) = read_inputs(InputRequest([str(path)], nodes), sinks)
    assert readings.ids[readings.rx[0]] == "4"


def test_more_recordings_than_the_open_file_limit(tmp_path):
    for number in range(100):
        (tmp_path / f"{number:03}.mfx").write_bytes(HEADER + BLOCKS[0])
    limit_open_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (40, 40))
    assert run_motefix("decode", *tmp_path.glob("*.mfx"), preexec_fn=limit_open_files).stdout.count("\n") == 101


def test_unsupported_format_version_is_reported():
    with pytest.raises(MotefixError, match="recording format 99"):
        read_events(b"motefix recording 99\n")


def test_recordings_stay_under_the_size_cap_and_each_replays_alone(tmp_path):
    (tmp_path / "unrelated.mfx").write_text("not the daemon's")
    recorder = Recorder(tmp_path, 100_000)
    recorder.write([SINKS, TickRecord(0, 0, 17)])
    for t in range(100):
        recorder.write([DataRecord(0, t, t, os.urandom(3_000) + FRAME)])
    recorder.close()
    files = sorted(tmp_path.glob("0*.mfx"))
    assert 70_000 < sum(file.stat().st_size for file in files) <= 100_000
    assert read_times(files[-1].read_bytes())[-1] == 99
    assert TickCheckpoint(0, 0, 17) in [
        event for event in read_events(files[0].read_bytes()) if isinstance(event, TickCheckpoint)
    ]
    assert (tmp_path / "unrelated.mfx").exists()
