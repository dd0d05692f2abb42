import pytest

from motefix.solvers import SOLVERS
from support import ideal_site
from support.engine_runs import ONE_TAG, TAG_POSITION, build_config, build_rounds, locate_links, replay_events


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("receivers", "flag"), [([1], "few_anchors"), ([1, 4], "few_anchors"), ([1, 2, 3], "collinear")]
)
def test_ambiguous_geometry_is_flagged_and_covered_by_the_radius(tmp_path, solver, receivers, flag):
    config = build_config(tmp_path, solver=solver, site_toml="bounds = [-8, -8, 14, 10]")
    (fix,) = locate_links(config, ideal_site.generate_links(ONE_TAG, receivers=receivers))
    assert flag in fix["flags"]
    assert ideal_site.compute_position_error(fix, TAG_POSITION) <= fix["radius95"]


def generate_inconsistent_links(tag):
    """The four corner anchors each receive `tag` as if it were next to them, and the others as if it were far away."""
    return [(tag, anchor, -30 if anchor in (1, 3, 4, 6) else -80) for anchor in ideal_site.ANCHORS]


@pytest.mark.parametrize("solver", SOLVERS)
def test_poor_fit_marks_only_readings_that_fit_no_position(tmp_path, solver):
    links = [*ideal_site.generate_links(ONE_TAG), *generate_inconsistent_links(102)]
    fixes = locate_links(build_config(tmp_path, solver=solver), links)
    assert {fix["id"]: fix["flags"] for fix in fixes} == {"101": [], "102": ["poor_fit"]}


@pytest.mark.parametrize("solver", ["radiomap", "lirecoful"])
def test_poor_fit_marks_a_tracked_tag(tmp_path, solver):
    links = [*ideal_site.generate_links(ONE_TAG), *generate_inconsistent_links(102)]
    events = [*build_rounds([1, 2]), *(ideal_site.build_readings(t, links) for t in range(3, 9))]
    fixes = replay_events(build_config(tmp_path, solver=solver), events, "fix")
    assert {fix["id"]: fix["flags"] for fix in fixes if fix["t"] == 8} == {"101": [], "102": ["poor_fit"]}


def test_latitude_and_longitude_follow_the_bearing(tmp_path):
    config = build_config(tmp_path, site_toml="origin = {latitude = 45, longitude = 5, bearing = 90}")
    (fix,) = locate_links(config, ideal_site.generate_links(ONE_TAG))
    north_m, east_m = (fix["latitude"] - 45) * 111_132, (fix["longitude"] - 5) * 78_847
    assert (north_m, east_m) == pytest.approx((-3, 2), abs=0.01)
