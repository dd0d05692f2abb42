import json
import signal
from urllib.parse import urlsplit

from motefix.setup.plan_images import MAX_UPLOAD_BYTES
from support import ideal_site
from support.harness import TIMEOUT_S, Process, PseudoTerminal, find_free_port, wait_until

SVG_WITH_SCRIPT = b'<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg" onload="document.title=1234"/>'


def test_access_control_and_input_limits(start_editor, tmp_path, tab):
    editor = start_editor(ideal_site.write_site(tmp_path))
    url = urlsplit(editor.url)
    assert url.hostname == "127.0.0.1"
    for path in ["/", "/layout.css", "/api/state", "/wrong/api/state", url.path[:-2] + "/", "/%ff/"]:
        assert editor.request(path).status == 403
    assert editor.request("/api/save", "").status == 403
    for headers in [{"Origin": "http://other.invalid"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]:
        assert editor.request("api/changes", '{"name": "other"}', **headers).status == 403
    assert editor.request("api/undo", "", Origin=f"http://{url.netloc}").status == 200

    for changes in [
        {"sinks": [{"url": f"spy:///dev/null?file={tmp_path}/trace"}]},
        {"plans": [{"image": "site.toml", "extent": [0, 0, 1, 1]}]},
        {"anchors": [{"id": "1", "x": 1e99, "y": 0}]},
        {"unknown": 1},
        [],
    ]:
        change = {"sections": changes, "previous_sections": {}}
        assert editor.post("changes", change, expected_status=422)["error"]
    assert editor.request("api/image?name=site.toml").status == 404
    assert editor.request("api/image?name=a.png", b"%PDF-1.7").status == 422
    assert editor.request("api/image?name=a.png", bytes(MAX_UPLOAD_BYTES + 1)).status == 413
    assert editor.get_state()["is_saved"]

    image = json.load(editor.request("api/image?name=plan.svg", SVG_WITH_SCRIPT))["image"]
    assert tab.goto(f"{editor.url}api/image?name={image}").body() == SVG_WITH_SCRIPT
    assert tab.title() == ""
    assert {path.name for path in tmp_path.iterdir()} == {"site.toml", "anchors.csv"}

    editor.post("changes", {"sections": {"name": "ward"}, "previous_sections": {}})
    editor.send_signal(signal.SIGINT)
    wait_until(lambda: "unsaved changes" in editor.output)
    editor.send_signal(signal.SIGINT)
    assert editor.process.wait(TIMEOUT_S) == 0
    assert "Traceback" not in editor.log


def test_survey_through_a_running_daemon(start_editor, register_cleanup, tmp_path):
    terminal = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect()
    register_cleanup(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (3, 2)}))
    (tmp_path / "password").write_text("sésame")
    web_toml = f'listen = "127.0.0.1:{find_free_port()}"\npassword_file = "password"'
    site_path = ideal_site.write_site(tmp_path, f'[[sinks]]\nurl = "{terminal.path}"\n', web_toml=web_toml)
    daemon = register_cleanup(Process(tmp_path, "run", "--site", site_path))
    wait_until(lambda: daemon.get_printed("fix"))
    editor = start_editor(site_path)
    wait_until(lambda: len(editor.get_state()["nodes"]) == 9)

    visit = {"x": 3, "y": 2, "floor": 0, "duration_s": 2}
    assert "is an anchor" in editor.post("visit", visit | {"tag_id": "0x1"}, expected_status=422)["error"]
    editor.post("visit", visit | {"tag_id": "999", "duration_s": 1})
    assert "999" in wait_until(lambda: editor.get_state()["visit_problem"])
    editor.post("visit", visit | {"tag_id": "101"})
    assert len(wait_until(lambda: editor.get_state()["draft"]["survey"])) == 1
    result = editor.post("save")
    assert result["files"] == ["survey.csv", "survey-readings.csv", "site.toml"]
    assert "systemctl reload" in result["next_step"]
    assert {line.split(",")[1] for line in (tmp_path / "survey-readings.csv").read_text().splitlines()} == {"tx", "101"}
