"""Point-in-polygon tests of many samples against a site's zones."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy import shapely

from motefix.config import ZoneConfig
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

CELLS_PER_ZONE_SIDE = 8
MAX_CELLS_PER_AXIS = 256


class ZoneHits(NamedTuple):
    """One row for each zone that a sample of a tag is in."""

    tag: IntArray
    sample: IntArray
    """Counted over all tags."""
    zone: IntArray

    def select(self, mask: BoolArray) -> ZoneHits:
        """Return the rows for which `mask` is true."""
        rows = np.flatnonzero(mask)
        return self if len(rows) == len(mask) else ZoneHits(self.tag[rows], self.sample[rows], self.zone[rows])

    def group_by_tag(self) -> defaultdict[int, list[int]]:
        """Return the sorted zone indices of each tag."""
        zones = defaultdict(list)
        for zone, tag in sorted(zip(self.zone.tolist(), self.tag.tolist(), strict=True)):
            zones[tag].append(zone)
        return zones


class ZoneIndex:
    """A uniform grid whose cells list the zones that may cover them. Zones are numbered by increasing area.

    The polygons of one name and floor form one zone.
    """

    def __init__(self, zones: Sequence[ZoneConfig]) -> None:
        polygons: dict[tuple[str, int | None], list[shapely.Polygon]] = {}
        for zone in zones:
            polygons.setdefault((zone.name, zone.floor), []).append(shapely.Polygon(zone.polygon))
        unions = [(shapely.union_all(parts), name, floor) for (name, floor), parts in polygons.items()]
        shapes, self.names, floors = zip(*sorted(unions, key=lambda union: union[0].area), strict=True)
        self._hash_keys = np.random.default_rng(0).integers(1, 2**48, len(shapes))
        self._floors = np.array(floors, float)
        self._shapes, self._bounds = np.array(shapes), shapely.bounds(shapes).T.copy()
        self._is_rectangle = shapely.equals(self._shapes, shapely.box(*self._bounds))
        shapely.prepare(self._shapes)

        low, high = self._bounds[:2], self._bounds[2:]
        self._origin = low.min(axis=1, keepdims=True)
        extent_m = float((high - self._origin).max())
        cells_per_axis = CELLS_PER_ZONE_SIDE * extent_m / float((high - low).mean())
        self._cells_per_axis = min(int(cells_per_axis), MAX_CELLS_PER_AXIS)
        self._cell_size_m = extent_m / self._cells_per_axis
        all_cells = np.arange(self._cells_per_axis**2, dtype=np.int32).reshape(self._cells_per_axis, -1)
        corners = np.vstack([self._find_cells(low), self._find_cells(high) + 1]).T.tolist()
        covered_cells = [all_cells[min_x:max_x, min_y:max_y].ravel() for min_x, min_y, max_x, max_y in corners]
        cells = np.concatenate(covered_cells)
        zone_indices = np.repeat(np.arange(len(shapes)), list(map(len, covered_cells)))
        self._cell_zones = zone_indices[np.argsort(cells, kind="stable")]
        self._cell_counts = np.bincount(cells, minlength=all_cells.size)
        self._cell_ends = self._cell_counts.cumsum()

    def query_samples(self, samples: FloatArray, floor: IntArray) -> ZoneHits:
        """Find the zones of `samples` (2, tag_count, sample_count) on each tag's `floor`."""
        xy = samples.reshape(2, -1)
        cell_x, cell_y = self._find_cells(xy)
        cells = cell_x * self._cells_per_axis + cell_y
        counts = self._cell_counts[cells]
        sample = np.repeat(np.arange(len(cells)), counts)
        zone = self._cell_zones[(self._cell_ends[cells] - counts.cumsum())[sample] + np.arange(len(sample))]
        tag, (x, y) = sample // samples.shape[2], xy.take(sample, axis=1)
        min_x, min_y, max_x, max_y = self._bounds.take(zone, axis=1)
        zone_floor = self._floors[zone]
        is_inside = (x >= min_x) & (x <= max_x) & (y >= min_y) & (y <= max_y)
        is_inside &= np.isnan(zone_floor) | (zone_floor == floor[tag])
        undecided = np.flatnonzero(is_inside & ~self._is_rectangle[zone])
        is_inside[undecided] = shapely.intersects_xy(self._shapes[zone[undecided]], x[undecided], y[undecided])
        return ZoneHits(tag, sample, zone).select(is_inside)

    def find_region(self, names: Sequence[str], floor: int) -> tuple[int, int | None]:
        """Return the key of the region that exactly the zones `names` cover on `floor`, and its smallest zone."""
        on_floor = np.isnan(self._floors) | (self._floors == floor)
        indices = [index for index in np.flatnonzero(on_floor).tolist() if self.names[index] in names]
        return int(self._hash_keys[indices].sum()), min(indices, default=None)

    def compute_region_keys(self, hits: ZoneHits, sample_count: int) -> IntArray:
        """Hash the set of zones of each sample, as the sum of their random keys. It is 0 for the empty set."""
        keys = np.zeros(sample_count, np.int64)
        np.add.at(keys, hits.sample, self._hash_keys[hits.zone])
        return keys

    def _find_cells(self, xy: FloatArray) -> IntArray:
        """Return the column and row of the cell that is nearest to each point of `xy` (2, point_count)."""
        cells: IntArray = ((xy - self._origin) / self._cell_size_m).clip(0.0, self._cells_per_axis - 1.0).astype(int)
        return cells
