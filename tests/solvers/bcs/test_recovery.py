"""Sparse recovery and adaptive sensor placement on the paper's simulation."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from motefix.errors import MotefixError
from motefix.solvers.bcs import Grid, Recovery, energy_threshold, localize_adaptively, recover

GRID = Grid(30, 30)
PSI = GRID.attenuation()
METHODS = ["search", "paper"]


class Scene(NamedTuple):
    true_cells: set
    sensors: np.ndarray
    measurements: np.ndarray
    """Shape (cell_count, snapshot_count): what a sensor would measure in each cell."""
    noise_variance: float

    def recover_targets(self, *arguments, **options):
        return recover(PSI[self.sensors], self.measurements[self.sensors], *arguments, **options)

    def run_adaptive_loop(self, **options):
        """Run `localize_adaptively` from this scene's sensors."""
        return localize_adaptively(PSI, self.measurements.__getitem__, self.sensors, **options)


def create_scene(seed, target_count, sensor_count, snr_db, snapshot_count=1):
    rng = np.random.default_rng(seed)
    true_cells, sensors = rng.choice(900, target_count, replace=False), rng.choice(900, sensor_count, replace=False)
    signal = PSI[:, true_cells].sum(axis=1, keepdims=True)
    noise_variance = np.mean(signal[sensors] ** 2) / 10 ** (snr_db / 10)
    measurements = signal + rng.normal(0, noise_variance**0.5, (900, snapshot_count))
    return Scene(set(true_cells), sensors, measurements, noise_variance)


def test_gain_falls_with_distance_beyond_the_reference_distance():
    grid = Grid(4, 2, step=2.0)
    assert grid.positions([0, 3, 5]).tolist() == [[0, 0], [6, 0], [2, 2]]
    assert grid.attenuation([0], exponent=3, near=2)[0, :4] == pytest.approx([1, 1, 1 / 8, 1 / 27])


def test_rayleigh_fading_preserves_the_mean_power():
    gains = (GRID.attenuation(fading=np.random.default_rng(0)) / PSI)[PSI < 1]
    assert (gains.mean(), np.median(gains)) == pytest.approx((1, np.log(2)), abs=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("snapshot_count", [1, 3])
def test_cells_and_powers_are_recovered(method, snapshot_count):
    scene = create_scene(1, 3, 100, 40, snapshot_count)
    recovery = energy_threshold(scene.recover_targets(method))
    assert set(recovery.cells) == scene.true_cells
    assert recovery.powers == pytest.approx(1, abs=0.1)


def test_error_bars_and_noise_variance_are_calibrated():
    standardized_errors, variance_ratios = [], []
    for seed in range(40):
        scene = create_scene(seed, 3, 150, 30, 2)
        recovery = scene.recover_targets()
        if set(recovery.cells) == scene.true_cells:
            standardized_errors += list((recovery.powers - 1) / recovery.error_bars)
            variance_ratios.append(recovery.noise_variance / scene.noise_variance)
    assert len(variance_ratios) >= 36
    assert np.std(standardized_errors) == pytest.approx(1, abs=0.2)
    assert np.mean(variance_ratios) == pytest.approx(1, abs=0.1)


def test_a_target_ten_decibels_weaker_is_recovered():
    theta = PSI[np.random.default_rng(0).choice(900, 150, replace=False)]
    recovery = recover(theta, theta[:, [100, 700]] @ [1, 0.1] + np.random.default_rng(1).normal(0, 1e-3, 150))
    assert recovery.cells.tolist() == [100, 700]


@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1e100])
def test_recovery_is_scale_invariant(scale):
    scene = create_scene(1, 3, 100, 300)
    recovery = scene._replace(measurements=scene.measurements * scale).recover_targets()
    assert set(recovery.cells) == scene.true_cells
    assert recovery.powers / scale == pytest.approx(1)


def test_false_alarm_rate_is_low():
    rng = np.random.default_rng(0)
    assert sum(len(recover(PSI[rng.choice(900, 50)], rng.normal(size=50)).cells) for _ in range(200)) <= 4
    assert len(recover(PSI[:50], rng.normal(size=50), at_least_one=True).cells) == 1


def test_position_error_is_bounded_at_zero_snr():
    errors = []
    for seed in range(40):
        scene = create_scene(seed, 1, 20, 0)
        cell = scene.recover_targets(at_least_one=True).cells[0]
        errors.append(np.hypot(*np.subtract(*GRID.positions([*scene.true_cells, cell]))))
    assert np.mean(errors) < 5


@pytest.mark.parametrize("method", METHODS)
def test_zero_input_gives_no_targets(method):
    assert not len(recover(PSI[:20], np.zeros(20), method).cells)
    assert not len(energy_threshold(recover(np.zeros((20, 9)), np.ones(20), method)).cells)


