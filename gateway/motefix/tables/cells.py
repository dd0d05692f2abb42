"""Parsers for one cell. Each raises ValueError with a message that can follow the cell's text."""

import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np

from motefix import limits
from motefix_calibration.arrays import FloatArray

NULL_VALUES = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-"})
"""The notations of spreadsheets, R, pandas and people for an empty cell."""
MAX_TIME_S = 1e11
"""Unix time in seconds stays far below this, and in milliseconds it has been above since 1973."""
TIME_TOO_LARGE = "is too large for seconds; is it in milliseconds?"

_UTC_OFFSET_PERIOD_S = 900
"""A time zone's offset changes only at multiples of this time."""
_CACHE_SIZE = 1 << 14
"""Ids recur in every batch of a table."""
_INVISIBLE = " \N{ZERO WIDTH SPACE}\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}\N{ZERO WIDTH NO-BREAK SPACE}"
_TEXT_MARKER = re.compile(r"^'(?=[-+=@0-9])")
_FORMULA_ERROR = re.compile(r"#(?:DIV/0!|REF!|VALUE!|NUM!|NULL!|NAME\?)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER_WITH_UNIT = re.compile(r"([+-]?(?:\d++[.,]?+\d*+|[.,]\d++)(?:[eE][+-]?\d++)?)\s*+([^\W\d]*|['\"%°])")
_AMBIGUOUS_MARK = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_DIGITS = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d*)?")


@lru_cache(_CACHE_SIZE)
def clean_cell(cell: str) -> str:
    """Strip padding and invisible characters, and return "" for any of NULL_VALUES."""
    cell = cell.replace("\N{NO-BREAK SPACE}", " ").strip().strip(_INVISIBLE)
    return "" if cell in NULL_VALUES else cell


@lru_cache(_CACHE_SIZE)
def parse_id(cell: str) -> str:
    """Validate a node id, and remove the apostrophe that marks text in a spreadsheet."""
    if len(cell) > limits.MAX_ID_LENGTH:
        raise ValueError(f"is longer than {limits.MAX_ID_LENGTH} characters")
    if "\ufffd" in cell:
        raise ValueError("is not UTF-8 text; save the file as CSV UTF-8")
    if _FORMULA_ERROR.fullmatch(cell):
        raise ValueError("is the error of a spreadsheet formula")
    if _CONTROL_CHARACTER.search(cell):
        raise ValueError("contains a line break or another control character")
    return _TEXT_MARKER.sub("", cell)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def escape_comment(text: str) -> str:
    """Indent text that begins with `#`, which at the start of a line would make the row a comment."""
    return f" {text}" if text.startswith("#") else text


def detect_decimal_mark(cells: Iterable[str], expected: str) -> str:
    """Return the decimal mark that `cells` show unambiguously, `expected` if they show none, and "" if both."""
    matches = (_NUMBER_WITH_UNIT.fullmatch(clean_cell(cell)) for cell in cells if "." in cell or "," in cell)
    unambiguous = "".join(match[1] for match in matches if match and not _AMBIGUOUS_MARK.fullmatch(match[1]))
    if "." in unambiguous:
        return "" if "," in unambiguous else "."
    return "," if "," in unambiguous else expected


def parse_number(cell: str, decimal_mark: str, units: tuple[str, ...] = ()) -> float:
    """Parse a number, optionally followed by one of `units`; NaN if `cell` is empty.

    Either decimal mark is accepted, but only `decimal_mark` where it could also be a thousands separator.
    """
    if not cell:
        return math.nan
    match = _NUMBER_WITH_UNIT.fullmatch(cell.removeprefix("'").replace("\N{MINUS SIGN}", "-"))
    if not match:
        raise ValueError(
            "has a thousands separator; remove it" if _GROUPED_DIGITS.fullmatch(cell) else "is not a number"
        )
    digits, unit = match.groups()
    if unit and unit.lower() not in map(str.lower, units):
        raise ValueError(f"is in {unit!r}; convert it to {units[0]}" if units else "is not a number")
    value = float(digits.replace(",", "."))
    if (ambiguous := _AMBIGUOUS_MARK.fullmatch(digits)) and ambiguous[1] != decimal_mark:
        raise ValueError(f"could be {value:g} or {value * 1000:g}; use one decimal mark and no thousands separators")
    if math.isinf(value):
        raise ValueError("is too large")
    return value


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with no unit, in either decimal notation."""
    match = _NUMBER_WITH_UNIT.fullmatch(clean_cell(cell).replace("\N{MINUS SIGN}", "-"))
    return bool(match and not match[2])


def parse_time(cell: str, decimal_mark: str, units: tuple[str, ...]) -> float:
    """Parse seconds, or an ISO 8601 time into Unix time. As in that standard, a time without an offset is local."""
    if cell.count("-") < 2 and ":" not in cell and "/" not in cell:
        return parse_number(cell, decimal_mark, units)
    try:
        return datetime.fromisoformat(cell.replace(" UTC", "Z").replace("/", "-")).timestamp()
    except ValueError, OverflowError:
        raise ValueError("is neither seconds nor an ISO time such as 2025-03-31T14:05:00+02:00") from None


def convert_local_times(local_s: FloatArray) -> FloatArray:
    """Convert seconds since 1970 on the local wall clock to Unix time, as `parse_time` converts one time."""
    clipped_s = np.nan_to_num(local_s).clip(-MAX_TIME_S / 2, MAX_TIME_S)  # within the years that datetime has
    periods, period_indices = np.unique(clipped_s // _UTC_OFFSET_PERIOD_S, return_inverse=True)
    starts = (periods * _UTC_OFFSET_PERIOD_S).tolist()
    offsets = [(datetime(1970, 1, 1) + timedelta(seconds=start)).timestamp() - start for start in starts]
    unix_s: FloatArray = local_s + np.array(offsets)[period_indices]
    return unix_s


def are_day_numbers(times: FloatArray) -> bool:
    """Return whether `times` are a spreadsheet's serial dates, in days since 1900, and not seconds.

    They then lie between 1982 and 2064, and are whole milliseconds of a day but not whole microseconds as they stand.
    """
    if not 30_000 < times[0] < 60_000:
        return False
    times = np.unique(times[~np.isnan(times)])
    milliseconds, microseconds = times * 86_400_000, times * 1e6
    is_whole_in_days = np.abs(milliseconds - milliseconds.round()) < 0.01
    is_whole_in_seconds = np.abs(microseconds - microseconds.round()) < 0.001
    return bool(len(times) > 1 and times[-1] < 60_000 and is_whole_in_days.all() and not is_whole_in_seconds.all())
