"""A description of what a file in no known format seems to be."""

import re

from motefix.inputs.source import InputSource
from motefix.tables.cells import is_number
from motefix.tables.columns import ID, X, Y
from motefix.tables.file_types import describe_binary_file
from motefix.tables.header import iter_header_candidates
from motefix.tables.reader import split_rows

_READINGS_ADVICE = "readings need the columns tx, rx and rssi_dbm, or a column of negative dBm for each anchor"
_TEXT_TYPES = (
    (r"(?s)\s*<.*<simconf", "a Cooja simulation, which belongs under `anchors` in the site file; INPUT is its log"),
    (r"(?i)\s*<(?:!doctype html|html)", "an HTML page; if it was downloaded, fetch the raw file instead"),
    (r"\s*<[?!a-zA-Z]", "XML"),
    (r'(?s)\s*[{\[].*"network_address"', "an IoT-LAB node list, which belongs under `anchors` in the site file"),
    (r'\s*(?:\[\s*)?\{\s*"', "JSON; convert it to a table, or match its lines with --pattern"),
    (r"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the data"),
    (r"(?s)(?:.*\n)?\[site\]", "a site file, which belongs after --site"),
)


def describe_unknown_format(source: InputSource) -> str | None:
    """Return what `source` seems to be, or None if it may be a serial dump or a log whose pattern is missing."""
    if file_type := describe_binary_file(source.head):
        return f"of the type {file_type}; export its readings as CSV"
    for pattern, description in _TEXT_TYPES:
        if re.match(pattern, source.head_text):
            return description
    for header in iter_header_candidates(source.head_lines):
        rows = split_rows(source.head_lines[header.row_number :][:20], header.delimiter)
        has_values = any(map(is_number, header.headings)) or re.search(r"\s-\d", header.line)  # such as `rssi -60`
        if len(source.head_text.strip().splitlines()) == 1 and not has_values:
            return f"a table with the header {header.line[:100]!r} and no rows"
        if not rows or any(
            len(row) != len(header.headings) or not any(map(is_number, row)) for row in rows[:-1] or rows
        ):
            continue
        if not header.list_missing((ID, X, Y)):
            return f"a table of positions, which belongs in the site file or after --truth; {_READINGS_ADVICE}"
        if any(map(is_number, header.headings)):
            return f"a table without a header row; {_READINGS_ADVICE}, or else --pattern"
        return f"a table with the header {header.line[:100]!r}; {_READINGS_ADVICE}"
    return None
