"""Zone membership and its events."""

import numpy as np
import pytest

from motefix.config import ZoneConfig
from motefix.engine.zones import ZoneClassifier, list_zone_events
from motefix.solvers.base import Estimates
from motefix_calibration.geometry import ReferencePoints


def create_rectangle(name, x0, y0, x1, y1, floor=None):
    return ZoneConfig(name, ((x0, y0), (x1, y0), (x1, y1), (x0, y1)), floor)


ROOMS = [create_rectangle("west", 0, 0, 10, 10), create_rectangle("east", 10, 0, 20, 10)]
ANCHOR_XYZ = np.array([(0, 0, 1), (30, 0, 1), (30, 10, 1), (0, 10, 1)], float)
ANCHORS = ReferencePoints(tuple("abcd"), ANCHOR_XYZ, np.zeros(4, int), 4)


def create_estimates(*xy, sigma=0.5, floor=0):
    count = len(xy)
    covariance, radius95 = np.tile(sigma**2 * np.eye(2), (count, 1, 1)), np.full(count, 2.45 * sigma)
    return Estimates(np.reshape(xy, (count, 2)), covariance, radius95, np.full(count, floor), np.zeros(count, bool))


def classify_new_tags(zones, *xy, **options):
    """Return (zone, probability) of the first fix of a tag at each of `xy`, or None outside all zones."""
    states = ZoneClassifier(zones, ANCHORS).update_states(None, [None] * len(xy), create_estimates(*xy, **options))
    return [(state.zone, state.probability) if state and state.zone else None for state in states]


def follow_path(zones, path, interval_s=1.0, state=None, **options):
    """Return the events (t, event, zone) of one tag with a fix at each point of `path`, and its last state."""
    classifier, events = ZoneClassifier(zones, ANCHORS), []
    for index, xy in enumerate(path):
        t, previous = index * interval_s, state
        [state] = classifier.update_states(t, [previous], create_estimates(xy, **options))
        events += [(event.t, event.event, event.zone) for event in list_zone_events("a", t, previous, state)]
    return events, state


def test_first_fix_takes_the_most_probable_zone():
    actual = classify_new_tags(ROOMS, (5, 5), (10.5, 5), (40, 5), (np.nan, np.nan), sigma=1)
    assert actual == [("west", 1.0), ("east", pytest.approx(0.69, abs=0.04)), None, None]
    [event] = list_zone_events("b", None, None, follow_path(ROOMS, [(10.5, 5)], sigma=1)[1])
    assert (event.id, event.event, event.zone) == ("b", "enter", "east")


def test_no_zones_and_no_tags():
    assert follow_path([], [(1, 1)]) == ([], None)
    assert list_zone_events("a", 0, None, None) == []
    assert classify_new_tags(ROOMS) == []


def test_jitter_on_a_wall_and_one_outlier_raise_no_event():
    jitter = [(x, 5) for x in np.random.default_rng(0).normal(10, 0.3, 600)]
    events, _ = follow_path(ROOMS, [(9, 5), *jitter, (5, 5), (18, 5), (5, 5)], sigma=1)
    assert events == [(0, "enter", "west")]


@pytest.mark.parametrize("interval_s", [0.1, 1.0, 3.0])
def test_crossing_is_reported_promptly_at_any_interval(interval_s):
    path = [(x, 5) for x in np.arange(4, 17, interval_s)]
    (_, exit_event, enter_event), _ = follow_path(ROOMS, path, interval_s, sigma=1)
    assert (exit_event[1:], enter_event[1:]) == (("exit", "west"), ("enter", "east"))
    assert 6 < exit_event[0] == enter_event[0] <= 9.5


def test_nested_zone_is_entered_without_leaving_the_outer_one():
    events, state = follow_path([*ROOMS, create_rectangle("desk", 1, 1, 4, 4)], [(7, 7)] * 5 + [(2.5, 2.5)] * 5)
    assert [event[1:] for event in events] == [("enter", "west"), ("enter", "desk")]
    assert state.zone == "desk"
    exits = list_zone_events("a", 70, state, None)
    assert [(event.event, event.zone) for event in exits] == [("exit", "desk"), ("exit", "west")]


def test_polygons_of_one_name_are_one_zone():
    zones = [create_rectangle("lab", 0, 0, 10, 10), create_rectangle("lab", 10, 0, 20, 10)]
    assert follow_path(zones, [(x, 5) for x in range(2, 19)])[0] == [(0, "enter", "lab")]
    assert classify_new_tags(zones, (10, 5)) == [("lab", 1.0)]


def test_concave_zone_is_not_its_bounding_box():
    zone = ZoneConfig("hall", ((0, 0), (10, 0), (10, 4), (4, 4), (4, 10), (0, 10)))
    assert classify_new_tags([zone], (8, 8), (2, 8)) == [None, ("hall", 1.0)]


def test_zone_applies_to_its_floor():
    zones = [create_rectangle("down", 0, 0, 10, 10, floor=0), create_rectangle("up", 0, 0, 10, 10, floor=1)]
    assert classify_new_tags(zones, (5, 5), floor=1) == [("up", 1.0)]


def test_edited_zones_raise_only_the_events_of_the_difference():
    _, state = follow_path(ROOMS, [(2, 2)])
    edited = [create_rectangle("desk", 0, 0, 4, 4), *ROOMS]
    assert follow_path(edited, [(2, 2)], state=state)[0] == [(0, "enter", "desk")]
    assert follow_path([], [(2, 2)], state=state)[0] == [(0, "exit", "west")]


def test_rooms_that_share_a_fix_do_not_lose_to_the_unzoned_region():
    rooms = [create_rectangle("south", 0, 0, 20, 5), create_rectangle("north", 0, 5, 20, 10)]
    assert classify_new_tags(rooms, (19.7, 5.1), sigma=1.5)[0][0] == "north"
    assert classify_new_tags(rooms, (20.5, 5.1), sigma=1.5) == [None]


def test_fix_on_the_outer_wall_has_a_room_and_one_beyond_it_has_none():
    on_wall, beyond = classify_new_tags(ROOMS, (9.9, -0.2), (9.9, -2.5), sigma=1.2)
    assert (on_wall[0], beyond) == ("west", None)


def test_state_lists_all_zones_smallest_first():
    _, state = follow_path([*ROOMS, create_rectangle("desk", 1, 1, 4, 4)], [(2.5, 2.5)])
    assert state.names == ("desk", "west")
