"""Readings from a DataFrame or a mapping of arrays, under the rules of a readings table or a wide table."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motefix.api.arguments import convert_to_array, format_cell, format_csv, list_columns
from motefix.decoding.diagnostics import InputDiagnostics
from motefix.decoding.validation import filter_valid_readings
from motefix.errors import InputError
from motefix.inputs.readings_table import COLUMNS, MAX_PACKET_COUNT, decode_thresholds, parse_channel
from motefix.inputs.source import InputSource
from motefix.inputs.wide_table import WideTable
from motefix.logs import get_logger
from motefix.readings import NO_SENDER, Readings
from motefix.site.sinks import Sink
from motefix.tables import cells
from motefix.tables.columns import CHANNEL, COUNT, RSSI, RX, THRESHOLD, TIME, TX, Column
from motefix.tables.header import Header
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

BATCH_ROWS = 100_000

log = get_logger()


def read_reading_columns(table: object, argument: str) -> Iterator[Readings]:
    """Yield the valid readings of `table` in batches. Raise InputError if there are none."""
    readings = read_reading_batch(table, argument)
    if not len(readings):
        raise InputError(f"{argument}: no usable reading: there are no rows, or every RSSI is missing or impossible")
    for start in range(0, len(readings), BATCH_ROWS):
        yield readings[start : start + BATCH_ROWS]


def read_reading_batch(table: object, argument: str, default_time: float | None = None) -> Readings:
    """Return the valid readings of `table` in their given order, and log a warning about the others."""
    columns, diagnostics = list_columns(table, argument), InputDiagnostics(is_declared_dbm=True)
    if Header(1, "", ",", list(columns)).list_missing(COLUMNS):
        readings, diagnostics = _read_wide_columns(columns, argument)
    else:
        readings = filter_valid_readings(_read_long_columns(_ReadingColumns(columns, argument)), [diagnostics])
    if diagnostics.counters.impossible:
        log.warning("skipped rows without usable RSSI", input=argument, rows=diagnostics.counters.impossible)
    for problem in diagnostics.list_problems():
        log.warning(problem, input=argument)
    if default_time is None:
        return readings
    return replace(readings, t=np.where(np.isnan(readings.t), default_time, readings.t))


def _read_wide_columns(columns: dict[str, Any], argument: str) -> tuple[Readings, InputDiagnostics]:
    """Read one RSSI column for each anchor, as a file of `columns` would be read, or raise InputError."""
    source = InputSource(argument, io.BytesIO(format_csv(columns)), Sink.model_construct(url=argument), None, None)
    if not WideTable().matches_head(source):
        missing = Header(1, "", ",", list(columns)).list_missing(COLUMNS)
        missing_names = ", ".join(column.name for column in missing).replace("rssi", "rssi_dbm")
        raise InputError(
            f"{argument}: no column {missing_names} among {', '.join(columns) or 'none'}, "
            "nor a column of negative dBm for each anchor"
        )
    return Readings.concatenate([Readings.empty(), *WideTable().read_batches(source)]), source.diagnostics


def _read_long_columns(columns: _ReadingColumns) -> Readings:
    """Return one reading for each row. `rssi_dbm` is not range-checked."""
    id_indices: dict[str, int] = {}
    tx, rx = columns.parse_ids(TX, id_indices), columns.parse_ids(RX, id_indices)
    columns.reject_rows(rx == NO_SENDER, RX, "is missing")
    t = columns.parse_numbers(TIME, cells.parse_time)
    columns.reject_rows(np.abs(t) > cells.MAX_TIME_S, TIME, cells.TIME_TOO_LARGE)
    packet_count = np.nan_to_num(columns.parse_numbers(COUNT), nan=1.0)
    columns.reject_rows((packet_count <= 0) | (packet_count > MAX_PACKET_COUNT), COUNT, "is not a number of packets")
    channel = columns.convert_values(CHANNEL, parse_channel, int)
    readings = Readings(list(id_indices), t, tx, rx, columns.parse_numbers(RSSI), channel, packet_count)
    if columns.has_column(THRESHOLD):
        readings = replace(readings, threshold_dbm=decode_thresholds(columns.parse_numbers(THRESHOLD)))
    return readings


class _ReadingColumns:
    """The columns of a readings table, found by name or synonym. An absent optional column reads as empty."""

    def __init__(self, given: dict[str, Any], argument: str) -> None:
        self._argument = argument
        names = list(given)
        indices = Header(1, "", ",", names).locate_columns(COLUMNS, argument)
        self._names = {column: names[index] for column, index in indices.items()}
        self._columns = {column: given[name] for column, name in self._names.items()}
        self._row_count = len(self._columns[RX])

    def has_column(self, column: Column) -> bool:
        return column in self._columns

    def reject_rows(self, is_invalid: BoolArray, column: Column, problem: str) -> None:
        """Raise an error that names the first invalid row by its position from 0, if there is one."""
        if is_invalid.any():
            name, position = self._names[column], int(is_invalid.argmax())
            raise InputError(f"{self._argument}, column {name!r}, position {position}: the value {problem}")

    def parse_ids(self, column: Column, id_indices: dict[str, int]) -> IntArray:
        """Return each id's index in `id_indices`, which is extended, and NO_SENDER for a missing one."""

        def find_index(cell: str) -> int:
            return id_indices.setdefault(cells.parse_id(cell), len(id_indices)) if cell else NO_SENDER

        return self.convert_values(column, find_index, int)

    def parse_numbers(
        self, column: Column, parse: Callable[[str, str, tuple[str, ...]], float] = cells.parse_number
    ) -> FloatArray:
        """Return a numeric or datetime column as floats, and parse any other as text. NaN marks a missing value."""
        if column in self._columns and (values := convert_to_array(self._columns[column])).dtype.kind in "iuf":
            return values.astype(float)
        return self.convert_values(column, lambda cell: parse(cell, ".", column.units), float)

    def convert_values(self, column: Column, parse: Callable[[str], float], dtype: type) -> NDArray[Any]:
        """Apply `parse` once to the text of each distinct value, and return the result for each row."""
        if column not in self._columns:
            return np.full(self._row_count, parse(""), dtype)
        try:
            codes, distinct_values = _factorize(self._columns[column])
        except TypeError:
            raise InputError(f"{self._argument}, column {self._names[column]!r}: not one value in each row") from None
        results = []
        for code, value in enumerate(distinct_values):
            try:
                results.append(parse(cells.clean_cell(format_cell(value))))
            except ValueError as error:
                self.reject_rows(codes == code, column, f"{format_cell(value)[:60]!r} {error}")
        converted: NDArray[Any] = np.array(results, dtype)[codes]
        return converted


def _factorize(column: Any) -> tuple[IntArray, list[Any]]:
    """Return a code for each row, and the distinct values that the codes index, in order of appearance."""
    if hasattr(column, "factorize"):  # pandas, several times faster
        codes, distinct_values = column.factorize(use_na_sentinel=False)
        return codes, list(distinct_values)
    code_by_value: dict[Any, int] = defaultdict(count().__next__)
    values = convert_to_array(column).tolist()
    return np.fromiter(map(code_by_value.__getitem__, values), int, len(values)), list(code_by_value)
