"""Detection of the header row, and matching of its headings and units to column specifications."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from motefix import limits
from motefix.errors import InputError
from motefix.tables.columns import DBM, METRES, SECONDS, Column

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 100

_OTHER_LENGTHS = "mm|cm|dm|km|ft|feet|foot|inch|inches|yd|yards|px|pixels|(?:milli|centi)met(?:re|er)s"
_UNITS = "|".join([*METRES, *SECONDS, *DBM, _OTHER_LENGTHS, "in|deg|rad|ms|us|ns|min|h|ticks|utc|mw|raw"])
_NAME_AND_UNIT = re.compile(rf"(.*?)(?:[(\[](?:in )?(.*)[)\]]|[ _/.,-](?:in )?({_UNITS}))?", re.IGNORECASE)
_LENGTH_IN_TITLE = re.compile(rf"(?:\bin |[(\[]|\bunits?\W+)({_OTHER_LENGTHS})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """A line of a table, interpreted as the row that names the columns."""

    row_number: int
    line: str
    delimiter: str
    headings: list[str]
    title_lines: Sequence[str] = ()
    """The lines above it."""

    @cached_property
    def names(self) -> list[str]:
        """Each heading in lower case, without punctuation and unit."""
        return [split_heading(heading)[0] for heading in self.headings]

    def find_indices(self, column: Column) -> list[int]:
        """Return the index of each heading that is the most preferred of the column's names present."""
        best = next((name for name in (column.name, *column.synonyms.split()) if name in self.names), None)
        return [index for index, name in enumerate(self.names) if name == best]

    def list_missing(self, columns: Sequence[Column]) -> list[Column]:
        """Return those of the required `columns` that the header does not name."""
        return [column for column in columns if column.required and not self.find_indices(column)]

    def locate_columns(self, columns: Sequence[Column], source_name: str) -> dict[Column, int]:
        """Return the index of each of `columns` that is present. Raise if one is repeated or has a wrong unit."""
        location, indices = f"{source_name}, row {self.row_number}", {}
        for column in columns:
            if matches := self.find_indices(column):
                heading = self.headings[matches[0]].strip()
                if len(matches) > 1:
                    raise InputError(f"{location}: {len(matches)} columns are headed {heading!r}; keep one")
                self._check_unit(column, heading, location)
                indices[column] = matches[0]
        return indices

    def _check_unit(self, column: Column, heading: str, location: str) -> None:
        """Raise InputError if the heading, or for a length the title, states another unit than the column's."""
        unit = split_heading(heading)[1]
        if not unit and column.units == METRES and (title := _LENGTH_IN_TITLE.search("\n".join(self.title_lines))):
            raise InputError(f"{location}: the title says {title[1]!r}; give metres, under '{heading} (m)'")
        if unit and column.units and unit not in map(str.lower, column.units):
            raise InputError(f"{location}: column {heading!r} is in {unit!r}; convert it to {column.units[0]}")


def iter_header_candidates(lines: Sequence[str]) -> Iterator[Header]:
    """Yield each of the first lines, split at each delimiter that it contains."""
    for index, line in enumerate(lines[: MAX_TITLE_ROWS + 1]):
        for delimiter in DELIMITERS:
            if 0 < line.count(delimiter) < limits.MAX_TABLE_COLUMNS:
                headings = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                yield Header(index + 1, line, delimiter, headings, lines[:index])


def find_header(lines: Sequence[str], source_name: str, *column_sets: Sequence[Column]) -> Header:
    """Return the first line that names all required columns of one of `column_sets`, or raise InputError."""
    nearest, missing = None, [column for column in column_sets[0] if column.required]
    for header in iter_header_candidates(lines):
        absent = min(map(header.list_missing, column_sets), key=len)
        if not absent:
            return header
        if len(absent) < len(missing):
            nearest, missing = header, absent
    names = ", ".join(column.name for column in missing)
    if nearest:
        raise InputError(f"{source_name}, row {nearest.row_number}: no column {names} in {nearest.line[:100]!r}")
    if any(line.count(delimiter) >= limits.MAX_TABLE_COLUMNS for line in lines for delimiter in DELIMITERS):
        raise InputError(f"{source_name}: more columns than the limit of {limits.MAX_TABLE_COLUMNS:,}")
    problem = "no header row" if any(map(str.strip, lines)) else "the file is empty"
    raise InputError(f"{source_name}: {problem}; a row must name the columns {names}, with commas, semicolons or tabs")


def split_heading(heading: str) -> tuple[str, str]:
    """Return the normalized name and the unit: `Node ID` gives ("nodeid", ""), and `X (m)` gives ("x", "m")."""
    match = _NAME_AND_UNIT.fullmatch(" ".join(heading[:100].lower().split()))
    assert match
    return re.sub(r"[\W_]", "", match[1]), (match[2] or match[3] or "").strip()
