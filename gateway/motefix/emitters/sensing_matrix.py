"""The BCS sensing matrix of a calibrated site, its learnt corrections, and the priors on an emitter's cell and power.

Emitters in cells c_k with powers p_k (dB) give anchor a the median signal

    signal_a = log(sum_k exp(b (mean[c_k, a] + p_k))) / b,    b = ln(10) / 10 / sqrt(1 + softening * median variance)

The median of a sum of log-normal powers exceeds the sum of their medians, which a `b` below ln(10) / 10 reproduces.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix.solvers.base import SolverConfig
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import Grid, compute_anchor_spacing, compute_distances
from motefix_calibration.propagation.model import Prediction

MAX_CELLS_PER_FLOOR = 2_500
MAX_MATRIX_ENTRIES = 4_000_000


@dataclass(frozen=True)
class SensingParameters:
    """Chosen on measured sites (benchmarks/emitter_accuracy.py)."""

    softening_per_db2: float = 0.03
    device_variance_db2: float = 3.0
    """Added to every link's variance: an emitter's antenna, height and bandwidth are not those of the calibration."""
    shared_variance_ratio: float = 0.2
    correlation_length_spacings: float = 2.0
    residual_mode_count: int = 8
    """Shared shadowing has an exponential kernel in the distance between anchors, truncated to this rank."""
    typical_power_std_db: float = 3.3
    """Of most emitters' power about the site's average radio, before the site's own gain variance is added."""
    outlier_power_std_db: float = 15.0
    outlier_fraction: float = 0.015
    """Prior probability that an emitter is of another make than the site's typical one."""


PARAMETERS = SensingParameters()


@dataclass(frozen=True)
class PowerPrior:
    """A mixture of a narrow and a wide Gaussian on an emitter's power, in dB relative to the site's average radio."""

    mean_db: float
    typical_std_db: float
    outlier_fraction: float

    def transform_deviates(self, normal: FloatArray, uniform: FloatArray) -> FloatArray:
        """Convert standard normal and uniform deviates of one shape to samples of the mixture."""
        is_outlier = uniform < self.outlier_fraction
        std_db = np.where(is_outlier, PARAMETERS.outlier_power_std_db, self.typical_std_db)
        powers_db: FloatArray = self.mean_db + normal * std_db
        return powers_db

    def compute_density(self, powers_db: FloatArray) -> FloatArray:
        """Evaluate the mixture density, up to a constant factor."""
        outlier_std_db, squares = PARAMETERS.outlier_power_std_db, np.square(powers_db - self.mean_db, dtype=np.float32)
        outlier_weight = self.outlier_fraction / (1 - self.outlier_fraction) * self.typical_std_db / outlier_std_db
        density: FloatArray = np.exp(squares * (-0.5 / self.typical_std_db**2))
        density += outlier_weight * np.exp(squares * (-0.5 / outlier_std_db**2))
        return density


class ModelCorrections(NamedTuple):
    """How emitters differ from the calibration's radios. The arrays have shape (anchor_count,)."""

    gains_db: FloatArray
    variance_factors: FloatArray
    slope: float
    """Relative change of the path loss, about the sensing matrix's `reference_dbm`."""
    power_prior: PowerPrior


