import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motefix_protocol import cc2420, framing
from motefix_protocol.forwarder import ForwarderClient
from motefix_protocol.framing import Deframer, encode_frame
from motefix_protocol.link_layer import ForwarderCodec, SerialCodec
from motefix_protocol.packets import Packet, convert_tinyos1_packet, parse_packet

frame_bodies = st.lists(st.sampled_from([0x7E, 0x7D, 0x5E, 0x5D]) | st.integers(0, 255), min_size=2, max_size=253).map(
    bytes
)


@pytest.fixture(scope="module")
def vectors(data_directory):
    return json.loads((data_directory / "protocol/vectors.json").read_text())


def parse_bodies(wire):
    return Deframer().feed(bytes.fromhex(wire))[0]


def test_frame_vectors_decode_and_encode(vectors):
    for frame in vectors["frames"]:
        expect, [body] = frame["expect"], parse_bodies(frame["wire"])
        assert encode_frame(body).hex() == frame["wire"]
        assert body[0] == expect["protocol"]
        assert "seq" not in expect or body[1] == expect["seq"]
        data = body[1 + ("seq" in expect) :]
        assert data.hex() == expect.get("packet", "")
        if "ack_wire" in frame:
            assert framing.encode_ack_frame(body).hex() == frame["ack_wire"]
            assert framing.encode_host_frame(data, expect["seq"]).hex() == frame["wire"]
        packet = parse_packet(convert_tinyos1_packet(data) if "layout" in expect else data)
        if not data or frame["name"] == "t2_hand_made":
            assert packet is None
            continue
        fields = expect.get("mac", expect)
        assert (packet.am_type, packet.payload.hex()) == (fields["am_type"], fields["payload"])
        assert (packet.destination, packet.source) == (
            fields.get("dest", fields.get("addr")),
            fields.get("src", 0xFFFF),
        )
        assert packet.group == fields.get("group", 0)


def test_invalid_frame_vectors_are_counted(vectors):
    assert [Deframer().feed(bytes.fromhex(reject["wire"])) for reject in vectors["rejects"]] == [([], [0])] * 2


def test_stream_vectors_decode_to_their_packets(vectors):
    for stream in vectors["streams"]:
        expected = [*filter(None, [stream.get("may_also_deliver_first")]), *stream["expect_packets"]]
        assert [body[1:].hex() for body in parse_bodies(stream["wire"]) if body[0] == framing.DATA] == expected


def test_acks_match_those_of_a_mote(vectors):
    for exchange in vectors["host_to_mote"]:
        acks = [
            framing.encode_ack_frame(body)
            for body in parse_bodies(exchange["host_sends"])
            if body[0] == framing.ACKED_DATA
        ]
        expected = acks[:1] if exchange["name"] == "shared_flag_from_host" else acks  # a mote loses the second frame
        assert b"".join(expected).hex() == exchange["mote_replies"]


def test_serial_forwarder_in_both_directions(vectors):
    exchange = {
        key: bytes.fromhex(v) for key, v in vectors["serial_forwarder"].items() if key != "origin" and v is not True
    }
    client, codec = ForwarderClient(), ForwarderCodec()
    assert client.answer_greeting(exchange["server_hello"]) == exchange["client_hello"]
    blocks = filter(None, (client.feed(bytes([byte])) for byte in exchange["tcp_to_client"]))
    expected = SerialCodec().feed(exchange["mote_wire"]).packets
    assert expected
    assert [*codec.feed(block).packets for block in blocks] == expected
    commands = map(parse_packet, SerialCodec().feed(exchange["wire_to_mote"]).packets)
    assert b"".join(map(codec.encode_packet, commands)) == exchange["tcp_from_client"]


def test_captures_match_the_output_of_seriallisten(data_directory):
    captures = sorted((data_directory / "protocol/captures").glob("*.bin"))
    assert len(captures) == 8
    for capture in captures:
        bodies, gap_indices = Deframer().feed(capture.read_bytes())
        printed = capture.with_suffix(".seriallisten.txt").read_text().splitlines()
        assert ([body[1:] for body in bodies], gap_indices) == (list(map(bytes.fromhex, printed)), [])


def test_crc_covers_the_kind_and_is_escaped():
    wire = framing.encode_mote_frame(Packet(0xFFFF, 32, 0x3F, 10, b"\xff\xc9").encode())
    assert wire == bytes.fromhex("7e 45 00 ffff 0020 02 3f 0a ffc9 7d5e d0 7e")


@given(st.lists(st.tuples(frame_bodies, st.binary(max_size=600)), max_size=5), st.lists(st.integers(0, 3000)))
def test_chunking_and_noise_do_not_change_the_frames(parts, cuts):
    wire = b"".join(noise + encode_frame(body) for body, noise in parts)
    whole, gap_indices = Deframer().feed(wire)
    remaining = iter(whole)
    assert all(body in remaining for body, _ in parts)
    deframer = Deframer()
    pieces = [deframer.feed(wire[start:end]) for start, end in pairwise([0, *sorted(cuts), 10_000])]
    assert [*bodies for bodies, _ in pieces] == whole
    assert sum(len(gaps) for _, gaps in pieces) == len(gap_indices)


def test_oversized_frame_with_a_valid_prefix_is_dropped():
    deframer, frame = Deframer(), encode_frame(b"\x7e" * 253)
    assert deframer.feed(frame[:-1]) == deframer.feed(b"x" * 100_000) == ([], [])
    assert deframer.feed(frame) == ([b"\x7e" * 253], [0])


@pytest.mark.parametrize(("register", "dbm"), [(-20, -65), (236, -65), (-1, -46), (0, -45), (1, -44), (35, -10)])
def test_dbm_to_register(register, dbm):
    assert cc2420.dbm_to_register(dbm) % 256 == register % 256


def test_gap_indices_count_packets_and_not_acks():
    packet = Packet(0xFFFF, 2, 0x22, 10, b"ab").encode()
    frame, ack, corrupt = framing.encode_mote_frame(packet), encode_frame(b"\x43\x01"), b"\x7enoise\x7e"
    chunk = SerialCodec().feed(ack + frame + ack + corrupt + frame)
    assert (chunk.packets, chunk.gap_indices, chunk.ack_count, chunk.frame_count) == ([packet] * 2, [1], 2, 4)


def test_forwarder_codec_decodes_the_serial_frames_of_version_1_recordings():
    packet, codec = Packet(0xFFFF, 2, 0x22, 10, b"ab"), ForwarderCodec()
    assert codec.feed(framing.encode_mote_frame(packet.encode())).packets == [packet.encode()]
    assert codec.encode_packet(packet, 5) == framing.encode_host_frame(packet.encode(), 5)
