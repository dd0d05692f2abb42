"""Fitting a calibration to a site, and matching a stored one against the site's current reference points."""

from dataclasses import replace

import numpy as np

import motefix_calibration.calibration
from motefix.calibration_state import CalibrationState
from motefix.config import EngineConfig
from motefix.engine.observations import Observations, find_point_indices, match_observations, register_points
from motefix.ids import normalize_address
from motefix_calibration.arrays import BoolArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.position_edits import Positions, find_displaced_nodes
from motefix_calibration.self_calibration.samples import TagSamples

POSITION_TOLERANCE_M = 0.01
"""Coordinates that differ by less are equal."""
MEAN_ERROR_PER_RADIUS95 = 0.512
"""The mean of a Rayleigh distribution over its 95% quantile."""


def fit_calibration(config: EngineConfig, links: LinkStatistics, cross_validate: bool = True) -> Calibration:
    """Fit all models to `links` between `config.points`, excluding the links of ignored anchors."""
    is_used = ~_find_listed_points(config, config.ignore_anchors)
    vouched_anchors = frozenset(np.flatnonzero(_find_listed_points(config, config.vouched_anchors)).tolist())
    training_links = links[is_used[links.tx] & is_used[links.rx]]
    calibration = motefix_calibration.calibration.fit_calibration(
        config.points, training_links, config.area, config.best_anchors, vouched_anchors, cross_validate
    )
    return _add_anchor_error(calibration, config.anchor_radii_m)


def _add_anchor_error(calibration: Calibration, anchor_radii_m: tuple[float, ...]) -> Calibration:
    """Add the mean error of estimated anchor positions to the expected error, in quadrature.

    Cross-validation cannot detect it: a position that was estimated from an anchor's links agrees with those links.
    """
    accuracy = calibration.accuracy
    if not anchor_radii_m or accuracy.expected_error_m is None:
        return calibration
    errors_m = np.hypot(accuracy.expected_errors_m, MEAN_ERROR_PER_RADIUS95 * np.mean(anchor_radii_m))
    accuracy = replace(accuracy, expected_errors_m=errors_m, expected_error_m=float(errors_m.mean()))
    return replace(calibration, accuracy=accuracy)


def _find_listed_points(config: EngineConfig, ids: tuple[str, ...]) -> BoolArray:
    """Mark the reference points that have one of `ids` as their id or alias."""
    resolve_id = config.id_resolver.resolve
    keys = set(map(resolve_id, ids))
    return np.array([resolve_id(point_id) in keys for point_id in config.points.ids])


def attach_links(config: EngineConfig, calibration: Calibration, links: LinkStatistics) -> CalibrationState:
    """Return the state to store for a `calibration` that was fitted to `links`.

    It keeps the links of ignored anchors, so that they are available when those anchors are used again.
    """
    if config.ignore_anchors:
        return CalibrationState(calibration, links.aggregate())
    return CalibrationState.from_calibration(calibration)


def has_same_anchors(config: EngineConfig, calibration: Calibration) -> bool:
    """Return whether `calibration` has the anchors of `config`, in the same order and at the same positions."""
    return _are_points_equal(calibration.reference_points, config.points, slice(config.points.anchor_count))


def has_same_points(config: EngineConfig, calibration: Calibration) -> bool:
    """Return whether `calibration` has both the anchors and the survey points of `config`."""
    return _are_points_equal(calibration.reference_points, config.points, slice(None))


def is_adaptable(fixed: Calibration) -> bool:
    """Return whether a fixed calibration is adapted to the tags. One without reference links already rests on tags."""
    return fixed.is_site_specific


def is_adaptation_of(fixed: Calibration, calibration: Calibration) -> bool:
    """Return whether `calibration` has the points and the reference links of `fixed`, so that only tags changed it."""
    links, fixed_links = calibration.training_links, fixed.training_links
    return (
        _are_points_equal(calibration.reference_points, fixed.reference_points, slice(None))
        and len(links) == len(fixed_links) > 0
        and np.allclose([links.rssi_dbm, links.count], [fixed_links.rssi_dbm, fixed_links.count])
    )


def remap_links(config: EngineConfig, state: CalibrationState) -> LinkStatistics:
    """Re-index the links of `state` to `config.points`, omitting those of points that were removed or have moved."""
    return match_observations(config, Observations(state.calibration.reference_points, state.links)).links


def remap_tag_samples(config: EngineConfig, state: CalibrationState) -> TagSamples:
    """Re-index the tag samples of `state` to the anchors of `config`, less those that are displaced or ignored."""
    anchor_count, old = config.points.anchor_count, state.calibration.reference_points
    if state.tag_samples is None:
        return TagSamples.empty(anchor_count)
    new_index = _match_points(config, old)[: old.anchor_count]
    old_index = np.full(config.points.point_count, -1)
    old_index[new_index[new_index >= 0]] = np.flatnonzero(new_index >= 0)
    old_index[_find_listed_points(config, config.ignore_anchors)] = -1
    return state.tag_samples.reindex_anchors(old_index[:anchor_count])


def _match_points(config: EngineConfig, old: ReferencePoints) -> IntArray:
    """Return the index in `config.points` of each of the `old` points, or -1 if it was removed or displaced."""
    new_index = find_point_indices(config, old.ids)
    is_displaced = find_displaced_nodes(register_points(config, old), Positions(config.points.xyz, config.points.floor))
    return np.where(is_displaced[new_index], -1, new_index)


def reindex_links(links: LinkStatistics, new_index: IntArray) -> LinkStatistics:
    """Map both ends of each link through `new_index`, dropping links with an end that maps to -1."""
    links = replace(links, tx=new_index[links.tx], rx=new_index[links.rx])
    return links[(links.tx >= 0) & (links.rx >= 0)]


def find_unobserved_points(points: ReferencePoints, links: LinkStatistics) -> list[int]:
    """Return the indices of the survey points that occur in no link."""
    is_observed = np.zeros(points.point_count, bool)
    is_observed[links.tx] = is_observed[links.rx] = True
    return [index for index in range(points.anchor_count, points.point_count) if not is_observed[index]]


def describe_survey_problem(calibration: Calibration, points: ReferencePoints, links: LinkStatistics) -> str | None:
    """Return the survey fault of `calibration`, or else a warning if some survey points occur in none of `links`."""
    unobserved = find_unobserved_points(points, links)
    if calibration.survey_fault or not unobserved:
        return calibration.survey_fault or None
    example_id = points.ids[unobserved[0]]
    return f"no reading of {len(unobserved)} survey points, such as {example_id}: check their ids and times"


def _are_points_equal(old: ReferencePoints, new: ReferencePoints, rows: slice) -> bool:
    return (
        old.anchor_count == new.anchor_count
        and list(map(normalize_address, old.ids[rows])) == list(map(normalize_address, new.ids[rows]))
        and np.allclose(old.xyz[rows], new.xyz[rows], rtol=0, atol=POSITION_TOLERANCE_M)
        and np.array_equal(old.floor[rows], new.floor[rows])
    )
