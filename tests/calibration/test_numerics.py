import numpy as np
import pytest

from motefix_calibration.numerics import approximate_exp, approximate_log, index_groups


def test_approximate_exp_is_monotonic_and_within_its_error_bound():
    exponents = np.linspace(-87, 88, 100_001, dtype=np.float32)
    values = approximate_exp(exponents.copy())
    assert (np.diff(values) > 0).all()
    assert np.abs(np.log(values) - exponents).max() < 0.03


def test_approximate_log_is_within_its_error_bound():
    values = np.geomspace(1e-30, 1e30, 100_001).astype(np.float32)
    assert np.abs(approximate_log(values) - np.log(values)).max() < 0.03


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3, 40), (1_000, 1_500), (-(2**62), 2**62)])
@pytest.mark.parametrize("key_count", [0, 1, 200])
def test_index_groups_matches_numpy_unique(low, high, key_count):
    keys = np.random.default_rng(0).integers(low, high, key_count)
    for actual, expected in zip(index_groups(keys), np.unique(keys, return_inverse=True), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
