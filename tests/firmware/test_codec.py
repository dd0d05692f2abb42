"""The C and the Python codec agree, on valid and on corrupted messages."""

import random
import subprocess
from dataclasses import astuple

import pytest

from motefix_protocol import messages
from motefix_protocol.cc2420 import CHANNELS
from motefix_protocol.control import Lease, LoadReport, SyncBeacon
from motefix_protocol.fields import LinkEntry, MessageError, ReportHeader, Role, decode_level
from motefix_protocol.packets import DEFAULT_PAYLOAD_SIZE
from motefix_protocol.settings import INTERVALS_MS, POWERS_DBM, Settings
from support.firmware_network import TEST_SOURCE_DIRECTORY, compile_program


def generate_messages(rng):
    """Return one random message of each class, with fields biased towards their limits."""

    def draw_integer(bits=16):
        return rng.choice([0, (1 << bits) - 1, rng.getrandbits(bits), rng.getrandbits(bits)])

    def draw_rssi():
        return decode_level(draw_integer(8))

    def draw_flag():
        return rng.random() < 0.5

    role, channel, power = rng.choice(list(Role)), rng.choice(CHANNELS), rng.choice(POWERS_DBM)
    channels = tuple(sorted(rng.sample(CHANNELS, rng.randint(1, 16))))
    settings = Settings(draw_integer(), channels, *rng.sample(INTERVALS_MS, 3), power, draw_flag())
    header = ReportHeader(draw_integer(), draw_integer(), draw_integer(), draw_integer(8))
    links = [
        LinkEntry(draw_integer(), draw_rssi(), rng.choice(CHANNELS), rng.randint(1, 16))
        for _ in range(rng.randint(1, 5))
    ]
    anchors = tuple(draw_integer() for _ in range(rng.randint(0, messages.MAX_ANCHORS_PER_REQUEST)))
    network = rng.choice([None, messages.NetworkState(draw_integer(8), draw_integer(32), settings)])
    levels = [Lease(draw_integer(4), draw_integer(8)) for _ in range(2)]
    return [
        messages.Beacon(role, draw_integer(), power, channel, draw_flag(), draw_flag(), network),
        messages.LinkReport(header, tuple(links)),
        messages.EnergyReport(header, draw_integer(), channel, draw_integer(8), draw_rssi(), draw_rssi()),
        messages.Status(
            header, role, draw_integer(8), (draw_integer(8), draw_integer(8)), draw_integer(), draw_integer(), settings
        ),
        messages.SampleEnergy(draw_integer(), anchors, rng.choice([0, channel]), draw_integer(8)),
        messages.Configure(settings),
        messages.Hello(),
        SyncBeacon(
            role,
            draw_flag(),
            draw_flag(),
            channel,
            draw_integer(8),
            draw_integer(32),
            settings,
            Lease(draw_integer(), draw_integer(8)),
            draw_integer(8),
            *levels,
        ),
        LoadReport(header, draw_integer(), draw_integer(), *(draw_integer(8) for _ in range(4))),
    ]


def flatten_fields(value):
    if isinstance(value, tuple):
        return [number for part in value for number in flatten_fields(part)]
    return [] if value is None else [float(value)]


def decode_in_python(am_type, payload):
    try:
        message = messages.decode_message(am_type, payload)
    except MessageError:
        return None
    return flatten_fields(astuple(message)), message.encode()


@pytest.fixture(scope="module")
def decode_in_c(tmp_path_factory):
    """A function that decodes (AM type, payload) cases with the C codec, and encodes them again."""
    program = compile_program([TEST_SOURCE_DIRECTORY / "codec_echo.c"], tmp_path_factory.mktemp("c") / "codec_echo")

    def decode(cases):
        text = "".join(f"{am_type:02x} {payload.hex()}\n" for am_type, payload in cases)
        lines = subprocess.run([program], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        rows = [line.split() for line in lines]
        return [None if row == ["bad"] else ([*map(float, row[:-1])], bytes.fromhex(row[-1])) for row in rows]

    return decode


@pytest.fixture(scope="module")
def random_messages():
    rng = random.Random(1)
    return [message for _ in range(500) for message in generate_messages(rng)]


def test_messages_fit_the_payload_and_round_trip(random_messages):
    for message in random_messages:
        assert len(message.encode()) <= DEFAULT_PAYLOAD_SIZE
        assert messages.decode_message(message.AM_TYPE, message.encode()) == message


def test_c_decodes_the_same_fields_and_encodes_the_same_bytes(random_messages, decode_in_c):
    cases = [(message.AM_TYPE, message.encode()) for message in random_messages]
    assert decode_in_c(cases) == [(flatten_fields(astuple(message)), message.encode()) for message in random_messages]


def test_both_codecs_reject_the_same_corrupted_payloads(random_messages, decode_in_c):
    rng = random.Random(2)
    cases = []
    for message in random_messages:
        payload, offset = message.encode(), rng.randrange(len(message.encode()))
        changed = payload[:offset] + rng.randbytes(1) + payload[offset + 1 :]
        cases += [
            (message.AM_TYPE, bad) for bad in (changed, payload[:offset], payload + rng.randbytes(rng.randint(1, 4)))
        ]
        cases.append((rng.choice(random_messages).AM_TYPE, payload))
    expected = [decode_in_python(*case) for case in cases]
    assert 0.3 < expected.count(None) / len(cases) < 0.9
    assert decode_in_c(cases) == expected


def test_example_in_the_specification():
    report = messages.LinkReport(ReportHeader(3, 0xBEEF, 258, hop_count=1), (LinkEntry(17, -60.5, 26, 4),))
    assert report.encode().hex(" ") == "01 01 00 03 be ef 01 02 00 11 a1 f3"
