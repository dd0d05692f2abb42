"""A feedback limit on the tags solved per tick, and the latency of recent ticks."""

import statistics
from collections import deque
from dataclasses import dataclass

from motefix import limits

LATENCY_WINDOW_TICKS = 100


@dataclass(frozen=True)
class LoadSheddingParameters:
    """Utilization is a tick's processing time divided by the tick interval."""

    overload_utilization: float = 0.8
    overload_tick_count: int = 2
    """Consecutive overloaded ticks before shedding starts, so that a single pause does not trigger it."""
    target_utilization: float = 0.6
    """Leaves time for decoding, publishing and the refit worker."""
    max_growth_factor: float = 1.5
    min_tags_per_tick: int = 10


PARAMETERS = LoadSheddingParameters()


class LoadShedder:
    """Scales the limit to the target utilization: down under overload, and up in bounded steps while there is room."""

    def __init__(self) -> None:
        self.max_tags_per_tick = limits.MAX_TAGS
        self._latencies_s: deque[float] = deque(maxlen=LATENCY_WINDOW_TICKS)
        self._overloaded_tick_count = 0

    def record_tick(self, tag_count: int, utilization: float, latency_s: float) -> None:
        """Account for a tick that solved `tag_count` tags, and was published `latency_s` after its nominal time."""
        if not tag_count:
            return
        self._latencies_s.append(latency_s)
        is_overloaded = utilization > PARAMETERS.overload_utilization
        self._overloaded_tick_count = self._overloaded_tick_count + 1 if is_overloaded else 0
        if self._overloaded_tick_count >= PARAMETERS.overload_tick_count:
            affordable_count = int(tag_count * PARAMETERS.target_utilization / utilization)
            self.max_tags_per_tick = max(affordable_count, PARAMETERS.min_tags_per_tick)
        elif utilization < PARAMETERS.target_utilization:
            factor = min(PARAMETERS.target_utilization / max(utilization, 1e-6), PARAMETERS.max_growth_factor)
            self.max_tags_per_tick = min(int(self.max_tags_per_tick * factor), limits.MAX_TAGS)

    def summarize_latency(self) -> tuple[float | None, float | None]:
        """Return the median and maximum latency of recent ticks in seconds, or None twice before the first fix."""
        if not self._latencies_s:
            return None, None
        return round(statistics.median_high(self._latencies_s), 4), round(max(self._latencies_s), 4)
