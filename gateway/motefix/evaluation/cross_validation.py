"""Evaluation without ground truth, by k-fold cross-validation: held-out reference points are located as tags."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix.errors import InputError
from motefix.evaluation.run import EvaluationRun, ExampleTarget, SolverResults, run_solver, select_example_target
from motefix.events import Event
from motefix.offline.batch import AggregatedLinks, aggregate_readings
from motefix.solvers import SolverChoice, get_solver_name
from motefix.solvers.base import SolverConfig, TagMeasurements
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import compute_distances
from motefix_calibration.holdout import refit_on_points, select_points
from motefix_calibration.progress import iterate_with_progress

MAX_LEAVE_ONE_OUT_POINTS = 30
"""Each fold costs a calibration and every solver's construction, so by default a site with more points gets folds."""
MAX_TEN_FOLD_POINTS = 60
"""A site with more points gets five folds by default."""


def cross_validate_solvers(
    config: EngineConfig,
    events: Iterable[Event],
    solvers: Sequence[SolverChoice],
    *,
    fold_count: int | None = None,
    example_id: str | None = None,
) -> EvaluationRun:
    """Locate each reference point that has a link to an anchor, with a calibration fitted without its fold."""
    aggregated = aggregate_readings(config, events, include_tags=False)
    config = aggregated.config
    points, links = config.points, aggregated.reference_links
    targets = np.union1d(links.tx[links.rx < points.anchor_count], links.rx[links.tx < points.anchor_count])
    if not len(targets):
        raise InputError("no link joins two anchors or survey points, so none can be left out; give --truth")
    fold_count = min(fold_count or _choose_fold_count(len(targets)), len(targets))
    folds = assign_spatial_folds(points.xyz[targets], fold_count)
    ids = [points.ids[index] for index in targets]
    true_positions = np.column_stack([points.xyz[targets, :2], points.floor[targets]])
    example_index = select_example_target(ids, true_positions, example_id, config.id_resolver.resolve)

    calibration = fit_calibration(config, links)
    shares_audit = len(targets) > max(MAX_LEAVE_ONE_OUT_POINTS, fold_count)
    solver_names = list(map(get_solver_name, solvers))
    fixes = {name: np.empty((len(targets), 4)) for name in solver_names}
    seconds_per_fix = dict.fromkeys(solver_names, 0.0)
    for fold in iterate_with_progress(range(fold_count), "cross-validating", "fold"):
        rows = np.flatnonzero(folds == fold)
        solver_config, measurements = hold_out_points(
            config, aggregated, targets[rows], calibration if shares_audit else None
        )
        for name, solver in zip(solver_names, solvers, strict=True):
            results = run_solver(solver, solver_config, measurements, slice(None))
            fixes[name][rows] = results.fixes
            seconds_per_fix[name] += results.seconds_per_fix * len(rows) / len(targets)
        if fold == folds[example_index]:
            row = int(np.searchsorted(rows, example_index))
            height = float(measurements.heights_m[row])
            example = ExampleTarget(example_index, solver_config, measurements.rssi_dbm[row], height)

    unlinked_count = points.point_count - len(targets)
    return EvaluationRun(
        kind="left_out",
        method=_describe_method(targets, points.anchor_count, fold_count, shares_audit),
        ids=ids,
        t=np.full(len(ids), np.nan),
        true_positions=true_positions,
        results={name: SolverResults(fixes[name], seconds_per_fix[name]) for name in solver_names},
        notes=[f"Not scored: {unlinked_count:,} reference points with no link to an anchor."] if unlinked_count else [],
        example=example,
        calibration=calibration,
    )


def _choose_fold_count(target_count: int) -> int:
    if target_count <= MAX_LEAVE_ONE_OUT_POINTS:
        return target_count
    return 10 if target_count <= MAX_TEN_FOLD_POINTS else 5


def assign_spatial_folds(xyz: FloatArray, fold_count: int) -> IntArray:
    """Assign each point greedily to the farthest of the smallest folds, so that held-out points are far apart."""
    folds, fold_sizes = np.zeros(len(xyz), int), np.zeros(fold_count, int)
    distances_to_fold = np.full((fold_count, len(xyz)), np.inf)
    for index in range(len(xyz)):
        fold = np.where(fold_sizes == fold_sizes.min(), distances_to_fold[:, index], -1).argmax()
        folds[index] = fold
        fold_sizes[fold] += 1
        distances_to_fold[fold] = np.minimum(distances_to_fold[fold], compute_distances(xyz[index, None], xyz)[0])
    return folds


def hold_out_points(
    config: EngineConfig, aggregated: AggregatedLinks, held_out: IntArray, audited: Calibration | None = None
) -> tuple[SolverConfig, TagMeasurements]:
    """Fit a calibration without the points `held_out`, and convert their links to the other anchors to tag links.

    With `audited`, the calibration of all points, its audit is reused and not repeated.
    """
    points, area = config.points, config.area
    kept = np.setdiff1d(np.arange(points.point_count), held_out)
    kept_points = select_points(points, kept)
    anchor_count = kept_points.anchor_count

    new_indices = np.argsort(np.concatenate([kept, held_out]))
    links = aggregated.reference_links
    links = replace(links, tx=new_indices[links.tx], rx=new_indices[links.rx])
    low_index, high_index = np.minimum(links.tx, links.rx), np.maximum(links.tx, links.rx)
    if audited:
        calibration = refit_on_points(audited, kept, area, config.best_anchors)
    else:
        calibration = fit_calibration(replace(config, points=kept_points), links[high_index < len(kept)])

    # In tag links, the tags' indices follow the anchors' directly.
    tag_links, survey_count = links[(low_index < anchor_count) & (high_index >= len(kept))], len(kept) - anchor_count
    tx, rx = (ends - survey_count * (ends >= anchor_count) for ends in (tag_links.tx, tag_links.rx))

    # As with tags, a solver is given the typical height, and not that of each point.
    heights_above_floor = points.xyz[:, 2] - np.interp(points.floor, area.floors, area.elevations)
    anchor_height = np.median(heights_above_floor[: points.anchor_count])
    heights = np.where(held_out < points.anchor_count, anchor_height, area.tag_height)
    lowest_height, *other_heights = sorted(set(heights.tolist()))
    solver_config = replace(
        build_solver_config(config, calibration),
        area=replace(area, tag_height=lowest_height),
        tag_heights_m=tuple(other_heights),
    )
    live_anchors = aggregated.measurements.live_anchors[kept[:anchor_count]]
    return solver_config, TagMeasurements(replace(tag_links, tx=tx, rx=rx), live_anchors, heights)


def _describe_method(targets: IntArray, anchor_count: int, fold_count: int, shares_audit: bool) -> str:
    """Return the sentence that says which points were held out, and how."""
    target_anchor_count = int(np.count_nonzero(targets < anchor_count))
    counts = {"anchors": target_anchor_count, "survey points": len(targets) - target_anchor_count}
    subjects = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    grouping = "one at a time" if fold_count == len(targets) else f"in {fold_count} folds"
    method = f"{subjects} left out {grouping}, each located by a calibration that has none of its links."
    return f"{method} The anchors' faults and the radius scale are the whole site's." if shares_audit else method
