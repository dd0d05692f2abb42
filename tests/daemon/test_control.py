"""The daemon's end of the control socket."""

import os
import socket
import struct
from contextlib import closing

import pytest

from motefix.daemon.control import ControlServer
from motefix.transport.control import connect_to_daemon, is_authorized
from motefix.transport.port_errors import PortError
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.link_layer import SerialCodec
from motefix_protocol.messages import Configure, Hello, SampleEnergy, build_packet
from motefix_protocol.settings import Settings


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "sink")


@pytest.fixture
def server(url):
    with closing(ControlServer([url, f"{url}2"])) as server:
        server.update_listeners([0])
        yield server


def test_only_hello_and_configure_are_passed_on(server, url):
    assert connect_to_daemon(f"{url}2") is None
    with closing(connect_to_daemon(url)) as port:
        for message in Hello(), SampleEnergy(1), Hello(), Configure(Settings()):
            port.write(b"noise" + SerialCodec().encode_packet(build_packet(message)))
        assert server.receive_commands() == [Hello(), Configure(Settings())]


def test_client_receives_whole_frames_from_interleaved_sinks(server, url):
    frame = encode_mote_frame(build_packet(Hello()).encode())
    with closing(connect_to_daemon(url)) as port:
        server.receive_commands()
        for part in frame[:5], frame[5:]:
            server.copy_chunk(0, part)
            server.copy_chunk(1, part)
        assert port.read() == 2 * frame
        for _ in range(2000):  # more than the socket holds, which must not block
            server.copy_chunk(0, 20 * frame)


def test_client_of_a_closed_server_gets_an_error(server, url):
    with closing(connect_to_daemon(url)) as port:
        server.receive_commands()
        server.close()
        with pytest.raises(PortError, match="closed the connection"):
            port.read()


@pytest.mark.parametrize(("mode", "group_offset", "expected"), [(0o660, 0, True), (0o640, 0, False), (0o660, 1, False)])
def test_another_user_needs_write_access_to_the_device(tmp_path, mode, group_offset, expected):
    device = tmp_path / "device"
    device.touch()
    device.chmod(mode)

    class Connection:
        def getsockopt(self, _level, option, _size):
            assert option == socket.SO_PEERCRED
            return struct.pack("iII", 1, os.geteuid() + 54321, device.stat().st_gid + group_offset)

    assert is_authorized(Connection(), str(device)) == expected
