"""Exact minimization over a grid, by branch and bound on a quadtree of tiles.

The cost of point p is Σᵢ wᵢ loss((vᵢ(p) - targetᵢ)²), where vᵢ(p) is the point's value for anchor i (a distance or its
logarithm) and the loss is non-decreasing. The interval of vᵢ over a tile therefore gives a lower bound on the cost of
all its points, and a tile whose bound is not below the incumbent's cost is pruned.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray

MAX_ROOT_TILES = 48
"""On each floor."""
BLOCK_SIZE = 48_000
"""Array elements processed at once, so that they stay in the processor's cache."""
GRANDCHILD_COUNT = 16
MIN_ANCHORS_FOR_LOSS_BOUND = 20
"""For a single tag and fewer anchors, the loss costs less than the additional calls of its lower bound."""

_ZEROS = np.zeros(2 * BLOCK_SIZE, np.float32)
"""`np.fmax` is several times slower with a scalar operand."""

type LossFunction = Callable[[FloatArray], FloatArray]
"""Maps squared residuals, which it may overwrite, to losses. It is non-decreasing, and 0 at 0."""


class _TileLevel(NamedTuple):
    """The children of each tile of the level above. Shapes are (parent_count, child_count * anchor_count)."""

    minimum: FloatArray
    maximum: FloatArray | None
    """None if the children are points."""
    child_count: int


def build_nested_grid(x: FloatArray, y: FloatArray, z: FloatArray) -> tuple[FloatArray, int]:
    """Return the grid's points (point_count, 3), in Z-order within each root tile, and the depth of the quadtree.

    Points on the edges are repeated to fill incomplete tiles.
    """
    depth = 2
    while np.ceil(len(x) / 2**depth) * np.ceil(len(y) / 2**depth) > MAX_ROOT_TILES:
        depth += 1
    row, column = np.mgrid[: len(y) : 2**depth, : len(x) : 2**depth].reshape(2, -1)
    row_offset, column_offset = np.divmod(np.arange(4), 2)
    for level in reversed(range(depth)):
        row = (row[:, None] + row_offset * 2**level).ravel()
        column = (column[:, None] + column_offset * 2**level).ravel()
    plane = np.column_stack([x[np.minimum(column, len(x) - 1)], y[np.minimum(row, len(y) - 1)]])
    return np.column_stack([np.tile(plane, (len(z), 1)), np.repeat(z, len(plane))]), depth


