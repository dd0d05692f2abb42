"""Kills the daemon at random moments, and checks that its files stay readable and that no zone event is lost.

The tags change rooms continually, and the broker is down for a random half of the runs. The daemon saves its
calibration and rotates its recording far more often than by default, so that kills hit writes. Each run is forked
from a process that has imported motefix, which saves most of its start-up time.
"""

import argparse
import json
import multiprocessing
import os
import random
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import timing  # noqa: F401

from motefix.daemon.config import DaemonParameters
from motefix.daemon.service import Daemon
from motefix.daemon.supervisor import run_service
from motefix.inputs.recording import RecordingReader
from motefix.logs import configure_logging
from motefix.outputs.console import JsonLinesOutput
from motefix.site.loader import load_site
from motefix.storage.calibration_file import load_calibration
from motefix.storage.daemon_state import read_state
from motefix.storage.database import open_read_only
from motefix.storage.history import History
from support import ideal_site
from support.harness import Mosquitto, PseudoTerminal, Subscriber, find_free_port, parse_messages, wait_until
from support.threads import call_repeatedly

TAG_IDS = range(101, 111)
MAX_LOSS_S = 2.0
PRELOADED_MODULES = ["__main__", "motefix.solvers.radiomap.solver", "motefix.web.routes", "shapely"]


class ForkedDaemon:
    """A daemon process whose output goes to files. Closing it sends SIGKILL."""

    def __init__(self, site_path):
        self._output_path = site_path.with_name("output.jsonl")
        self._output_path.write_text("")
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        self._process = context.Process(target=run_daemon_with_continuous_saves, args=(site_path, self._output_path))
        self._process.start()

    def get_printed(self, message_type):
        return parse_messages(message_type, self._output_path.read_text().rpartition("\n")[0])

    def close(self):
        assert self._process.is_alive(), "the daemon exited by itself"
        self._process.kill()
        self._process.join()


def run_daemon_with_continuous_saves(site_path, output_path):
    """Be the daemon that gets killed."""
    os.environ["STATE_DIRECTORY"] = str(site_path.parent)
    os.dup2(os.open(output_path, os.O_WRONLY), 1)
    os.dup2(os.open(output_path.with_name("log.txt"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    configure_logging()
    parameters = DaemonParameters(housekeeping_interval_s=0)
    daemon = Daemon(partial(load_site, site_path), outputs=[JsonLinesOutput()], parameters=parameters)
    calibration_path = site_path.parent / "lab/calibration.json"

    def save_continuously():
        wait_until(lambda: hasattr(daemon, "state_directory") and calibration_path.exists())
        encoded_state = calibration_path.read_bytes()
        while True:
            daemon.state_directory.save_calibration(encoded_state).result()
            time.sleep(0.02)

    threading.Thread(target=save_continuously, daemon=True).start()
    run_service(lambda: daemon)


def check_files(directory):
    """Raise if the database, the calibration or a recording is unreadable."""
    with closing(open_read_only(directory / "state.sqlite3")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        read_state(connection)
    load_calibration(directory / "calibration.json")
    for path in sorted(directory.rglob("*.mfx"))[-2:]:
        with path.open("rb") as stream:
            list(RecordingReader().read(stream, path.name))


def move_a_tag(motes):
    """Now and then, put one tag in a random room."""
    if random.random() < 0.2:
        motes.tags[random.choice(TAG_IDS)] = random.choice([(2, 2), (10, 6)])


def identify_event(event):
    return event["id"], event["t"], event["zone"], event["event"]


def measure_kills(kill_count, directory, terminal, broker, subscriber):
    """Run and kill the daemon `kill_count` times, then compare its printed, stored and delivered events."""

    def start_daemon(broker_port):
        settings = (
            f'[[sinks]]\nurl = "{terminal.path}"\n[mqtt]\nurl = "mqtt://127.0.0.1:{broker_port}"\n'
            f"[locate]\ninterval = 0.5\ntop_speed = 50\n[recording]\nmax_mb = 0.2\n{ideal_site.ROOMS}"
        )
        return ForkedDaemon(ideal_site.write_site(directory, settings))

    ages_s = {}
    for _ in range(kill_count):
        with closing(start_daemon(random.choice([broker.port, find_free_port()]))) as daemon:
            wait_until(partial(daemon.get_printed, "fix"))
            wait_until((directory / "lab/calibration.json").exists)
            time.sleep(random.uniform(0, 1.5 * MAX_LOSS_S))
            killed_at = time.time()
        ages_s |= {identify_event(event): killed_at - event["t"] for event in daemon.get_printed("zone")}
        check_files(directory / "lab")
    with closing(start_daemon(broker.port)) as daemon:
        wait_until(
            lambda: any(
                identify_event(event) in map(identify_event, subscriber.get_messages("events"))
                for event in daemon.get_printed("zone")
            )
        )

    history = History(load_site(directory / "site.toml"), directory / "lab")
    stored = {(event.id, event.t, event.zone, event.event) for event in history.iter_events()}
    delivered = [identify_event(json.loads(payload)) for payload in subscriber.get_payloads("events")]
    old_count = sum(age_s > MAX_LOSS_S for age_s in ages_s.values())
    print(f"{kill_count} kills: every file was readable")
    print(f"{len(ages_s)} events, {old_count} of them over {MAX_LOSS_S:g} s old at their kill")
    for label, kept in (("history", stored), ("broker", set(delivered))):
        missing_ages_s = [age_s for event, age_s in ages_s.items() if event not in kept]
        oldest_s = max(missing_ages_s, default=0)
        print(f"the {label} lacks {len(missing_ages_s)}, of which the oldest was {oldest_s:.2f} s old at its kill")
    print(f"{len(delivered) - len(set(delivered))} were delivered twice")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        terminal = stack.enter_context(closing(PseudoTerminal(directory / "sink").connect()))
        broker = stack.enter_context(closing(Mosquitto(directory).start()))
        subscriber = stack.enter_context(closing(Subscriber(broker.port, "motefix/lab/events")))
        tags = dict.fromkeys(TAG_IDS, (2, 2))
        motes = stack.enter_context(closing(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, tags)))
        stack.enter_context(call_repeatedly(partial(move_a_tag, motes)))
        measure_kills(arguments.kills, directory, terminal, broker, subscriber)


if __name__ == "__main__":
    main()
