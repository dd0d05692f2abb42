import json
import os
import shutil
import signal
import socket
import time

import pytest

from motefix.storage.calibration_file import load_calibration
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.tinyos_apps import build_rssi_demo_packet
from support import ideal_site
from support.daemon_runner import build_daemon_command
from support.harness import (
    MOTEFIX_COMMAND,
    TIMEOUT_S,
    Process,
    PseudoTerminal,
    fetch_retained,
    parse_messages,
    run_motefix,
    wait_until,
)
from support.threads import call_repeatedly

POSITION_TOPIC = "motefix/lab/tags/101/position"


def replay_recordings(lab, state_directory):
    recordings = sorted(state_directory.rglob("*.mfx"))
    return run_motefix("replay", *recordings, "--site", lab.site_path).stdout


def test_frames_yield_positions_and_the_recording_replays_identically(lab, subscriber, broker, state_directory):
    lab.write_site(ideal_site.ROOMS + "[recording]\nmax_mb = 0.2")
    daemon = lab.start_daemon()
    wait_until(
        lambda: (
            ideal_site.compute_position_error(subscriber.get_latest(POSITION_TOPIC), (3, 2)) < 0.5
            and subscriber.get_latest("health").get("refits")
        )
    )
    lab.motes.tags[101] = (10, 6)
    wait_until(lambda: ideal_site.compute_position_error(subscriber.get_latest(POSITION_TOPIC), (10, 6)) < 0.7)
    wait_until(lambda: subscriber.get_latest("motefix/lab/events").get("zone") == "east")
    assert daemon.stop() == 0

    topics = fetch_retained(broker.port)
    assert subscriber.get_payloads("motefix/lab/status") == [b"online", b"offline"]
    assert json.loads(topics["motefix/lab/anchors/3"])["verdict"] == "good"
    assert json.loads(topics["motefix/lab/tags/101/status"])["state"] == "located"
    assert json.loads(topics["motefix/lab/health"])["motes"]["5"]["duplicates"] > 0
    assert "motefix/lab/events" not in topics
    replayed = replay_recordings(lab, state_directory)
    assert subscriber.get_messages(POSITION_TOPIC)
    assert parse_messages("fix", replayed) == subscriber.get_messages(POSITION_TOPIC)
    assert parse_messages("zone", replayed) == subscriber.get_messages("motefix/lab/events")


def test_fixed_calibration_adapts_to_tags_without_being_saved_and_replays_identically(lab, subscriber, state_directory):
    links_path, fixed_path = lab.directory / "links.csv", lab.directory / "fixed.json"
    ideal_site.write_csv(links_path, {0: ideal_site.generate_links({})})
    run_motefix("calibrate", links_path, "--site", lab.site_path, "--output", fixed_path)
    fixed_bytes = fixed_path.read_bytes()
    lab.write_site('[locate]\ncalibration = "fixed.json"')
    lab.motes.tags |= {102: (9, 2), 103: (5, 6), 104: (10, 5)}
    daemon = lab.start_daemon()
    wait_until(lambda: subscriber.get_latest("health").get("refits"))
    fix_count = len(subscriber.get_messages(POSITION_TOPIC))
    wait_until(lambda: len(subscriber.get_messages(POSITION_TOPIC)) > fix_count + 1)
    assert daemon.stop() == 0

    wait_until(lambda: b"offline" in subscriber.get_payloads("motefix/lab/status"))
    replayed = [fix for fix in parse_messages("fix", replay_recordings(lab, state_directory)) if fix["id"] == "101"]
    assert replayed == subscriber.get_messages(POSITION_TOPIC)
    assert fixed_path.read_bytes() == fixed_bytes
    assert not list(state_directory.rglob("calibration.json"))


def test_restart_after_sigkill_resumes_the_calibration_and_clears_an_absent_tag(
    lab, subscriber, broker, state_directory
):
    lab.motes.tags[102] = (9, 6)
    lab.write_site("[locate]\nlost_after = 6")
    daemon = lab.start_daemon()
    wait_until(lambda: subscriber.get_latest("102/position").get("calibration") == "site")
    assert "another motefix" in run_motefix("run", "--site", lab.site_path, expected_status=1).stderr
    wait_until((state_directory / "lab/calibration.json").exists)
    daemon.send_signal(signal.SIGKILL)
    wait_until(lambda: fetch_retained(broker.port)["motefix/lab/status"] == b"offline")

    del lab.motes.tags[102]
    for terminal in lab.terminals:
        terminal.close()
        terminal.connect()
    daemon = lab.start_daemon()
    assert wait_until(lambda: daemon.get_printed("fix"))[0]["calibration"] == "site"
    wait_until(lambda: "motefix/lab/tags/102/position" not in fetch_retained(broker.port))
    assert subscriber.get_latest("102/status")["state"] == "lost"
    assert b"" not in subscriber.get_payloads(POSITION_TOPIC)
    assert {fix["id"] for fix in parse_messages("fix", replay_recordings(lab, state_directory))} == {"101", "102"}


