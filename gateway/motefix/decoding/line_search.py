"""Searching lines with a user's regular expression in bounded time.

`re` cannot be interrupted while it backtracks. The `regex` package accepts the same syntax, and takes a timeout.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np
lazy import regex

from motefix_calibration.arrays import IntArray

BASE_TIMEOUT_S = 0.02
TIMEOUT_PER_CHARACTER_S = 2e-6
"""A search of n characters may take BASE_TIMEOUT_S + n times this: over 100 times as long as a typical pattern."""
MAX_TIMEOUTS = 30
"""After this many in one call, the remaining lines are given up."""
_SPLIT_FACTOR = 16


class LineMatches(NamedTuple):
    groups: dict[str, list[str]]
    """For each named group, its text in each match; None where it took no part."""
    line_indices: IntArray
    """Of each match."""
    timed_out_lines: list[int]
    """The indices of the lines whose search was given up."""


def search_lines(pattern_text: str, lines: Sequence[str]) -> LineMatches:
    """Return every match of the pattern within a line.

    All lines are searched in one call. If that times out, they are subdivided until the slow lines are isolated.
    """
    pattern = _compile_pattern(pattern_text)
    column_count = pattern.groups + 1
    groups: dict[str, list[str]] = {name: [] for name in pattern.groupindex}
    line_indices: list[IntArray] = [np.empty(0, int)]
    timed_out_lines: list[int] = []
    timeout_count = 0
    spans = [range(len(lines))] if lines else []
    while spans:
        span = spans.pop()
        if timeout_count >= MAX_TIMEOUTS:
            timed_out_lines += span
            continue
        text = "\n".join(lines[span.start : span.stop])
        try:
            parts = pattern.split(text, concurrent=False, timeout=BASE_TIMEOUT_S + TIMEOUT_PER_CHARACTER_S * len(text))
        except TimeoutError, MemoryError:
            timeout_count += 1
            if len(span) == 1:
                timed_out_lines += span
            else:
                spans += _subdivide_span(span, -(-len(span) // _SPLIT_FACTOR))
            continue
        offsets = np.fromiter(map(str.count, parts[::column_count], repeat("\n")), int).cumsum()
        if offsets[-1] < len(span) - 1:  # a match has consumed a line feed, as `\s` can
            spans += _subdivide_span(span, -(-len(span) // _SPLIT_FACTOR))
            continue
        line_indices.append(offsets[:-1] + span.start)
        for name, number in pattern.groupindex.items():
            groups[name] += parts[number::column_count]
    return LineMatches(groups, np.concatenate(line_indices), timed_out_lines)


@lru_cache(256)
def _compile_pattern(pattern_text: str) -> regex.Pattern[str]:
    return regex.compile(pattern_text, regex.MULTILINE | regex.VERSION0)


def _subdivide_span(span: range, size: int) -> list[range]:
    """Return the pieces of `span` in reverse, the order in which a stack yields them first to last."""
    return [span[start : start + size] for start in reversed(range(0, len(span), size))]
