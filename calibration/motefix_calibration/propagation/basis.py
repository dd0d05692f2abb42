"""The basis functions of the propagation model. A link's RSSI is their weighted sum:

    rssi(i, j) = trend(i, j) + attenuation field integrated from i to j + radio_i(bearing) + radio_j(bearing)

The attenuation field is a sum of Gaussian radial basis functions on a regular grid of knots, as in radio
tomography. Horizontal vectors are complex numbers, x + iy, so that powers of a unit vector give circular harmonics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from motefix_calibration.arrays import ComplexArray, FloatArray, IntArray
from motefix_calibration.geometry import MIN_DISTANCE_M
from motefix_calibration.numerics import compute_log10


@dataclass(frozen=True)
class BasisParameters:
    """Stored weights refer to these functions, so all but the knot layout are part of the calibration format."""

    quadrature_point_count: int = 8
    """Of the midpoint rule that integrates the attenuation field along a link."""
    relative_knot_spacing: float = 0.27
    """In units of `length_scale`. Chosen by position error on the sites of docs/accuracy.md."""
    max_knots: int = 500
    """Bounds the cubic cost of the regression."""
    extra_knots: int = 3
    """On each axis, so that the field extends past the outermost reference points."""
    pixels_per_knot: int = 4
    """The resolution of the lookup table of the field."""
    table_margin_knots: int = 2
    """The lookup table extends this far past the last knot, where its basis function has decayed to 2%."""
    near_field_peak: float = 0.2
    """The link length, in units of `length_scale`, at which the near-field terms are largest."""
    near_field_displacement: float = 0.3
    """The displacement of a radio, in units of `length_scale`, that scales the near-field terms."""


PARAMETERS = BasisParameters()

SLOPE_TERM, CURVATURE_TERM = 1, 4
"""The indices of log distance and of its square among the trend terms."""
RADIO_TERM_GROUPS = np.array([0, 1, 1, 2, 2, 3, 3, 4, 4])
"""The variance group of each radio term: gain, near field, and the three harmonics of the antenna pattern."""
RADIO_TERM_MEAN_SQUARES = np.array([1, 0.1, 0.1, *[0.5] * 6])
"""The mean square of each radio term over a radio's links."""


class LinkPaths(NamedTuple):
    """Straight paths between radios, in metres. All arrays broadcast together."""

    start: ComplexArray
    displacement: ComplexArray
    """Horizontal, from the start to the end."""
    rise: FloatArray
    length: FloatArray
    """In three dimensions; at least MIN_DISTANCE_M."""
    start_floor: IntArray
    end_floor: IntArray