class SensingMatrix:
    """The predicted signal at each anchor of an emitter in each grid cell.

    Attributes:
        mean_dbm, variance: Shape (cell_count, anchor_count), in dBm and dB².
        cell_prior: Shape (cell_count,), not normalized.
        nepers_per_db: The factor `b` of the module's equation.
        reference_dbm: The typical signal at a cell's third strongest anchor.
        residual_modes: Shape (anchor_count, mode_count). A low-rank square root of the covariance of the shadowing
            that neighbouring anchors share, relative to each anchor's own variance.
        radius_scale: The factor on radii that cross-validation found for this radio map.
        survey_floors_dbm: Each anchor's noise floor during the survey, or None if that shows none.
        weakest_link_dbm: A low quantile of the training links, which a receiver's noise floor cannot much exceed.
    """

    def __init__(self, config: SolverConfig) -> None:
        area, calibration = config.area, config.calibration
        anchor_count = calibration.reference_points.anchor_count
        max_cells = min(MAX_CELLS_PER_FLOOR * len(area.floors), MAX_MATRIX_ENTRIES // anchor_count)
        self.grid = Grid.from_area(area, config.grid_step_m, max_cells)
        self.cell_xyz, self.cell_floor = self.grid.compute_cells(area.tag_height)
        self.anchor_spacing_m = max(compute_anchor_spacing(calibration.reference_points), self.grid.step)
        log_prior = calibration.position_prior.compute_log_density(self.cell_xyz, self.cell_floor)
        self.cell_prior: FloatArray = np.exp(log_prior)

        model = calibration.propagation_model
        mean_dbm, variance = model.predict_rssi(self.cell_xyz, self.cell_floor)
        self.mean_dbm = mean_dbm - np.float32(model.tag_gain_db)
        self.variance = variance + np.float32(PARAMETERS.device_variance_db2)
        softening = np.sqrt(1 + PARAMETERS.softening_per_db2 * np.median(self.variance))
        self.nepers_per_db = float(np.log(10) / 10 / softening)
        self.reference_dbm = float(np.median(np.sort(self.mean_dbm[::16], axis=1)[:, -min(3, anchor_count)]))
        self.residual_modes = _compute_residual_modes(model.reference_points.anchor_xyz / self.anchor_spacing_m)
        self.survey_floors_dbm: FloatArray | None = None
        if model.noise_floors:
            floors_dbm = model.noise_floors.floor_dbm
            self.survey_floors_dbm = np.where(np.isnan(floors_dbm), np.nanmedian(floors_dbm), floors_dbm)
        self.radius_scale = calibration.accuracy.radius_scale
        training_dbm = calibration.training_links.rssi_dbm
        self.weakest_link_dbm = float(np.quantile(training_dbm, 0.01)) if len(training_dbm) else -np.inf
        power_std_db = float(np.sqrt(PARAMETERS.typical_power_std_db**2 + model.gain_variance))
        self.power_prior = PowerPrior(0.0, power_std_db, PARAMETERS.outlier_fraction)

    def predict_links(
        self, corrections: ModelCorrections, anchor_indices: IntArray, cells: IntArray | slice = slice(None)
    ) -> Prediction:
        """Return the rows `cells` and columns `anchor_indices` of the matrix, with `corrections` applied."""
        mean_dbm, variance = (table[cells].take(anchor_indices, -1) for table in (self.mean_dbm, self.variance))
        mean_dbm *= 1 + corrections.slope
        mean_dbm += (corrections.gains_db[anchor_indices] - corrections.slope * self.reference_dbm).astype(np.float32)
        variance *= corrections.variance_factors[anchor_indices].astype(np.float32)
        return Prediction(mean_dbm, variance)

    def predict_signal_dbm(self, cells: IntArray, powers_db: FloatArray) -> FloatArray:
        """Sum each particle's emitters at every anchor: shape (particles, slots) to (particles, anchors)."""
        total = sum(
            np.exp(self.nepers_per_db * (self.mean_dbm[slot_cells] + slot_powers[:, None]))
            for slot_cells, slot_powers in zip(cells.T, powers_db.T, strict=True)
        )
        return np.asarray(np.log(total) / self.nepers_per_db)


def _compute_residual_modes(anchor_xyz_spacings: FloatArray) -> FloatArray:
    """Return the leading eigenvectors of the shared shadowing's covariance, each times its standard deviation."""
    distances = compute_distances(anchor_xyz_spacings, anchor_xyz_spacings, 0.0)
    kernel = PARAMETERS.shared_variance_ratio * np.exp(-distances / PARAMETERS.correlation_length_spacings)
    variances, modes = np.linalg.eigh(kernel)
    return np.asarray(modes * np.sqrt(np.maximum(variances, 0)))[:, -PARAMETERS.residual_mode_count :]
