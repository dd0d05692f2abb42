"""The table of true tag positions, and its interpolation to the times of fixes."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from motefix import limits
from motefix.config import GeographicOrigin
from motefix.errors import InputError
from motefix.ids import format_ids, normalize_id
from motefix.tables.columns import TIME
from motefix.tables.positions import PositionTable, read_positions
from motefix.tables.source import InMemoryTable
from motefix_calibration.arrays import FloatArray

MAX_SIMULTANEOUS_DISTANCE_M = 1.0
"""Two rows of one tag with the same time may differ by this much, as they do when times are rounded."""


@dataclass(frozen=True)
class Trajectory:
    """One tag's true positions in time order. A stationary tag has one row, with NaN for `t`."""

    display_id: str
    t: FloatArray
    positions: FloatArray
    """Shape (row_count, 3): x, y and floor, which is NaN if the table has none."""

    def interpolate_positions(self, t: FloatArray, tolerance_s: float) -> FloatArray:
        """Return the position at each time in `t`, or NaN where no row is within `tolerance_s`.

        Interpolation is linear between rows at most twice the tolerance apart, and nearest-neighbour otherwise.
        """
        after = np.searchsorted(self.t, t).clip(max=len(self.t) - 1)
        before = (after - 1).clip(min=0)
        nearest = np.where(np.abs(t - self.t[before]) <= np.abs(self.t[after] - t), before, after)
        positions: FloatArray = self.positions[nearest]
        is_linear = self.t[after] - self.t[before] <= 2 * tolerance_s
        for axis in (0, 1):
            positions[is_linear, axis] = np.interp(t[is_linear], self.t, self.positions[:, axis])
        positions[np.abs(self.t[nearest] - t) > tolerance_s + 1e-6] = np.nan
        return positions


@dataclass(frozen=True)
class GroundTruth:
    """The contents of a truth table."""

    source_name: str
    trajectories: dict[str, Trajectory]
    """By key."""
    is_moving: bool
    resolve_id: Callable[[str], str]
    """Maps any id or alias of a radio to its key."""

    def describe_unscored_ids(self, scored_ids: Collection[str], reference_ids: Collection[str]) -> list[str]:
        """Return a note for each reason why ids of the table are not in `scored_ids`. Raise an error if it is empty."""
        reference_keys, scored_keys = set(map(self.resolve_id, reference_ids)), set(map(self.resolve_id, scored_ids))
        ids_by_reason: dict[str, list[str]] = {"anchors or survey points": [], "not heard in the input": []}
        for key, trajectory in self.trajectories.items():
            if key not in scored_keys:
                reason = "anchors or survey points" if key in reference_keys else "not heard in the input"
                ids_by_reason[reason].append(trajectory.display_id)
        notes = [
            f"{len(ids)} in the truth table, {reason}: {format_ids(ids)}"
            for reason, ids in ids_by_reason.items()
            if ids
        ]
        if not scored_keys:
            raise InputError(f"{self.source_name}: nothing to score; {'; '.join(notes)}")
        return [f"Not scored: {note}." for note in notes]


def read_ground_truth(
    path: Path | InMemoryTable, resolve_id: Callable[[str], str] = normalize_id, origin: GeographicOrigin | None = None
) -> GroundTruth:
    """Read and validate a table with the columns id, x, y, optionally floor and, for moving tags, t."""
    table = read_positions(path, limits.MAX_TRUTH_ROWS, (TIME,), role="tag", origin=origin)
    t = table.rows.parse_times(TIME)
    is_moving = bool(np.isfinite(t).any())
    if is_moving:
        table.rows.reject_rows(np.isnan(t), TIME, "is missing, though other rows have one")
    else:
        table.reject_duplicate_ids(range(len(t)), "; for a tag that moves, add a column t", resolve_id)

    keys = {display_id: resolve_id(display_id) for display_id in set(table.ids)}
    rows_by_key = defaultdict(list)
    for row in np.argsort(t, kind="stable").tolist():
        rows_by_key[keys[table.ids[row]]].append(row)
    positions = np.column_stack([table.xy, np.full(len(t), np.nan) if table.floor is None else table.floor])
    trajectories = {}
    for key, rows in rows_by_key.items():
        _reject_conflicting_rows(table, t, rows)
        trajectories[key] = Trajectory(table.ids[rows[0]], t[rows], positions[rows])
    return GroundTruth(str(path), trajectories, is_moving, resolve_id)


def _reject_conflicting_rows(table: PositionTable, t: FloatArray, rows: list[int]) -> None:
    """Raise an error if two of one tag's `rows`, which are in time order, give distant positions for the same time."""
    distances = np.hypot(*np.diff(table.xy[rows], axis=0).T)
    is_conflict = (np.diff(t[rows]) == 0) & (distances > MAX_SIMULTANEOUS_DISTANCE_M)
    if is_conflict.any():
        first, second = rows[is_conflict.argmax() :][:2]
        problem = (
            f"{table.ids[second]!r} has a different position for the same t on row {table.rows.row_numbers[first]}"
        )
        raise table.rows.make_error(second, problem)
