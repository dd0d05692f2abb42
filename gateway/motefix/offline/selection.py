"""Selection of results by time and by tag."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.results import TickResult
from motefix.errors import InputError
from motefix.events import Event
from motefix.logs import get_logger
from motefix.messages import Fix, Message, TagStatus, ZoneEvent
from motefix.offline.batch import AggregatedLinks, aggregate_readings
from motefix.readings import Readings


@dataclass(frozen=True)
class Selection:
    """The closed time interval [`start`, `end`], and some of a site's tags. The default selects everything."""

    config: EngineConfig
    start: float = -math.inf
    end: float = math.inf
    tag_keys: frozenset[str] | None = None
    """Resolved ids; None for all tags."""

    @property
    def has_time_limits(self) -> bool:
        return math.isfinite(self.start) or math.isfinite(self.end)

    @property
    def is_restricted(self) -> bool:
        return self.has_time_limits or self.tag_keys is not None

    def aggregate_readings(self, events: Iterable[Event], source_name: str) -> AggregatedLinks:
        """Aggregate the tags' links within the interval, and the reference links of the whole input."""
        if not self.has_time_limits:
            return aggregate_readings(self.config, events)

        def select_readings(readings: Readings) -> Readings:
            if np.isnan(readings.t).any():
                raise InputError(f"{source_name} has readings without a time, so they cannot be selected by time")
            return readings[(readings.t >= self.start) & (readings.t <= self.end)]

        return aggregate_readings(self.config, events, select_tag_readings=select_readings)

    def select_messages(self, messages: Sequence[Message]) -> list[Message]:
        """Return all `messages`, or with `tag_keys` only those about these tags."""
        if self.tag_keys is None:
            return list(messages)
        resolve_id = self.config.id_resolver.resolve
        return [
            message
            for message in messages
            if isinstance(message, Fix | TagStatus | ZoneEvent) and resolve_id(message.id) in self.tag_keys
        ]

    def select_ticks(self, ticks: Iterable[TickResult]) -> Iterator[TickResult]:
        """Yield the ticks in the interval, with the selected messages. The other ticks run too."""
        if not self.is_restricted:
            yield from ticks
            return
        has_fix = False
        for tick in ticks:
            if self.start <= tick.t <= self.end:
                messages = self.select_messages(tick.messages)
                has_fix = has_fix or any(isinstance(message, Fix) for message in messages)
                yield replace(tick, messages=messages)
        if not has_fix:
            self.warn_of_empty_result()

    def warn_of_empty_result(self) -> None:
        get_logger().warning("no fix matches the selected times and tags")
