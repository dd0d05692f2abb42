"""Layouts of anchors and tags in which a fix must not be confidently wrong, with default settings (synthetic)."""

import numpy as np
import pytest

from motefix.errors import SiteError
from motefix.messages import ZoneEvent
from support.synthetic import (
    create_config,
    create_grid,
    format_zone,
    generate_readings,
    run_locate,
    run_replay,
    scatter_tags,
    score_fixes,
    select_fixes,
)

WARD_BOUNDS = "bounds = [-2, -2, 20, 14]\n"
both_commands = pytest.mark.parametrize("run", [run_replay, run_locate])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@both_commands
def test_tags_beyond_the_anchors_are_covered_at_no_cost_to_those_inside(tmp_path, rng, run):
    anchors, inner, outer = create_grid(), scatter_tags(rng, 20, 18, 12), scatter_tags(rng, 20, 9, 12, (24, 0), 3000)
    readings = generate_readings(rng, anchors, inner | outer, 15)
    messages = run(create_config(tmp_path, anchors), readings)
    inside, outside = score_fixes(messages, inner), score_fixes(messages, outer)
    with_bounds = score_fixes(run(create_config(tmp_path, anchors, WARD_BOUNDS), readings), inner)
    assert inside.mean_m <= 1.15 * with_bounds.mean_m
    assert inside.flagged == with_bounds.flagged == 0
    assert outside.covered >= 0.8
    assert outside.mean_m < 7


@both_commands
def test_tags_far_outside_bounds_are_flagged_and_have_a_wide_radius(tmp_path, rng, run):
    anchors, inner, outer = create_grid(), scatter_tags(rng, 20, 18, 12), scatter_tags(rng, 10, 6, 12, (32, 0), 3000)
    messages = run(create_config(tmp_path, anchors, WARD_BOUNDS), generate_readings(rng, anchors, inner | outer, 15))
    score = score_fixes(messages, outer)
    assert score.flagged >= 0.7
    assert score.radius_m > score.mean_m
    assert max(fix.x for fix in select_fixes(messages, outer)) <= 20


@pytest.mark.parametrize(("bounds", "deadline"), [("", 36), (WARD_BOUNDS, 45)])
def test_tags_that_walk_out_of_the_only_zone_exit_it(tmp_path, rng, bounds, deadline):
    """They cross its edge at t = 21."""
    anchors = create_grid()
    tags = {str(2000 + index): lambda t, y=1 + 2 * index: (min(9 + max(t - 10, 0), 36), y) for index in range(6)}
    config = create_config(tmp_path, anchors, bounds + format_zone("Ward", -2, -2, 20, 14))
    messages = run_replay(config, generate_readings(rng, anchors, tags, 50))
    exits = {event.id: event.t for event in messages if isinstance(event, ZoneEvent) and event.event == "exit"}
    assert exits.keys() == tags.keys()
    assert all(17 <= t <= deadline for t in exits.values())


def test_tags_in_a_zone_beyond_the_anchors_are_in_that_zone(tmp_path, rng):
    anchors, tags = create_grid(), scatter_tags(rng, 10, 6, 8, (29, 2))
    config = create_config(
        tmp_path, anchors, format_zone("Ward", -2, -2, 20, 14) + format_zone("Garden", 20, -6, 45, 18)
    )
    fixes = select_fixes(run_replay(config, generate_readings(rng, anchors, tags, 15)), tags)
    assert np.mean([fix.zone == "Garden" for fix in fixes]) >= 0.9


def test_tags_where_an_inner_wall_meets_the_outer_one_have_a_room(tmp_path, rng):
    anchors = create_grid()
    tags = {str(2000 + index): (rng.choice([6, 12]), rng.choice([0.7, 11.3])) for index in range(20)}
    rooms = "".join(format_zone(f"room {x} {y}", x, y, x + 6, y + 6) for x in (0, 6, 12) for y in (0, 6))
    messages = run_replay(create_config(tmp_path, anchors, rooms), generate_readings(rng, anchors, tags, 15))
    assert np.mean([fix.zone is not None for fix in select_fixes(messages, tags)]) >= 0.9


