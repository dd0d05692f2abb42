import numpy as np

from motefix.solvers import build_solver
from motefix.solvers.base import TagMeasurements
from motefix_calibration.link_statistics import LinkStatistics
from support.emitter_site import ANCHOR_COUNT, EAST, WEST, draw_rssi, get_solver_config


def test_tags_of_unknown_power_are_located_and_an_undetected_tag_is_not():
    true_xyz = np.array([(*WEST, 1), (*EAST, 1)])
    rssi_dbm = draw_rssi(true_xyz, np.random.default_rng(2)) + np.array([[0], [-6]])
    tags, anchors = np.nonzero(rssi_dbm > -90)
    links = LinkStatistics.from_readings(tags + ANCHOR_COUNT, anchors, rssi_dbm[tags, anchors])
    measurements = TagMeasurements(links, np.ones(ANCHOR_COUNT, bool), np.ones(3))
    estimates = build_solver("bcs", get_solver_config()).locate(measurements)
    errors = np.linalg.norm(estimates.xy[:2] - true_xyz[:, :2], axis=1)
    assert np.all(errors < np.minimum(estimates.radius95[:2], 1.2))
    assert np.isnan(estimates.xy[2]).all()
