"""The engine's configuration as plain data. `Site.engine_config` builds it from a validated site."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from motefix.ids import IdResolver
from motefix_calibration.geometry import ReferencePoints, SearchArea


@dataclass(frozen=True)
class SurveyVisit:
    """The tag `tag_id` stood on the reference point `point_index` during the time interval `(start, end]`."""

    tag_id: str
    point_index: int
    start: float
    end: float


@dataclass(frozen=True)
class TagConfig:
    """A `[[tags]]` entry."""

    id: str
    name: str | None = None
    height: float | None = None
    """Metres above the floor; None for the site's default."""


@dataclass(frozen=True)
class ZoneConfig:
    """A `[[zones]]` entry. Polygons with the same name and floor form one zone."""

    name: str
    polygon: tuple[tuple[float, float], ...]
    floor: int | None = None
    """None for every floor."""


@dataclass(frozen=True)
class GeographicOrigin:
    """The WGS 84 position of the site's (0, 0), in degrees."""

    latitude: float
    longitude: float
    bearing: float = 0.0
    """Of the y axis, clockwise from north."""


@dataclass(frozen=True)
class EmitterConfig:
    """The `[emitters]` table. Durations are in seconds."""

    max_emitters: int = 8
    """Per channel."""
    window: float = 10.0
    """The maximum age of an energy sample that is used."""
    noise_floor: float | None = None
    """Of a typical receiver, in dBm; None to estimate it."""
    adaptive: bool = False
    """Request energy samples from selected anchors."""
    channel: int | None = None
    """The channel to request; None for that of the first response."""
    request_interval: float = 5.0
    timeout: float = 3.0
    """For the response to a request."""


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """Everything that the engine and the calibration manager know of a site. Units are metres and seconds.

    The fields from `solver` to `only_listed_tags` are the keys of `[locate]`.
    """

    points: ReferencePoints
    area: SearchArea
    anchor_radii_m: tuple[float, ...] = ()
    """The 95% radius of each anchor's position; empty if all are exact."""
    visits: tuple[SurveyVisit, ...] = ()
    """The visits of one tag do not overlap."""
    solver: str | type[Any] = "radiomap"
    """A registered name or, from Python, a solver class."""
    interval: float = 1.0
    grid_step: float = 0.25
    refine: bool = False
    best_anchors: int | None = None
    ignore_anchors: tuple[str, ...] = ()
    vouched_anchors: tuple[str, ...] = ()
    top_speed: float = 1.5
    stale_after: float = 5.0
    lost_after: float = 60.0
    only_listed_tags: bool = False
    tags: tuple[TagConfig, ...] = ()
    aliases: frozendict[str, tuple[str, ...]] = frozendict()
    """The other ids of an anchor or tag, by its listed id."""
    zones: tuple[ZoneConfig, ...] = ()
    origin: GeographicOrigin | None = None
    emitters: EmitterConfig = EmitterConfig()

    @cached_property
    def id_resolver(self) -> IdResolver:
        """Gives the key under which the engine knows a radio, from any of its spellings and aliases."""
        listed_ids = (*self.points.ids, *(visit.tag_id for visit in self.visits), *(tag.id for tag in self.tags))
        return IdResolver(listed_ids, self.aliases)

    def resolve_tag_keys(self, id_or_name: str) -> set[str]:
        """Return the keys of all tags with this name, ignoring case, or else the key of this id. A listed id wins."""
        resolver = self.id_resolver
        named_ids = [tag.id for tag in self.tags if tag.name and tag.name.casefold() == id_or_name.casefold()]
        return set(
            map(resolver.resolve, named_ids if named_ids and not resolver.is_listed(id_or_name) else [id_or_name])
        )

    @cached_property
    def ignored_anchor_ids(self) -> frozenset[str]:
        """The anchors that `ignore_anchors` names by any spelling or alias, as `points` spells them."""
        resolve_id = self.id_resolver.resolve
        ignored_keys = set(map(resolve_id, self.ignore_anchors))
        anchor_ids = self.points.ids[: self.points.anchor_count]
        return frozenset(anchor_id for anchor_id in anchor_ids if resolve_id(anchor_id) in ignored_keys)

    @property
    def silence_timeout(self) -> float:
        """Seconds within which a working radio appears in some tick."""
        return max(self.stale_after, 2 * self.interval)
