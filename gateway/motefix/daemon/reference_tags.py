"""The running position error of the tags whose true position the site file states."""

import math
from collections import deque
from collections.abc import Sequence

from motefix.config import EngineConfig
from motefix.engine.results import EngineSnapshot
from motefix.messages import ReferenceAccuracy
from motefix.site.schema import Tag

WINDOW_S = 600.0


class ReferenceMonitor:
    def __init__(self, config: EngineConfig, tags: Sequence[Tag]) -> None:
        self._positions = {tag.id: tag.position for tag in tags if tag.position}
        self._resolve_id = config.id_resolver.resolve
        self._samples: dict[str, deque[tuple[float, float, bool]]] = {tag_id: deque() for tag_id in self._positions}
        """The monotonic time of each fix, its horizontal error, and whether that is within its radius."""

    def record_fixes(self, snapshot: EngineSnapshot, t: float) -> None:
        """Score the reference tags' fixes of the tick at monotonic time `t`, and drop the scores outside the window."""
        for tag_id, position in self._positions.items():
            samples, tag = self._samples[tag_id], snapshot.tags.get(self._resolve_id(tag_id))
            if tag and tag.last_fix and tag.last_solved == t and tag.status == ("located", ""):
                error_m = math.dist((tag.last_fix.x, tag.last_fix.y), position)
                samples.append((t, error_m, error_m <= tag.last_fix.radius95))
            while samples and t - samples[0][0] > WINDOW_S:
                samples.popleft()

    def summarize_errors(self, t: float) -> dict[str, ReferenceAccuracy]:
        """Return each reference tag's accuracy over the WINDOW_S before `t`."""
        summaries = {}
        for tag_id, samples in self._samples.items():
            recent = [(error_m, is_inside) for time, error_m, is_inside in samples if t - time <= WINDOW_S]
            means = [round(sum(column) / len(recent), 3) for column in zip(*recent, strict=True)] or [None, None]
            summaries[tag_id] = ReferenceAccuracy(len(recent), *means)
        return summaries
