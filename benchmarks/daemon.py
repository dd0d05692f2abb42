"""The daemon on one core, between pseudo-terminals and mosquitto: throughput, latency and idle load (simulated)."""

import json
import os
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
from timing import Row, run_benchmarks

from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.simulator.sinks import Sinks
from support.harness import MOTEFIX_COMMAND, Mosquitto, Process, PseudoTerminal, Subscriber, wait_until

ANCHOR_COUNT, SINK_COUNT = 50, 25


@contextmanager
def run_daemon(network):
    """Yield the daemon's process, its sinks and a subscriber. The last core is reserved for the daemon and refits."""
    *other_cores, daemon_core = cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, other_cores or cores)

        def register_cleanup(resource):
            return stack.enter_context(closing(resource))

        broker = register_cleanup(Mosquitto(directory)).start()
        sink_count = SINK_COUNT if len(network.tag_indices) else 1
        terminals = [
            register_cleanup(PseudoTerminal(directory / f"sink{index}")).connect() for index in range(sink_count)
        ]
        settings = "".join(f'[[sinks]]\nurl = "{terminal.path}"\n' for terminal in terminals)
        settings += f'[mqtt]\nurl = "{broker.url}"\n[web]\nlisten = "127.0.0.1:0"\n'
        site_path = write_site(network, directory, "bench", settings)
        subscriber = register_cleanup(Subscriber(broker.port))
        command, env = ["taskset", "-c", str(daemon_core), *MOTEFIX_COMMAND], {"STATE_DIRECTORY": str(directory)}
        daemon = register_cleanup(Process(directory, "run", "--site", site_path, command=command, env=env))
        wait_until(lambda: subscriber.get_latest("health"))
        yield psutil.Process(daemon.process.pid), terminals, subscriber


def get_cpu_seconds(process):
    """Return the user and system time of the process and its terminated children."""
    return sum(process.cpu_times()[:4])


def measure_load(tag_count, duration_s, rng):
    scenario = Scenario(60, 40, anchors=ANCHOR_COUNT, tags=tag_count, walking=1, beacons=2, seed=rng.integers(10**6))
    network = Network(scenario)
    sinks = Sinks(network, SINK_COUNT)
    steps = [sinks.step() for _ in range(round(duration_s / network.period))]
    with run_daemon(network) as (daemon, terminals, subscriber):
        started_at, initial_cpu_s = time.monotonic(), get_cpu_seconds(daemon)
        for step_index, chunks in enumerate(steps):
            for chunk in chunks:  # staggered, as real sinks are
                due_at = started_at + (step_index + chunk.sink_index / SINK_COUNT) * network.period
                time.sleep(max(due_at - time.monotonic(), 0))
                terminals[chunk.sink_index].write(chunk.data)
        utilization, memory_mb = (get_cpu_seconds(daemon) - initial_cpu_s) / duration_s, daemon.memory_info().rss / 1e6
        health_count = len(subscriber.get_payloads("health"))
        wait_until(lambda: len(subscriber.get_payloads("health")) > health_count)
    health = subscriber.get_latest("health")
    fixes = [message for message in subscriber.received if message.topic.endswith("position")]
    latency_s = np.quantile([fix.receive_time - json.loads(fix.payload)["t"] for fix in fixes], 0.99)
    reading_count = sum(sink["counters"]["readings"] for sink in health["sinks"])
    note = (
        f"{len(fixes) / duration_s:.0f} fixes and {reading_count / duration_s:.0f} readings a second, "
        f"{utilization:.0%} of the core, {memory_mb:.0f} MB, {health['refits']} refits, "
        f"dropped: {health['dropped'] or 'nothing'}"
    )
    return Row(f"daemon, {tag_count} tags: tick to subscriber, 99th percentile", latency_s, note=note)


def measure_idle(duration_s=20):
    with run_daemon(Network(Scenario(60, 40, anchors=ANCHOR_COUNT, tags=0))) as (daemon, *_):
        time.sleep(2)
        initial_cpu_s = get_cpu_seconds(daemon)
        time.sleep(duration_s)
        utilization = (get_cpu_seconds(daemon) - initial_cpu_s) / duration_s
    return Row("daemon, idle: CPU time a second", utilization, note=f"{utilization:.2%} of the core")


def generate_rows(rng):
    yield measure_idle()
    for tag_count, duration_s in ((10, 20), (100, 40), (1000, 30)):
        yield measure_load(tag_count, duration_s, rng)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
