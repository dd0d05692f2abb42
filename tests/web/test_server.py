import asyncio
import gc
import socket
import threading
import weakref
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from motefix.messages import Emitter, Emitters, TagStatus
from motefix.web import event_stream, server, snapshot_store, worker
from support import ideal_site
from support.harness import TIMEOUT_S, find_free_port, wait_until


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    monkeypatch.setattr(server, "BIND_RETRY_S", 0.05)
    monkeypatch.setattr(event_stream, "MIN_PUSH_INTERVAL_S", 0.001)


def open_connection(harness):
    return socket.create_connection(("127.0.0.1", urlsplit(harness.service.url).port), TIMEOUT_S)


def test_new_client_receives_the_current_state_then_changes(start_web):
    harness = start_web(
        extra_toml='[[tags]]\nid = 101\nname = "cart"\n[[tags]]\nid = 7', truth=lambda: {"101": (3, 2, 0)}
    )
    harness.run_tick({101: (3, 2), 102: (9, 6)})
    harness.run_tick({101: (3, 2)}, elapsed_s=10)
    read_event = harness.subscribe()
    assert len(read_event("anchors")) == len(ideal_site.ANCHORS)
    tags = read_event("tags")
    assert [(row.get("name"), row["state"], row["reason"]) for row in tags["rows"]] == [
        ("cart", "located", ""),
        (None, "unheard", "not heard yet"),
        (None, "stale", "not heard for 5 s"),
    ]
    assert [fix["id"] for fix in tags["fixes"]] == ["101", "102"]
    assert ideal_site.compute_position_error(tags["fixes"][1], (9, 6)) < 1.5

    harness.run_tick({101: (3, 2)}, elapsed_s=100)
    tags = read_event("tags")
    assert (tags["rows"][2]["state"], len(tags["fixes"]), tags["truth"]) == ("lost", 1, {"101": [3, 2, 0]})


def test_lost_tags_are_bounded_and_emitters_expire(start_web, monkeypatch):
    harness = start_web()
    harness.publish(*(TagStatus(str(number), 0, "lost", "gone") for number in range(1000, 2000)))
    harness.publish(Emitters(0, 1, [Emitter(1, 2, 3, 0, 0, 26, "1", 1.0)], 8))
    read_event = harness.subscribe()
    assert [row["id"] for row in read_event("tags")["rows"]] == [
        str(n) for n in range(2000 - snapshot_store.MAX_LOST_TAGS, 2000)
    ]
    assert len(read_event("emitters")) == 1
    monkeypatch.setattr(snapshot_store, "EMITTER_EXPIRY_S", 0)
    harness.publish()
    assert read_event("emitters") == []


def test_bind_is_retried_while_the_port_is_in_use(start_web):
    with socket.create_server(("127.0.0.1", 0)) as other:
        harness = start_web(web_toml=f'listen = "localhost:{other.getsockname()[1]}"')
        harness.run_tick({101: (3, 2)})
        assert "already in use" in harness.service.problem
    wait_until(lambda: not harness.service.problem)
    assert len(harness.subscribe()("tags")["fixes"]) == 1


def test_close_releases_the_port_and_threads_with_clients_connected(start_web):
    threads, web = set(threading.enumerate()), f'listen = "127.0.0.1:{find_free_port()}"'
    for _ in range(2):
        harness = start_web(web_toml=web)
        assert harness.service.problem is None
        harness.run_tick({101: (3, 2)})
        read_event = harness.subscribe()
        assert harness.request("/api/anchor?id=1&floor=0").status == 200
        harness.close()
        wait_until(lambda: set(threading.enumerate()) <= threads)
        with pytest.raises((ConnectionError, AssertionError)):
            read_event("never")


def test_close_releases_the_snapshot(start_web):
    harness = start_web()
    harness.run_tick({101: (3, 2)})
    assert harness.request("/api/expected-error?floor=0").status == 200
    engine, calibration = weakref.ref(harness.engine), weakref.ref(harness.engine.solver.calibration)
    harness.close()
    del harness.engine
    gc.collect()
    assert (engine(), calibration()) == (None, None)


def test_blocked_client_delays_no_other_and_skips_versions(start_web):
    harness, update_count = start_web(), 60
    blocked_client, fast_client = harness.subscribe(), harness.subscribe()
    for number in range(update_count):
        harness.publish(TagStatus("101", 0, "stale", str(number).ljust(200_000)))
        while [int(row["reason"]) for row in fast_client("tags")["rows"]] != [number]:
            pass
    seen = []
    while update_count - 1 not in seen:
        seen += [int(row["reason"]) for row in blocked_client("tags")["rows"]]
    assert len(seen) < update_count / 2


def test_clients_and_connections_are_bounded(start_web, register_cleanup, monkeypatch):
    monkeypatch.setattr(event_stream, "MAX_CLIENTS", 2)
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 10)
    harness = start_web()
    clients = [register_cleanup(harness.request("/events")) for _ in range(3)]
    assert [client.status for client in clients] == [200, 200, 503]
    clients[0].close()
    wait_until(lambda: harness.request("/events").status == 200)

    idle = [register_cleanup(open_connection(harness))]
    for _ in range(15):
        assert harness.request("/").status == 200
        idle.append(register_cleanup(open_connection(harness)))
    assert idle[0].recv(1) == b""


def test_worker_is_throttled_to_its_cpu_share(monkeypatch):
    now, cpu_time, waits = [1000.0], [0.0], []

    async def sleep(seconds):
        waits.append(max(seconds, 0))
        now[0] += waits[-1]

    def consume_cpu():
        cpu_time[0] += 0.5

    async def submit_jobs(job_count):
        with closing(worker.ThrottledWorker()) as throttled:
            await asyncio.gather(*(throttled.run(consume_cpu) for _ in range(job_count)))

    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: cpu_time[0]))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(submit_jobs(100))
    assert waits[:3] == [0, 0, 0]
    assert cpu_time[0] / sum(waits) == pytest.approx(worker.MAX_CPU_SHARE, rel=0.05)


def test_ids_are_resolved_as_the_engine_resolves_them(start_web):
    tags_toml = '[[tags]]\nid = "A"\nname = "upper"\n[[tags]]\nid = "a"\nname = "lower"\n'
    harness = start_web(extra_toml=tags_toml)
    harness.run_tick({"A": (3, 2), "a": (9, 6)})
    rows = harness.subscribe()("tags")["rows"]
    assert [(row["id"], row["name"], row["state"]) for row in rows] == [
        ("A", "upper", "located"),
        ("a", "lower", "located"),
    ]
    assert [harness.get_json(f"/api/tag?id={tag_id}")["heard"][0][0] for tag_id in "Aa"] == ["7", "8"]
