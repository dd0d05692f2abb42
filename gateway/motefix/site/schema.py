"""Schema of the site file (format version 1), and of its sections that have no module of their own."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator
lazy import shapely

from motefix import limits
from motefix.ids import normalize_address
from motefix.site.emitters import EmitterSearch
from motefix.site.fields import Metres, Name, Section, SitePath
from motefix.site.history import HistorySettings
from motefix.site.mqtt import Mqtt
from motefix.site.sinks import SinkList
from motefix.site.web import Web
from motefix.solvers import DEFAULT_SOLVER, SOLVERS, describe_unknown_solver

Height = Annotated[float, Field(ge=-100, le=100)]


class Origin(Section):
    """The geographic position and orientation of the site's coordinate frame."""

    latitude: float = Field(gt=-90, lt=90)
    longitude: float = Field(ge=-180, le=180)
    bearing: float = Field(0.0, description="Direction of the y axis, in degrees clockwise from north.")


class Layout(Section):
    """The site's name and geometry."""

    name: Name
    anchors: SitePath = Field(description="A table of id, x, y and optionally z and floor, in metres.")
    survey: SitePath | None = Field(
        None,
        description="Transmitters at known positions, used only for calibration: "
        "the same columns, and optionally from and to.",
    )
    survey_readings: SitePath | None = Field(
        None, description="A readings table that `motefix setup` writes, in which the daemon looks up survey visits."
    )
    bounds: tuple[Metres, Metres, Metres, Metres] | None = Field(
        None,
        description="x0, y0, x1, y1 of the area that tags stay in. By default they are also sought beyond the anchors.",
    )
    tag_height: Height = 1.0
    floor_height: float = Field(
        3.0, gt=0, le=100, description="Metres between floors, used where z is relative to each anchor's own floor."
    )
    origin: Origin | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.bounds:
            x0, y0, x1, y1 = self.bounds
            if x0 >= x1 or y0 >= y1:
                raise ValueError("bounds must be [x0, y0, x1, y1] with x0 < x1 and y0 < y1")
        return self


class Locating(Section):
    """Solver and tracking settings."""

    solver: str = Field(
        DEFAULT_SOLVER,
        description="A built-in solver, or the name of an installed plug-in.",
        examples=list(SOLVERS),
    )
    calibration: SitePath | None = Field(
        None, description="A fixed calibration from `motefix calibrate`, used instead of online calibration."
    )
    interval: float = Field(1.0, ge=0.05, le=3600, description="Seconds between ticks.")
    grid_step: float = Field(
        0.25, ge=0.01, le=10, description="Metres between grid points. A very large site gets a coarser grid."
    )
    refine: bool = Field(
        False, description="Refine the best grid point by local optimization (lirecoful, rle, rbrle, mmse)."
    )
    best_anchors: int | None = Field(
        None, ge=1, description="Range from only this many anchors, those with the highest R² (not radiomap or bcs)."
    )
    ignore_anchors: list[Name] = Field([], description="Anchors whose readings are dropped.")
    vouched_anchors: list[Name] = Field([], description="Anchors whose positions the audit does not question.")
    top_speed: float = Field(1.5, gt=0, le=100, description="Maximum speed of a tag, in metres per second.")
    stale_after: float = Field(5.0, gt=0, description="Seconds without a reading until a tag is stale.")
    lost_after: float = Field(
        60.0, gt=0, description="Seconds without a reading until a tag is lost and its position is cleared."
    )
    only_listed_tags: bool = Field(False, description="Ignore radios that have no `[[tags]]` entry.")

    @field_validator("solver")
    @classmethod
    def _validate_solver(cls, solver: str) -> str:
        if problem := describe_unknown_solver(solver):
            raise ValueError(problem)
        return solver


class Tag(Section):
    """The display name, aliases and height of one tag."""

    id: Name
    name: Name | None = None
    aliases: list[Name] = Field([], max_length=limits.MAX_ALIASES, description="Other ids of the same radio.")
    height: Height | None = None
    position: tuple[Metres, Metres] | None = Field(
        None, description="The true x and y of a reference tag, whose running error `health` reports."
    )


class Zone(Section):
    """A named polygon, such as a room."""

    name: Name
    polygon: list[tuple[Metres, Metres]] = Field(min_length=3, max_length=10_000)
    floor: int | None = Field(None, description="Every floor if omitted.")

    @field_validator("polygon")
    @classmethod
    def _validate_polygon(cls, vertices: list[tuple[float, float]]) -> list[tuple[float, float]]:
        polygon = shapely.Polygon(vertices)
        if not polygon.is_valid:
            reason = shapely.is_valid_reason(polygon)
            raise ValueError(f"crosses itself or has no area ({reason}); list the vertices in order around it")
        return vertices


class Recording(Section):
    """Recording of the sinks' raw data in the state directory."""

    enabled: bool = True
    max_mb: float = Field(500, gt=0, description="The oldest recordings are deleted to keep the total under this size.")


class SiteFile(Section):
    """A motefix site."""

    version: int = Field(1, ge=1, le=1, description="The version of the site file format.")
    site: Layout
    sinks: SinkList = []
    mqtt: Mqtt | None = None
    web: Web = Field(default_factory=Web)
    locate: Locating = Field(default_factory=Locating)
    emitters: EmitterSearch = Field(default_factory=EmitterSearch)
    recording: Recording = Field(default_factory=Recording)
    history: HistorySettings = Field(default_factory=HistorySettings)
    tags: list[Tag] = Field([], max_length=limits.MAX_TAGS)
    zones: list[Zone] = Field([], max_length=10_000)

    @field_validator("tags")
    @classmethod
    def _reject_duplicate_tags(cls, tags: list[Tag]) -> list[Tag]:
        tags_by_key: dict[str, Tag] = {}
        for tag in tags:
            if tags_by_key.setdefault(normalize_address(tag.id), tag) is not tag:
                raise ValueError(f"tag {tag.id!r} is listed twice")
        return tags

    @model_validator(mode="after")
    def _require_broker_for_remote_sinks(self) -> Self:
        if not self.mqtt and any(sink.gateway for sink in self.sinks):
            raise ValueError("sinks: one is on another gateway, which needs an [mqtt] table")
        return self
