"""The daemon's CPU time per fix with five open pages, against none (simulated).

Periods with and without clients alternate in one run. Four clients have each selected a different tag, and request
its surface at every tick, as the page does. The fifth shows the expected-error map. Their share of the core is the
throughput lost; with few tags it is a larger fraction of a smaller total.
"""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from timing import Row, run_benchmarks

from daemon import ANCHOR_COUNT, SINK_COUNT, run_daemon
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.simulator.sinks import Sinks

WARM_UP_S = 8
PERIOD_S = 5
PERIOD_COUNT = 6


def run_client(port, trigger_event, request_path, stop_event, statuses):
    """Read the event stream until `stop_event`, requesting `request_path` after each `trigger_event`."""
    stream, api = (http.client.HTTPConnection("127.0.0.1", port) for _ in range(2))
    with closing(stream), closing(api):
        stream.request("GET", "/events")
        for line in stream.getresponse():
            if stop_event.is_set():
                return
            if line == b"event: %s\n" % trigger_event:
                api.request("GET", request_path)
                response = api.getresponse()
                response.read()
                statuses.append(response.status)


def measure_client_overhead(tag_count, rng):
    scenario = Scenario(60, 40, anchors=ANCHOR_COUNT, tags=tag_count, walking=1, beacons=2, seed=rng.integers(10**6))
    network = Network(scenario)
    sinks = Sinks(network, SINK_COUNT)
    requests = [(b"tags", f"/api/tag?id={tag_id}") for tag_id in network.ids[-4:]]
    requests.append((b"anchors", "/api/expected-error?floor=0"))
    periods = [[sinks.step() for _ in range(2 * seconds)] for seconds in [WARM_UP_S, *[PERIOD_S] * PERIOD_COUNT]]
    cpu_s, fix_counts, statuses = [0.0, 0.0], [0, 0], []
    with run_daemon(network) as (daemon, terminals, subscriber), ThreadPoolExecutor(len(requests)) as pool:
        port = next(each.laddr.port for each in daemon.net_connections() if each.status == "LISTEN")
        step_time = time.monotonic()
        for period_index, steps in enumerate(periods):
            has_clients, stop_event = period_index % 2 == 0, threading.Event()
            clients = [pool.submit(run_client, port, *each, stop_event, statuses) for each in requests if has_clients]
            start_cpu_s, start_fix_count = sum(daemon.cpu_times()[:2]), len(subscriber.get_payloads("position"))
            for chunks in steps:
                for chunk in chunks:
                    time.sleep(max(step_time + chunk.sink_index / SINK_COUNT * network.period - time.monotonic(), 0))
                    terminals[chunk.sink_index].write(chunk.data)
                step_time += network.period
            stop_event.set()
            if period_index > 0:
                cpu_s[has_clients] += sum(daemon.cpu_times()[:2]) - start_cpu_s
                fix_counts[has_clients] += len(subscriber.get_payloads("position")) - start_fix_count
        for client in clients:
            client.result()
    baseline_s, loaded_s = (seconds / count for seconds, count in zip(cpu_s, fix_counts, strict=True))
    core_share = (loaded_s - baseline_s) * fix_counts[True] / (PERIOD_S * PERIOD_COUNT / 2)
    note = f"{loaded_s / baseline_s - 1:+.1%} a fix, {core_share:.1%} of the core, {statuses.count(200)} API responses"
    return Row(f"daemon, {tag_count} tags, five viewers: CPU time a fix", loaded_s, "no viewer", baseline_s, note)


def generate_rows(rng):
    for tag_count in (100, 1000):
        yield measure_client_overhead(tag_count, rng)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
