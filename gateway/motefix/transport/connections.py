"""Non-blocking connections to sinks, which reopen their ports after any failure."""

import queue
import threading
from collections.abc import Collection
from contextlib import closing, suppress
from typing import Protocol

import structlog

from motefix.site.sinks import Sink
from motefix.transport.port_errors import PortError
from motefix.transport.ports import Port, open_port
from motefix.transport.receive_queue import ReceiveQueue

MIN_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 4.0
READ_COALESCING_S = 0.015
"""The pause after each read, which yields fewer and larger chunks."""
WRITE_INTERVAL_S = 0.02
"""The pause between writes, because a mote buffers only one frame."""
MAX_QUEUED_WRITES = 64

log = structlog.get_logger()


class SinkConnection(Protocol):
    """A local or remote sink. No method blocks, and received bytes go to a ReceiveQueue."""

    @property
    def problem(self) -> str | None:
        """Why the sink is not connected, or None if it is."""

    def write(self, data: bytes) -> None: ...

    def reopen(self) -> None: ...


class LocalSinkConnection:
    """A port on this machine, with a reader thread that reopens it with exponential backoff, and a writer thread."""

    def __init__(self, sink_index: int, sink: Sink, receive_queue: ReceiveQueue) -> None:
        self.problem: str | None = "not opened yet"
        self._sink_index, self._sink, self._receive_queue = sink_index, sink, receive_queue
        self._port: Port | None = None
        self._writes: queue.Queue[bytes] = queue.Queue(MAX_QUEUED_WRITES)
        self._stop_requested, self._reopen_requested = threading.Event(), threading.Event()
        self._reader = threading.Thread(target=self._run_reader, name=f"read {sink.url}", daemon=True)
        self._reader.start()
        threading.Thread(target=self._run_writer, name=f"write {sink.url}", daemon=True).start()

    def write(self, data: bytes) -> None:
        with suppress(queue.Full):  # commands are repeated, because the radio also loses some
            self._writes.put_nowait(data)

    def reopen(self) -> None:
        self._reopen_requested.set()

    def request_stop(self) -> None:
        self._stop_requested.set()
        self._reopen_requested.set()
        self.write(b"")  # wakes the writer

    def join(self) -> None:
        self._reader.join(1.0)

    def _run_reader(self) -> None:
        """Open the port and queue its bytes until the stop, reopening it on request and after errors."""
        retry_delay_s = MIN_RETRY_DELAY_S
        while not self._stop_requested.is_set():
            try:
                with closing(open_port(self._sink)) as self._port:
                    if self.problem:
                        log.info("sink opened", sink=self._sink.url)
                    self.problem = None
                    self._receive_queue.mark_discontinuity(self._sink_index)
                    while not self._reopen_requested.is_set():
                        if data := self._port.read():
                            self._receive_queue.put(self._sink_index, data)
                            retry_delay_s = MIN_RETRY_DELAY_S
                            self._reopen_requested.wait(READ_COALESCING_S)
            except PortError as error:
                self.problem = str(error)
                log.warning(self.problem, sink=self._sink.url)
                self._stop_requested.wait(retry_delay_s)
                retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)
            self._reopen_requested.clear()

    def _run_writer(self) -> None:
        """Write the queued commands, WRITE_INTERVAL_S apart. Those for a closed port are dropped."""
        while not self._stop_requested.wait(WRITE_INTERVAL_S):
            data = self._writes.get()
            if data and self._port and not self.problem:
                with suppress(PortError):  # the reader gets the same error, and reopens the port
                    self._port.write(data)


def close_connections(connections: Collection[LocalSinkConnection]) -> None:
    """Stop all connections before joining any, so that their read timeouts elapse concurrently."""
    for connection in connections:
        connection.request_stop()
    for connection in connections:
        connection.join()
