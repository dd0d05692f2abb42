"""The life cycle of tags beyond one track: statuses, lost tags, batteries, and continuity across restarts and edits."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from motefix.config import EngineConfig, ZoneConfig
from motefix.engine.occupancy import OccupancyCounter
from motefix.engine.registry import NodeRegistry
from motefix.engine.tags import TagRecord
from motefix.engine.zones import ZoneClassifier, ZoneState, list_zone_events
from motefix.messages import Fix, Message, TagState, TagStatus, ZoneEvent
from motefix.presence_state import MoteTelemetry, SavedPresence, SavedTag

NEVER_HEARD_REASON = "never heard"


@dataclass(frozen=True)
class PresenceParameters:
    low_battery_v: float = 2.2
    """0.1 V above the CC2420's minimum supply voltage."""
    battery_hysteresis_v: float = 0.1
    """Alkaline cells recover by about this much between loads."""
    lost_tag_retention_s: float = 7 * 86_400
    """For a tag that the site file does not list. A listed tag is never removed."""
    max_lost_tags: int = 1_000
    """Bounds the state that passing radios leave. Listed tags are not counted."""
    max_stationary_outage_s: float = 300.0
    """The longest time without fixes across which `stationary_since` is restored. It covers a gateway's reboot."""


PARAMETERS = PresenceParameters()


class Battery(NamedTuple):
    voltage: float | None
    is_low: bool | None


_UNKNOWN_BATTERY = Battery(None, None)


