"""Parsing of a pattern's group `t`, which takes every time format that tables take."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from motefix.errors import InputError
from motefix.tables import cells
from motefix.tables.columns import SECONDS
from motefix_calibration.arrays import FloatArray

_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]{1,16}")


def parse_pattern_times(source_name: str, texts: Sequence[str]) -> FloatArray:
    """Return seconds, with NaN where the group is empty or unmatched. Raise InputError if a text is no time."""
    with suppress(ValueError, TypeError):
        seconds = np.fromiter(map(float, texts), float, len(texts))
        if (np.abs(seconds) <= cells.MAX_TIME_S).all():
            return seconds
    values = {text: _parse_time(source_name, text or "") for text in dict.fromkeys(texts)}
    return np.fromiter(map(values.__getitem__, texts), float, len(texts))


def _parse_time(source_name: str, text: str) -> float:
    """Parse one time as a table's cell, or as hexadecimal seconds."""
    text = text.strip()
    try:
        seconds = int(text, 16) if _HEXADECIMAL.fullmatch(text) else cells.parse_time(text, ".", SECONDS)
        if abs(seconds) > cells.MAX_TIME_S:
            raise ValueError(cells.TIME_TOO_LARGE)
    except ValueError as error:
        raise InputError(f"{source_name}: the pattern's group t matched {text[:60]!r}, which {error}") from None
    return seconds
