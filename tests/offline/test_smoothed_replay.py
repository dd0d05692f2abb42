import tracemalloc
from dataclasses import replace

import numpy as np

from motefix.engine.calibration_manager import RefitJob
from motefix.events import DaemonStarted, TickCheckpoint
from motefix.offline.batch import aggregate_readings
from motefix.offline.smoothing import SmoothedReplay
from support import ideal_site
from support.engine_runs import ONE_TAG, TAG_POSITION, build_config, build_rounds, replay_events, select_messages


def smooth_events(config, events, message_type=None):
    return select_messages(SmoothedReplay(config).run(iter(events)), message_type)


def test_ticks_and_tag_states_are_those_of_the_causal_replay(tmp_path):
    config, step_s = build_config(tmp_path, ideal_site.ROOMS, solver="radiomap"), 3e8
    other_position = {101: (10, 6), 102: (1, 1)}
    events = [
        *build_rounds([1, 2, 3]),
        *build_rounds([100, 101], other_position),  # after tag 101 was lost
        TickCheckpoint(101, step_s, 1),
        *build_rounds([step_s + 102, step_s + 103], other_position),
    ]
    smoothed, causal = smooth_events(config, events), replay_events(config, events)

    def summarize(messages):
        return [(m["type"], m["id"], m["t"], m.get("state")) for m in messages if m["type"] in ("fix", "tag")]

    assert summarize(smoothed) == summarize(causal)
    for fix in (message for message in smoothed if message["type"] == "fix"):
        position = (ONE_TAG if fix["t"] <= 3 else other_position)[int(fix["id"])]
        assert fix["calibration"] == "site"  # from the first tick, unlike in the causal replay
        assert ideal_site.compute_position_error(fix, position) < min(1.2, fix["radius95"])
    zone_events = [(m["t"], m["zone"], m["event"]) for m in smoothed if m["type"] == "zone" and m["id"] == "101"]
    assert zone_events == [(1, "west", "enter"), (63, "west", "exit"), (100, "east", "enter")]


def test_links_that_only_the_recorded_calibration_has_are_used(tmp_path):
    config = build_config(tmp_path)
    state = RefitJob(config, aggregate_readings(config, build_rounds([1])).reference_links).run()
    tag_links = [link for link in ideal_site.generate_links(ONE_TAG) if link[0] == 101]
    (fix,) = smooth_events(config, [DaemonStarted(0, state, False), ideal_site.build_readings(1, tag_links)], "fix")
    assert (fix["calibration"], fix["x"], fix["y"]) == ("site", *TAG_POSITION)


def test_peak_memory_does_not_grow_with_the_duration(tmp_path, monkeypatch):
    monkeypatch.setattr("motefix.storage.spool.MAX_BYTES_IN_MEMORY", 10_000)  # so that both durations exceed it
    config = build_config(tmp_path, "[locate]\ninterval = 20", solver="centroid")
    calibration = RefitJob(config, aggregate_readings(config, build_rounds([1])).reference_links).run().calibration
    links = [link for link in ideal_site.generate_links(dict.fromkeys(range(100, 200), (3, 2))) if link[0] >= 100]
    readings = ideal_site.build_readings(0, links)

    def measure_peak_bytes(tick_count):
        events = (replace(readings, t=readings.t + t) for t in 20 * np.arange(tick_count))
        tracemalloc.start()
        try:
            fix_count = sum(len(tick.messages) for tick in SmoothedReplay(config, calibration).run(events))
            assert fix_count >= 100 * tick_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(60) < 1.3 * measure_peak_bytes(20)
