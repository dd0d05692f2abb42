"""A loaded site, and its conversion to the engine's plain configuration."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from motefix.config import EmitterConfig, EngineConfig, GeographicOrigin, SurveyVisit, TagConfig, ZoneConfig
from motefix.site.schema import SiteFile
from motefix_calibration.geometry import ReferencePoints, SearchArea


@dataclass(frozen=True)
class Site:
    """A validated site file together with the contents of its anchor and survey tables."""

    config: SiteFile
    reference_points: ReferencePoints
    area: SearchArea
    survey_visits: tuple[SurveyVisit, ...] = ()
    aliases: frozendict[str, tuple[str, ...]] = frozendict()
    """The other ids of an anchor or tag, by its listed id."""
    anchor_radii_m: tuple[float, ...] = ()
    """The 95% radius of each anchor's position; empty if all are exact."""

    @property
    def anchor_ids(self) -> tuple[str, ...]:
        """The anchors' ids as the anchors table spells them, in its order."""
        return self.reference_points.ids[: self.reference_points.anchor_count]

    @cached_property
    def engine_config(self) -> EngineConfig:
        """The settings that the engine reads, as plain dataclasses that do not depend on the site file's schema."""
        locate, emitters, origin = self.config.locate, self.config.emitters, self.config.site.origin
        return EngineConfig(
            points=self.reference_points,
            area=self.area,
            anchor_radii_m=self.anchor_radii_m,
            visits=self.survey_visits,
            solver=locate.solver,
            interval=locate.interval,
            grid_step=locate.grid_step,
            refine=locate.refine,
            best_anchors=locate.best_anchors,
            ignore_anchors=tuple(locate.ignore_anchors),
            vouched_anchors=tuple(locate.vouched_anchors),
            top_speed=locate.top_speed,
            stale_after=locate.stale_after,
            lost_after=locate.lost_after,
            only_listed_tags=locate.only_listed_tags,
            tags=tuple(TagConfig(tag.id, tag.name, tag.height) for tag in self.config.tags),
            aliases=self.aliases,
            zones=tuple(ZoneConfig(zone.name, tuple(zone.polygon), zone.floor) for zone in self.config.zones),
            origin=GeographicOrigin(origin.latitude, origin.longitude, origin.bearing) if origin else None,
            emitters=EmitterConfig(
                max_emitters=emitters.most,
                window=emitters.window,
                noise_floor=emitters.noise_floor,
                adaptive=emitters.adaptive,
                channel=emitters.channel,
                request_interval=emitters.every,
                timeout=emitters.timeout,
            ),
        )

    def with_solver(self, solver: str) -> Self:
        """Return a copy with `locate.solver` replaced."""
        locate = self.config.locate.model_copy(update={"solver": solver})
        return replace(self, config=self.config.model_copy(update={"locate": locate}))
