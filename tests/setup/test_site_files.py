import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import motefix
from motefix.errors import SiteError
from motefix.setup.draft import DraftPlan, DraftPoint, DraftSink, DraftTag, DraftZone
from motefix.setup.point_table import PointTable
from motefix.setup.site_files import FileConflictError, SiteFiles
from motefix.site.loader import load_site
from motefix.site.schema import Layout, SiteFile
from support import ideal_site

TRIANGLE = ((0.0, 0.0), (4.0, 0.0), (4.0, 3.0))
SITE = """\
# Ward 3
[site]
name = "lab"  # the topic prefix
anchors = "anchors.csv"

# The broker is in the basement.
[mqtt]
url = "mqtt://user:secret@broker.invalid"

[[tags]]
id = 101  # red
height = 0.4

# Rooms
[[zones]]
name = "first"
polygon = [[0, 0], [1, 0], [1, 1]]

# About the second room
[[zones]]
name = "second"  # renamed in May
polygon = [
    [0, 0], [2, 0], [2, 2],  # measured
]
"""
ANCHORS = (
    'Anchors of ward 3\n"Node ID";X (m);y;note\n1;0;0;"by the door,\nleft"\n# spare: 9\n\n2;8,50;0;5" pipe\n3;8;5;x'
)


def write_files(directory, site=SITE, anchors=ANCHORS, encoding="utf-8", newline="\n"):
    (directory / "site.toml").write_text(site, "utf-8" if encoding == "utf-16" else encoding, newline=newline)
    (directory / "anchors.csv").write_text(anchors, encoding, newline=newline)
    return SiteFiles(directory / "site.toml")


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_save_changes_only_the_edited_values_and_undo_restores_the_bytes(tmp_path, encoding, newline):
    files = write_files(tmp_path, encoding=encoding, newline=newline)
    before, original = read_directory(tmp_path), files.original
    assert files.save(original, []) == []

    first, second, third = original.anchors
    draft = replace(
        original,
        anchors=(replace(first, x=1.25), second, third, DraftPoint("=4", 0.5, 5, z=2.4)),
        zones=(replace(original.zones[1], name='Zoë\'s "room"'),),
        tags=(replace(original.tags[0], name="Trolley"),),
    )
    files.save(draft, [])
    expected_table = (
        ANCHORS.replace("note\n1;0;0;", "note;z\n1;1,25;0;").replace('left"', 'left";') + "\n'=4;0,5;5;;2,4\n"
    )
    assert (tmp_path / "anchors.csv").read_bytes() == expected_table.replace("\n", newline).encode(encoding)
    text = files.site_path.read_text("utf-8-sig")
    for kept in ["# Ward 3", "# the topic prefix", "# red", "# About the second", "# renamed", "[2, 2],  # measured"]:
        assert kept in text
    site = load_site(files.site_path)
    assert site.anchor_ids == ("1", "2", "3", "=4")
    assert [zone.name for zone in site.config.zones] == ['Zoë\'s "room"']
    assert (site.config.tags[0].name, site.config.tags[0].height) == ("Trolley", 0.4)
    assert site.config.mqtt.url_parts.password == "secret"
    assert "secret" not in original.broker_url

    files.save(original, [])
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize(
    "site",
    [
        '[site]\nname = "lab"\nanchors = "anchors.csv"',
        'site = {name = "lab", anchors = "anchors.csv"}\nweb = {enabled = true}\ntags = [{id = 7}]\nzones = []\n',
        'site.name = "lab"\nsite.anchors = "anchors.csv"\nweb.enabled = true\n',
        '[[tags]]\nid = 7\n[site]\nname = "lab"\nanchors = "anchors.csv"\n[[tags]]\nid = 8\n[site.origin]\n'
        "latitude = 1\nlongitude = 2\n",
        '[site]\nname = "lab"\nanchors = "anchors.csv"\n[[sinks]]\nurl = "/dev/a"\n[[sinks.text]]\n'
        'pattern = "(?P<sender>.+) (?P<rssi>.+)"\nunit = "dbm"\n'
        '[[web.plans]]\nimage = "a.png"\nextent = [0, 0, 1, 1]\n',
    ],
    ids=["minimal", "inline", "dotted", "out of order", "nested arrays"],
)
def test_every_toml_notation_is_editable(tmp_path, site):
    files = write_files(tmp_path, site)
    (tmp_path / "a.png").touch()
    original, image = files.original, files.images.add_upload("../Plan 1.svg", b"<svg />")
    draft = replace(
        original,
        name="ward",
        listen="127.0.0.1:0",
        broker_url="mqtt://broker.invalid",
        sinks=(*(replace(sink, node="1") for sink in original.sinks), DraftSink("/dev/b")),
        tags=(*(replace(tag, name="kept") for tag in original.tags[1:]), DraftTag("9", "new")),
        zones=(DraftZone("room", TRIANGLE, 0),),
        plans=(*original.plans, DraftPlan(image, (0, 0, 4, 3), 90, 0)),
        survey=(DraftPoint("9", 1, 1, start=100, end=120),),
    )
    files.save(draft, [ideal_site.build_readings(110, [(9, 1, -50.0)])])

    def drop_sources(entries):
        return [replace(entry, source=None) for entry in entries]

    reloaded = SiteFiles(files.site_path).original
    assert (reloaded.name, reloaded.listen, reloaded.broker_url) == (draft.name, draft.listen, draft.broker_url)
    for section in ("sinks", "tags", "zones", "plans", "survey"):
        assert drop_sources(getattr(reloaded, section)) == drop_sources(getattr(draft, section))
    assert image.startswith("Plan-1-")
    assert (tmp_path / image).read_bytes() == b"<svg />"
    assert "110,9,1,-50" in (tmp_path / "survey-readings.csv").read_text()


