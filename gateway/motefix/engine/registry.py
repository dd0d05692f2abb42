"""Resolution of node ids to indices, and classification of readings by their use."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from motefix.config import EngineConfig, SurveyVisit
from motefix.readings import NO_SENDER, Readings
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.link_statistics import LinkStatistics

IGNORED_NODE = -2
"""The node index of an ignored anchor, and of an unlisted tag under `only_listed_tags`."""
PLACEHOLDER_RSSI_DBM = 0.0
"""Firmware and loggers write this for "no reading". No link between separate radios is this strong."""


class TagIdentity(NamedTuple):
    """The constant properties of a tag."""

    key: str
    """The normalized id."""
    display_id: str
    """The id as spelled in the site file, or else in the tag's first reading."""
    name: str | None
    height: float
    """Metres above the floor."""


@dataclass
class TagIndex:
    """Tags numbered from 0 in order of appearance."""

    indices: dict[str, int] = field(default_factory=dict)
    """By normalized id."""
    display_ids: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class ClassifiedReadings:
    """A batch of readings, partitioned by use."""

    reference_links: LinkStatistics
    """Between reference points, for calibration."""
    tag_links: LinkStatistics
    """With a tag at one or both ends. Nodes are numbered anchors first, then as in `tags`."""
    energy_samples: LinkStatistics
    reporting_anchors: BoolArray
    """`(anchor_count,)`: the anchor received from some radio."""
    tags: TagIndex
    threshold_dbm: FloatArray | None
    """`(anchor_count,)`: as in `TagMeasurements`."""


class _VisitSchedule:
    """The disjoint survey visits of one tag, sorted for binary search."""

    def __init__(self, visits: Iterable[SurveyVisit]) -> None:
        visits = sorted(visits, key=lambda visit: visit.end)
        self._ends = np.array([visit.end for visit in visits])
        self._starts = np.array([*(visit.start for visit in visits), np.inf])  # the last entry matches no time
        self._point_indices = np.array([*(visit.point_index for visit in visits), -1])

    def find_points(self, t: FloatArray, default: int) -> IntArray:
        """Return the reference point on which the tag stood at each time `t`, or `default` outside the visits."""
        visit_index = np.searchsorted(self._ends, t)
        point_indices: IntArray = np.where(t > self._starts[visit_index], self._point_indices[visit_index], default)
        return point_indices


def _assign_survey_points(
    nodes: IntArray, id_indices: IntArray, t: FloatArray, schedules: dict[int, _VisitSchedule]
) -> None:
    """Replace a survey tag in `nodes` by the point on which it stood at time `t`. `schedules` is by id index."""
    order = np.argsort(id_indices, kind="stable")
    starts, ends = (np.searchsorted(id_indices[order], list(schedules), side) for side in ("left", "right"))
    for schedule, start, end in zip(schedules.values(), starts, ends, strict=True):
        if start < end:
            rows = order[start:end]
            nodes[rows] = schedule.find_points(t[rows], default=int(nodes[rows[0]]))


