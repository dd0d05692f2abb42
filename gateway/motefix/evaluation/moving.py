"""Evaluation on moving tags, which are tracked as by `motefix replay`."""

import hashlib
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import astuple, replace
from typing import NamedTuple

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.fitting import fit_calibration
from motefix.engine.results import TickResult
from motefix.errors import InputError
from motefix.evaluation.ground_truth import GroundTruth
from motefix.evaluation.run import EvaluationRun, ExampleTarget, SolverResults, select_example_target
from motefix.events import Event
from motefix.messages import Fix
from motefix.offline.batch import aggregate_readings
from motefix.offline.replay import Replay
from motefix.offline.smoothing import SmoothedReplay
from motefix.readings import Readings
from motefix.solvers import SolverChoice, get_solver_name
from motefix.storage.spool import Spool
from motefix_calibration.arrays import FloatArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.progress import iterate_with_progress

MAX_CACHED_CALIBRATIONS = 16
SMOOTHED_SUFFIX = "-smoothed"
EXAMPLE_TICK_COUNT = 3
"""The example's cost surfaces use the readings of this many ticks."""

type FixesByTag = dict[str, FloatArray]
"""By normalized id, arrays of shape (fix_count, 5): t, x, y, floor and radius95."""


class _Targets(NamedTuple):
    """The fixes to score, grouped by tag."""

    ids: list[str]
    times_by_key: dict[str, FloatArray]
    true_positions: FloatArray
    notes: list[str]


class _CalibrationCache:
    """Memoizes refits by their links, which are the same in every solver's replay."""

    def __init__(self) -> None:
        self._calibrations: dict[tuple[bytes, bool], Calibration] = {}

    def fit_calibration(self, config: EngineConfig, links: LinkStatistics, cross_validate: bool) -> Calibration:
        """Return the cached calibration for `links`, or fit one."""
        key = hashlib.sha256(np.concatenate(astuple(links)).tobytes()).digest(), cross_validate
        calibration = self._calibrations.get(key) or fit_calibration(config, links, cross_validate)
        if len(self._calibrations) < MAX_CACHED_CALIBRATIONS:
            self._calibrations[key] = calibration
        return calibration


def evaluate_moving_tags(
    config: EngineConfig,
    events: Iterable[Event],
    truth: GroundTruth,
    solvers: Sequence[SolverChoice],
    *,
    tolerance_s: float,
    fixed_calibration: Calibration | None = None,
    example_id: str | None = None,
    smooth: bool = False,
) -> EvaluationRun:
    """Replay `events` with each solver, and match each fix to the true position within `tolerance_s` of its time.

    With `smooth`, each solver's smoothed tracks are scored as well.
    """
    if example_id is not None and truth.resolve_id(example_id) not in truth.trajectories:
        raise InputError(f"tag {example_id!r} is not in {truth.source_name}")
    with closing(Spool(events)) as spool:  # standard input can be read only once
        cache, fixes, seconds_per_fix = _CalibrationCache(), {}, {}
        for solver in iterate_with_progress(solvers, "evaluating", "solver"):
            name, solver_site_config = get_solver_name(solver), replace(config, solver=solver)
            replay = Replay(solver_site_config, fixed_calibration, fit=cache.fit_calibration)
            ticks = replay.run(iterate_with_progress(spool, name, "batch"))
            fixes[name], seconds_per_fix[name] = _collect_fixes(ticks, truth)
            if smooth:
                ticks = SmoothedReplay(solver_site_config, fixed_calibration, fit=cache.fit_calibration).run(spool)
                fixes[name + SMOOTHED_SUFFIX], seconds_per_fix[name + SMOOTHED_SUFFIX] = _collect_fixes(ticks, truth)
        targets = _match_targets(config, truth, list(fixes.values()), tolerance_s)
        t = np.concatenate(list(targets.times_by_key.values()))
        example_index = select_example_target(
            targets.ids, targets.true_positions, example_id, config.id_resolver.resolve
        )
        rssi_dbm, height = _extract_example_inputs(config, spool, targets.ids[example_index], t[example_index])

    solver_config = replay.solver.config
    return EvaluationRun(
        kind="moving",
        method=f"{len(targets.times_by_key):,} tags tracked through a replay: {len(t):,} fixes, each matched to the "
        f"truth within {tolerance_s:g} s.",
        ids=targets.ids,
        t=t,
        true_positions=targets.true_positions,
        results={
            name: SolverResults(_align_fixes(fixes[name], targets.times_by_key), seconds_per_fix[name])
            for name in fixes
        },
        notes=targets.notes,
        example=ExampleTarget(example_index, solver_config, rssi_dbm, height),
        calibration=solver_config.calibration,
    )


