"""The state database: one SQLite file in WAL mode for each site, and its numbered migrations."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from motefix.errors import MotefixError

FILE_NAME = "state.sqlite3"
FILE_MODE = 0o640
"""Positions are private to the service's user and group. SQLite gives the WAL files the same mode."""
BUSY_TIMEOUT_S = 30.0
PAGE_SIZE_BYTES = 1024
"""A commit appends each page that it changes to the WAL, so small pages mean fewer bytes written."""
MAX_WAL_BYTES = 4 << 20

MIGRATIONS = (
    """
    CREATE TABLE properties (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    CREATE TABLE tags (id TEXT PRIMARY KEY, state BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE undelivered_events (sequence INTEGER PRIMARY KEY, subtopic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE observations (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, data BLOB NOT NULL);
    CREATE TABLE history_journal (
        id INTEGER PRIMARY KEY, period INTEGER NOT NULL, start_time REAL NOT NULL, end_time REAL NOT NULL,
        data BLOB NOT NULL
    );
    CREATE TABLE history_segments (
        id INTEGER PRIMARY KEY, period INTEGER NOT NULL, tag TEXT NOT NULL, data BLOB NOT NULL
    );
    CREATE INDEX history_segments_by_period ON history_segments (period, tag);
    """,
    "",  # the history may hold emitter events
)
"""Script n takes `user_version` from n to n + 1. A released script is never edited."""


class StoreError(MotefixError):
    """The state database cannot be used."""


class UnsupportedVersionError(StoreError):
    """A later release of motefix has migrated the database."""


def open_database(path: Path) -> sqlite3.Connection:
    """Open the database for writing, creating and migrating it as needed. One thread at a time may use it."""
    with suppress(FileExistsError):  # closing a descriptor of an existing database would drop this process's locks
        path.touch(FILE_MODE, exist_ok=False)
    connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, autocommit=True, check_same_thread=False)
    try:
        version = _read_version(connection, path)
        if version == 0:
            connection.executescript(f"PRAGMA page_size = {PAGE_SIZE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL")
        # NORMAL syncs only at checkpoints. A commit survives a kill, and a power cut loses only the latest commits.
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
            f"PRAGMA journal_size_limit = {MAX_WAL_BYTES}"
        )
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {number}; COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def open_read_only(path: Path, is_immutable: bool = False) -> sqlite3.Connection:
    """Open an existing database for queries, whether or not a daemon is writing to it.

    With `is_immutable`, SQLite needs no lock and no new file, and ignores the commits that are only in the WAL.
    """
    # Without a WAL file no daemon is running, and a user who cannot create that file must bypass the locking.
    is_immutable |= not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable={int(is_immutable)}"
    connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True, autocommit=True, check_same_thread=False)
    try:
        _read_version(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def run_transaction(connection: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    """Commit the block's statements atomically, or none of them. In DEFERRED mode, its queries read one snapshot."""
    connection.execute(f"BEGIN {mode}")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def read_property(connection: sqlite3.Connection, name: str) -> bytes | None:
    """Return a value of the `properties` table, or None if it was never written."""
    row = connection.execute("SELECT value FROM properties WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def write_property(connection: sqlite3.Connection, name: str, value: bytes) -> None:
    connection.execute("INSERT OR REPLACE INTO properties VALUES (?, ?)", (name, value))


def is_corruption_error(error: BaseException) -> bool:
    """Return whether `error` says that the file is damaged, as opposed to a full, read-only or busy disk."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_database_aside(path: Path) -> Path:
    """Rename a closed database and its WAL files to the first free `state.damaged-N.sqlite3`, and return that path."""
    candidates = (path.with_name(f"{path.stem}.damaged-{number}{path.suffix}") for number in count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{target}{suffix}")
    return target


def _read_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise UnsupportedVersionError(f"{path}: store format {version}, but this motefix reads {len(MIGRATIONS)}")
    return version
