"""`--solver bcs`: an identified tag is the one-target case of BCS, since a packet's RSSI belongs to one sender."""

from itertools import batched

import numpy as np

from motefix.solvers.base import Estimates, Solver, SolverConfig, TagMeasurements
from motefix.solvers.ranges import mask_rejected_anchors
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import Grid, compute_anchor_spacing
from motefix_calibration.inference.likelihood import HUBER_THRESHOLD, LikelihoodScores, impute_censored_readings
from motefix_calibration.inference.posterior import (
    POOR_FIT_CHI_SQUARE,
    RadioMapGrid,
    compute_radius95,
    normalize_log_weights,
)

MIN_CELLS, MAX_CELLS = 600, 4_000
CELLS_PER_SPACING = 4
CELLS_PER_SURVEY_POINT = 4
"""The posterior is wider than a cell at this resolution. A finer grid did not lower the error on measured sites."""
TAG_BATCH_SIZE = 64
COVARIANCE_INFLATION = 1.9
"""Compensates for the correlation of residuals between anchors. Chosen for 95% coverage on measured sites."""


class BcsSolver(Solver):
    """Posterior mean over grid cells, with the tag's power and the noise variance marginalized as in the paper."""

    measurement_model = "propagation"

    def __init__(self, config: SolverConfig) -> None:
        super().__init__(config)
        calibration, area = config.calibration, config.area
        model = calibration.propagation_model
        self._grid = Grid.from_area(area, config.grid_step_m, _choose_cell_count(config))
        log_prior = calibration.position_prior.compute_log_density(*self._grid.compute_cells(0))
        self._radio_maps: dict[float, RadioMapGrid] = {}
        for height_m in {area.tag_height, *config.tag_heights_m}:
            xyz, floor = self._grid.compute_cells(height_m)
            prediction = model.predict_rssi(xyz, floor)
            self._radio_maps[height_m] = RadioMapGrid(model, xyz, floor, log_prior, prediction=prediction)

    def locate(self, measurements: TagMeasurements) -> Estimates:
        """Compute each tag's posterior mean and covariance. Missed detections are not used."""
        is_selected = self.config.calibration.select_anchors(self.measurement_model)
        rssi_dbm, uses_rejected_anchors = mask_rejected_anchors(measurements.rssi_dbm, is_selected)

        tag_count = measurements.tag_count
        xy, covariance = np.zeros((tag_count, 2)), np.zeros((tag_count, 2, 2))
        floor, reduced_chi_square = np.zeros(tag_count, int), np.zeros(tag_count)
        for height_m, radio_map in self._radio_maps.items():
            tag_indices = np.flatnonzero(measurements.heights_m == height_m).tolist()
            for rows in map(list, batched(tag_indices, TAG_BATCH_SIZE, strict=False)):
                posterior = self._summarize_posterior(radio_map, rssi_dbm[rows])
                xy[rows], covariance[rows], floor[rows], reduced_chi_square[rows] = posterior

        xy[np.isnan(rssi_dbm).all(axis=1)] = np.nan
        covariance = COVARIANCE_INFLATION * (covariance + self._grid.step**2 / 12 * np.eye(2))
        poor_fit = uses_rejected_anchors | (reduced_chi_square > POOR_FIT_CHI_SQUARE)
        return Estimates(xy, covariance, compute_radius95(covariance), floor, poor_fit)

    def _summarize_posterior(
        self, radio_map: RadioMapGrid, rssi_dbm: FloatArray
    ) -> tuple[FloatArray, FloatArray, IntArray, FloatArray]:
        """Return each tag's posterior mean, covariance, floor and reduced chi-square, by summation over the grid.

        A tag with an outlying residual at its best cell is instead importance-sampled under the robust loss.
        """
        scores = radio_map.likelihood.compute_scores(rssi_dbm, np.zeros(rssi_dbm.shape, bool))
        log_posterior = scores.log_likelihood + radio_map.log_prior.astype(np.float32)
        tags, best_cells = np.arange(len(rssi_dbm)), log_posterior.argmax(axis=1)
        weights = normalize_log_weights(log_posterior).reshape(len(tags), *self._grid.shape)
        floor = np.take(self.config.area.floors, weights.sum(axis=(2, 3)).argmax(axis=1))
        cell_xy = radio_map.xyz[: weights[0, 0].size, :2]
        offsets, plane_weights = cell_xy - cell_xy[0], weights.sum(axis=1).reshape(len(tags), -1)
        mean_offsets = plane_weights @ offsets
        second_moments = plane_weights @ (offsets[:, :, None] * offsets[:, None]).reshape(-1, 4)
        covariance = second_moments.reshape(-1, 2, 2) - mean_offsets[:, :, None] * mean_offsets[:, None]
        xy = cell_xy[0] + mean_offsets

        imputed_dbm, link_weights = impute_censored_readings(self.config.calibration.propagation_model, rssi_dbm)
        residuals_db = imputed_dbm - radio_map.prediction.mean[best_cells] - scores.gain[tags, best_cells, None]
        squares = link_weights * residuals_db**2 / radio_map.prediction.variance[best_cells]
        reduced_chi_square = squares.sum(axis=1) / np.maximum(link_weights.sum(axis=1), 1)
        rows = np.flatnonzero(squares.max(axis=1) > HUBER_THRESHOLD**2)
        if len(rows):
            row_scores = LikelihoodScores(*(values[rows] for values in scores))
            particles, reduced_chi_square[rows] = radio_map.sample_posterior(rssi_dbm[rows], row_scores)
            xy[rows], covariance[rows] = particles.compute_moments()
            floor[rows] = particles.estimate_floor()
        return xy, covariance, floor, reduced_chi_square


def _choose_cell_count(config: SolverConfig) -> int:
    """Return the number of cells, on all floors together, that resolves the anchor spacing and the survey."""
    points, (x_min, y_min, x_max, y_max) = config.calibration.reference_points, config.area.bounds
    step_m = compute_anchor_spacing(points) / CELLS_PER_SPACING
    cells_per_floor = max((x_max - x_min) * (y_max - y_min) / step_m**2, MIN_CELLS)
    survey_cell_count = CELLS_PER_SURVEY_POINT * (points.point_count - points.anchor_count)
    return int(min(max(cells_per_floor * len(config.area.floors), survey_cell_count), MAX_CELLS))
