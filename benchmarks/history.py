"""The size, query time, CPU cost and disk writes of the history of 100 tags, a fifth of them moving (simulated).

The whole daemon runs on an accelerated clock for `--minutes`. The segments that it stored are then repeated to fill
30 days, so the queries meet a database of full size. Its CPU time leaves out refits and serial reads, which overstates
the share of storing.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import wraps
from itertools import cycle
from pathlib import Path

import numpy as np
from timing import measure_cpu_time

from motefix.daemon.persistence import Persistence
from motefix.daemon.service import Daemon
from motefix.daemon.store import StateStore
from motefix.logs import configure_logging
from motefix.messages import Fix, ZoneEvent
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.simulator.sinks import Sinks
from motefix.site.loader import load_site
from motefix.storage.database import open_database, run_transaction
from motefix.storage.history import History
from motefix.storage.history_codec import PERIOD_S, compute_period
from support.harness import Mosquitto, PseudoTerminal

DAY_S, DAY_COUNT = 86_400, 30
QUERY_COUNT = 50


class SteppedClock:
    """Stands still between steps, and starts at the beginning of a period."""

    def __init__(self):
        self.elapsed_s, self._start = 0.0, compute_period(time.time()) * PERIOD_S

    def monotonic(self):
        return self.elapsed_s

    def time(self):
        return self._start + self.elapsed_s


class MessageCounter:
    """An output that counts fixes, moving fixes and zone events."""

    def __init__(self):
        self.counts = Counter()

    def publish(self, messages):
        self.counts["fixes"] += sum(type(message) is Fix for message in messages)
        self.counts["moving"] += sum(type(message) is Fix and bool(message.moving) for message in messages)
        self.counts["events"] += sum(type(message) is ZoneEvent for message in messages)

    def close(self):
        pass


def read_written_bytes():
    """Return the bytes that the calling thread has passed to write system calls."""
    return int(Path("/proc/thread-self/io").read_text().split("wchar:")[1].split()[0])


def instrument_method(owner, name, totals, counts_bytes=False):
    """Add each call's thread CPU time, and optionally its written bytes, to `totals`."""
    method = getattr(owner, name)

    @wraps(method)
    def measure_call(*arguments):
        initial_bytes, initial_cpu_s = read_written_bytes() if counts_bytes else 0, time.thread_time()
        result = method(*arguments)
        totals[f"{name} cpu"] += time.thread_time() - initial_cpu_s
        totals[f"{name} bytes"] += read_written_bytes() - initial_bytes if counts_bytes else 0
        return result

    setattr(owner, name, measure_call)


def run_daemon(site_path, sinks, duration_s):
    """Feed the daemon `duration_s` of simulated readings, and print its storage costs."""
    totals, clock, counter = Counter(), SteppedClock(), MessageCounter()
    instrument_method(Persistence, "record_tick", totals)
    instrument_method(Persistence, "poll", totals)
    instrument_method(StateStore, "_commit_changes", totals, counts_bytes=True)
    with closing(Daemon(lambda: load_site(site_path), outputs=[counter], clock=clock)) as daemon:
        daemon.start()
        time.sleep(1)
        initial_cpu_s, simulator_cpu_s = time.process_time(), 0.0
        for step in range(round(duration_s / sinks.network.period)):
            simulator_start = time.thread_time()
            data = b"".join(chunk.data for chunk in sinks.step())
            simulator_cpu_s += time.thread_time() - simulator_start
            clock.elapsed_s = step * sinks.network.period + 0.01
            daemon.sinks.receive_queue.put(0, data)
            daemon.step()
            time.sleep(0.003)  # for the writer thread and the broker
            while daemon.refit_worker.is_running:
                time.sleep(0.05)
        daemon_cpu_s = time.process_time() - initial_cpu_s - simulator_cpu_s
    store_cpu_s = sum(value for name, value in totals.items() if name.endswith("cpu"))
    counts, store_share = counter.counts, store_cpu_s / (daemon_cpu_s - store_cpu_s)
    print(f"{counts['moving'] / counts['fixes']:.0%} of the fixes are moving")
    print(f"{counts['events'] / duration_s:.1f} zone events a second")
    print(f"storing: {1e3 * store_cpu_s / duration_s:.2f} ms a second, which adds {store_share:.1%}")
    written_mb = totals["_commit_changes bytes"] / duration_s * DAY_S / 1e6
    print(f"written to the database and its WAL: {written_mb:.0f} MB a day")


def fill_days(path, complete_count):
    """Repeat the complete periods but the first into the past, until they cover DAY_COUNT days."""
    with closing(open_database(path)) as connection, run_transaction(connection):
        periods = [period for (period,) in connection.execute("SELECT DISTINCT period FROM history_segments")]
        first_period = max(periods) + 1 - DAY_COUNT * DAY_S // PERIOD_S
        for target, source in zip(range(first_period, min(periods)), cycle(sorted(periods)[1:complete_count])):
            connection.execute(
                "INSERT INTO history_segments (period, tag, data) "
                "SELECT ?, tag, data FROM history_segments WHERE period = ?",
                (target, source),
            )


def measure_queries(site_path):
    """Print the CPU time of point and interval queries at random times."""
    history = History(load_site(site_path))
    start, end = history.get_time_range()
    print(f"{(end - start) / DAY_S:.1f} days take {history.path.stat().st_size / 1e6:.0f} MB")
    times = [end, *np.random.default_rng(0).uniform(start + DAY_S, end - DAY_S, QUERY_COUNT).tolist()]
    tag_id = history.find_fixes_at(end)[0].id
    assert all(len(history.find_fixes_at(t + 1)) == 100 for t in times[:3])
    durations_ms = [1e3 * measure_cpu_time(lambda t=t: history.find_fixes_at(t), 1) for t in times]
    print(f"--at, all tags: median {statistics.median(durations_ms):.0f} ms, at most {max(durations_ms):.0f} ms")
    day = times[1], times[1] + DAY_S
    track_s = measure_cpu_time(lambda: list(history.iter_fixes(*day, [tag_id])), 1)
    visits_s = measure_cpu_time(lambda: history.list_visits(*day), 1)
    print(f"one tag's fixes of a day: {track_s:.2f} s; all tags' visits of a day: {visits_s:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=24, help="at least 21")
    parser.add_argument("--walking", type=float, default=0.3, help="the tags that walk, with pauses")
    arguments = parser.parse_args()
    configure_logging()
    network = Network(Scenario(60, 40, anchors=50, tags=100, walking=arguments.walking, beacons=2))
    with tempfile.TemporaryDirectory() as os.environ["STATE_DIRECTORY"]:
        directory = Path(os.environ["STATE_DIRECTORY"])
        with (
            closing(Mosquitto(directory).start()) as broker,
            closing(PseudoTerminal(directory / "sink").connect()) as terminal,
        ):
            settings = (
                f'[[sinks]]\nurl = "{terminal.path}"\n[mqtt]\nurl = "{broker.url}"\n[web]\nlisten = "127.0.0.1:0"\n'
            )
            site_path = write_site(network, directory, "history", settings)
            run_daemon(site_path, Sinks(network), 60 * arguments.minutes)
        fill_days(History(load_site(site_path)).path, int(60 * arguments.minutes // PERIOD_S))
        measure_queries(site_path)


if __name__ == "__main__":
    main()
