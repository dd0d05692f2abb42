"""The solver's state of all tracked tags, by tag key."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from motefix.errors import SolverError
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import FloatArray
lazy from motefix.solvers.base import Estimates, Solver, TagMeasurements


def create_unlocated_estimates(tag_count: int) -> Estimates:
    """Return the estimates of `tag_count` tags without a position."""
    xy, zeros = np.full((tag_count, 2), np.nan), np.zeros(tag_count)
    return Estimates(xy, np.zeros((tag_count, 2, 2)), zeros, zeros.astype(int), zeros.astype(bool))


class TrackTable:
    """An immutable mapping from tag keys to the rows of one `TrackState`.

    It remains valid under any calibration of the same anchors, for solvers of the same class.
    """

    def __init__(
        self, keys: Sequence[str] = (), state: TrackState | None = None, solver_error: SolverError | None = None
    ) -> None:
        self.solver_error = solver_error
        """The failure of the step that gave this table."""
        self._keys = tuple(keys)
        self._rows = {key: row for row, key in enumerate(keys)}
        self._state = state if keys else None

    def __len__(self) -> int:
        return len(self._keys)

    def get_state(self, key: str) -> TrackState | None:
        """Return the state of the tag `key` as a batch of one, or None if the tag has no track."""
        if self._state is None or key not in self._rows:
            return None
        return self._state.take(np.array([self._rows[key]]))

    def advance(
        self, solver: Solver, keys: Sequence[str], measurements: TagMeasurements, elapsed_s: FloatArray
    ) -> tuple[Estimates, TrackTable]:
        """Run one step of `solver.track`, and return its estimates and the table with the new states.

        `keys` names the tags of `measurements`, in order. A key that is not in the table starts a new track. If a
        plug-in solver fails, no tag has a position, and the table is empty except for its `solver_error`.
        """
        try:
            estimates, updated = solver.track(measurements, elapsed_s, self.gather_states(keys, solver.create_state))
        except SolverError as error:
            return create_unlocated_estimates(len(keys)), TrackTable(solver_error=error)
        return estimates, self.store_states(keys, updated)

    def store_states(self, keys: Sequence[str], state: TrackState) -> TrackTable:
        """Return the table with the rows of `state` under `keys`."""
        others = self.remove(keys)
        if others._state is not None:
            state = state.concatenate([state, others._state])
        return TrackTable([*keys, *others._keys], state)

    def remove(self, keys: Iterable[str]) -> TrackTable:
        """Return the table without the tracks of `keys`. Unknown keys are ignored."""
        removed = self._rows.keys() & keys
        if self._state is None or not removed:
            return self
        kept = [key for key in self._keys if key not in removed]
        if not kept:
            return TrackTable()
        return TrackTable(kept, self._state.take(np.array([self._rows[key] for key in kept])))

    def gather_states(self, keys: Sequence[str], create_state: Callable[[int], TrackState]) -> TrackState:
        """Return one row for each of `keys`: its stored state, or else one from `create_state`."""
        if self._state is None:
            return create_state(len(keys))
        if self._keys == tuple(keys):
            return self._state
        rows, states = np.array([self._rows.get(key, len(self)) for key in keys], int), self._state
        if len(self) in rows:
            states = states.concatenate([states, create_state(1)])
        return states.take(rows)
