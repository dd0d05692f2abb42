"""Detection of several runs in one input, each on a clock that starts again.

The input is cut into segments wherever its time jumps far back. A file that is merely out of order, such as one that is
grouped by node, has segments with different links or different times. After a restart, the same links repeat the same
times. Only the start of each segment is kept, so memory is bounded.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from motefix.errors import InputError
from motefix.logs import get_logger
from motefix.readings import Readings

SEGMENT_HEAD_LENGTH = 2_000
"""The readings at the start of each segment that are compared."""
MAX_SEGMENT_COUNT = 64
"""Later segments are only counted."""
MIN_MEAN_SEGMENT_LENGTH = 6
"""A shuffled input has segments of about 4 readings, and with coarse times it repeats them by chance."""
MIN_JUMP_S, MIN_JUMP_FRACTION = 10.0, 0.25
"""A jump that is shorter than both this time and this fraction of the input's duration is a delayed reading."""
MIN_REPEATED_FRACTION = 0.5
MAX_START_FRACTION = 0.1
"""A run that repeats the links at other times begins before this fraction of the preceding run's end time."""

type _Link = tuple[str, str, int]


@dataclass
class _Segment:
    first_reading: int
    """Counted from 1."""
    start_time: float
    previous_time: float
    head: set[tuple[_Link, float]] = field(default_factory=set)
    head_length: int = 0


def check_clock_restart(batches: Iterable[Readings], source_name: str, *, is_fatal: bool) -> Iterator[Readings]:
    """Yield `batches` unchanged. At their end, raise InputError or log a warning if their clock restarts."""
    detector = _RestartDetector()
    for readings in batches:
        detector.add_readings(readings)
        yield readings
    if restart := detector.find_restart():
        segment, is_certain = restart
        problem = (
            f"time restarts at reading {segment.first_reading:,}, from t={segment.previous_time:.15g} to "
            f"t={segment.start_time:.15g}, and the same links repeat{' the same times' * is_certain}"
        )
        if is_fatal and is_certain:
            raise InputError(f"{source_name}: {problem}; put each run in a file of its own, or offset its times")
        get_logger().warning(f"{problem}; if these are separate runs, split the file", input=source_name)


class _RestartDetector:
    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._reading_count = self._segment_count = 0
        self._min_time, self._max_time, self._last_time = np.inf, -np.inf, np.inf

    def add_readings(self, readings: Readings) -> None:
        """Start a segment wherever the time falls back by more than half of the way to the earliest time so far."""
        if np.isnan(readings.t).any():
            readings = readings[~np.isnan(readings.t)]
        if not len(readings):
            return
        t = readings.t
        previous = np.concatenate([[self._last_time], t[:-1]])
        self._min_time, self._max_time = min(self._min_time, float(t.min())), max(self._max_time, float(t.max()))
        starts = np.flatnonzero(t < (previous + self._min_time) / 2)
        kept_starts = starts[: MAX_SEGMENT_COUNT + 1].tolist()
        if self._segments and self._segment_count <= MAX_SEGMENT_COUNT:
            self._extend_head(self._segments[-1], readings[: min(kept_starts, default=len(t))])
        for start, end in zip(kept_starts, [*kept_starts[1:], len(t)], strict=False):
            if len(self._segments) < MAX_SEGMENT_COUNT:
                self._segments.append(_Segment(self._reading_count + start + 1, t[start], previous[start]))
                self._extend_head(self._segments[-1], readings[start:end])
        self._reading_count += len(t)
        self._segment_count += len(starts)
        self._last_time = t[-1]

    def find_restart(self) -> tuple[_Segment, bool] | None:
        """Return the first segment that repeats earlier links, and whether it also repeats their times."""
        if self._reading_count < MIN_MEAN_SEGMENT_LENGTH * self._segment_count:
            return None
        earlier_readings: set[tuple[_Link, float]] = set()
        earlier_starts: dict[_Link, float] = {}
        min_jump_s = min(MIN_JUMP_S, MIN_JUMP_FRACTION * (self._max_time - self._min_time))
        suspect = None
        for segment in self._segments:
            repeated = segment.head & earlier_readings
            comparable_count = min(len(segment.head), len(earlier_readings))
            if segment.previous_time - segment.start_time >= min_jump_s:
                if len({t for _, t in repeated}) > 1 and len(repeated) >= MIN_REPEATED_FRACTION * comparable_count:
                    return segment, True
                if not suspect and _starts_again_from_zero(segment, earlier_starts):
                    suspect = segment, False
            earlier_readings |= segment.head
            for link, t in segment.head:
                earlier_starts[link] = min(t, earlier_starts.get(link, t))
        return suspect

    def _extend_head(self, segment: _Segment, readings: Readings) -> None:
        """Add `readings` to the segment's head, up to SEGMENT_HEAD_LENGTH."""
        readings = readings[: SEGMENT_HEAD_LENGTH - segment.head_length]
        if len(readings):
            ids = np.array([*readings.ids, ""], object)
            links = zip(ids[readings.tx].tolist(), ids[readings.rx].tolist(), readings.channel.tolist(), strict=True)
            segment.head.update(zip(links, readings.t.tolist(), strict=True))
            segment.head_length += len(readings)


def _starts_again_from_zero(segment: _Segment, earlier_starts: dict[_Link, float]) -> bool:
    """Return whether `segment` begins near t = 0, and most of its links had also begun before the jump."""
    links = {link for link, _ in segment.head}
    repeated_count = sum(earlier_starts.get(link, np.inf) < segment.previous_time / 2 for link in links)
    return (
        len(segment.head) >= 3 * MIN_MEAN_SEGMENT_LENGTH
        and 0 <= segment.start_time <= MAX_START_FRACTION * segment.previous_time
        and repeated_count >= MIN_REPEATED_FRACTION * len(links)
    )
