"""Position tables: the anchors, the survey and the ground truth, with an id and a position in each row."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from motefix import limits
from motefix.config import GeographicOrigin
from motefix.errors import InputError
from motefix.geodesy import convert_to_local
from motefix.ids import normalize_address
from motefix.tables.columns import FLOOR, ID, LATITUDE, LONGITUDE, ROLE, TIME, Column, X, Y, Z
from motefix.tables.file_types import describe_binary_file
from motefix.tables.header import find_header, iter_header_candidates
from motefix.tables.node_lists import is_node_list, read_node_list
from motefix.tables.reader import TableReader
from motefix.tables.roles import Role, has_survey_rows, select_rows
from motefix.tables.rows import RowBatch
from motefix.tables.source import TableSource, open_table_source
from motefix.tables.wide import detect_wide_layout
from motefix.tables.workbook import is_workbook, read_sheet
from motefix_calibration.arrays import FloatArray, IntArray

MAX_FLOOR_NUMBER = 1_000

_METRIC_COLUMNS, _GEOGRAPHIC_COLUMNS = (X, Y), (LATITUDE, LONGITUDE)
_HEAD_BYTES = 2048


@dataclass(frozen=True)
class PositionTable:
    """One entry for each of `rows`, from which further columns can be read."""

    rows: RowBatch
    ids: list[str]
    xy: FloatArray
    """`(row_count, 2)` metres."""
    z: FloatArray
    """NaN where not given."""
    floor: IntArray | None
    """None if no row gives one."""
    origin: GeographicOrigin | None = None
    """The origin that was passed or, for a table in degrees without one, the position of its first row."""
    has_survey_rows: bool = False
    """The file also has rows with the role of a survey point."""

    def reject_duplicate_ids(
        self, indices: Iterable[int], advice: str = "", resolve_id: Callable[[str], str] = normalize_address
    ) -> None:
        """Raise InputError if `resolve_id` gives the same key for two of these rows."""
        first_indices: dict[str, int] = {}
        for index in indices:
            first = first_indices.setdefault(resolve_id(self.ids[index]), index)
            if first != index:
                spelling = "" if self.ids[first] == self.ids[index] else f" as {self.ids[first]!r}"
                location = f"{self.rows.row_label} {self.rows.row_numbers[first]}"
                raise self.rows.make_error(index, f"id {self.ids[index]!r} is already on {location}{spelling}{advice}")


def read_positions(
    source: TableSource,
    max_rows: int,
    extra_columns: Sequence[Column] = (),
    *,
    role: Role = "anchor",
    origin: GeographicOrigin | None = None,
    tag_ids: Iterable[str] = (),
) -> PositionTable:
    """Read at most `max_rows` positions of nodes in `role`, from delimited text, a workbook or a node list.

    Latitudes and longitudes are projected to metres about `origin`. A node list has no roles, so its anchors are the
    nodes that are not in `tag_ids`.
    """
    source_name = str(source)
    stream, sheet_name = open_table_source(source)
    with stream:
        head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        if is_workbook(head):
            sheet = read_sheet(stream, source_name, sheet_name, lambda lines: _has_position_table(lines, role))
            all_rows = _read_rows(io.BytesIO(sheet), source_name, max_rows, extra_columns, role)
        elif is_node_list(head):
            all_rows = read_node_list(stream, source_name)
            tag_keys = set(map(normalize_address, tag_ids))
            all_rows = all_rows[all_rows.convert_cells(ID, lambda cell: normalize_address(cell) not in tag_keys, bool)]
        elif file_type := describe_binary_file(head):
            raise InputError(f"{source_name}: not a table; its type seems to be: {file_type}")
        else:
            all_rows = _read_rows(stream, source_name, max_rows, extra_columns, role)
    if not len(all_rows):
        raise InputError(f"{source_name}: every node is listed in [[tags]], so there is no anchor")
    rows = select_rows(all_rows, role)
    _check_row_count([rows], max_rows)
    id_cells = rows.parse_node_ids(ID)
    ids = np.array(id_cells.texts, object)[id_cells.codes].tolist()
    if X in rows.columns:
        xy = np.column_stack([_parse_coordinates(rows, column) for column in _METRIC_COLUMNS])
    else:
        xy, origin = _project_coordinates(rows, origin, role)
    return PositionTable(
        rows, ids, xy, _parse_coordinates(rows, Z), _parse_floors(rows), origin, has_survey_rows(all_rows)
    )


def _has_position_table(lines: Sequence[str], role: Role) -> bool:
    """Return whether `lines` have a header with coordinates, and with ids or, except for anchors, a wide layout."""
    layout = None if role == "anchor" else detect_wide_layout(lines)
    id_columns = () if layout else (ID,)
    return any(
        not header.list_missing((*id_columns, *coordinates))
        for header in iter_header_candidates(lines)
        for coordinates in (_METRIC_COLUMNS, _GEOGRAPHIC_COLUMNS)
    )


def _read_rows(
    stream: BinaryIO, source_name: str, max_rows: int, extra_columns: Sequence[Column], role: Role
) -> RowBatch:
    """Read all rows of a delimited table. A wide table is reduced to one row for each stationary point."""
    reader = TableReader(stream, source_name)
    layout = None if role == "anchor" else detect_wide_layout(reader.head_lines)
    id_columns = () if layout else (ID,)
    header = find_header(
        reader.head_lines, source_name, (*id_columns, *_METRIC_COLUMNS), (*id_columns, *_GEOGRAPHIC_COLUMNS)
    )
    coordinates = _GEOGRAPHIC_COLUMNS if header.list_missing(_METRIC_COLUMNS) else _METRIC_COLUMNS
    columns = (*id_columns, *coordinates, Z, FLOOR, ROLE, *extra_columns)
    indices = (layout or header).locate_columns(columns, source_name)
    batches = []
    for batch in reader.read_batches(header, indices):
        batches.append(batch)
        _check_row_count(batches, limits.MAX_TRUTH_ROWS if layout or ROLE in indices else max_rows)
    if not batches:
        raise InputError(f"{source_name}: no rows under the header")
    rows = RowBatch.concatenate(batches)
    if not layout:
        return rows
    return _reduce_stationary_points(
        replace(rows, columns=rows.columns | {ID: layout.parse_point_ids(rows)}), coordinates
    )


def _reduce_stationary_points(rows: RowBatch, coordinates: Sequence[Column]) -> RowBatch:
    """If each id has one position, keep its first row, without the time. Otherwise return `rows` unchanged."""
    codes = rows.get_text_cells(ID).codes
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    positions = np.column_stack([rows.parse_numbers(column) for column in (*coordinates, FLOOR)])
    if not np.array_equal(positions, positions[first_rows[inverse]], equal_nan=True):
        return rows
    columns = {column: cells for column, cells in rows.columns.items() if column != TIME}
    return replace(rows, columns=columns)[np.sort(first_rows)]


def _check_row_count(batches: Sequence[RowBatch], max_rows: int) -> None:
    """Raise InputError if the last of `batches` takes their total beyond `max_rows`."""
    surplus = sum(map(len, batches)) - max_rows
    if surplus > 0:
        raise batches[-1].make_error(-surplus, f"more than {max_rows:,} rows, which is the limit for this table")


def _parse_coordinates(rows: RowBatch, column: Column, limit: float = limits.MAX_COORDINATE_M) -> FloatArray:
    """Return the values of a coordinate column, whose magnitude must not exceed `limit`."""
    values = rows.parse_numbers(column)
    rows.reject_rows(np.isnan(values) & column.required, column, "is missing")
    rows.reject_rows(np.abs(values) > limit, column, f"is beyond the limit of {limit:,.0f} {column.units[0]}")
    return values


def _project_coordinates(
    rows: RowBatch, origin: GeographicOrigin | None, role: Role
) -> tuple[FloatArray, GeographicOrigin]:
    """Convert latitudes and longitudes to metres about `origin`, which for anchors defaults to the first of them."""
    degrees = np.column_stack([_parse_coordinates(rows, LATITUDE, 90), _parse_coordinates(rows, LONGITUDE, 180)])
    if not origin and role != "anchor":
        raise InputError(
            f"{rows.source_name}: has latitudes and longitudes, but the site has no origin; set site.origin"
        )
    origin = origin or GeographicOrigin(*degrees[0].tolist())
    xy = convert_to_local(origin, degrees)
    distances_m = np.hypot(*xy.T)
    if (is_too_far := distances_m > limits.MAX_ORIGIN_DISTANCE_M).any():
        index = int(is_too_far.argmax())
        raise rows.make_error(
            index,
            f"{distances_m[index] / 1000:,.0f} km from the origin at {origin.latitude:g}, {origin.longitude:g} "
            f"(limit: {limits.MAX_ORIGIN_DISTANCE_M / 1000:g} km); "
            "are these degrees, and latitude and longitude in order?",
        )
    return xy, origin


def _parse_floors(rows: RowBatch) -> IntArray | None:
    """Return each row's floor, or None if no row gives one."""
    floor = rows.parse_numbers(FLOOR)
    if np.isnan(floor).all():
        return None
    rows.reject_rows(np.isnan(floor), FLOOR, "is missing, though other rows have one")
    rows.reject_rows(floor != np.round(floor), FLOOR, "is not a whole number")
    rows.reject_rows(np.abs(floor) > MAX_FLOOR_NUMBER, FLOOR, f"is beyond the limit of {MAX_FLOOR_NUMBER:,}")
    return floor.astype(int)
