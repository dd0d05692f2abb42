"""Where the anchors stood while a recording was made, if the site's tables have been edited since.

A recording states the coordinates of its time. Where they differ from the site's, its readings decide whether the edit
corrected a wrong coordinate, which then applies to the past too, or recorded a move, which does not.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from motefix.calibration_state import CalibrationState
from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.engine.calibration_manager import adapt_fixed_calibration
from motefix.engine.fitting import fit_calibration, reindex_links
from motefix.engine.observations import find_point_indices, register_points
from motefix.engine.registry import NodeRegistry, TagIndex
from motefix.events import CalibrationChanged, DaemonStarted, Event
from motefix.ids import format_ids
from motefix.logs import get_logger
from motefix.readings import Readings
from motefix.solvers import DEFAULT_SOLVER
from motefix.solvers.base import TagMeasurements
from motefix_calibration.arrays import BoolArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.position_edits import Positions, detect_moves, find_displaced_nodes

LOOKAHEAD_READING_COUNT = 300_000
"""The start of a run that is buffered and tested."""
TAG_WINDOW_S = 5.0
"""Without reference links, a tag's readings within this time count as taken at one position."""
MAX_TAG_SAMPLES = 200

log = get_logger()


@dataclass(frozen=True)
class PositionsChanged:
    """`config` has the anchors where they stood during the run that the next event starts."""

    config: EngineConfig


def resolve_recorded_positions(config: EngineConfig, events: Iterable[Event]) -> Iterator[Event | PositionsChanged]:
    """Yield `events`, and a PositionsChanged before each recorded run, with `config` itself if nothing has moved."""
    source, has_run = iter(events), False
    pending = next(source, None)
    while pending is not None:
        event, pending = pending, None
        lookahead: list[Event] = []
        if isinstance(event, DaemonStarted) or (isinstance(event, CalibrationChanged) and not has_run):
            has_run, run_config = True, config
            old = register_points(config, event.state.calibration.reference_points) if event.state else None
            if old and find_displaced_nodes(old, Positions(config.points.xyz, config.points.floor)).any():
                lookahead, pending = _read_ahead(source)
                run_config = _restore_moved_points(config, old, [event, *lookahead])
            yield PositionsChanged(run_config)
        yield from chain([event], lookahead)
        if pending is None:
            pending = next(source, None)


def adapt_to_recorded_positions(calibration: Calibration | None, config: EngineConfig) -> Calibration | None:
    """Return a fixed `calibration` for the `config` of a PositionsChanged, refitted if an anchor stood elsewhere."""
    return calibration and (
        adapt_fixed_calibration(config, CalibrationState.from_calibration(calibration)) or calibration
    )


def _read_ahead(source: Iterator[Event]) -> tuple[list[Event], DaemonStarted | None]:
    """Return the next events of the current run, and the start of the following run if that comes first."""
    events: list[Event] = []
    reading_count = 0
    for event in source:
        if isinstance(event, DaemonStarted):
            return events, event
        events.append(event)
        reading_count += len(event) if isinstance(event, Readings) else LOOKAHEAD_READING_COUNT // 10_000
        if reading_count >= LOOKAHEAD_READING_COUNT:
            break
    return events, None


