"""`motefix configure` against the motes' own logic."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import serial
from click.testing import CliRunner

from motefix.commands import configure as configure_command
from motefix.errors import MotefixError
from motefix.motes.configuration import ConfigurationSession
from motefix.transport.control import connect_to_daemon
from motefix_protocol.fields import Role
from motefix_protocol.link_layer import SerialCodec
from motefix_protocol.messages import decode_message
from motefix_protocol.packets import parse_packet
from support import ideal_site
from support.firmware_network import ANCHORS, BASE_STATION, TAG
from support.harness import Process, PseudoTerminal, run_motefix, wait_until


class SimulatedPort:
    """The serial port of mote 0, and a clock that runs on the network's simulated time."""

    def __init__(self, network, is_base_station):
        self._network, self._is_base_station = network, is_base_station

    def monotonic(self):
        return self._network.now

    def read(self):
        self._network.serial_output.clear()
        self._network.run(0.25)
        return b"".join(data for mote, _, data in self._network.serial_output if mote == 0)

    def write(self, data):
        if self._is_base_station:
            packet = parse_packet(SerialCodec().feed(data).packets[0])
            self._network.broadcast_message(0, decode_message(packet.am_type, packet.payload))
        else:
            self._network.execute("write", 0, data)

    def close(self):
        pass


@pytest.fixture
def configure(network, monkeypatch):
    """A function that runs `motefix configure` through mote 0 and returns the printed object."""

    def run_configure(line, is_base_station=False):
        port = SimulatedPort(network, is_base_station)
        monkeypatch.setattr(configure_command, "open_port", lambda _: port)
        monkeypatch.setattr(configure_command, "ConfigurationSession", partial(ConfigurationSession, clock=port))
        return json.loads(
            CliRunner().invoke(configure_command.command, ["sink", *line.split()], catch_exceptions=False).stdout
        )

    return run_configure


def test_changes_reach_every_mote_and_preserve_other_settings(network, configure):
    network.add_site(first_role=Role.ANCHOR)
    network.run(5)
    result = configure("--channels 15,20-21 --power -1")
    assert (result["confirmed"], result["unconfirmed"]) == ([*ANCHORS, TAG], [])
    assert configure("--tag-ms 500")["confirmed"] == [*ANCHORS, TAG]
    shown = configure("")
    assert (shown["epoch"], shown["channels"], shown["power_dbm"], shown["tag_ms"]) == (2, [15, 20, 21], -1, 500)


def test_stock_base_station_forwards_settings_but_rejects_a_channel_change(network, configure):
    network.add_site(first_role=BASE_STATION)
    network.run(5)
    assert configure("--tag-ms 500", is_base_station=True)["confirmed"] == [2, 3, 4, 5, 6, 7, TAG]
    with pytest.raises(MotefixError, match="cannot follow"):
        configure("--channels 11-14", is_base_station=True)


def test_timeout_without_messages_is_an_error(network, configure):
    with pytest.raises(MotefixError, match="sink: no message from a mote"):
        configure("--power 0")


def test_busy_port_error_gives_instructions(tmp_path, register_cleanup):
    port = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect().path
    with serial.Serial(str(port), exclusive=True):
        assert (
            "another program has the port" in run_motefix("configure", port, "--power", "-5", expected_status=1).stderr
        )


def test_unconfirmed_motes_are_an_error(network, configure):
    """The tag is discovered in the reports, and is switched off before it next wakes to receive."""
    network.add_site()
    network.run(20.1)
    network.execute("off", 7)
    with pytest.raises(MotefixError, match="1 of 8 motes did not confirm"):
        configure("--power -1 --wait 20")


@contextmanager
def serve_network(network, terminal):
    """Connect mote 0 to `terminal`, and run the network in a thread at up to ten times real time."""
    stop = threading.Event()

    def run_network():
        while not stop.wait(0.025):
            if data := terminal.read():
                network.execute("write", 0, data)
            network.run(0.25)
            terminal.write(b"".join(data for mote, _, data in network.serial_output if mote == 0))
            network.serial_output.clear()

    with ThreadPoolExecutor() as executor:
        future = executor.submit(run_network)
        try:
            yield
        finally:
            stop.set()
            future.result()


def test_configure_works_through_the_running_daemon(network, tmp_path, register_cleanup):
    terminal = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect()
    site = ideal_site.write_site(tmp_path, f'[[sinks]]\nurl = "{terminal.path}"', anchors=ANCHORS)
    network.add_site()
    daemon = register_cleanup(Process(tmp_path, "run", "--site", site, "--print"))
    with serve_network(network, terminal):
        wait_until(lambda: daemon.get_printed("fix"))
        wait_until(lambda: connect_and_close(terminal.path))
        result = json.loads(run_motefix("configure", terminal.path.resolve(), "--power", "-1").stdout)
        assert (result["power_dbm"], result["confirmed"]) == (-1, [*ANCHORS, TAG])
        radio = daemon.get_printed("health")[-1]["radio"]
    assert (radio["congestion"], radio["tag_interval_s"]) == ("none", 0.25)
    assert radio["delivery_ratio"] > 0.8
    assert 0 < radio["channel_load"] < 0.5


def connect_and_close(path):
    """Return whether the daemon's control socket for the sink at `path` accepts a connection."""
    port = connect_to_daemon(str(path))
    if port:
        port.close()
    return port is not None
