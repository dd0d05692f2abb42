"""The daemon's stored history, as tables."""

from collections.abc import Iterable
from itertools import batched
from pathlib import Path

import msgspec

from motefix.api.arguments import NodeId, PathLike, Time, list_tags, resolve_interval, resolve_time
from motefix.api.site import Site, resolve_site
from motefix.api.tables import MESSAGE_BATCH_SIZE, Table, build_message_table, concatenate_tables
from motefix.messages import EmitterEvent, Fix, ZoneEvent, ZoneVisit
from motefix.storage.history import History

type Tags = NodeId | Iterable[NodeId] | None
"""Ids, aliases or names; None for all tags."""


class SiteHistory:
    """The queries of `motefix history`. Times are Unix seconds, ISO 8601 text or datetimes. Intervals are closed."""

    def __init__(self, history: History) -> None:
        self._history = history

    def get_time_range(self) -> tuple[float, float] | None:
        """Return the first and the last stored time, or None if nothing is stored."""
        return self._history.get_time_range()

    def find_fixes_at(self, t: Time, *, tags: Tags = None, zone: str | None = None) -> Table:
        """Return each tag's fix in force at `t`, if it lies in `zone`."""
        self._history.warn_of_unknown_zone(zone)
        return _build_table(Fix, self._history.find_fixes_at(resolve_time(t, "t"), list_tags(tags), zone))

    def list_fixes(
        self, start: Time | None = None, end: Time | None = None, *, tags: Tags = None, zone: str | None = None
    ) -> Table:
        """Return the stored fixes in order of time."""
        return _build_table(Fix, self._history.iter_fixes(*self._resolve_query(start, end, tags, zone)))

    def list_events(
        self, start: Time | None = None, end: Time | None = None, *, tags: Tags = None, zone: str | None = None
    ) -> Table:
        """Return the zone events in order of time."""
        return _build_table(ZoneEvent, self._history.iter_events(*self._resolve_query(start, end, tags, zone)))

    def list_emitter_events(self, start: Time | None = None, end: Time | None = None) -> Table:
        """Return the appearances and disappearances of emitters in order of time."""
        return _build_table(EmitterEvent, self._history.iter_emitter_events(*resolve_interval(start, end)))

    def list_visits(
        self, start: Time | None = None, end: Time | None = None, *, tags: Tags = None, zone: str | None = None
    ) -> Table:
        """Return each stay in a zone. Its `start` or `end` is NaN where that lies outside the interval."""
        return _build_table(ZoneVisit, self._history.list_visits(*self._resolve_query(start, end, tags, zone)))

    def erase_tags(self, tags: NodeId | Iterable[NodeId]) -> int:
        """Delete everything stored about `tags`, and return how many stored ids matched."""
        return self._history.erase_tags(list_tags(tags))

    def _resolve_query(
        self, start: Time | None, end: Time | None, tags: Tags, zone: str | None
    ) -> tuple[float, float, list[str], str | None]:
        """Validate the arguments, and convert them to those of `History`."""
        start_s, end_s = resolve_interval(start, end)
        self._history.warn_of_unknown_zone(zone)
        return start_s, end_s, list_tags(tags), zone


def open_history(site: Site | PathLike, state_directory: PathLike | None = None) -> SiteHistory:
    """Return the history that `motefix run` keeps for `site`, whether it is running or not.

    Args:
        state_directory: the directory that holds `state.sqlite3`, such as a copy from a gateway. By default the
            daemon's own on this machine.
    """
    return SiteHistory(History(resolve_site(site), None if state_directory is None else Path(state_directory)))


def _build_table[T: msgspec.Struct](message_class: type[T], messages: Iterable[T]) -> Table:
    batches = batched(messages, MESSAGE_BATCH_SIZE, strict=False)
    tables = [build_message_table(message_class, batch) for batch in batches]
    return concatenate_tables(tables or [build_message_table(message_class, [])])
