"""Detects wide tables that use one id for different points, whose readings would otherwise be merged."""

from typing import NamedTuple

import numpy as np

from motefix.ids import normalize_id
from motefix.tables.cell_arrays import TextCells
from motefix.tables.columns import FLOOR, LATITUDE, LONGITUDE, Column, X, Y
from motefix.tables.rows import RowBatch

COORDINATE_TOLERANCES = frozendict({X: 0.5, Y: 0.5, LATITUDE: 5e-6, LONGITUDE: 5e-6, FLOOR: 0.0})
"""About half a metre, in each column's unit, so that files may round their coordinates differently."""


class _Point(NamedTuple):
    source_name: str
    row_number: int
    coordinates: dict[Column, float]


class PointRegistry:
    """The first row of each point id, over all files of one input."""

    def __init__(self) -> None:
        self._points: dict[str, _Point] = {}

    def register_points(self, rows: RowBatch, point_ids: TextCells, are_row_numbers: bool) -> None:
        """Raise InputError if another file has one of `point_ids` at other coordinates, or also numbers its rows."""
        columns = {column: rows.parse_numbers(column) for column in COORDINATE_TOLERANCES if column in rows.columns}
        codes, first_indices = np.unique(point_ids.codes, return_index=True)
        for code, index in zip(codes.tolist(), first_indices.tolist(), strict=True):
            point_id = point_ids.texts[code]
            coordinates = {column: float(values[index]) for column, values in columns.items()}
            point = _Point(rows.source_name, int(rows.row_numbers[index]), coordinates)
            first = self._points.setdefault(normalize_id(point_id), point)
            if first.source_name == point.source_name:
                continue
            location = f"{first.source_name}, row {first.row_number}"
            if are_row_numbers:
                raise rows.make_error(index, f"would be one point with {location}; add a column id to both files")
            if _are_distinct(first, point):
                problem = f"point {point_id!r} has other coordinates in {location}"
                raise rows.make_error(index, f"{problem}; use distinct ids, or remove the id column from both files")


def _are_distinct(first: _Point, second: _Point) -> bool:
    return any(
        abs(first.coordinates[column] - second.coordinates[column]) > COORDINATE_TOLERANCES[column]
        for column in first.coordinates.keys() & second.coordinates.keys()
    )
