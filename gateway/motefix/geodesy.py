"""Conversion between site coordinates and latitude and longitude, on the WGS 84 local tangent plane."""

import numpy as np

from motefix.config import GeographicOrigin
from motefix_calibration.arrays import FloatArray

WGS84_SEMI_MAJOR_AXIS_M = 6_378_137.0
WGS84_ECCENTRICITY_SQUARED = 6.694_379_990_14e-3


def convert_to_geographic(origin: GeographicOrigin, xy: FloatArray) -> FloatArray:
    """Convert `(n, 2)` metres to `(n, 2)` degrees of latitude and longitude."""
    latitude, longitude = (xy @ _compute_jacobian(origin).T).T
    return np.column_stack([origin.latitude + latitude, _wrap_longitude(origin.longitude + longitude)])


def convert_to_local(origin: GeographicOrigin, degrees: FloatArray) -> FloatArray:
    """Convert `(n, 2)` degrees of latitude and longitude to `(n, 2)` metres: the inverse of `convert_to_geographic`."""
    offsets = np.stack([degrees[:, 0] - origin.latitude, _wrap_longitude(degrees[:, 1] - origin.longitude)])
    xy: FloatArray = np.linalg.solve(_compute_jacobian(origin), offsets).T + 0.0  # the sum turns -0.0 into 0.0
    return xy


def _compute_jacobian(origin: GeographicOrigin) -> FloatArray:
    """Return the derivatives of (latitude, longitude) in degrees by (x, y) in metres at `origin`."""
    bearing, latitude = np.radians([origin.bearing, origin.latitude])
    w_squared = 1 - WGS84_ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    meridian_radius_m = WGS84_SEMI_MAJOR_AXIS_M * (1 - WGS84_ECCENTRICITY_SQUARED) / w_squared**1.5
    parallel_radius_m = WGS84_SEMI_MAJOR_AXIS_M * np.cos(latitude) / w_squared**0.5
    north, east = np.array([[-np.sin(bearing), np.cos(bearing)], [np.cos(bearing), np.sin(bearing)]])
    jacobian: FloatArray = np.degrees([north / meridian_radius_m, east / parallel_radius_m])
    return jacobian


def _wrap_longitude(degrees: FloatArray) -> FloatArray:
    wrapped: FloatArray = (degrees + 180) % 360 - 180
    return wrapped
