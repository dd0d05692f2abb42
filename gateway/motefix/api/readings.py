"""Readings from files and from columns in memory, as the events that the engine consumes."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from motefix.api.arguments import Columns, NodeId, PathLike, format_cell, list_ids, translate_file_errors
from motefix.api.site import Site, resolve_site
from motefix.api.tables import Table
from motefix.errors import ArgumentError
from motefix.events import Event
from motefix.inputs.clock_restart import check_clock_restart
from motefix.inputs.files import read_inputs
from motefix.inputs.formats import FORMATS
from motefix.inputs.id_audit import audit_ids
from motefix.inputs.ordering import fill_missing_times, sort_by_time
from motefix.inputs.readings_table import encode_thresholds
from motefix.inputs.request import InputRequest
from motefix.readings import NO_CHANNEL, Readings
from motefix.site import model
from motefix_protocol.units import SCALES
lazy from motefix.api.reading_columns import read_reading_columns


class ReadingTable(Table):
    """The columns `t`, `tx`, `rx`, `rssi_dbm`, `channel` and `count`. `tx` is None for a channel-energy sample.

    It also keeps a recording's calibrations and restarts, and is therefore read-only. Edit a DataFrame of it instead.
    """

    def __init__(self, events: Sequence[Event], source_name: str) -> None:
        readings = Readings.concatenate([event for event in events if isinstance(event, Readings)])
        ids = np.array([*readings.ids, None], object)  # index -1 is NO_SENDER
        super().__init__(
            t=readings.t.view(),
            tx=ids[readings.tx],
            rx=ids[readings.rx],
            rssi_dbm=readings.rssi_dbm.view(),
            channel=np.where(readings.channel == NO_CHANNEL, np.nan, readings.channel),
            count=readings.count.view(),
            **({} if readings.threshold_dbm is None else {"threshold_dbm": encode_thresholds(readings)}),
        )
        for column in self.values():
            column.flags.writeable = False
        self._source = EventSource(source_name, events)

    def _reject_change(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("a ReadingTable is read-only; edit pandas.DataFrame(readings) or dict(readings)")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = _reject_change

    def __reduce__(self) -> tuple[type[ReadingTable], tuple[Iterable[Event], str]]:
        return ReadingTable, (self._source.events, self._source.name)


type ReadingSource = PathLike | Sequence[PathLike] | InputRequest | Columns


class EventSource(NamedTuple):
    """An input's name in messages, and its events."""

    name: str
    events: Iterable[Event]


def read_readings(
    paths: PathLike | Sequence[PathLike],
    site: Site | PathLike | None = None,
    *,
    node: NodeId | Sequence[NodeId] = (),
    format: str | None = None,
    rate: float | None = None,
    sender: NodeId | None = None,
    pattern: str | None = None,
    unit: str | None = None,
) -> ReadingTable:
    """Read files of any input format into memory. The keyword arguments are the commands' options of those names.

    The site's `[[sinks]]` declare the formats of other firmware. Raises InputError if there is no valid reading.
    """
    for argument, value, choices in (("format", format, FORMATS), ("unit", unit, SCALES)):
        if value is not None and value not in choices:
            raise ArgumentError(f"{argument} must be one of {', '.join(choices)}, not {value!r}")
    if rate is not None and not 0 < rate < np.inf:
        raise ArgumentError(f"rate must be a positive number of readings a second, not {rate!r}")
    request = InputRequest(
        paths=_list_paths(paths, "paths"),
        nodes=list_ids(node),
        format=format,
        rate=rate,
        sender=None if sender is None else format_cell(sender),
        pattern=pattern,
        unit=unit,
        name_sinks=site is None,
    )
    sinks = () if site is None else resolve_site(site).config.sinks
    with translate_file_errors():
        return ReadingTable(list(read_inputs(request, sinks)), request.name)


def open_events(readings: ReadingSource, site: model.Site, *, in_time_order: bool = False) -> EventSource:
    """Return the events of a `readings` argument, which log at their end what the site leaves out of them.

    Files are streamed, and not held in memory. With `in_time_order`, readings are sorted unless they are a recording's.
    """
    events: Iterable[Event]
    if isinstance(readings, str | os.PathLike | list | tuple):
        readings = InputRequest(_list_paths(readings, "readings"))
    if isinstance(readings, InputRequest):
        name, events = readings.name, _stream_files(replace(readings, sort_by_time=in_time_order), site)
    elif isinstance(readings, ReadingTable):
        name, events = readings._source
        batches = [event for event in events if isinstance(event, Readings)]
        if in_time_order and len(batches) == len(list(events)):
            events = _order_batches(batches, name, in_time_order)
    else:
        name, events = "readings", _order_batches(read_reading_columns(readings, "readings"), "readings", in_time_order)
    return EventSource(name, audit_ids(site.engine_config, events))


def _order_batches(batches: Iterable[Readings], name: str, in_time_order: bool) -> Iterator[Readings]:
    """Check readings from memory for a clock restart and, if `in_time_order`, sort them, as is done for a file."""
    checked = check_clock_restart(batches, name, is_fatal=in_time_order)
    return sort_by_time(fill_missing_times(checked)) if in_time_order else checked


def _stream_files(request: InputRequest, site: model.Site) -> Iterator[Event]:
    with translate_file_errors():
        yield from read_inputs(request, site.config.sinks)


def _list_paths(paths: object, argument: str) -> list[str]:
    """Return one path, or each of an iterable of paths, as text."""
    items: list[Any] = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise ArgumentError(f"{argument} must be a path or a non-empty list of paths")
    return [os.fspath(item) for item in items]