class BranchAndBoundSearch:
    """A tree of tiles over `values` (point_count, anchor_count), in the order and depth of `build_nested_grid`."""

    def __init__(
        self, values: FloatArray, depth: int, weights: FloatArray, loss: LossFunction, loss_bound: LossFunction
    ) -> None:
        """`values` are float32. `loss_bound` never exceeds `loss`, and is cheaper to compute."""
        self._weights = weights.astype(np.float32)
        self._intervals = [(values, values)]
        for _ in range(depth):
            self._intervals.append(_merge_siblings(*self._intervals[-1]))
        self._loss, self._loss_bound = loss, loss_bound
        self._point_level = _TileLevel(values, None, 1)
        """Each point as its own only child, for the exact cost."""

    @cached_property
    def _levels(self) -> list[_TileLevel]:
        """From the root to the points."""
        return _build_levels(self._intervals[::-1])

    @cached_property
    def _alternate_levels(self) -> list[_TileLevel]:
        """Every second level, for a single tag: numpy's overhead on each call then outweighs the arithmetic."""
        return _build_levels(self._intervals[::2][::-1])

    @cached_property
    def _grandchildren(self) -> IntArray:
        """(tile_count, GRANDCHILD_COUNT): the indices of each tile's children in `_alternate_levels`."""
        return np.arange(len(self._point_level.minimum)).reshape(-1, GRANDCHILD_COUNT)

    def find_minima(self, targets: FloatArray) -> IntArray:
        """Return the index of the least-cost point for each row of `targets` (tag_count, anchor_count).

        An anchor whose target is NaN adds no cost.
        """
        targets = targets.astype(np.float32)
        if len(targets) == 1:
            return np.array([self._find_minimum(targets)])
        tag, tile = np.arange(len(targets)), np.zeros(len(targets), int)
        best_point, best_cost = tile.copy(), np.full(len(targets), np.inf, np.float32)
        for depth, level in enumerate([*self._levels, self._point_level]):
            bounds = self._bound_pairs(level, targets, tag, tile)
            if depth % 2 == 0 or level is self._point_level:
                best_tags, best_tiles = _select_best_children(tag, tile, bounds, len(targets))
                points, cost = self._descend_greedily(depth, targets, best_tags, best_tiles)
                improves = cost < best_cost[best_tags]
                best_point[best_tags[improves]], best_cost[best_tags[improves]] = points[improves], cost[improves]
            survivors = np.flatnonzero(bounds.ravel() < best_cost.take(tag).repeat(level.child_count))
            pair = survivors // level.child_count
            tag, tile = tag.take(pair), (tile.take(pair) - pair) * level.child_count + survivors
        return best_point

    def _descend_greedily(
        self, depth: int, targets: FloatArray, tags: IntArray, tiles: IntArray
    ) -> tuple[IntArray, FloatArray]:
        """Follow the least bound from each of `tiles` at `depth` to a point. Return the points and their costs."""
        for level in self._levels[depth + 1 :]:
            tiles = tiles * level.child_count + self._bound_pairs(level, targets, tags, tiles).argmin(axis=1)
        return tiles, self._bound_pairs(self._point_level, targets, tags, tiles)[:, 0]

    def _find_minimum(self, target: FloatArray) -> int:
        """Return the least-cost point for one `target` (1, anchor_count)."""
        root, *levels = self._alternate_levels
        loss = self._loss_bound if target.size >= MIN_ANCHORS_FOR_LOSS_BOUND else self._loss
        bounds = self._bound_children(root, 0, target.repeat(root.child_count, axis=0).ravel(), loss)
        repeated_target = target.repeat(GRANDCHILD_COUNT, axis=0).ravel()
        best_point = int(bounds.argmin())
        for level in levels:
            costs = self._bound_children(level, best_point, repeated_target, self._loss)
            child = int(costs.argmin())
            best_point, best_cost = best_point * GRANDCHILD_COUNT + child, costs[child]

        tiles = (bounds < best_cost).nonzero()[0]
        for level in levels:
            bounds = self._bound_children(level, tiles, repeated_target, loss)
            is_surviving = bounds < best_cost
            tiles = self._grandchildren.take(tiles, axis=0).ravel()[is_surviving]
        if not len(tiles):
            return best_point
        is_exact = loss is self._loss
        costs = bounds[is_surviving] if is_exact else self._bound_children(self._point_level, tiles, target, self._loss)
        index = costs.argmin()
        return int(tiles[index]) if costs[index] < best_cost else best_point

    def _bound_pairs(self, level: _TileLevel, targets: FloatArray, tags: IntArray, parents: IntArray) -> FloatArray:
        """Apply `_bound_children` to each pair of one of `tags` and `parents`. Return (pair_count, child_count)."""
        loss = self._loss if level is self._point_level else self._loss_bound
        targets = targets.repeat(level.child_count, axis=0).reshape(len(targets), -1)
        batch_size = max(1, BLOCK_SIZE // targets.shape[1])
        bounds = np.empty((len(parents), level.child_count), np.float32)
        for start in range(0, len(parents), batch_size):
            batch = slice(start, start + batch_size)
            children = self._bound_children(level, parents[batch], targets.take(tags[batch], axis=0), loss)
            bounds[batch] = children.reshape(-1, level.child_count)
        return bounds

    def _bound_children(
        self, level: _TileLevel, parents: IntArray | int, target: FloatArray, loss: LossFunction
    ) -> FloatArray:
        """Return a lower bound on the cost of each child of `parents`, flat. `target` is repeated for each child."""
        residual = level.minimum.take(parents, axis=0)
        if level.maximum is not None:  # the value in the tile's interval that is nearest to the target
            np.maximum(residual, target, out=residual)
            np.minimum(residual, level.maximum.take(parents, axis=0), out=residual)
        residual -= target
        squares = np.square(residual, out=residual).ravel()
        np.fmax(squares, _ZEROS[: len(squares)] if len(squares) <= len(_ZEROS) else 0, out=squares)  # NaN becomes 0
        bounds: FloatArray = loss(squares).reshape(-1, len(self._weights)).dot(self._weights)
        return bounds


def _select_best_children(
    tags: IntArray, parents: IntArray, bounds: FloatArray, tag_count: int
) -> tuple[IntArray, IntArray]:
    """Return the distinct `tags`, which are sorted, and each one's tile of least bound among `bounds` (pair, child)."""
    child_count = bounds.shape[1]
    child_tags, least_bounds = tags.repeat(child_count), np.full(tag_count, np.inf, np.float32)
    np.minimum.at(least_bounds, child_tags, bounds.ravel())
    rows = np.flatnonzero(bounds.ravel() == least_bounds[child_tags])
    pair, child = np.divmod(rows[np.diff(child_tags[rows], prepend=-1) > 0], child_count)
    return tags[pair], parents[pair] * child_count + child


def _merge_siblings(minimum: FloatArray, maximum: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the intervals of the parent tiles. `minimum` and `maximum` are (tile_count, anchor_count)."""
    anchor_count = minimum.shape[1]
    parent_minimum, parent_maximum = np.empty((2, len(minimum) // 4, anchor_count), np.float32)
    batch_size = max(1, BLOCK_SIZE // (4 * anchor_count))
    for start in range(0, len(parent_minimum), batch_size):
        parents = slice(start, start + batch_size)
        for merge, tiles, merged in ((np.minimum, minimum, parent_minimum), (np.maximum, maximum, parent_maximum)):
            siblings = tiles.reshape(-1, 4, anchor_count)[parents].swapaxes(0, 1).copy()  # contiguous is faster
            merge.reduce(siblings, out=merged[parents])
    return parent_minimum, parent_maximum


def _build_levels(intervals: Sequence[tuple[FloatArray, FloatArray]]) -> list[_TileLevel]:
    """Group the minima and maxima (tile_count, anchor_count) of each level, coarsest first, by parent tile."""
    levels, parent_count = [], 1
    for minimum, maximum in intervals:
        child_count = len(minimum) // parent_count
        child_maximum = None if maximum is minimum else maximum.reshape(parent_count, -1)
        levels.append(_TileLevel(minimum.reshape(parent_count, -1), child_maximum, child_count))
        parent_count = len(minimum)
    return levels
