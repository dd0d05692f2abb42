"""An empirical Bayes prior on a tag's position: a mixture of densities that describe common layouts.

| Component | Describes |
|---|---|
| Uniform | Anywhere in the search area |
| Two corridor bands | Along detected reference links, or else along the lines between neighbouring anchors |
| Perimeter band | Along the convex hull of the reference points, as where all radios are on the outer walls |
| Interior | Inside that hull |
| Survey kernels | Near the survey points, which are taken where tags go |

The weights are fitted by EM: first to the reference points, and by self-calibration to the tags.
"""

from dataclasses import dataclass, replace

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.geometry import Grid, ReferencePoints, SearchArea, compute_anchor_spacing, compute_distances

CELL_BATCH_SIZE = 256
UNREACHABLE_SQUARED_M = 1e9
"""The squared distance to a segment on another floor, or to no segment."""
HULL_SIDE_COUNT = 32
"""Of the polygon that approximates the convex hull."""
_HULL_ANGLES = np.arange(HULL_SIDE_COUNT) * 2 * np.pi / HULL_SIDE_COUNT
HULL_NORMALS = np.column_stack([np.cos(_HULL_ANGLES), np.sin(_HULL_ANGLES)])
COMPONENT_COUNT = 6
UNIFORM, NARROW_CORRIDOR, WIDE_CORRIDOR, PERIMETER, INTERIOR, SURVEY = range(COMPONENT_COUNT)


@dataclass(frozen=True)
class PriorParameters:
    """Widths are in anchor spacings. Chosen by position error on the sites of docs/accuracy.md."""

    corridor_widths: tuple[float, float] = (0.1, 0.25)
    max_segments: int = 400
    neighbour_count: int = 3
    """Without reference links, each anchor is joined to this many of its nearest neighbours."""
    max_validation_points: int = 200
    max_corridor_coverage: float = 0.6
    """If the bands cover more than this fraction of the area, the site is open-plan and they are omitted."""
    perimeter_width: float = 0.12
    max_kernels: int = 500
    kernel_neighbour_rank: int = 3
    """The kernels' bandwidth is the median distance from a survey point to its neighbour of this rank."""
    min_coverage: float = 0.01
    """Added to each component's mean over the area, which bounds its density."""
    pseudocount: float = 0.5
    """Of the Dirichlet prior on the mixture weights, in reference points."""
    min_weight: float = 0.002
    """The initial weight of a component that only tags can support."""
    em_iteration_count: int = 30


PARAMETERS = PriorParameters()


@dataclass(frozen=True)
class Segments:
    """Horizontal line segments. One of zero length is a point."""

    ends: FloatArray
    """(2, segment_count, 2): the x and y of both ends."""
    floor: IntArray
    """(segment_count,)"""

    @staticmethod
    def from_points(points: ReferencePoints, end_indices: IntArray) -> Segments:
        """Join the pairs of reference points in `end_indices` (2, segment_count)."""
        return Segments(points.xyz[end_indices, :2], points.floor[end_indices[0]])

    def compute_squared_distances(self, xyz: FloatArray, floor: IntArray) -> FloatArray:
        """Return the squared horizontal distance from each point to each segment, (point_count, segment_count)."""
        x, y = ((xyz[:, axis, None] - self.ends[0, :, axis]).astype(np.float32) for axis in (0, 1))
        dx, dy = (self.ends[1] - self.ends[0]).astype(np.float32).T
        projection = np.clip((x * dx + y * dy) / (dx**2 + dy**2 + 1e-6), 0, 1)
        squared = (x - projection * dx) ** 2 + (y - projection * dy) ** 2
        masked: FloatArray = np.where(floor[:, None] == self.floor, squared, UNREACHABLE_SQUARED_M)
        return masked


