"""A child process that converts a workbook on standard input to a JSON object of CSV texts by sheet name.

The reader allocates the whole rectangle that a sheet's cells span, and aborts if it cannot. A small file can therefore
exhaust memory, so it runs here under resource limits and not in the command or the daemon.
"""

import csv
import io
import json
import resource
import sys
from datetime import timedelta

from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError, SheetVisibleEnum

from motefix import limits


def convert_workbook(data: bytes) -> dict[str, str]:
    """Return the visible sheets as CSV, with one line for each row, so that row numbers are kept."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    texts, cell_count = {}, 0
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(metadata.name)
            last_row, last_column = sheet.end or (0, 0)
            cell_count += (last_row + 1) * (last_column + 1)
            if cell_count > limits.MAX_WORKBOOK_CELLS:
                sys.exit(f"its sheets span more than the limit of {limits.MAX_WORKBOOK_CELLS:,} cells; save one as CSV")
            text = io.StringIO()
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            csv.writer(text, lineterminator="\n").writerows(map(format_cell, row) for row in rows)
            texts[metadata.name] = text.getvalue()
    return texts


def format_cell(value: object) -> str:
    """Format a cell's stored value, whatever number format the spreadsheet displays it in."""
    match value:
        case float():
            return repr(value).removesuffix(".0")
        case str():
            return " ".join(value.splitlines())
        case timedelta():
            return repr(value.total_seconds())
        case CellError():
            return value.value
    return str(value)


def main() -> None:
    """Limit this process, and convert standard input. A failure exits with status 1 and its reason on stderr."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (limits.MAX_WORKBOOK_MEMORY_BYTES,) * 2)
    try:
        json.dump(convert_workbook(sys.stdin.buffer.read()), sys.stdout)
    except PasswordError:
        sys.exit("the workbook is password-protected; save it without a password")
    except CalamineError:
        sys.exit("a ZIP archive or Office file, but no readable workbook; extract an archive, or save the sheet as CSV")
    except MemoryError:
        sys.exit(2)


if __name__ == "__main__":
    main()
