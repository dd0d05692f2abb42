"""The daemon's connection to the state database, in one writer thread. No failure of the store reaches the caller."""

import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import structlog

from motefix.clock import Clock
from motefix.site.history import HistorySettings
from motefix.storage.compression import CorruptValueError
from motefix.storage.daemon_state import StateChanges, StoredState, read_state, write_state
from motefix.storage.database import (
    FILE_NAME,
    is_corruption_error,
    open_database,
    open_read_only,
    run_transaction,
    set_database_aside,
)
from motefix.storage.history_writer import HistoryWriter
from motefix.storage.state_directory import create_state_directory

log = structlog.get_logger()


class StateStore:
    """Reopens the database after any error, and replaces it by an empty one if it is damaged."""

    def __init__(self, directory: Path, settings: HistorySettings, clock: Clock) -> None:
        self._path, self._settings, self._clock = directory / FILE_NAME, settings, clock
        self._error: str | None = None
        self._open_store: tuple[sqlite3.Connection, HistoryWriter] | None = None
        self._writer = ThreadPoolExecutor(1, "store writer")

    def list_problems(self) -> list[str]:
        """Return the last write's error, and a problem for each damaged database until the operator deletes it."""
        problems = [self._error] if self._error else []
        for path in sorted(self._path.parent.glob(f"{self._path.stem}.damaged-*{self._path.suffix}")):
            problems.append(f"a damaged state database was set aside with its history; recover or delete {path}")
        return problems

    def read_state(self) -> StoredState:
        """Return what earlier runs stored, or an empty state. Call it before the first `submit_changes`."""
        try:
            return read_state(self._connect()[0])
        except Exception as error:  # a damaged page can also surface as a value of the wrong type
            self._handle_error(error)
        # A full or read-only disk can still be read. The first successful commit would otherwise erase that state.
        with suppress(Exception), closing(open_read_only(self._path, is_immutable=True)) as connection:
            return read_state(connection)
        return StoredState()

    def submit_changes(self, changes: StateChanges) -> Future[bool]:
        """Commit `changes` in the writer thread. A false result means that the store needs the complete state."""
        return self._writer.submit(self._commit_changes, changes)

    def close(self) -> None:
        """Finish the submitted commits, and checkpoint the WAL."""
        self._writer.shutdown()
        self._disconnect()

    def _commit_changes(self, changes: StateChanges) -> bool:
        """Write one transaction, and then any maintenance of the history that is due."""
        try:
            connection, history = self._connect()
            with run_transaction(connection):
                write_state(connection, changes)
                history.append_messages(changes.history)
            if history.is_maintenance_due:
                history.run_maintenance()
        except Exception as error:
            self._handle_error(error)
            return False
        self._error = None
        return True

    def _connect(self) -> tuple[sqlite3.Connection, HistoryWriter]:
        if not self._open_store:
            create_state_directory(self._path.parent)
            connection, max_bytes = open_database(self._path), int(self._settings.max_mb * 1e6)
            self._open_store = connection, HistoryWriter(connection, self._settings.days, max_bytes, self._clock)
        return self._open_store

    def _disconnect(self) -> None:
        if self._open_store:
            with suppress(sqlite3.Error):
                self._open_store[0].close()
        self._open_store = None

    def _handle_error(self, error: Exception) -> None:
        """Close the database and report `error`. A damaged file is renamed, so that the next write starts a new one."""
        self._disconnect()
        cause = getattr(error, "strerror", None) or str(error).removeprefix(f"{self._path}: ")
        self._error = f"cannot write the state database {self._path}: {cause}"
        if is_corruption_error(error) or isinstance(error, CorruptValueError):
            with suppress(OSError):
                log.warning("the state database was set aside", cause=cause, file=str(set_database_aside(self._path)))
                self._error = None
        if self._error:
            log.warning(self._error)
