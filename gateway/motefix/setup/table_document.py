"""Editing a delimited table in place: untouched rows, comments, unknown columns and the file's dialect are kept."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from motefix.tables.cells import detect_decimal_mark, escape_comment, escape_formula
from motefix.tables.columns import ID, Column, X, Y
from motefix.tables.header import find_header

type Cells = Mapping[Column, str | float | None]


class Record(NamedTuple):
    """One row of the file, which spans several lines if a quoted cell does."""

    text: str
    cells: list[str]
    """Empty for a comment or a blank line."""


class TableDocument:
    """A table with the columns id, x and y. Rows are numbered as in the table reader's messages."""

    def __init__(self, data: bytes, source_name: str) -> None:
        self._encoding = json.detect_encoding(data)
        text = data.decode(self._encoding, "surrogateescape")
        self._header = find_header(io.StringIO(text, newline=None).read().split("\n"), source_name, (ID, X, Y))
        lines = io.StringIO(text, newline="").readlines()
        self._title_lines, self._header_line = lines[: self._header.row_number - 1], lines[self._header.row_number - 1]
        self._newline = self._header_line.removeprefix(self._header_line.rstrip("\r\n")) or "\n"
        self._records = dict(
            enumerate(self._split_records(iter(lines[self._header.row_number :])), self._header.row_number + 1)
        )
        positions = [*self._header.find_indices(X), *self._header.find_indices(Y)]
        coordinates = [*record.cells[index : index + 1] for record in self._records.values() for index in positions]
        self._decimal_mark = detect_decimal_mark(coordinates, "," if self._header.delimiter == ";" else ".") or "."

    @property
    def has_rows(self) -> bool:
        """There is a row under the header that is neither blank nor a comment."""
        return any("".join(record.cells).strip() for record in self._records.values())

    def has_column(self, column: Column) -> bool:
        """Return whether the header names `column`."""
        return bool(self._header.find_indices(column))

    def render(self, changed_rows: Mapping[int, Cells | None], new_rows: Sequence[Cells]) -> bytes:
        """Return the file with cells of `changed_rows` replaced (None deletes a row), and `new_rows` appended."""
        headings = list(self._header.headings)
        positions: dict[Column, int] = {}
        for column in dict.fromkeys([*(cells or ()) for cells in [*changed_rows.values(), *new_rows]]):
            if not self.has_column(column):
                headings.append(column.name)
            positions[column] = self._header.find_indices(column)[0] if self.has_column(column) else len(headings) - 1
        added_headings = headings[len(self._header.headings) :]
        header_line = self._header.delimiter.join([self._header_line.rstrip("\r\n"), *added_headings]) + self._newline

        lines = [*self._title_lines, header_line]
        for row_number, record in self._records.items():
            changes = changed_rows.get(row_number, {})
            if changes:
                lines.append(self._format_row(record.cells, changes, positions, len(headings)))
            elif changes is not None:
                lines.append(header_line if record.text == self._header_line else record.text)
        if new_rows and not lines[-1].endswith(("\r", "\n")):
            lines.append(self._newline)
        lines += [self._format_row([], cells, positions, len(headings)) for cells in new_rows]
        return "".join(lines).encode(self._encoding, "surrogateescape")

    def _split_records(self, lines: Iterator[str]) -> Iterator[Record]:
        """Group lines into CSV records, keeping each record's original text."""

        def read_lines(consumed: list[str]) -> Iterator[str]:
            yield consumed[0]
            for line in lines:
                consumed.append(line)
                yield line

        for first_line in lines:
            consumed = [first_line]
            if first_line.startswith(("# ", "##")) or self._header.delimiter not in first_line:
                yield Record(first_line, [])
            else:
                cells = next(csv.reader(read_lines(consumed), delimiter=self._header.delimiter, skipinitialspace=True))
                yield Record("".join(consumed), cells)

    def _format_row(self, original: list[str], changes: Cells, positions: Mapping[Column, int], width: int) -> str:
        cells = original + [""] * (width - len(original))
        for column, value in changes.items():
            cells[positions[column]] = self._format_cell(value)
        output = io.StringIO()
        csv.writer(output, delimiter=self._header.delimiter, lineterminator=self._newline).writerow(cells)
        return escape_comment(output.getvalue())

    def _format_cell(self, value: str | float | None) -> str:
        if value is None:
            return ""
        if isinstance(value, str):
            return escape_formula(value)
        return f"{value:.15g}".replace(".", self._decimal_mark)
