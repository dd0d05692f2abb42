"""Tags, zones and events across stops, kills and edits."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from motefix_protocol.fields import Role
from support import ideal_site
from support.daemon_runner import build_daemon_command
from support.harness import Subscriber, fetch_retained, parse_messages, run_motefix, wait_until

QUICK_TIMEOUTS = "[locate]\nstale_after = 1\nlost_after = 3\n"


def list_events(events):
    return [(event["id"], event["event"], event["zone"], event["reason"]) for event in events]


def wait_for_commit(daemon):
    """Return once everything that the daemon has published so far is over 2 s old."""
    health_count = len(daemon.get_printed("health"))
    wait_until(lambda: len(daemon.get_printed("health")) > health_count + 2)


def wait_for_zone(daemon, tag_id, zone):
    wait_until(lambda: any((fix["id"], fix.get("zone")) == (tag_id, zone) for fix in daemon.get_printed("fix")[-4:]))


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_events_from_a_broker_outage_are_delivered_in_order_after_a_restart(lab, broker, register_cleanup, stop_signal):
    broker.close()
    lab.write_site(ideal_site.ROOMS)
    daemon = lab.start_daemon(command=build_daemon_command())
    wait_for_zone(daemon, "101", "west")
    lab.motes.tags[101] = (10, 6)
    wait_for_zone(daemon, "101", "east")
    if stop_signal == signal.SIGKILL:
        wait_for_commit(daemon)
    daemon.send_signal(stop_signal)
    daemon.process.wait()

    subscriber = register_cleanup(Subscriber(broker.start().port))
    restarted = lab.start_daemon()
    wait_until(lambda: len(subscriber.get_messages("lab/events")) >= 3 and restarted.get_printed("fix"))
    assert restarted.stop() == 0
    assert subscriber.get_messages("lab/events") == daemon.get_printed("zone")

    again = lab.start_daemon()
    wait_until(lambda: subscriber.get_payloads("lab/status")[-1] == b"online" and again.get_printed("fix"))
    assert again.stop() == 0
    assert subscriber.get_messages("lab/events") == daemon.get_printed("zone")


def test_restart_reports_only_the_tag_that_changed_rooms_and_replays_identically(lab, subscriber, state_directory):
    lab.motes.tags[102] = (2, 6)
    lab.write_site(ideal_site.ROOMS)
    first = lab.start_daemon()
    wait_until(lambda: subscriber.get_latest("zones/west").get("tags") == ["101", "102"])
    wait_until(lambda: subscriber.get_latest("101/position")["calibration"] == "site")
    stationary_since = wait_until(lambda: subscriber.get_latest("102/position").get("stationary_since"))
    assert first.stop() == 0

    lab.motes.tags[101] = (10, 6)
    for terminal in lab.terminals:  # discards what the sinks sent meanwhile
        terminal.close()
        terminal.connect()
    second = lab.start_daemon()
    wait_until(lambda: subscriber.get_latest("zones/east")["tags"] == ["101"])
    wait_until(lambda: any("moving" in fix for fix in second.get_printed("fix") if fix["id"] == "102"))
    assert {fix.get("stationary_since") for fix in second.get_printed("fix") if fix["id"] == "102"} == {
        None,
        stationary_since,
    }
    assert second.stop() == 0
    assert list_events(second.get_printed("zone")) == [
        ("101", "exit", "west", "moved"),
        ("101", "enter", "east", "moved"),
    ]
    assert subscriber.get_latest("zones/west") | {"t": 0} == {
        "type": "occupancy",
        "zone": "west",
        "t": 0,
        "count": 1,
        "tags": ["102"],
    }
    replayed = run_motefix("replay", *sorted(state_directory.rglob("*.mfx")), "--site", lab.site_path).stdout
    for message_type in ("fix", "zone", "tag", "occupancy"):
        assert parse_messages(message_type, replayed) == first.get_printed(message_type) + second.get_printed(
            message_type
        )


def test_lost_and_unheard_tags_keep_their_status_across_a_restart(lab, subscriber, broker):
    lab.write_site(f"{ideal_site.ROOMS}{QUICK_TIMEOUTS}[[tags]]\nid = 555")
    daemon = lab.start_daemon()
    wait_until(lambda: lab.send_status(101, Role.TAG, 2900) or subscriber.get_latest("101/status").get("battery_v"))
    del lab.motes.tags[101]
    wait_until(
        lambda: (
            subscriber.get_latest("101/status")["state"] == subscriber.get_latest("555/status").get("state") == "lost"
        )
    )
    assert daemon.stop() == 0
    assert list_events(daemon.get_printed("zone"))[-1] == ("101", "exit", "west", "lost")

    broker.close()
    broker.start()
    lab.start_daemon()
    wait_until(
        lambda: {"motefix/lab/tags/101/status", "motefix/lab/tags/555/status"} <= fetch_retained(broker.port).keys()
    )
    status, last_fix = (
        json.loads(fetch_retained(broker.port)["motefix/lab/tags/101/status"]),
        daemon.get_printed("fix")[-1],
    )
    assert (status["state"], status["last_zone"], status["last_seen"]) == ("lost", "west", last_fix["t"])
    assert (status["last_position"], status["battery_v"]) == ([last_fix["x"], last_fix["y"], 0], 2.9)


def test_exit_reasons_name_an_edit_and_a_loss_of_coverage(lab, subscriber, broker):
    lab.write_site(ideal_site.ROOMS + QUICK_TIMEOUTS)
    daemon = lab.start_daemon()
    wait_for_zone(daemon, "101", "west")
    lab.write_site(ideal_site.ROOMS.replace("west", "ward") + QUICK_TIMEOUTS)
    daemon.send_signal(signal.SIGHUP)
    wait_for_zone(daemon, "101", "ward")
    lab.motes.close()
    wait_until(lambda: len(subscriber.get_messages("lab/events")) == 4)
    assert list_events(subscriber.get_messages("lab/events"))[1:] == [
        ("101", "exit", "west", "site_changed"),
        ("101", "enter", "ward", "site_changed"),
        ("101", "exit", "ward", "no_coverage"),
    ]
    wait_until(lambda: "motefix/lab/zones/west" not in fetch_retained(broker.port))


def test_damaged_store_is_set_aside_and_reported_until_it_is_deleted(lab, subscriber, state_directory):
    (state_directory / "lab").mkdir(parents=True)
    (state_directory / "lab/state.sqlite3").write_bytes(b"not a database" * 100)
    lab.start_daemon(command=build_daemon_command())
    damaged_path = state_directory / "lab/state.damaged-1.sqlite3"
    wait_until(lambda: str(damaged_path) in str(subscriber.get_latest("health").get("problems")))
    assert damaged_path.read_bytes() == b"not a database" * 100
    wait_until(lambda: run_motefix("history", "--site", lab.site_path, "--tag", 101).stdout)
    assert (state_directory / "lab/state.sqlite3").stat().st_mode & 0o027 == 0
    damaged_path.unlink()
    wait_until(lambda: "damaged" not in str(subscriber.get_latest("health")["problems"]))


def test_store_of_a_later_release_is_left_alone(lab, subscriber, state_directory):
    (state_directory / "lab").mkdir(parents=True)
    path = state_directory / "lab/state.sqlite3"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    content = path.read_bytes()
    daemon = lab.start_daemon()
    wait_until(lambda: daemon.get_printed("fix") and "store format 99" in str(subscriber.get_latest("health")))
    assert (daemon.stop(), path.read_bytes()) == (0, content)
