"""Floor elevations, inferred from the z column of the anchor and survey tables.

A table may give z relative to each row's own floor, or relative to one datum such as the ground or sea level.
All heights and elevations are in metres.
"""

import numpy as np

from motefix.site.schema import Layout
from motefix_calibration.arrays import FloatArray, IntArray

MIN_RISE_FRACTION = 2 / 3
"""Anchors' z may share a datum only if it rises by at least this fraction of `floor_height` with each floor."""


def infer_floor_elevations(z: FloatArray, floor: IntArray, layout: Layout) -> dict[int, float]:
    """Return each floor's elevation if the anchors' `z` share one datum, or an empty dict if `z` is per floor.

    `z` (NaN where not given) and `floor` have shape `(anchor_count,)`. A floor's elevation is the median z of its
    anchors minus their mounting height, which is assumed to be equal on all floors.
    """
    has_z = np.isfinite(z)
    floors = np.unique(floor[has_z])
    median_z = np.array([np.median(z[has_z & (floor == number)]) for number in floors])
    is_within_storey = (median_z >= 0) & (median_z < layout.floor_height)
    is_rising = np.diff(median_z) >= MIN_RISE_FRACTION * layout.floor_height * np.diff(floors)
    if len(floors) < 2 or is_within_storey.all() or not is_rising.all():
        return {}
    mounting_height = median_z[is_within_storey][0] if is_within_storey.any() else layout.tag_height
    known_elevations = dict(zip(floors.tolist(), (median_z - mounting_height).tolist(), strict=True))
    return dict(zip(floor.tolist(), interpolate_elevations(floor, known_elevations, layout).tolist(), strict=True))


def interpolate_elevations(floor: IntArray, known_elevations: dict[int, float], layout: Layout) -> FloatArray:
    """Return the elevation of each `floor`: linear between the known floors, and `floor_height` apart beyond them."""
    known_floors, elevations = zip(*sorted(known_elevations.items()), strict=True)
    floors_beyond = floor - np.clip(floor, known_floors[0], known_floors[-1])
    result: FloatArray = np.interp(floor, known_floors, elevations) + floors_beyond * layout.floor_height
    return result


def infer_survey_heights(z: FloatArray, floor_elevation: FloatArray, layout: Layout) -> FloatArray:
    """Return survey points' heights above their own floors. Both arrays have shape `(survey_point_count,)`.

    Survey points are tag positions, so of the two readings of `z` the one nearer to `tag_height` is chosen, unless it
    would put most points below their floor.
    """
    if np.count_nonzero(z < floor_elevation) > np.count_nonzero(np.isfinite(z)) / 2:
        return z
    return min(z, z - floor_elevation, key=lambda height: float(np.nansum(np.abs(height - layout.tag_height))))
