"""The tables of the state database that a daemon resumes from: tags, undelivered events, links and noise floors."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from motefix.engine.observations import Observations
from motefix.noise_floor_state import SavedFloors
from motefix.presence_state import SavedPresence, SavedTag
from motefix.storage.compression import decode_state, pack_value, unpack_value
from motefix.storage.database import read_property, write_property
from motefix.storage.history_codec import HistoryMessage
from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.link_statistics import LinkStatistics


@dataclass(frozen=True)
class ObservationCheckpoint:
    t: float
    """Unix time."""
    latest: Observations
    archive: Sequence[Observations] | None = None
    """None leaves the stored archive as it is."""


@dataclass(frozen=True)
class StoredState:
    presence: SavedPresence = field(default_factory=SavedPresence)
    undelivered_events: Sequence[tuple[str, bytes]] = ()
    observations: ObservationCheckpoint | None = None
    noise_floors: tuple[SavedFloors, ...] = ()


@dataclass(frozen=True)
class EventQueueChange:
    """The undelivered events are numbered consecutively."""

    first_sequence: int
    """Every earlier event has been delivered."""
    new_events: Sequence[tuple[int, tuple[str, bytes]]]
    """Each sequence number, with the topic below the site's prefix and the JSON payload."""


@dataclass
class StateChanges:
    """The content of one transaction."""

    is_complete: bool = False
    """`tags` and `events` replace their tables."""
    tags: dict[str, SavedTag | None] = field(default_factory=dict)
    """By id; None deletes the tag."""
    zone_checksums: dict[str, int] | None = None
    events: EventQueueChange | None = None
    checkpoint: ObservationCheckpoint | None = None
    survey_links: LinkStatistics | None = None
    """Measured since the last checkpoint, and indexed as its points."""
    noise_floors: tuple[SavedFloors, ...] = ()
    """If empty, the stored floors stay."""
    history: list[HistoryMessage] = field(default_factory=list)


class _StoredLinks(msgspec.Struct):
    """Columns as little-endian arrays: 64-bit integers for the first three, and 64-bit floats for the rest."""

    tx: bytes
    rx: bytes
    channel: bytes
    rssi_dbm: bytes
    variance: bytes
    count: bytes


class _StoredObservations(msgspec.Struct):
    t: float
    ids: list[str]
    """Anchors first. `tx` and `rx` index this list."""
    anchor_count: int
    xyz: list[tuple[float, float, float]]
    floor: list[int]
    sink_nodes: dict[str, str]
    links: _StoredLinks
    former_positions: dict[str, list[tuple[float, float, int]]] = {}


_floors_decoder = msgspec.msgpack.Decoder(tuple[SavedFloors, ...])
_links_decoder = msgspec.msgpack.Decoder(_StoredLinks)
_observations_decoder = msgspec.msgpack.Decoder(_StoredObservations)


def read_state(connection: sqlite3.Connection) -> StoredState:
    """Read everything but the history. Raises sqlite3.Error or CorruptValueError."""
    tags = tuple(decode_state(state, SavedTag) for (state,) in connection.execute("SELECT state FROM tags"))
    checksums = read_property(connection, "zone_checksums")
    presence = SavedPresence(tags, decode_state(checksums, dict[str, int]) if checksums else {})
    events = connection.execute("SELECT subtopic, payload FROM undelivered_events ORDER BY sequence").fetchall()
    packed_floors = read_property(connection, "noise_floors")
    noise_floors = unpack_value(packed_floors, _floors_decoder) if packed_floors else ()
    return StoredState(presence, events, _read_observations(connection), noise_floors)


