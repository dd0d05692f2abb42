import math
import re

import pytest
from playwright.sync_api import expect

from motefix.site.loader import load_site
from support import ideal_site
from support.browser import PHONE, measure_canvas_transform, to_canvas_position, wait_for_frame
from support.harness import Process, PseudoTerminal, find_free_port, wait_until

# The image shows x from -2 to 14 m and y from -2 to 10 m of the ideal site, turned a quarter clockwise.
PLAN = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 120 160">
<path d="M1 1h118v158h-118zM1 80h118" fill="none" stroke="#000"/></svg>"""


def fill_field(tab, label, text):
    tab.get_by_label(label).fill(text)
    tab.keyboard.press("Enter")


class MapPointer:
    """Clicks and drags at site coordinates. It is valid until the map's view changes."""

    def __init__(self, tab):
        self._canvas, self._to_pixels = tab.locator("#map"), measure_canvas_transform(tab)

    def click(self, x, y):
        self._canvas.click(position=self._to_pixels(x, y))

    def drag(self, start, end):
        source, target = self._to_pixels(*start), self._to_pixels(*end)
        self._canvas.drag_to(self._canvas, source_position=source, target_position=target)


def click_button(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def save_draft(tab):
    click_button(tab, "Save")
    expect(tab.get_by_role("status")).to_contain_text("Saved ")


def test_empty_directory_to_running_daemon_without_typing_a_coordinate(
    tab, start_editor, register_cleanup, tmp_path, broker, subscriber
):
    terminal = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect()
    register_cleanup(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (3, 2), 102: (10, 6)}))
    (tmp_path / "Ground floor.svg").write_text(PLAN)
    site_path = tmp_path / "site" / "site.toml"
    site_path.parent.mkdir()
    editor = start_editor(site_path)
    tab.goto(editor.url)
    fill_field(tab, "MQTT broker", broker.url)
    fill_field(tab, "Address of the live page", f"127.0.0.1:{find_free_port()}")
    fill_field(tab, "Add a sink", str(terminal.path))
    expect(tab.locator("#panel")).to_contain_text("10 radios were heard")

    tab.get_by_role("link", name="Plan").click()
    tab.get_by_label("Add an image").set_input_files(tmp_path / "Ground floor.svg")
    expect(tab.locator("#prompt")).to_contain_text("Set the scale")
    click_button(tab, "Save")
    expect(tab.get_by_role("status")).to_contain_text("Not saved: a floor plan has no scale")
    pointer = MapPointer(tab)
    pointer.click(0, 10)  # the image's left and right edges, at its placeholder width of 30 m
    pointer.click(30, 10)
    fill_field(tab, "Distance between the two points", "12")
    expect(tab.locator("#prompt")).to_contain_text("The plan is ready")
    click_button(tab, "Left 90°")
    expect(tab.get_by_label("Rotation")).to_have_value("90")
    click_button(tab, "Move")
    MapPointer(tab).drag((6, 8), (6, 4))

    tab.get_by_role("link", name="Anchors").click()
    pointer = MapPointer(tab)
    for anchor in (1, 3, 4, 6):
        click_button(tab, f"Place {anchor}")
        pointer.click(*ideal_site.ANCHORS[anchor])
    expect(tab.get_by_role("button", name=re.compile(r"Accept \d"))).to_have_count(4)
    expect(tab.locator("#panel")).to_contain_text(re.compile(r"Mean on this floor\d+\.\d m"))
    analysis = wait_until(lambda: len((result := editor.get_state()["analysis"])["proposals"]) == 4 and result)
    for proposal in analysis["proposals"]:
        assert (
            ideal_site.compute_position_error(proposal, ideal_site.ANCHORS[int(proposal["id"])]) < proposal["radius95"]
        )
    click_button(tab, "Accept all")
    for anchor in wait_until(lambda: editor.get_state()["draft"]["anchors"][4:]):
        assert anchor["radius95"] > 0
        pointer.drag((anchor["x"], anchor["y"]), (6, 5.5))  # far enough to be a drag and not a tap
        pointer.drag((6, 5.5), ideal_site.ANCHORS[int(anchor["id"])])

    tab.get_by_role("link", name="Zones").click()
    click_button(tab, "Rectangle")
    pointer.click(-1.5, -1.5)
    pointer.click(6, 9.5)
    fill_field(tab, "Zone name", "west")
    click_button(tab, "Polygon")
    for corner in [(6.1, -1.4), (13.5, -1.6), (11, 7), (5.9, 9.4), (6.1, -1.4)]:
        pointer.click(*corner)
    fill_field(tab, "Zone name", "east")
    pointer.drag((11, 7), (13.4, 9.6))
    click_button(tab, "Remove the zone")
    expect(tab.get_by_role("button", name="east")).to_have_count(0)
    click_button(tab, "Undo")
    expect(tab.get_by_role("button", name="east")).to_have_count(1)

    tab.get_by_role("link", name="Tags").click()
    fill_field(tab, "Name of 101", "Zoë")
    save_draft(tab)
    expect(tab.get_by_role("status")).to_contain_text(f"motefix run --site {site_path}")

    config = load_site(site_path).config
    assert load_site(site_path).anchor_radii_m == ()
    (south_west, south, north, north_west), east = (zone.polygon for zone in config.zones)
    assert (east[0], east[3], east[1][1], east[2]) == (south, north, south_west[1], (east[1][0], north_west[1]))
    assert config.web.plans[0].extent == pytest.approx((0, -4, 12, 12), abs=0.3)
    assert config.web.plans[0].image.read_text() == PLAN

    register_cleanup(Process(tmp_path, "run", "--site", site_path))  # while the editor still has the sink open

    def has_expected_fix(tag, xy, zone):
        fix = subscriber.get_latest(f"{tag}/position")
        return ideal_site.compute_position_error(fix, xy) < 0.7 and fix.get("zone") == zone

    wait_until(lambda: has_expected_fix(101, (3, 2), "west") and has_expected_fix(102, (10, 6), "east"))
    assert subscriber.get_latest("101/position")["name"] == "Zoë"
    assert editor.get_state()["is_daemon_running"]
    assert "Traceback" not in editor.log


