"""Validation and conversion of the arguments that several API functions share."""

import csv
import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from motefix.config import EngineConfig
from motefix.errors import ArgumentError, InputError
from motefix.ids import format_ids
from motefix.offline.selection import Selection
from motefix.tables.cells import convert_local_times, escape_comment, parse_time
from motefix.tables.source import InMemoryTable
from motefix_calibration.geometry import SearchArea


class DataFrame(Protocol):
    """A pandas or Polars DataFrame."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: Any, /) -> Any: ...


type PathLike = str | os.PathLike[str]
type Columns = DataFrame | Mapping[str, ArrayLike]
type Time = float | str | datetime
"""Seconds on the input's clock, an ISO 8601 string or a datetime."""
type NodeId = str | int


@contextmanager
def translate_file_errors() -> Iterator[None]:
    """Raise InputError in place of an OSError about a file."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(f"{error.filename}: {error.strerror}") from error


def list_columns(table: object, argument: str) -> dict[str, Any]:
    """Return the columns of a DataFrame or a mapping by name. A named pandas index counts as columns."""
    frame: Any = table
    if isinstance(table, Mapping):
        columns = {str(name): values for name, values in table.items()}
    elif hasattr(table, "columns"):
        names = list(frame.columns)
        if duplicates := [name for name in set(names) if names.count(name) > 1]:
            raise InputError(f"{argument}: several columns are named {duplicates[0]!r}; keep one")
        index_names = [name for name in getattr(getattr(table, "index", None), "names", ()) if name is not None]
        columns = {str(name): frame.index.get_level_values(name) for name in index_names}
        columns |= {str(name): frame[name] for name in names}
    else:
        raise ArgumentError(
            f"{argument} must be a path, a DataFrame or a mapping of arrays, not {type(table).__name__}"
        )
    lengths = {}
    for name, values in columns.items():
        if isinstance(values, Mapping):  # iterating it would give its keys
            raise InputError(f"{argument}: column {name!r} is a mapping, not an array; use to_dict('list')")
        if isinstance(values, str | Set) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
            raise InputError(f"{argument}: column {name!r} must be a one-dimensional array")
        lengths[name] = len(values)
    if len(set(lengths.values())) > 1:
        raise InputError(f"{argument}: the columns differ in length: {lengths}")
    return columns


def convert_to_array(column: Any) -> NDArray[Any]:
    """Convert one column. Times become Unix seconds. As in a table, a time without a time zone is local."""
    dtype = getattr(column, "dtype", None)
    if getattr(dtype, "tz", None):
        column = column.to_numpy("datetime64[us]")  # a zoned pandas column would otherwise give objects
    values = np.asarray(column, object) if dtype is None else np.asarray(column)
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    if values.dtype.kind != "M":
        return values
    seconds = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    is_utc = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    return seconds if is_utc else convert_local_times(seconds)


def format_cell(value: Any) -> str:
    """Return the text that a table would hold for `value`: empty if it is missing, and `7` for 7.0."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "<NA>", "NaT"):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def resolve_table(table: PathLike | Columns, argument: str) -> Path | InMemoryTable:
    """Return a path as it is, and columns as CSV in memory, so that both pass the same validation."""
    if isinstance(table, str | os.PathLike):
        return Path(table)
    return InMemoryTable(argument, format_csv(list_columns(table, argument)))


def format_csv(columns: Mapping[str, Any]) -> bytes:
    """Return the result of `list_columns` as a CSV file with a header."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*(_format_column(convert_to_array(column)) for column in columns.values()), strict=True))
    return text.getvalue().encode(errors="replace")


def _format_column(values: NDArray[Any]) -> Iterable[str]:
    """Apply `format_cell` to each value, and for numbers only once to each distinct one."""
    if values.dtype.kind not in "iuf":
        return map(escape_comment, map(format_cell, values.tolist()))
    distinct_values, codes = np.unique(values, return_inverse=True)
    texts: list[str] = np.array(list(map(format_cell, distinct_values.tolist())), object)[codes].tolist()
    return texts


def resolve_time(value: Time, argument: str) -> float:
    """Return seconds. Text and datetimes are read as the cells of a table's `t` column are."""
    try:
        seconds = float(value) if isinstance(value, Real) else parse_time(str(value), ".", ())
    except ValueError as error:
        raise ArgumentError(f"{argument} {value!r} {error}") from None
    if not math.isfinite(seconds):
        raise ArgumentError(f"{argument} must be a finite time, not {value!r}")
    return seconds


def resolve_interval(start: Time | None, end: Time | None) -> tuple[float, float]:
    """Return the ends of a time interval in seconds, infinite where they are None."""
    start_s = -math.inf if start is None else resolve_time(start, "start")
    end_s = math.inf if end is None else resolve_time(end, "end")
    if start_s > end_s:
        raise ArgumentError(f"the start time {start!r} is later than the end time {end!r}")
    return start_s, end_s


def resolve_selection(
    config: EngineConfig, start: Time | None, end: Time | None, tags: NodeId | Iterable[NodeId] | None
) -> Selection:
    """Return the selection for a time interval and for tags given by id or by their name in the site."""
    start_s, end_s = resolve_interval(start, end)
    if tags is None:
        return Selection(config, start_s, end_s)
    return Selection(config, start_s, end_s, frozenset([*config.resolve_tag_keys(tag) for tag in list_tags(tags)]))


def list_ids(ids: NodeId | Iterable[NodeId] | None) -> list[str]:
    """Return one or several ids as a list of text, which is empty for None."""
    if ids is None:
        return []
    return list(map(format_cell, ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]))


def list_tags(tags: NodeId | Iterable[NodeId] | None) -> list[str]:
    """Return `list_ids(tags)`, rejecting an empty selection, which would otherwise stand for all tags."""
    names = list_ids(tags)
    if not names and tags is not None:
        raise ArgumentError("tags is empty; give None for all tags")
    return names


def resolve_floor(area: SearchArea, floor: int | None) -> int:
    """Return `floor`, or the lowest one for None, after checking that the site has it."""
    if floor is not None and floor not in area.floors:
        raise ArgumentError(f"floor must be one of {', '.join(map(str, area.floors))}, not {floor!r}")
    return area.floors[0] if floor is None else floor


def resolve_tag_key(config: EngineConfig, tag: NodeId) -> str:
    """Return the key of the one tag that is given by id, or by its name in the site."""
    key, *other_keys = keys = config.resolve_tag_keys(format_cell(tag))
    if other_keys:
        raise ArgumentError(f"several tags are named {tag!r}; give one of their ids: {format_ids(keys)}")
    return key