def _collect_fixes(ticks: Iterable[TickResult], truth: GroundTruth) -> tuple[FixesByTag, float]:
    """Run `ticks`, and return the fixes of tags in `truth` and the CPU seconds per fix in ticks without a refit."""
    columns: dict[str, array[float]] = defaultdict(lambda: array("d"))
    all_costs: list[tuple[float, int]] = []
    costs_without_refit: list[tuple[float, int]] = []
    previous_solver, start_time = None, time.process_time()
    for tick in ticks:
        cpu_time_s = time.process_time() - start_time
        fixes = [message for message in tick.messages if isinstance(message, Fix)]
        if fixes:
            all_costs.append((cpu_time_s, len(fixes)))
            if tick.snapshot.solver is previous_solver:
                costs_without_refit.append(all_costs[-1])
        for fix in fixes:
            key = truth.resolve_id(fix.id)
            if key in truth.trajectories:
                columns[key].extend((tick.t, fix.x, fix.y, fix.floor, fix.radius95))
        previous_solver, start_time = tick.snapshot.solver, time.process_time()
    total_time_s, fix_count = np.sum(costs_without_refit or all_costs or [(0, 1)], axis=0)
    return {key: np.array(values).reshape(-1, 5) for key, values in columns.items()}, float(total_time_s / fix_count)


def _match_targets(
    config: EngineConfig, truth: GroundTruth, solver_fixes: list[FixesByTag], tolerance_s: float
) -> _Targets:
    """Select each tag and tick for which some solver gave a fix and `truth` has a row within `tolerance_s`."""
    fix_times = {
        key: np.unique(np.concatenate([fixes[key][:, 0] for fixes in solver_fixes if key in fixes]))
        for key in truth.trajectories
        if any(key in fixes for fixes in solver_fixes)
    }
    notes = truth.describe_unscored_ids(fix_times, config.points.ids)
    ids, times_by_key, true_positions = [], {}, []
    for key, t in fix_times.items():
        positions = truth.trajectories[key].interpolate_positions(t, tolerance_s)
        is_matched = np.isfinite(positions[:, 0])
        if is_matched.any():
            ids += [truth.trajectories[key].display_id] * int(is_matched.sum())
            times_by_key[key] = t[is_matched]
            true_positions.append(positions[is_matched])

    all_fix_times = np.concatenate(list(fix_times.values()))
    if not ids:
        true_times = np.concatenate([truth.trajectories[key].t for key in fix_times])
        raise InputError(
            f"{truth.source_name}: no row is within {tolerance_s:g} s of a fix: t runs from {true_times.min():.1f} to "
            f"{true_times.max():.1f}, and the fixes from {all_fix_times.min():.1f} to {all_fix_times.max():.1f}; "
            "check the clocks, or --tolerance"
        )
    if unmatched_count := len(all_fix_times) - len(ids):
        notes.append(f"Not scored: {unmatched_count:,} fixes with no truth within {tolerance_s:g} s.")
    return _Targets(ids, times_by_key, np.concatenate(true_positions), notes)


def _align_fixes(fixes: FixesByTag, times_by_key: dict[str, FloatArray]) -> FloatArray:
    """Arrange one solver's `fixes` in the order of the targets, as `SolverResults.fixes`."""
    parts = []
    for key, t in times_by_key.items():
        tag_fixes, aligned = fixes.get(key, np.empty((0, 5))), np.full((len(t), 4), np.nan)
        _, target_rows, fix_rows = np.intersect1d(t, tag_fixes[:, 0], return_indices=True)
        aligned[target_rows] = tag_fixes[fix_rows, 1:]
        parts.append(aligned)
    return np.concatenate(parts)


def _extract_example_inputs(
    config: EngineConfig, events: Iterable[Event], tag_id: str, t: float
) -> tuple[FloatArray, float]:
    """Return a tag's mean RSSI at each anchor over the EXAMPLE_TICK_COUNT ticks up to `t`, and its height."""
    start = t - EXAMPLE_TICK_COUNT * config.interval
    batches = (event[(event.t > start) & (event.t <= t)] for event in events if isinstance(event, Readings))
    aggregated = aggregate_readings(config, batches)
    for tag, rssi_dbm in zip(aggregated.tags, aggregated.measurements.rssi_dbm, strict=True):
        if tag.key == config.id_resolver.resolve(tag_id):
            return rssi_dbm, tag.height
    return np.full(config.points.anchor_count, np.nan), config.area.tag_height
