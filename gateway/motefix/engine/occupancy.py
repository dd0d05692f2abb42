"""The tags in each zone, maintained from zone events."""

from collections.abc import Iterable, Sequence

from motefix.config import ZoneConfig
from motefix.messages import Message, Occupancy, ZoneEvent


class OccupancyCounter:
    def __init__(self, zones: Sequence[ZoneConfig]) -> None:
        self._tag_ids: dict[str, set[str]] = {zone.name: set() for zone in zones}
        self._changed_zones = dict.fromkeys(self._tag_ids)
        """An ordered set. Every zone is reported at the first tick."""

    def add_tag(self, tag_id: str, zone_names: Iterable[str]) -> None:
        """Count a tag that entered `zone_names` in an earlier run."""
        for name in zone_names:
            self._tag_ids[name].add(tag_id)

    def report_changes(self, t: float, messages: Iterable[Message]) -> list[Occupancy]:
        """Apply the zone events among one tick's `messages`, and return the occupancy of each zone that changed."""
        for message in messages:
            if type(message) is ZoneEvent and message.zone in self._tag_ids:
                self._changed_zones[message.zone] = None
                if message.event == "enter":
                    self._tag_ids[message.zone].add(message.id)
                else:
                    self._tag_ids[message.zone].discard(message.id)
        changed_zones, self._changed_zones = self._changed_zones, {}
        return [Occupancy(name, t, len(self._tag_ids[name]), sorted(self._tag_ids[name])) for name in changed_zones]
