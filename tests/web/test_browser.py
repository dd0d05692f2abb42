import re
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.engine.engine import Engine
from motefix.engine.fitting import fit_calibration
from motefix.engine.registry import NodeRegistry
from motefix.simulator.export import format_truth_rows, write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.site.loader import load_site
from motefix.web import snapshot_store
from motefix.web.service import WebService
from support import ideal_site
from support.browser import get_pixel_colour, to_canvas_position
from support.harness import Process, PseudoTerminal, find_free_port, wait_until

MARKUP_NAME = "<img src=x onerror=document.title='run'>"
PLAN = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 12 8"><path d="M0 0h6v4h-6z" fill="#f00"/></svg>"""


def test_page_tracks_the_daemon_across_a_restart(tab, register_cleanup, tmp_path):
    terminal, port = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect(), find_free_port()
    motes = register_cleanup(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (3, 2)}))
    settings = f"""
        sinks = [{{url = "{terminal.path}"}}]
        tags = [{{id = 101, name = "{MARKUP_NAME}"}}]
        locate = {{best_anchors = 7, interval = 0.5, stale_after = 3}}
    """
    site = ideal_site.write_site(tmp_path, ideal_site.ROOMS, web_toml=f'listen = "127.0.0.1:{port}"')
    site.write_text(settings + site.read_text())
    daemon = register_cleanup(Process(tmp_path, "run", "--site", site))
    wait_until(lambda: f"http://127.0.0.1:{port}/" in daemon.log)
    tab.goto(f"http://127.0.0.1:{port}/")
    panel, status, row = tab.locator("#panel"), tab.get_by_role("status"), tab.get_by_label("Tags").get_by_role("link")

    expect(row).to_contain_text("west")
    motes.tags[101] = (10, 6)
    expect(row).to_contain_text(re.compile(r"(9\.[6-9]|10\.[0-4]), (5\.[6-9]|6\.[0-4]) m · east"))
    expect(row).to_contain_text(MARKUP_NAME)
    tab.locator("#map").click(position=to_canvas_position(tab, 10, 6))
    expect(panel.get_by_role("heading", level=2)).to_contain_text(MARKUP_NAME)
    expect(panel).to_contain_text("Heard by 8 of 8 anchors")
    expect(tab.locator("#legend")).to_contain_text("more likely")
    assert (panel.locator("img").count(), tab.title()) == (0, "lab · motefix")
    del motes.tags[101]
    expect(panel).to_contain_text(re.compile(r"No fix: not heard for \d+ s\."))
    motes.tags[101] = (3, 2)

    tab.get_by_role("link", name="Calibration").click()
    expect(panel).to_contain_text("Best place for one more anchor")
    panel.get_by_role("link", name="rejected").click()
    expect(panel.locator(".note")).to_have_text("not among the best 7 by R².")
    expect(panel.locator(".chart circle")).to_have_count(7)
    expect(tab.locator("#legend")).to_contain_text("Radio map")

    tab.get_by_role("link", name="Health").click()
    expect(tab.get_by_label("Sinks")).to_contain_text(f"{terminal.path}open")
    assert "motefix_sink_frames_total{" in tab.request.get(f"http://127.0.0.1:{port}/metrics").text()
    assert tab.request.get(f"http://127.0.0.1:{port}/healthz").ok

    tab.get_by_role("link", name="Map").click()
    assert daemon.stop() == 0
    expect(status).to_have_text("Stale")
    expect(tab.locator("#banner")).to_contain_text("no contact with the daemon")
    motes.tags[101] = (10, 2)
    register_cleanup(Process(tmp_path, "run", "--site", site))
    expect(status).to_have_text("Live")
    expect(row).to_contain_text(re.compile(r", [12]\.\d m · east"))
    expect(tab.locator("#banner")).to_be_hidden()


