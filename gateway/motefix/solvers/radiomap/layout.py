"""The division of a site into search windows, each with a bounded number of cells and anchors.

Anchors are clustered into buildings by single linkage, and a building that is too large for one window is split into
groups by a k-d tree. A group's window has fine cells among its anchors, and coarser ones as far as tags are detected.

The prior density is 1 inside the building's box, which is `bounds` if the site file gives them. At a distance d
outside it, with the anchor spacing s, the density is c / (1 + d / s)^2.5, where c sets the odds of being outside.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix.solvers.base import SolverConfig
from motefix.solvers.radiomap.cells import Resolution, measure_box_distance, subdivide_plane
from motefix.solvers.radiomap.parameters import AREA, WindowParameters
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import compute_distances


class AnchorGroup(NamedTuple):
    """The anchors that select one window."""

    anchor_indices: IntArray
    box: FloatArray
    """(2, 2): the least and the greatest x and y of their building."""
    spacing_m: float
    step_m: float


@dataclass(frozen=True)
class WindowGeometry:
    """The cells and anchors of one window. Arrays are (cell_count,) unless stated."""

    anchor_indices: IntArray
    """The anchors whose readings are scored, sorted."""
    xy: FloatArray
    size_m: FloatArray
    """(cell_count, 2), like `xy`."""
    floor_index: IntArray
    log_area: FloatArray
    """Relative to the area of the finest cells."""
    log_exterior_density: FloatArray
    """0 inside the box."""
    log_anchor_density: FloatArray
    """Of a kernel density estimate of the anchors, relative to its median at the anchors."""
    searched_count: int
    """The cells from this index on lie outside the searched area, and serve only to detect `outside_bounds`."""
    step_m: float
    """The side of the finest cells."""


class WindowLayout:
    """The anchor groups of a site, and the geometry of each one's window."""

    def __init__(self, config: SolverConfig, parameters: WindowParameters) -> None:
        self._config, self._parameters = config, parameters
        points, trusted = config.calibration.reference_points, config.calibration.select_anchors("propagation")
        self._anchors = np.flatnonzero(trusted | ~trusted.any())
        self._xy = points.anchor_xyz[:, :2]
        self._floor_index = np.searchsorted(config.area.floors, points.floor[: points.anchor_count])
        distances = compute_distances(points.anchor_xyz, points.anchor_xyz[self._anchors])
        self._neighbour_distances = np.sort(distances, axis=1)[:, 1:3] if len(self._anchors) > 1 else distances * 0 + 1
        buildings = _cluster_anchors(distances[self._anchors], self._neighbour_distances[self._anchors, -1])
        self.building_count = len(buildings)
        self.groups = [*self._split_building(self._anchors[each], self._compute_box(each)) for each in buildings]
        self._group_indices = np.zeros(points.anchor_count, int)
        for index, group in enumerate(self.groups):
            self._group_indices[group.anchor_indices] = index

    def select_windows(self, rssi_dbm: FloatArray) -> IntArray:
        """Return each tag's group index, from `rssi_dbm` (tag_count, anchor_count).

        It is the group of the weighted medoid of the three strongest anchors, which one outlier cannot displace.
        """
        if len(self.groups) == 1:
            return np.zeros(len(rssi_dbm), int)
        strongest = np.argsort(-rssi_dbm, axis=1)[:, : len(AREA.medoid_weights)]
        weights = (
            np.isfinite(np.take_along_axis(rssi_dbm, strongest, axis=1)) * AREA.medoid_weights[: strongest.shape[1]]
        )
        xy = self._xy[strongest]
        costs = np.matvec(np.linalg.norm(xy[:, :, None] - xy[:, None], axis=-1), weights)
        group_indices: IntArray = self._group_indices[strongest[np.arange(len(strongest)), costs.argmin(axis=1)]]
        return group_indices

    def build_geometry(self, group_index: int) -> WindowGeometry:
        """Lay out the cells of one group's window, on its anchors' floors and the adjacent ones."""
        group, area, parameters = self.groups[group_index], self._config.area, self._parameters
        floor_distance_m = AREA.floor_distance * group.spacing_m
        positions = np.column_stack([self._xy, floor_distance_m * self._floor_index])
        by_distance = np.argsort(compute_distances(positions, positions[group.anchor_indices]).min(axis=1))
        reach_m = self._estimate_reach(group)
        resolution = Resolution(group.step_m, parameters.interior_ratio, parameters.exterior_ratio)
        group_xy, group_floors = self._xy[group.anchor_indices], self._floor_index[group.anchor_indices]
        floors = range(max(int(group_floors.min()) - 1, 0), min(int(group_floors.max()) + 2, len(area.floors)))
        floors = range(len(area.floors)) if len(self.groups) == 1 else floors
        outer_m = reach_m if area.is_bounded else 2 * reach_m
        layers = [
            subdivide_plane(group.box, outer_m, group_xy, floor_distance_m * abs(group_floors - floor), resolution)
            for floor in floors
        ]
        xy, size_m = map(np.concatenate, zip(*layers, strict=True))
        floor_index = np.repeat(floors, [len(layer.centre) for layer in layers])

        # A cell whose nearest anchor is not scored belongs to another window. Very wide `bounds` are cut short.
        candidates = by_distance[: 3 * parameters.max_anchors]
        cell_positions = np.column_stack([xy, floor_distance_m * floor_index])
        distances = compute_distances(cell_positions, positions[candidates])
        is_own = distances.argmin(axis=1) < parameters.max_anchors
        is_own &= distances.min(axis=1) < distances.min() + 3 * reach_m
        anchor_distances = compute_distances(positions[group.anchor_indices], positions[candidates])
        exterior_m = measure_box_distance(xy, group.box)
        searched_m, tolerance_m = (0, AREA.bounds_tolerance * group.spacing_m) if area.is_bounded else (reach_m, 0)
        searched = np.flatnonzero(is_own & (exterior_m <= searched_m))
        if not len(searched):  # the group is far outside `bounds`, so its tags are reported at the nearest cell
            searched = np.where(exterior_m > 0, np.inf, distances.min(axis=1)).argmin(keepdims=True)
        cells = np.r_[searched, np.flatnonzero(is_own & (exterior_m > searched_m + tolerance_m))]
        return WindowGeometry(
            anchor_indices=np.sort(by_distance[: parameters.max_anchors]),
            xy=xy[cells],
            size_m=size_m[cells],
            floor_index=floor_index[cells],
            log_area=np.log(size_m[cells].prod(axis=1) / group.step_m**2, dtype=np.float32),
            log_exterior_density=np.log(self._compute_density(xy[cells], group), dtype=np.float32),
            log_anchor_density=_estimate_log_density(distances[cells], anchor_distances, group.spacing_m),
            searched_count=len(searched),
            step_m=group.step_m,
        )

    def _compute_density(self, xy: FloatArray, group: AnchorGroup) -> FloatArray:
        """Return the prior density at `xy`, relative to that inside the box. Zones outside it raise the density."""
        exterior_m, is_bounded = measure_box_distance(xy, group.box), self._config.area.is_bounded
        odds = AREA.bounded_exterior_odds if is_bounded else AREA.exterior_odds
        odds /= (
            1 + (self._config.calibration.propagation_model.gain_variance / AREA.identifiable_gain_variance_db2) ** 2
        )
        extent, spacing_m, exponent = np.ptp(group.box, axis=0), group.spacing_m, AREA.density_exponent
        profile_integral = 2 * spacing_m * (extent.sum() + np.pi * spacing_m / (exponent - 2)) / (exponent - 1)
        edge_density = min(odds * extent.prod() / profile_integral, AREA.max_edge_density)
        density = edge_density / (1 + exterior_m / spacing_m) ** exponent
        if not is_bounded and len(self._config.zone_boxes):
            zone_boxes = np.reshape(self._config.zone_boxes, (-1, 2, 2))
            zone_boxes = zone_boxes[((zone_boxes[:, 0] < group.box[0]) | (zone_boxes[:, 1] > group.box[1])).any(axis=1)]
            in_zone = ((xy[:, None] >= zone_boxes[:, 0]) & (xy[:, None] <= zone_boxes[:, 1])).all(axis=2).any(axis=1)
            zone_area = np.ptp(zone_boxes, axis=1).prod(axis=1).sum()
            density = np.maximum(density, in_zone * odds * extent.prod() / max(zone_area, extent.prod()))
        return np.where(exterior_m > 0, density, 1)

    def _estimate_reach(self, group: AnchorGroup) -> float:
        """Return the distance at which the path-loss trend of a strong tag meets the sensitivity, within limits."""
        model = self._config.calibration.propagation_model
        intercept_dbm, slope_db = model.weights.trend[:2].tolist()
        decades = (intercept_dbm + AREA.reach_margin_db - model.sensitivity_dbm) / max(-slope_db, 1)
        min_m, max_m = np.multiply(AREA.reach_limits, group.spacing_m).tolist()
        corners = np.reshape(self._config.zone_boxes, (-1, 2))
        max_m = max(max_m, measure_box_distance(corners, group.box).max(initial=0))
        return float(np.clip(10 ** min(decades, 9), min_m, max_m))

    def _compute_box(self, members: IntArray) -> FloatArray:
        """Return `bounds`, or else the box of a building's anchors and of the survey points nearest to them."""
        area, points = self._config.area, self._config.calibration.reference_points
        if area.is_bounded:
            return np.reshape(area.bounds, (2, 2)).astype(float)
        anchors, survey_xy = self._anchors[members], points.xyz[points.anchor_count :, :2]
        nearest = compute_distances(survey_xy, self._xy[self._anchors]).argmin(axis=1)
        xy = np.vstack([self._xy[anchors], survey_xy[np.isin(nearest, members)]])
        margin_m = max(AREA.min_margin_m, AREA.margin * float(np.median(self._neighbour_distances[anchors])))
        return np.array([xy.min(axis=0) - margin_m, xy.max(axis=0) + margin_m])

    def _split_building(self, anchors: IntArray, box: FloatArray) -> Iterator[AnchorGroup]:
        """Yield groups of `anchors` whose fine cells fit into a window, by halving along floors or the longer side."""
        parameters, xy, floors = self._parameters, self._xy[anchors], self._floor_index[anchors]
        spacing_m = float(np.median(self._neighbour_distances[anchors]))
        length_scale = self._config.calibration.propagation_model.basis_functions.length_scale
        step_m = min(spacing_m, length_scale / 2) / parameters.cells_per_spacing
        step_m = max(step_m, self._config.grid_step_m * parameters.min_step_factor)
        fine_radius_m = 2 * step_m * parameters.interior_ratio
        corners = np.array([xy.min(axis=0) - fine_radius_m, xy.max(axis=0) + fine_radius_m]).clip(box[0], box[1])
        fine_area = min(np.ptp(corners, axis=0).prod() * len(set(floors)), len(anchors) * np.pi * fine_radius_m**2)
        # A window also needs room for the anchors around its group.
        max_anchors = parameters.max_anchors // (1 if len(anchors) == len(self._anchors) else 2)
        if len(anchors) == 1 or (fine_area <= parameters.max_fine_cells * step_m**2 and len(anchors) <= max_anchors):
            yield AnchorGroup(anchors, box, spacing_m, step_m)
            return
        if np.ptp(floors):
            is_low = floors <= (floors.min() + floors.max()) // 2
            halves = [anchors[is_low], anchors[~is_low]]
        else:
            halves = np.array_split(anchors[np.argsort(xy[:, np.ptp(xy, axis=0).argmax()], kind="stable")], 2)
        for half in halves:
            yield from self._split_building(half, box)


