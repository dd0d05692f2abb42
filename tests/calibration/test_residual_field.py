"""Kriging of a survey's residuals."""

import numpy as np
import pytest

from motefix_calibration.geometry import compute_distances
from motefix_calibration.propagation.residual_field import LinkFeatures, fit_residual_field

ANCHOR_COUNT, TEST_POINT_COUNT, LENGTH_SCALE = 6, 100, 20.0


def create_features(point_count):
    """Return features that leave only the spatial kernel."""
    return LinkFeatures(np.zeros((point_count, ANCHOR_COUNT)), np.zeros((point_count, ANCHOR_COUNT), complex))


def fit_and_predict(rng, survey_count, spatial_std_db):
    """Return the standard deviation of the prediction error at other points, and their mean variance factor."""
    xyz = np.column_stack(
        [rng.uniform(0, 30, (TEST_POINT_COUNT + survey_count, 2)), np.ones(TEST_POINT_COUNT + survey_count)]
    )
    kernel = np.exp(-compute_distances(xyz, xyz, 0.0) / 6)
    field = spatial_std_db * np.linalg.cholesky(kernel) @ rng.normal(size=(len(xyz), ANCHOR_COUNT))
    residuals = field + rng.normal(0, 2, field.shape)
    residuals[rng.random(field.shape) < 0.2] = np.nan
    floor = np.zeros(len(xyz), int)
    test, survey = slice(TEST_POINT_COUNT), slice(TEST_POINT_COUNT, None)
    information = np.ones_like(residuals[survey])
    fitted = fit_residual_field(
        xyz[survey], floor[survey], residuals[survey], information, create_features(survey_count), LENGTH_SCALE
    )
    features = create_features(TEST_POINT_COUNT)
    mean, factor = fitted.predict_residuals(xyz[test], floor[test], np.arange(ANCHOR_COUNT), features)
    other_floor, _ = fitted.predict_residuals(xyz[test], floor[test] + 1, np.arange(ANCHOR_COUNT), features)
    assert not other_floor.any()
    return np.std(mean - field[test]), factor.mean()


def test_error_and_variance_fall_with_more_survey_points():
    errors, factors = zip(
        *(fit_and_predict(np.random.default_rng(0), count, 4) for count in (15, 60, 400)), strict=True
    )
    assert errors[2] < 0.9 * errors[1] < 0.9 * errors[0]
    assert factors[2] < factors[1] < factors[0]


def test_uncorrelated_residuals_are_not_fitted():
    error, factor = fit_and_predict(np.random.default_rng(0), 200, 0)
    assert error < 0.4
    assert factor == pytest.approx(1, abs=0.1)


def test_shadow_near_an_anchor_is_extrapolated_along_its_bearing():
    rng = np.random.default_rng(0)
    bearing = rng.uniform(-np.pi, np.pi, 80)
    direction = np.exp(1j * bearing)[:, None]
    features, floor = LinkFeatures(np.zeros(direction.shape), direction), np.zeros(len(bearing), int)
    near_xyz, far_xyz = (np.column_stack([r * np.cos(bearing), r * np.sin(bearing), floor]) for r in (20, 200))
    is_shadowed = np.abs(bearing - 1) < 0.5
    residuals = -10.0 * is_shadowed[:, None] + rng.normal(0, 1, direction.shape)
    field = fit_residual_field(near_xyz, floor, residuals, np.ones_like(residuals), features, LENGTH_SCALE)
    mean, _ = field.predict_residuals(far_xyz, floor, np.arange(1), features)
    assert mean[~is_shadowed].mean() - mean[is_shadowed].mean() > 2
