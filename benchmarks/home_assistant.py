"""Checks the daemon's discovery against Home Assistant itself, over mosquitto.

python3.14 -m venv .venv-homeassistant && .venv-homeassistant/bin/pip install homeassistant paho-mqtt aiohasupervisor
python benchmarks/home_assistant.py .venv-homeassistant/bin/python
"""

import argparse
import json
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import timing  # noqa: F401

from motefix_protocol.fields import ReportHeader, Role
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.messages import Status, build_packet
from support import ideal_site
from support.harness import Mosquitto, Process, PseudoTerminal, wait_until

PROBE_PATH = Path(__file__).with_name("home_assistant_probe.py")
ABSENT = None


def expect_states(probe, step, expected):
    """Wait until Home Assistant shows the `expected` state of each entity, and return its report."""
    report = {}

    def has_expected_states():
        probe.stdin.write("\n")
        probe.stdin.flush()
        report.update(json.loads(probe.stdout.readline()))
        return all(report["states"].get(entity_id) == state for entity_id, state in expected.items())

    try:
        wait_until(has_expected_states, 60)
    finally:
        print(f"{step}: {report.get('states')}")
    return report


def check_entities(python, directory, stack):
    """Take one tag through its life cycle, and compare the entities at each step."""
    broker = stack.enter_context(closing(Mosquitto(directory).start()))
    terminal = stack.enter_context(closing(PseudoTerminal(directory / "sink").connect()))
    motes = stack.enter_context(closing(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (3, 2)})))
    settings = (
        f'[[sinks]]\nurl = "{terminal.path}"\n[mqtt]\nurl = "{broker.url}"\nhome_assistant = true\n'
        "[locate]\nlost_after = 5\n"
    )
    site_path = ideal_site.write_site(directory, f'{settings}{ideal_site.ROOMS}[[tags]]\nid = 101\nname = "Ada"\n')
    daemon = stack.enter_context(
        closing(Process(directory, "run", "--site", site_path, env={"STATE_DIRECTORY": str(directory)}))
    )
    command = [python, "-P", PROBE_PATH, str(broker.port)]
    probe = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    present = {"device_tracker.ada": "west", "binary_sensor.ada_presence": "on", "sensor.ada_room": "west"}
    counts = {"sensor.lab_west_occupancy": "1", "sensor.lab_east_occupancy": "0"}
    report = expect_states(probe, "in a zone", present | counts | {"binary_sensor.ada_motion": "off"})
    assert report["devices"] == ["Ada", "lab"]
    terminal.write(encode_mote_frame(build_packet(Status(ReportHeader(101, 1, 0), Role.TAG, 1, (1, 0), 1900)).encode()))
    expect_states(probe, "low battery", {"binary_sensor.ada_battery": "on", "sensor.ada_battery_voltage": "1.9"})
    motes.tags[101] = (10, 6)
    expect_states(probe, "in another zone", {"sensor.ada_room": "east", "sensor.lab_east_occupancy": "1"})
    motes.tags.clear()
    absent = {"device_tracker.ada": "not_home", "binary_sensor.ada_presence": "off", "sensor.ada_room": "unknown"}
    expect_states(probe, "lost", absent)
    ideal_site.write_site(directory, f"{settings}only_listed_tags = true\n{ideal_site.ROOMS.replace('west', 'ward')}")
    daemon.send_signal(signal.SIGHUP)
    withdrawn = dict.fromkeys([*present, "sensor.lab_west_occupancy"], ABSENT)
    expect_states(probe, "after an edit", withdrawn | {"sensor.lab_ward_occupancy": "0"})
    daemon.close()
    expect_states(probe, "after a kill", {"sensor.lab_ward_occupancy": "unavailable"})
    print(f"Home Assistant {report['version']} showed every expected state")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="the interpreter of an environment that has Home Assistant")
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        check_entities(parser.parse_args().python, Path(directory), stack)
