"""A site's files on disk: loading them into a draft, validating a draft, and saving it."""

import dataclasses
import re
import tomllib
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from motefix.errors import MotefixError, SiteError
from motefix.ids import normalize_id
from motefix.inputs.csv_export import HEADER, format_readings_csv
from motefix.motes import discovery
from motefix.readings import Readings
from motefix.setup.draft import Bounds, Draft, DraftPlan, DraftSink, DraftTag, DraftZone
from motefix.setup.plan_images import PlanImages
from motefix.setup.point_table import PointTable
from motefix.setup.toml_document import BYTE_ORDER_MARK, edit_site_file
from motefix.site.loader import build_site, parse_site_file, read_site_file
from motefix.site.model import Site
from motefix.site.schema import SiteFile
from motefix.site.template import render_site_template
from motefix.storage.files import write_atomically
from motefix.web.service import check_web_config

MASKED_CREDENTIALS = "***@"


class FileConflictError(MotefixError):
    """Another program changed one of the site's files after the editor read it."""


class SiteFiles:
    """The files as they were at loading. Every save applies the draft to that text, so undo works across saves."""

    def __init__(self, site_path: Path) -> None:
        self.site_path = site_path
        self._expected_contents: dict[Path, bytes | None] = {}
        """What each file held when it was last read or written; None if it did not exist."""
        site_data = self._track_file(site_path)
        if site_data is None:
            self._text = render_site_template(*discovery.find_serial_ports())
            self.saved_config = parse_site_file(self._text, site_path)
        else:
            self.saved_config = read_site_file(site_path)
            self._text = site_data.decode()
        self._layout = layout = self.saved_config.site

        self._anchors = PointTable(self.saved_config, layout.anchors, self._track_file(layout.anchors), is_survey=False)
        self._survey_file = None if layout.survey == layout.anchors else layout.survey
        survey_path = self._survey_file or self._choose_unused_path("survey")
        anchor_floor = self._anchors.points[0].floor if self._anchors.points else 0
        self._survey = PointTable(
            self.saved_config, survey_path, self._track_file(survey_path), is_survey=True, default_floor=anchor_floor
        )
        self.readings_path = layout.survey_readings or self._choose_unused_path("survey-readings")
        self._readings_data = self._track_file(self.readings_path)

        plan_tables = tomllib.loads(self._text.removeprefix(BYTE_ORDER_MARK)).get("web", {}).get("plans", [])
        image_names = [str(table["image"]) for table in plan_tables]
        image_paths = [plan.image for plan in self.saved_config.web.plans]
        self.images = PlanImages(dict(zip(image_names, image_paths, strict=True)))
        self.original = self._build_draft(self.saved_config, image_names)

    @property
    def site_file_exists(self) -> bool:
        """The site file existed at loading, or has been saved since."""
        return self._expected_contents[self.site_path] is not None

    def read_aliases(self) -> dict[str, str]:
        """Return the listed id for each normalized alias, or nothing if the loaded files are not yet a valid site."""
        try:
            aliases = self.build_site(self.original).aliases
        except SiteError:
            return {}
        return {normalize_id(alias): listed_id for listed_id, names in aliases.items() for alias in names}

    def parse_sinks(self, draft: Draft) -> SiteFile:
        """Return the original configuration with the draft's sinks, however incomplete the rest of `draft` is."""
        text = edit_site_file(self._text, self.original, replace(self.original, sinks=draft.sinks), {})
        return parse_site_file(text.removeprefix(BYTE_ORDER_MARK), self.site_path)

    def build_site(self, draft: Draft, default_bounds: Bounds | None = None) -> Site:
        """Load `draft` as the daemon would load its saved files, or raise SiteError. No file of the site is written."""
        config = parse_site_file(self._render_site_file(draft).removeprefix(BYTE_ORDER_MARK), self.site_path)
        if not draft.anchors:
            raise SiteError("the site has no anchors; place at least three")
        with TemporaryDirectory() as directory:
            layout_changes: dict[str, object] = {"bounds": config.site.bounds or default_bounds}
            for key, (path, data) in zip(("anchors", "survey"), self._render_tables(draft).items(), strict=True):
                if data is not None and getattr(config.site, key):
                    layout_changes[key] = copy_path = Path(directory, key, path.name)
                    copy_path.parent.mkdir()
                    copy_path.write_bytes(data)
            config = config.model_copy(update={"site": config.site.model_copy(update=layout_changes)})
            try:
                return build_site(config, self.site_path)
            except SiteError as error:
                raise SiteError(re.sub(rf"{re.escape(directory)}/\w+/", "", str(error))) from None

    def save(self, draft: Draft, survey_readings: Sequence[Readings]) -> list[Path]:
        """Validate `draft`, write each file that changes atomically, and return their paths.

        The site file is written last, so that it never names a file that does not exist yet.
        """
        if set(draft.unscaled_images) & {plan.image for plan in draft.plans}:
            raise SiteError("a floor plan has no scale yet; set it, or remove the plan")
        site = self.build_site(draft)
        if draft.listen != self.original.listen:
            check_web_config(site.config.web.model_copy(update={"plans": []}))  # uploads are not on disk yet
        contents = self._render_tables(draft)
        contents[self.readings_path] = self._render_readings(survey_readings)
        contents[self.site_path] = self._render_site_file(draft).encode()
        for path, expected in self._expected_contents.items():
            if _read_if_exists(path) != expected:
                raise FileConflictError(f"{path} was changed by another program, so nothing was saved")

        changes = dict(self._list_new_images(draft))
        changes |= {path: data for path, data in contents.items() if data and data != self._expected_contents[path]}
        self.site_path.parent.mkdir(parents=True, exist_ok=True)
        for path, data in changes.items():
            write_atomically(path, data)
            if path in self._expected_contents:
                self._expected_contents[path] = data
        self.saved_config = read_site_file(self.site_path)
        return list(changes)

    def _track_file(self, path: Path) -> bytes | None:
        self._expected_contents[path] = _read_if_exists(path)
        return self._expected_contents[path]

    def _choose_unused_path(self, stem: str) -> Path:
        names = chain([f"{stem}.csv"], (f"{stem}-{number}.csv" for number in count(2)))
        return next(path for path in map(self.site_path.with_name, names) if not path.exists(follow_symlinks=False))

    def _build_draft(self, config: SiteFile, image_names: list[str]) -> Draft:
        """Convert the loaded configuration and tables to a draft, masking the broker's credentials."""
        broker_url = config.mqtt.url.get_secret_value() if config.mqtt else ""
        located = [*self._anchors.points, *self._survey.points, *config.zones, *config.web.plans]
        floors = {item.floor for item in located if item.floor is not None}  # type: ignore[attr-defined]
        return Draft(
            name=config.site.name,
            tag_height=config.site.tag_height,
            broker_url=re.sub(r"(?<=//).*@", MASKED_CREDENTIALS, broker_url),
            listen=config.web.listen,
            floors=tuple(sorted(floors or {0})),
            sinks=tuple(DraftSink(sink.url, sink.node, source=index) for index, sink in enumerate(config.sinks)),
            anchors=self._anchors.points,
            survey=self._survey.points,
            zones=tuple(
                DraftZone(zone.name, tuple(zone.polygon), zone.floor, source=index)
                for index, zone in enumerate(config.zones)
            ),
            tags=tuple(DraftTag(tag.id, tag.name, source=index) for index, tag in enumerate(config.tags)),
            plans=tuple(
                DraftPlan(image_names[index], plan.extent, plan.rotation, plan.floor, source=index)
                for index, plan in enumerate(config.web.plans)
            ),
        )

    def _render_site_file(self, draft: Draft) -> str:
        """Return the site file's text for `draft`, naming the survey tables if it needs them."""
        if draft.broker_url != self.original.broker_url and MASKED_CREDENTIALS in draft.broker_url:
            raise SiteError(f"mqtt.url: replace {MASKED_CREDENTIALS} by the credentials, or edit it in the site file")
        table_paths = {}
        if draft.survey and not self._survey_file and self._anchors.has_survey_rows:
            raise SiteError(f"{self._layout.anchors} has survey rows; move them to a table of their own to add more")
        if bool(draft.survey) != bool(self._survey_file):
            table_paths["survey"] = self._survey.path.name if draft.survey else ""
        if not self._layout.survey_readings and any(point.source is None for point in draft.survey):
            table_paths["survey_readings"] = self.readings_path.name
        return edit_site_file(self._text, self.original, draft, table_paths)

    def _render_tables(self, draft: Draft) -> dict[Path, bytes | None]:
        """Return the content of the anchors table and of the survey table, in that order."""
        floors = {point.floor for point in draft.anchors + draft.survey}
        return {
            table.path: table.render(points, needs_floors=floors != {table.default_floor})
            for table, points in ((self._anchors, draft.anchors), (self._survey, draft.survey))
        }

    def _render_readings(self, survey_readings: Sequence[Readings]) -> bytes | None:
        """Append `survey_readings` to those that the file held at loading."""
        batches = (dataclasses.replace(batch, threshold_dbm=None) for batch in survey_readings)  # one header for all
        text = "".join(format_readings_csv(batches)).encode()
        if not text or not self._readings_data:
            return text or self._readings_data
        if not self._readings_data.startswith(HEADER.encode()):
            raise SiteError(f"{self.readings_path}: cannot append to it, because its header is not {HEADER.strip()}")
        return self._readings_data.rstrip(b"\n") + b"\n" + text.removeprefix(HEADER.encode())

    def _list_new_images(self, draft: Draft) -> Iterable[tuple[Path, bytes]]:
        """Yield the path and content of each upload that `draft` uses and that is not on disk yet."""
        for plan in draft.plans:
            if data := self.images.uploads.get(plan.image):
                path = self.site_path.with_name(plan.image)
                existing = _read_if_exists(path)
                if existing is None:
                    yield path, data
                elif existing != data:
                    raise FileConflictError(f"{path} exists with other content, so nothing was saved")


def _read_if_exists(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
