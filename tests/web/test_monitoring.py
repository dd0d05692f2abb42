from math import inf

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from motefix.messages import Health, RadioHealth, SinkHealth
from motefix.web import snapshot_store

ID_NEEDING_ESCAPES = 'a "b"\\\n'
HEALTH = Health(
    t=1.0,
    version="1.2",
    uptime_s=60.0,
    ok=True,
    problems=[],
    broker_connected=None,
    sinks=[
        SinkHealth("/dev/one", None, True, 0.5, {"frames": 70, "crc_errors": 3}, []),
        SinkHealth("/dev/one", "attic", False, None, {"frames": 0, "crc_errors": 0}, ["unplugged"]),
    ],
    anchors={"1": 2.5, ID_NEEDING_ESCAPES: None},
    motes={},
    tags=4,
    fixes=99,
    refits=1,
    median_latency_s=0.01,
    worst_latency_s=0.04,
    dropped={"fixes shed under load": 6},
    radio=RadioHealth(0.95, "censoring", channel_load=0.7),
)


def fetch_samples(harness):
    families = text_string_to_metric_families(harness.request("/metrics").read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_healthz_reflects_the_health_report_and_stalls(start_web, monkeypatch):
    harness = start_web()
    assert harness.request("/healthz").status == 503
    harness.publish(HEALTH)
    assert (harness.request("/healthz").status, harness.get_json("/healthz")) == (200, {"ok": True, "problems": []})
    harness.publish(replace(HEALTH, ok=False, problems=["no broker"]))
    assert (harness.request("/healthz").status, harness.get_json("/healthz")["problems"]) == (503, ["no broker"])

    harness.publish(HEALTH)
    monkeypatch.setattr(snapshot_store, "STALL_TIMEOUT_S", 0)
    assert harness.request("/healthz").status == 503
    assert "main loop" in harness.get_json("/healthz")["problems"][0]
    assert harness.subscribe()("beat")["stalled_s"] is not None
    assert fetch_samples(harness)["motefix_healthy",] == 0


def test_metrics_have_the_documented_names_and_labels(start_web):
    harness = start_web()
    harness.publish(HEALTH)
    samples = fetch_samples(harness)
    assert all(name.startswith("motefix_") for name, *_ in samples)
    assert ("motefix_broker_connected",) not in samples
    expected = {
        ("motefix_healthy",): 1,
        ("motefix_radio_delivery_ratio",): 0.95,
        ("motefix_radio_channel_load_ratio",): 0.7,
        ("motefix_radio_congestion", "censoring"): 1,
        ("motefix_radio_congestion", "overloaded"): 0,
        ("motefix_fixes_total",): 99,
        ("motefix_sink_frames_total", "", "/dev/one"): 70,
        ("motefix_sink_crc_errors_total", "", "/dev/one"): 3,
        ("motefix_sink_last_heard_seconds", "", "/dev/one"): 0.5,
        ("motefix_sink_last_heard_seconds", "attic", "/dev/one"): inf,
        ("motefix_anchor_last_heard_seconds", "1"): 2.5,
        ("motefix_anchor_last_heard_seconds", ID_NEEDING_ESCAPES): inf,
        ("motefix_anchor_verdict", "1", "good"): 1,
        ("motefix_dropped_total", "fixes shed under load"): 6,
        ("motefix_fix_latency_seconds", "worst"): 0.04,
    }
    assert {key: samples.get(key) for key in expected} == expected
