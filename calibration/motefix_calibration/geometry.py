"""Reference points, the search area, and regular grids over it. Lengths are in metres."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray

MIN_DISTANCE_M = 0.3
"""Distances are clamped to this: the log-distance model does not hold in the antenna's near field."""


@dataclass(frozen=True)
class ReferencePoints:
    """Nodes at known positions: the anchors first, then the survey points."""

    ids: tuple[str, ...]
    xyz: FloatArray
    """(point_count, 3). z is measured from the lowest floor, on every floor."""
    floor: IntArray
    """(point_count,)"""
    anchor_count: int

    @property
    def point_count(self) -> int:
        return len(self.ids)

    @property
    def anchor_xyz(self) -> FloatArray:
        """(anchor_count, 3)"""
        return self.xyz[: self.anchor_count]


@dataclass(frozen=True)
class SearchArea:
    """The region in which tags are sought: the same rectangle on each floor."""

    bounds: tuple[float, float, float, float]
    """min_x, min_y, max_x, max_y."""
    tag_height: float = 1.0
    """The default height of a tag above its floor."""
    floors: tuple[int, ...] = (0,)
    elevations: tuple[float, ...] = (0.0,)
    """The z of each of `floors`."""
    is_bounded: bool = True
    """Tags are known to be within `bounds`. If not, `bounds` only encloses the reference points."""

    def compute_axes(self, step: float, max_cells: int) -> tuple[FloatArray, FloatArray]:
        """Return the x and y coordinates of a square grid centred on `bounds`.

        `step` is increased as far as needed to keep the cell count over all floors near or below `max_cells`.
        """
        min_x, min_y, max_x, max_y = self.bounds
        width, depth = max_x - min_x, max_y - min_y
        cells_per_floor = max_cells / len(self.floors)
        step = max(step, (width * depth / cells_per_floor) ** 0.5, 4 * max(width, depth) / cells_per_floor)

        def compute_axis(low: float, high: float) -> FloatArray:
            interval_count = int((high - low) / step + 1e-9)
            return (low + high) / 2 + step * (np.arange(interval_count + 1) - interval_count / 2)

        return compute_axis(min_x, max_x), compute_axis(min_y, max_y)


@dataclass(frozen=True)
class Grid:
    """A regular grid over a search area. Cells are indexed in row-major order of (floor, y, x)."""

    area: SearchArea
    x: FloatArray
    y: FloatArray

    @classmethod
    def from_area(cls, area: SearchArea, step: float, max_cells: int) -> Self:
        """Cover `area` with cells of side `step`, or larger ones if there would be more than `max_cells`."""
        return cls(area, *area.compute_axes(step, max_cells))

    @property
    def step(self) -> float:
        """The side of a cell."""
        return float(max(np.diff(axis).max(initial=0.01) for axis in (self.x, self.y)))

    @property
    def shape(self) -> tuple[int, int, int]:
        """(floor_count, row_count, column_count)"""
        return len(self.area.floors), len(self.y), len(self.x)

    def compute_cells(self, tag_height: float) -> tuple[FloatArray, IntArray]:
        """Return each cell's centre (cell_count, 3), at `tag_height` above its floor, and its floor (cell_count,)."""
        z, y, x = np.meshgrid(np.add(self.area.elevations, tag_height), self.y, self.x, indexing="ij")
        return np.column_stack([x.ravel(), y.ravel(), z.ravel()]), np.repeat(self.area.floors, x[0].size)


def compute_distances(first: FloatArray, second: FloatArray, min_distance: float = MIN_DISTANCE_M) -> FloatArray:
    """Return the (m, n) Euclidean distances between points (m, d) and (n, d), clamped to at least `min_distance`."""
    squared = np.zeros((len(first), len(second)), np.result_type(first, second, 1.0))
    for first_axis, second_axis in zip(first.T, np.ascontiguousarray(second.T), strict=True):
        offsets = first_axis[:, None] - second_axis
        squared += np.square(offsets, out=offsets)
    distances: FloatArray = np.sqrt(squared.clip(min_distance**2, np.inf, out=squared), out=squared)
    return distances


def compute_anchor_spacing(points: ReferencePoints) -> float:
    """Return the median distance from an anchor to its two nearest neighbours, or 1 m for a single anchor."""
    if points.anchor_count < 2:
        return 1.0
    distances = compute_distances(points.anchor_xyz, points.anchor_xyz)
    return float(np.median(np.sort(distances, axis=1)[:, 1:3]))