def test_survey_of_a_receive_only_site_from_a_phone(open_tab, start_editor, register_cleanup, tmp_path):
    terminal = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect()
    motes = register_cleanup(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (6, 4)}))
    motes.anchors_hear_each_other = False
    site_path = ideal_site.write_site(tmp_path, f'[[sinks]]\nurl = "{terminal.path}"\n')
    editor, tab = start_editor(site_path), open_tab(**PHONE)
    tab.goto(f"{editor.url}#survey")
    panel = tab.locator("#panel")
    expect(tab.get_by_label("Tag")).to_have_value("101")
    tab.get_by_label("Duration").select_option("5")
    assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

    positions = []
    for point_count, tapped_xy in enumerate([None, (2, 2), None, None], 1):
        if tapped_xy:
            tab.locator("#map").tap(position=to_canvas_position(tab, *tapped_xy))
            expect(panel).to_contain_text("The tag stands at")
        wait_for_frame(tab)
        shown = re.search(r"(?:point:|stands at) ([\d.]+), ([\d.]+) m", panel.inner_text())
        motes.tags[101] = tapped_xy or (float(shown[1]), float(shown[2]))
        positions.append(motes.tags[101])
        tab.get_by_role("button", name="Start").tap()
        expect(tab.get_by_role("timer")).to_be_in_viewport()
        expect(panel).to_contain_text(re.compile(r"[1-9]\d* readings from 8 of 8 anchors"))
        expect(panel).to_contain_text(f"Survey points{point_count}")
    assert min(math.dist(a, b) for index, a in enumerate(positions) for b in positions[:index]) > 2
    save_draft(tab)
    assert editor.stop() == 0

    points = load_site(site_path).reference_points
    assert points.xyz[points.anchor_count :, :2].ravel() == pytest.approx([*xy for xy in positions], abs=0.25)
    motes.tags[101] = (8, 2)
    daemon = register_cleanup(Process(tmp_path, "run", "--site", site_path))

    def has_calibrated_fix():
        fix = [{}, *daemon.get_printed("fix")][-1]
        return fix.get("calibration") == "site" and ideal_site.compute_position_error(fix, (8, 2)) < 1

    def list_linked_ids():
        return [link[0] for link in tab.request.get(f"{page_url}api/anchor?id=1&floor=0").json()["links"]]

    wait_until(has_calibrated_fix)
    page_url = re.search(r"http://127\S+/", daemon.log)[0]
    assert wait_until(list_linked_ids) == list(points.ids[points.anchor_count :])


def test_second_floor_and_external_edit(tab, start_editor, tmp_path):
    site_path = ideal_site.write_site(tmp_path)
    tab.goto(f"{start_editor(site_path).url}#plan")
    click_button(tab, "Add a floor above")
    tab.get_by_role("link", name="Anchors").click()
    tab.get_by_text("Other radios").click()
    fill_field(tab, "An id that is not heard", "attic")
    MapPointer(tab).click(3, 6)
    save_draft(tab)
    assert load_site(site_path).reference_points.floor.tolist() == [0] * 8 + [1]

    site_path.write_text(site_path.read_text().replace('"lab"', '"ward"'))
    click_button(tab, "Remove")
    click_button(tab, "Save")
    expect(tab.get_by_role("status")).to_contain_text("was changed by another program")
    click_button(tab, "Discard my changes and read the files again")
    expect(tab.locator("#site")).to_have_text("ward")
    expect(tab.get_by_role("button", name="Select attic")).to_be_visible()


def test_edit_does_not_overwrite_that_of_another_client(tab, start_editor, tmp_path):
    editor = start_editor(ideal_site.write_site(tmp_path))
    tab.goto(f"{editor.url}#tags")
    expect(tab.get_by_label("Add a tag by its id")).to_be_visible()
    stale_state = editor.get_state()
    tab.route("**/api/state?*", lambda route: route.fulfill(json=stale_state))
    editor.post("changes", {"sections": {"tags": [{"id": "101"}]}, "previous_sections": {"tags": []}})

    with tab.expect_response("**/api/changes"):
        fill_field(tab, "Add a tag by its id", "102")
    expect(tab.get_by_role("status")).to_contain_text("the tags changed meanwhile")
    tab.unroute("**/api/state?*")
    tab.reload()
    fill_field(tab, "Add a tag by its id", "102")
    wait_until(lambda: [tag["id"] for tag in editor.get_state()["draft"]["tags"]] == ["101", "102"])
