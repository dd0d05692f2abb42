"""The page's views in Chromium, fed with prepared messages."""

import re
from dataclasses import replace

import msgspec
import pytest
from playwright.sync_api import expect

from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.messages import Emitter, Emitters, Health, TagStatus
from motefix.web.service import WebService
from motefix_calibration.anchor_status import AnchorFault
from support import ideal_site
from support.browser import DESKTOP, get_pixel_colour
from support.harness import find_free_port, wait_until

NAMES = {101: "Ted", 102: "Cat", 103: "Zoë", 104: "Pump-017", 105: "会議室の台車", 106: "Søren", 107: "Spare"}
TAGS_TOML = "".join(f'[[tags]]\nid = {tag}\nname = "{name}"\n' for tag, name in NAMES.items())
POSITIONS = {101: (3, 2), 102: (9, 6), 103: (2, 6), 104: (10, 2), 105: (4, 4), 106: (8, 1), 387: (11, 7)}
PLAN = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 12 8"><path d="{}"/></svg>'


def build_health(anchor_ages):
    fields = dict.fromkeys(Health.__struct_fields__[: -len(Health.__struct_defaults__) or None])
    fields |= {"t": 100.0, "version": "1", "uptime_s": 100.0, "ok": True, "problems": [], "sinks": [], "motes": {}}
    return Health(**fields | {"anchors": anchor_ages, "dropped": {}})


def get_tag_rows(tab):
    return tab.get_by_label("Tags", exact=True).get_by_role("link")


def test_search_matches_words_accents_states_and_addresses(tab, start_web):
    harness = start_web(extra_toml=TAGS_TOML + ideal_site.ROOMS)
    harness.run_tick(POSITIONS)
    tab.goto(harness.service.url)
    search = tab.get_by_role("searchbox")
    for query, expected in {
        "Ted": ["Ted"],
        "cat": ["Cat"],
        "zoe": ["Zoë"],
        "soren": ["Søren"],
        "pump 17": ["Pump-017"],
        "台車": ["会議室の台車"],
        "missing": ["Spare"],
        "floor 2": [],
        "floor 0 east": ["387", "Cat", "Pump-017", "Søren"],
        "0x183": ["387"],
    }.items():
        search.fill(query)
        expect(get_tag_rows(tab).locator("b")).to_have_text(expected)
    search.press("Enter")
    expect(tab.get_by_role("heading", level=2)).to_contain_text("387")


def test_focus_stays_on_its_tag_when_rows_are_inserted(tab, start_web):
    harness = start_web()
    harness.run_tick({105: (3, 2), 106: (9, 6)})
    tab.goto(harness.service.url)
    get_tag_rows(tab).filter(has_text="106").focus()
    harness.run_tick({101: (1, 1), 105: (3, 2), 106: (9, 6)})
    expect(get_tag_rows(tab)).to_have_count(3)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=2)).to_contain_text("106")


def test_stale_and_lost_tags_show_their_age_id_zone_and_last_position(tab, start_web):
    harness = start_web(extra_toml=TAGS_TOML + ideal_site.ROOMS)
    harness.run_tick({101: (3, 2), 102: (9, 6)})
    harness.run_tick({102: (9, 6)}, elapsed_s=10)
    tab.goto(harness.service.url)
    row = get_tag_rows(tab).filter(has_text="Ted")
    expect(row).to_contain_text(re.compile(r"id 101 · \d\.\d, \d\.\d m · weststale\d+ s ago"))
    harness.run_tick({102: (9, 6)}, elapsed_s=590)
    expect(row).to_contain_text(re.compile(r"id 101 · \d\.\d, \d\.\d m · westlost1\d min ago"))
    row.click()
    expect(tab.locator("#panel")).to_contain_text(re.compile(r"not heard for 1\d min.*Id101.*Last position.*Last zone"))
    expect(tab.locator("#legend")).to_contain_text("Last position of a lost tag")


def test_notice_points_to_a_selected_tag_outside_the_view_or_on_another_floor(tab, start_web, tmp_path):
    (tmp_path / "survey.csv").write_text("id,x,y,floor\n900,1,1,2\n")
    harness = start_web(site_toml='survey = "survey.csv"')
    harness.run_tick({101: (11, 7)})
    harness.publish(Emitters(2, 1, [Emitter(1, 2, 3, 0, 0, 26, "1", 1.0)], 8))
    tab.goto(f"{harness.service.url}#view=map&floor=0")
    expect(tab.locator("#legend")).to_contain_text("Emitter's 95% radius")
    harness.run_tick({101: (11, 7)})
    expect(tab.locator("#legend")).to_contain_text("Recent fixes")
    get_tag_rows(tab).click()
    expect(tab.locator("#legend")).to_contain_text("Link")
    notice = tab.locator("#notice")
    for _ in range(6):
        tab.get_by_role("button", name="Zoom in").click()
    expect(notice).to_be_empty()
    for _ in range(15):
        tab.locator("#map").press("ArrowLeft")
    notice.get_by_text("101 is outside the view").click()
    expect(notice).to_be_empty()
    tab.get_by_label("Floors").get_by_text("2").click()
    notice.get_by_text("101 is on floor 0").click()
    expect(tab.get_by_label("Floors").locator("[aria-current]")).to_have_text("0")


