"""The table of tracks, with a solver that implements only `locate`."""

import numpy as np
import pytest

from motefix.solvers.base import Estimates, Solver, TagMeasurements
from motefix.solvers.moving_average import TIME_CONSTANT_S
from motefix.solvers.track_table import TrackTable
from motefix_calibration.link_statistics import LinkStatistics
from support.tracking import STATIONARY, build_simulated_solver

HALF_LIFE_S = TIME_CONSTANT_S * np.log(2)


class RssiEchoSolver(Solver):
    """Reports the first anchor's RSSI as both coordinates."""

    def locate(self, measurements):
        count = measurements.tag_count
        xy = measurements.rssi_dbm[:, [0, 0]]
        return Estimates(xy, np.zeros((count, 2, 2)), np.zeros(count), np.zeros(count, int), np.zeros(count, bool))


def advance_table(table, **rssi_by_key):
    """Return the moving average of each tag after one reading at the first anchor, and the new table."""
    solver, count = RssiEchoSolver(build_simulated_solver(STATIONARY).config), len(rssi_by_key)
    rssi_dbm = np.array(list(rssi_by_key.values()), float)
    links = LinkStatistics.from_readings(STATIONARY.anchors + np.arange(count), np.zeros(count, int), rssi_dbm)
    measurements = TagMeasurements(links, np.ones(STATIONARY.anchors, bool), np.ones(count))
    estimates, table = table.advance(solver, list(rssi_by_key), measurements, np.full(count, HALF_LIFE_S))
    return estimates.xy[:, 0].tolist(), table


def test_state_follows_its_key_through_reordering_and_absence():
    _, table = advance_table(TrackTable(), a=-50, b=-60, c=-70)
    averages, table = advance_table(table, c=-40, d=-80, a=-80)
    assert averages == pytest.approx([-50, -80, -70])
    averages, table = advance_table(table, b=-90)
    assert averages == pytest.approx([-80])
    assert len(table) == 4


def test_removed_key_starts_a_new_track():
    _, table = advance_table(TrackTable(), a=-50, b=-60)
    reduced = table.remove(["a", "unknown"])
    assert reduced.get_state("a") is None
    assert advance_table(reduced, a=-80, b=-90)[0] == pytest.approx([-80, -80])
    assert len(reduced.remove(["b"])) == 0


def test_advance_leaves_the_earlier_table_unchanged():
    _, table = advance_table(TrackTable(), a=-50)
    advance_table(table, a=-90)
    assert table.get_state("a").rssi_dbm[0, 0] == -50
