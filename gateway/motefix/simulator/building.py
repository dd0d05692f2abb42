"""A building with a grid of rectangular rooms on each floor, and the placement of radios in it."""

from collections.abc import Iterator

import numpy as np

from motefix.simulator.scenario import Scenario
from motefix_calibration.arrays import FloatArray, IntArray

FLOOR_HEIGHT_M = 3.0
TAG_HEIGHT_M = 1.0
ANCHOR_HEIGHT_M = 2.2


class Building:
    """Positions are (x, y, z) in metres, with z above the lowest floor. A room is (column, row, floor)."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.size = np.array([scenario.width, scenario.depth])
        self.floor_count = scenario.floors
        self.room_grid = np.array(scenario.room_grid)
        self.walls = [_sample_walls(*axis, rng) for axis in zip(self.size, self.room_grid, strict=True)]
        """The coordinates of the walls along x and along y, including the outer walls."""

    def find_rooms(self, xyz: FloatArray) -> IntArray:
        """Return the room of each position. Both arrays have shape (count, 3)."""
        columns_and_rows = [np.searchsorted(walls[1:-1], xyz[:, axis]) for axis, walls in enumerate(self.walls)]
        return np.column_stack([*columns_and_rows, (xyz[:, 2] // FLOOR_HEIGHT_M).astype(int)])

    def sample_positions_in_rooms(self, rooms: IntArray, rng: np.random.Generator) -> FloatArray:
        """Draw a tag position uniformly in each of `rooms` (count, 3), with a margin to the walls."""
        fractions = rng.uniform(0.08, 0.92, (2, len(rooms)))
        x, y = (
            np.interp(rooms[:, axis] + fractions[axis], range(len(walls)), walls)
            for axis, walls in enumerate(self.walls)
        )
        return np.column_stack([x, y, rooms[:, 2] * FLOOR_HEIGHT_M + TAG_HEIGHT_M])

    def sample_positions(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw `count` tag positions, each in a uniformly random room."""
        rooms = rng.integers([*self.room_grid, self.floor_count], size=(count, 3))
        return self.sample_positions_in_rooms(rooms, rng)

    def sample_anchor_positions(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Spread `count` anchors evenly over the floors, by farthest-point sampling of random candidates."""
        positions = np.empty((count, 3))
        for floor in range(self.floor_count):
            candidates = rng.uniform(0.02, 0.98, (20 * count, 2)) * self.size
            distance_to_nearest = np.full(len(candidates), np.inf)
            for index in range(floor, count, self.floor_count):
                xy = candidates[distance_to_nearest.argmax()]
                distance_to_nearest = np.minimum(distance_to_nearest, np.hypot(*(candidates - xy).T))
                positions[index] = *xy, floor * FLOOR_HEIGHT_M + ANCHOR_HEIGHT_M
        return positions.round(2)

    def iter_zones(self) -> Iterator[tuple[str, int, list[tuple[float, float]]]]:
        """Yield the name, floor and polygon of each room."""
        x_walls, y_walls = (walls.tolist() for walls in self.walls)
        for floor, row, column in np.ndindex(self.floor_count, *self.room_grid[::-1]):
            (x0, x1), (y0, y1) = x_walls[column : column + 2], y_walls[row : row + 2]
            yield self.format_room_name(column, row, floor), floor, [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]

    def format_room_name(self, column: int, row: int, floor: int) -> str:
        """Return a room's zone name, such as "room 0.07"."""
        return f"room {floor}.{row * self.room_grid[0] + column + 1:02}"


def _sample_walls(length_m: float, room_count: int, rng: np.random.Generator) -> FloatArray:
    """Return evenly spaced wall coordinates along one axis, with the inner ones displaced by up to 15% of a room."""
    walls: FloatArray = np.linspace(0, length_m, room_count + 1)
    walls[1:-1] = (walls[1:-1] + rng.uniform(-0.15, 0.15, room_count - 1) * length_m / room_count).round(1)
    return walls
