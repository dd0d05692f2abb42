import re
import time
from datetime import UTC, datetime

from playwright.sync_api import expect

from motefix.clock import SYSTEM_CLOCK
from motefix.daemon.store import StateStore
from motefix.messages import Fix, ZoneEvent
from motefix.site.history import HistorySettings
from motefix.storage.daemon_state import StateChanges
from motefix.web.history_api import build_path
from support import ideal_site
from support.browser import DESKTOP
from support.harness import Process, PseudoTerminal, wait_until


def build_fix(t, x, zone="west", floor=0):
    return Fix("101", t, x, 2.0, 1.5, (1.0, 0.0, 1.0), floor, 8, "radiomap", "site", [], zone=zone, zones=(zone,))


def test_operator_finds_where_a_tag_was_ten_minutes_ago(open_tab, register_cleanup, tmp_path, state_directory):
    """An earlier run stored the tag in the west room from 20 to 5 minutes ago. It is now in the east."""
    now = int(time.time())
    fixes = [build_fix(float(t), 3.0) for t in range(now - 1200, now - 300, 30)]
    events = ZoneEvent("101", now - 1200.0, "west", "enter"), ZoneEvent("101", now - 300.0, "west", "exit", "lost")
    store = StateStore(state_directory / "lab", HistorySettings(), SYSTEM_CLOCK)
    assert store.submit_changes(StateChanges(history=[events[0], *fixes, events[1]])).result()
    store.close()
    terminal = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect()
    register_cleanup(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (10, 6)}))
    settings = f'[[sinks]]\nurl = "{terminal.path}"\n[[tags]]\nid = 101\nname = "Zoë"\n{ideal_site.ROOMS}'
    daemon = register_cleanup(Process(tmp_path, "run", "--site", ideal_site.write_site(tmp_path, settings)))
    url = wait_until(lambda: re.search(r"http://127\S+/", daemon.log))[0]
    wait_until(lambda: daemon.get_printed("zone"))

    tab = open_tab(**DESKTOP, timezone_id="UTC")
    tab.goto(url)
    status, panel = tab.get_by_role("status"), tab.locator("#panel")
    expect(panel).to_contain_text("east")
    tab.get_by_role("link", name="History").click()
    expect(status).to_have_text("Past")
    tab.get_by_role("slider").fill(str(now - 600))
    expect(tab.locator("#banner")).to_contain_text(re.compile(r"Showing .*, 1\d min ago"))
    expect(tab.get_by_label("Occupancy")).to_have_text("west 1")
    tab.get_by_role("searchbox").fill("zoe")
    tab.keyboard.press("Enter")
    expect(panel).to_contain_text(re.compile(r"Position3\.0, 2\.0 m.*Zonewest"))
    expect(tab.get_by_label("Zone visits")).to_contain_text("tag lost15 min")
    expect(tab.locator("#legend")).to_contain_text("Path so far")

    tab.reload()
    expect(panel).to_contain_text("Position3.0, 2.0 m")
    earlier = datetime.fromtimestamp(now - 1500, UTC).replace(second=1)
    tab.get_by_label("Date and time").fill(earlier.strftime("%Y-%m-%dT%H:%M:%S"))
    expect(panel).to_contain_text("no position at this time")
    tab.get_by_label("Speed").select_option("60")
    tab.get_by_role("button", name="Play").click()
    expect(panel).to_contain_text("Position3.0, 2.0 m")

    tab.get_by_role("link", name="Go to the live map").click()
    expect(status).to_contain_text("Live")
    expect(panel).to_contain_text("east")


def test_history_requests_without_a_store_or_with_bad_parameters(start_web):
    harness = start_web()
    assert "No history" in harness.get_json("/api/history/positions?t=5")["problem"]
    for query in ["positions", "positions?t=nan", "tag?from=0&to=1", "tag?id=1&from=0&to=1e9", "tag?id=1&from=2&to=1"]:
        assert harness.request(f"/api/history/{query}").status == 400


def test_path_is_subsampled_and_split_at_gaps_and_floor_changes():
    fixes = [build_fix(t, 1.0, floor=int(t >= 506)) for t in [0, 1, 2, 3, 500, 502, 504, 506, 508]]
    times = [[t for t, *_ in segment] for segment in build_path(fixes, min_interval_s=2)]
    assert times == [[0, 2], [500, 502, 504], [506, 508]]