def test_keyboard_floor_plan_narrow_viewport_and_stall_banner(tab, start_web, tmp_path, monkeypatch):
    (tmp_path / "plan.svg").write_text(PLAN)
    (tmp_path / "password").write_text("secret")
    web = 'listen = "127.0.0.1:0"\npassword_file = "password"\nplans = [{image = "plan.svg", extent = [0, 0, 12, 8]}]'
    harness, tags = start_web(web_toml=web, truth=lambda: {"101": (3, 32, 0)}), {101: (3, 2), 102: (9, 6)}
    harness.run_tick(tags)
    tab.goto(harness.service.url.replace("//", "//me:secret@"))
    expect(tab.get_by_role("status")).to_have_text("Live simulation")
    wait_until(lambda: get_pixel_colour(tab, 2.5, 6.5)[1] < 150)
    assert get_pixel_colour(tab, 10.5, 0.5)[1] > 150

    search = tab.get_by_role("searchbox")
    search.press_sequentially("10")
    harness.run_tick(tags)
    expect(tab.locator("#panel")).to_contain_text(re.compile(r"Mean(29|30)\.\d m.*Inside radius0%"))
    tab.keyboard.type("2")
    expect(tab.get_by_label("Tags").get_by_role("link")).to_have_count(1)
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=2)).to_contain_text("102")
    expect(tab.locator("#panel")).to_contain_text("Heard by 8")
    tab.keyboard.press("Escape")
    expect(search).to_have_value("102")

    before = to_canvas_position(tab, 0, 0)
    tab.locator("#map").press("ArrowLeft")
    assert to_canvas_position(tab, 0, 0)["x"] == pytest.approx(before["x"] + 60, abs=6)
    tab.locator("#map").press("+")
    assert to_canvas_position(tab, 0, 0)["y"] > before["y"] + 30

    tab.set_viewport_size({"width": 320, "height": 640})
    assert tab.evaluate("document.documentElement.scrollWidth") == 320
    monkeypatch.setattr(snapshot_store, "STALL_TIMEOUT_S", 1)
    expect(tab.locator("#banner")).to_contain_text("the daemon has sent nothing new")


def test_moved_anchor_shows_its_estimated_position_on_its_floor(tab, register_cleanup, tmp_path):
    network = Network(Scenario(anchors=32, floors=2, tags=0))
    path, truth = write_site(network, tmp_path, extra_toml='[web]\nlisten = "127.0.0.1:0"'), network.get_anchor_truth()
    moved = int(np.argmax(truth.floor * 100 - truth.xyz[:, 0]))
    true_xy, truth.xyz[moved, 0] = truth.xyz[moved, :2].copy(), 28
    (tmp_path / "anchors.csv").write_text("id,x,y,z,floor\n" + format_truth_rows(truth))
    site = load_site(path)
    config = site.engine_config
    calibration = fit_calibration(config, NodeRegistry(config).classify(network.run(12)).reference_links)
    statuses = tuple(
        status if index == moved else replace(status, fault=None)
        for index, status in enumerate(calibration.anchor_statuses)
    )
    solver = build_calibrated_solver(config, replace(calibration, anchor_statuses=statuses))
    service = register_cleanup(WebService(site, replay=True))
    service.start()
    service.publish([], Engine(config, solver).take_snapshot())

    tab.goto(f"{service.url}#view=calibration&anchor={truth.ids[moved]}")
    expect(tab.get_by_role("heading", level=2)).to_contain_text("moved")
    expect(tab.get_by_label("Floors").locator("[aria-current]")).to_have_text("1")
    expect(tab.locator("#legend")).to_contain_text("Where it seems to be")
    x, y = re.search(r"Seems to be at\s+([\d.]+), ([\d.]+)", tab.inner_text("#panel")).groups()
    assert ideal_site.compute_position_error({"x": float(x), "y": float(y)}, true_xy) < 6
    tab.get_by_label("Floors").get_by_text("0").click()
    expect(tab.locator("#legend")).not_to_contain_text("Where it seems to be")