class PresenceTracker:
    """Owns the lost tags and the batteries. The located and stale tags stay in the engine's table, `tags`."""

    def __init__(self, config: EngineConfig, registry: NodeRegistry, tags: dict[str, TagRecord]) -> None:
        self.batteries: dict[str, Battery] = {}
        """Of tags and anchors, by key."""
        self.zone_checksums = compute_zone_checksums(config.zones)
        self._config, self._registry, self._tags = config, registry, tags
        self._occupancy = OccupancyCounter(config.zones)
        self._listed_ids = {config.id_resolver.resolve(tag.id): tag.id for tag in config.tags}
        self._saved: dict[str, SavedTag] = {}
        """The lost tags, and the last sighting of each restored or returned tag."""
        self._unlisted_lost_at: dict[str, float] = {}
        """Oldest first."""
        self._restored_stationary_keys: set[str] = set()
        """The restored tags whose saved `stationary_since` no fix has contradicted."""
        self._edited_zones: set[str] = set()
        self._unheard_keys = list(self._listed_ids)
        self._started_at: float | None = None
        self._pending_events: list[ZoneEvent] = []
        self._pending_status_keys: dict[str, None] = {}
        self._removed_ids: list[str] = []

    @property
    def has_pending_output(self) -> bool:
        """A tick without readings may produce messages."""
        return bool(self._unheard_keys or self._pending_events or self._pending_status_keys or self._removed_ids)

    def restore_tags(self, presence: SavedPresence, t: float, classifier: ZoneClassifier) -> None:
        """Take over the tags of an earlier run at time `t`. Each that was not lost has `lost_after` to be heard."""
        self._edited_zones = {name for name, _ in presence.zone_checksums.items() ^ self.zone_checksums.items()}
        for saved in sorted(presence.tags, key=lambda saved: (saved.last_seen or 0, saved.id)):
            key = self._config.id_resolver.resolve(saved.id)
            display_id = self._listed_ids.get(key, saved.id)
            was_only_listed = saved.lost_reason == NEVER_HEARD_REASON and key not in self._listed_ids
            if was_only_listed or key in self._saved or not self._registry.is_tag(key):
                self._withdraw_tag(saved.id, saved.zones)
                continue
            if display_id != saved.id:
                self._removed_ids.append(saved.id)
            self._saved[key] = saved = replace(saved, id=display_id)
            if saved.battery_v is not None:
                self.batteries[key] = Battery(saved.battery_v, saved.battery_low)
            if saved.lost_reason:
                self._mark_lost(key, saved, min(saved.last_seen or t, t))
                self._pending_status_keys[key] = None
            else:
                identity = self._registry.identify_tag(key, display_id)
                self._tags[key] = TagRecord(identity, t, t, zone_state=self._restore_zones(saved, t, classifier))
                outage_s = abs(t - (saved.last_seen or 0))
                if saved.stationary_since is not None and outage_s <= PARAMETERS.max_stationary_outage_s:
                    self._restored_stationary_keys.add(key)

    def restore_stationary_since(self, keys: Sequence[str], fixes: Sequence[Fix | None]) -> None:
        """Give each restored tag's fix its saved `stationary_since`, until it moves or is found at another position."""
        if not self._restored_stationary_keys:
            return
        for key, fix in zip(keys, fixes, strict=True):
            if key in self._restored_stationary_keys and fix:
                saved = self._saved[key]
                x, y, floor = saved.last_position or (math.inf, math.inf, fix.floor)
                if fix.moving or fix.floor != floor or math.hypot(fix.x - x, fix.y - y) > fix.radius95:
                    self._restored_stationary_keys.remove(key)
                elif fix.moving is not None:
                    fix.stationary_since = saved.stationary_since

    def apply_telemetry(self, telemetry: MoteTelemetry) -> list[str]:
        """Update the batteries, and stop treating unlisted anchors as tags. Return the keys of the removed tags."""
        resolve_id = self._config.id_resolver.resolve
        for address, voltage in telemetry.battery_v.items():
            key = resolve_id(address)
            previous = self.batteries.get(key, _UNKNOWN_BATTERY)
            threshold_v = PARAMETERS.low_battery_v + (PARAMETERS.battery_hysteresis_v if previous.is_low else 0)
            self.batteries[key] = Battery(voltage, voltage < threshold_v)
            if self.batteries[key] != previous and (key in self._tags or key in self._saved):
                self._pending_status_keys[key] = None
        anchor_keys = [resolve_id(address) for address in telemetry.unlisted_anchors]
        self._registry.unlisted_anchor_keys = frozenset(anchor_keys)
        removed_keys = [key for key in anchor_keys if key in self._tags or key in self._saved]
        for key in removed_keys:
            self._remove_tag(key)
        return removed_keys

    def describe_tag(self, key: str) -> SavedTag | None:
        """Return the state to save for a located, stale or lost tag, or None if the key is unknown."""
        saved, tag = self._saved.get(key), self._tags.get(key)
        if tag:
            zones = tag.zone_state.names if tag.zone_state else ()
            saved = replace(
                saved or SavedTag(tag.display_id), id=tag.display_id, lost_reason=None, no_coverage=False, zones=zones
            )
            if key not in self._restored_stationary_keys:
                saved = replace(saved, stationary_since=tag.last_fix.stationary_since if tag.last_fix else None)
            if fix := tag.last_fix:
                saved = replace(saved, last_seen=fix.t, last_zone=fix.zone, last_position=(fix.x, fix.y, fix.floor))
        battery = self.batteries.get(key, _UNKNOWN_BATTERY)
        return saved and replace(saved, battery_v=battery.voltage, battery_low=battery.is_low)

    def export_tags(self) -> SavedPresence:
        """Return the state of all tags, for `restore_tags`."""
        tags = map(self.describe_tag, dict.fromkeys([*self._tags, *self._saved]))
        return SavedPresence(tuple(filter(None, tags)), self.zone_checksums)

    def build_status(self, key: str, t: float, state: TagState, reason: str) -> TagStatus:
        """Return a tag's status. The last sighting is omitted while it is located, since its fixes are fresher."""
        tag = self.describe_tag(key)
        assert tag
        status = TagStatus(tag.id, t, state, reason, battery_v=tag.battery_v, battery_low=tag.battery_low)
        status.no_coverage = tag.no_coverage
        if state != "located":
            status.last_seen, status.last_zone, status.last_position = tag.last_seen, tag.last_zone, tag.last_position
        return status

    def list_zone_changes(self, tag: TagRecord, t: float, zone_state: ZoneState | None) -> list[ZoneEvent]:
        """Return the events of a fix. Those of a restored tag's first fix in an edited zone are due to the edit."""
        events = list_zone_events(tag.display_id, t, tag.zone_state, zone_state)
        if tag.last_fix is None and tag.zone_state:
            for event in events:
                if event.zone in self._edited_zones:
                    event.reason = "site_changed"
        return events

    def lose_tag(self, key: str, t: float, is_covered: bool) -> list[Message]:
        """Move a silent tag from the engine's table to the lost tags. Return its exits and its status."""
        saved, tag = self.describe_tag(key), self._tags.pop(key)
        assert saved
        reason = f"not heard for {self._config.lost_after:g} s"
        saved = replace(saved, lost_reason=reason, no_coverage=not is_covered, zones=(), stationary_since=None)
        self._mark_lost(key, saved, t)
        events = list_zone_events(tag.display_id, t, tag.zone_state, None)
        for event in events:
            event.reason = "lost" if is_covered else "no_coverage"
        return [*events, self.build_status(key, t, "lost", reason)]

    def begin_tick(self, t: float) -> list[Message]:
        """Return the zone events that arose between ticks."""
        if self._started_at is None:
            self._started_at = t
        events, self._pending_events = self._pending_events, []
        return [replace(event, t=t) for event in events]

    def finish_tick(self, t: float, messages: Sequence[Message]) -> tuple[list[Message], list[str]]:
        """Return the statuses and occupancies that follow a tick's `messages`, and the ids of the removed tags."""
        self._report_unheard_tags(t)
        self._expire_lost_tags(t)
        keys, self._pending_status_keys = self._pending_status_keys, {}
        reported_ids = {message.id for message in messages if type(message) is TagStatus} if keys else set()
        statuses = [self.build_status(key, t, *status) for key in keys if (status := self._get_status(key))]
        statuses = [status for status in statuses if status.id not in reported_ids]
        removed_ids, self._removed_ids = self._removed_ids, []
        return [*statuses, *self._occupancy.report_changes(t, messages)], removed_ids

    def _get_status(self, key: str) -> tuple[TagState, str] | None:
        if key in self._tags:
            return self._tags[key].status
        saved = self._saved.get(key)
        return ("lost", saved.lost_reason) if saved and saved.lost_reason else None

    def _restore_zones(self, saved: SavedTag, t: float, classifier: ZoneClassifier) -> ZoneState:
        """Return the zone state of a restored tag, queuing an exit from each zone that no longer exists."""
        names = tuple(name for name in saved.zones if name in self.zone_checksums)
        self._queue_exits(saved.id, [name for name in saved.zones if name not in names])
        self._occupancy.add_tag(saved.id, names)
        floor = saved.last_position[2] if saved.last_position and not self._edited_zones else None
        return classifier.restore_state(names, floor, t)

    def _mark_lost(self, key: str, saved: SavedTag, t: float) -> None:
        self._saved[key] = saved
        self._restored_stationary_keys.discard(key)
        if key not in self._listed_ids:
            self._unlisted_lost_at.pop(key, None)
            self._unlisted_lost_at[key] = t

    def _report_unheard_tags(self, t: float) -> None:
        """Mark as lost the listed tags that neither this run, within its silence timeout, nor an earlier one heard."""
        config = self._config
        if self._started_at is not None and t - self._started_at >= min(config.silence_timeout, config.lost_after):
            for key in self._unheard_keys:
                if key not in self._tags and key not in self._saved and self._registry.is_tag(key):
                    self._saved[key] = SavedTag(self._listed_ids[key], NEVER_HEARD_REASON)
                    self._pending_status_keys[key] = None
            self._unheard_keys = []

    def _expire_lost_tags(self, t: float) -> None:
        """Remove the unlisted lost tags that are past their retention or in excess of the limit, oldest first."""
        while self._unlisted_lost_at:
            key, lost_at = next(iter(self._unlisted_lost_at.items()))
            is_within_limit = len(self._unlisted_lost_at) <= PARAMETERS.max_lost_tags
            if is_within_limit and t - lost_at <= PARAMETERS.lost_tag_retention_s:
                return
            del self._unlisted_lost_at[key]
            if key not in self._tags:
                self._remove_tag(key)
                self.batteries.pop(key, None)

    def _remove_tag(self, key: str) -> None:
        if saved := self.describe_tag(key):
            self._withdraw_tag(saved.id, saved.zones)
        for table in (self._tags, self._saved, self._unlisted_lost_at):
            table.pop(key, None)
        self._restored_stationary_keys.discard(key)

    def _withdraw_tag(self, tag_id: str, zone_names: Sequence[str]) -> None:
        self._queue_exits(tag_id, zone_names)
        self._removed_ids.append(tag_id)

    def _queue_exits(self, tag_id: str, zone_names: Sequence[str]) -> None:
        self._pending_events += [ZoneEvent(tag_id, None, name, "exit", "site_changed") for name in zone_names]


def compute_zone_checksums(zones: Sequence[ZoneConfig]) -> dict[str, int]:
    """Return the CRC-32 of the polygons and floors of each zone name."""
    checksums: dict[str, int] = {}
    for zone in zones:
        checksums[zone.name] = zlib.crc32(msgspec.json.encode([zone.polygon, zone.floor]), checksums.get(zone.name, 0))
    return checksums
