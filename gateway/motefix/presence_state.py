"""The facts about tags that outlast a run, and the facts about motes that reach the engine besides readings.

Recordings and the state database hold these types by field name, so a field may be added but never renamed.
"""

from msgspec import Struct


class SavedTag(Struct, frozen=True, omit_defaults=True):
    """What is known of one tag, without its track."""

    id: str
    lost_reason: str | None = None
    """None unless the tag is lost."""
    no_coverage: bool = False
    """It was lost while nothing could have heard it."""
    zones: tuple[str, ...] = ()
    """The zones that it has entered and not left, smallest first."""
    last_seen: float | None = None
    """The time of its last fix, which the next two fields also describe."""
    last_zone: str | None = None
    last_position: tuple[float, float, int] | None = None
    battery_v: float | None = None
    battery_low: bool | None = None
    stationary_since: float | None = None
    """Of its last fix with a motion verdict. None for a lost tag."""


class SavedPresence(Struct, frozen=True, omit_defaults=True):
    """All tags that a run passes on to the next."""

    tags: tuple[SavedTag, ...] = ()
    zone_checksums: dict[str, int] = {}
    """Of each zone's geometry, by name, so that the next run can tell which zones were edited."""


class MoteTelemetry(Struct, frozen=True, omit_defaults=True):
    """An update from the sinks' counters and the motes' status reports."""

    has_sink_traffic: bool = False
    """Some sink has recently delivered a valid frame, with or without a reading."""
    battery_v: dict[str, float] = {}
    """By mote address; only the voltages that have changed."""
    unlisted_anchors: tuple[str, ...] = ()
    """The addresses of all motes that report the anchor role and that the site does not list."""
