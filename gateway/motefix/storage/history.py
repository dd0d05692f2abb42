"""Queries on the stored history, while a daemon runs or not."""

import math
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec

from motefix.ids import format_ids
from motefix.logs import get_logger
from motefix.messages import EmitterEvent, Fix, TagStatus, ZoneEvent, ZoneVisit
from motefix.site.model import Site
from motefix.storage.compression import CorruptValueError
from motefix.storage.database import FILE_NAME, StoreError, open_database, open_read_only, run_transaction
from motefix.storage.history_codec import (
    NO_TAG_ID,
    HistoryMessage,
    MessageScope,
    compute_period,
    decode_journal_entry,
    decode_segment,
    get_tag_id,
    get_time,
)
from motefix.storage.history_filter import PARAMETERS
from motefix.storage.history_writer import erase_tags
from motefix.storage.state_directory import find_state_directory

MAX_TIME_S = 1e15
"""Stands for an unbounded query in integer arithmetic."""
MAX_SILENCE_S = 7 * 86_400
"""Bounds the search for a fix in force under a very long `lost_after`."""

_PERIODS_QUERY = """
    SELECT {0}(period) FROM (
        SELECT {0}(period) AS period FROM history_segments WHERE period BETWEEN ?1 AND ?2
        UNION ALL SELECT {0}(period) FROM history_journal WHERE period BETWEEN ?1 AND ?2
    )
"""


class NoHistoryError(StoreError):
    """No daemon has stored anything for the site on this machine."""


