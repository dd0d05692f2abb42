import json
import subprocess
import sys

import pytest

from motefix.errors import MotefixError, SiteError
from motefix.site.loader import load_site
from motefix.storage.calibration_file import decode_calibration, encode_calibration
from support import ideal_site
from support.harness import Process, Subscriber, fetch_retained, find_free_port, parse_messages, run_motefix, wait_until

TAG = {101: (3.0, 2.0)}


@pytest.fixture
def site(tmp_path):
    return ideal_site.write_site(tmp_path)


@pytest.fixture
def readings(tmp_path):
    return ideal_site.write_csv(tmp_path / "readings.csv", {t + 0.5: ideal_site.generate_links(TAG) for t in range(4)})


@pytest.fixture
def saved(site, readings, tmp_path):
    table = run_motefix("calibrate", readings, "--site", site, "--output", tmp_path / "saved.json").stdout
    assert table.count("good") == len(ideal_site.ANCHORS)
    return tmp_path / "saved.json"


def test_help_imports_no_numerical_library():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "motefix", "--help"], capture_output=True, text=True
    )
    assert "replay" in imports.stdout
    assert not {"numpy", "scipy", "pydantic"} & set(imports.stderr.split())


def test_a_saved_calibration_applies_at_any_time_and_is_remapped_to_edited_anchors(site, saved, tmp_path):
    alone = ideal_site.write_csv(
        tmp_path / "alone.csv", {2e9: [row for row in ideal_site.generate_links(TAG) if row[0] in TAG]}
    )
    for command in ("locate", "replay"):
        (fix,) = parse_messages("fix", run_motefix(command, alone, "--site", site, "--calibration", saved).stdout)
        assert (fix["calibration"], ideal_site.compute_position_error(fix, TAG[101]) < 0.7) == ("site", True)

    ideal_site.write_site(tmp_path, anchors=dict(reversed(list(ideal_site.ANCHORS.items())[:-1])))
    fixes = parse_messages("fix", run_motefix("locate", alone, "--site", site, "--calibration", saved).stdout)
    assert ideal_site.compute_position_error(next(fix for fix in fixes if fix["id"] == "101"), TAG[101]) < 0.7

    ideal_site.write_site(tmp_path, anchors={1: (50, 50), 2: (60, 50), 3: (50, 60)})
    assert (
        "other anchors"
        in run_motefix("locate", alone, "--site", site, "--calibration", saved, expected_status=1).stderr
    )


def test_a_calibration_round_trips_and_corruption_is_detected(saved):
    data = saved.read_bytes()
    assert encode_calibration(decode_calibration(data, "saved.json")) == data
    reformatted = decode_calibration(data.replace(b",", b",\r\n  "), "saved.json")
    assert reformatted.calibration.reference_points.anchor_count == len(ideal_site.ANCHORS)
    damaged = {
        data[:-40]: "not a whole",
        data.replace(b'"anchor_count":8', b'"anchor_count":9'): "damaged or edited",
        data.replace(b'"version":2', b'"version":7'): "format 7",
    }
    for broken, cause in damaged.items():
        with pytest.raises(MotefixError, match=cause):
            decode_calibration(broken, "saved.json")


def test_calibrate_shows_the_expected_error_without_an_output_file(site, readings):
    assert "Expect a mean error of about" in run_motefix("calibrate", readings, "--site", site).stdout


def test_calibrate_overwrites_no_other_file(site, readings, saved, tmp_path):
    before = readings.read_bytes(), saved.read_bytes()
    assert (
        "not a calibration"
        in run_motefix("calibrate", readings, "--site", site, "--output", readings, expected_status=1).stderr
    )
    no_links = ideal_site.write_csv(tmp_path / "none.csv", {1: [(101, 1, -60)]})
    assert (
        "no link joins"
        in run_motefix("calibrate", no_links, "--site", site, "--output", saved, expected_status=1).stderr
    )
    assert (readings.read_bytes(), saved.read_bytes()) == before


