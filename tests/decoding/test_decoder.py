import json
import struct
import tomllib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.site.sinks import Sink, SinkList
from motefix_protocol import forwarder, framing
from motefix_protocol.fields import LinkEntry, ReportHeader
from motefix_protocol.messages import LinkReport
from motefix_protocol.packets import Packet
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support.log_formats import (
    DECLARED_SINK_TOML,
    PATTERN,
    encode_ctp_frame,
    encode_printf_frames,
    encode_telos_1x_frame,
    list_rows,
)

RSSI_DEMO_SINK = Sink(url="x", node="1")
DECLARED_SINK = Sink(**tomllib.loads(DECLARED_SINK_TOML)["sinks"][0], node="1")


def encode_packet_frame(am_type, payload, source=2, group=0x22):
    return framing.encode_mote_frame(Packet(0xFFFF, source, group, am_type, payload).encode())


def encode_rssi_demo_frame(sender, dbm):
    return framing.encode_mote_frame(build_rssi_demo_packet(sender, dbm).encode())


def build_text_sink(unit="dbm", pattern=PATTERN, **options):
    return Sink(url="x", node="1", framing="text", text=[{"pattern": pattern, "unit": unit, **options}])


def decode_chunks(sink, *chunks):
    """Return (sender, receiver, rssi_dbm) of each reading, the diagnosed problems, and the counters."""
    decoder = StreamDecoder([sink])
    for data in chunks:
        decoder.feed(Chunk(0, 5.0, data))
    return (
        [row[1:] for row in list_rows([decoder.take_readings()])],
        " ".join(decoder.list_problems(0, is_final=True)),
        decoder.counters[0],
    )


def test_known_frames_give_their_dbm(data_directory):
    for vector in json.loads((data_directory / "protocol/vectors.json").read_text())["frames"]:
        expect, expected = vector["expect"], []
        if "rssi_dbm" in expect:
            expected = [(str(expect["src"]), "1", expect["rssi_dbm"])]
        elif "avg_dbm" in expect:
            expected = [(None, "1", expect["avg_dbm"])]
        assert decode_chunks(RSSI_DEMO_SINK, bytes.fromhex(vector["wire"]))[0] == expected, vector["name"]


@pytest.mark.parametrize(
    ("name", "readings", "problem"),
    [
        ("rssidemo-sweep", [("2", "1", -100 + n % 101) for n in range(114)], ""),
        ("rssidemo-3senders", [(("2", "126", "300")[n % 3], "1", -100 + n % 101) for n in range(192)], ""),
        ("rssitoserial", [(None, "1", -100)] * 88, ""),
        ("basestation", [], "measures no RSSI"),
        ("basestation154", [], "measures no RSSI"),
        ("ctp-overheard", [], "only AM type 112, 113"),
        ("ctp-root", [], "only AM type 114, 147"),
        ("printf", [], "none fits a pattern"),
    ],
)
def test_captures_give_expected_readings_and_diagnoses(data_directory, name, readings, problem):
    actual, problems, counters = decode_chunks(
        RSSI_DEMO_SINK, (data_directory / f"protocol/captures/tinyos2-{name}.bin").read_bytes()
    )
    assert (actual, counters.crc_errors, counters.other) == (readings, 0, 0 if readings else counters.frames)
    assert problem in problems if problem else not problems


def test_close_range_values_decode_in_any_group():
    stream = [
        encode_packet_frame(10, struct.pack(">h", raw), group=group)
        for group in (0, 0x22, 0x3F)
        for raw in (-1, 0, 1, 35)
    ]
    assert [dbm for *_, dbm in decode_chunks(RSSI_DEMO_SINK, *stream)[0]] == [-46, -45, -44, -10] * 3


def test_zero_register_is_a_reading_only_from_rssi_base():
    zero = encode_packet_frame(10, b"\0\0")
    actual, problems, _ = decode_chunks(RSSI_DEMO_SINK, zero * 50)
    assert not actual
    assert "this sink measures no RSSI" in problems
    assert decode_chunks(RSSI_DEMO_SINK, encode_rssi_demo_frame(2, -45))[:2] == ([("2", "1", -45)], "")
    assert len(decode_chunks(RSSI_DEMO_SINK, encode_packet_frame(10, b"\0\1", source=9), zero * 50)[0]) == 1
    assert (
        len(decode_chunks(RSSI_DEMO_SINK, encode_packet_frame(10, b"\0\1"), b"", zero * 50)[0]) == 1
    )  # reflashed, then reopened