class NodeRegistry:
    """The site's reference points and listed tags by normalized id. It keeps no state for a tag."""

    def __init__(self, config: EngineConfig, dropped: Counter[str] | None = None) -> None:
        """Readings of ignored nodes are counted in `dropped`."""
        self._config = config
        self._resolve_id = config.id_resolver.resolve
        self._dropped = Counter[str]() if dropped is None else dropped
        self._point_indices = {self._resolve_id(point_id): index for index, point_id in enumerate(config.points.ids)}
        self._point_indices |= {self._resolve_id(anchor_id): IGNORED_NODE for anchor_id in config.ignore_anchors}
        self._listed_tags = {self._resolve_id(tag.id): tag for tag in config.tags}
        visits_by_key = defaultdict(list)
        for visit in config.visits:
            visits_by_key[self._resolve_id(visit.tag_id)].append(visit)
        self.unlisted_anchor_keys: frozenset[str] = frozenset()
        """Motes that report the anchor role. They are ignored until the site lists them."""
        self._visit_schedules = {key: _VisitSchedule(visits) for key, visits in visits_by_key.items()}

    def is_tag(self, key: str) -> bool:
        """Return whether a radio with this key is located, as opposed to being a reference point or ignored."""
        if key in self._point_indices or key in self.unlisted_anchor_keys:
            return False
        return key in self._listed_tags or not self._config.only_listed_tags

    def identify_tag(self, key: str, display_id: str) -> TagIdentity:
        """Return the tag's identity, with its name and height from the site file."""
        listed = self._listed_tags.get(key)
        height = self._config.area.tag_height if listed is None or listed.height is None else listed.height
        return TagIdentity(key, display_id, listed.name if listed else None, float(height))

    def classify(self, readings: Readings, tags: TagIndex | None = None) -> ClassifiedReadings:
        """Partition `readings`. To number tags consistently across batches, pass the same `tags`, which is extended."""
        tags = TagIndex() if tags is None else tags
        anchor_count, point_count = self._config.points.anchor_count, self._config.points.point_count
        tx, rx = self._resolve_nodes(readings, tags)
        links = LinkStatistics(tx, rx, readings.channel, readings.rssi_dbm, np.zeros(len(tx)), readings.count)
        low, high = np.minimum(tx, rx), np.maximum(tx, rx)
        is_link = (low >= 0) & (tx != rx)
        self._dropped["readings of ignored radios"] += int(np.count_nonzero(low == IGNORED_NODE))
        is_placeholder = is_link & (readings.rssi_dbm == PLACEHOLDER_RSSI_DBM)
        if is_placeholder.any():
            self._dropped["readings of 0 dBm"] += int(np.count_nonzero(is_placeholder))
            is_link &= ~is_placeholder

        has_survey_point = (low >= anchor_count) & (low < point_count)
        tag_links = links[is_link & (high >= point_count) & ~has_survey_point]
        if survey_point_count := point_count - anchor_count:  # tags are to follow the anchors directly
            tag_links = replace(
                tag_links,
                tx=tag_links.tx - survey_point_count * (tag_links.tx >= point_count),
                rx=tag_links.rx - survey_point_count * (tag_links.rx >= point_count),
            )
        is_at_anchor = (rx >= 0) & (rx < anchor_count)
        is_reported = is_at_anchor & (tx != NO_SENDER)
        reporting_anchors = np.bincount(rx[is_reported], minlength=anchor_count) > 0
        threshold_dbm = None
        if readings.threshold_dbm is not None and (readings.threshold_dbm > -np.inf).any():
            threshold_dbm = np.where(reporting_anchors, -np.inf, np.inf)  # a delayed report is no evidence
            np.maximum.at(threshold_dbm, rx[is_reported], readings.threshold_dbm[is_reported])
        return ClassifiedReadings(
            reference_links=links[is_link & (high < point_count)],
            tag_links=tag_links,
            energy_samples=links[is_at_anchor & (tx == NO_SENDER)],
            reporting_anchors=reporting_anchors,
            tags=tags,
            threshold_dbm=threshold_dbm,
        )

    def _resolve_nodes(self, readings: Readings, tags: TagIndex) -> tuple[IntArray, IntArray]:
        """Return the node index of each reading's transmitter and receiver: reference points first, then `tags`."""
        is_energy_sample = readings.tx == NO_SENDER
        is_linked = np.zeros(len(readings.ids) + 1, bool)  # the last entry is indexed by NO_SENDER
        is_linked[readings.tx] = is_linked[readings.rx[~is_energy_sample]] = True
        node_indices = np.full(len(is_linked), IGNORED_NODE)
        # Sorted by key, so that the numbering is independent of how the input was split into batches.
        linked_ids = sorted(
            (self._resolve_id(readings.ids[index]), index) for index in np.flatnonzero(is_linked[:-1]).tolist()
        )
        for key, index in linked_ids:
            point_index = self._point_indices.get(key)
            node_indices[index] = self._add_tag(tags, key, readings.ids[index]) if point_index is None else point_index
        for index in set(readings.rx[is_energy_sample].tolist()):
            if not is_linked[index]:  # a node that only samples energy is no tag
                node_indices[index] = self._point_indices.get(self._resolve_id(readings.ids[index]), IGNORED_NODE)
        node_indices[NO_SENDER] = NO_SENDER

        tx, rx = node_indices[readings.tx], node_indices[readings.rx]
        schedules = {index: self._visit_schedules[key] for key, index in linked_ids if key in self._visit_schedules}
        if schedules:
            _assign_survey_points(tx, readings.tx, readings.t, schedules)
            _assign_survey_points(rx, readings.rx, readings.t, schedules)
        return tx, rx

    def _add_tag(self, tags: TagIndex, key: str, reading_id: str) -> int:
        """Return the tag's node index, adding the tag to `tags` if it is new."""
        if key not in tags.indices:
            if not self.is_tag(key):
                return IGNORED_NODE
            listed = self._listed_tags.get(key)
            tags.indices[key] = len(tags.display_ids)
            tags.display_ids.append(listed.id if listed else reading_id)
        return len(self._config.points.ids) + tags.indices[key]
