"""Faults that `health` must name for as long as they last."""

import json
import re
import signal
import socket
import urllib.request

from motefix_protocol.fields import Role
from support import ideal_site
from support.daemon_runner import build_daemon_command
from support.harness import fetch_retained, wait_until


def get_problems(daemon):
    """Return the problems of the last health message, except that the test's sinks acknowledge no command."""
    reports = daemon.get_printed("health")
    return [problem for problem in reports[-1]["problems"] if "acknowledge" not in problem] if reports else []


def get_named_anchors(daemon):
    return {int(match[1]) for problem in get_problems(daemon) if (match := re.match(r"anchor (\d+) ", problem))}


def test_dead_anchors_are_named_until_they_return(lab):
    daemon = lab.start_daemon(command=build_daemon_command("--anchor-timeout", 3))
    wait_until(lambda: any(health["uptime_s"] > 5 and health["refits"] for health in daemon.get_printed("health")))
    assert get_problems(daemon) == []
    lab.anchors_by_terminal[lab.terminals[0]] = [1, 4, 5]
    wait_until(lambda: get_named_anchors(daemon) == {2, 3})
    lab.anchors_by_terminal[lab.terminals[0]] = [1, 2, 3, 4, 5]
    wait_until(lambda: not get_problems(daemon))


def test_receiver_that_stops_hearing_is_named_but_an_empty_site_is_no_fault(stock_lab):
    daemon = stock_lab.start_daemon("--anchor-timeout", 3)
    wait_until(lambda: len(daemon.get_printed("fix")) > 4)
    stock_lab.network.deaf_anchors.add(6)
    wait_until(lambda: get_named_anchors(daemon) == {6})
    stock_lab.network.deaf_anchors.clear()
    wait_until(lambda: not get_named_anchors(daemon))

    stock_lab.network.senders.clear()
    wait_until(lambda: min(daemon.get_printed("health")[-1]["anchors"].values()) > 6)
    assert not get_named_anchors(daemon)


def test_low_battery_unlisted_anchor_and_reference_error_are_reported(lab, subscriber, broker):
    lab.motes.tags[77] = (9, 6)
    lab.write_site(f"{ideal_site.ROOMS}[[tags]]\nid = 101\nposition = [3, 6]")
    daemon = lab.start_daemon(command=build_daemon_command())
    wait_until(lambda: subscriber.get_latest("zones/east").get("tags") == ["77"])
    lab.send_status(101, Role.TAG, 1900)
    lab.send_status(77, Role.ANCHOR, 3000)
    wait_until(lambda: subscriber.get_latest("101/status").get("battery_low"))
    wait_until(lambda: "tag 101 has a low battery: 1.9 V" in get_problems(daemon))
    wait_until(lambda: any(problem.startswith("mote 77 says that it is an anchor") for problem in get_problems(daemon)))
    wait_until(lambda: not any("tags/77" in topic for topic in fetch_retained(broker.port)))
    assert subscriber.get_latest("zones/east")["count"] == 0
    page_url = re.search(r"http://\S+/", daemon.log)[0]
    with urllib.request.urlopen(f"{page_url}events") as stream:
        page_tags = next(json.loads(next(stream).removeprefix(b"data:")) for line in stream if line == b"event: tags\n")
    assert {entry["id"] for entry in page_tags["rows"] + page_tags["fixes"]} == {"101"}

    lab.send_status(101, Role.TAG, 3000)
    wait_until(lambda: subscriber.get_latest("101/status")["battery_low"] is False)
    wait_until(lambda: "a low battery" not in str(get_problems(daemon)))

    health = daemon.get_printed("health")[-1]
    fixes = [fix for fix in daemon.get_printed("fix") if fix["id"] == "101"][: health["references"]["101"]["fixes"]]
    expected_error_m = sum(ideal_site.compute_position_error(fix, (3, 6)) for fix in fixes) / len(fixes)
    assert health["references"]["101"]["mean_error_m"] == round(expected_error_m, 3) > 2
    with urllib.request.urlopen(f"{page_url}metrics") as response:
        assert b'motefix_reference_error_meters{tag="101"}' in response.read()


def test_failed_reload_and_fallback_to_the_prior_are_problems_until_corrected(stock_lab):
    stock_lab.network.senders.update(stock_lab.SURVEY)
    stock_lab.write_site(survey=stock_lab.SURVEY)
    daemon = stock_lab.start_daemon()
    wait_until(lambda: any(fix["calibration"] == "site" for fix in daemon.get_printed("fix")))
    stock_lab.network.senders = {101: (3, 2)}

    (stock_lab.directory / "anchors.csv").write_text("id,x,y\n1,east,0\n")
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: re.search(r"reload failed.*anchors\.csv", str(get_problems(daemon))))
    stock_lab.write_site()
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: re.search(r"fell back to the CC2420 prior.*anchors\.csv", str(get_problems(daemon))))
    assert "reload failed" not in str(get_problems(daemon))
    stock_lab.write_site(survey=stock_lab.SURVEY)
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: not get_problems(daemon) and daemon.get_printed("fix")[-1]["calibration"] == "site")


def test_broker_problem_states_the_remedy_and_follows_the_cause(lab, broker):
    broker.close()
    daemon = lab.start_daemon(command=build_daemon_command())
    wait_until(lambda: "start the broker" in str(get_problems(daemon)))
    assert "Errno" not in str(get_problems(daemon))
    with socket.create_server(("127.0.0.1", broker.port)) as server:
        server.accept()[0].close()
        wait_until(lambda: "it closed the connection" in daemon.log)
    broker.start("allow_anonymous false")
    wait_until(lambda: "check the username and password" in str(get_problems(daemon)))
    assert "start the broker" not in str(get_problems(daemon))