@pytest.mark.parametrize(
    ("theta", "y", "expected_message"),
    [
        (np.eye(3), [1, np.nan, 1], r"y\[1\] is nan"),
        (np.diag([1, 1, np.inf]), [1, 1, 1], r"theta\[2, 2\] is inf"),
        (np.eye(3), [1, 1], r"not \(3, 3\) and \(2,\)"),
        (np.ones(3), [1, 1, 1], "M x N"),
        (np.eye(3), [], "y is empty"),
        (np.eye(3), [1j, 1, 1], "real numbers"),
        (np.eye(2), [[1], [1, 2]], "rectangular"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(theta, y, expected_message):
    with pytest.raises(MotefixError, match=expected_message):
        recover(theta, y)


@pytest.mark.filterwarnings("error")
@given(st.data(), st.integers(1, 7), st.integers(1, 7), st.sampled_from(METHODS))
def test_finite_input_gives_a_finite_result(data, sensor_count, cell_count, method):
    values = st.sampled_from([0, 1, -1, 0.5, 1e-8, 1e-200, 3, 1e6])
    theta, y = (data.draw(arrays(float, (sensor_count, width), elements=values)) for width in (cell_count, 2))
    recovery = recover(theta, y, method)
    assert len(set(recovery.cells)) == len(recovery.powers) == len(recovery.error_bars)
    assert np.isfinite([*recovery.powers, *recovery.error_bars, recovery.noise_variance]).all()


@pytest.mark.parametrize(("share", "expected_count"), [(0.5, 1), (0.9, 2), (0.99, 3), (1, 4)])
def test_energy_threshold_keeps_the_fewest_targets_that_hold_the_share(share, expected_count):
    recovery = Recovery(np.arange(4), np.sqrt([60, 35, 4.5, 0.5]), np.ones(4), 1.0)
    assert energy_threshold(recovery, share).cells.tolist() == list(range(expected_count))


@pytest.mark.parametrize(("target_count", "sensor_count"), [(1, 20), (5, 100)])
def test_adaptive_loop_converges_to_the_true_cells(target_count, sensor_count):
    exact_count = 0
    for seed in range(20):
        scene = create_scene(seed, target_count, sensor_count, 20)
        result = scene.run_adaptive_loop(rng=seed)
        assert result.converged
        assert sensor_count < len(set(result.sensors)) == len(result.sensors) < 2 * sensor_count
        exact_count += set(result.found.cells) == scene.true_cells
    assert exact_count >= 19


def test_a_second_snapshot_reduces_errors_at_low_snr():
    def count_wrong_cells(snapshot_count):
        scenes = (create_scene(seed, 5, 100, 5, snapshot_count) for seed in range(15))
        return sum(len(scene.true_cells ^ set(scene.run_adaptive_loop(rng=0).found.cells)) for scene in scenes)

    assert count_wrong_cells(2) < count_wrong_cells(1)


@pytest.mark.parametrize(
    ("condition", "expected_convergence"),
    [("both", [0, 0, 1]), ("xi1", [1, 0, 1]), ("xi2", [0, 1, 1]), ("either", [1, 1, 1])],
)
def test_stopping_conditions(condition, expected_convergence):
    scene = create_scene(0, 3, 100, 25)
    options = {"condition": condition, "confirm": False, "max_rounds": 3, "rng": 0}
    results = (scene.run_adaptive_loop(thresholds=thresholds, **options) for thresholds in [(1, 0), (0, 1), (1, 1)])
    assert [result.converged for result in results] == expected_convergence


def test_each_round_adds_sensors_in_the_recovered_cells():
    result = create_scene(3, 3, 100, 25).run_adaptive_loop(confirm=False, rng=0)
    first_cells, second_sensor_count = result.rounds[0].found.cells, result.rounds[1].sensor_count
    assert second_sensor_count == 100 + len(first_cells)
    assert set(first_cells) <= set(result.sensors[:second_sensor_count])


def test_adaptive_loop_ends_when_every_cell_has_a_sensor():
    psi = Grid(3, 3).attenuation()
    result = localize_adaptively(psi, lambda cells: psi[cells, 4], 5, thresholds=(0, 0), rng=0)
    assert (sorted(result.sensors), result.converged) == (list(range(9)), False)


@pytest.mark.parametrize(
    ("initial", "measurements", "expected_message"),
    [(0, [], "initial"), ([1, 1], [], "distinct"), ([900], [], "under 900"), (3, [1, 2], r"shape \(2,\), not \(3,\)")],
)
def test_adaptive_loop_rejects_invalid_arguments(initial, measurements, expected_message):
    with pytest.raises(MotefixError, match=expected_message):
        localize_adaptively(PSI, lambda _: measurements, initial)