def test_bounds_that_exclude_most_anchors_are_an_error(tmp_path):
    with pytest.raises(SiteError, match=r"site.bounds: 10 of the 14 anchors .* they span \[0, 0, 36, 6\]"):
        create_config(tmp_path, create_grid(7, 2), "bounds = [-1, -1, 7, 37]\n")


@both_commands
def test_tags_at_anchors_far_outside_bounds_are_flagged(tmp_path, rng, run):
    anchors = create_grid(10, 5) | create_grid(9, 5, origin=(0, 70), first_id=101)
    tags = scatter_tags(rng, 2, 40, 10, (4, 80))
    config = create_config(tmp_path, anchors, "bounds = [0, 0, 54, 24]\n")
    messages = run(config, generate_readings(rng, anchors, tags, 2, anchor_links=False))
    assert all("outside_bounds" in fix.flags and fix.y <= 24 for fix in select_fixes(messages, tags, since=1))


def create_two_buildings(rng):
    origin = (800, 600)
    tags = scatter_tags(rng, 15, 18, 12) | scatter_tags(rng, 15, 18, 12, origin, 3000)
    return create_grid() | create_grid(origin=origin, first_id=21), tags


def create_corridor(rng):
    return create_grid(16, 1), scatter_tags(rng, 30, 90, 2, (0, -1))


def create_corridor_with_a_corner(rng):
    anchors = create_grid(12, 1) | create_grid(1, 10, origin=(0, 6), first_id=21)
    return anchors, scatter_tags(rng, 15, 66, 2, (0, -1)) | scatter_tags(rng, 15, 2, 60, (-1, 0), 3000)


def create_courtyard(rng):
    anchors = {key: (x, y) for key, (x, y) in create_grid(8, 7).items() if x in (0, 42) or y in (0, 36)}
    return anchors, scatter_tags(rng, 30, 30, 24, (6, 6))


@both_commands
@pytest.mark.parametrize(
    ("create_layout", "max_mean_error_m"),
    [
        (create_two_buildings, 1.5),
        (create_corridor, 1.5),
        (create_corridor_with_a_corner, 1.8),
        (create_courtyard, 2.8),
    ],
)
def test_irregular_layouts_keep_their_accuracy(tmp_path, rng, run, create_layout, max_mean_error_m):
    anchors, tags = create_layout(rng)
    score = score_fixes(run(create_config(tmp_path, anchors), generate_readings(rng, anchors, tags, 15)), tags)
    assert score.mean_m <= max_mean_error_m
    assert score.max_m <= 10
    assert score.covered >= 0.85
    assert score.flagged == 0


def test_resolution_of_a_large_site_follows_its_anchors(tmp_path, rng):
    anchors, tags = create_grid(40, 25, 8.0), scatter_tags(rng, 20, 312, 192)
    readings = generate_readings(rng, anchors, tags, 2, anchor_links=False, exponent=2.7)
    config = create_config(tmp_path, anchors)
    for run in (run_replay, run_locate):
        score = score_fixes(run(config, readings), tags, since=1)
        assert score.mean_m <= 1.8
        assert score.max_m <= 10
        assert score.covered >= 0.85


@both_commands
def test_tags_on_a_floor_without_anchors_are_covered(tmp_path, rng, run):
    anchors, tags = create_grid(), {key: (*xy, 1) for key, xy in scatter_tags(rng, 20, 18, 12).items()}
    score = score_fixes(run(create_config(tmp_path, anchors), generate_readings(rng, anchors, tags, 15)), tags)
    assert score.covered >= 0.85
    assert score.mean_m <= 7


@both_commands
def test_tags_among_dead_anchors_are_covered(tmp_path, rng, run):
    """The anchors in the eastern half of the site never report."""
    anchors, tags = create_grid(6, 4), scatter_tags(rng, 30, 30, 18)
    live_anchors = {key: (x, y) for key, (x, y) in anchors.items() if x < 15}
    score = score_fixes(run(create_config(tmp_path, anchors), generate_readings(rng, live_anchors, tags, 15)), tags)
    assert score.covered >= 0.8
    assert score.mean_m <= 3
