import pytest

from support import ideal_site
from support.engine_runs import ONE_TAG, TAG_POSITION, build_config, locate_events, locate_links


def test_listed_tag_gets_its_name_and_spelling_and_others_are_ignored(tmp_path):
    config = build_config(tmp_path, '[locate]\nonly_listed_tags = true\n[[tags]]\nid = "0x65"\nname = "Trolley"')
    fixes = locate_links(config, ideal_site.generate_links(ONE_TAG | {102: (9, 6)}))
    assert [(fix["id"], fix["name"], fix["t"]) for fix in fixes] == [("0x65", "Trolley", None)]


def test_ignored_anchor_does_not_affect_the_fix(tmp_path):
    links = [(tx, rx, -20 if rx == 6 else rssi_dbm) for tx, rx, rssi_dbm in ideal_site.generate_links(ONE_TAG)]
    (fix,) = locate_links(build_config(tmp_path, "[locate]\nignore_anchors = [6]"), links)
    assert fix["anchors"] == 7
    assert ideal_site.compute_position_error(fix, TAG_POSITION) == pytest.approx(0, abs=0.01)


def test_tag_without_anchor_links_gets_a_status_with_the_reason(tmp_path):
    statuses = locate_links(build_config(tmp_path), [*ideal_site.generate_links({}), (101, 102, -50)])
    assert [(status["type"], "no anchor" in status["reason"]) for status in statuses] == [("tag", True)] * 2


def test_timed_survey_calibrates_a_site_without_anchor_links(tmp_path):
    survey_points = [(1, 1), (10, 1), (11, 7), (2, 7), (6, 4), (4, 1)]
    rows = "".join(f"77,{x},{y},{10 * index},{10 * index + 5}\n" for index, (x, y) in enumerate(survey_points))
    (tmp_path / "survey.csv").write_text("id,x,y,from,to\n" + rows)
    config = build_config(tmp_path, site_toml='survey = "survey.csv"')

    def build_tag_readings(t, tag, position):
        links = [link for link in ideal_site.generate_links({tag: position}) if link[0] == tag]
        return ideal_site.build_readings(t, links)

    survey = [build_tag_readings(10 * index + 2, 77, position) for index, position in enumerate(survey_points)]
    (fix,) = locate_events(config, [*survey, build_tag_readings(99, 101, TAG_POSITION)])
    assert (fix["id"], fix["calibration"]) == ("101", "site")
    assert ideal_site.compute_position_error(fix, TAG_POSITION) == pytest.approx(0, abs=0.01)
