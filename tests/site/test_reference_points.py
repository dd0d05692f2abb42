import pytest

from motefix import limits
from motefix.config import SurveyVisit
from motefix.errors import MotefixError
from motefix.site.reference_points import read_site_tables
from motefix.site.schema import Layout, SiteFile

ANCHORS = "id,x,y\n1,0,0\n2,10,0\n"


@pytest.fixture
def read_tables(tmp_path):
    def read_tables(anchors, survey=None, **layout):
        for name, text in (("anchors", anchors), ("survey", survey)):
            if text:
                layout[name] = tmp_path / f"{name}.csv"
                layout[name].write_text(text)
        site = read_site_tables(SiteFile(site=Layout(name="lab", **layout)))
        return site.reference_points, site.area, site.survey_visits

    return read_tables


def test_default_heights_and_bounds(read_tables):
    points, area, visits = read_tables("id,x,y,z\n0x1A,0,0,2.5\n007,0,0,\n", "id,x,y\ndesk,10,0\n", tag_height=0.8)
    assert (points.ids, points.anchor_count, visits) == (("0x1A", "007", "desk"), 2, ())
    assert points.xyz.tolist() == [[0, 0, 2.5], [0, 0, 0.8], [10, 0, 0.8]]
    assert (area.bounds, area.tag_height, area.floors, area.elevations) == ((-2, -2, 12, 2), 0.8, (0,), (0,))


@pytest.mark.parametrize(
    ("rows", "z", "elevations"),
    [
        pytest.param([(2, 0), (2, 1)], [2, 5], (0, 3), id="from each floor"),
        pytest.param([("", 3), ("", 5)], [1, 7], (0, 6), id="a floor between has no anchor"),
        pytest.param([(0.1, 0), (2.7, 1)], [0.1, 5.7], (0, 3), id="on the ground below and the ceiling above"),
        pytest.param([(2, 0), (6, 1), ("", 1)], [2, 6, 5], (0, 4), id="from the ground"),
        pytest.param([(-1.5, -1), (2, 0), ("", 1)], [2, 5.5, 7.5], (0, 3.5, 6.5), id="with a basement"),
        pytest.param([(121, 1), (125, 2)], [1, 5], (0, 4), id="from sea level"),
        pytest.param([(8, 2), (8, 2)], [8, 8], (0,), id="one tall floor"),
    ],
)
def test_z_is_relative_to_the_lowest_floor(read_tables, rows, z, elevations):
    points, area, _ = read_tables("id,x,y,z,floor\n" + "".join(f"{i},{i},0,{z},{f}\n" for i, (z, f) in enumerate(rows)))
    assert points.xyz[:, 2] == pytest.approx(z)
    assert area.elevations == pytest.approx(elevations)
    assert area.floors == tuple(sorted({floor for _, floor in rows}))


@pytest.mark.parametrize(
    ("below", "above", "survey", "z"),
    [(2, 6, 1.2, 5.2), (2, 6, 5.2, 5.2), (2, 6, "", 5), (2, 2, 1.2, 4.2), (2, 2, 4.2, 4.2), (2, 2, 2.8, 5.8)],
)
def test_survey_z_may_be_per_floor_or_from_a_datum(read_tables, below, above, survey, z):
    anchors = f"id,x,y,z,floor\n1,0,0,{below},0\n2,0,0,{above},1\n"
    assert read_tables(anchors, f"id,x,y,z,floor\n9,1,1,{survey},1\n")[0].xyz[2, 2] == pytest.approx(z)


def test_survey_floor_defaults_to_the_only_floor(read_tables):
    assert read_tables("id,x,y,floor\n1,0,0,4\n", "id,x,y\n9,1,1\n")[0].floor.tolist() == [4, 4]


def test_timed_rows_become_survey_visits(read_tables):
    survey = "id,x,y,from,to\n9,1,1,10,20\nfixed,2,2,,\n09,3,3,1970-01-01T00:00:20Z,30\n8,4,4,0,15\n"
    points, _, visits = read_tables(ANCHORS, survey)
    assert points.ids[2:] == ("9@10-20", "fixed", "09@20-30", "8@0-15")
    assert visits == (SurveyVisit("9", 2, 10, 20), SurveyVisit("09", 4, 20, 30), SurveyVisit("8", 5, 0, 15))


@pytest.mark.parametrize(
    ("anchors", "survey", "message"),
    [
        ("id,x,y\n26,0,0\n0x1A,1,1\n", None, "anchors.csv, row 3: id '0x1A' is already on row 2 as '26'"),
        (ANCHORS, "id,x,y\n02,0,0\n", "survey.csv, row 2: id '02' is also an anchor"),
        (ANCHORS, "id,x,y\n9,0,0\n9,1,1\n", "row 3: id '9' is already on row 2; if one tag"),
        (ANCHORS, "id,x,y,from,to\n9,0,0,0,9\n9,1,1,,\n", "row 3: id '9' is already on row 2"),
        (ANCHORS, "id,x,y,from,to\n9,0,0,8,20\n009,1,1,0,9\n", "row 2: the times overlap those of '9' on row 3"),
        (ANCHORS, "id,x,y,from\n9,0,0,8\n", "row 2: to is missing"),
        (ANCHORS, "id,x,y,from,to\n9,0,0,,8\n", "row 2: from is missing"),
        (ANCHORS, "id,x,y,from,to\n9,0,0,8,5\n", "row 2: to '5' is not later"),
        (ANCHORS, "id,x,y,from,to\n9,0,0,45717.4166,45717.4173\n", "not days"),
        ("id,x,y,floor\n1,0,0,0\n2,0,0,1\n", "id,x,y\n9,0,0\n", "survey.csv, row 2: floor is missing"),
        pytest.param("id,x,y\n" + "1,0,0\n" * 2 * limits.MAX_ANCHORS, None, "more than 1,000 rows", id="anchors"),
        pytest.param("id,x,y,floor\n" + "".join(f"{n},0,0,{n}\n" for n in range(51)), None, "51 floors", id="floors"),
    ],
)
def test_errors_name_the_row_and_cause(read_tables, anchors, survey, message):
    with pytest.raises(MotefixError) as raised:
        read_tables(anchors, survey)
    assert message in str(raised.value)
