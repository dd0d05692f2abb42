"""Writes recordings in a background thread, under a size cap. No disk error reaches the caller."""

import os
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import structlog

from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.storage.files import sync_directory
from motefix.storage.recording import (
    FIRST_LINE,
    Record,
    RefitRecord,
    SinkConfigRecord,
    StartRecord,
    TickRecord,
    encode_block,
)
from motefix.storage.state_directory import create_state_directory

SUFFIX = ".mfx"
FILE_COUNT = 10
"""The size cap is divided among this many files, so that deleting the oldest loses a small part."""
FILE_NUMBER_DIGITS = 8
SYNC_INTERVAL_S = 5.0
RETRY_INTERVAL_S = 10.0
MAX_QUEUED_BLOCKS = 120

log = structlog.get_logger()


class Recorder:
    """Rotates numbered files. Each begins with the context records that are needed to replay it alone."""

    def __init__(self, directory: Path, max_bytes: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self.problem: str | None = None
        self.dropped_block_count = 0
        self._directory, self._max_bytes, self._clock = directory, max_bytes, clock
        self._blocks: queue.Queue[Sequence[Record]] = queue.Queue()
        self._deferred_context: list[Record] = []
        self._context: dict[type, Record] = {}
        self._file: BinaryIO | None = None
        self._synced_at = self._failed_at = clock.monotonic() - RETRY_INTERVAL_S
        self._writer = threading.Thread(target=self._run_writer, name="recorder", daemon=True)
        self._writer.start()

    def write(self, records: Sequence[Record]) -> None:
        """Queue one block. If the queue is full, the block's data is dropped and its context joins the next one."""
        if self._blocks.qsize() >= MAX_QUEUED_BLOCKS:
            self.dropped_block_count += 1
            self._deferred_context = list(_extract_context([*self._deferred_context, *records]).values())
        elif records:
            self._blocks.put([*self._deferred_context, *records])
            self._deferred_context = []

    def close(self) -> None:
        self._blocks.shutdown()
        self._writer.join(5.0)

    def _run_writer(self) -> None:
        """Write the queued blocks until the queue is shut down and empty."""
        with suppress(queue.ShutDown):
            while True:
                self._write_block(self._blocks.get())
        self._close_file()

    def _write_block(self, records: Sequence[Record]) -> None:
        """Append one block, or count it as dropped during the retry interval after a disk error."""
        try:
            if self._file or self._clock.monotonic() - self._failed_at >= RETRY_INTERVAL_S:
                self._append_block(records)
                self.problem = None
        except OSError as error:
            self.problem = f"cannot record in {self._directory}: {error.strerror}"
            self._failed_at = self._clock.monotonic()
            log.warning(self.problem)
            self._close_file()
        if self.problem:
            self.dropped_block_count += 1
        self._context |= _extract_context(records)

    def _append_block(self, records: Sequence[Record]) -> None:
        """Append one block, rotating the file when it is full and syncing it every SYNC_INTERVAL_S."""
        if self._file and self._file.tell() >= self._max_bytes / FILE_COUNT:
            self._close_file()
        if not self._file:
            self._file = self._create_next_file()
            self._file.write(FIRST_LINE)
            records = [*self._context.values(), *records]
        self._file.write(encode_block(records))
        self._file.flush()
        if self._clock.monotonic() - self._synced_at >= SYNC_INTERVAL_S:
            os.fdatasync(self._file.fileno())
            self._synced_at = self._clock.monotonic()

    def _create_next_file(self) -> BinaryIO:
        """Delete the oldest files to make room, and create one. Numbers give the order, as the clock may be wrong."""
        create_state_directory(self._directory.parent)
        self._directory.mkdir(exist_ok=True)
        newest_first = list_recordings(self._directory)[::-1]
        total_bytes = self._max_bytes / FILE_COUNT
        for path in newest_first:
            size = path.stat().st_size
            total_bytes += size
            if total_bytes > self._max_bytes or not size:
                path.unlink()
        number = int(newest_first[0].name[:FILE_NUMBER_DIGITS]) + 1 if newest_first else 1
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self._clock.time()))
        file = (self._directory / f"{number:0{FILE_NUMBER_DIGITS}}-{timestamp}{SUFFIX}").open("xb")
        sync_directory(self._directory)
        return file

    def _close_file(self) -> None:
        if self._file:
            with suppress(OSError), self._file:
                os.fdatasync(self._file.fileno())
        self._file = None


def list_recordings(directory: Path) -> list[Path]:
    """Return the files that a Recorder wrote in `directory`, oldest first."""
    return sorted(directory.glob(f"{'[0-9]' * FILE_NUMBER_DIGITS}-*{SUFFIX}"))


def _extract_context(records: Sequence[Record]) -> dict[type, Record]:
    """Return the latest record of each type that stays in effect for later data: sinks, calibration and tick state."""
    context: dict[type, Record] = {}
    for record in records:
        if isinstance(record, StartRecord):
            context[RefitRecord] = RefitRecord(record.calibration)
        elif isinstance(record, SinkConfigRecord | RefitRecord | TickRecord):
            context[type(record)] = record
    return context