def test_a_wrong_length_field_is_no_reading():
    actual, _, counters = decode_chunks(
        RSSI_DEMO_SINK, framing.encode_mote_frame(build_rssi_demo_packet(2, -60).encode() + b"\0")
    )
    assert (actual, counters.other) == ([], 1)


def test_a_report_heard_by_two_sinks_counts_once():
    report = LinkReport(ReportHeader(4, 1, 1), (LinkEntry(7, -60, 26, 3),))
    decoder = StreamDecoder([RSSI_DEMO_SINK, Sink(url="y")])
    for sink in (1, 0):
        decoder.feed(Chunk(sink, 5.0, encode_packet_frame(report.AM_TYPE, report.encode())))
    assert list_rows([decoder.take_readings()]) == [(5.0, "7", "4", -60)]
    assert [(counters.readings, counters.other) for counters in decoder.counters] == [(0, 0), (1, 0)]
    assert decoder.motes[4].duplicates == 1


def test_frames_are_acknowledged_in_both_directions():
    decoder = StreamDecoder([RSSI_DEMO_SINK])
    assert (
        decoder.feed(Chunk(0, 1, framing.encode_host_frame(build_rssi_demo_packet(2, -60).encode(), 0x26))).hex()
        == "7e43263b1c7e"
    )
    assert len(decoder.take_readings()) == 1
    sent, _ = framing.Deframer().feed(b"".join(decoder.encode_command(0, 0xFFFF, 6, b"~") for _ in range(4)))
    assert [body[:2] for body in sent] == [bytes([0x44, sequence]) for sequence in (1, 2, 3, 4)]
    assert "acknowledges no command" in decoder.list_problems(0)[0]
    decoder.feed(Chunk(0, 2, framing.encode_ack_frame(sent[0])))
    assert (decoder.counters[0].acks, decoder.list_problems(0)) == (1, [])


def test_a_ctp_packet_overheard_twice_counts_once_and_unused_slots_never():
    stream = (
        encode_ctp_frame(4, 1, [(7, -60), (8, -45)]) * 2
        + encode_ctp_frame(4, 2, [])
        + encode_ctp_frame(5, 1, [(0xFFFF, -45), (7, -70)])
    )
    assert decode_chunks(DECLARED_SINK, stream)[0] == [("7", "4", -60), ("8", "4", -45), ("7", "5", -70)]


def test_a_declared_type_hides_the_built_in_one():
    layout = {"fields": ["rssi:i8", "ch:u8"], "channel": "ch", "sender": "nobody", "receiver": "am.source"}
    decoder = StreamDecoder(
        [Sink(url="x", node="1", binary=[{"am_type": 10, "unit": "dbm", **layout}]), RSSI_DEMO_SINK]
    )
    for sink in (0, 1):
        decoder.feed(Chunk(sink, 5.0, encode_packet_frame(10, b"\xff\x0f" if sink == 0 else b"\xff\xec")))
    readings = decoder.take_readings()
    assert list_rows([readings]) == [(5.0, None, "2", -1), (5.0, "2", "1", -65)]
    assert list(readings.channel) == [15, -1]


@pytest.mark.parametrize(
    ("unit", "value"),
    {"dbm": -65, "dbm-u8": 191, "dbm-u16": 65471, "register": -20, "register-u8": 236, "register-u16": 65516}.items(),
)
def test_each_unit_converts_to_dbm(unit, value):
    assert decode_chunks(build_text_sink(unit), f"from 7, rssi {value}\r\n".encode())[0] == [("7", "1", -65)]


def test_a_line_with_several_neighbours_and_a_line_of_energy():
    sink = build_text_sink(pattern=r"(?P<sender>\d+):(?P<rssi>-\d+)")
    assert decode_chunks(sink, b"heard 7:-60 8:-70\n")[0] == [("7", "1", -60), ("8", "1", -70)]
    sink = build_text_sink("read-rssi", r"noise (?P<rssi>\d+)", sender="nobody")
    assert decode_chunks(sink, b"noise 72\n")[0] == [(None, "1", -100)]


def test_a_match_never_spans_lines():
    sink = build_text_sink(pattern=r"(?P<sender>\d+)\s+(?P<rssi>-\d+)( on (?P<channel>\d+))?")
    assert decode_chunks(sink, b"7 -60\ncount 9\n-70\n8 -80 on 26\n")[0] == [("7", "1", -60), ("8", "1", -80)]


