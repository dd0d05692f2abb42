"""Drives the radio map's tracker directly from a simulated network."""

from functools import cache
from typing import NamedTuple

import numpy as np

from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.solvers.base import SolverConfig, TagMeasurements
from motefix.solvers.radiomap import RadioMapSolver
from motefix_calibration.calibration import fit_calibration
from motefix_calibration.geometry import ReferencePoints, SearchArea
from motefix_calibration.link_statistics import LinkStatistics

STATIONARY, WALKING = Scenario(tags=30, walking=0), Scenario(tags=30, walking=1)


class TickScores(NamedTuple):
    """Arrays of shape (tick_count, tag_count)."""

    errors: np.ndarray
    radii: np.ndarray
    floors: np.ndarray


def convert_to_links(readings):
    variance = np.zeros(len(readings))
    return LinkStatistics(readings.tx, readings.rx, readings.channel, readings.rssi_dbm, variance, readings.count)


@cache
def build_simulated_solver(scenario, calibration_s=40, **options):
    """Calibrate on `calibration_s` seconds of the anchors' beacons. `options` are fields of SolverConfig."""
    network = Network(scenario)
    network.on[network.tag_indices] = False
    anchors, floors = network.get_anchor_truth(), range(scenario.floors)
    xyz = anchors.xyz + np.outer(anchors.floor, [0, 0, 3])
    points = ReferencePoints(tuple(anchors.ids), xyz, anchors.floor, scenario.anchors)
    area = SearchArea((0, 0, scenario.width, scenario.depth), 1.0, tuple(floors), tuple(3.0 * each for each in floors))
    calibration = fit_calibration(points, convert_to_links(network.run(calibration_s)), area)
    return RadioMapSolver(SolverConfig(calibration, area, **options))


class TrackingRun:
    """A network, its solver and the tracker's state. Tags have `gain_db` added, and lose `packet_loss` of readings."""

    def __init__(self, scenario, gain_db=0, packet_loss=0):
        self.network, self.solver = Network(scenario), build_simulated_solver(scenario)
        self.state, self.estimates = self.solver.create_state(scenario.tags), None
        self.live_anchors = np.ones(scenario.anchors, bool)
        self.network.channel_model.gain_db[self.network.tag_indices] += gain_db
        self._packet_loss, self._rng = packet_loss, np.random.default_rng(0)

    def measure_tags(self, duration_s=1.0):
        """Run the network for `duration_s`, and return the tags' readings."""
        links = convert_to_links(self.network.run(duration_s))
        has_tag = np.maximum(links.tx, links.rx) >= len(self.live_anchors)
        delivered = self._rng.random(len(links)) >= self._packet_loss
        return TagMeasurements(links[has_tag & delivered], self.live_anchors, np.ones(len(self.state)))

    def compute_errors(self, estimates):
        return np.linalg.norm(estimates.xy - self.network.truth().xyz[:, :2], axis=1)

    def run_ticks(self, tick_count, interval_s=1.0, reset_state=False):
        """Track for `tick_count` ticks. With `reset_state`, every tick starts new tracks."""
        rows, elapsed_s = [], np.full(len(self.state), interval_s)
        for _ in range(tick_count):
            state = self.solver.create_state(len(elapsed_s)) if reset_state else self.state
            self.estimates, self.state = self.solver.track(self.measure_tags(interval_s), elapsed_s, state)
            rows.append((self.compute_errors(self.estimates), self.estimates.radius95, self.estimates.floor))
        return TickScores(*np.swapaxes(rows, 0, 1))
