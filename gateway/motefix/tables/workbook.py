"""Reading of one sheet of an .xlsx, .xls or .ods workbook as CSV."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO
lazy import json
lazy import subprocess

from motefix import limits
from motefix.errors import InputError
from motefix.tables.reader import HEAD_LINE_COUNT

_ZIP_MAGIC, _OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PATH_WITH_SHEET = re.compile(r"(.*\.(?:xls[xmb]?|ods))#(.+)", re.IGNORECASE)


def is_workbook(head: bytes) -> bool:
    """Return whether a file that begins with `head` has the container format of a workbook."""
    return head.startswith((_ZIP_MAGIC, _OLE_MAGIC))


def split_sheet_name(path: str) -> tuple[str, str | None]:
    """Split `book.xlsx#Sheet` into the file's path and the sheet's name, unless a file has that whole name."""
    match = _PATH_WITH_SHEET.fullmatch(path)
    return (match[1], match[2]) if match and not Path(path).exists() else (path, None)


def read_sheet(
    stream: BinaryIO, source_name: str, sheet_name: str | None, has_table: Callable[[Sequence[str]], bool]
) -> bytes:
    """Return as CSV the sheet `sheet_name` or, by default, the one whose first lines satisfy `has_table`.

    If none does, return the first sheet that has content, so that its reader reports what is missing.
    """
    sheets = _convert_workbook(stream, source_name)
    if sheet_name is not None:
        names = [name for name in sheets if name.casefold() == sheet_name.casefold()]
        if not names:
            raise InputError(f"{source_name}: no such sheet; the visible sheets are {', '.join(map(repr, sheets))}")
    else:
        names = [name for name, text in sheets.items() if has_table(_get_head_lines(text))]
    if len(names) > 1:
        raise InputError(
            f"{source_name}: the sheets {', '.join(map(repr, names))} each hold such a table; "
            f"select one as in '{Path(source_name).name}#{names[0]}'"
        )
    return (sheets[names[0]] if names else next(filter(None, sheets.values()), "")).encode(errors="replace")


def _get_head_lines(text: str) -> list[str]:
    return [line[: limits.MAX_LINE_BYTES] for line in text.split("\n", HEAD_LINE_COUNT)[:HEAD_LINE_COUNT]]


def _convert_workbook(stream: BinaryIO, source_name: str) -> dict[str, str]:
    """Run `workbook_worker` on `stream`, and return the CSV text of each sheet."""
    data = stream.read(limits.MAX_WORKBOOK_BYTES + 1)
    advice = "save the sheet as CSV"
    if len(data) > limits.MAX_WORKBOOK_BYTES:
        raise InputError(f"{source_name}: larger than the limit of {limits.MAX_WORKBOOK_BYTES:,} bytes; {advice}")
    command = [sys.executable, "-P", "-m", "motefix.tables.workbook_worker"]
    try:
        process = subprocess.run(command, input=data, capture_output=True, timeout=limits.WORKBOOK_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InputError(f"{source_name}: not read within {limits.WORKBOOK_TIMEOUT_S:g} s; {advice}") from None
    if process.returncode == 0:
        sheets: dict[str, str] = json.loads(process.stdout)
        return sheets
    error_lines = process.stderr.decode(errors="replace").splitlines()
    if process.returncode == 1 and len(error_lines) == 1:
        raise InputError(f"{source_name}: {error_lines[0]}")
    limit = f"the limit of {limits.MAX_WORKBOOK_MEMORY_BYTES:,} bytes of memory"
    raise InputError(f"{source_name}: the workbook is corrupt, or needs more than {limit}; {advice}")
