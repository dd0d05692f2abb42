"""Fixed-lag smoothing in blocks: a forward pass that records each step, and a backward pass over the records.

Steps are buffered until they span twice the lag. One backward pass then yields the estimates of the older half, so
every estimate uses at least `LAG_S` of later readings, and memory does not grow with the length of the input.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from motefix.solvers.state import TrackState
from motefix.solvers.track_table import TrackTable
lazy from motefix.solvers.base import Estimates, TrackingStep

LAG_S = 30.0
"""Several velocity time constants, beyond which later readings say little about a moving tag."""


class Smoother[Record](ABC):
    """The two passes of one solver. `Record` is what the backward pass needs of a forward step."""

    def smooth(self, steps: Iterable[TrackingStep]) -> Iterator[Estimates]:
        """Yield the smoothed estimates of each of `steps`, in order, reading at most `2 * LAG_S` ahead."""
        tracks = TrackTable()
        buffer: list[tuple[TrackingStep, Record]] = []
        for step in steps:
            tracks = tracks.remove(step.ended_keys)
            state, record = self.filter_step(step, tracks.gather_states(step.keys, self.create_forward_state))
            tracks = tracks.store_states(step.keys, state)
            buffer.append((step, record))
            if step.t < buffer[0][0].t:  # a restart with an earlier clock
                ready_count = len(buffer) - 1
            elif step.t - buffer[0][0].t >= 2 * LAG_S:
                ready_count = sum(step.t - earlier.t >= LAG_S for earlier, _ in buffer)
            else:
                continue
            yield from self._run_backward_pass(buffer, ready_count)
            del buffer[:ready_count]
        yield from self._run_backward_pass(buffer, len(buffer))

    @abstractmethod
    def create_forward_state(self, tag_count: int) -> TrackState:
        """Return the forward state of tags without an earlier step."""

    @abstractmethod
    def create_backward_state(self, tag_count: int) -> TrackState:
        """Return the backward state of tags without a later step."""

    @abstractmethod
    def filter_step(self, step: TrackingStep, earlier: TrackState) -> tuple[TrackState, Record]:
        """Run the forward pass on `step`. Return the tags' new state, and the step's record."""

    @abstractmethod
    def smooth_step(self, step: TrackingStep, record: Record, later: TrackState) -> tuple[TrackState, Record]:
        """Run the backward pass on `step`. Return the state for each tag's preceding step, and the smoothed record."""

    @abstractmethod
    def build_estimates(self, step: TrackingStep, record: Record) -> Estimates:
        """Convert a smoothed record to estimates."""

    def _run_backward_pass(
        self, buffer: Sequence[tuple[TrackingStep, Record]], ready_count: int
    ) -> Iterator[Estimates]:
        """Smooth all of `buffer`, and yield the estimates of its first `ready_count` steps."""
        tracks, smoothed = TrackTable(), []
        for step, record in reversed(buffer):
            state, record = self.smooth_step(step, record, tracks.gather_states(step.keys, self.create_backward_state))
            tracks = tracks.store_states(step.keys, state).remove(step.ended_keys)
            smoothed.append((step, record))
        for step, record in smoothed[::-1][:ready_count]:
            yield self.build_estimates(step, record)
