"""Finds the readings of survey visits: in the table that `motefix setup` saved, and in the daemon's recordings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog

from motefix.config import EngineConfig, SurveyVisit
from motefix.daemon.recorder import list_recordings
from motefix.errors import MotefixError
from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from motefix.offline.batch import aggregate_readings
from motefix.site.sinks import Sink
from motefix_calibration.link_statistics import LinkStatistics

log = structlog.get_logger()


class SurveySources(NamedTuple):
    """Where past readings are stored."""

    sinks: Sequence[Sink]
    recordings_directory: Path
    readings_path: Path | None
    """`site.survey_readings`."""


def read_survey_links(config: EngineConfig, visits: Sequence[SurveyVisit], sources: SurveySources) -> LinkStatistics:
    """Return the stored links of the visited points. A source that cannot be read is skipped with a warning."""
    links = [LinkStatistics.empty()]
    try:
        if sources.readings_path:
            links.append(_read_visit_links(config, visits, [str(sources.readings_path)], ()))
    except (MotefixError, OSError) as error:
        log.warning("cannot read site.survey_readings", cause=str(error))
    found_points = set(np.maximum(links[-1].tx, links[-1].rx).tolist())
    remaining = [visit for visit in visits if visit.point_index not in found_points]
    try:
        if paths := _select_recordings(sources.recordings_directory, remaining):
            links.append(_read_visit_links(config, remaining, paths, sources.sinks))
    except (MotefixError, OSError) as error:
        log.warning("cannot search the recordings for the survey", cause=str(error))
    return LinkStatistics.concatenate(links)


def _read_visit_links(
    config: EngineConfig, visits: Sequence[SurveyVisit], paths: list[str], sinks: Sequence[Sink]
) -> LinkStatistics:
    """Aggregate the readings in `paths`, and return the links of the visited points."""
    links = aggregate_readings(config, read_inputs(InputRequest(paths), sinks), include_tags=False).reference_links
    return links[np.isin(np.maximum(links.tx, links.rx), [visit.point_index for visit in visits])]


def _select_recordings(directory: Path, visits: Sequence[SurveyVisit]) -> list[str]:
    """Return the files that overlap a visit. A file spans from its predecessor's modification time to its own."""
    paths, start = [], -math.inf
    for path in list_recordings(directory):
        end = path.stat().st_mtime
        if any(visit.start <= end and start <= visit.end for visit in visits):
            paths.append(str(path))
        start = end
    return paths
