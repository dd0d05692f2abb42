"""The editor's state, which all its clients share, and the background tasks that keep it up to date."""

import asyncio
import dataclasses
import re
import time
from pathlib import Path

import msgspec
import structlog

from motefix.errors import InputError, MotefixError
from motefix.ids import normalize_id
from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from motefix.readings import Readings
from motefix.setup.analysis import MIN_PLACED_ANCHORS, LayoutAnalysis, analyze_layout, compute_search_bounds
from motefix.setup.draft import Draft, DraftChange
from motefix.setup.history import DraftHistory
from motefix.setup.reading_window import ReadingWindow
from motefix.setup.site_files import SiteFiles
from motefix.setup.sources import ReadingSource
from motefix.setup.survey import VisitRecorder, VisitRequest

READ_INTERVAL_S = 0.1
ANALYSIS_INTERVAL_S = 5.0
"""How often the analysis is repeated for new readings while the draft is unchanged."""
MAX_ANALYSIS_DUTY_CYCLE = 0.2
"""Repeats of the analysis take at most this fraction of the time, so that a daemon on the same Pi keeps up."""
VIEW_TIMEOUT_S = 10.0
"""A floor is analysed for this long after a client last asked for it."""
LATE_READINGS_S = 1.0
"""A visit is closed this long after its end, plus one tick interval if the readings come through the daemon."""

# Other pyserial URLs are not accepted from a client: `spy://`, for one, writes to a file.
_SINK_URL = re.compile(r"/[^?\0]*|(sf|socket|rfc2217)://[\w.:\[\]-]+/?|(sf|network)@[\w.:\[\]-]+")

log = structlog.get_logger()


