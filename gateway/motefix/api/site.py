"""A site, from a site file or from tables in memory."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from motefix.api.arguments import Columns, PathLike, resolve_table
from motefix.api.tables import Table
from motefix.config import EngineConfig
from motefix.errors import ArgumentError
from motefix.site import loader, model
from motefix.site.schema import Locating, SiteFile
from motefix.solvers import SolverChoice, load_solver_class


class Site:
    """The anchors, the survey points and the settings of one site."""

    def __init__(self, anchors: PathLike | Columns, survey: PathLike | Columns | None = None, **settings: Any) -> None:
        """Build a site without a site file, or raise SiteError.

        Args:
            anchors: the columns `id`, `x`, `y` and optionally `z` and `floor`, in metres.
            survey: senders at known positions: the same columns, and optionally `from` and `to`.
            **settings: any key of the site file's `[site]` or `[locate]`, such as `bounds`, `tag_height` or
                `interval`, and any other of its tables, such as `zones` or `tags`. None stands for the default.
        """
        document: dict[str, Any] = {"site": {"name": "site", "anchors": "anchors"}, "locate": {}}
        for key, value in settings.items():
            if value is None:
                continue
            if key in ("site", "locate"):
                raise ArgumentError(f"give the keys of [{key}] as arguments of their own")
            section = "locate" if key in Locating.model_fields else "site"
            table = document if key in SiteFile.model_fields else document[section]
            table[key] = value.tolist() if isinstance(value, np.ndarray) else value
        config = loader.validate_site_file(document, "Site")
        tables = {
            "anchors": resolve_table(anchors, "anchors"),
            "survey": None if survey is None else resolve_table(survey, "survey"),
        }
        config = config.model_copy(update={"site": config.site.model_copy(update=tables)})
        self.model = loader.build_site(config, "Site")
        """The internal representation, which may change between releases."""

    @classmethod
    def from_model(cls, site_model: model.Site) -> Self:
        """Wrap the internal representation of a site."""
        site = cls.__new__(cls)
        site.model = site_model
        return site

    @property
    def name(self) -> str:
        return self.model.config.site.name

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The search area's x0, y0, x1 and y1, in metres."""
        return self.model.area.bounds

    @property
    def anchors(self) -> Table:
        """The columns `id`, `x`, `y`, `z` and `floor`. Here z counts from the lowest floor."""
        return self._tabulate_points(slice(self.model.reference_points.anchor_count))

    @property
    def survey(self) -> Table:
        """The survey points, with the columns of `anchors`."""
        return self._tabulate_points(slice(self.model.reference_points.anchor_count, None))

    def __repr__(self) -> str:
        return f"<Site {self.name!r}: {self.anchors.row_count} anchors, {self.survey.row_count} survey points>"

    def _tabulate_points(self, rows: slice) -> Table:
        points = self.model.reference_points
        x, y, z = points.xyz[rows].T.copy()
        return Table(id=np.array(points.ids[rows], object), x=x, y=y, z=z, floor=points.floor[rows].copy())


def load_site(path: PathLike) -> Site:
    """Read a site file and the tables that it names, or raise SiteError."""
    return Site.from_model(loader.load_site(Path(path)))


def resolve_site(site: Site | PathLike) -> model.Site:
    """Return the internal representation of a `site` argument, which may be the path of a site file."""
    if isinstance(site, str | os.PathLike):
        site = load_site(site)
    if not isinstance(site, Site):
        raise ArgumentError(f"site must be a motefix.Site or the path of a site file, not {type(site).__name__}")
    return site.model


def resolve_engine_config(site: model.Site, solver: SolverChoice | None) -> EngineConfig:
    """Return the site's configuration, with `solver` in place of its own if one is given."""
    config = site.engine_config if solver is None else replace(site.engine_config, solver=solver)
    load_solver_class(config.solver)  # fails before any input is read
    return config
