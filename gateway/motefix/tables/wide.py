"""The layout of a wide table: one row for each measurement at a point, and one RSSI column for each anchor."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from motefix import limits
from motefix.errors import InputError
from motefix.ids import normalize_id
from motefix.tables import cells
from motefix.tables.cell_arrays import TextCells
from motefix.tables.columns import CHANNEL, COUNT, DBM, FLOOR, ID, LATITUDE, LONGITUDE, RX, TIME, TX, Column, X, Y, Z
from motefix.tables.header import Header, iter_header_candidates
from motefix.tables.reader import split_rows
from motefix.tables.rows import RowBatch
from motefix_calibration.arrays import BoolArray, FloatArray

POINT_PREFIX = "point-"
"""Distinguishes the points from the anchors where both are numbered alike."""
SINGLE_TAG_ID = "tag"
MIN_ROWS_PER_STATIONARY_POINT = 3
"""A timed table without ids that has fewer rows for each position is a walk."""
UNSIGNED_RSSI = (
    "RSSI seems to be written without its minus sign, as 60 for -60 dBm; negate the values, or convert them to dBm"
)

_POSITION_COLUMNS = (X, Y, Z, LATITUDE, LONGITUDE, FLOOR)
_KEY_COLUMNS = (ID, TX, RX, TIME, CHANNEL, COUNT, *_POSITION_COLUMNS)
_KEY_NAMES = {*(column.name, *column.synonyms.split()) for column in _KEY_COLUMNS}
_RSSI_MARKER = re.compile(r"^[#\s]*rssi?|rssi?$|(?<![a-z])rssi?(?![a-z])", re.IGNORECASE)
_DBM_SUFFIX = re.compile(r"[\s_]*(?:[(\[](?:in )?dbm?[)\]]|(?<![a-z0-9])dbm)$", re.IGNORECASE)
_OTHER_QUANTITY = re.compile(
    r"(?:min|max|mean|avg|average|median|std|sd|stdev|var|raw|filtered|(?:ch|chan|channel)\W?\d+)$"
    r"|.*(?:noise|power|snr|temp|angle|azimuth|yaw|pitch|roll|gyr|magnet|mag\W?[xyz]|offset|error)",
    re.IGNORECASE,
)

type ColumnContent = Literal["rssi", "unsigned", "empty", "other"]


@dataclass(frozen=True)
class WideLayout:
    """The interpretation of a wide table's columns."""

    header: Header
    anchor_ids: dict[int, str]
    """By the index of each column that may hold RSSI."""
    is_marked: bool
    """The headings say `RSSI`. Otherwise a column's first values decide whether it holds RSSI."""
    id_source: Literal["column", "position", "single", "row"]
    """What identifies a row's point: the column at `id_index`, its coordinates, nothing, or its row number."""
    id_index: int | None = None
    id_prefix: str = ""
    is_unsigned: bool = False
    """The columns were recognized by values that look like RSSI without its sign."""

    @property
    def is_point_sender(self) -> bool:
        """Whether the heading of the id column says that the row's point sent, and the anchors received."""
        return self.id_index in self.header.find_indices(TX)

    def locate_columns(self, columns: Sequence[Column], source_name: str) -> dict[Column, int]:
        """Return the indices of `columns`, and of those that `parse_point_ids` needs."""
        id_columns = _POSITION_COLUMNS if self.id_source == "position" else ()
        indices = self.header.locate_columns([c for c in (*columns, *id_columns) if c != ID], source_name)
        return indices if self.id_index is None else indices | {ID: self.id_index}

    def parse_point_ids(self, rows: RowBatch) -> TextCells:
        """Return the id of each row's point."""
        match self.id_source:
            case "single":
                return TextCells([SINGLE_TAG_ID], np.zeros(len(rows), int))
            case "row":
                return TextCells([f"row-{number}" for number in rows.row_numbers.tolist()], np.arange(len(rows)))
            case "position":
                columns = [column for column in _POSITION_COLUMNS if column in rows.columns]
                coordinates = np.column_stack([rows.parse_numbers(column) for column in columns])
                for column, values in zip(columns, coordinates.T, strict=True):
                    rows.reject_rows(np.isnan(values) & column.required, column, "is missing, and the row has no id")
                points, codes = np.unique(np.nan_to_num(coordinates) + 0.0, axis=0, return_inverse=True)
                return TextCells(["at" + "".join(f"_{value:.10g}" for value in point) for point in points], codes)
        point_ids = rows.parse_node_ids(ID)
        return TextCells([self.id_prefix + point_id for point_id in point_ids.texts], point_ids.codes)


def is_gap(rssi_dbm: FloatArray) -> BoolArray:
    """Return which values stand for "not heard": an empty cell, 0, 100, or a value below MIN_RSSI_DBM such as -200."""
    return ~(rssi_dbm >= limits.MIN_RSSI_DBM) | (rssi_dbm == 0) | (rssi_dbm == 100)


def classify_cells(texts: Iterable[str]) -> ColumnContent:
    """Classify a column by its distinct `texts`: RSSI in dBm, RSSI without its sign, only gaps, or anything else."""
    parsed = []
    for text in texts:
        try:
            parsed.append(cells.parse_number(cells.clean_cell(text).replace(",", "."), ".", DBM))
        except ValueError:
            parsed.append(np.inf)
    return classify_values(np.array(parsed, float))


