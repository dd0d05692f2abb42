"""Details of the tag or anchor that a client has selected, computed on request."""

import numpy as np

from motefix.engine.results import EngineSnapshot
from motefix.solvers.base import Surface
from motefix.web.raster import Raster, quantize_raster
from motefix_calibration.calibration import Calibration
from motefix_calibration.range_regression import MIN_REGRESSION_LINKS, extract_regression_samples

MIN_RELATIVE_PROBABILITY = 1e-3
"""A surface is cropped to the cells above this fraction of its peak."""
MAX_SURFACE_CELLS = 20_000
MIN_RSSI_RANGE_DB = 0.1
"""Links that span less than this do not determine a slope."""


def describe_tag(snapshot: EngineSnapshot, key: str) -> dict[str, object]:
    """Return `heard`, a tag's (anchor id, RSSI in dBm) pairs from the strongest, and its probability `surface`."""
    rssi_dbm, ids = snapshot.tags[key].rssi_dbm, snapshot.solver.calibration.reference_points.ids
    readings = []
    if rssi_dbm is not None:
        strongest_first = (index for index in np.argsort(-rssi_dbm) if np.isfinite(rssi_dbm[index]))
        readings = [(ids[index], round(float(rssi_dbm[index]), 1)) for index in strongest_first]
    surface = snapshot.compute_surface(key)
    return {"heard": readings, "surface": _crop_surface(surface) if surface else None}


def _crop_surface(surface: Surface) -> Raster | None:
    """Crop a surface to its non-negligible cells, subsample it to about MAX_SURFACE_CELLS, and normalize its peak."""
    peak = float(surface.values.max())
    row_indices, column_indices = np.nonzero(surface.values > MIN_RELATIVE_PROBABILITY * peak)
    if not len(row_indices):
        return None
    stride = int(np.sqrt(np.ptp(row_indices) * np.ptp(column_indices) / MAX_SURFACE_CELLS)) + 1
    rows, columns = (
        slice(max(indices.min() - 1, 0), indices.max() + 2, stride) for indices in (row_indices, column_indices)
    )
    values = surface.values[rows, columns] / peak
    return quantize_raster(surface.x[columns], surface.y[rows], surface.floor, values, 0, 1)


def describe_anchor_links(calibration: Calibration, anchor_index: int) -> dict[str, object]:
    """Return an anchor's `links` as (other id, dBm, metres), and `own`, their least-squares slope and intercept."""
    points = calibration.reference_points
    all_rssi_dbm, all_log_distances = extract_regression_samples(points, calibration.training_links)
    linked = np.flatnonzero(np.isfinite(all_rssi_dbm[anchor_index]))
    rssi_dbm, log_distance = all_rssi_dbm[anchor_index, linked], all_log_distances[anchor_index, linked]
    links = [
        (points.ids[index], round(rssi, 1), round(distance_m, 2))
        for index, rssi, distance_m in zip(linked, rssi_dbm.tolist(), (10**log_distance).tolist(), strict=True)
    ]
    has_slope = len(linked) >= MIN_REGRESSION_LINKS and np.ptp(rssi_dbm) > MIN_RSSI_RANGE_DB
    return {"links": links, "own": np.polyfit(rssi_dbm, log_distance, 1).tolist() if has_slope else None}
