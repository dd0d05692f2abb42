"""Timing a survey visit, and suggesting where the next one should be."""

import math
from typing import Annotated

import numpy as np
import shapely
from msgspec import Meta, Struct

from motefix.ids import normalize_id
from motefix.readings import NO_SENDER, Readings
from motefix.setup.draft import Draft, DraftPoint, Floor, Metres, Text
from motefix_calibration.arrays import FloatArray

CANDIDATES_PER_AXIS = 30
WALL_MARGIN_M = 0.5
"""A suggested point is at least this far inside a zone, where a person can stand."""
MIN_ZONE_COVERAGE = 0.5
"""Zones describe the whole floor if their area is at least this fraction of that of the anchors' convex hull."""


class VisitRequest(Struct, forbid_unknown_fields=True):
    """A client's request to measure a tag at a position."""

    tag_id: Text
    x: Metres
    y: Metres
    floor: Floor
    duration_s: Annotated[int, Meta(ge=1, le=600)]


class VisitRecorder:
    """Collects one tag's readings during a visit, which starts at the next whole second after `now`."""

    def __init__(self, request: VisitRequest, now: float) -> None:
        self.start = float(math.ceil(now))
        self.end = self.start + request.duration_s
        self.point = DraftPoint(request.tag_id, request.x, request.y, request.floor, start=self.start, end=self.end)
        self.batches: list[Readings] = []
        self.counts_by_node: dict[str, int] = {}
        """The number of readings between the tag and each other radio, by normalized id."""

    def add_readings(self, readings: Readings) -> None:
        """Keep those of `readings` that involve the tag and lie in the visit's interval."""
        keys = list(map(normalize_id, readings.ids))
        tag_key = normalize_id(self.point.id)
        tag_indices = [index for index, key in enumerate(keys) if key == tag_key]
        is_sender = np.isin(readings.tx, tag_indices)
        is_receiver = np.isin(readings.rx, tag_indices) & (readings.tx != NO_SENDER)
        selected = (is_sender | is_receiver) & (readings.t > self.start) & (readings.t <= self.end)
        if selected.any():
            self.batches.append(readings[selected])
        for other in np.where(is_sender, readings.rx, readings.tx)[selected].tolist():
            self.counts_by_node[keys[other]] = self.counts_by_node.get(keys[other], 0) + 1


def suggest_survey_point(draft: Draft, floor: int) -> tuple[float, float] | None:
    """Return the next point of a space-filling design on `floor`, or None if the floor has no anchors.

    Greedy k-medians: of a grid of candidates inside the zones or the anchors' convex hull, take the one that most
    reduces the mean distance from a candidate to its nearest survey point.
    """
    anchor_xy = np.array([(anchor.x, anchor.y) for anchor in draft.anchors if anchor.floor == floor])
    if not len(anchor_xy):
        return None
    candidates = _list_candidates(draft, floor, anchor_xy)
    distances = np.linalg.norm(candidates[:, None] - candidates, axis=2)
    nearest = np.full(len(candidates), np.inf)
    for point in draft.survey:
        if point.floor == floor:
            nearest = np.minimum(nearest, np.linalg.norm(candidates - (point.x, point.y), axis=1))
    x, y = candidates[np.minimum(distances, nearest).mean(axis=1).argmin()].round(2).tolist()
    return x, y


def _list_candidates(draft: Draft, floor: int, anchor_xy: FloatArray) -> FloatArray:
    """Return grid points, shape `(candidate_count, 2)`, in the zones and, if those are partial, among the anchors."""
    polygons = [
        shapely.make_valid(shapely.Polygon(zone.polygon)) for zone in draft.zones if zone.floor in (None, floor)
    ]
    region = shapely.union_all([polygon.buffer(-WALL_MARGIN_M) for polygon in polygons])
    hull = shapely.MultiPoint(anchor_xy).convex_hull.buffer(WALL_MARGIN_M)
    if shapely.union_all(polygons).area < MIN_ZONE_COVERAGE * hull.area or region.is_empty:
        region = region.union(hull)
    x0, y0, x1, y1 = region.bounds
    fractions = (np.arange(CANDIDATES_PER_AXIS) + 0.5) / CANDIDATES_PER_AXIS
    x, y = np.meshgrid(x0 + fractions * (x1 - x0), y0 + fractions * (y1 - y0))
    grid = np.column_stack([x.ravel(), y.ravel()])
    is_inside = shapely.contains_xy(region, grid[:, 0], grid[:, 1])
    return grid[is_inside] if is_inside.any() else grid
