"""The origin of a table: a file, a sheet of a workbook, or bytes in memory."""

import io
from dataclasses import dataclass
from pathlib import Path

from motefix.tables.workbook import split_sheet_name


@dataclass(frozen=True)
class InMemoryTable:
    """The content of a table file. `name` stands for it in messages."""

    name: str
    data: bytes

    def __str__(self) -> str:
        return self.name


type TableSource = Path | InMemoryTable


def open_table_source(source: TableSource) -> tuple[io.BufferedReader, str | None]:
    """Return an open stream of `source`, and the sheet that its path selects, if any."""
    if isinstance(source, InMemoryTable):
        return io.BufferedReader(io.BytesIO(source.data)), None
    path, sheet_name = split_sheet_name(str(source))
    return Path(path).open("rb"), sheet_name
