"""Link statistics by node id, and which of them apply after the site's tables or sinks were edited.

No edit deletes observations. Links that do not apply to the present site are archived with the coordinates under which
they were measured, and return when the tables match them again.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from motefix.config import EngineConfig
from motefix_calibration.arrays import BoolArray, IntArray
from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.position_edits import (
    PARAMETERS,
    Positions,
    compute_residual_variance,
    detect_moves,
    find_displaced_nodes,
    register_positions,
)

ARCHIVE_PRIOR_LOG_ODDS = 3.0
"""Archived links were once found to predate a move, so only clear evidence applies them to another position."""
MAX_ARCHIVE_SIZE = 1_000
"""Edits whose links are kept. It bounds the time of a start."""
MAX_FORMER_POSITIONS = 8

type FormerPositions = Mapping[str, Sequence[tuple[float, float, int]]]
"""By id, the x, y and floor that a point had before each edit that was taken as a correction.

A return to one of them keeps the links without a test. Otherwise a typing error that happens to fit the links would win
the test again when it is undone.
"""


@dataclass(frozen=True)
class Observations:
    """Links, with the ids and coordinates that the site stated while they were measured."""

    points: ReferencePoints
    links: LinkStatistics
    sink_nodes: Mapping[str, str] = frozendict()
    """The `node` of each sink that has one, by the sink's address."""
    former_positions: FormerPositions = frozendict()


@dataclass(frozen=True)
class ObservationMatch:
    links: LinkStatistics
    """The links that apply, indexed as the site's points."""
    archive: list[Observations]
    """All other links, oldest first."""
    moved_ids: list[str]
    """The points whose latest links were measured elsewhere than the tables now say."""
    is_changed: bool
    """`links` differs from the latest observations by more than its indices."""
    former_positions: FormerPositions


def match_observations(
    config: EngineConfig,
    latest: Observations,
    archive: Sequence[Observations] = (),
    sink_nodes: Mapping[str, str] = frozendict(),
) -> ObservationMatch:
    """Partition the `latest` and the archived observations into the links that apply to the site and the rest."""
    corrected = _correct_sink_nodes(config, latest, sink_nodes)
    links, remainder, is_moved = _split_observations(config, corrected, LinkStatistics.empty(), 0.0)
    parts, remainders = [links], []
    for archived in archive:
        restored, still_archived, _ = _split_observations(
            config, _correct_sink_nodes(config, archived, sink_nodes), links, ARCHIVE_PRIOR_LOG_ODDS
        )
        parts.append(restored)
        remainders.append(still_archived)
    is_restored = any(map(len, parts[1:]))
    return ObservationMatch(
        links=LinkStatistics.concatenate(parts).aggregate() if is_restored else links,
        archive=[each for each in (*remainders, remainder) if len(each.links)][-MAX_ARCHIVE_SIZE:],
        moved_ids=[config.points.ids[index] for index in np.flatnonzero(is_moved)],
        is_changed=is_restored or corrected is not latest or len(remainder.links) > 0,
        former_positions=_update_former_positions(config, latest, is_moved),
    )


def find_point_indices(config: EngineConfig, ids: Sequence[str]) -> IntArray:
    """Return the index in `config.points` of each id, by id or alias; -1 where the site does not list it."""
    resolve_id = config.id_resolver.resolve
    index_by_key = {resolve_id(point_id): index for index, point_id in enumerate(config.points.ids)}
    return np.array([index_by_key.get(resolve_id(point_id), -1) for point_id in ids], int)


def register_points(config: EngineConfig, points: ReferencePoints) -> Positions:
    """Return where earlier tables, `points`, had each of the site's points, in the site's present frame.

    A point that they lack, and a timed survey visit, which cannot have moved, get their present position.
    """
    present, new_index = config.points, find_point_indices(config, points.ids)
    is_kept = new_index >= 0
    rows = new_index[is_kept]
    registered = register_positions(
        Positions(points.xyz[is_kept], points.floor[is_kept]), Positions(present.xyz[rows], present.floor[rows])
    )
    xyz, floor = present.xyz.copy(), present.floor.copy()
    xyz[rows], floor[rows] = registered
    visit_rows = [visit.point_index for visit in config.visits]
    xyz[visit_rows], floor[visit_rows] = present.xyz[visit_rows], present.floor[visit_rows]
    return Positions(xyz, floor)