@dataclass(frozen=True)
class PositionPrior:
    """The mixture. Each component is a profile of peak about 1, divided by its mean over the search area."""

    corridors: Segments
    corridor_widths: FloatArray
    """(2,), in metres."""
    hull_offsets: FloatArray
    """(HULL_SIDE_COUNT,): the support function of the hull at HULL_NORMALS."""
    perimeter_width: float
    kernels: Segments
    kernel_bandwidth: float
    coverages: FloatArray
    """(COMPONENT_COUNT,): the mean of each profile."""
    mixture_weights: FloatArray
    """(COMPONENT_COUNT,), with a sum of 1."""

    def compute_log_density(self, xyz: FloatArray, floor: IntArray) -> FloatArray:
        """Return the log density at each point (point_count, 3), relative to that of the uniform component."""
        density = self.evaluate_components(xyz, floor) @ (self.mixture_weights / self.mixture_weights[UNIFORM])
        log_density: FloatArray = np.log(density).astype(np.float32)
        return log_density

    def evaluate_components(self, xyz: FloatArray, floor: IntArray) -> FloatArray:
        """Return each component's density relative to the uniform one, (point_count, COMPONENT_COUNT)."""
        profiles = np.ones((len(xyz), COMPONENT_COUNT))
        for start in range(0, len(xyz), CELL_BATCH_SIZE):
            rows = slice(start, start + CELL_BATCH_SIZE)
            corridor_distances = self.corridors.compute_squared_distances(xyz[rows], floor[rows])
            profiles[rows, NARROW_CORRIDOR : WIDE_CORRIDOR + 1] = self.evaluate_corridors(corridor_distances)
            profiles[rows, SURVEY] = self.sum_kernels(self.kernels.compute_squared_distances(xyz[rows], floor[rows]))
        depth = (self.hull_offsets - xyz[:, :2] @ HULL_NORMALS.T).min(axis=1) / self.perimeter_width
        profiles[:, PERIMETER] = _evaluate_gaussian(depth**2)
        profiles[:, INTERIOR] = _evaluate_gaussian(np.minimum(depth, 0) ** 2)
        return profiles / self.coverages

    def evaluate_corridors(self, squared_distances: FloatArray) -> FloatArray:
        """Evaluate both bands at the distance to the nearest segment. Returns (point_count, 2)."""
        nearest = squared_distances.min(axis=1, initial=UNREACHABLE_SQUARED_M)
        return _evaluate_gaussian(nearest[:, None] / self.corridor_widths**2)

    def sum_kernels(self, squared_distances: FloatArray) -> FloatArray:
        """Evaluate the kernel density estimate, scaled to about 1 among the survey points."""
        total: FloatArray = _evaluate_gaussian(squared_distances / self.kernel_bandwidth**2).sum(axis=1)
        return total / (2 * PARAMETERS.kernel_neighbour_rank)


def fit_position_prior(points: ReferencePoints, detected_pairs: BoolArray, area: SearchArea) -> PositionPrior:
    """Lay out the components, and fit the weights by EM to the leave-one-out density of the reference points.

    `detected_pairs` is (anchor_count, point_count).
    """
    rng, spacing = np.random.default_rng(0), compute_anchor_spacing(points)
    same_floor = points.floor[: points.anchor_count, None] == points.floor
    has_links = bool(detected_pairs.any())
    ends = np.array(np.nonzero((detected_pairs if has_links else _find_neighbouring_anchors(points)) & same_floor))
    ends = ends[:, rng.permutation(ends.shape[1])[: PARAMETERS.max_segments]]
    survey = points.anchor_count + np.flatnonzero(detected_pairs[:, points.anchor_count :].any(axis=0))
    survey = rng.permutation(survey)[: PARAMETERS.max_kernels]
    prior = PositionPrior(
        corridors=Segments.from_points(points, ends),
        corridor_widths=np.array(PARAMETERS.corridor_widths) * spacing,
        hull_offsets=(points.xyz[:, :2] @ HULL_NORMALS.T).max(axis=0),
        perimeter_width=PARAMETERS.perimeter_width * spacing,
        kernels=Segments.from_points(points, np.array([survey, survey])),
        kernel_bandwidth=_estimate_bandwidth(points.xyz[survey, :2]),
        coverages=np.ones(COMPONENT_COUNT),
        mixture_weights=np.eye(COMPONENT_COUNT)[UNIFORM],
    )
    cells = Grid.from_area(area, prior.corridor_widths[0], 1_000).compute_cells(0)
    coverages = np.minimum(prior.evaluate_components(*cells).mean(axis=0) + PARAMETERS.min_coverage, 1)
    prior = replace(prior, coverages=coverages)

    is_collinear = _compute_minor_axis_std(points) < prior.corridor_widths[-1]
    if is_collinear or (has_links and coverages[WIDE_CORRIDOR] > PARAMETERS.max_corridor_coverage):
        ends = ends[:, :0]
        prior = replace(prior, corridors=Segments.from_points(points, ends))
    weights: FloatArray = np.eye(COMPONENT_COUNT)[UNIFORM]
    if len(survey) > PARAMETERS.kernel_neighbour_rank:
        weights = _fit_reference_weights(prior, points, survey, ends, survey)
    elif has_links and ends.size:
        weights = _fit_reference_weights(prior, points, rng.permutation(np.unique(ends)), ends, survey)
    is_supported = np.array([True, *[ends.size > 0] * 2, *[not is_collinear] * 2, len(survey) > 0])
    weights = np.maximum(weights, PARAMETERS.min_weight) * is_supported
    return replace(prior, mixture_weights=weights / weights.sum())