def test_input_without_times_is_located_but_needs_a_rate_to_be_replayed(site, tmp_path):
    untimed = ideal_site.write_csv(tmp_path / "untimed.csv", {"": ideal_site.generate_links(TAG)})
    assert [fix["t"] for fix in parse_messages("fix", run_motefix("locate", untimed, "--site", site).stdout)] == [None]
    assert "--rate" in run_motefix("replay", untimed, "--site", site, expected_status=1).stderr


def test_a_paced_replay_publishes_under_its_own_prefix_and_retains_nothing(tmp_path, readings, broker, subscriber):
    site = ideal_site.write_site(tmp_path, f'[mqtt]\nurl = "{broker.url}"')
    printed = parse_messages("fix", run_motefix("replay", readings, "--site", site, "--publish", "--speed", 20).stdout)
    wait_until(lambda: subscriber.get_messages("motefix-replay/lab/tags/101/position") == printed)
    assert len(printed) == 4
    assert not fetch_retained(broker.port)
    broker.close()
    assert (
        f"127.0.0.1:{broker.port}"
        in run_motefix("replay", readings, "--site", site, "--publish", expected_status=1).stderr
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[locate]\nintervall = 2", "locate.intervall: unknown key; did you mean 'interval'"),
        ("[locate]\ntag_height = 2", "it belongs in another table"),
        ("[[sinks]]\nnode = 3", r"sinks\[1\].url: Field required"),
        ('[locate]\nsolver = "best"', "must be one of radiomap"),
        ("[locate]\ninterval = 0,5", "line 8"),
        ("[locate]\ninterval =\u00a02", "retype each no-break space"),
        ("[locate]\ninterval = nan", "locate.interval"),
        ("[locate]\nignore_anchors = [99]", "'99' is not in"),
        ('[[tags]]\nid = 7\n[[tags]]\nid = "007"', "listed twice"),
        ('[mqtt]\nurl = "mqtt://me:hunter2@host:x"', r"mqtt.url: must be mqtt://host:port[^2]*$"),
        ('[mqtt]\nca_file = "ca.pem"', "must begin with mqtts://"),
    ],
)
def test_a_wrong_site_file_is_explained(tmp_path, text, cause):
    with pytest.raises(SiteError, match=f"site.toml: .*{cause}"):
        load_site(ideal_site.write_site(tmp_path, text))


def test_the_demo_publishes_fixes_through_its_own_broker(register_cleanup, tmp_path):
    port = find_free_port()
    demo = register_cleanup(Process(tmp_path, "demo", "--mqtt-port", port, "--listen", "127.0.0.1:0"))
    wait_until(lambda: demo.get_printed("fix"))
    subscriber = register_cleanup(Subscriber(port, "motefix/demo/tags/+/position"))
    wait_until(
        lambda: any(json.loads(payload)["calibration"] == "site" for payload in subscriber.get_payloads("position"))
    )
    assert f"mosquitto_sub -h 127.0.0.1 -p {port}" in demo.log
    assert demo.stop() == 0


def test_the_demo_reports_an_occupied_broker_port_in_one_line(broker):
    (line,) = run_motefix("demo", "--mqtt-port", broker.port, expected_status=1).stderr.splitlines()
    assert f"cannot start the demo's MQTT broker on 127.0.0.1:{broker.port}" in line


def test_the_demo_reports_a_broken_broker_library_in_one_line(tmp_path, monkeypatch):
    (tmp_path / "amqtt.py").write_text("raise RuntimeError('first line\\nsecond line')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (line,) = run_motefix("demo", expected_status=1).stderr.splitlines()
    assert line.endswith("first line second line")


@pytest.mark.parametrize("command", ["calibrate", "locate", "replay"])
def test_a_survey_point_that_was_never_heard_is_named(tmp_path, command):
    (tmp_path / "survey.csv").write_text("id,x,y\n9999,1,1\n")
    site = ideal_site.write_site(tmp_path, site_toml='survey = "survey.csv"')
    readings = ideal_site.write_csv(tmp_path / "readings.csv", {1: ideal_site.generate_links({101: (3, 2)})})
    output = ["--output", tmp_path / "saved.json"] * (command == "calibrate")
    assert "such as 9999" in run_motefix(command, readings, "--site", site, *output).stderr