def test_new_site_keeps_the_template_comments_and_overwrites_no_other_file(tmp_path):
    (tmp_path / "survey.csv").write_text("unrelated")
    files = SiteFiles(tmp_path / "site.toml")
    points = {"anchors": (DraftPoint("1", 0, 0), DraftPoint("2", 5, 0)), "survey": (DraftPoint("9", 1, 1),)}
    files.save(replace(files.original, broker_url="", **points), [])
    text = files.site_path.read_text()
    assert (tomllib.loads(text)["site"]["survey"], "mqtt" in tomllib.loads(text)) == ("survey-2.csv", False)
    assert text.index('survey = "survey-2.csv"') < text.index("# A sink is")
    assert (tmp_path / "survey.csv").read_text() == "unrelated"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"anchors": ()}, "no anchors"),
        ({"anchors": (DraftPoint("1", 0, 0), DraftPoint("0x1", 5, 0))}, r"^anchors.csv, row \d+: id '0x1' is already"),
        ({"zones": (DraftZone("bow tie", ((0, 0), (2, 2), (2, 0), (0, 2))),)}, "crosses itself"),
        ({"name": ""}, "site.name"),
        ({"listen": "0.0.0.0:1"}, "set web.password_file"),
        ({"broker_url": "mqtt://***@other.invalid"}, "credentials"),
    ],
)
def test_invalid_draft_writes_nothing(tmp_path, changes, message):
    files = write_files(tmp_path)
    before = read_directory(tmp_path)
    with pytest.raises(SiteError, match=message):
        files.save(replace(files.original, **changes), [])
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("name", ["site.toml", "anchors.csv", "survey.csv"])
def test_file_changed_by_another_program_is_not_overwritten(tmp_path, name):
    files = write_files(tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("\n# added meanwhile\n")
    before = read_directory(tmp_path)
    with pytest.raises(FileConflictError, match=name):
        files.save(replace(files.original, name="ward", survey=(DraftPoint("9", 1, 1),)), [])
    assert read_directory(tmp_path) == before


def test_save_keeps_the_file_mode_and_a_symbolic_link(tmp_path):
    write_files(tmp_path).site_path.rename(tmp_path / "target.toml").chmod(0o600)
    (tmp_path / "site.toml").symlink_to("target.toml")
    files = SiteFiles(tmp_path / "site.toml")
    files.save(replace(files.original, name="ward"), [])
    assert '"ward"' in (tmp_path / "target.toml").read_text()
    assert (tmp_path / "target.toml").stat().st_mode & 0o777 == 0o600


@settings(max_examples=40)
@given(
    delimiter=st.sampled_from(",;\t|"),
    ids=st.lists(st.from_regex(r'[=@]?k[a-zë",;| ]{0,6}k', fullmatch=True), min_size=1, max_size=4, unique=True),
    centimetres=st.integers(-(10**8), 10**8),
    floor=st.integers(-1, 1),
)
def test_table_round_trips_any_points(tmp_path, delimiter, ids, centimetres, floor):
    path = tmp_path / "anchors.csv"
    path.write_text("id,x,y\n1,0,0\n2,1,1\n".replace(",", delimiter))
    config = SiteFile(site=Layout(name="lab", anchors=path))
    table = PointTable(config, path, path.read_bytes(), is_survey=False)
    points = [table.points[1], *(DraftPoint(point_id, centimetres / 100, 2, floor) for point_id in ids)]
    path.write_bytes(table.render(points, needs_floors=floor != 0))
    reloaded = PointTable(config, path, path.read_bytes(), is_survey=False).points
    assert [replace(point, source=None) for point in reloaded] == [replace(point, source=None) for point in points]


def test_survey_rows_of_a_role_table_are_never_replaced(tmp_path):
    files = write_files(tmp_path, anchors="id,x,y,role\n1,0,0,anchor\n2,5,0,anchor\n9,1,1,survey\n")
    files.save(replace(files.original, anchors=(*files.original.anchors, DraftPoint("3", 5, 5))), [])
    assert load_site(files.site_path).reference_points.ids == ("1", "2", "3", "9")
    with pytest.raises(SiteError, match="has survey rows"):
        files.save(replace(files.original, survey=(DraftPoint("8", 2, 2),)), [])


def test_radius_of_an_accepted_proposal_is_saved_and_widens_nearby_fixes(tmp_path):
    site_path = ideal_site.write_site(tmp_path)
    readings = ideal_site.write_csv(
        tmp_path / "r.csv", {0: ideal_site.generate_links({101: (11.5, 0.5), 102: (0.5, 7.5)})}
    )
    exact = motefix.locate_tags(readings, site_path)
    files = SiteFiles(site_path)
    anchors = tuple(replace(anchor, radius95=6.0) if anchor.id == "3" else anchor for anchor in files.original.anchors)
    files.save(replace(files.original, anchors=anchors), [])
    assert SiteFiles(site_path).original.anchors == anchors
    widened = motefix.locate_tags(readings, site_path)
    near_m, far_m = np.sqrt(widened["radius95"] ** 2 - exact["radius95"] ** 2)
    assert near_m > 3 > 0.5 > far_m > 0


def test_radii_of_accepted_proposals_raise_the_expected_error(tmp_path):
    site_path = ideal_site.write_site(tmp_path)
    readings = ideal_site.write_csv(tmp_path / "r.csv", {0: ideal_site.generate_links({})})
    exact_error_m = motefix.calibrate_site(readings, site_path).expected_error
    files = SiteFiles(site_path)
    anchors = tuple(replace(anchor, radius95=20.0) for anchor in files.original.anchors)
    files.save(replace(files.original, anchors=anchors), [])
    assert exact_error_m < 3
    assert 10 < motefix.calibrate_site(readings, site_path).expected_error < 11


def test_id_that_begins_like_a_comment_is_saved_as_a_row(tmp_path):
    site_path = ideal_site.write_site(tmp_path)
    files = SiteFiles(site_path)
    files.save(replace(files.original, anchors=(*files.original.anchors, DraftPoint("# 9", 2, 2))), [])
    files = SiteFiles(site_path)
    *others, added = files.original.anchors
    files.save(replace(files.original, anchors=(*others, replace(added, x=3))), [])
    assert [(point.id, point.x) for point in SiteFiles(site_path).original.anchors[-2:]] == [("8", 9), ("# 9", 3)]