class SetupSession:
    """Every method runs in the event loop's thread. Only the analysis runs in another, on immutable inputs."""

    def __init__(self, site_path: Path, source: ReadingSource) -> None:
        self.source = source
        self.window = ReadingWindow()
        self.analysis = LayoutAnalysis()
        self.analysis_version = 0
        self.saved_draft: Draft | None = None
        self.visit: VisitRecorder | None = None
        self.visit_problem: str | None = None
        self._visit_batches: dict[float | None, list[Readings]] = {}
        """The readings of the visits measured since loading, by start time."""
        self._view_times: dict[int, float] = {}
        self._load_files(site_path, revision=0)

    @property
    def draft(self) -> Draft:
        """The current draft."""
        return self.history.draft

    def reload_files(self) -> None:
        """Discard the draft and its history, and read the files again."""
        self._load_files(self.files.site_path, self.history.revision)

    def apply_change(self, change: DraftChange) -> None:
        """Replace sections of the draft, as one undoable step, unless they have changed since the client read them."""
        current_sections = msgspec.to_builtins(self.draft)
        try:
            draft = msgspec.convert(current_sections | change.sections, Draft)
            expected_draft = msgspec.convert(current_sections | change.previous_sections, Draft)
        except msgspec.ValidationError as error:
            raise InputError(f"invalid change: {error}") from None
        if expected_draft != self.draft:
            names = " and ".join(change.previous_sections)
            raise InputError(f"the {names} changed meanwhile, so your last edit was not applied; repeat it")
        original_urls = {sink.url for sink in self.files.original.sinks}
        for sink in draft.sinks:
            if sink.url not in original_urls and not _SINK_URL.fullmatch(sink.url):
                raise InputError(f"{sink.url!r} is not a device path, sf://host:port or socket://host:port")
        for plan in draft.plans:
            if plan.image not in self.files.images:
                raise InputError(f"the image {plan.image!r} has not been uploaded")
        if draft.sinks != self.draft.sinks:
            self.files.parse_sinks(draft)
        self.history.push(draft)

    def save(self) -> list[Path]:
        """Write the draft with the readings of its survey visits, and return the paths that changed."""
        batches = [*self._visit_batches.get(point.start, ()) for point in self.draft.survey]
        paths = self.files.save(self.draft, batches)
        self.saved_draft = self.draft
        return paths

    def start_visit(self, request: VisitRequest) -> None:
        """Start measuring a survey point. It is added to the draft when its time is up, if it has readings."""
        if self.visit:
            raise InputError("a survey point is being measured already")
        if normalize_id(request.tag_id) in {normalize_id(anchor.id) for anchor in self.draft.anchors}:
            raise InputError(f"{request.tag_id!r} is an anchor; survey with a tag")
        self.visit, self.visit_problem = VisitRecorder(request, time.time()), None

    def mark_floor_viewed(self, floor: int) -> None:
        """Include `floor` in the analysis for the next VIEW_TIMEOUT_S seconds."""
        if floor in self.draft.floors:
            self._view_times[floor] = time.monotonic()

    def list_anchor_candidates(self) -> set[str]:
        """Return the normalized ids of the receivers that are neither placed nor known to be tags."""
        draft = self.draft
        assigned = {normalize_id(entry.id) for entry in (*draft.anchors, *draft.survey)}
        assigned |= {normalize_id(tag.id) for tag in draft.tags} | self.source.tag_addresses
        return {key for key, node in self.window.nodes.items() if node.is_receiver} - assigned

    async def receive_readings(self) -> None:
        """Feed the window and the current visit from the reading source, until cancelled."""
        parsed_sinks, sink_config = None, self.files.saved_config
        while True:
            if self.draft.sinks != parsed_sinks:
                parsed_sinks, sink_config = self.draft.sinks, self.files.parse_sinks(self.draft)
            saved_config = self.files.saved_config if self.files.site_file_exists else None
            readings = await self.source.poll(saved_config, sink_config)
            listed_ids = [self._ids_by_alias.get(normalize_id(node_id), node_id) for node_id in readings.ids]
            readings = dataclasses.replace(readings, ids=listed_ids)
            self.window.add_readings(readings, time.time())
            if self.visit:
                self.visit.add_readings(readings)
                self._finish_visit_if_due(self.visit)
            await asyncio.sleep(READ_INTERVAL_S)

    async def update_analysis(self) -> None:
        """Analyse the layout after each change and periodically, while a client is connected, until cancelled."""
        analysed_inputs, next_repeat_time = None, 0.0
        while True:
            await asyncio.sleep(READ_INTERVAL_S)
            start_time = time.monotonic()
            floors = {floor for floor, viewed in self._view_times.items() if start_time - viewed < VIEW_TIMEOUT_S}
            candidates = self.list_anchor_candidates()
            inputs = self.history.revision, floors, candidates
            if not floors or (inputs == analysed_inputs and start_time < next_repeat_time):
                continue
            batches = self.window.list_batches()
            first_time = min((batch.t.min() for batch in batches[:1]), default=float("inf"))
            survey_batches = [*self._stored_batches, *[*visit for visit in self._visit_batches.values()]]
            batches = [batch[batch.t < first_time] for batch in survey_batches] + batches
            self.analysis = await asyncio.to_thread(_analyze_draft, self.files, self.draft, batches, candidates, floors)
            self.analysis_version += 1
            duration_s = time.monotonic() - start_time
            analysed_inputs = inputs
            next_repeat_time = start_time + max(ANALYSIS_INTERVAL_S, duration_s / MAX_ANALYSIS_DUTY_CYCLE)

    def _load_files(self, site_path: Path, revision: int) -> None:
        """Start a new draft from the files, numbered after `revision`. If they are invalid, nothing changes."""
        files = SiteFiles(site_path)
        events = read_inputs(InputRequest([str(files.readings_path)])) if files.readings_path.exists() else ()
        self._stored_batches = [event for event in events if isinstance(event, Readings)]
        self.files = files
        self._ids_by_alias = files.read_aliases()
        self.history = DraftHistory(files.original, revision)
        self.saved_draft = files.original if files.site_file_exists else None
        self.visit = self.visit_problem = None
        self._visit_batches.clear()

    def _finish_visit_if_due(self, visit: VisitRecorder) -> None:
        """Once late readings have arrived, add the visit's point to the draft, or report that no anchor received it."""
        tick_interval_s = self.files.saved_config.locate.interval if self.source.is_daemon_running else 0
        if time.time() < visit.end + LATE_READINGS_S + tick_interval_s:
            return
        self.visit = None
        if visit.counts_by_node.keys() & {normalize_id(anchor.id) for anchor in self.draft.anchors}:
            self._visit_batches[visit.start] = visit.batches
            self.history.push(msgspec.structs.replace(self.draft, survey=(*self.draft.survey, visit.point)))
        else:
            self.visit_problem = f"No placed anchor received tag {visit.point.id}, so the point was not added."


def _analyze_draft(
    files: SiteFiles, draft: Draft, batches: list[Readings], candidates: set[str], floors: set[int]
) -> LayoutAnalysis:
    """Run the analysis, turning a failure into its `problem`, since the editor must remain usable without it."""
    if len(draft.anchors) < MIN_PLACED_ANCHORS:
        return LayoutAnalysis()
    try:
        site = files.build_site(draft, compute_search_bounds(draft, bool(candidates)))
        return analyze_layout(site, list(filter(len, batches)), candidates, floors)
    except MotefixError as error:
        return LayoutAnalysis(problem=str(error))
    except Exception as error:
        log.warning("the layout analysis failed", error=repr(error))
        return LayoutAnalysis(problem=f"the layout analysis failed: {error!r}")