def test_silent_sinks_clear_the_tags_and_fail_health_and_the_replay_agrees(lab, subscriber, broker, state_directory):
    lab.write_site(ideal_site.ROOMS + "[locate]\nstale_after = 1\nlost_after = 3")
    daemon = lab.start_daemon(command=build_daemon_command("--sink-idle-timeout", 2))
    wait_until(lambda: subscriber.get_latest(POSITION_TOPIC))
    lab.motes.close()
    wait_until(lambda: subscriber.get_latest("101/status")["state"] == "lost")
    wait_until(lambda: POSITION_TOPIC not in fetch_retained(broker.port))
    assert subscriber.get_messages("101/status")[-2]["state"] == "stale"
    wait_until(
        lambda: (
            not subscriber.get_latest("health")["ok"] and "silent" in str(subscriber.get_latest("health")["problems"])
        )
    )
    lost_at = subscriber.get_latest("101/status")["t"]
    wait_until(lambda: subscriber.get_latest("health")["t"] > lost_at + 2)  # a kill loses the last second
    daemon.close()
    replayed = replay_recordings(lab, state_directory)
    assert (parse_messages("tag", replayed), parse_messages("zone", replayed)) == (
        daemon.get_printed("tag"),
        daemon.get_printed("zone"),
    )


def test_survey_entered_afterwards_calibrates_and_survives_an_edit(lab, subscriber, state_directory):
    lab.motes.anchors_hear_each_other = False
    lab.write_site("[locate]\ninterval = 0.25")
    daemon, rows = lab.start_daemon(), []
    wait_until(lambda: subscriber.get_latest(POSITION_TOPIC))
    for x, y in (2, 1), (10, 1), (6, 5), (2, 7), (11, 7), (7, 2):
        lab.motes.tags[101], start = (x, y), time.time() + 0.3
        time.sleep(1.4)
        rows.append(f"101,{x},{y},{start},{time.time()}\n")
    lab.motes.tags[101] = (3, 2)

    def write_survey(rows):
        (lab.directory / "survey.csv").write_text("id,x,y,from,to\n" + "".join(rows))
        lab.write_site("[locate]\ninterval = 0.25", site_toml='survey = "survey.csv"')

    write_survey([*rows, "101,5,5,1000,2000\n"])
    daemon.send_signal(signal.SIGHUP)
    wait_until(
        lambda: subscriber.get_latest(POSITION_TOPIC)["calibration"] == "site" and "such as 101@1000-2000" in daemon.log
    )
    assert daemon.stop() == 0
    assert parse_messages("fix", replay_recordings(lab, state_directory))[-1] == daemon.get_printed("fix")[-1]

    shutil.rmtree(state_directory / "lab/recordings")
    write_survey(rows[1:])
    daemon = lab.start_daemon()
    wait_until(lambda: "running" in daemon.log)
    daemon.close()
    daemon = lab.start_daemon()
    wait_until(lambda: any(fix["calibration"] == "site" for fix in daemon.get_printed("fix")))
    assert len(list(state_directory.rglob("*outdated*"))) == 1


def test_unfitted_links_are_saved_on_stop(lab, state_directory):
    daemon = lab.start_daemon(command=build_daemon_command("--refit-timeout", 0))
    wait_until(lambda: len(daemon.get_printed("fix")) > 1)
    assert daemon.stop() == 0
    assert len(load_calibration(state_directory / "lab/calibration.json").links) == 8 * 7


def test_failed_refit_is_counted_and_keeps_the_previous_calibration(lab):
    daemon = lab.start_daemon(command=build_daemon_command("--refit-timeout", 0))
    wait_until(lambda: any(health["dropped"].get("failed refits", 0) >= 2 for health in daemon.get_printed("health")))
    assert "no result within 0 s" in daemon.log
    assert daemon.get_printed("health")[-1]["refits"] == 0
    assert {fix["calibration"] for fix in daemon.get_printed("fix")} == {"prior"}
    assert daemon.stop() == 0


