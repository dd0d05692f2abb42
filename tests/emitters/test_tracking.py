from itertools import count

import numpy as np
import pytest

from motefix.api.tables import build_fix_table
from motefix.emitters.detector import EmitterDetector
from motefix.emitters.extraction import EmitterEstimates
from motefix.emitters.tracking import PARAMETERS, EmitterTracker
from support.emitter_site import EAST, WEST, SimulatedChannel, create_config


def update_tracker(tracker, *positions, restart=False):
    """Pass estimates at `positions` to `tracker`, and return its events as (id, event) pairs."""
    ones = np.ones(len(positions))
    estimates = EmitterEstimates(np.reshape(positions, (-1, 2)), ones, 0 * ones.astype(int), 0 * ones, 0.9 * ones, None)
    return [(event.id, event.event) for event in tracker.update_tracks(0, estimates, 2.0, restart=restart)]


@pytest.fixture
def tracker():
    return EmitterTracker(26, map(str, count(1)))


def test_ids_and_events_follow_emitters_that_appear_disappear_and_return():
    channel = SimulatedChannel()
    channel.run_ticks(3)
    channel.add_emitter(WEST)
    west_signal_mw = channel.signal_mw.copy()
    channel.run_ticks(2)
    channel.add_emitter(EAST)
    emitters = sorted(channel.run_tick().emitters, key=lambda emitter: emitter.x)
    assert [emitter.id for emitter in emitters] == ["1", "2"]
    assert all(0.9 < emitter.probability <= 1 for emitter in emitters)
    channel.signal_mw -= west_signal_mw
    channel.run_tick()
    channel.signal_mw += west_signal_mw
    channel.run_tick()
    expected = [(4, "1", "appeared"), (6, "2", "appeared"), (7, "1", "disappeared"), (8, "1", "appeared")]
    assert [(event.t, event.id, event.event) for event in channel.events] == expected


def test_evidence_accumulates_across_windows():
    channel = SimulatedChannel(noise_std_db=2, seed=4)
    channel.run_ticks(100, elapsed_s=60)
    channel.add_emitter(WEST, -31)
    counts = channel.run_ticks(30, elapsed_s=60)
    assert (counts[0], counts[-1]) == (0, 1)


@pytest.mark.parametrize(("new_options", "expected_id"), [({}, "1"), ({"window": 20.0}, "2")])
def test_a_reload_keeps_tracks_or_at_least_does_not_reuse_ids(new_options, expected_id):
    channel = SimulatedChannel()
    channel.add_emitter(WEST)
    channel.run_tick()
    previous, channel.detector = channel.detector, EmitterDetector(create_config(**new_options))
    channel.detector.migrate_state(previous)
    assert [emitter.id for emitter in channel.run_tick().emitters] == [expected_id]


def test_single_misses_and_single_hits_cause_no_events(tracker):
    assert update_tracker(tracker, WEST) == [("1", "appeared")]
    for positions in [[WEST]] * 4 + [[], [WEST, EAST], [WEST]]:
        assert update_tracker(tracker, *positions) == []
    assert [*update_tracker(tracker) for _ in range(5)] == [("1", "disappeared")]


def test_a_track_averages_its_estimates_until_a_restart(tracker):
    update_tracker(tracker, (10, 10))
    update_tracker(tracker, (11, 10))
    assert [(emitter.x, emitter.probability) for emitter in tracker.list_emitters()] == [(10.5, 0.9)]
    update_tracker(tracker, (12, 10), restart=True)
    assert [(emitter.id, emitter.x) for emitter in tracker.list_emitters()] == [("1", 12)]


def test_inactive_tracks_are_bounded(tracker):
    track_count = PARAMETERS.max_inactive_tracks + 2
    for index in range(track_count):
        update_tracker(tracker, (10 * index, 0), restart=True)
    assert update_tracker(tracker, (10, 0), restart=True)[-1] == ("2", "appeared")
    assert update_tracker(tracker, (0, 0), restart=True)[-1] == (str(track_count + 1), "appeared")


def test_the_python_api_returns_the_events():
    channel = SimulatedChannel()
    channel.add_emitter(WEST)
    table = build_fix_table([channel.run_tick(), *channel.events])
    assert table.emitter_reports["count"].tolist() == [1]
    assert table.emitter_events["event"].tolist() == ["appeared"]
