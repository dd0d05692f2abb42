"""The paper's square grid and its path-loss model: gain = (distance / near) ** -exponent, and 1 within `near`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from motefix.errors import MotefixError
from motefix_calibration.arrays import FloatArray


@dataclass(frozen=True)
class Grid:
    """`columns` x `rows` square cells, each `step` metres wide, indexed from 0 in row-major order."""

    columns: int
    rows: int
    step: float = 1.0

    def __post_init__(self) -> None:
        if not (self.columns >= 1 and self.rows >= 1 and 0 < self.step < np.inf):
            raise MotefixError(f"{self}: columns, rows and step must be positive")

    def __len__(self) -> int:
        return self.columns * self.rows

    def positions(self, cells: ArrayLike) -> FloatArray:
        """Convert cell indices to x and y in metres from cell 0 (equation 16). Adds a last axis of length 2."""
        row, column = np.unravel_index(np.asarray(cells, int), (self.rows, self.columns))
        xy: FloatArray = np.stack([column, row], axis=-1) * float(self.step)
        return xy

    def attenuation(
        self,
        sensors: ArrayLike | None = None,
        exponent: float = 2.0,
        near: float = 1.0,
        fading: np.random.Generator | None = None,
    ) -> FloatArray:
        """Compute the linear power gain from every cell to each sensor (equations 17 and 18).

        Args:
            sensors: Cell index of each sensor. By default every cell has one.
            exponent: Path-loss exponent.
            near: Reference distance in metres, within which the gain is 1.
            fading: If given, draws Rayleigh fading for each longer path: an exponential power gain with mean 1.

        Returns:
            Shape (sensor_count, cell_count).
        """
        if not (0 < exponent < np.inf and 0 < near < np.inf):
            raise MotefixError(f"exponent and near must be positive, not {exponent} and {near}")
        cell_xy = self.positions(np.arange(len(self)))
        sensor_xy = cell_xy if sensors is None else self.positions(sensors)
        relative_distance = np.hypot(sensor_xy[..., :1] - cell_xy[:, 0], sensor_xy[..., 1:] - cell_xy[:, 1]) / near
        fading_gain = fading.exponential(size=relative_distance.shape) if fading else 1.0
        gain: FloatArray = fading_gain * np.maximum(relative_distance, 1) ** -exponent
        gain[relative_distance <= 1] = 1.0
        return gain
