"""The engine's state for one tag."""

from msgspec import Struct

from motefix.engine.registry import TagIdentity
from motefix.engine.zones import ZoneState
from motefix.messages import Fix, TagState
from motefix_calibration.arrays import FloatArray


class TagRecord(Struct, frozen=True):
    """All state of a located or stale tag except its track, which is a row of the `TrackTable` under the same key.

    The engine replaces a record instead of changing it, so snapshots can share records with other threads.
    """

    identity: TagIdentity
    last_heard: float
    last_solved: float
    status: tuple[TagState, str] | None = None
    """The state and reason that were last published."""
    zone_state: ZoneState | None = None
    rssi_dbm: FloatArray | None = None
    """`(anchor_count,)` at `last_solved`; NaN for an anchor without a link to the tag."""
    last_fix: Fix | None = None
    """Of this run, as published."""

    @property
    def display_id(self) -> str:
        return self.identity.display_id

    @property
    def name(self) -> str | None:
        return self.identity.name

    @property
    def height(self) -> float:
        return self.identity.height
