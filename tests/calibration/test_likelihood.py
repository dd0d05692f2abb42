"""Missed detections under per-anchor thresholds, and the model's extrapolation."""

from dataclasses import replace

import numpy as np
import pytest

from motefix_calibration.inference.likelihood import GridLikelihood
from motefix_calibration.propagation.basis import CURVATURE_TERM
from motefix_calibration.propagation.training_data import estimate_receiver_sensitivities
from support.radio_sites import simulate_room


@pytest.fixture(scope="module")
def model():
    return simulate_room(np.random.default_rng(0), anchor_count=6).fit_calibration().propagation_model


def test_miss_under_a_reporting_threshold_is_weaker_evidence(model):
    points = model.reference_points
    prediction = model.predict_rssi(np.array([[8.0, 6, 1]]), np.zeros(1, int))
    likelihood, rssi_dbm = GridLikelihood(model, prediction), prediction.mean.copy()
    rssi_dbm[0, 0] = np.nan

    def score(threshold_dbm, is_missed=True):
        thresholds = None if threshold_dbm is None else np.r_[threshold_dbm, [-np.inf] * (points.anchor_count - 1)]
        scores = likelihood.compute_scores(rssi_dbm, np.isnan(rssi_dbm) & is_missed, threshold_dbm=thresholds)
        return scores.log_likelihood.item()

    uncensored = score(None)
    assert score(prediction.mean[0, 0]) == pytest.approx(score(None, is_missed=False) + np.log(0.5), abs=0.2)
    assert score(np.inf) == pytest.approx(score(None, is_missed=False))
    assert score(-np.inf) == uncensored < score(np.inf) - 2


def test_sensitivity_is_raised_only_for_a_receiver_that_misses_strong_links():
    rssi_dbm = np.tile(np.linspace(-91, -50, 40)[:, None], 3)
    rssi_dbm[:20, 1:] = np.nan
    missed = np.isnan(rssi_dbm) & [True, True, False]  # the last one was not reporting
    assert estimate_receiver_sensitivities(rssi_dbm, missed, -92.0) == pytest.approx([-92, rssi_dbm[20, 1], -92])


def test_prediction_falls_and_widens_beyond_the_longest_link(model):
    trend = model.weights.trend.copy()
    trend[CURVATURE_TERM] = 10  # alone, this would turn the prediction upwards
    model = replace(model, weights=replace(model.weights, trend=trend, field=0 * model.weights.field))
    xyz = np.array([[x, 6.0, 1] for x in (50, 500, 5_000)])
    mean, variance = model.predict_rssi(xyz, np.zeros(3, int))
    assert (np.diff(mean, axis=0) < -15).all()
    assert (np.diff(variance, axis=0) > 0).all()
