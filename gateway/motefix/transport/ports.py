"""The port of a sink: a serial device, a pyserial URL, a TCP stream or a SerialForwarder."""

import os
import re
import select
import socket
import termios
import threading
from contextlib import nullcontext, suppress
from typing import Protocol
from urllib.parse import urlsplit

import serial

from motefix.site.sinks import Sink
from motefix.transport.port_errors import PortDisconnectedError, PortError, translate_port_errors
from motefix.transport.telosb import write_i2c_switch
from motefix_protocol import forwarder

READ_TIMEOUT_S = 0.5
CONNECT_TIMEOUT_S = 3.0
MAX_READ_SIZE = 65_536

_TCP_OPTIONS = frozendict(TCP_KEEPIDLE=10, TCP_KEEPINTVL=5, TCP_KEEPCNT=3, TCP_NODELAY=1)
"""Keepalives detect a server that has lost power within 25 s, even if the gateway never writes."""


class Port(Protocol):
    """A byte stream to and from one sink. `read` and `write` raise PortError."""

    def read(self) -> bytes:
        """Return the bytes that have arrived, waiting at most READ_TIMEOUT_S for the first. Empty on a timeout."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


def open_port(sink: Sink) -> Port:
    """Open the kind of port that `sink.url` names. Raises PortError."""
    with translate_port_errors():
        url = urlsplit(sink.url.replace("network@", "socket://", 1).replace("sf@", "sf://", 1))
        if url.scheme not in ("sf", "socket"):
            return _SerialPort(sink)
        if not url.hostname or (url.scheme == "socket" and not url.port):
            raise PortError(f"the url must be {url.scheme}://host:port")
        port_class = _SerialForwarderPort if url.scheme == "sf" else _TcpPort
        return port_class(url.hostname, url.port or forwarder.DEFAULT_PORT)


class _SerialPort:
    def __init__(self, sink: Sink) -> None:
        try:
            port = serial.serial_for_url(sink.url, sink.baud, timeout=READ_TIMEOUT_S, do_not_open=True)
            self._is_device = isinstance(port, serial.Serial)
            if self._is_device:
                port.exclusive, port.write_timeout = True, READ_TIMEOUT_S
            port.dtr, port.rts = sink.dtr, sink.rts
            port.open()
        except (LookupError, TypeError, re.PatternError) as error:  # pyserial's URL handlers raise these too
            raise PortError(f"not a valid pyserial URL: {error}") from None
        self._port = port
        self._write_lock = threading.Lock() if self._is_device else nullcontext()
        """pyserial raises TypeError if a device is closed during a write. Only a device's writes have a timeout."""
        if sink.reset:
            with suppress(OSError):  # a pseudo-terminal has no control lines
                write_i2c_switch(port)

    def read(self) -> bytes:
        """Return the available bytes. A device is read through its descriptor, which avoids pyserial's buffering."""
        with translate_port_errors():
            if not self._is_device:
                first_byte = self._port.read(1)
                return first_byte + self._port.read(self._port.in_waiting)
            if not select.select([self._port], [], [], READ_TIMEOUT_S)[0]:
                return b""
            if data := os.read(self._port.fileno(), MAX_READ_SIZE):
                return data
        raise PortDisconnectedError("gone: the mote was unplugged, or another program reads the port")

    def write(self, data: bytes) -> None:
        with self._write_lock, translate_port_errors():
            self._port.write(data)

    def close(self) -> None:
        with self._write_lock, suppress(OSError, termios.error):
            self._port.close()


class _TcpPort:
    def __init__(self, host: str, port: int) -> None:
        self._socket = socket.create_connection((host, port), CONNECT_TIMEOUT_S)
        self._socket.settimeout(READ_TIMEOUT_S)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _TCP_OPTIONS.items():
            if hasattr(socket, option):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def read(self) -> bytes:
        with translate_port_errors():
            if not select.select([self._socket], [], [], READ_TIMEOUT_S)[0]:
                return b""
            if data := self._socket.recv(MAX_READ_SIZE):
                return data
        raise PortDisconnectedError("the server closed the connection")

    def write(self, data: bytes) -> None:
        with translate_port_errors():
            self._socket.sendall(data)

    def close(self) -> None:
        self._socket.close()


class _SerialForwarderPort:
    """Each `read` returns a self-contained block of whole packets, so a recording can be decoded from any chunk."""

    def __init__(self, host: str, port: int) -> None:
        self._tcp = _TcpPort(host, port)
        self._client = forwarder.ForwarderClient()
        try:
            self._unread = self._perform_handshake()
        except PortError, ValueError:
            self.close()
            raise

    def read(self) -> bytes:
        data, self._unread = self._unread or self._tcp.read(), b""
        return self._client.feed(data)

    def write(self, data: bytes) -> None:
        self._tcp.write(data)

    def close(self) -> None:
        self._tcp.close()

    def _perform_handshake(self) -> bytes:
        """Answer the server's greeting, and return the bytes that followed it."""
        received = b""
        for _ in range(round(CONNECT_TIMEOUT_S / READ_TIMEOUT_S)):
            received += self._tcp.read()
            if len(received) >= forwarder.GREETING_SIZE:
                self._tcp.write(self._client.answer_greeting(received[: forwarder.GREETING_SIZE]))
                return received[forwarder.GREETING_SIZE :]
        raise PortError("no SerialForwarder greeting: for framed bytes over TCP, use socket://")
