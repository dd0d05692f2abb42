import csv

import numpy as np
import pytest
from click.testing import CliRunner

from motefix.cli import cli
from motefix.decoding.decoder import StreamDecoder
from motefix.errors import MotefixError
from motefix.readings import NO_SENDER
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.simulator.sinks import RssiDemoSinks, Sinks
from motefix.site.loader import load_site
from motefix.site.sinks import Sink
from motefix_protocol import framing
from motefix_protocol.messages import SampleEnergy
from motefix_protocol.packets import BROADCAST, Packet
from support.harness import parse_messages


def create_decoder(sinks):
    return StreamDecoder([Sink(url=f"sink{n}", node=node) for n, node in enumerate(sinks.nodes)])


def decode_steps(sinks, decoder, steps):
    for chunk in (chunk for _ in range(steps) for chunk in sinks.step()):
        decoder.feed(chunk)
    return decoder.take_readings()


def sum_by_link(readings):
    """Return the packet count and the sum of RSSI of each link."""
    sums = {}
    for tx, rx, dbm, count in zip(readings.tx, readings.rx, readings.rssi_dbm, readings.count, strict=True):
        link = readings.ids[tx], readings.ids[rx]
        sums[link] = sums.get(link, 0) + np.array([count, count * dbm])
    return sums


@pytest.mark.parametrize("count", [1, 3])
def test_serial_bytes_carry_every_received_packet(count):
    scenario = Scenario(cooperative=True, channels=(11, 26))
    sinks = Sinks(Network(scenario), count)
    decoder = create_decoder(sinks)
    first = decode_steps(sinks, decoder, 20)
    sinks.network.on[:] = False
    decoded, direct = (
        sum_by_link(first.concatenate([first, decode_steps(sinks, decoder, 4)])),
        sum_by_link(Network(scenario).run(5)),
    )
    assert decoded.keys() == direct.keys()
    for link, (packets, total) in direct.items():
        assert decoded[link][0] == packets
        assert decoded[link][1] == pytest.approx(total, abs=0.25 * packets)


def test_rssi_demo_sinks_report_only_tags():
    sinks = RssiDemoSinks(Network(Scenario()))
    decoded, direct = sum_by_link(decode_steps(sinks, create_decoder(sinks), 8)), Network(Scenario()).run(2)
    np.testing.assert_equal(decoded, sum_by_link(direct[direct.tx >= 20]))


def test_energy_request_is_acked_and_answered_once_by_responsive_anchors():
    sinks = Sinks(Network(Scenario()), 2)
    sinks.unresponsive_anchors.add("5")
    request = Packet(BROADCAST, 0, 0, SampleEnergy.AM_TYPE, SampleEnergy(7, (2, 5, 9)).encode())
    for sink in range(2):
        assert sinks.write(sink, framing.encode_host_frame(request.encode(), 3)) == framing.encode_frame(b"\x43\x03")
    assert sinks.write(0, framing.encode_host_frame(request._replace(payload=b"\x01").encode(), 4))
    readings = decode_steps(sinks, create_decoder(sinks), 4)
    assert sorted(readings.ids[rx] for rx in readings.rx[readings.tx == NO_SENDER]) == ["2", "9"]


@pytest.mark.parametrize(
    ("output_format", "name"), [("recording", "input.mfx"), ("rssidemo", "input.mfx"), ("csv", "readings.csv")]
)
def test_simulated_input_replays_to_its_ground_truth(tmp_path, output_format, name):
    result = CliRunner().invoke(cli, ["simulate", str(tmp_path), "--seconds", "15", "--format", output_format])
    replay = ["replay", str(tmp_path / name), "--site", str(tmp_path / "site.toml")]
    assert " ".join(["motefix", *replay]) in result.stdout
    assert len(load_site(tmp_path / "site.toml").config.zones) == 15
    truth = {(float(row["t"]), row["id"]): row for row in csv.DictReader((tmp_path / "truth.csv").read_text().split())}
    fixes = parse_messages("fix", CliRunner().invoke(cli, replay).stdout)
    assert len(fixes) == 6 * 15
    errors = [np.hypot(*(fix[axis] - float(truth[fix["t"], fix["id"]][axis]) for axis in "xy")) for fix in fixes]
    assert np.mean(errors) < 4  # the centre of the building has a mean error of 9 m


def test_simulate_overwrites_only_with_force(tmp_path):
    (tmp_path / "anchors.csv").write_text("mine")
    result = CliRunner().invoke(cli, ["simulate", str(tmp_path)])
    assert isinstance(result.exception, MotefixError)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert CliRunner().invoke(cli, ["simulate", str(tmp_path), "--seconds", "1", "--force"]).exit_code == 0


@pytest.mark.parametrize(
    "options", ["--width nan", "--floors 3 --anchors 2", "--format rssidemo --emitters 1", "--tags 999999"]
)
def test_simulate_rejects_invalid_options(tmp_path, options):
    assert CliRunner().invoke(cli, ["simulate", str(tmp_path), *options.split()]).exit_code == 2
    assert not list(tmp_path.iterdir())
