"""The measurement model: noise floors in a survey, shared shadowing, and how emitters differ from the calibration."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.emitters.adaptation import ModelAdapter
from motefix.emitters.extraction import NO_EMITTERS, extract_estimates
from motefix.emitters.likelihood import EnergyLikelihood
from motefix.emitters.measurements import EnergyMeasurements
from motefix.emitters.sensing_matrix import SensingMatrix
from motefix.emitters.smc_sampler import EmitterParticles
from motefix.engine.calibrated_solver import build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix_calibration.geometry import ReferencePoints, compute_distances
from motefix_calibration.link_statistics import LinkStatistics
from support.emitter_site import ALL_ANCHORS, ANCHOR_COUNT, ANCHOR_XYZ, create_config, draw_rssi, get_solver_config

SURVEY_XYZ = np.array([(x, y, 1.0) for x in np.linspace(1, 29, 8) for y in np.linspace(1, 19, 5)])
FLOORS_DBM = np.random.default_rng(0).normal(-72, 2, ANCHOR_COUNT)


def draw_survey_with_floors(rng):
    noise_mw = 10 ** (rng.normal(FLOORS_DBM, 0.2, (len(SURVEY_XYZ), ANCHOR_COUNT)) / 10)
    return 10 * np.log10(10 ** (draw_rssi(SURVEY_XYZ, rng) / 10) + noise_mw)


def test_the_sensing_matrix_predicts_the_signal_below_a_surveyed_floor():
    survey_dbm, xyz = draw_survey_with_floors(np.random.default_rng(1)), np.r_[ANCHOR_XYZ, SURVEY_XYZ]
    points = ReferencePoints(tuple(map(str, range(len(xyz)))), xyz, np.zeros(len(xyz), int), ANCHOR_COUNT)
    config, (point, rx) = replace(create_config(), points=points), np.indices(survey_dbm.shape).reshape(2, -1)
    calibration = fit_calibration(config, LinkStatistics.from_readings(ANCHOR_COUNT + point, rx, survey_dbm.ravel()))
    matrix = SensingMatrix(build_solver_config(config, calibration))
    true_dbm = -45 - 30 * np.log10(compute_distances(matrix.cell_xyz, ANCHOR_XYZ))
    is_below_floor = np.abs(true_dbm - (FLOORS_DBM - 6)) < 1
    assert np.abs(matrix.mean_dbm - true_dbm)[is_below_floor].mean() < 2
    assert matrix.survey_floors_dbm == pytest.approx(FLOORS_DBM, abs=1.5)
    assert SensingMatrix(get_solver_config()).survey_floors_dbm is None


def test_residuals_are_more_probable_if_neighbouring_anchors_share_them():
    matrix, cell = SensingMatrix(get_solver_config()), 1200
    corrections = ModelAdapter(ANCHOR_COUNT).get_corrections(matrix)

    def compute_log_likelihood(residual_signs):
        rssi_dbm = matrix.mean_dbm[cell] + residual_signs * np.sqrt(matrix.variance[cell])
        measurements = EnergyMeasurements(ALL_ANCHORS, rssi_dbm, *np.outer([-200.0, 1], np.ones(ANCHOR_COUNT)), 0.0)
        likelihood = EnergyLikelihood(matrix, corrections, measurements)
        moments = likelihood.sum_emitters(np.array([[cell]]), np.zeros((1, 1)))
        return likelihood.compute_log_likelihood(moments, np.zeros(1)).item()

    smooth_signs, alternating_signs = np.where(ANCHOR_XYZ[:, 0] < 15, 1, -1), (-1) ** ALL_ANCHORS
    assert compute_log_likelihood(smooth_signs) > compute_log_likelihood(alternating_signs) + 3


def test_radii_follow_the_sites_validation_errors_but_shrink_by_at_most_a_tenth():
    matrix, cells = SensingMatrix(get_solver_config()), np.arange(1200, 1220)[:, None]
    radii = []
    for matrix.radius_scale in (0.5, 1.0, 2.0):
        radii += extract_estimates(matrix, EmitterParticles(cells, np.zeros(cells.shape)), 1.0).radius95.tolist()
    assert radii == pytest.approx(radii[1] * np.array([0.9, 1, 2]), rel=0.01)


def test_the_radius_contains_a_second_mode_and_the_extent_of_a_cell():
    matrix = SensingMatrix(get_solver_config())
    matrix.radius_scale = 1.0

    def compute_radius(cells):
        particles = EmitterParticles(np.array(cells)[:, None], np.zeros((len(cells), 1)))
        return extract_estimates(matrix, particles, 1.0).radius95.item()

    assert compute_radius([1200] * 20) == pytest.approx(0.5 * matrix.grid.step, rel=0.01)
    mode_distance_m = np.linalg.norm(matrix.cell_xyz[1200] - matrix.cell_xyz[1230])
    assert compute_radius([1200] * 17 + [1230] * 3) == pytest.approx(mode_distance_m, rel=0.05)


def adapt_to_scenes(cells, gains_db=0.0, power_db=0.0):
    """Return the corrections after one scene for each of `cells`, whose emitter is estimated exactly."""
    rng, matrix, adapter = np.random.default_rng(0), SensingMatrix(get_solver_config()), ModelAdapter(ANCHOR_COUNT)
    floors_dbm, stds_db = np.full(ANCHOR_COUNT, -130.0), np.ones(ANCHOR_COUNT)
    for cell in cells:
        rssi_dbm = rng.normal(matrix.mean_dbm[cell] + gains_db + power_db, np.sqrt(matrix.variance[cell]))
        particles = EmitterParticles(np.array([[cell]]), np.array([[power_db]]))
        estimates = replace(NO_EMITTERS, xy=matrix.cell_xyz[[cell], :2], floor=np.zeros(1, int), particles=particles)
        adapter.add_scene(matrix, EnergyMeasurements(ALL_ANCHORS, rssi_dbm, floors_dbm, stds_db, 0.0), estimates)
    return adapter.get_corrections(matrix)


def test_receiver_gains_and_emitter_powers_are_learnt():
    gains_db = 3.0 * (-1) ** ALL_ANCHORS
    corrections = adapt_to_scenes(range(0, 2400, 41), gains_db, power_db=8.0)
    assert np.sqrt(np.mean((corrections.gains_db - gains_db) ** 2)) < 0.8
    assert corrections.power_prior.mean_db == pytest.approx(8, abs=1)


def test_a_radio_map_that_fits_is_hardly_changed():
    corrections = adapt_to_scenes(range(0, 2400, 41))
    assert np.abs(corrections.gains_db).max() < 0.6
    assert corrections.slope == pytest.approx(0, abs=0.02)
    assert corrections.variance_factors.mean() == pytest.approx(1, abs=0.2)


def test_one_intermittent_emitter_does_not_dominate_the_corrections():
    assert adapt_to_scenes([1000] * 100, power_db=20.0).power_prior.mean_db < 6
