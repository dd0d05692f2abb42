"""Readings from a wide table, which has one RSSI column for each anchor."""

from collections.abc import Iterator

import numpy as np

from motefix.decoding.validation import filter_valid_readings
from motefix.errors import InputError
from motefix.ids import format_ids
from motefix.inputs.point_registry import COORDINATE_TOLERANCES
from motefix.inputs.readings_table import parse_channels, parse_counts
from motefix.inputs.source import InputSource
from motefix.inputs.text_logs import has_match
from motefix.logs import get_logger
from motefix.readings import Readings
from motefix.tables.cell_arrays import NumberCells
from motefix.tables.cells import parse_id
from motefix.tables.columns import CHANNEL, COUNT, DBM, ID, TIME, Column
from motefix.tables.reader import TableReader
from motefix.tables.rows import RowBatch
from motefix.tables.wide import (
    POINT_PREFIX,
    UNSIGNED_RSSI,
    WideLayout,
    classify_cells,
    classify_values,
    detect_wide_layout,
    is_gap,
    reject_repeated_anchors,
)
from motefix_calibration.arrays import FloatArray

MAX_FILL_VALUE_DBM = -100
MIN_FILL_FRACTION = 0.1
"""A table fills its gaps with its weakest value if that is at most MAX_FILL_VALUE_DBM, and this share of its values."""


class WideTable:
    """A table whose rows are measurements at points. The anchors send, unless the id heading says otherwise."""

    def matches_head(self, source: InputSource) -> bool:
        return bool(detect_wide_layout(source.head_lines)) and not has_match(source.sink.text, source.head_lines)

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        """Detect the layout from the first rows, and yield the valid readings of each batch of rows."""
        reader = TableReader(source.stream, source.name, source.table_block_bytes)
        layout = detect_wide_layout(reader.head_lines)
        if not layout:
            raise InputError(f"{source.name}: not a wide table, which has a header and at least two columns of RSSI")
        reject_repeated_anchors(layout, source.name)
        if layout.id_prefix:
            get_logger().info(f"points and anchors share ids, so point 1 is called {POINT_PREFIX}1", input=source.name)
        source.diagnostics.is_declared_dbm = source.diagnostics.evidence.has_header = True
        converter = _RowConverter(layout, source)
        indices = layout.locate_columns((TIME, CHANNEL, COUNT), source.name)
        point_registry = None if TIME in indices else source.point_registry  # with times, an id may be a moving tag
        if point_registry:
            position_columns = [column for column in COORDINATE_TOLERANCES if layout.header.find_indices(column)]
            indices |= layout.locate_columns(position_columns, source.name)
        for rows in reader.read_batches(layout.header, indices | converter.rssi_indices):
            if point_registry:
                point_registry.register_points(rows, layout.parse_point_ids(rows), layout.id_source == "row")
            yield filter_valid_readings(converter.convert_rows(rows), [source.diagnostics])
        converter.log_omitted_columns()


class _RowConverter:
    """Converts consecutive batches of one wide table, carrying what their first values decide."""

    def __init__(self, layout: WideLayout, source: InputSource) -> None:
        self._layout, self._source = layout, source
        headings = layout.header.headings
        self.rssi_indices = {
            Column(f"column {headings[index].strip()}:", units=DBM): index for index in layout.anchor_ids
        }
        self._contents = dict.fromkeys(self.rssi_indices, "empty")
        self._fill_value_dbm: float | None = None

    def convert_rows(self, rows: RowBatch) -> Readings:
        """Return one reading for each RSSI cell that is no gap, row by row."""
        rssi_dbm = np.column_stack([self._parse_rssi(rows, column) for column in self.rssi_indices])
        is_heard = ~is_gap(rssi_dbm)
        if self._fill_value_dbm is None and is_heard.any():
            self._fill_value_dbm = self._detect_fill_value(rssi_dbm[is_heard])
        row_indices, anchor_indices = np.nonzero(is_heard & (rssi_dbm != self._fill_value_dbm))

        self._source.diagnostics.counters.other += len(rows) - int(np.count_nonzero(np.bincount(row_indices)))
        points = self._layout.parse_point_ids(rows)
        point_ids = points.texts
        if self._layout.id_source == "single" and self._source.default_sender:
            point_ids = [self._source.default_sender]
        index_by_id = {anchor_id: index for index, anchor_id in enumerate(self._parse_anchor_ids())}
        point_indices = np.array([index_by_id.setdefault(point_id, len(index_by_id)) for point_id in point_ids])
        point_indices = point_indices[points.codes[row_indices]]
        is_self_link = np.zeros(len(rows), bool)
        is_self_link[row_indices[point_indices == anchor_indices]] = True
        rows.reject_rows(is_self_link, ID, "is also the id of an RSSI column; give the points ids of their own")
        tx, rx = (point_indices, anchor_indices) if self._layout.is_point_sender else (anchor_indices, point_indices)
        return Readings(
            list(index_by_id),
            rows.parse_times(TIME)[row_indices],
            tx,
            rx,
            rssi_dbm[row_indices, anchor_indices],
            parse_channels(rows)[row_indices],
            parse_counts(rows)[row_indices],
        )

    def log_omitted_columns(self) -> None:
        """Log the candidate columns whose first values showed that they hold no RSSI."""
        headings = self._layout.header.headings
        omitted = [headings[index] for column, index in self.rssi_indices.items() if self._contents[column] == "other"]
        if omitted:
            get_logger().info(f"ignored columns that hold no RSSI: {format_ids(omitted)}", input=self._source.name)

    def _parse_anchor_ids(self) -> list[str]:
        try:
            return list(map(parse_id, self._layout.anchor_ids.values()))
        except ValueError as error:
            raise InputError(f"{self._source.name}, row {self._layout.header.row_number}: a heading {error}") from None

    def _parse_rssi(self, rows: RowBatch, column: Column) -> FloatArray:
        """Return the column's values, or NaN if it holds something else. Raise InputError if they lack their sign."""
        if self._contents[column] == "empty":
            cells = rows.columns[column]
            content = classify_values(cells.values) if isinstance(cells, NumberCells) else classify_cells(cells.texts)
            if content == "unsigned" and (self._layout.is_marked or self._layout.is_unsigned):
                rows.reject_rows(~is_gap(rows.parse_numbers(column)), column, f"is positive: {UNSIGNED_RSSI}")
            if content != "empty":
                self._contents[column] = "rssi" if content == "rssi" or self._layout.is_marked else "other"
        return rows.parse_numbers(column) if self._contents[column] == "rssi" else np.full(len(rows), np.nan)

    def _detect_fill_value(self, rssi_dbm: FloatArray) -> float:
        """Return the weakest value if it is so frequent that it must stand for "not heard", and otherwise NaN."""
        values, counts = np.unique(rssi_dbm, return_counts=True)
        if values[0] > MAX_FILL_VALUE_DBM or counts[0] < max(MIN_FILL_FRACTION * len(rssi_dbm), int(counts.max()), 2):
            return np.nan
        get_logger().warning(
            f"took {values[0]:g} dBm, the weakest and most frequent value, to mean not heard", input=self._source.name
        )
        return float(values[0])