@dataclass(frozen=True)
class BasisFunctions:
    """The layout of one site's basis functions."""

    length_scale: float
    """The median link length, in metres."""
    origin: FloatArray
    """The x and y of the first knot."""
    knot_spacing: float
    knot_shape: tuple[int, int, int]
    """(floor_count, row_count, column_count)"""
    floors: IntArray

    @classmethod
    def from_points(cls, xyz: FloatArray, floor: IntArray, length_scale: float) -> Self:
        """Lay a grid of knots over the bounding box of `xyz`, coarsened until it has at most `max_knots`."""
        floors, (width, depth) = np.unique(floor), np.ptp(xyz[:, :2], axis=0)
        spacing, extra = PARAMETERS.relative_knot_spacing * length_scale, PARAMETERS.extra_knots
        # With very many floors, even the coarsest grid exceeds max_knots.
        max_knots = max(PARAMETERS.max_knots, len(floors) * (extra + 1) ** 2)
        while len(floors) * (width / spacing + extra) * (depth / spacing + extra) > max_knots:
            spacing *= 1.1
        row_count, column_count = int(depth / spacing) + extra, int(width / spacing) + extra
        centre = xyz[:, :2].min(axis=0) + np.array([width, depth]) / 2
        origin = centre - spacing * (np.array([column_count, row_count]) - 1) / 2
        return cls(length_scale, origin, spacing, (len(floors), row_count, column_count), floors)

    def build_paths(
        self, start_xyz: FloatArray, start_floor: IntArray, end_xyz: FloatArray, end_floor: IntArray
    ) -> LinkPaths:
        """Build single-precision paths between points (..., 3), relative to `origin` to limit rounding error."""
        start, end = (
            ((xyz[..., 0] - self.origin[0]) + 1j * (xyz[..., 1] - self.origin[1])).astype(np.complex64)
            for xyz in (start_xyz, end_xyz)
        )
        displacement = end - start
        rise = end_xyz[..., 2].astype(np.float32) - start_xyz[..., 2].astype(np.float32)
        length = np.sqrt(np.maximum(displacement.real**2 + displacement.imag**2 + rise**2, MIN_DISTANCE_M**2))
        return LinkPaths(start, displacement, rise, length, start_floor, end_floor)

    def evaluate_trend_terms(self, paths: LinkPaths) -> list[FloatArray]:
        """Evaluate the site-wide terms.

        They are: intercept, log distance, floors crossed, sine of the elevation angle, squared log distance, and the
        second and fourth circular harmonics of the bearing, which capture a building's axes.
        """
        second_harmonic = np.square(paths.displacement * (1 / paths.length))  # complex division is slow
        fourth_harmonic, log_length = np.square(second_harmonic), compute_log10(paths.length)
        floors_crossed = np.abs(paths.start_floor - paths.end_floor).astype(np.float32) + np.zeros_like(paths.length)
        return [
            np.ones_like(paths.length),
            log_length,
            floors_crossed,
            np.abs(paths.rise) / paths.length,
            (log_length - math.log10(self.length_scale)) ** 2,
            second_harmonic.real,
            second_harmonic.imag,
            fourth_harmonic.real,
            fourth_harmonic.imag,
        ]

    def evaluate_radio_terms(self, displacement: ComplexArray, length: FloatArray) -> list[FloatArray]:
        """Evaluate one radio's terms for links that leave it along `displacement`, in RADIO_TERM_GROUPS' order."""
        direction = displacement * (1 / length)
        near_field = self.compute_near_field_envelope(length) * direction
        second_harmonic = direction * direction
        harmonics = near_field, direction, second_harmonic, second_harmonic * direction
        return [np.ones_like(length), *(part for harmonic in harmonics for part in (harmonic.real, harmonic.imag))]

    def compute_near_field_envelope(self, length: FloatArray) -> FloatArray:
        """Return the regularized sensitivity of log distance to a small displacement of a radio.

        Objects beside a radio affect its short links most, much as such a displacement would.
        """
        peak_length = PARAMETERS.near_field_peak * self.length_scale
        envelope: FloatArray = (
            PARAMETERS.near_field_displacement * self.length_scale * length / (length**2 + peak_length**2)
        )
        return envelope

    def integrate_field_terms(self, paths: LinkPaths) -> FloatArray:
        """Integrate each knot's radial basis function along each path. Returns (link_count, knot_count)."""
        x, y, floor_index = (np.stack(part, axis=-1) for part in zip(*self._compute_quadrature(paths), strict=True))
        floor_count, row_count, column_count = self.knot_shape
        on_floor = floor_index[..., None] == np.arange(floor_count)
        row_terms = on_floor[..., None] * _evaluate_gaussians(y, row_count)[:, :, None]
        row_terms = row_terms.reshape(len(x), PARAMETERS.quadrature_point_count, floor_count * row_count)
        sums = row_terms.transpose(0, 2, 1) @ _evaluate_gaussians(x, column_count)
        knot_count = floor_count * row_count * column_count
        integrals: FloatArray = sums.reshape(len(x), knot_count) * self._compute_quadrature_weight(paths)[:, None]
        return integrals

    def integrate_field(self, paths: LinkPaths, knot_weights: FloatArray) -> FloatArray:
        """Approximate `integrate_field_terms(paths) @ knot_weights` with a nearest-pixel lookup table of the field."""
        if not knot_weights.any():  # the prior model
            return np.zeros_like(paths.length)
        _, row_count, column_count = self.knot_shape
        margin, resolution = PARAMETERS.table_margin_knots, PARAMETERS.pixels_per_knot
        row_terms, column_terms = (
            _evaluate_gaussians(np.arange(-margin, count + margin, 1 / resolution), count)
            for count in (row_count, column_count)
        )
        table = (row_terms @ knot_weights.reshape(self.knot_shape) @ column_terms.T).astype(np.float32)
        _, height, width = table.shape

        total = np.zeros_like(paths.length)
        for x, y, floor_index in self._compute_quadrature(paths, resolution, margin * resolution + 0.5):
            pixel = y.clip(0.0, height - 1.0, out=y).astype(np.int32)
            if len(table) > 1:
                pixel += floor_index * height
            pixel *= width
            pixel += x.clip(0.0, width - 1.0, out=x).astype(np.int32)
            total += table.take(pixel, mode="clip")  # the mode that checks the indices is slower
        return total * self._compute_quadrature_weight(paths)

    def _compute_quadrature_weight(self, paths: LinkPaths) -> FloatArray:
        """Return the weight of each quadrature point. The integral is normalized by the square root of the length."""
        weight: FloatArray = np.sqrt(paths.length / self.length_scale) / PARAMETERS.quadrature_point_count
        return weight

    def _compute_quadrature(
        self, paths: LinkPaths, scale: float = 1, offset: float = 0
    ) -> Iterator[tuple[FloatArray, FloatArray, IntArray]]:
        """Yield each quadrature point's x and y, and the floor index of the path's nearer end.

        The coordinates are in knot spacings, times `scale`, plus `offset`.
        """
        count, scale = PARAMETERS.quadrature_point_count, scale / self.knot_spacing
        floor_indices = [
            np.searchsorted(self.floors[:-1], floor).astype(np.int32) for floor in (paths.start_floor, paths.end_floor)
        ]
        step_x, step_y = paths.displacement.real * (scale / count), paths.displacement.imag * (scale / count)
        x, y = paths.start.real * scale + offset + step_x / 2, paths.start.imag * scale + offset + step_y / 2
        for n in range(count):
            yield x + n * step_x, y + n * step_y, floor_indices[2 * n // count]


def _evaluate_gaussians(coordinate: FloatArray, knot_count: int) -> FloatArray:
    """Evaluate exp(-(coordinate - k)²) for each knot k on one axis. The exponent is clamped to avoid subnormals."""
    offset = (coordinate[..., None] - np.arange(knot_count)).astype(np.float32)
    values: FloatArray = np.exp(-np.minimum(offset**2, 16))
    return values
