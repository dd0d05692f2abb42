"""A scalar field over one floor, quantized to 8 bits for the page."""

import numpy as np
from msgspec import Struct

from motefix_calibration.arrays import FloatArray


class Raster(Struct):
    """An 8-bit image in site coordinates."""

    floor: int
    extent: tuple[float, float, float, float]
    """x0, y0, x1, y1 of the cells' outer edges, in metres."""
    columns: int
    low: float
    high: float
    levels: bytes
    """Row-major from y0, with 0 for `low` and 255 for `high`."""


def quantize_raster(x: FloatArray, y: FloatArray, floor: int, values: FloatArray, low: float, high: float) -> Raster:
    """Scale `values`, shape `(len(y), len(x))`, from `low`..`high` to bytes. `x` and `y` are square cells' centres."""
    half_step = max(np.ptp(axis) / max(len(axis) - 1, 1) for axis in (x, y)) / 2 or 0.5
    extent = float(x[0] - half_step), float(y[0] - half_step), float(x[-1] + half_step), float(y[-1] + half_step)
    levels = np.rint(255 * np.clip(np.nan_to_num((values - low) / (high - low)), 0, 1)).astype(np.uint8)
    return Raster(int(floor), extent, len(x), float(low), float(high), levels.tobytes())
