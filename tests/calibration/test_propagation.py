"""The propagation model recovers the parameters of simulated links."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from motefix_calibration.geometry import compute_distances
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.numerics import approximate_ndtr, compute_inverse_mills_ratio, invert_positive_definite
from motefix_calibration.propagation import regression
from motefix_calibration.propagation.basis import BasisFunctions
from motefix_calibration.propagation.design_matrix import DesignMatrix
from motefix_calibration.propagation.regression import PosteriorDowndate
from motefix_calibration.propagation.training import PropagationModelFit
from motefix_calibration.propagation.training_data import TrainingData
from motefix_calibration.reciprocal_links import ReciprocalLinks
from support.radio_sites import FLOOR_LOSS_DB, PATH_LOSS_DB_PER_DECADE, RSSI_AT_1M_DBM, simulate_room, simulate_site


def fit_model(site):
    return PropagationModelFit(TrainingData.from_links(site.reference_points, site.reference_links)).model


def compute_prediction_errors(site):
    """Return the prediction minus the noise-free RSSI, and that RSSI, both (tag_count, anchor_count)."""
    tag_xyz, anchor_xyz = site.xyz[site.anchor_count :], site.xyz[: site.anchor_count]
    true_dbm = RSSI_AT_1M_DBM - PATH_LOSS_DB_PER_DECADE * np.log10(compute_distances(tag_xyz, anchor_xyz))
    return fit_model(site).predict_rssi(tag_xyz, site.floor[site.anchor_count :]).mean - true_dbm, true_dbm


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("noise", [2.0, 5.0])
def test_path_loss_and_noise_are_recovered(noise):
    site = simulate_room(np.random.default_rng(0), anchor_count=30, noise_db=noise)
    model = fit_model(site)
    assert model.source == "site"
    assert model.weights.trend[1] == pytest.approx(-PATH_LOSS_DB_PER_DECADE, abs=3)
    assert compute_rms(compute_prediction_errors(site)[0]) < noise / 2
    assert 0.9 * noise < np.sqrt(model.noise_variance + model.pattern_variance) < noise + 1


def test_censored_links_do_not_bias_path_loss():
    site = simulate_room(np.random.default_rng(1), anchor_count=30, size=(40, 30), noise_db=5.0).apply_gains(-25)
    assert len(site.reference_links) < 30 * 29 / 2
    errors, true_dbm = compute_prediction_errors(site)
    below_sensitivity = true_dbm - 25 < -95
    length = compute_distances(site.xyz, site.xyz)[site.reference_links.tx, site.reference_links.rx]
    uncensored_slope = np.polyfit(np.log10(length), site.reference_links.rssi_dbm, 1)[0]
    assert uncensored_slope > 5 - PATH_LOSS_DB_PER_DECADE
    assert np.mean(errors[below_sensitivity]) == pytest.approx(-25, abs=2)


def test_receive_gain_is_separated_from_transmit_gain():
    rng = np.random.default_rng(2)
    site = simulate_room(rng, anchor_count=20)
    tx_gain_db, rx_gain_db = rng.uniform(-8, 8, (2, len(site.xyz)))
    learnt = compute_prediction_errors(site.apply_gains(tx_gain_db, rx_gain_db))[0].mean(axis=0)
    assert np.std(learnt - rx_gain_db[:20]) < 1.5 < np.std(rx_gain_db)


def test_wall_attenuation_is_learnt():
    site = simulate_room(np.random.default_rng(3), anchor_count=30)
    west = site.xyz[:, 0] < 8
    links = replace(site.links, rssi_dbm=site.links.rssi_dbm - 12 * (west[site.links.tx] != west[site.links.rx]))
    errors, _ = compute_prediction_errors(replace(site, links=links))
    behind = west[30:, None] != west[:30]
    assert errors[~behind].mean() - errors[behind].mean() > 8


def test_floor_loss_is_learnt():
    rng = np.random.default_rng(4)
    site = simulate_site(rng, rng.uniform(0, 15, (24, 2)), 24, floor=np.arange(24) % 2)
    assert fit_model(site).weights.trend[2] == pytest.approx(-FLOOR_LOSS_DB, abs=1.5)


def test_fade_on_one_channel_barely_lowers_combined_rssi():
    def combine_channels(rssi_dbm):
        links = replace(
            LinkStatistics.from_readings(np.zeros(4, int), np.ones(4, int), np.array(rssi_dbm)), channel=np.arange(4)
        )
        return ReciprocalLinks.from_statistics(links).compute_reciprocal_rssi(np.zeros(2), 0)[0]

    assert combine_channels([-60.0, -62, -60, -85]) > combine_channels([-60.0, -62, -60, -62]) - 1


def test_field_lookup_table_matches_exact_integral():
    rng = np.random.default_rng(5)
    xyz, floor = rng.uniform(0, 20, (200, 3)), rng.integers(2, size=200)
    basis = BasisFunctions.from_points(xyz, floor, 10.0)
    paths, weights = (
        basis.build_paths(xyz[:100], floor[:100], xyz[100:], floor[100:]),
        rng.normal(size=np.prod(basis.knot_shape)),
    )
    exact = basis.integrate_field_terms(paths) @ weights
    assert compute_rms(basis.integrate_field(paths, weights) - exact) < 0.1 * compute_rms(exact)


def test_knot_layout_terminates_with_many_floors():
    basis = BasisFunctions.from_points(np.random.default_rng(0).uniform(0, 20, (120, 3)), np.arange(120) // 2, 10.0)
    assert basis.knot_shape[0] == 60
    assert basis.knot_spacing < 100


def create_random_design(rng, link_count, shared_column_count=4, radio_count=8):
    """Return a design whose links each have one of three anchors at their start, and the same as a dense array."""
    ends = np.array([rng.integers(3, size=link_count), rng.integers(3, 7, size=link_count)])
    shared_terms, radio_terms = rng.normal(size=(link_count, shared_column_count)), rng.normal(size=(2, link_count, 3))
    radio_blocks = np.zeros((link_count, radio_count, 3))
    radio_blocks[np.arange(link_count), ends] = radio_terms
    dense = np.hstack([shared_terms, radio_blocks.reshape(link_count, -1)])
    return DesignMatrix(shared_terms, ends, radio_terms, radio_count), dense


@pytest.mark.parametrize("shared_column_count", [4, 130])
def test_sparse_design_matches_dense_design(shared_column_count):
    rng = np.random.default_rng(6)
    design, dense = create_random_design(rng, 40, shared_column_count)
    weights, values = rng.normal(size=design.column_count), rng.random(40)
    matrix = rng.normal(size=(design.column_count, 5))
    assert design.multiply_matrix(matrix) == pytest.approx(dense @ matrix)
    assert design.multiply_vector(weights) == pytest.approx(dense @ weights)
    assert design.multiply_transposed(values) == pytest.approx(values @ dense)
    assert design.compute_gram_matrix(values) == pytest.approx(dense.T * values @ dense)

    covariance = design.invert_precision(design.compute_gram_matrix(values) + 2 * np.eye(design.column_count))
    expected = np.linalg.inv(dense.T * values @ dense + 2 * np.eye(design.column_count))
    assert covariance.matrix == pytest.approx(expected)
    assert covariance.diagonal == pytest.approx(np.diag(expected))
    assert covariance.multiply_vector(weights) == pytest.approx(expected @ weights)


def test_downdate_equals_refit_without_the_rows():
    rng = np.random.default_rng(7)
    (design, rows), targets, precisions = create_random_design(rng, 200, 126), rng.normal(size=200), rng.random(200)
    weighted = rows.T * precisions
    covariance = invert_positive_definite(weighted @ rows + np.eye(150))
    removed, projected = design.select_rows(np.arange(20)), design.select_rows(np.arange(5))
    downdate = PosteriorDowndate(covariance @ weighted @ targets, covariance, removed, precisions[:20], targets[:20])
    expected_covariance = np.linalg.inv(weighted[:, 20:] @ rows[20:] + np.eye(150))
    assert downdate.weights == pytest.approx(expected_covariance @ weighted[:, 20:] @ targets[20:])
    assert downdate.project_covariance(projected) == pytest.approx(rows[:5] @ expected_covariance @ rows[:5].T)


def test_all_ways_of_removing_observations_agree(monkeypatch):
    rng = np.random.default_rng(8)
    design, _ = create_random_design(rng, 60, radio_count=7)
    prior = regression.VariancePrior(np.ones(4), np.zeros(21, int), np.ones(2), np.full(2, 100.0))
    fit = regression.CensoredRegression(design, rng.normal(size=60), np.full(60, -9.0), prior, 3)
    rows, posteriors = create_random_design(rng, 5, radio_count=7)[0], []
    none, some, more = (np.arange(60) < count for count in (0, 8, 20))
    for fraction in (0, np.inf):
        monkeypatch.setattr(regression, "MAX_DOWNDATE_FRACTION", fraction)
        posteriors.append(fit.remove_observations(more, none, None))
    posteriors.append(fit.remove_observations(more, some, fit.remove_observations(some, none, None)))
    for posterior in posteriors[1:]:
        assert posterior.weights == pytest.approx(posteriors[0].weights)
        assert posterior.project_covariance(rows) == pytest.approx(posteriors[0].project_covariance(rows))


def test_normal_tail_approximations_match_scipy():
    z = np.linspace(-8, 5, 100)
    assert np.log(approximate_ndtr(z)) == pytest.approx(norm.logcdf(z), abs=0.03)
    assert compute_inverse_mills_ratio(z) == pytest.approx(norm.pdf(z) / norm.cdf(z), rel=0.03)