def test_log_on_a_full_disk_does_not_stop_fixes(lab):
    daemon = lab.start_daemon(command=["sh", "-c", 'exec "$@" 2>/dev/full', "sh", *MOTEFIX_COMMAND])
    wait_until(lambda: len(daemon.get_printed("fix")) > 1)


@pytest.mark.parametrize(
    ("extra_toml", "options", "expected_error"),
    [
        ('[[zones]]\nname = "a"\npolygon = [[0, 0], [4, 4], [4, 0], [0, 4]]', {}, "zones[1].polygon: crosses itself"),
        ('[locate]\ncalibration = "absent.json"', {}, "absent.json, named as locate.calibration"),
        ("", {"web_toml": 'password_file = "~nobody-at-all/absent"'}, "absent: No such file"),
        ("", {"site_toml": 'survey = "a\\u0000"'}, "site.survey: a path cannot"),
        ("", {"anchors": {1: (3.7101, 51.01), 2: (3.7103, 51.01), 3: (3.7102, 51.0102)}}, "not degrees"),
    ],
)
def test_check_and_run_reject_the_same_site_files(lab, extra_toml, options, expected_error):
    lab.write_site(extra_toml, **options)
    for command in ("check", "run"):
        assert expected_error in run_motefix(command, "--site", lab.site_path, expected_status=78).stderr


def test_absent_unplugged_renumbered_or_noisy_sinks_do_not_affect_the_others(lab, register_cleanup, subscriber):
    noisy_sink = register_cleanup(PseudoTerminal(lab.directory / "noisy_sink")).connect()
    lab.write_site(f'[[sinks]]\nurl = "{noisy_sink.path}"')
    second_sink = lab.terminals[1]
    second_sink.close()
    daemon = lab.start_daemon(command=build_daemon_command("--sink-idle-timeout", 2))

    def has_anchor_count(anchor_count):
        noisy_sink.write(os.urandom(500))
        return subscriber.get_latest(POSITION_TOPIC).get("anchors") == anchor_count

    for _ in range(2):
        wait_until(lambda: has_anchor_count(5))
        second_sink.connect()
        wait_until(lambda: has_anchor_count(8))
        second_sink.close()
    wait_until(
        lambda: (
            has_anchor_count(5)
            and "reopening" in daemon.log
            and subscriber.get_latest("health")["sinks"][2]["problems"]
        )
    )
    assert daemon.log.count("absent: ") == 1
    assert daemon.stop() == 0


@pytest.mark.parametrize("content", [b"", b'{"format":"motefix calibration","version":9,"crc32":0,"calibration":{}}'])
def test_damaged_state_file_is_renamed(lab, state_directory, content):
    (state_directory / "lab").mkdir(parents=True)
    (state_directory / "lab/calibration.json").write_bytes(content)
    daemon = lab.start_daemon()
    wait_until(lambda: any(fix["calibration"] == "site" for fix in daemon.get_printed("fix")))
    assert (state_directory / "lab/calibration.damaged-1.json").read_bytes() == content


@pytest.mark.parametrize("disk", ["full", "unwritable"])
def test_failing_disk_does_not_stop_fixes(lab, subscriber, state_directory, disk):
    if disk == "unwritable":
        state_directory.write_text("a file where the directory should be")
    prefix = ["prlimit", "--fsize=2500"] if disk == "full" else []
    daemon = lab.start_daemon(prints_messages=False, command=[*prefix, *MOTEFIX_COMMAND])
    wait_until(lambda: subscriber.get_latest(POSITION_TOPIC).get("calibration") == "site")
    wait_until(
        lambda: (
            {"cannot record", "cannot save t"} <= {text[:13] for text in subscriber.get_latest("health")["problems"]}
        )
    )
    assert subscriber.get_latest("health")["dropped"]["seconds of recording"] > 0
    assert daemon.stop() == 0


def test_wall_clock_step_of_years_loses_no_tag_or_fix(lab, subscriber, state_directory):
    trigger_path = lab.directory / "step"
    lab.write_site("[recording]\nmax_mb = 0.1")
    daemon = lab.start_daemon(
        command=build_daemon_command("--wall-clock-offset", -3e8, "--clock-step-trigger", trigger_path)
    )
    initial_time = wait_until(lambda: subscriber.get_latest(POSITION_TOPIC))["t"]
    trigger_path.touch()
    wait_until(lambda: sum(fix["t"] < initial_time - 2e8 for fix in subscriber.get_messages(POSITION_TOPIC)) >= 2)
    files = set(state_directory.rglob("*.mfx"))
    wait_until(lambda: set(state_directory.rglob("*.mfx")) - files)
    assert daemon.stop() == 0
    assert {status["state"] for status in subscriber.get_messages("101/status")} == {"located"}
    assert parse_messages("fix", replay_recordings(lab, state_directory)) == daemon.get_printed("fix")


