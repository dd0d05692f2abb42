"""Emitter tracks on one channel: stable ids by global nearest-neighbour association, and existence with hysteresis.

While the measurements do not change, successive estimates differ only by noise, so each track averages them. The
fraction of them that contained it, its support, decides when it is reported and when it is withdrawn.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from motefix.emitters.extraction import EmitterEstimates
from motefix.messages import Emitter, EmitterEvent
from motefix_calibration.arrays import FloatArray


@dataclass(frozen=True)
class TrackingParameters:
    """A constant emitter's track survives four consecutive misses, and a new one needs four consecutive hits."""

    min_smoothing_weight: float = 0.25
    confirmation_support: float = 0.65
    deletion_support: float = 0.3
    min_gate_spacings: float = 1.0
    """An estimate continues a track if their radii overlap, or within this multiple of the anchor spacing."""
    max_inactive_tracks: int = 32
    """Withdrawn tracks that are kept, so that an intermittent emitter returns with its id."""


PARAMETERS = TrackingParameters()


@dataclass
class _Track:
    state: FloatArray
    """x, y, radius95 and power_db."""
    floor: int
    id: str | None = None
    """Assigned when the track is first reported."""
    is_active: bool = False
    support: float = 0.0
    probability: float = 0.0


class EmitterTracker:
    """The tracks of the channel `channel`. `ids` yields an unused id for each new emitter."""

    def __init__(self, channel: int | None, ids: Iterator[str]) -> None:
        self._channel, self._ids = channel, ids
        self._tracks: list[_Track] = []
        self._estimate_count = 0

    def list_emitters(self) -> list[Emitter]:
        """List the active tracks, in descending order of power."""
        emitters = [self._build_emitter(track) for track in self._tracks if track.is_active]
        return sorted(emitters, key=lambda emitter: -emitter.power_db)

    def update_tracks(
        self, t: float | None, estimates: EmitterEstimates, anchor_spacing_m: float, *, restart: bool
    ) -> list[EmitterEvent]:
        """Average `estimates` into the tracks, and return their events. `restart` discards all but the tracks' ids."""
        self._estimate_count = 1 if restart else self._estimate_count + 1
        weight = max(1 / self._estimate_count, PARAMETERS.min_smoothing_weight)
        states = np.column_stack([estimates.xy, estimates.radius95, estimates.power_db])
        tracks = self._associate_estimates(states, PARAMETERS.min_gate_spacings * anchor_spacing_m)
        for track in self._tracks:
            track.support *= 1 - weight
            track.probability *= 1 - weight
        for track, state, floor, probability in zip(
            tracks, states, estimates.floor.tolist(), estimates.probability.tolist(), strict=True
        ):
            track.support += weight
            track.probability += weight * probability
            track.state = track.state + weight / track.support * (state - track.state)
            track.floor = floor

        events = []
        for track in self._tracks:
            threshold = PARAMETERS.deletion_support if track.is_active else PARAMETERS.confirmation_support
            if track.is_active != (track.support > threshold):
                track.is_active, track.id = not track.is_active, track.id or next(self._ids)
                emitter = self._build_emitter(track)
                events.append(EmitterEvent(track.id, t, "appeared" if track.is_active else "disappeared", emitter))
        # The sort is stable, so of the tracks with no support the most recently associated ones remain.
        self._tracks.sort(key=lambda track: (not track.is_active, -track.support))
        del self._tracks[sum(track.is_active for track in self._tracks) + PARAMETERS.max_inactive_tracks :]
        return events

    def _associate_estimates(self, states: FloatArray, min_gate_m: float) -> list[_Track]:
        """Return a track for each row of `states`: greedily the nearest within the gate, active first, or a new one."""
        candidates = []
        for row, (x, y, radius95, _) in enumerate(states.tolist()):
            for index, track in enumerate(self._tracks):
                distance_m = np.hypot(track.state[0] - x, track.state[1] - y)
                if distance_m <= max(radius95 + track.is_active * track.state[2], min_gate_m):
                    candidates.append((not track.is_active, distance_m, row, index))
        assignments: dict[int, int] = {}
        for *_, row, index in sorted(candidates):
            if row not in assignments and index not in assignments.values():
                assignments[row] = index
        for row in range(len(states)):
            if row not in assignments:
                assignments[row] = len(self._tracks)
                self._tracks.append(_Track(states[row], floor=0))
        return [self._tracks[assignments[row]] for row in range(len(states))]

    def _build_emitter(self, track: _Track) -> Emitter:
        x, y, radius95, power_db = track.state.round(2).tolist()
        return Emitter(
            x, y, radius95, track.floor, power_db, self._channel, track.id or "", round(track.probability, 3)
        )