def classify_values(values: FloatArray) -> ColumnContent:
    """Classify a column as `classify_cells` does, by its numbers, with infinity for a cell that is none."""
    values = values[~is_gap(values)]
    if not len(values):
        return "empty"
    if np.mean(values < -limits.MAX_RSSI_DBM) >= 0.5:
        return "rssi"
    return "unsigned" if np.all((values > limits.MAX_RSSI_DBM) & (values <= -limits.MIN_RSSI_DBM)) else "other"


def detect_wide_layout(lines: Sequence[str]) -> WideLayout | None:
    """Return the layout if `lines` begin a wide table: at least two columns hold RSSI, with or without its sign."""
    for header in iter_header_candidates(lines):
        anchor_ids, is_marked = _list_anchor_columns(header)
        if len(anchor_ids) < 2:
            continue
        data_lines = [
            line for line in lines[header.row_number :] if line != header.line and not line.startswith(("# ", "##"))
        ]
        sample = [row + [""] * (len(header.headings) - len(row)) for row in split_rows(data_lines, header.delimiter)]
        contents = {index: classify_cells({row[index] for row in sample}) for index in anchor_ids}
        counts = list(contents.values()).count
        if is_marked:
            is_wide = counts("rssi") + counts("unsigned") > 0 or _has_key_column(header)
        else:
            is_wide = counts("rssi") >= 2 or (counts("unsigned") >= 2 and not counts("other"))
            rssi_content = "rssi" if counts("rssi") >= 2 else "unsigned"
            anchor_ids = {
                index: name for index, name in anchor_ids.items() if contents[index] in (rssi_content, "empty")
            }
        if is_wide:
            return _identify_points(
                WideLayout(header, anchor_ids, is_marked, "row", is_unsigned=not counts("rssi")), sample
            )
    return None


def reject_repeated_anchors(layout: WideLayout, source_name: str) -> None:
    """Raise InputError if two columns name one anchor."""
    seen_ids = set()
    for anchor_id in layout.anchor_ids.values():
        if anchor_id in seen_ids:
            raise InputError(f"{source_name}, row {layout.header.row_number}: two columns hold {anchor_id!r}; keep one")
        seen_ids.add(anchor_id)


def _list_anchor_columns(header: Header) -> tuple[dict[int, str], bool]:
    """Return the anchor id of each heading that may name one, and whether those headings say `RSSI`."""
    headings = [_DBM_SUFFIX.sub("", cells.clean_cell(heading)[: limits.MAX_ID_LENGTH]) for heading in header.headings]
    is_data_row = any(heading.startswith("-") and cells.is_number(heading) for heading in headings)
    if is_data_row or (header.find_indices(TX) and header.find_indices(RX)):
        return {}, False
    marked_ids = {
        index: _RSSI_MARKER.sub("", heading).strip(" _-:.()[]")
        for index, heading in enumerate(headings)
        if _RSSI_MARKER.search(heading)
    }
    if marked_ids:
        return {index: name for index, name in marked_ids.items() if name and not _OTHER_QUANTITY.match(name)}, True
    is_first_line = not any(map(str.strip, header.title_lines)) and not cells.is_number(headings[0])
    if not is_first_line and not _has_key_column(header):
        return {}, False
    return {
        index: heading
        for index, heading in enumerate(headings)
        if heading and header.names[index] not in _KEY_NAMES and not _OTHER_QUANTITY.match(heading)
    }, False


def _has_key_column(header: Header) -> bool:
    return not _KEY_NAMES.isdisjoint(header.names)


def _identify_points(layout: WideLayout, sample: Sequence[list[str]]) -> WideLayout:
    """Decide from the header and the `sample` rows what identifies the point of a row."""
    header = layout.header
    id_index = next((index for column in (ID, TX, RX) for index in header.find_indices(column)), None)
    has_times = bool(header.find_indices(TIME))
    if id_index is None:
        if not (header.list_missing((X, Y)) and header.list_missing((LATITUDE, LONGITUDE))):
            indices = [index for column in _POSITION_COLUMNS for index in header.find_indices(column)]
            position_count = len({tuple(row[index] for index in indices) for row in sample})
            is_walk = has_times and len(sample) < MIN_ROWS_PER_STATIONARY_POINT * position_count
            return replace(layout, id_source="single" if is_walk else "position")
        if has_times:
            return replace(layout, id_source="single")
        if 0 in layout.anchor_ids or header.names[0] in _KEY_NAMES:
            return layout
        id_index = 0
    # In a matrix of links the rows are the anchors themselves, and the diagonal is empty.
    index_by_key = {normalize_id(anchor_id): index for index, anchor_id in layout.anchor_ids.items()}
    diagonal = {row[index_by_key[key]] for row in sample if (key := normalize_id(row[id_index])) in index_by_key}
    id_prefix = "" if classify_cells(diagonal) == "empty" else POINT_PREFIX
    return replace(layout, id_source="column", id_index=id_index, id_prefix=id_prefix)
