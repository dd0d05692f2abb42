"""The latest state of each topic that the page shows.

The main loop is the only writer and the server thread the only reader. They need no lock: the reader takes immutable
objects, or copies a container in a single operation, and a topic's version is incremented after its content changes.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from motefix.engine.anchor_reports import build_anchor_reports
from motefix.engine.results import EngineSnapshot
from motefix.messages import Emitters, Fix, Health, Message, TagState, TagStatus
from motefix.site.model import Site
from motefix.web.files import get_file_version
from motefix.web.readings_tap import ReadingsTap

MAX_LOST_TAGS = 100
"""How many lost tags stay on the page. Tags that the site file lists always stay, and are not counted."""
EMITTER_EXPIRY_S = 30.0
"""Emitters are removed from the page this long after their last message."""
SILENT_ANCHOR_S = 60.0
"""An anchor that has reported no reading for this long is shown as silent, and does not count as coverage."""
STALL_TIMEOUT_S = 15.0
"""The main loop is stalled if it publishes nothing for this long, which is three health intervals."""

type Topic = Literal["site", "anchors", "tags", "emitters", "health"]
type TruePositions = Mapping[str, tuple[float, float, int]]
type TruthProvider = Callable[[], TruePositions]
"""Returns the true x, y and floor of each tag in a simulation, by id."""


class TagRow(Struct, omit_defaults=True):
    """One row of the page's tag list."""

    id: str
    state: TagState | Literal["unheard"]
    reason: str
    name: str | None = None
    last_seen: float | None = None
    last_zone: str | None = None
    last_position: tuple[float, float, int] | None = None
    last_fix: Fix | None = None
    """Only for a tag that was lost since the daemon started."""


