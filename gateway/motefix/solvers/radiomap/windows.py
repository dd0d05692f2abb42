"""Search windows: the radio map on the cells of `layout`, with the tables that score tags on them.

A tag is scored in the window of its strongest anchors. The choice does not depend on its track, so a tag that jumps
is found at once, and an update costs no more on a large site than on a small one.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from motefix.solvers.base import SolverConfig, Surface
from motefix.solvers.radiomap.layout import WindowGeometry, WindowLayout
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.inference.posterior import MIN_LOG_WEIGHT, RadioMapGrid
from motefix_calibration.numerics import approximate_exp
from motefix_calibration.propagation.model import PropagationModel

SCORE_BATCH_SIZE = 40_000
"""Tags times cells: few enough for a batch's arrays to stay in the processor's cache."""
MAX_SURFACE_SIDE = 160
MIN_SURFACE_DENSITY = 1e-3
"""Relative to the peak. Cells below it do not extend a surface."""
MAX_OUTSIDE_LOG_DEFICIT = 8.0
"""A tag whose best cell outside the searched area scores this much below its best inside is not tested further."""


class SearchWindow:
    """The radio map of one window, for tags at `height_m` above their floor."""

    def __init__(
        self, config: SolverConfig, model: PropagationModel, geometry: WindowGeometry, height_m: float
    ) -> None:
        self.geometry, self.searched = geometry, slice(geometry.searched_count)
        self._floors = np.array(config.area.floors)
        xyz = np.column_stack([geometry.xy, np.take(config.area.elevations, geometry.floor_index) + height_m])
        floor = self._floors[geometry.floor_index]
        self.log_site_prior = config.calibration.position_prior.compute_log_density(xyz, floor)
        self.log_prior = self.log_site_prior + geometry.log_area + geometry.log_exterior_density
        """(cell_count,): of the cells' masses."""
        log_searched_prior = np.where(np.arange(len(xyz)) < geometry.searched_count, self.log_prior, -np.inf)
        self.radio_map = RadioMapGrid(model, xyz, floor, log_searched_prior, geometry.anchor_indices)
        self.origin = np.median(geometry.xy[self.searched], axis=0)

    @cached_property
    def density_terms(self) -> FloatArray:
        """(7, searched_count): 1, x, y, x², xy and y² about `origin`, and the log exterior density.

        The log density of a Gaussian times a power of the exterior density is a matrix product with these.
        """
        x, y = (self.geometry.xy[self.searched] - self.origin).T
        exterior = self.geometry.log_exterior_density[self.searched]
        return np.array([np.ones_like(x), x, y, x * x, x * y, y * y, exterior], np.float32)

    @cached_property
    def moment_terms(self) -> FloatArray:
        """(searched_count, 7): the means of the same monomials over each cell, and the cell's area."""
        size_m, terms = self.geometry.size_m[self.searched], self.density_terms.T.copy()
        terms[:, [3, 5]] += size_m**2 / 12
        terms[:, 6] = size_m.max(axis=1) ** 2
        return terms

    @cached_property
    def log_prior_terms(self) -> FloatArray:
        """(term_count, searched_count): `density_terms`, log site prior, anchor density and area, and floors."""
        geometry = self.geometry
        terms = np.array([self.log_site_prior, geometry.log_anchor_density, geometry.log_area])[:, self.searched]
        return np.concatenate([self.density_terms, terms, self.floor_indicators], dtype=np.float32)

    @cached_property
    def floor_indicators(self) -> FloatArray:
        """(floor_count, searched_count)."""
        return (self.radio_map.floor[self.searched] == self._floors[:, None]).astype(np.float32)

    @cached_property
    def _distance_terms(self) -> FloatArray:
        """(cell_count, 4): 1, x, y and x² + y² about `origin`."""
        x, y = (self.geometry.xy - self.origin).T
        return np.column_stack([np.ones_like(x), x, y, x * x + y * y]).astype(np.float32)

    def estimate_outside(self, log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Test tags for being outside the searched area, from `log_likelihood` (tag_count, cell_count).

        Return that probability, and the mean squared distance from the posterior outside to the mean of that inside.
        """
        log_posterior, count = log_likelihood + self.log_prior, self.geometry.searched_count
        probability, squared_distance = np.zeros((2, len(log_posterior)))
        inside_peak = log_posterior[:, :count].max(axis=1)
        outside_peak = log_posterior[:, count:].max(axis=1, initial=-np.inf)
        tags = np.flatnonzero(inside_peak - outside_peak < MAX_OUTSIDE_LOG_DEFICIT)
        if len(tags):
            terms = self._distance_terms
            inside, outside = (
                approximate_exp((log_posterior[tags, cells] - peak[tags, None]).clip(MIN_LOG_WEIGHT, 0.0))
                @ terms[cells]
                for cells, peak in ((slice(count), inside_peak), (slice(count, None), outside_peak))
            )
            peak_ratio = np.exp(inside_peak[tags] - outside_peak[tags], dtype=float)
            probability[tags] = outside[:, 0] / (outside[:, 0] + peak_ratio * inside[:, 0])
            inside_xy, outside_moments = inside[:, 1:3] / inside[:, :1], outside[:, 1:] / outside[:, :1]
            squared_distance[tags] = outside_moments[:, 2] + np.vecdot(
                inside_xy, inside_xy - 2 * outside_moments[:, :2]
            )
        return probability, squared_distance

    def rasterize(self, weights: FloatArray, floor_index: int) -> Surface:
        """Resample the masses `weights` (searched_count,) of one floor to a regular grid, as a density with peak 1."""
        geometry = self.geometry
        density = (
            weights / np.exp(geometry.log_area[self.searched]) * (geometry.floor_index[self.searched] == floor_index)
        )
        density /= max(density.max(), 1e-30)
        cells = np.flatnonzero(density >= MIN_SURFACE_DENSITY * density.max())
        low, high = (geometry.xy[cells] + sign * geometry.size_m[cells] / 2 for sign in (-1, 1))
        pixel_m = max(geometry.step_m / 2, float((high.max(axis=0) - low.min(axis=0)).max()) / MAX_SURFACE_SIDE)
        x, y = (np.arange(low[:, axis].min() + pixel_m / 2, high[:, axis].max() + pixel_m, pixel_m) for axis in (0, 1))
        in_column = (x >= low[:, :1]) & (x < high[:, :1])
        in_row = (y >= low[:, 1:]) & (y < high[:, 1:])
        return Surface(x, y, int(self._floors[floor_index]), (in_row.T * density[cells]) @ in_column)


class WindowCache:
    """The windows of a layout under one propagation model. Each is built on first use."""

    def __init__(self, config: SolverConfig, model: PropagationModel, layout: WindowLayout) -> None:
        self.config, self._model, self.layout = config, model, layout
        self._windows: dict[tuple[int, float], SearchWindow] = {}

    def get_window(self, group_index: int, height_m: float) -> SearchWindow:
        """Return the window of one anchor group, for tags at `height_m`."""
        if (group_index, height_m) not in self._windows:
            geometry = self.layout.build_geometry(group_index)
            self._windows[group_index, height_m] = SearchWindow(self.config, self._model, geometry, height_m)
        return self._windows[group_index, height_m]

    def batch_tags(
        self, rssi_dbm: FloatArray, heights_m: FloatArray, classes: BoolArray | bool = False
    ) -> Iterator[tuple[IntArray, SearchWindow]]:
        """Yield batches of the indices of tags that share a window and one of `classes`, each with that window."""
        group_indices, classes = self.layout.select_windows(rssi_dbm), np.broadcast_to(classes, len(heights_m))
        batches = defaultdict[tuple[int, float, bool], list[int]](list)
        for tag, key in enumerate(zip(group_indices.tolist(), heights_m.tolist(), classes.tolist(), strict=True)):
            batches[key].append(tag)
        for (group_index, height_m, _), tags in batches.items():
            window = self.get_window(group_index, height_m)
            batch_size = SCORE_BATCH_SIZE // len(window.log_prior) + 8
            for batch in np.array_split(np.array(tags), max(round(len(tags) / batch_size), 1)):
                yield batch, window
