"""What the firmware sends, through the real gateway.

emulated-sink.bin holds messages of version 1: 33 s of mote 1's serial line, with firmware 0.1 on eight Tmote Skys in
MSPSim. They stood as `add_site` puts them, hopped over four channels and lost one frame in twenty. RSSI followed
distance. The gateway asked anchors 1, 4 and 7 for the energy on channel 13, where an emitter stood, and then anchor 4
was reset.
"""

from math import dist
from pathlib import Path

import pytest

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.readings import NO_SENDER
from motefix.site.sinks import Sink
from motefix.storage.recording import FIRST_LINE, DataRecord, SinkConfigRecord, encode_block
from motefix_protocol.messages import Hello
from motefix_protocol.settings import Settings
from support.firmware_network import ANCHORS, TAG, TAG_POSITION
from support.harness import parse_messages, run_motefix

CAPTURE = Path(__file__).with_name("emulated-sink.bin")
CHANNELS = 11, 15, 20, 26


@pytest.fixture
def site(tmp_path):
    (tmp_path / "anchors.csv").write_text("id,x,y\n" + "".join(f"{a},{x},{y}\n" for a, (x, y) in ANCHORS.items()))
    (tmp_path / "site.toml").write_text('[site]\nname = "test"\nanchors = "anchors.csv"\n')
    return tmp_path / "site.toml"


def compute_errors(*arguments):
    fixes = parse_messages("fix", run_motefix("replay", *arguments).stdout)
    assert {fix["id"] for fix in fixes} == {str(TAG)}
    return [dist((fix["x"], fix["y"]), TAG_POSITION) for fix in fixes]


def test_version_1_capture_locates_the_tag(site):
    assert max(compute_errors(CAPTURE, "--rate", 18, "--site", site)[-15:]) < 1


def test_version_1_capture_shows_hopping_energy_reports_and_a_reboot():
    decoder = StreamDecoder([Sink(url="capture")])
    decoder.feed(Chunk(0, 0.0, CAPTURE.read_bytes()))
    readings = decoder.take_readings()
    tag_readings, energy = readings[readings.tx == readings.ids.index(str(TAG))], readings[readings.tx == NO_SENDER]
    reported = {
        (int(readings.ids[rx]), channel) for rx, channel in zip(tag_readings.rx, tag_readings.channel, strict=True)
    }
    assert reported == {(anchor, channel) for anchor in ANCHORS for channel in CHANNELS}
    assert sorted((readings.ids[rx], dbm) for rx, dbm in zip(energy.rx, energy.rssi_dbm, strict=True)) == [
        ("1", -87),
        ("4", -81),
        ("7", -96),
    ]
    reboots = {address: mote.reboots for address, mote in decoder.motes.items()}
    assert reboots == dict.fromkeys([*ANCHORS, TAG], 0) | {4: 1}


def test_firmware_logic_feeds_the_engine_through_two_sinks(network, site):
    network.add_site(Settings(channels=CHANNELS))
    for _ in range(6):
        network.write_message(5, Hello())
        network.run(5)
    data = [DataRecord(mote // 5, t, t, wire) for mote, t, wire in network.serial_output if mote in (0, 5)]
    recording = site.with_name("recording")
    recording.write_bytes(
        FIRST_LINE + encode_block([SinkConfigRecord.from_sinks([Sink(url="a"), Sink(url="b")]), *data])
    )
    errors = compute_errors(recording, "--site", site)
    assert len(errors) >= 27
    assert max(errors[-15:]) < 3  # each fix has the noise of a few beacons, from anchors 20 m or more apart
    (fix,) = parse_messages("fix", run_motefix("locate", recording, "--site", site).stdout)
    assert dist((fix["x"], fix["y"]), TAG_POSITION) < 1
