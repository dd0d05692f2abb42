"""The unit of the integer times in a Cooja log.

The "Mote output" window saves `time<TAB>ID:n<TAB>text` in milliseconds, and test scripts often print the same layout
with their variable `time`, which is in microseconds.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
lazy from statistics import median

MILLISECONDS, MICROSECONDS = 1e3, 1e6
"""Ticks per second."""

_SCRIPT_MESSAGE = re.compile(
    r"^(?:Random seed: |Starting COOJA logger|Test script |Test ended at simulation time|TEST (?:OK|FAILED))",
    re.MULTILINE,
)
_MAX_BOOT_TIME_MS = 10_000
"""Motes boot and print within the first seconds. In microseconds, this would be before most of them start."""
_MIN_PERIOD_US = 20_000
"""A link that repeats faster than 50 times a second is implausible."""
_MAX_PERIOD_MS = 200_000
"""A link that repeats more slowly than every 200 s is implausible, unless the boot time says otherwise."""


def has_script_message(text: str) -> bool:
    """Return whether `text` contains a line that Cooja's script engine prints."""
    return bool(_SCRIPT_MESSAGE.search(text))


def infer_ticks_per_second(
    first_time: int, times: Sequence[int], links: Sequence[Hashable], *, is_script: bool
) -> float | None:
    """Return MILLISECONDS or MICROSECONDS for a log whose first line has `first_time`, or None if both are plausible.

    `links[i]` identifies the link or message at `times[i]`. `is_script` says that a script wrote the log.
    """
    times_by_link = defaultdict(set)
    for link, time in zip(links, times, strict=True):
        times_by_link[link].add(time)
    periods = [later - earlier for values in times_by_link.values() for earlier, later in pairwise(sorted(values))]
    if is_script:  # it may have divided `time` by 1000
        return None if periods and median(periods) < _MIN_PERIOD_US / 2 else MICROSECONDS
    boots_in_ms = first_time < _MAX_BOOT_TIME_MS
    if not periods:
        return MILLISECONDS if boots_in_ms and max(times, default=0) < _MAX_PERIOD_MS else None
    period = median(periods)
    if period < _MIN_PERIOD_US:
        return MILLISECONDS
    if period < _MAX_PERIOD_MS:
        return MILLISECONDS if boots_in_ms else None
    return None if boots_in_ms and first_time and period < MICROSECONDS else MICROSECONDS