class SnapshotStore:
    """Accumulates published messages and engine snapshots into versioned topics."""

    def __init__(self, site: Site, truth_provider: TruthProvider | None, is_replay: bool) -> None:
        self.site = site
        self.versions: dict[Topic, int] = {"site": 1, "anchors": 0, "tags": 1, "emitters": 0, "health": 0}
        """Incremented at each change of a topic; 0 while the topic has no content."""
        self.on_change: Callable[[], object] | None = None
        """Called in the writer's thread after a change. None while no client is connected."""
        self.readings_tap = ReadingsTap()
        self.ignored_anchor_ids = site.engine_config.ignored_anchor_ids
        self.resolve_id = site.engine_config.id_resolver.resolve
        self._has_replay_ended = False
        self._input_time: tuple[float, float] | None = None
        """The latest time on the messages' clock, and the monotonic time at which it was current."""
        self._truth_provider = truth_provider
        self._is_replay = is_replay
        self._update_time = time.monotonic()
        self._listed_rows = {
            self.resolve_id(tag.id): TagRow(tag.id, "unheard", "not heard yet", tag.name) for tag in site.config.tags
        }
        self.clear()

    def clear(self) -> None:
        """Discard all messages and the snapshot."""
        self.snapshot: EngineSnapshot | None = None
        self.health: Health | None = None
        self._rows = dict(self._listed_rows)
        self._fixes: dict[str, Fix] = {}
        self._lost_keys: dict[str, None] = {}
        """An ordered set of the unlisted lost tags, oldest first."""
        self._true_positions: TruePositions | None = None
        self._emitters: Emitters | None = None
        self._emitters_time = 0.0

    @property
    def stalled_s(self) -> int | None:
        """Seconds since the last update if that exceeds STALL_TIMEOUT_S, otherwise None."""
        elapsed_s = time.monotonic() - self._update_time
        return math.ceil(elapsed_s) if elapsed_s > STALL_TIMEOUT_S else None

    def update(self, messages: Sequence[Message], snapshot: EngineSnapshot | None, t: float | None) -> None:
        """Store `messages`, and `snapshot` unless it is None, then notify the clients if a topic changed."""
        self._update_time = time.monotonic()
        if t is None:  # a status may be a stored one, with an earlier time
            t = next((message.t for message in reversed(messages) if isinstance(message, Fix | Health)), None)
        if t is not None:
            self._input_time = t, self._update_time
        changed_topics = self._store_snapshot(snapshot) if snapshot else set()
        changed_topics |= self._store_messages(messages)
        if self._emitters and self._update_time - self._emitters_time > EMITTER_EXPIRY_S:
            self._emitters = None
            changed_topics.add("emitters")
        for topic in changed_topics:
            self.versions[topic] += 1
        if changed_topics:
            self._notify_clients()

    def remove_tags(self, tag_ids: Sequence[str]) -> None:
        """Discard the rows and fixes of tags that the engine no longer knows."""
        for tag_id in tag_ids:
            key = self.resolve_id(tag_id)
            self._fixes.pop(tag_id, None)
            self._lost_keys.pop(key, None)
            if key not in self._listed_rows:
                self._rows.pop(key, None)
        if tag_ids:
            self.versions["tags"] += 1
            self._notify_clients()

    def mark_replay_ended(self) -> None:
        """Make the next heartbeat the last one."""
        self._has_replay_ended = True
        self._notify_clients()

    def list_silent_anchors(self) -> list[str]:
        """Return the ids of the anchors, other than ignored ones, without a reading for SILENT_ANCHOR_S."""
        health = self.health
        if not health:
            return []
        return [
            anchor_id
            for anchor_id, age_s in health.anchors.items()
            if (health.uptime_s if age_s is None else age_s) > SILENT_ANCHOR_S
            and anchor_id not in self.ignored_anchor_ids
        ]

    def describe_status(self) -> dict[str, object]:
        """Return the content of a heartbeat: what changes with time, or outside the main loop."""
        t = None
        if self._input_time:
            t, current_at = self._input_time
            if not self._is_replay:
                t += time.monotonic() - current_at
        return {
            "t": t,
            "stalled_s": self.stalled_s,
            "silent_anchors": self.list_silent_anchors(),
            "plan_versions": [get_file_version(plan.image) for plan in self.site.config.web.plans],
            "replay_ended": self._has_replay_ended,
        }

    def read_topic(self, topic: Topic) -> object:
        """Return a topic's complete state, so that a client may skip intermediate versions."""
        match topic:
            case "site":
                return self._describe_site()
            case "anchors":
                snapshot = self.snapshot
                return build_anchor_reports(snapshot.solver.calibration) if snapshot else []
            case "tags":
                truth = self._true_positions and dict(self._true_positions)
                return {"rows": list(self._rows.values()), "fixes": list(self._fixes.values()), "truth": truth}
            case "emitters":
                emitters = self._emitters
                return emitters.emitters if emitters else []
            case "health":
                return self.health

    def _notify_clients(self) -> None:
        if on_change := self.on_change:  # read once, since the server thread may reset it
            on_change()

    def _store_snapshot(self, snapshot: EngineSnapshot) -> set[Topic]:
        """Replace the snapshot, and return the topics that change with it."""
        previous = self.snapshot
        changed_topics: set[Topic] = set()
        if not previous or snapshot.run_id is not previous.run_id:  # a recording may contain several runs
            self.clear()
            changed_topics = {"anchors", "tags", "emitters"}
        elif snapshot.solver is not previous.solver:
            changed_topics = {"anchors"}
        self.snapshot = snapshot
        return changed_topics

    def _store_messages(self, messages: Sequence[Message]) -> set[Topic]:
        """Store the messages that the page shows, and return the topics that they change."""
        changed_topics: set[Topic] = set()
        fixes = {message.id: message for message in messages if type(message) is Fix}
        if fixes:
            self._fixes.update(fixes)
            self._true_positions = self._truth_provider() if self._truth_provider and self.on_change else None
            changed_topics.add("tags")
        if len(fixes) == len(messages):  # the usual tick
            return changed_topics
        for message in messages:
            match message:
                case TagStatus():
                    self._store_tag_status(message)
                    changed_topics.add("tags")
                case Emitters():
                    self._emitters, self._emitters_time = message, self._update_time
                    changed_topics.add("emitters")
                case Health():
                    self.health = message
                    changed_topics.add("health")
        return changed_topics

    def _store_tag_status(self, status: TagStatus) -> None:
        """Update a tag's row, evicting the oldest lost tag beyond MAX_LOST_TAGS."""
        key = self.resolve_id(status.id)
        listed_row = self._listed_rows.get(key)
        row = TagRow(status.id, status.state, status.reason, listed_row.name if listed_row else None)
        if status.state != "located":
            row.last_seen, row.last_zone = status.last_seen, status.last_zone
            row.last_position = status.last_position
        if status.state == "lost":
            previous_row = self._rows.get(key)
            row.last_fix = self._fixes.pop(status.id, previous_row.last_fix if previous_row else None)
        self._rows[key] = row
        self._lost_keys.pop(key, None)
        if status.state == "lost" and not listed_row:
            self._lost_keys[key] = None
            if len(self._lost_keys) > MAX_LOST_TAGS:
                oldest_key = next(iter(self._lost_keys))
                del self._lost_keys[oldest_key], self._rows[oldest_key]

    def _describe_site(self) -> dict[str, object]:
        """Return the static geometry and settings that the page draws. File paths are omitted."""
        config, area = self.site.config, self.site.area
        return {
            "name": config.site.name,
            "bounds": [float(edge) for edge in area.bounds],
            "floors": [int(floor) for floor in area.floors],
            "solver": config.locate.solver,
            "simulated": self._truth_provider is not None,
            "replay": self._is_replay,
            "ignored_anchors": sorted(self.ignored_anchor_ids),
            "zones": [zone.model_dump() for zone in config.zones],
            "plans": [plan.model_dump(exclude={"image"}) for plan in config.web.plans],
        }
