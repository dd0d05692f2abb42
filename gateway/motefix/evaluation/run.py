"""The result of any kind of evaluation: a list of targets with their true positions, and each solver's fixes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from motefix.errors import ArgumentError
from motefix.solvers import SolverChoice, build_solver
from motefix.solvers.base import SolverConfig, TagMeasurements
from motefix_calibration.arrays import FloatArray
from motefix_calibration.calibration import Calibration


@dataclass(frozen=True)
class SolverResults:
    """One solver's fixes and their cost."""

    fixes: FloatArray
    """Shape (target_count, 4): x, y, floor and radius95. NaN where the solver gave no fix."""
    seconds_per_fix: float
    """CPU time, excluding the work that is done once for each calibration."""


@dataclass(frozen=True)
class ExampleTarget:
    """The inputs from which the report plots one target's cost surfaces."""

    target_index: int
    solver_config: SolverConfig
    rssi_dbm: FloatArray
    """Shape (anchor_count,)."""
    height: float


@dataclass(frozen=True)
class EvaluationRun:
    """A target is a stationary tag, a held-out reference point, or a moving tag at one tick."""

    kind: Literal["still", "moving", "left_out"]
    method: str
    """A sentence that describes how the targets were selected and located."""
    ids: list[str]
    t: FloatArray
    """NaN for a stationary target."""
    true_positions: FloatArray
    """Shape (target_count, 3): x, y and floor, which is NaN if unknown."""
    results: dict[str, SolverResults]
    """By solver name."""
    notes: list[str]
    example: ExampleTarget
    calibration: Calibration
    """Of the whole site."""

    def compute_errors(self, solver_name: str) -> FloatArray:
        """Compute the horizontal error of each target in metres, or NaN where the solver gave no fix."""
        errors: FloatArray = np.hypot(*(self.results[solver_name].fixes[:, :2] - self.true_positions[:, :2]).T)
        return errors

    def tabulate_fixes(self) -> dict[str, NDArray[Any]]:
        """Return columns with one row for each solver and target. An unknown number is NaN."""
        solver_count = len(self.results)
        targets = np.tile(np.column_stack([self.t, self.true_positions]), (solver_count, 1))
        fixes = np.concatenate([results.fixes for results in self.results.values()])
        return {
            "solver": np.repeat(np.array(list(self.results), object), len(self.ids)),
            "id": np.tile(np.array(self.ids, object), solver_count),
            **dict(zip(("t", "true_x", "true_y", "true_floor"), targets.T, strict=True)),
            **dict(zip(("x", "y", "floor", "radius95"), fixes.T, strict=True)),
            "error": np.concatenate([self.compute_errors(name) for name in self.results]),
        }


def run_solver(
    solver_choice: SolverChoice,
    solver_config: SolverConfig,
    measurements: TagMeasurements,
    target_rows: Sequence[int] | slice,
) -> SolverResults:
    """Time one solver on all tags of `measurements`, since tags may cooperate, and keep the fixes of `target_rows`."""
    solver = build_solver(solver_choice, solver_config)
    _ = measurements.rssi_dbm  # fills the cached property, so that its cost is not charged to the first solver
    start_time = time.process_time()
    estimates = solver.locate(measurements)
    cpu_time_s = time.process_time() - start_time
    fixes = np.column_stack([estimates.xy, estimates.floor, estimates.radius95]).astype(float)
    fixes[~estimates.located] = np.nan
    return SolverResults(fixes[target_rows], cpu_time_s / measurements.tag_count)


def select_example_target(
    ids: Sequence[str], true_positions: FloatArray, example_id: str | None, resolve_id: Callable[[str], str]
) -> int:
    """Return the index of the target nearest to the median position, among those with `example_id` if it is given."""
    key = None if example_id is None else resolve_id(example_id)
    matching_ids = {display_id for display_id in set(ids) if key in (None, resolve_id(display_id))}
    if not matching_ids:
        raise ArgumentError(f"tag {example_id!r} is not among the scored ids, such as {ids[0]!r}")
    rows = np.flatnonzero([display_id in matching_ids for display_id in ids])
    xy = true_positions[rows, :2]
    return int(rows[np.hypot(*(xy - np.median(xy, axis=0)).T).argmin()])
