"""Time emitter estimation and `recover`, and count false alarms and the anchors that adaptive sensing samples.

All input is simulated. Emitter estimation has no peer: no other tool separates emitters on a calibrated site.
"""

import io
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import Row, measure_cpu_time, run_benchmarks

from measured.emitter_suites import SCENE_INTERVAL_S, compute_ospa
from motefix.emitters.detector import EmitterDetector
from motefix.emitters.sensing_matrix import SensingMatrix
from motefix.engine.calibrated_solver import build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.site.loader import load_site
from motefix.solvers.bcs import Grid, recover
from motefix_calibration.link_statistics import LinkStatistics

OSPA_CUTOFF_M = 5.0
EMITTER_POOL_SIZE = 60


class SimulatedTestbed:
    """A calibrated simulated site with a pool of emitters, of which each scene switches on a few."""

    def __init__(self, rng, anchor_count, width, depth):
        seed = int(rng.integers(2**31))
        scenario = Scenario(width, depth, anchors=anchor_count, tags=0, emitters=EMITTER_POOL_SIZE, seed=seed)
        self.rng, self.network = rng, Network(scenario)
        with tempfile.TemporaryDirectory() as directory:
            self.config = load_site(write_site(self.network, Path(directory))).engine_config
        calibration = fit_calibration(self.config, convert_to_links(self.network.run(20)))
        self.solver_config = build_solver_config(self.config, calibration)

    def start_scene(self, emitter_count):
        """Switch on `emitter_count` random emitters, and return their positions."""
        is_on = self.rng.permutation(EMITTER_POOL_SIZE) < emitter_count
        self.network.on[-EMITTER_POOL_SIZE:] = is_on
        return self.network.get_emitter_truth().xyz[is_on, :2]

    def sample_energy(self, anchor_indices=slice(None)):
        return convert_to_links(self.network.sample_energy(self.network.anchor_indices[anchor_indices]))

    def time_tick(self, detector, t):
        """Return the CPU seconds and the message of one tick with samples of every anchor."""
        samples, start_time = self.sample_energy(), time.process_time()
        message = detector.process_samples(t, samples, self.solver_config).messages[0]
        return time.process_time() - start_time, message

    def run_adaptive_sensing(self):
        """Serve a new adaptive detector's requests for one request interval, and return its last message."""
        detector = EmitterDetector(replace(self.config, emitters=replace(self.config.emitters, adaptive=True)))
        requested_anchors, message = [], None
        for step in range(50):
            result = detector.process_samples(step / 10, self.sample_energy(requested_anchors), self.solver_config)
            requested_anchors, message = result.requested_anchors, next(iter(result.messages), message)
        return message


def convert_to_links(readings):
    variance = np.zeros(len(readings))
    return LinkStatistics(readings.tx, readings.rx, readings.channel, readings.rssi_dbm, variance, readings.count)


def get_positions(emitters):
    return np.reshape([(emitter.x, emitter.y) for emitter in emitters], (-1, 2))


def generate_detector_rows(rng, anchor_count, width, depth):
    """Time the sensing matrix, a noise-only tick, a tick with three emitters, and adaptive sensing on one site."""
    testbed = SimulatedTestbed(rng, anchor_count, width, depth)
    build_time = measure_cpu_time(lambda: SensingMatrix(testbed.solver_config), 2)
    yield Row(f"emitter tables, {anchor_count} anchors", build_time, note="per refit")

    detector = EmitterDetector(testbed.config)
    testbed.start_scene(0)
    ticks = [testbed.time_tick(detector, SCENE_INTERVAL_S * index) for index in range(1000)]
    note = f"{sum(message.count > 0 for _, message in ticks)} false alarms in 1,000 windows"
    yield Row(f"quiet channel, {anchor_count} anchors", np.mean([seconds for seconds, _ in ticks]), note=note)

    passive_results, adaptive_results = [], []
    for index in range(1000, 1020):
        true_xy = testbed.start_scene(3)
        seconds, message = testbed.time_tick(detector, SCENE_INTERVAL_S * index)
        passive_results.append((seconds, compute_ospa(get_positions(message.emitters), true_xy, OSPA_CUTOFF_M)))
        if anchor_count == 60:
            start_time, message = time.process_time(), testbed.run_adaptive_sensing()
            seconds = time.process_time() - start_time
            adaptive_results.append(
                (seconds, compute_ospa(get_positions(message.emitters), true_xy, OSPA_CUTOFF_M), message.anchors)
            )
    seconds, ospa = np.mean(passive_results, axis=0)
    yield Row(f"3 emitters, {anchor_count} anchors", seconds, note=f"{seconds:.1%} of a 1 s tick; OSPA {ospa:.2f} m")
    if adaptive_results:
        seconds, ospa, sampled_count = np.mean(adaptive_results, axis=0)
        note = f"{sampled_count:.0f} anchors sampled; OSPA {ospa:.2f} m"
        yield Row("the same, all rounds of adaptive sensing", seconds, note=note)


def time_fastrvm(sensing_matrix, measurements):
    """Return fastrvm's CPU seconds per row of `measurements`, or None if FASTRVM_PYTHON names no interpreter."""
    if not (interpreter := os.environ.get("FASTRVM_PYTHON")):
        return None
    problem = io.BytesIO()
    np.savez(problem, sensing_matrix=sensing_matrix, measurements=measurements)
    command = [interpreter, Path(__file__).with_name("fastrvm_peer.py")]
    return float(subprocess.run(command, input=problem.getvalue(), stdout=subprocess.PIPE, check=True).stdout)


def time_recovery(rng, grid_size, sensor_count, target_count):
    """Time `recover` and fastrvm on ten scenes at 20 dB SNR."""
    cell_count = grid_size**2
    theta = Grid(grid_size, grid_size).attenuation(rng.choice(cell_count, sensor_count, replace=False))
    signals = theta[:, rng.choice(cell_count, (10, target_count))].sum(axis=2).T
    scenes = signals + rng.normal(size=signals.shape) * np.sqrt(np.mean(signals**2, axis=1, keepdims=True) / 100)
    seconds = measure_cpu_time(lambda: [recover(theta, y) for y in scenes], 3) / len(scenes)
    label = f"bcs.recover, {sensor_count} x {cell_count}, {target_count} targets"
    return Row(label, seconds, "fastrvm", time_fastrvm(theta, scenes))


def generate_rows(rng):
    for size in ((30, 20, 1), (30, 100, 5), (60, 250, 10)):
        yield time_recovery(rng, *size)
    for size in ((12, 20, 12), (60, 50, 30), (200, 100, 50)):
        yield from generate_detector_rows(rng, *size)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
