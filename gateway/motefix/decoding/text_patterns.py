"""Extraction of readings from lines of text with the regular expressions of `[[sinks.text]]`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from motefix import limits
from motefix.decoding.columns import DecodedReadings, merge_decoded
from motefix.decoding.line_search import search_lines
from motefix.decoding.validation import MISSING_ID
from motefix.readings import NO_CHANNEL, NO_SENDER, Readings
from motefix.site import sinks
from motefix.site.sinks import TextFormat
from motefix_calibration.arrays import FloatArray
from motefix_protocol.units import convert_to_dbm

type TimeParser = Callable[[Sequence[str]], FloatArray]
"""Converts the texts of a group `t` to seconds."""


def match_lines(
    formats: Sequence[TextFormat],
    lines: Sequence[str],
    t: FloatArray,
    nodes: Sequence[str],
    parse_times: TimeParser | None = None,
) -> tuple[DecodedReadings, list[int]]:
    """Return a reading for each match of each format with the index of its line, and the lines that timed out.

    `nodes[i]` printed `lines[i]` at `t[i]`. It is the receiver unless the pattern has a group `receiver`. Where `t[i]`
    is NaN, `parse_times` converts the group `t`.
    """
    parts, timed_out_lines = [], []
    for text_format in formats:
        matches = search_lines(text_format.pattern, lines)
        timed_out_lines += matches.timed_out_lines
        if len(matches.line_indices):
            times = t[matches.line_indices]
            if parse_times and "t" in matches.groups and np.isnan(times).any():
                times = np.where(np.isnan(times), parse_times(matches.groups["t"]), times)
            matched_nodes = np.array(nodes, object)[matches.line_indices].tolist()
            readings = _convert_groups(text_format, matches.groups, times, matched_nodes)
            parts.append(DecodedReadings(readings, matches.line_indices))
    return merge_decoded(parts), timed_out_lines


def _convert_groups(
    text_format: TextFormat, groups: dict[str, list[str]], t: FloatArray, nodes: Sequence[str]
) -> Readings:
    """Convert the captured text of each named group to a column of readings."""
    index_by_id: dict[str, int] = {}

    def intern_id(node_id: str) -> int:
        return index_by_id.setdefault(node_id.strip()[: limits.MAX_ID_LENGTH], len(index_by_id))

    row_count = len(t)
    if "sender" in groups:
        tx = _convert_distinct(intern_id, groups["sender"])
    elif text_format.sender == sinks.NO_SENDER:
        tx = np.full(row_count, NO_SENDER)
    else:
        tx = np.full(row_count, intern_id(text_format.sender or MISSING_ID))
    rx = _convert_distinct(intern_id, groups.get("receiver", nodes))
    rssi_dbm = convert_to_dbm(_convert_distinct(_parse_number, groups["rssi"]), text_format.unit)
    if "channel" in groups:
        channel = _convert_distinct(_parse_channel, groups["channel"])
    else:
        channel = np.full(row_count, NO_CHANNEL)
    return Readings(list(index_by_id), t, tx, rx, rssi_dbm, channel, np.ones(row_count))


def _convert_distinct(convert: Callable[[str], float], texts: Sequence[str]) -> np.ndarray:
    """Map `convert` over `texts`, calling it once for each distinct text. An unmatched group (None) becomes ""."""
    values = {text: convert(text or "") for text in dict.fromkeys(texts)}
    return np.fromiter(map(values.__getitem__, texts), type(next(iter(values.values()))), len(texts))


def _parse_number(text: str) -> float:
    """Parse a decimal number, or a hexadecimal one in Java's 64-bit two's complement. NaN if it is neither."""
    try:
        return float((int(text, 16) + 2**63) % 2**64 - 2**63 if "x" in text.lower() else text)
    except ValueError:
        return math.nan


def _parse_channel(text: str) -> int:
    """Parse a channel number. NO_CHANNEL if `text` is none."""
    value = _parse_number(text)
    return int(value) if 0 <= value < 2**31 else NO_CHANNEL