def _split_observations(
    config: EngineConfig, observations: Observations, context: LinkStatistics, prior_log_odds: float
) -> tuple[LinkStatistics, Observations, BoolArray]:
    """Return the links that apply, the observations that do not, and which of the site's points have moved.

    Links between anchors and survey links are tested separately: after a move, the former are soon measured again
    while the survey stays as it was. `context` holds links known to apply, which only steady the path-loss fit.
    """
    new_index = find_point_indices(config, observations.points.ids)
    links = replace(observations.links, tx=new_index[observations.links.tx], rx=new_index[observations.links.rx])
    applies = (links.tx >= 0) & (links.rx >= 0) & (links.tx != links.rx)
    old, new = register_points(config, observations.points), Positions(config.points.xyz, config.points.floor)
    for index in _find_undone_edits(config, observations.former_positions):
        old.xyz[index], old.floor[index] = new.xyz[index], new.floor[index]
    is_displaced = find_displaced_nodes(old, new)
    has_moved = np.zeros_like(is_displaced)
    if is_displaced.any():
        context = context[~(is_displaced[context.tx] | is_displaced[context.rx])]
        is_survey_link = np.maximum(links.tx, links.rx) >= config.points.anchor_count
        for rows in (np.flatnonzero(applies & is_survey_link), np.flatnonzero(applies & ~is_survey_link)):
            is_moved = detect_moves(LinkStatistics.concatenate([links[rows], context]), old, new, prior_log_odds)
            applies[rows] = ~(is_moved[links.tx[rows]] | is_moved[links.rx[rows]])
            has_moved |= is_moved
    return links[applies], replace(observations, links=observations.links[~applies]), has_moved


def _find_undone_edits(config: EngineConfig, former_positions: FormerPositions) -> list[int]:
    """Return the indices of the site's points that are at one of their `former_positions`."""
    points, indices = config.points, find_point_indices(config, list(former_positions)).tolist()
    return [
        index
        for index, positions in zip(indices, former_positions.values(), strict=True)
        if index >= 0
        and any(
            floor == points.floor[index] and math.dist((x, y), points.xyz[index, :2]) <= PARAMETERS.max_correction_m
            for x, y, floor in positions
        )
    ]


def _update_former_positions(config: EngineConfig, latest: Observations, is_moved: BoolArray) -> FormerPositions:
    """Add the old position of each point whose edit is a correction, and forget those of a point that has moved."""
    points, old = config.points, register_points(config, latest.points)
    former_positions = dict(latest.former_positions)
    for index in np.flatnonzero(find_displaced_nodes(old, Positions(points.xyz, points.floor))).tolist():
        earlier = former_positions.pop(points.ids[index], ())
        if not is_moved[index]:
            position = float(old.xyz[index, 0]), float(old.xyz[index, 1]), int(old.floor[index])
            former_positions[points.ids[index]] = [*earlier, position][-MAX_FORMER_POSITIONS:]
    return former_positions


def _correct_sink_nodes(
    config: EngineConfig, observations: Observations, sink_nodes: Mapping[str, str]
) -> Observations:
    """Attribute the links of each sink whose `node` was edited to its new node, if that fits the readings better.

    Otherwise the edit records that the motes changed ports, and the links are returned as they are.
    """
    resolve_id, points, links = config.id_resolver.resolve, observations.points, observations.links
    index_by_key = {resolve_id(point_id): index for index, point_id in enumerate(points.ids)}
    receivers = np.arange(points.point_count)
    for address, old_node in observations.sink_nodes.items():
        old_key, new_key = resolve_id(old_node), resolve_id(sink_nodes.get(address, old_node))
        if old_key in index_by_key and new_key in index_by_key:
            receivers[index_by_key[old_key]] = index_by_key[new_key]
    relabelled = replace(links, rx=receivers[links.rx])
    if np.array_equal(relabelled.rx, links.rx):
        return observations
    relabelled, positions = relabelled[relabelled.tx != relabelled.rx], Positions(points.xyz, points.floor)
    if len(relabelled) and compute_residual_variance(relabelled, positions) < compute_residual_variance(
        links, positions
    ):
        return replace(observations, links=relabelled.aggregate(), sink_nodes=sink_nodes)
    return observations
