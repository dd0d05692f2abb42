import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import serial

from motefix.site.sinks import Sink
from motefix.transport.port_errors import (
    PortBusyError,
    PortDisconnectedError,
    PortError,
    PortNotFoundError,
    PortPermissionError,
)
from motefix.transport.ports import open_port
from motefix.transport.telosb import write_i2c_switch
from motefix_protocol.framing import Deframer, encode_mote_frame
from motefix_protocol.link_layer import ForwarderCodec, SerialCodec
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support.harness import TIMEOUT_S, PseudoTerminal, find_free_port, wait_until
from support.log_formats import encode_telos_1x_frame

PACKET = build_rssi_demo_packet(126, -60)
FRAME = encode_mote_frame(PACKET.encode())


def read_at_least(read, size):
    data = bytearray()
    wait_until(lambda: data.extend(read()) or len(data) >= size)
    return data


def open_tcp_port(register_cleanup, url, greeting=b""):
    """Return a port that is connected to a loopback server, and the server's socket."""
    server = register_cleanup(socket.create_server(("127.0.0.1", 0)))
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(open_port, Sink(url=f"{url}127.0.0.1:{server.getsockname()[1]}"))
        peer = register_cleanup(server.accept()[0])
        peer.settimeout(TIMEOUT_S)
        peer.sendall(greeting)
        return register_cleanup(opening.result()), peer


def test_closing_a_serial_port_during_a_blocked_write_gives_a_port_error(register_cleanup, tmp_path):
    terminal = register_cleanup(PseudoTerminal(tmp_path / "mote")).connect()
    port = open_port(Sink(url=str(terminal.path)))
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(port.write, bytes(10_000_000))
        read_at_least(terminal.read, 1)
        port.close()
        assert isinstance(writing.exception(), PortError)
    with pytest.raises(PortError):
        port.write(b"late")


def test_serial_port_passes_every_byte_until_it_is_unplugged(register_cleanup, tmp_path):
    terminal, all_bytes = register_cleanup(PseudoTerminal(tmp_path / "mote")).connect(), bytes(range(256))
    port = register_cleanup(open_port(Sink(url=str(terminal.path), reset=True)))
    assert port.read() == b""
    terminal.write(all_bytes)
    port.write(all_bytes)
    assert read_at_least(port.read, 256) == read_at_least(terminal.read, 256) == all_bytes
    with pytest.raises(PortBusyError, match="busy"):
        open_port(Sink(url=str(terminal.path)))
    terminal.close()
    with pytest.raises(PortDisconnectedError, match="unplugged"):
        port.read()


def test_pyserial_url_round_trip(register_cleanup):
    port = register_cleanup(open_port(Sink(url="loop://")))
    port.write(FRAME)
    assert read_at_least(port.read, len(FRAME)) == FRAME


@pytest.mark.parametrize(
    ("url", "expected_text"),
    [
        ("{directory}/file", "not a serial port"),
        ("socket://127.0.0.1:{port}", "refused"),
        ("socket://127.0.0.1", "host:port"),
        ("sf://127.0.0.1:99999", "out of range"),
        ("nonsense://x", "not known"),
        ("loop://?unknown=1", "not a valid pyserial URL"),
        ("hwgrep://(", "not a valid pyserial URL"),
    ],
)
def test_open_failure_states_its_cause(tmp_path, url, expected_text):
    (tmp_path / "file").touch()
    with pytest.raises(PortError, match=expected_text):
        open_port(Sink(url=url.format(directory=tmp_path, port=find_free_port())))


def test_missing_device_raises_port_not_found(tmp_path):
    with pytest.raises(PortNotFoundError, match=r"absent.*brltty"):
        open_port(Sink(url=str(tmp_path / "missing")))


def test_permission_error_names_the_group(monkeypatch):
    def deny_access(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(PortPermissionError, match="dialout"):
        patch.setattr(os, "open", deny_access)  # tests may run as root, which ignores file modes
        open_port(Sink(url="/dev/mote"))


@pytest.mark.parametrize("url", ["socket://", "network@"])
def test_tcp_port_returns_the_bytes_sent_before_the_server_closed(register_cleanup, url):
    port, peer = open_tcp_port(register_cleanup, url)
    peer.sendall(FRAME)
    peer.close()
    assert read_at_least(port.read, len(FRAME)) == FRAME
    with pytest.raises(PortDisconnectedError, match="closed"):
        wait_until(port.read)


def test_serial_forwarder_port_returns_whole_packets_and_writes_unframed(register_cleanup):
    prefixed_packet = bytes([len(PACKET.encode())]) + PACKET.encode()
    port, peer = open_tcp_port(register_cleanup, "sf://", b"U " + prefixed_packet + prefixed_packet[:4])
    assert ForwarderCodec().feed(wait_until(port.read)).packets == [PACKET.encode()]
    peer.sendall(prefixed_packet[4:])
    assert ForwarderCodec().feed(wait_until(port.read)).packets == [PACKET.encode()]
    port.write(ForwarderCodec().encode_packet(PACKET))
    assert read_at_least(lambda: peer.recv(99), 2 + len(prefixed_packet)) == b"U " + prefixed_packet


def test_serial_forwarder_of_tinyos_1(register_cleanup):
    frame = encode_telos_1x_frame(27, b"abc")
    packet = Deframer().feed(frame)[0][0][1:]
    port, peer = open_tcp_port(register_cleanup, "sf://", b"T!" + bytes([len(packet)]) + packet)
    assert read_at_least(lambda: peer.recv(9), 2) == b"T "
    (expected_packet,) = SerialCodec().feed(frame).packets
    assert ForwarderCodec().feed(wait_until(port.read)).packets == [expected_packet]


def test_framed_stream_is_rejected_as_a_serial_forwarder(register_cleanup):
    with pytest.raises(PortError, match="use socket://"):
        open_tcp_port(register_cleanup, "sf://", FRAME)


def test_reset_writes_three_commands_to_the_i2c_switch():
    class Switch(serial.SerialBase):
        def __setattr__(self, name, value):
            if name == "dtr" and value != self.dtr and not self.rts:
                bus.append("(" if value else ")")
            if name == "rts" and self.rts and not value:
                bus.append("0" if self.dtr else "1")
            super().__setattr__(name, value)

    bus = []
    write_i2c_switch(Switch())
    assert "".join(bus).endswith("".join(f"({0x90:08b}0{command:08b}00)" for command in (3, 2, 0)))
