"""A quadtree of square cells whose size grows with the distance from a set of anchors.

The error of an RSSI position is proportional to the distance from the anchors, so such cells lose no accuracy, and
their number grows only with the logarithm of the area.
"""

from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.geometry import compute_distances

_CHILD_OFFSETS = np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)]) / 4


class Cells(NamedTuple):
    """Axis-aligned rectangles, in metres. Shapes are (cell_count, 2)."""

    centre: FloatArray
    size: FloatArray

    def select(self, mask: BoolArray) -> Cells:
        """Return the cells for which `mask` is true."""
        return Cells(self.centre[mask], self.size[mask])


class Resolution(NamedTuple):
    """A cell is split while it is larger than `step_m`, and than its distance from the anchors over a ratio."""

    step_m: float
    interior_ratio: float
    exterior_ratio: float
    """For cells outside the box, which are also at least twice `step_m`."""


def subdivide_plane(
    box: FloatArray, reach_m: float, anchor_xy: FloatArray, anchor_offset_m: FloatArray, resolution: Resolution
) -> Cells:
    """Cover the plane within `reach_m` of `box`. Cells that cross the edge of `box` are clipped to it.

    `box` is (2, 2): the least and the greatest x and y. `anchor_offset_m` (anchor_count,) is added to the distance
    from each of `anchor_xy`.
    """
    step_m, extent = resolution.step_m, box[1] - box[0]
    level = max(int(np.ceil(np.log2((extent.max() + reach_m) / step_m))), 1)
    # The finest cells tile the box symmetrically, from a corner that is a vertex at every level.
    corner = box.mean(axis=0) - np.ceil(extent / step_m) * step_m / 2
    size = step_m * 2.0**level
    centres, leaves = corner + 2 * size * _CHILD_OFFSETS, []
    while len(centres):
        centres = centres[measure_box_distance(centres, box) < reach_m + size / 2]
        is_exterior = ((centres + size / 2 <= box[0]) | (centres - size / 2 >= box[1])).any(axis=1)
        distance = (compute_distances(anchor_xy, centres, 0) + anchor_offset_m[:, None]).min(axis=0)
        exterior_size = np.maximum(2 * step_m, distance / resolution.exterior_ratio)
        is_leaf = size <= np.where(is_exterior, exterior_size, np.maximum(step_m, distance / resolution.interior_ratio))
        low, high = centres[is_leaf] - size / 2, centres[is_leaf] + size / 2
        clipped = ~is_exterior[is_leaf]
        low[clipped], high[clipped] = np.maximum(low[clipped], box[0]), np.minimum(high[clipped], box[1])
        leaves.append(Cells((low + high) / 2, high - low))
        centres = (centres[~is_leaf, None] + size * _CHILD_OFFSETS).reshape(-1, 2)
        size /= 2
    cells = Cells(*map(np.concatenate, zip(*leaves, strict=True)))
    return cells.select(cells.size.min(axis=1) > 1e-6 * step_m)


def measure_box_distance(xy: FloatArray, box: FloatArray) -> FloatArray:
    """Return the distance from each of `xy` (point_count, 2) to `box`, which is 0 inside it."""
    distance: FloatArray = np.hypot(*(xy - xy.clip(box[0], box[1])).T)
    return distance