def write_state(connection: sqlite3.Connection, changes: StateChanges) -> None:
    """Apply all `changes` but the history, within the caller's transaction."""
    if changes.is_complete:
        connection.execute("DELETE FROM tags")
    for tag_id, tag in changes.tags.items():
        if tag:
            connection.execute("INSERT OR REPLACE INTO tags VALUES (?, ?)", (tag_id, msgspec.msgpack.encode(tag)))
        else:
            connection.execute("DELETE FROM tags WHERE id = ?", (tag_id,))
    if changes.zone_checksums is not None:
        write_property(connection, "zone_checksums", msgspec.msgpack.encode(changes.zone_checksums))
    if changes.noise_floors:
        write_property(connection, "noise_floors", pack_value(changes.noise_floors))
    if events := changes.events:
        connection.execute(
            "DELETE FROM undelivered_events WHERE sequence < ?",
            (np.iinfo(np.int64).max if changes.is_complete else events.first_sequence,),
        )
        connection.executemany(
            "INSERT OR REPLACE INTO undelivered_events VALUES (?, ?, ?)",
            ((sequence, *event) for sequence, event in events.new_events),
        )
    if checkpoint := changes.checkpoint:
        connection.execute("DELETE FROM observations WHERE kind != 'archived' OR ?", (checkpoint.archive is not None,))
        for observations in checkpoint.archive or ():
            _insert_observations(connection, "archived", _encode_observations(checkpoint.t, observations))
        _insert_observations(connection, "latest", _encode_observations(checkpoint.t, checkpoint.latest))
    if changes.survey_links:
        _insert_observations(connection, "increment", _encode_links(changes.survey_links))


def _read_observations(connection: sqlite3.Connection) -> ObservationCheckpoint | None:
    """Return the last checkpoint, with the survey links that were added to it."""
    rows = connection.execute("SELECT kind, data FROM observations ORDER BY id").fetchall()
    latest = next((unpack_value(data, _observations_decoder) for kind, data in rows if kind == "latest"), None)
    if not latest:
        return None
    increments = [unpack_value(data, _links_decoder) for kind, data in rows if kind == "increment"]
    archive = [unpack_value(data, _observations_decoder) for kind, data in rows if kind == "archived"]
    return ObservationCheckpoint(
        latest.t, _decode_observations(latest, increments), [_decode_observations(each, []) for each in archive]
    )


def _insert_observations(connection: sqlite3.Connection, kind: str, value: object) -> None:
    connection.execute("INSERT INTO observations (kind, data) VALUES (?, ?)", (kind, pack_value(value)))


def _encode_observations(t: float, observations: Observations) -> _StoredObservations:
    """Convert `observations`, saved at Unix time `t`, to their stored schema."""
    points = observations.points
    return _StoredObservations(
        t,
        list(points.ids),
        points.anchor_count,
        points.xyz.tolist(),
        points.floor.tolist(),
        dict(observations.sink_nodes),
        _encode_links(observations.links),
        {point_id: list(positions) for point_id, positions in observations.former_positions.items()},
    )


def _decode_observations(stored: _StoredObservations, increments: Sequence[_StoredLinks]) -> Observations:
    points = ReferencePoints(tuple(stored.ids), np.array(stored.xyz), np.array(stored.floor), stored.anchor_count)
    links = LinkStatistics.concatenate([_decode_links(each) for each in (stored.links, *increments)])
    return Observations(points, links.aggregate() if increments else links, stored.sink_nodes, stored.former_positions)


def _encode_links(links: LinkStatistics) -> _StoredLinks:
    integers = (column.astype("<i8").tobytes() for column in (links.tx, links.rx, links.channel))
    floats = (column.astype("<f8").tobytes() for column in (links.rssi_dbm, links.variance, links.count))
    return _StoredLinks(*integers, *floats)


def _decode_links(stored: _StoredLinks) -> LinkStatistics:
    tx, rx, channel = (np.frombuffer(column, "<i8") for column in (stored.tx, stored.rx, stored.channel))
    rssi_dbm, variance, count = (
        np.frombuffer(each, "<f8") for each in (stored.rssi_dbm, stored.variance, stored.count)
    )
    return LinkStatistics(tx, rx, channel, rssi_dbm, variance, count)
