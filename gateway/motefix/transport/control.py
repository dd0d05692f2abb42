"""The local control socket, through which `motefix configure` reaches the sinks that a running daemon holds.

It is a Unix socket in Linux's abstract namespace, named after a sink, so it is unreachable from other machines. Both
directions carry TinyOS serial frames, so to a client it behaves like the sink's own port.
"""

import grp
import hashlib
import os
import pwd
import select
import socket
import stat
import struct
from contextlib import suppress
from pathlib import Path

from motefix.transport.port_errors import PortError, translate_port_errors
from motefix.transport.ports import MAX_READ_SIZE, READ_TIMEOUT_S

_PEER_CREDENTIALS = struct.Struct("iII")


def get_control_address(url: str) -> bytes:
    """Return the socket address for the sink at `url`. All paths of one device give the same address."""
    name = os.path.realpath(url) if Path(url).is_char_device() else url
    return b"\0motefix-" + hashlib.sha256(os.fsencode(name)).hexdigest().encode()


def is_authorized(connection: socket.socket, url: str) -> bool:
    """Return whether the peer is root, this process's user, or a member of a group that may write to the device."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _, user_id, group_id = _PEER_CREDENTIALS.unpack(credentials)
    if user_id in (0, os.geteuid()):
        return True
    with suppress(OSError, KeyError):
        device = Path(url).stat()
        is_member = group_id == device.st_gid or pwd.getpwuid(user_id).pw_name in grp.getgrgid(device.st_gid).gr_mem
        return is_member and bool(device.st_mode & stat.S_IWGRP)
    return False


class ControlPort:
    """The client's end. It is a `Port` whose bytes are those of all of the daemon's sinks."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def read(self) -> bytes:
        """Return the bytes that have arrived, or none after READ_TIMEOUT_S."""
        with suppress(ConnectionError):
            if not select.select([self._connection], [], [], READ_TIMEOUT_S)[0]:
                return b""
            if data := self._connection.recv(MAX_READ_SIZE):
                return data
        raise PortError(
            "the daemon that holds this port closed the connection: it has stopped or reloaded, or else you need "
            "sudo or membership of the port's group"
        )

    def write(self, data: bytes) -> None:
        with translate_port_errors(), suppress(ConnectionError):  # the next read reports a closed connection
            self._connection.sendall(data)

    def close(self) -> None:
        self._connection.close()


def connect_to_daemon(url: str) -> ControlPort | None:
    """Connect to the daemon on this machine that holds the sink at `url`. Return None if there is none."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(10 * READ_TIMEOUT_S)
    if connection.connect_ex(get_control_address(url)):
        connection.close()
        return None
    return ControlPort(connection)