def fit_mixture_weights(densities: FloatArray, pseudocounts: FloatArray, sample_weights: FloatArray) -> FloatArray:
    """Maximize the posterior of a mixture's weights by EM. `densities` is (sample_count, component_count)."""
    weights: FloatArray = (pseudocounts > 0) / np.count_nonzero(pseudocounts)
    for _ in range(PARAMETERS.em_iteration_count):
        weights = weights * (sample_weights @ (densities / (densities @ weights)[:, None])) + pseudocounts
        weights /= weights.sum()
    return weights


def _fit_reference_weights(
    prior: PositionPrior, points: ReferencePoints, held_out: IntArray, corridor_ends: IntArray, survey: IntArray
) -> FloatArray:
    """Fit the weights to the `held_out` points, each without its own corridors and kernel.

    The hull's components get no weight, since the same points define the hull.
    """
    held_out = held_out[: PARAMETERS.max_validation_points]
    xyz, floor = points.xyz[held_out], points.floor[held_out]
    corridor_distances = prior.corridors.compute_squared_distances(xyz, floor)
    corridor_distances[(corridor_ends == held_out[:, None, None]).any(axis=1)] = UNREACHABLE_SQUARED_M
    kernel_distances = prior.kernels.compute_squared_distances(xyz, floor)
    kernel_distances[held_out[:, None] == survey] = UNREACHABLE_SQUARED_M
    profiles = np.ones((len(held_out), COMPONENT_COUNT))
    profiles[:, NARROW_CORRIDOR : WIDE_CORRIDOR + 1] = prior.evaluate_corridors(corridor_distances)
    profiles[:, SURVEY] = prior.sum_kernels(kernel_distances)
    pseudocounts = np.full(COMPONENT_COUNT, PARAMETERS.pseudocount)
    pseudocounts[[PERIMETER, INTERIOR]] = 0
    return fit_mixture_weights(profiles / prior.coverages, pseudocounts, np.ones(len(held_out)))


def _find_neighbouring_anchors(points: ReferencePoints) -> BoolArray:
    """Return the upper triangle of the anchors' k-nearest-neighbour graph, (anchor_count, point_count)."""
    distances = compute_distances(points.anchor_xyz, points.anchor_xyz)
    nearest = np.argsort(distances, axis=1)[:, 1 : PARAMETERS.neighbour_count + 1]
    is_neighbour = np.zeros((points.anchor_count, points.point_count), bool)
    anchors = np.arange(points.anchor_count)[:, None]
    is_neighbour[np.minimum(anchors, nearest), np.maximum(anchors, nearest)] = True
    return is_neighbour


def _estimate_bandwidth(xy: FloatArray) -> float:
    """Return the median distance from a point to its neighbour of rank `kernel_neighbour_rank`; 1 m with too few."""
    if len(xy) <= PARAMETERS.kernel_neighbour_rank:
        return 1.0
    return float(np.median(np.sort(compute_distances(xy, xy), axis=1)[:, PARAMETERS.kernel_neighbour_rank]))


def _evaluate_gaussian(squared_z: FloatArray) -> FloatArray:
    """Return exp(-z² / 2). The exponent is clamped, because subnormal numbers are slow."""
    values: FloatArray = np.exp((-0.5 * squared_z).clip(-30.0, 0.0))
    return values


def _compute_minor_axis_std(points: ReferencePoints) -> float:
    """Return the horizontal standard deviation of the points along their minor principal axis, in metres."""
    centred = points.xyz[:, :2] - points.xyz[:, :2].mean(axis=0)
    return float(max(np.linalg.eigvalsh(centred.T @ centred / len(centred))[0], 0) ** 0.5)
