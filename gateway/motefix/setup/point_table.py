"""Conversion between the anchors or survey table and the draft's points."""

import csv
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from motefix.config import GeographicOrigin
from motefix.errors import InputError, SiteError
from motefix.setup.draft import DraftPoint
from motefix.setup.table_document import Cells, TableDocument
from motefix.site.reference_points import FROM, TO, read_anchor_table, read_survey_table
from motefix.site.schema import SiteFile
from motefix.site.template import ANCHORS_TEMPLATE
from motefix.tables.columns import FLOOR, ID, RADIUS95, ROLE, X, Y, Z
from motefix.tables.workbook import split_sheet_name


class PointTable:
    """The rows of a table as it was when the editor loaded it. `data` is None if the file does not exist."""

    def __init__(
        self, config: SiteFile, path: Path, data: bytes | None, *, is_survey: bool, default_floor: int = 0
    ) -> None:
        self._config, self.path = config, path
        self.points: tuple[DraftPoint, ...] = ()
        self.has_survey_rows = False
        self.default_floor = default_floor
        """The floor of every point in a table without floor numbers."""
        self._data, self._is_survey, self._has_floors = data, is_survey, False
        try:
            self._document: TableDocument | None = TableDocument(data or ANCHORS_TEMPLATE.encode(), str(path))
        except InputError, UnicodeError, csv.Error:
            self._document = None  # another format, such as a workbook; if it is unreadable too, the next line raises
        if split_sheet_name(str(path))[1]:
            self._document = None
        if not self._document or self._document.has_rows:
            self.points = self._read_points()

    def render(self, points: Sequence[DraftPoint], needs_floors: bool) -> bytes | None:
        """Return the file's content with `points` in place of the original ones, changing only cells that differ."""
        needs_floors = needs_floors or self._has_floors
        original_rows = {point.source: _list_cells(point, self._has_floors) for point in self.points}
        changed_rows: dict[int, Cells | None] = {row: None for row in original_rows if row is not None}
        new_rows: list[Cells] = []
        for point in points:
            cells = _list_cells(point, needs_floors)
            if point.source is not None and (original := original_rows.pop(point.source, None)):
                changed_rows[point.source] = {key: value for key, value in cells.items() if value != original[key]}
            else:
                new_rows.append({key: value for key, value in cells.items() if value is not None})
        if not new_rows and all(changes == {} for changes in changed_rows.values()):
            return self._data
        if not self._document:
            raise SiteError(f"{self.path}: setup can change only delimited text with x and y; save the table as CSV")
        if not self._is_survey and self._document.has_column(ROLE):
            new_rows = [{**cells, ROLE: "anchor"} for cells in new_rows]
        return self._document.render(changed_rows, new_rows)

    def _read_origin(self) -> GeographicOrigin | None:
        """Return the origin of the anchors, which a survey needs if it is in degrees and so has no `_document`."""
        return None if self._document else read_anchor_table(self._config).origin

    def _read_points(self) -> tuple[DraftPoint, ...]:
        """Read the table with the site loader's parser, and tag each point with its row number."""
        if self._is_survey:
            table = read_survey_table(self.path, self._read_origin())
            starts, ends = table.rows.parse_times(FROM).tolist(), table.rows.parse_times(TO).tolist()
        else:
            table = read_anchor_table(self._config)
            starts = ends = [math.nan] * len(table.ids)
        self._has_floors, self.has_survey_rows = table.floor is not None, table.has_survey_rows
        radii_m = table.rows.parse_numbers(RADIUS95)
        return tuple(
            DraftPoint(
                source=int(table.rows.row_numbers[index]),
                id=point_id,
                x=float(table.xy[index, 0]),
                y=float(table.xy[index, 1]),
                floor=self.default_floor if table.floor is None else int(table.floor[index]),
                z=_replace_nan_with_none(table.z[index]),
                radius95=_replace_nan_with_none(radii_m[index]),
                start=_replace_nan_with_none(starts[index]),
                end=_replace_nan_with_none(ends[index]),
            )
            for index, point_id in enumerate(table.ids)
        )


def _list_cells(point: DraftPoint, include_floor: bool) -> Cells:
    """Return a point's value for each column, with None for an empty cell."""
    return {
        ID: point.id,
        X: point.x,
        Y: point.y,
        Z: point.z,
        FLOOR: point.floor if include_floor else None,
        RADIUS95: point.radius95,
        FROM: _format_time(point.start),
        TO: _format_time(point.end),
    }


def _format_time(t: float | None) -> str | None:
    """Format Unix time in ISO 8601 with this machine's UTC offset."""
    return None if t is None else datetime.fromtimestamp(t, UTC).astimezone().isoformat()


def _replace_nan_with_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