def test_overload_sheds_tags_fairly_and_replays_identically(lab, subscriber, state_directory):
    lab.motes.tags.update(dict.fromkeys(range(102, 131), (3, 2)))
    lab.write_site('[locate]\nsolver = "centroid"')
    daemon = lab.start_daemon(command=build_daemon_command("--delay-per-fix", 0.035))
    wait_until(lambda: subscriber.get_latest("health").get("dropped", {}).get("fixes shed under load", 0) > 30)
    assert daemon.stop() == 0
    fixes = daemon.get_printed("fix")
    assert len({fix["id"] for fix in fixes if fix["t"] > fixes[-1]["t"] - 4}) == 30
    assert parse_messages("fix", replay_recordings(lab, state_directory)) == fixes


def test_exception_in_a_thread_terminates_the_process(lab):
    daemon = lab.start_daemon(command=build_daemon_command("--fail-in-threads"))
    assert daemon.process.wait(TIMEOUT_S) == 1
    assert "injected failure" in daemon.log


def test_systemd_is_notified_and_an_invalid_reload_keeps_the_previous_site(lab, subscriber, broker, state_directory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0motefix-test-{os.getpid()}")
        systemd.settimeout(TIMEOUT_S)
        daemon = lab.start_daemon(env={"NOTIFY_SOCKET": f"@motefix-test-{os.getpid()}"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]

    lab.write_site("[locate]\nintervall = 2")
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "intervall" in daemon.log)
    fix_count = len(subscriber.get_messages(POSITION_TOPIC))
    wait_until(lambda: len(subscriber.get_messages(POSITION_TOPIC)) > fix_count + 1)
    assert "intervall" in run_motefix("run", "--site", lab.site_path, expected_status=78).stderr

    moved_anchors = ideal_site.ANCHORS | {8: (9, 5.1)}
    wait_until((state_directory / "lab/calibration.json").exists)
    lab.write_site(
        '[[tags]]\nid = 101\nname = "Trolley"', f'url = "{broker.url}"\nheartbeat = 9', anchors=moved_anchors
    )
    daemon.send_signal(signal.SIGHUP)
    wait_until(
        lambda: (
            subscriber.get_latest(POSITION_TOPIC).get("name") == "Trolley"
            and subscriber.get_latest("anchors/8")["y"] == 5.1
        )
    )
    assert subscriber.get_payloads("motefix/lab/status") == [b"online"]
    assert (state_directory / "lab/calibration.outdated-1.json").exists()
    times = [fix["t"] for fix in subscriber.get_messages(POSITION_TOPIC)]
    assert times == sorted(set(times))


def test_daemon_prints_when_no_broker_is_configured(lab):
    lab.site_path = ideal_site.write_site(lab.directory, f'[[sinks]]\nurl = "{lab.terminals[0].path}"')
    daemon = lab.start_daemon(prints_messages=False)
    assert wait_until(lambda: daemon.get_printed("fix"))[0]["id"] == "101"


def test_fixes_from_serial_forwarders_and_tcp_sinks(register_cleanup, tmp_path):
    servers = {node: register_cleanup(socket.create_server(("127.0.0.1", 0))) for node in ideal_site.ANCHORS}
    sinks = "".join(
        f'[[sinks]]\nurl = "{"sf" if node % 2 else "socket"}://127.0.0.1:{server.getsockname()[1]}"\nnode = "{node}"\n'
        for node, server in servers.items()
    )
    site = ideal_site.write_site(tmp_path, sinks + '[locate]\nsolver = "lirecoful"\n')
    daemon = register_cleanup(Process(tmp_path, "run", "--site", site))
    peers = {}
    for node, server in servers.items():
        server.settimeout(TIMEOUT_S)
        peers[node] = register_cleanup(server.accept()[0])
        peers[node].sendall(b"U " * (node % 2))

    def send_packets():
        for tx, rx, rssi_dbm in ideal_site.generate_links({101: (4, 3)}):
            packet = build_rssi_demo_packet(tx, rssi_dbm).encode()
            peers[rx].sendall(bytes([len(packet)]) + packet if rx % 2 else encode_mote_frame(packet))

    with call_repeatedly(send_packets):
        wait_until(
            lambda: any(ideal_site.compute_position_error(fix, (4, 3)) < 0.5 for fix in daemon.get_printed("fix"))
        )
