"""Observations across kills and edits of the tables, on a site whose calibration rests on a survey."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from motefix.storage.calibration_file import load_calibration
from support import ideal_site
from support.harness import parse_messages, run_motefix, wait_until

VERSION_1 = Path(__file__).parents[1] / "stored/version-1"


def survey_site(stock_lab, **site_options):
    """Run the daemon until it has fitted the survey, switch the transmitters off, and return the daemon."""
    stock_lab.network.senders.update(stock_lab.SURVEY)
    stock_lab.write_site(survey=stock_lab.SURVEY, **site_options)
    daemon = stock_lab.start_daemon()
    wait_until(lambda: any(health["refits"] >= 2 for health in daemon.get_printed("health")))
    stock_lab.network.senders = {101: (3, 2)}
    return daemon


def reload_site(daemon):
    """Send SIGHUP, and return the anchor reports of the next calibration by id."""
    reload_count = daemon.log.count("reloaded the site file")
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.count("reloaded the site file") > reload_count)
    fix_count = len(daemon.get_printed("fix"))
    wait_until(lambda: len(daemon.get_printed("fix")) > fix_count + 1)
    return {report["id"]: report for report in daemon.get_printed("anchor")}


def test_typo_with_undo_shift_and_replacement_keep_the_survey(stock_lab):
    daemon = survey_site(stock_lab)
    expected = reload_site(daemon)["2"]
    assert expected["links"] == len(stock_lab.SURVEY)

    stock_lab.write_site(ideal_site.ANCHORS | {2: (16, 0)}, stock_lab.SURVEY)
    assert reload_site(daemon)["2"]["links"] == 0
    stock_lab.write_site(survey=stock_lab.SURVEY)
    restored = reload_site(daemon)["2"]
    assert (restored["links"], restored["slope"]) == (expected["links"], pytest.approx(expected["slope"]))

    shifted = [
        {node: (x + 5, y + 5) for node, (x, y) in table.items()} for table in (ideal_site.ANCHORS, stock_lab.SURVEY)
    ]
    stock_lab.write_site(*shifted)
    assert reload_site(daemon)["2"]["slope"] == pytest.approx(expected["slope"])
    assert ideal_site.compute_position_error(daemon.get_printed("fix")[-1], (8, 7)) < 1

    path = stock_lab.directory / "anchors.csv"
    path.write_text(path.read_text().replace("id,x,y", "id,x,y,aliases").replace("\n2,11,5", "\n22,11,5,2"))
    assert reload_site(daemon)["22"]["slope"] == pytest.approx(expected["slope"])


def test_surveyed_point_survives_sigkill(stock_lab, state_directory):
    stock_lab.network.senders.update(stock_lab.SURVEY)
    stock_lab.write_site(survey=stock_lab.SURVEY | {300: (6, 5)})
    daemon = stock_lab.start_daemon()
    wait_until(lambda: any(health["refits"] >= 2 for health in daemon.get_printed("health")))
    for position_is_occupied, health_count in ((True, 2), (False, 3)):
        stock_lab.network.senders = {300: (6, 5)} if position_is_occupied else {}
        expected_count = len(daemon.get_printed("health")) + health_count
        wait_until(lambda count=expected_count: len(daemon.get_printed("health")) >= count)
    daemon.close()

    shutil.rmtree(state_directory / "lab/recordings")
    restarted = stock_lab.start_daemon()
    wait_until(lambda: "running" in restarted.log)
    assert restarted.stop() == 0
    state = load_calibration(state_directory / "lab/calibration.json")
    point_index = state.calibration.reference_points.ids.index("300")
    assert set(state.links.rx[state.links.tx == point_index].tolist()) == set(range(8))


def test_exchanged_sink_nodes_are_trusted_once_corrected(stock_lab, state_directory):
    daemon = survey_site(stock_lab, wrong_nodes={1: 6, 6: 1})
    reports = reload_site(daemon)
    assert "good" not in (reports["1"]["verdict"], reports["6"]["verdict"])
    stock_lab.write_site(survey=stock_lab.SURVEY)
    reports = reload_site(daemon)
    assert [(reports[node]["verdict"], reports[node]["trusted"]) for node in "16"] == [("good", True)] * 2
    assert daemon.stop() == 0

    replayed = run_motefix("replay", *sorted(state_directory.rglob("*.mfx")), "--site", stock_lab.site_path).stdout
    assert all(report["trusted"] for report in parse_messages("anchor", replayed))


def test_yesterdays_recording_uses_yesterdays_position_of_a_moved_anchor(lab, state_directory, tmp_path):
    daemon = lab.start_daemon()
    wait_until(lambda: sum(fix["calibration"] == "site" for fix in daemon.get_printed("fix")) > 2)
    assert daemon.stop() == 0
    recordings = sorted(state_directory.rglob("*.mfx"))
    located = parse_messages("fix", run_motefix("locate", *recordings, "--site", lab.site_path).stdout)

    lab.write_site(anchors=ideal_site.ANCHORS | {7: (7, 6)})
    replayed = run_motefix("replay", *recordings, "--site", lab.site_path)
    assert parse_messages("fix", replayed.stdout) == daemon.get_printed("fix")
    assert "moved since the recording" in replayed.stderr
    assert parse_messages("fix", run_motefix("locate", *recordings, "--site", lab.site_path).stdout) == located
    calibrated = run_motefix(
        "calibrate", *recordings, "--site", lab.site_path, "--output", tmp_path / "c.json", "--json"
    )
    assert {report["verdict"] for report in parse_messages("anchor", calibrated.stdout)} == {"good"}


def test_replay_tells_a_correction_from_a_move_by_the_tags_alone(stock_lab, state_directory):
    stock_lab.network.senders = dict(stock_lab.SURVEY)
    stock_lab.write_site(ideal_site.ANCHORS | {1: (9, 7)})
    daemon = stock_lab.start_daemon()
    wait_until(lambda: len(daemon.get_printed("fix")) > 40)
    assert daemon.stop() == 0

    stock_lab.write_site(ideal_site.ANCHORS | {6: (3, 1)})
    replayed = run_motefix("replay", *state_directory.rglob("*.mfx"), "--site", stock_lab.site_path).stdout
    positions = {int(report["id"]): (report["x"], report["y"]) for report in parse_messages("anchor", replayed)}
    assert positions == ideal_site.ANCHORS


def test_state_directory_of_version_1_is_imported_whole(lab, state_directory):
    (state_directory / "lab/recordings").mkdir(parents=True)
    shutil.copy(VERSION_1 / "calibration.json", state_directory / "lab")
    recording = Path(shutil.copy(VERSION_1 / "recording.mfx", state_directory / "lab/recordings/00000001-a.mfx"))
    lab.motes.anchors_hear_each_other = False
    for _ in range(2):
        daemon = lab.start_daemon()
        assert wait_until(lambda daemon=daemon: daemon.get_printed("fix"))[0]["calibration"] == "site"
        assert daemon.stop() == 0
        links = load_calibration(state_directory / "lab/calibration.json").links
        expected = load_calibration(VERSION_1 / "calibration.json").links
        assert len(links) == len(expected) == 8 * 7
        np.testing.assert_allclose((links.rssi_dbm, links.count), (expected.rssi_dbm, expected.count))
        (state_directory / "lab/calibration.json").unlink()  # the second run has only the store
    assert recording.read_bytes() == (VERSION_1 / "recording.mfx").read_bytes()
    assert parse_messages(
        "fix", run_motefix("replay", *sorted(recording.parent.iterdir()), "--site", lab.site_path).stdout
    )