def _estimate_log_density(cell_distances: FloatArray, anchor_distances: FloatArray, spacing_m: float) -> FloatArray:
    """Sum Gaussian kernels over each row of distances to the anchors. Return the cells' log ratio to the anchors'."""
    at_cells, at_anchors = (
        np.exp((np.square(distances, dtype=np.float32) / (-2 * spacing_m**2)).clip(-30.0, 0.0)).sum(axis=1)
        for distances in (cell_distances, anchor_distances)
    )
    density_ratio = np.maximum(at_cells / np.median(at_anchors), AREA.min_anchor_density)
    log_density: FloatArray = np.log(density_ratio, dtype=np.float32)
    return log_density


def _cluster_anchors(distances: FloatArray, spacings_m: FloatArray) -> list[IntArray]:
    """Return the connected components of the anchors that are within a few of either's `spacings_m` of each other."""
    is_linked = distances <= AREA.building_gap * np.maximum.outer(spacings_m, spacings_m)
    unassigned = np.ones(len(distances), bool)
    components: list[IntArray] = []
    while unassigned.any():
        members = frontier = np.arange(len(distances)) == unassigned.argmax()
        while frontier.any():
            frontier = is_linked[frontier].any(axis=0) & ~members
            members = members | frontier
        components.append(np.flatnonzero(members))
        unassigned &= ~members
    return components
