"""Appends to the history, compacts it, and enforces its retention.

Each commit appends one row to `history_journal`. Once a period ends, its rows become one compressed segment for each
tag in `history_segments`. So a commit writes few pages, and the bulk of the history is compact and indexed.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import msgspec

from motefix.clock import Clock
from motefix.messages import ZoneEvent
from motefix.storage.compression import CorruptValueError, decode_state
from motefix.storage.database import read_property, run_transaction, write_property
from motefix.storage.history_codec import (
    HistoryMessage,
    compute_period,
    decode_journal_entry,
    encode_journal_entry,
    encode_segment,
    get_tag_id,
    get_time,
)

DAY_S = 86_400
MAX_JOURNAL_MESSAGES = 20_000
"""A longer journal is compacted before its period ends, which bounds the memory and the time of a compaction."""
CLOCK_CONFIRMATION_S = DAY_S
"""The running time for which a wall clock that has jumped ahead is not trusted to expire history."""


class _RetentionClock(msgspec.Struct):
    """The latest trusted Unix time, and for how long the wall clock has been ahead of it."""

    t: float
    unconfirmed_s: float = 0.0


class HistoryWriter:
    def __init__(self, connection: sqlite3.Connection, retention_days: float, max_bytes: int, clock: Clock) -> None:
        self._connection, self._retention_s, self._max_bytes = connection, retention_days * DAY_S, max_bytes
        self._clock = clock
        self._journal_message_count = 0
        self._maintained_period: int | None = None
        self._maintained_at = clock.monotonic()

    @property
    def is_maintenance_due(self) -> bool:
        """The wall clock has entered another period, or the journal is full."""
        is_new_period = compute_period(self._clock.time()) != self._maintained_period
        return is_new_period or self._journal_message_count >= MAX_JOURNAL_MESSAGES

    def append_messages(self, messages: Sequence[HistoryMessage]) -> None:
        """Add `messages` to the journal, within the caller's transaction."""
        for period, group in groupby(messages, lambda message: compute_period(get_time(message))):
            entry = list(group)
            times = list(map(get_time, entry))
            self._connection.execute(
                "INSERT INTO history_journal (period, start_time, end_time, data) VALUES (?, ?, ?, ?)",
                (period, min(times), max(times), encode_journal_entry(entry)),
            )
        self._journal_message_count += len(messages)

    def run_maintenance(self) -> None:
        """Compact the journal, then delete the periods that are past the retention or the size cap."""
        with run_transaction(self._connection):
            self._compact_journal()
            self._delete_periods_before(compute_period(self._advance_retention_clock() - self._retention_s))
            self._enforce_size_cap()
        page_count, free_page_count = (
            _read_pragma(self._connection, name) for name in ("page_count", "freelist_count")
        )
        if free_page_count > page_count / 2 and free_page_count * _read_pragma(self._connection, "page_size") > 1e7:
            _release_free_pages(self._connection)
        self._maintained_period, self._journal_message_count = compute_period(self._clock.time()), 0

    def _compact_journal(self) -> None:
        """Replace the journal's entries by one segment for each period and tag. A current period that fits waits."""
        is_full = self._journal_message_count >= MAX_JOURNAL_MESSAGES or self._maintained_period is None
        kept_period = None if is_full else compute_period(self._clock.time())
        groups: defaultdict[tuple[int, str], list[HistoryMessage]] = defaultdict(list)
        for _, period, messages in _read_journal(self._connection):
            for message in messages if period != kept_period else ():
                groups[period, get_tag_id(message)].append(message)
        self._connection.execute("DELETE FROM history_journal WHERE period IS NOT ?", (kept_period,))
        self._connection.executemany(
            "INSERT INTO history_segments (period, tag, data) VALUES (?, ?, ?)",
            ((period, tag_id, encode_segment(period, messages)) for (period, tag_id), messages in groups.items()),
        )

    def _advance_retention_clock(self) -> float:
        """Return the time from which retention counts: the wall clock, unless it has recently jumped ahead.

        A Raspberry Pi has no battery-backed clock, and one wrong date must not erase the history.
        """
        now, wall_time = self._clock.monotonic(), self._clock.time()
        elapsed_s, self._maintained_at = now - self._maintained_at, now
        stored = read_property(self._connection, "retention_clock")
        previous = decode_state(stored, _RetentionClock) if stored else _RetentionClock(wall_time)
        trusted = _RetentionClock(previous.t + elapsed_s, previous.unconfirmed_s + elapsed_s)
        if wall_time <= trusted.t or trusted.unconfirmed_s >= CLOCK_CONFIRMATION_S:
            trusted = _RetentionClock(wall_time)
        write_property(self._connection, "retention_clock", msgspec.msgpack.encode(trusted))
        return trusted.t

    def _delete_periods_before(self, period: int) -> None:
        self._connection.execute("DELETE FROM history_segments WHERE period < ?", (period,))

    def _enforce_size_cap(self) -> None:
        """Delete periods, in the order in which they were written, until the used pages fit in the cap."""
        while _measure_used_bytes(self._connection) > self._max_bytes:
            oldest = self._connection.execute("SELECT period FROM history_segments ORDER BY id LIMIT 1").fetchone()
            if not oldest:
                return
            self._connection.execute("DELETE FROM history_segments WHERE period = ?", oldest)


def erase_tags(connection: sqlite3.Connection, is_erased: Callable[[str], bool]) -> int:
    """Delete the history, saved state and undelivered events of the tags whose id matches, leaving no copy on disk.

    Returns the number of ids that had any.
    """
    connection.execute("PRAGMA secure_delete = ON")
    erased_ids = set()
    with run_transaction(connection):
        for table, column in (("history_segments", "tag"), ("tags", "id")):
            stored_ids = [tag_id for (tag_id,) in connection.execute(f"SELECT DISTINCT {column} FROM {table}")]
            for tag_id in filter(is_erased, stored_ids):
                connection.execute(f"DELETE FROM {table} WHERE {column} = ?", (tag_id,))
                erased_ids.add(tag_id)
        query = "SELECT sequence, payload FROM undelivered_events WHERE subtopic = 'events'"
        for sequence, payload in connection.execute(query).fetchall():
            if is_erased(tag_id := msgspec.json.decode(payload, type=ZoneEvent).id):
                connection.execute("DELETE FROM undelivered_events WHERE sequence = ?", (sequence,))
                erased_ids.add(tag_id)
        for row_id, _, messages in list(_read_journal(connection)):
            kept = [message for message in messages if not is_erased(get_tag_id(message))]
            if len(kept) < len(messages):
                erased_ids |= {message.id for message in messages if is_erased(get_tag_id(message))}
                entry = encode_journal_entry(kept)
                connection.execute("UPDATE history_journal SET data = ? WHERE id = ?", (entry, row_id))
    _release_free_pages(connection)
    return len(erased_ids)


def _read_journal(connection: sqlite3.Connection) -> Iterator[tuple[int, int, list[HistoryMessage]]]:
    """Yield the id, period and messages of each journal entry. A corrupt entry is skipped."""
    for row_id, period, data in connection.execute("SELECT id, period, data FROM history_journal ORDER BY id"):
        with suppress(CorruptValueError):
            yield row_id, period, decode_journal_entry(data)


def _release_free_pages(connection: sqlite3.Connection) -> None:
    """Truncate the database to its used pages, and empty the WAL."""
    connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")


def _measure_used_bytes(connection: sqlite3.Connection) -> int:
    used_page_count = _read_pragma(connection, "page_count") - _read_pragma(connection, "freelist_count")
    return used_page_count * _read_pragma(connection, "page_size")


def _read_pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])