class History:
    """A site's history. Each query opens its own read-only connection, so any thread may call it.

    Times are Unix seconds, and intervals include both ends. `tags` holds ids, aliases or names; empty means all tags.
    Every method raises StoreError if the database is absent (NoHistoryError), unreadable or damaged.
    """

    def __init__(self, site: Site, state_directory: Path | None = None) -> None:
        self.path = (state_directory or find_state_directory(site.config.site.name)) / FILE_NAME
        self._config = site.engine_config
        silence_s = min(max(self._config.lost_after, self._config.interval), MAX_SILENCE_S)
        self._max_fix_age_s = PARAMETERS.heartbeat_s + silence_s
        """A tag with no stored fix this recent was lost, or the daemon was not running."""

    def get_time_range(self) -> tuple[float, float] | None:
        """Return the times of the first and the last stored message, or None if there is none."""
        limit = compute_period(MAX_TIME_S)
        times: list[float] = []
        with self._connect() as connection:
            for aggregate in ("MIN", "MAX"):
                (period,) = connection.execute(_PERIODS_QUERY.format(aggregate), (-limit, limit)).fetchone()
                if period is not None:
                    messages = _read_period(connection, period, -math.inf, math.inf, lambda _: True, "extremes")
                    times += map(get_time, messages)
        return (min(times), max(times)) if times else None

    def describe_time_range(self) -> str:
        """Return the stored time range in local time, for a message."""
        time_range = self.get_time_range()
        if not time_range:
            return "the history is empty"
        first, last = (datetime.fromtimestamp(t).astimezone().isoformat(timespec="seconds") for t in time_range)
        return f"the history runs from {first} to {last}"

    def warn_of_unknown_zone(self, zone: str | None) -> None:
        """Log a warning if the site has no such zone. It is no error, since an earlier site file may have had it."""
        names = {each.name for each in self._config.zones}
        if zone is not None and zone not in names:
            get_logger().warning(f"the site has no zone {zone!r}; its zones are: {format_ids(names) or 'none'}")

    def find_fixes_at(self, t: float, tags: Collection[str] = (), zone: str | None = None) -> list[Fix]:
        """Return each tag's fix in force at `t`: its latest one, unless the tag had been lost since."""
        resolve_id, is_requested = self._config.id_resolver.resolve, self._build_tag_filter(tags)
        start = t - self._max_fix_age_s
        fixes: dict[str, Fix | None] = {}  # None for a lost tag

        def is_unresolved(tag_id: str) -> bool:
            return is_requested(tag_id) and resolve_id(tag_id) not in fixes

        with self._connect() as connection:
            for period in range(_clamp_period(t), _clamp_period(start) - 1, -1):
                latest: dict[str, Fix | None] = {}
                for message in _read_period(connection, period, start, t, is_unresolved, "latest"):
                    if isinstance(message, Fix):
                        latest[resolve_id(message.id)] = message
                    elif isinstance(message, TagStatus) and message.state == "lost":
                        latest[resolve_id(message.id)] = None
                fixes |= latest
        return [fix for _, fix in sorted(fixes.items()) if fix and (zone is None or zone in fix.zones)]

    def iter_fixes(
        self, start: float = -math.inf, end: float = math.inf, tags: Collection[str] = (), zone: str | None = None
    ) -> Iterator[Fix]:
        """Yield the stored fixes of an interval in order of time.

        In an interval shorter than the heartbeat, a stationary tag may have none: its fix in force then comes first.
        """
        messages = self._read_messages(start, end, self._build_tag_filter(tags))
        fixes: Iterable[Fix] = (message for message in messages if isinstance(message, Fix))
        if end - start < self._max_fix_age_s:
            fixes = list(fixes)
            updated_ids = {fix.id for fix in fixes}
            yield from sorted(
                (fix for fix in self.find_fixes_at(start, tags, zone) if fix.id not in updated_ids), key=get_time
            )
        yield from (fix for fix in fixes if zone is None or zone in fix.zones)

    def iter_events(
        self, start: float = -math.inf, end: float = math.inf, tags: Collection[str] = (), zone: str | None = None
    ) -> Iterator[ZoneEvent]:
        """Yield the zone events of an interval in order of time."""
        for message in self._read_messages(start, end, self._build_tag_filter(tags), "events"):
            if isinstance(message, ZoneEvent) and zone in (None, message.zone):
                yield message

    def iter_emitter_events(self, start: float = -math.inf, end: float = math.inf) -> Iterator[EmitterEvent]:
        """Yield the appearances and disappearances of emitters in an interval, in order of time."""
        for message in self._read_messages(start, end, lambda tag_id: tag_id == NO_TAG_ID):
            if isinstance(message, EmitterEvent):
                yield message

    def list_visits(
        self, start: float = -math.inf, end: float = math.inf, tags: Collection[str] = (), zone: str | None = None
    ) -> list[ZoneVisit]:
        """Pair the entries and exits of an interval. A visit that began before it or outlasts it has None there."""
        resolve_id = self._config.id_resolver.resolve
        visits: list[ZoneVisit] = []
        open_visits: dict[tuple[str, str], ZoneVisit] = {}
        for event in self.iter_events(start, end, tags, zone):
            key = resolve_id(event.id), event.zone
            if event.event == "enter":
                if key not in open_visits:  # an entry is repeated after a kill or a loss of the saved state
                    open_visits[key] = ZoneVisit(event.id, event.zone, event.t, None, None)
                    visits.append(open_visits[key])
            elif visit := open_visits.pop(key, None):
                visit.end, visit.reason = event.t, event.reason
            else:
                visits.append(ZoneVisit(event.id, event.zone, None, event.t, event.reason))
        visited = {(resolve_id(visit.id), visit.zone) for visit in visits}
        for fix in self._find_boundary_fixes(start, end, tags):
            for name in fix.zones:
                if zone in (None, name) and (resolve_id(fix.id), name) not in visited:
                    visited.add((resolve_id(fix.id), name))
                    visits.append(ZoneVisit(fix.id, name, None, None, None))
        return sorted(visits, key=lambda visit: -math.inf if visit.start is None else visit.start)

    def erase_tags(self, tags: Collection[str]) -> int:
        """Delete all that the database holds of `tags`. Return the number of stored ids that matched."""
        with self._connect(open_database) as connection:
            return erase_tags(connection, self._build_tag_filter(tags)) if tags else 0

    def _find_boundary_fixes(self, start: float, end: float, tags: Collection[str]) -> list[Fix]:
        """Return the fixes that show a visit which spans the whole interval, and so has no event in it."""
        first_fix = next(self.iter_fixes(start, end, tags), None)
        if not first_fix:
            return []
        first_time = max(get_time(first_fix), start)
        return list(self.iter_fixes(first_time, min(first_time + self._max_fix_age_s / 2, end), tags))

    def _read_messages(
        self, start: float, end: float, is_selected: Callable[[str], bool], scope: MessageScope = "all"
    ) -> Iterator[HistoryMessage]:
        """Yield the messages of an interval in order of time, reading one period at a time."""
        period, last_period = _clamp_period(start), _clamp_period(end)
        with self._connect() as connection:
            while True:
                (period,) = connection.execute(_PERIODS_QUERY.format("MIN"), (period, last_period)).fetchone()
                if period is None:
                    return
                yield from _read_period(connection, period, start, end, is_selected, scope)
                period += 1

    def _build_tag_filter(self, tags: Collection[str]) -> Callable[[str], bool]:
        """Return a predicate on stored ids, which compares them with `tags` through the site's aliases and names."""
        resolve_id = self._config.id_resolver.resolve
        keys = {*self._config.resolve_tag_keys(tag) for tag in tags}
        return cache(lambda tag_id: not keys or resolve_id(tag_id) in keys)

    @contextmanager
    def _connect(
        self, open_connection: Callable[[Path], sqlite3.Connection] = open_read_only
    ) -> Iterator[sqlite3.Connection]:
        """Open the database for one query, and translate its failures to StoreError."""
        try:
            self.path.stat()
            with closing(open_connection(self.path)) as connection:
                yield connection
        except FileNotFoundError:
            raise NoHistoryError(f"{self.path}: no history; `motefix run` has not run this site here") from None
        except PermissionError:
            raise StoreError(f"{self.path}: permission denied; join its group: sudo adduser $USER motefix") from None
        except (sqlite3.Error, CorruptValueError, msgspec.MsgspecError, OSError) as error:
            raise StoreError(f"{self.path}: {error}") from None


def _clamp_period(t: float) -> int:
    """Return the period of a time that may be infinite."""
    return compute_period(min(max(t, -MAX_TIME_S), MAX_TIME_S))


def _read_period(
    connection: sqlite3.Connection,
    period: int,
    start: float,
    end: float,
    is_selected: Callable[[str], bool],
    scope: MessageScope,
) -> list[HistoryMessage]:
    """Return the selected tags' messages of one period from its segments and the journal, sorted by time.

    `scope` only saves work: the journal may add messages outside it.
    """
    connection.create_function("is_selected", 1, is_selected)
    with run_transaction(connection, "DEFERRED"):  # one snapshot, or a compaction could hide or repeat messages
        segments = connection.execute(
            "SELECT data FROM history_segments WHERE period = ? AND is_selected(tag) ORDER BY tag, id", (period,)
        ).fetchall()
        entries = connection.execute(
            "SELECT data FROM history_journal WHERE period = ? AND end_time >= ? AND start_time <= ? ORDER BY id",
            (period, start, end),
        ).fetchall()
    messages = [*decode_segment(period, data, start, end, scope) for (data,) in segments]
    for (data,) in entries:
        messages += [
            message
            for message in decode_journal_entry(data)
            if start <= get_time(message) <= end and is_selected(get_tag_id(message))
        ]
    return sorted(messages, key=get_time)