def test_black_plan_is_visible_in_dark_mode_and_follows_its_file(open_tab, start_web, tmp_path):
    plan_path = tmp_path / "plan.svg"
    plan_path.write_text(PLAN.format("M0 0h6v4h-6z"))
    harness = start_web(web_toml='listen = "127.0.0.1:0"\nplans = [{image = "plan.svg", extent = [0, 0, 12, 8]}]')
    harness.run_tick({})
    tab = open_tab(**DESKTOP, color_scheme="dark")
    tab.goto(harness.service.url)
    expect(tab.locator("#legend")).to_contain_text("Anchor")

    def get_contrast():
        """Between the plan's top left and bottom right quarters."""
        return get_pixel_colour(tab, 2.5, 6.5)[1] - get_pixel_colour(tab, 10.5, 1.3)[1]

    wait_until(lambda: get_contrast() > 80)
    plan_path.write_text(PLAN.format("M6 4h6v4h-6z"))
    wait_until(lambda: get_contrast() < -80)
    plan_path.write_text("<svg")
    expect(tab.locator("#notice")).to_contain_text("The floor plan cannot be shown")


def test_end_of_a_replay_and_a_changed_password_are_named(tab, start_web, register_cleanup, tmp_path):
    (tmp_path / "password").write_text("old")
    harness = start_web(web_toml=f'listen = "127.0.0.1:{find_free_port()}"\npassword_file = "password"')
    harness.close()
    replay = register_cleanup(WebService(harness.site, replay=True))
    replay.start()
    replay.publish([TagStatus("101", 1, "stale", "")], harness.engine.take_snapshot())
    tab.goto(replay.url.replace("//", "//me:old@"))
    expect(tab.get_by_role("status")).to_have_text("Replay")
    replay.finish_replay()
    expect(tab.get_by_role("status")).to_have_text("Replay ended")
    replay.close()

    (tmp_path / "password").write_text("new")
    register_cleanup(WebService(harness.site)).start()
    expect(tab.locator("#banner")).to_contain_text("password has changed")


def test_ignored_and_suspect_anchors_and_long_names(tab, start_web):
    long_id = "north-wing-corridor-ceiling-17"
    anchors = ideal_site.ANCHORS | {long_id: (3, 6)}
    harness = start_web(anchors=anchors, extra_toml='[locate]\nignore_anchors = ["0x2"]')
    calibration = harness.engine.solver.calibration
    statuses = list(calibration.anchor_statuses)
    statuses[6] = replace(statuses[6], fault=AnchorFault("erratic", "perhaps erratic", confirmed=False))
    calibration = replace(calibration, anchor_statuses=tuple(statuses))
    harness.engine.set_calibration(build_calibrated_solver(harness.site.engine_config, calibration))
    harness.publish(build_health(dict.fromkeys(map(str, anchors), 1.0) | {"2": None}))

    tab.goto(f"{harness.service.url}#view=calibration")
    expect(tab.get_by_role("link", name="Calibration").locator(".pill")).to_have_text("1")
    rows = tab.get_by_label("Anchors").get_by_role("link")
    expect(rows.first).to_contain_text("perhaps erratic")
    rows.filter(has_text="ignored").click()
    expect(tab.locator(".note")).to_have_text(re.compile("lists it in ignore_anchors"))

    tab.get_by_role("link", name="Health").click()
    assert tab.get_by_text(long_id).evaluate("(name) => name.scrollWidth <= name.clientWidth")


@pytest.mark.parametrize("cause", ["silent", "ignored"])
def test_anchor_is_proposed_where_the_others_contribute_no_readings(start_web, cause):
    east_ids = ["3", "6", "8"]
    ignored = msgspec.json.encode(east_ids if cause == "ignored" else []).decode()
    harness = start_web(extra_toml=f"[locate]\nignore_anchors = {ignored}")
    harness.publish(
        build_health({str(anchor): 90.0 if str(anchor) in east_ids else 1.0 for anchor in ideal_site.ANCHORS})
    )
    expected = harness.get_json("/api/expected-error?floor=0")
    assert expected["best"]["x"] > 8
    assert expected["best"]["gain"] > 0.1
