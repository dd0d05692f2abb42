"""Comparison of the ids in an input with those of the site, to report what is left out or seems misnamed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from motefix import limits
from motefix.config import EngineConfig
from motefix.events import Event
from motefix.ids import format_ids
from motefix.inputs.alias_detection import find_probable_aliases
from motefix.logs import get_logger
from motefix.readings import NO_SENDER, Readings
from motefix_calibration.arrays import BoolArray, IntArray

LIVE_AUDIT_S = 120.0
"""Long enough for anchors with the longest beacon interval, 60 s, to be heard."""

_RSSI_OFFSET_DB = 1 - limits.MIN_RSSI_DBM
"""Makes every RSSI positive, so that a matrix of zeros, which occupies no memory until written, means "not heard"."""


class IdFinding(NamedTuple):
    level: Literal["info", "warning"]
    text: str


def audit_ids(config: EngineConfig, events: Iterable[Event]) -> Iterator[Event]:
    """Yield `events` unchanged, and at their end log the findings of an `IdAudit`."""
    audit = IdAudit(config)
    for event in events:
        if isinstance(event, Readings):
            audit.add_readings(event)
        yield event
    audit.log_findings()


class LiveIdAudit:
    """Audits the LIVE_AUDIT_S that follow the first reading of a live stream, and logs the findings once."""

    def __init__(self, config: EngineConfig) -> None:
        self._audit: IdAudit | None = IdAudit(config)
        self._deadline = np.inf

    def add_readings(self, readings: Readings, t: float) -> None:
        """Add the readings that were decoded at the monotonic time `t`."""
        if self._audit and len(readings):
            self._audit.add_readings(readings)
            self._deadline = min(self._deadline, t + LIVE_AUDIT_S)
        if self._audit and t >= self._deadline:
            self._audit.log_findings()
            self._audit = None


class IdAudit:
    """Records which nodes send and which receive. Nodes are numbered anchors first, then in order of appearance."""

    def __init__(self, config: EngineConfig) -> None:
        self._config, self._resolver = config, config.id_resolver
        self._anchor_count = config.points.anchor_count
        self._ids = list(config.points.ids[: self._anchor_count])
        self._indices = {self._resolver.resolve(anchor_id): index for index, anchor_id in enumerate(self._ids)}
        self._batch_ids: Sequence[str] = ()
        self._batch_nodes = np.array([-1])
        """The node index of each of the last batch's ids, which the next batch usually repeats."""
        # The last element of each array stands for NO_SENDER and for untracked ids.
        self._sends, self._receives, self._samples_energy = np.zeros((3, limits.MAX_RADIOS + 1), bool)
        self._rssi_at_anchor, self._rssi_from_anchor = np.zeros(
            (2, limits.MAX_RADIOS + 1, self._anchor_count), np.float32
        )

    def add_readings(self, readings: Readings) -> None:
        """Record the senders and receivers and, while anchors seem to do only one of the two, the strongest RSSI."""
        if readings.ids != self._batch_ids:
            self._batch_ids, self._batch_nodes = readings.ids, np.array([*map(self._index_node, readings.ids), -1])
        tx, rx = self._batch_nodes[readings.tx], self._batch_nodes[readings.rx]
        is_link = readings.tx != NO_SENDER
        self._sends[tx] = self._receives[rx[is_link]] = self._samples_energy[rx[~is_link]] = True
        if self._are_anchors_unidirectional():
            for matrix, others, anchors in ((self._rssi_at_anchor, tx, rx), (self._rssi_from_anchor, rx, tx)):
                rows = (anchors >= 0) & (anchors < self._anchor_count)
                rssi = (readings.rssi_dbm[rows] + _RSSI_OFFSET_DB).astype(np.float32)
                np.maximum.at(matrix.ravel(), others[rows] * self._anchor_count + anchors[rows], rssi)

    def log_findings(self) -> None:
        log = get_logger()
        for level, text in self.list_findings():
            (log.warning if level == "warning" else log.info)(text)

    def list_findings(self) -> list[IdFinding]:
        """Return what the readings so far leave out, and the remedies."""
        node_count = len(self._ids)
        sends, receives = self._sends[:node_count], self._receives[:node_count]
        is_present = sends | receives | self._samples_energy[:node_count]
        is_anchor = np.arange(node_count) < self._anchor_count
        is_unlisted = ~np.array(list(map(self._resolver.is_listed, self._ids)))
        if not is_present[is_anchor].any():
            text = f"no id in the input is an anchor: {self._format(is_present)}; if anchors have other ids there, "
            return [IdFinding("warning", text + "list those in the column `aliases` of the anchors table")]
        findings = [IdFinding("warning", problem)] if (problem := self.describe_alias_problem()) else []
        is_ignored = np.array([node_id in self._config.ignored_anchor_ids for node_id in self._ids])
        only_listed = self._config.only_listed_tags
        treatment = "ignored" if only_listed else "located as tags"
        # A node that only receives is suspect where the anchors do the receiving, and usual where they are beacons.
        is_suspect = is_unlisted & receives & ~sends & receives[is_anchor].any()
        groups: list[tuple[Literal["info", "warning"], str, BoolArray]] = [
            ("warning", "anchors that were never heard", is_anchor & ~is_present & ~is_ignored),
            ("warning", f"receivers that are not in the anchors table, {treatment}", is_suspect),
            ("info", f"receivers that are not in the anchors table, {treatment}", is_unlisted & receives & ~is_suspect),
            ("info", "senders that are not in [[tags]], ignored", is_unlisted & sends & ~receives & only_listed),
            (
                "warning",
                "receivers of energy samples that are not in the anchors table, ignored",
                ~is_anchor & self._samples_energy[:node_count],
            ),
        ]
        return findings + [
            IdFinding(level, f"{text}: {self._format(mask)}") for level, text, mask in groups if mask.any()
        ]

    def describe_alias_problem(self) -> str | None:
        """Return a warning if anchors seem to receive under their listed id and send under another, or vice versa."""
        if not self._are_anchors_unidirectional():
            return None
        unlisted: IntArray = np.flatnonzero([not self._resolver.is_listed(node_id) for node_id in self._ids])
        sends, receives = self._sends[: self._anchor_count], self._receives[: self._anchor_count]
        for matrix, is_candidate, role, verb in (
            (self._rssi_at_anchor, receives & ~sends, "sender", "send"),
            (self._rssi_from_anchor, sends & ~receives, "receiver", "receive"),
        ):
            anchor_xyz = self._config.points.xyz[: self._anchor_count]
            if matches := find_probable_aliases(matrix[unlisted], anchor_xyz, is_candidate):
                pairs = [f"{self._ids[anchor]} as {self._ids[unlisted[row]]}" for anchor, row in matches.items()]
                symptom = f"few {role}s are anchors" if (sends & receives).any() else f"no {role} is an anchor"
                return (
                    f"{symptom}, and anchors seem to {verb} under other ids, which are then located as tags: "
                    f"probably {format_ids(pairs)}; list each anchor's other "
                    "id in the column `aliases` of the anchors table"
                )
        return None

    def _are_anchors_unidirectional(self) -> bool:
        """Return whether fewer than half of the anchors that occur both send and receive."""
        sends, receives = self._sends[: self._anchor_count], self._receives[: self._anchor_count]
        return bool(2 * np.count_nonzero(sends & receives) < np.count_nonzero(sends | receives))

    def _index_node(self, node_id: str) -> int:
        """Return the node's index, adding it if it is new, or -1 if the table is full."""
        key = self._resolver.resolve(node_id)
        if key not in self._indices and len(self._ids) < limits.MAX_RADIOS:
            self._indices[key] = len(self._ids)
            self._ids.append(node_id)
        return self._indices.get(key, -1)

    def _format(self, is_selected: BoolArray) -> str:
        return format_ids(self._ids[index] for index in np.flatnonzero(is_selected).tolist())
