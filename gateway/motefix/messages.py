"""The messages published on standard output, on MQTT and to the web page, and the commands sent to motes.

The names, fields and class docstrings of messages are external: `motefix schema` prints them.
"""

from typing import Literal

from msgspec import Struct

QualityFlag = Literal["few_anchors", "collinear", "poor_fit", "outside_bounds"]
CalibrationBasis = Literal["site", "pooled", "prior"]
TagState = Literal["located", "stale", "lost"]
ZoneEventReason = Literal["moved", "lost", "no_coverage", "site_changed"]


class Fix(Struct, tag="fix", omit_defaults=True):
    """One position estimate, in the site's metres."""

    id: str
    t: float | None
    x: float
    y: float
    radius95: float
    covariance: tuple[float, float, float]
    """xx, xy and yy, in square metres."""
    floor: int
    anchors: int
    """The number of anchors with a link to the tag, in either direction."""
    solver: str
    calibration: CalibrationBasis
    flags: list[QualityFlag]
    name: str | None = None
    zone: str | None = None
    zone_probability: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    zones: tuple[str, ...] = ()
    """Every zone that the tag is in, smallest first. `zone` is the first."""
    moving: bool | None = None
    """The tracker's verdict, once it has one."""
    stationary_since: float | None = None
    """The time from which the tag has not moved."""


class TagStatus(Struct, tag="tag", omit_defaults=True):
    """A tag's state, sent when it changes."""

    id: str
    t: float | None
    state: TagState
    reason: str
    last_seen: float | None = None
    """The time of the last fix of a stale or lost tag."""
    last_zone: str | None = None
    last_position: tuple[float, float, int] | None = None
    """x, y and floor."""
    battery_v: float | None = None
    battery_low: bool | None = None
    no_coverage: bool = False
    """The tag was lost while the anchors or sinks that would hear it were silent."""


class ZoneEvent(Struct, tag="zone"):
    """A tag went into a zone or left it."""

    id: str
    t: float | None
    zone: str
    event: Literal["enter", "exit"]
    reason: ZoneEventReason = "moved"
    """`lost`: the tag went silent. `no_coverage`: the anchors or sinks did. `site_changed`: the site was edited."""


class Occupancy(Struct, tag="occupancy"):
    """The tags in one zone, sent when they change."""

    zone: str
    t: float | None
    count: int
    tags: list[str]


class ZoneVisit(Struct, tag="visit"):
    """A stay of one tag in one zone, from the history. A start or end outside the queried interval is null."""

    id: str
    zone: str
    start: float | None
    end: float | None
    reason: ZoneEventReason | None
    """Of the exit."""


class Emitter(Struct):
    """A transmitter seen only as channel energy."""

    x: float
    y: float
    radius95: float
    floor: int
    power_db: float
    """Relative to the site's typical radio."""
    channel: int | None
    id: str
    """Stays the same while the emitter is tracked. Ids start again from "1" when the daemon restarts."""
    probability: float
    """That the emitter exists."""


class Emitters(Struct, tag="emitters"):
    """Every emitter that the latest energy samples show."""

    t: float | None
    count: int
    emitters: list[Emitter]
    anchors: int
    """The number of anchors whose samples were used."""


class EmitterEvent(Struct, tag="emitter"):
    """An emitter appeared or disappeared."""

    id: str
    t: float | None
    event: Literal["appeared", "disappeared"]
    emitter: Emitter
    """Its first or last estimate."""


class AnchorReport(Struct, tag="anchor"):
    """An anchor's regression line, log10(distance) = intercept + slope * dBm, and what is thought of the anchor."""

    id: str
    x: float
    y: float
    floor: int
    verdict: Literal["good", "pooled", "prior", "rejected", "moved", "swapped", "deaf", "erratic"]
    reason: str
    trusted: bool
    """The propagation model uses the anchor. An unconfirmed fault or a rejected regression leaves this true."""
    links: int
    slope: float
    intercept: float
    error: float
    """The regression's standard error, in decades of distance."""
    r2: float | None
    seems_at: tuple[float, float] | None
    site_error: float | None
    """The expected mean position error on this site, in metres."""
    seems_on_floor: int | None = None
    """The floor of `seems_at`."""


class Mote(Struct):
    """What is known of one address. The first four fields wait for the mote's first status."""

    role: str | None
    firmware: str | None
    battery_v: float | None
    dropped: int | None
    """The mote's own count of dropped messages."""
    last_heard: float | None
    reports: int
    lost: int
    duplicates: int
    reboots: int
    address_clash: bool
    """Two motes use the address. Their reports are discarded, because the receiver is ambiguous."""


class SinkHealth(Struct):
    """One sink's link."""

    url: str
    gateway: str | None
    connected: bool
    last_heard_s: float | None
    """Seconds since its last byte."""
    counters: dict[str, int]
    problems: list[str]


class ReferenceAccuracy(Struct):
    """The fixes of the last ten minutes of a tag whose position is known."""

    fixes: int
    mean_error_m: float | None
    inside_radius95: float | None
    """The fraction of the fixes whose radius holds the known position."""


Congestion = Literal["none", "censoring", "overloaded"]


class RadioHealth(Struct):
    """The network of motes with motefix's firmware. The loads are fractions of capacity, and need firmware 0.2."""

    delivery_ratio: float | None
    """Of the motes' reports, over the last minute."""
    congestion: Congestion
    """`censoring`: anchors omit their weakest links. `overloaded`: tags are slowed down, or many reports are lost."""
    channel_load: float | None = None
    """Of the air time in which reports are sent."""
    slot_load: float | None = None
    """Of the tags' beacon slots."""
    serial_load: float | None = None
    """Of the busiest sink's serial line."""
    tag_interval_s: float | None = None
    """Between a tag's beacons, as the network has adapted it."""


class Health(Struct, tag="health"):
    """The daemon's own state. Counters start again when the site file is reloaded."""

    t: float
    version: str
    uptime_s: float
    ok: bool
    """A sink is open, at most half of the anchors are silent, and the broker, if there is one, is connected."""
    problems: list[str]
    broker_connected: bool | None
    sinks: list[SinkHealth]
    anchors: dict[str, float | None]
    """Seconds since each anchor last reported a link."""
    motes: dict[str, Mote]
    tags: int
    fixes: int
    refits: int
    median_latency_s: float | None
    """From a tick's time until its fixes were handed to the outputs, over the last 100 ticks."""
    worst_latency_s: float | None
    dropped: dict[str, int]
    references: dict[str, ReferenceAccuracy] = {}
    radio: RadioHealth | None = None


Message = Fix | TagStatus | ZoneEvent | Occupancy | Emitters | EmitterEvent | AnchorReport | Health


class EnergyRequest(Struct):
    """A command to `anchors` to sample the energy on `channel`, or on their current channel if that is None."""

    t: float
    anchors: list[str]
    channel: int | None


MoteCommand = EnergyRequest
