from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motefix.events import TickCheckpoint
from motefix.readings import Readings
from support import ideal_site
from support.engine_runs import build_config, build_rounds, replay_events


@pytest.mark.parametrize(
    ("interval", "t", "tick_time"), [(1, 5.0, 5), (1, 5.001, 6), (0.1, 1.7e9 + 0.3, 1.7e9 + 0.3), (2, -3, -2)]
)
def test_tick_takes_the_readings_up_to_and_including_its_time(tmp_path, interval, t, tick_time):
    fixes = replay_events(build_config(tmp_path, f"[locate]\ninterval = {interval}"), build_rounds([t]), "fix")
    assert [fix["t"] for fix in fixes] == [pytest.approx(tick_time, abs=1e-5)]


@settings(max_examples=10)
@given(split_indices=st.lists(st.integers(0, 2000), max_size=6))
def test_messages_are_independent_of_batch_boundaries(tmp_path, split_indices):
    config = build_config(tmp_path, ideal_site.ROOMS)
    readings = Readings.concatenate([*build_rounds([t], {7_000: (t / 2, 3), 101: (3, 2)}) for t in np.arange(0.5, 24)])
    batches = [readings[start:end] for start, end in pairwise([0, *sorted(split_indices), len(readings)])]
    expected = replay_events(config, [readings])
    assert sum(message["type"] == "fix" for message in expected) == 2 * 24
    assert replay_events(config, batches) == expected


def test_clock_step_loses_no_tag(tmp_path):
    step_s = 3e8
    events = [*build_rounds([1, 2]), TickCheckpoint(2, step_s, 9), *build_rounds([step_s + 3])]
    messages = replay_events(build_config(tmp_path), events)
    assert [m["t"] for m in messages if m["type"] == "fix"] == [1, 2, step_s + 3]
    assert [m["state"] for m in messages if m["type"] == "tag"] == ["located"]


def test_gap_of_years_is_skipped_under_adaptive_sensing(tmp_path):
    fixes = replay_events(build_config(tmp_path, "[emitters]\nadaptive = true"), build_rounds([5, 1.7e9]), "fix")
    assert [fix["t"] for fix in fixes] == [5, 1.7e9]
