"""A random waypoint mobility model, constrained to adjacent rooms."""

import numpy as np

from motefix.simulator.building import Building
from motefix_calibration.arrays import FloatArray, IntArray

SPEED_RANGE_M_PER_S = (0.6, 1.4)
MEAN_PAUSE_S = 10.0
PAUSE_PROBABILITY = 0.3
"""Of a pause at each waypoint."""
FLOOR_CHANGE_S = 8.0

_ROOM_STEPS = np.array([(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)])


class MobilityModel:
    """Moves the first `walker_count` tags in straight legs, each to a waypoint in the same or an adjacent room.

    The stairs are in the room at column 0 and row 0.
    """

    def __init__(self, building: Building, tag_count: int, walker_count: int, rng: np.random.Generator) -> None:
        self._building, self._rng = building, rng
        self.pause_probabilities = np.full(tag_count, PAUSE_PROBABILITY)
        self._origins = building.sample_positions(tag_count, rng)
        self._waypoints = self._origins.copy()
        self._departure_times = np.zeros(tag_count)
        self._durations = np.ones(tag_count)
        self._next_departure_times = np.where(np.arange(tag_count) < walker_count, 0, np.inf)

    def get_positions(self, t: float | FloatArray) -> FloatArray:
        """Return the positions (tag_count, 3) at time `t`, for all tags or for each. Time must not decrease."""
        while (self._next_departure_times < t).any():
            self._start_legs(np.flatnonzero(self._next_departure_times < t))
        progress = np.clip((t - self._departure_times) / self._durations, 0, 1)
        xyz: FloatArray = self._origins + progress[:, None] * (self._waypoints - self._origins)
        return xyz

    def set_destination(self, tag: int, xyz: FloatArray, t: float, duration_s: float = 0.0) -> None:
        """Move `tag` in a straight line to `xyz`, starting at `t`, and keep it there."""
        self._origins[tag] = self.get_positions(t)[tag]
        self._waypoints[tag] = xyz
        self._departure_times[tag] = t - 1e-6
        self._durations[tag] = duration_s + 1e-6
        self._next_departure_times[tag] = np.inf

    def _start_legs(self, tags: IntArray) -> None:
        """Draw the next waypoint, speed and pause of each of `tags`."""
        building, rng, count = self._building, self._rng, len(tags)
        rooms = building.find_rooms(self._waypoints[tags])
        steps = rng.choice(_ROOM_STEPS, count)
        stays_in_stairwell = ~(rooms[:, :2].any(axis=1) | steps.any(axis=1))
        steps[:, 2] = rng.integers(-1, 2, count) * stays_in_stairwell
        next_rooms = np.clip(rooms + steps, 0, [*(building.room_grid - 1), building.floor_count - 1])
        self._origins[tags] = self._waypoints[tags]
        self._waypoints[tags] = building.sample_positions_in_rooms(next_rooms, rng)
        distances_m = np.linalg.norm(self._waypoints[tags] - self._origins[tags], axis=1)
        walking_s = np.maximum(distances_m / rng.uniform(*SPEED_RANGE_M_PER_S, count), 0.5)
        pauses_s = rng.exponential(MEAN_PAUSE_S, count) * (rng.random(count) < self.pause_probabilities[tags])
        self._departure_times[tags] = self._next_departure_times[tags]
        self._durations[tags] = walking_s + FLOOR_CHANGE_S * (next_rooms != rooms)[:, 2]
        self._next_departure_times[tags] += self._durations[tags] + pauses_s
