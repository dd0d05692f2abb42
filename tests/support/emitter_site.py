"""A simulated site for emitter tests: 35 anchors on a grid, log-distance path loss and 2 dB of shadowing."""

from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from motefix.config import EmitterConfig, EngineConfig
from motefix.emitters.detector import EmitterDetector
from motefix.engine.calibrated_solver import build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix.readings import NO_SENDER
from motefix_calibration.geometry import ReferencePoints, SearchArea, compute_distances
from motefix_calibration.link_statistics import LinkStatistics

ANCHOR_XYZ = np.array([(x, y, 2.0) for x in range(0, 31, 5) for y in range(0, 21, 5)])
ANCHOR_COUNT = len(ANCHOR_XYZ)
ALL_ANCHORS = np.arange(ANCHOR_COUNT)
NO_ANCHORS = ALL_ANCHORS[:0]
WEST, EAST = (7.3, 6.1), (23.2, 13.4)


def draw_rssi(xyz, rng):
    """Draw the RSSI at every anchor of a transmitter at each of `xyz`."""
    path_loss_db = 45 + 30 * np.log10(compute_distances(np.array(xyz, float), ANCHOR_XYZ))
    return rng.normal(0, 2, path_loss_db.shape) - path_loss_db


def create_config(**emitter_options):
    points = ReferencePoints(tuple(map(str, ALL_ANCHORS)), ANCHOR_XYZ, np.zeros(ANCHOR_COUNT, int), ANCHOR_COUNT)
    return EngineConfig(points=points, area=SearchArea((0, 0, 30, 20)), emitters=EmitterConfig(**emitter_options))


@cache
def get_solver_config():
    """Calibrate the site on reciprocal links between its anchors."""
    rssi_dbm = np.triu(draw_rssi(ANCHOR_XYZ, np.random.default_rng(0)), 1)
    rssi_dbm += rssi_dbm.T
    tx, rx = np.nonzero(rssi_dbm)
    config = create_config()
    return build_solver_config(config, fit_calibration(config, LinkStatistics.from_readings(tx, rx, rssi_dbm[tx, rx])))


class SimulatedChannel:
    """Feeds an `EmitterDetector` with energy samples, one tick at a time."""

    def __init__(self, floor_dbm=-97, noise_std_db=1, seed=1, **emitter_options):
        self.detector, self.t = EmitterDetector(create_config(**emitter_options)), 0.0
        self.rng, self.noise_std_db = np.random.default_rng(seed), noise_std_db
        self.floors_dbm, self.signal_mw = self.rng.normal(floor_dbm, 2, ANCHOR_COUNT), np.zeros(ANCHOR_COUNT)
        self.requested_anchors, self.events = NO_ANCHORS, []

    def add_emitter(self, xy, power_db=0):
        self.signal_mw += 10 ** ((draw_rssi([(*xy, 1)], self.rng)[0] + power_db) / 10)

    def remove_emitters(self):
        self.signal_mw[:] = 0

    def run_tick(self, anchors=ALL_ANCHORS, channel=26, elapsed_s=1):
        """Deliver one sample from each of `anchors`, and return the `Emitters` message or None."""
        self.t += elapsed_s
        rssi_dbm = 10 * np.log10(self.signal_mw + 10 ** (self.floors_dbm / 10))
        rssi_dbm += self.rng.normal(0, self.noise_std_db, ANCHOR_COUNT)
        tx, channels = np.full(ANCHOR_COUNT, NO_SENDER), np.full(ANCHOR_COUNT, channel)
        samples = LinkStatistics(
            tx, ALL_ANCHORS, channels, rssi_dbm.round(), np.zeros(ANCHOR_COUNT), np.ones(ANCHOR_COUNT)
        )
        result = self.detector.process_samples(self.t, samples[anchors], get_solver_config())
        self.requested_anchors = np.array(result.requested_anchors, int)
        self.events += result.messages[1:]
        return next(iter(result.messages), None)

    def run_ticks(self, tick_count, **options):
        """Return the emitter count after each of `tick_count` ticks."""
        return [self.run_tick(**options).count for _ in range(tick_count)]


def assert_located(message, *true_positions, max_error_m=2):
    """Assert that `message` has just the emitters at `true_positions`, paired by least total distance."""
    assert message.count == len(message.emitters) == len(true_positions)
    distances = cdist([(emitter.x, emitter.y) for emitter in message.emitters], true_positions)
    for emitter, error_m in zip(message.emitters, distances[linear_sum_assignment(distances)], strict=True):
        assert error_m < min(max_error_m, emitter.radius95)
