"""Runs the whole daemon through a simulated day on an accelerated clock, and measures the growth of its memory.

There are 50 anchors and 100 tags, whose ids change over time. The simulator runs in another process, so that it is not
measured, and its bytes go directly into the daemon's receive queue. Recorder, refits, web page and mosquitto are real.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import timing  # noqa: F401
lazy import psutil

lazy from motefix.daemon.service import Daemon
lazy from motefix.logs import configure_logging
lazy from motefix.simulator.export import write_site
lazy from motefix.simulator.network import Network
lazy from motefix.simulator.scenario import Scenario
lazy from motefix.simulator.sinks import Sinks
lazy from motefix.site.loader import load_site
lazy from support.clock import OffsetClock
lazy from support.harness import Mosquitto, PseudoTerminal

HOUR_S = 3600
TAG_COUNT = 100
BURST_INTERVAL_S = 15
"""The motes report for one second in each interval, which shortens the run."""
BURSTS_PER_NEW_ID = 4
MEMORY_SAMPLE_INTERVAL_S = 61


def run_simulator(pipe, directory, settings):
    """Send the site file's path, and then the bytes of one burst after another."""
    network = Network(Scenario(50, 30, anchors=50, tags=TAG_COUNT, beacons=1))
    sinks = Sinks(network)
    pipe.send(write_site(network, directory, "soak", settings))
    for new_id_count in count():
        network.addresses[network.tag_indices[new_id_count % TAG_COUNT]] = 1000 + new_id_count
        for _ in range(BURSTS_PER_NEW_ID):
            pipe.send(b"".join(chunk.data for chunk in sinks.step()))


def run_soak_test(hour_count, directory, broker, terminal):
    settings = (
        f'[[sinks]]\nurl = "{terminal.path}"\n[mqtt]\nurl = "{broker.url}"\n'
        '[web]\nlisten = "127.0.0.1:0"\n[recording]\nmax_mb = 20\n'
    )
    context = multiprocessing.get_context("spawn")
    pipe, simulator_pipe = context.Pipe()
    simulator = context.Process(target=run_simulator, args=(simulator_pipe, directory, settings), daemon=True)
    simulator.start()
    site_path, clock = pipe.recv(), OffsetClock()
    with closing(Daemon(lambda: load_site(site_path), clock=clock)) as daemon:
        daemon.start()
        time.sleep(1)
        started_at, samples_mb, hourly_mb = clock.monotonic(), [], []
        for second in range(hour_count * HOUR_S + 1):
            if second % BURST_INTERVAL_S == 0:
                daemon.sinks.receive_queue.put(0, pipe.recv())
            clock.advance(max(started_at + second - clock.monotonic(), 0))
            daemon.step()
            while daemon.refit_worker.is_running:
                time.sleep(0.01)
            if second % MEMORY_SAMPLE_INTERVAL_S == 0:
                samples_mb.append(psutil.Process().memory_info().rss / 1e6)
            if second and second % HOUR_S == 0:
                hourly_mb.append(statistics.median(samples_mb[-HOUR_S // MEMORY_SAMPLE_INTERVAL_S :]))
                health = daemon.build_health()
                counts = f"{health.sinks[0].counters['readings']} readings, {health.fixes} fixes"
                print(f"hour {len(hourly_mb):2}: {hourly_mb[-1]:.1f} MB, {counts}", flush=True)
    simulator.terminate()
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    growth = max(hourly_mb) / hourly_mb[0] - 1
    print(f"peak {peak_mb:.0f} MB; the largest hourly median is {growth:.1%} above the first")
    print(f"{health.refits} refits; dropped: {health.dropped or 'nothing'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24)
    configure_logging()
    with tempfile.TemporaryDirectory() as os.environ["STATE_DIRECTORY"]:
        directory = Path(os.environ["STATE_DIRECTORY"])
        with (
            closing(Mosquitto(directory).start()) as broker,
            closing(PseudoTerminal(directory / "sink").connect()) as terminal,
        ):
            run_soak_test(parser.parse_args().hours, directory, broker, terminal)
