"""The output of one tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from motefix.engine.calibrated_solver import CalibratedSolver
from motefix.engine.tags import TagRecord
from motefix.errors import SolverError
from motefix.messages import Message, MoteCommand
from motefix.solvers.base import Surface
from motefix.solvers.track_table import TrackTable
from motefix_calibration.arrays import FloatArray
from motefix_calibration.link_statistics import LinkStatistics


@dataclass(frozen=True, slots=True)
class EngineSnapshot:
    """The engine's state between two ticks. Immutable, so any thread may read it.

    It shares its contents with the engine: taking one copies two dictionaries shallowly.
    """

    run_id: object
    """Identifies the `Engine` instance. It changes at a restart or a reload."""
    solver: CalibratedSolver
    tags: Mapping[str, TagRecord]
    """The located and stale tags, by normalized id."""
    tracks: TrackTable
    anchor_report_times: FloatArray
    """`(anchor_count,)`: the monotonic time at which each anchor last reported a link; -inf if it never has."""
    fix_count: int
    dropped: Mapping[str, int]
    """Counts of what was discarded, by cause."""
    threshold_dbm: FloatArray | None = None
    """The anchors' reporting thresholds in the last tick with readings, as in `TagMeasurements`."""

    @property
    def solver_error(self) -> SolverError | None:
        """The failure of a plug-in solver in the last tick that had tags."""
        return self.tracks.solver_error

    def compute_surface(self, key: str) -> Surface | None:
        """Return the position posterior of the tag with this normalized id, if the solver has one."""
        state = self.tracks.get_state(key)
        return None if state is None else self.solver.solver.compute_surface(state, self.tags[key].height)


@dataclass(frozen=True, slots=True)
class TickResult:
    """Everything that one tick produces."""

    t: float
    messages: list[Message]
    """To publish, in this order."""
    mote_commands: list[MoteCommand]
    """To send through the sinks."""
    link_updates: LinkStatistics
    """The tick's links between reference points, for the calibration manager."""
    snapshot: EngineSnapshot
    removed_tag_ids: Sequence[str] = ()
    """Tags of which nothing is kept any longer, not even a `lost` status."""