def _restore_moved_points(config: EngineConfig, old: Positions, events: Sequence[Event]) -> EngineConfig:
    """Return `config` with each point that has moved since `events` at its `old` position.

    The evidence for a point is the first of these that includes it: the reference links in the readings, those of the
    recorded calibration, and the tags' links.
    """
    points = config.points
    new = Positions(points.xyz, points.floor)
    readings = Readings.concatenate([Readings.empty(), *(event for event in events if isinstance(event, Readings))])
    states = [event.state for event in events if isinstance(event, DaemonStarted | CalibrationChanged) and event.state]
    is_undecided = find_displaced_nodes(old, new)
    is_moved = np.zeros_like(is_undecided)
    for links in (NodeRegistry(config).classify(readings).reference_links, _reindex_state(config, states[-1])):
        is_moved |= is_undecided & detect_moves(links, old, new)
        is_undecided[links.tx] = is_undecided[links.rx] = False
    if is_undecided[: points.anchor_count].any():
        is_moved |= is_undecided & _detect_moves_from_tags(config, old, readings)
    if not is_moved.any():
        return config
    log.warning(
        "the readings show that these have moved since the recording, so their recorded positions are used",
        ids=format_ids(points.ids[index] for index in np.flatnonzero(is_moved)),
    )
    xyz, floor = np.where(is_moved[:, None], old.xyz, new.xyz), np.where(is_moved, old.floor, new.floor)
    return replace(config, points=replace(points, xyz=xyz, floor=floor))


def _reindex_state(config: EngineConfig, state: CalibrationState) -> LinkStatistics:
    return reindex_links(state.links, find_point_indices(config, state.calibration.reference_points.ids))


def _detect_moves_from_tags(config: EngineConfig, old: Positions, readings: Readings) -> BoolArray:
    """Locate the tags from the anchors whose rows are unchanged, and test the others against those positions."""
    points, anchor_count = config.points, config.points.anchor_count
    links, sample_count = _sample_tag_links(config, readings)
    is_displaced = find_displaced_nodes(old, Positions(points.xyz, points.floor))
    is_usable = np.concatenate([~is_displaced[:anchor_count], np.ones(sample_count, bool)])
    usable_links = links[is_usable[links.tx] & is_usable[links.rx]]
    is_moved = np.zeros(points.point_count, bool)
    if not len(usable_links):
        return is_moved
    live_anchors = np.bincount(usable_links.rx, minlength=anchor_count)[:anchor_count] > 0
    config = replace(config, solver=DEFAULT_SOLVER)
    solver = build_calibrated_solver(config, fit_calibration(config, LinkStatistics.empty())).solver
    estimates = solver.locate(
        TagMeasurements(usable_links, live_anchors, np.full(sample_count, config.area.tag_height))
    )
    is_located = np.concatenate([np.ones(anchor_count, bool), estimates.located])
    floor_index = np.searchsorted(config.area.floors, estimates.floor).clip(max=len(config.area.floors) - 1)
    heights_m = np.array(config.area.elevations)[floor_index] + config.area.tag_height
    tag_xyz = np.column_stack([np.nan_to_num(estimates.xy), heights_m])
    old_nodes, new_nodes = (
        Positions(
            np.concatenate([xyz[:anchor_count], tag_xyz]), np.concatenate([floor[:anchor_count], estimates.floor])
        )
        for xyz, floor in (old, (points.xyz, points.floor))
    )
    located_links = links[is_located[links.tx] & is_located[links.rx]]
    is_moved[:anchor_count] = detect_moves(located_links, old_nodes, new_nodes)[:anchor_count]
    return is_moved


def _sample_tag_links(config: EngineConfig, readings: Readings) -> tuple[LinkStatistics, int]:
    """Return the anchors' links to tags, with each tag in each time window as one node, and the number of those."""
    registry, anchor_count = NodeRegistry(config), config.points.anchor_count
    windows = readings.t // TAG_WINDOW_S
    distinct_windows = np.unique(windows)
    parts, sample_count = [LinkStatistics.empty()], 0
    for window in np.random.default_rng(0).permutation(distinct_windows):
        tags = TagIndex()
        links = registry.classify(readings[windows == window], tags).tag_links
        links = links[np.minimum(links.tx, links.rx) < anchor_count]
        new_index = np.concatenate([np.arange(anchor_count), anchor_count + sample_count + np.arange(len(tags))])
        parts.append(reindex_links(links, new_index).aggregate())
        sample_count += len(tags)
        if sample_count >= MAX_TAG_SAMPLES:
            break
    return LinkStatistics.concatenate(parts), sample_count
