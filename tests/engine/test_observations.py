"""Which stored links apply after an edit of the tables."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.config import EngineConfig
from motefix.engine.observations import Observations, match_observations
from support.radio_sites import simulate_room


def build_site(seed, noise_db=2.0):
    """Return the configuration and observations of a room with 12 anchors."""
    room = simulate_room(np.random.default_rng(seed), tag_count=1, noise_db=noise_db)
    points = room.reference_points
    return EngineConfig(points=points, area=room.area), Observations(points, room.reference_links)


def move_points(config, xyz):
    return replace(config, points=replace(config.points, xyz=xyz))


def apply_edits(configs, latest):
    """Match the observations against each configuration in turn, as reloads do, and return the last match."""
    archive = []
    for config in configs:
        match = match_observations(config, latest, archive)
        latest, archive = Observations(config.points, match.links, {}, match.former_positions), match.archive
    return match


@pytest.mark.parametrize(
    "matrix", [[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0.6, -0.8], [0.8, 0.6]], [[3.28, 0], [0, 3.28]]]
)
def test_change_of_frame_keeps_every_link(matrix):
    config, observations = build_site(0)
    xyz = config.points.xyz.copy()
    xyz[:, :2] = xyz[:, :2] @ matrix + 5
    match = match_observations(move_points(config, xyz), observations)
    assert (len(match.links), match.archive) == (len(observations.links), [])


def test_correction_keeps_the_links_and_a_move_archives_them():
    config, observations = build_site(1)
    xyz = config.points.xyz.copy()
    xyz[3, 0] += 12
    edited = move_points(config, xyz)
    corrected = match_observations(config, replace(observations, points=edited.points))
    assert (len(corrected.links), corrected.moved_ids) == (len(observations.links), [])
    moved = match_observations(edited, observations)
    assert moved.moved_ids == [config.points.ids[3]]
    assert 3 not in {*moved.links.tx, *moved.links.rx}
    assert len(moved.links) + len(moved.archive[0].links) == len(observations.links)


def test_undoing_an_edit_restores_every_link_whatever_the_test_decided():
    decisions = set()
    for seed in range(12):
        config, observations = build_site(seed, noise_db=8.0)
        xyz = config.points.xyz.copy()
        xyz[3, 0] += 1.5
        decisions.add(bool(match_observations(move_points(config, xyz), observations).moved_ids))
        match = apply_edits([move_points(config, xyz), config], observations)
        np.testing.assert_allclose(match.links.aggregate().rssi_dbm, observations.links.aggregate().rssi_dbm)
    assert decisions == {True, False}