def test_lines_are_never_spliced_across_a_gap():
    frames = encode_printf_frames(b"".join(b"from 7, rssi -%d\n" % level for level in range(60, 90)))
    for lost in range(len(frames)):
        damaged = [*frames[:lost], frames[lost][:9] + frames[lost][10:], *frames[lost + 1 :]]
        levels = [-dbm for *_, dbm in decode_chunks(DECLARED_SINK, *damaged)[0]]
        assert levels == sorted({*levels} & {*range(60, 90)})
        assert 27 <= len(levels) < 30
    assert decode_chunks(build_text_sink(), b"from 7, rssi -6", b"", b"9\nfrom 8, rssi -70\n")[0] == [("8", "1", -70)]
    assert decode_chunks(build_text_sink(), b"x" * 200_000, b"from 7, rssi -60\nfrom 8, rssi -70\n")[0] == [
        ("8", "1", -70)
    ]


def format_lines(*values):
    return b"".join(b"from 7, rssi %d\n" % value for value in values) * 20


@pytest.mark.parametrize(
    ("sink", "stream", "expected_message"),
    [
        (RSSI_DEMO_SINK, bytes([0x98, 0xE6, 0x80, 0x7E, 0xF8, 0x18, 0x00]) * 30, "try baud = 57600"),
        (Sink(url="x", baud=57600), bytes([0x98, 0xE6, 0x80]) * 30, "try baud = 115200"),
        (build_text_sink(), bytes([0x98, 0xE6, 0x80, 0x0A]) * 30, "try baud = 57600"),
        (RSSI_DEMO_SINK, format_lines(-60), "sends text, not TinyOS frames"),
        (build_text_sink(), b"".join(encode_printf_frames(format_lines(-60))), "sends TinyOS frames, not bare text"),
        (RSSI_DEMO_SINK, encode_telos_1x_frame(10, b"\xff\xec"), "TinyOS 1.x frames"),
        (Sink(url="x"), encode_rssi_demo_frame(2, -60), "give the sink's node"),
        (RSSI_DEMO_SINK, (encode_rssi_demo_frame(2, -60) * 5 + encode_rssi_demo_frame(2, -60)[:-3]) * 10, "is damaged"),
        (build_text_sink("register"), format_lines(236, 220), "read as unsigned"),
        (build_text_sink("register"), format_lines(-50, -65, -80), "45 dB too low"),
        (build_text_sink("dbm"), format_lines(-5, -20, -35), "45 dB too high"),
        (build_text_sink(), b"hello\n", "none fits a pattern"),
        (build_text_sink(pattern=r"rssi (?P<rssi>-\d+)"), format_lines(-60), "name no sender"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_misconfiguration_is_diagnosed(sink, stream, expected_message):
    assert expected_message in decode_chunks(sink, stream)[1]


def test_reopening_the_port_resets_the_diagnosis():
    assert "sends text" in decode_chunks(RSSI_DEMO_SINK, encode_rssi_demo_frame(2, -60), b"", format_lines(-60))[1]
    assert not decode_chunks(
        RSSI_DEMO_SINK, encode_packet_frame(10, b"\0\0") * 50, b"", encode_rssi_demo_frame(2, -60)
    )[1]


def test_valid_data_has_no_diagnosis_and_out_of_range_values_are_counted():
    assert not decode_chunks(build_text_sink(), format_lines(-50, -65, -80, -95))[1]
    assert not decode_chunks(RSSI_DEMO_SINK, encode_rssi_demo_frame(2, -20) * 30)[1]  # two motes on a desk
    actual, _, counters = decode_chunks(build_text_sink(), b"from 7, rssi 21\nfrom 7, rssi -131\nfrom 7, rssi -130\n")
    assert (actual, counters.impossible) == ([("7", "1", -130)], 2)


traffic = st.one_of(
    st.builds(encode_rssi_demo_frame, st.integers(0, 300), st.integers(-100, 0)),
    st.builds(
        encode_packet_frame, st.sampled_from([10, 27, 100, 113, 134, *range(0xD0, 0xD7)]), st.binary(max_size=40)
    ),
    st.builds(lambda raw: encode_packet_frame(10, bytes([0, raw])), st.integers(0, 1)),
    st.builds(lambda n: encode_ctp_frame(4, n, [(7, -60)]), st.integers(0, 2)),
    st.builds(lambda kind, rest: framing.encode_frame(bytes([kind]) + rest), st.integers(0x3F, 0x46), st.binary()),
    st.sampled_from([*encode_printf_frames(format_lines(-60))[:3], b"from 7, rssi -61\n"]),
    st.binary(max_size=20),
)


@given(
    st.lists(traffic, max_size=30),
    st.lists(st.integers(0, 600), max_size=12),
    st.sampled_from([DECLARED_SINK, build_text_sink()]),
)
def test_result_is_independent_of_chunking(parts, cuts, sink):
    stream = b"".join(parts)
    decoder, batches = StreamDecoder([sink]), []
    for start, end in pairwise([0, *sorted(cuts), 10**6]):
        if data := stream[start:end]:
            decoder.feed(Chunk(0, 5.0, data))
        batches.append(decoder.take_readings())
    actual, _, counters = decode_chunks(sink, stream)
    assert [row[1:] for row in list_rows(batches)] == actual
    assert (decoder.counters[0].frames, decoder.counters[0].crc_errors) == (counters.frames, counters.crc_errors)


BINARY = {"am_type": 9, "fields": ["rssi:i8"], "sender": "am.source", "receiver": "sink", "unit": "dbm"}


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"binary": [BINARY | {"fields": ["rssi:int8"]}]}, "name:type"),
        ({"binary": [BINARY | {"sender": "ctp.origin"}]}, "sender must be one of"),
        ({"binary": [BINARY | {"fields": ["rssi:i8"] * 2}]}, "unique name"),
        ({"text": [{"pattern": PATTERN}]}, "unit"),
        ({"text": [{"pattern": "(", "unit": "dbm"}]}, "not a regular expression"),
        ({"text": [{"pattern": "(?P<src>.)(?P<rssi>.)", "unit": "dbm"}]}, "only the groups"),
        ({"like": "9"}, "earlier sink"),
        ({"url": "a"}, "url of an earlier"),
        ({"node": "01"}, "node of an earlier"),
    ],
)
def test_invalid_declarations_are_rejected(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        TypeAdapter(SinkList).validate_python([{"url": "a", "node": "1"}, {"url": "b"} | settings])


def test_like_is_resolved_before_serialization():
    sinks = [{"url": "a", "node": "1", "baud": 57600, "binary": [BINARY]}, {"url": "b", "node": "2", "like": "1"}]
    stored = TypeAdapter(SinkList).validate_python(sinks)[1].model_dump_json(exclude_defaults=True)
    assert Sink.model_validate_json(stored) == Sink(url="b", node="2", baud=57600, binary=[BINARY])


def test_forwarder_blocks_and_released_frames_give_the_same_readings():
    sink, packet = Sink(url="sf://localhost", node="1"), build_rssi_demo_packet(2, -60).encode()
    block = forwarder.VERSION_2X + forwarder.add_length_prefix(packet)
    expected = [("2", "1", -60)]
    assert decode_chunks(sink, block)[0] == decode_chunks(sink, framing.encode_mote_frame(packet))[0] == expected


def test_a_gap_without_packets_invalidates_the_line_of_a_later_take():
    first, second = encode_printf_frames(b"starting...\nfrom 7, rssi -60\nfrom 8, rssi -70\n")
    decoder, batches = StreamDecoder([DECLARED_SINK]), []
    for data in (first, b"corrupt~", second):
        decoder.feed(Chunk(0, 5.0, data))
        batches.append(decoder.take_readings())
    assert list_rows(batches) == [(5.0, "8", "1", -70)]


def test_unframed_text_counts_lines_without_rssi():
    counters = decode_chunks(build_text_sink(), b"boot", b"ed\nfrom 7, ", b"rssi -60\nidle\n")[2]
    assert (counters.frames, counters.readings, counters.other) == (3, 1, 2)


def test_boot_messages_are_no_fault_until_they_go_on():
    decoder = StreamDecoder([build_text_sink()])
    problems = []
    for t in (0.0, 5.0, 40.0):
        decoder.feed(Chunk(0, t, b"Contiki started\n" * 5))
        decoder.take_readings()
        problems.append(" ".join(decoder.list_problems(0)))
    assert problems[:2] == ["", ""]
    assert "none fits a pattern" in problems[2]


def test_a_backtracking_pattern_costs_only_the_lines_on_which_it_times_out():
    sink = build_text_sink(pattern=r"^(?:a|aa)+: from (?P<sender>\d+) rssi (?P<rssi>-?\d+)")
    stream = b"a: from 7 rssi -60\n" + b"a" * 59 + b"!: from 1 rssi -1\n" + b"aa: from 8 rssi -70\n"
    actual, problems, _ = decode_chunks(sink, stream)
    assert actual == [("7", "1", -60), ("8", "1", -70)]
    assert "it backtracks" in problems


def test_nested_repeats_do_not_hang_on_a_banner():
    sink = build_text_sink(pattern=r"(?:\w+ ?)+: from (?P<sender>\d+) rssi (?P<rssi>-?\d+)")
    banner = b"Contiki 3 started with IPV6 RPL and node id is set to 12345\n"
    assert decode_chunks(sink, banner + b"node 3: from 7 rssi -60\n")[0] == [("7", "1", -60)]
