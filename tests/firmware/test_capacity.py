"""The firmware's current logic under load, in a simulated building, through the decoder and the engine."""

from dataclasses import replace

import numpy as np
import pytest

from motefix.simulator.scenario import Scenario
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.packets import DEFAULT_PAYLOAD_SIZE
from support.firmware_network import BASE_STATION, compile_simulator
from support.firmware_site import MIN_ANCHORS_TO_LOCATE, simulate_site

FIRST_TAG = 101


@pytest.fixture(scope="module")
def optimized_simulator(tmp_path_factory):
    return compile_simulator(tmp_path_factory.mktemp("c"), ["-O2"])


@pytest.fixture(scope="module")
def full_site(optimized_simulator):
    return simulate_site(optimized_simulator, Scenario(anchors=30, tags=150, walking=1, seed=3), 25, 10)


def test_one_sink_carries_150_tags_into_the_engine(full_site, tmp_path):
    readings, _ = full_site.decode_readings()
    assert (full_site.count_anchors(readings) >= MIN_ANCHORS_TO_LOCATE).mean() >= 0.9
    errors_m = full_site.compute_errors(readings, tmp_path)
    assert len(errors_m) >= 0.98 * 150 * 10
    assert errors_m.mean() < 2  # the centre of the building has a mean error of 9 m
    assert errors_m.mean() < 0.93 * full_site.compute_errors(replace(readings, threshold_dbm=None), tmp_path).mean()


def test_threshold_censors_tags_and_not_anchors(full_site):
    reports = full_site.firmware.get_messages(full_site.sink, CompactReport, full_site.start_s)
    margins_db = {True: [], False: []}
    for report in reports:
        for link in report.links:
            margins_db[link.sender >= FIRST_TAG].append(link.rssi_dbm - report.threshold_dbm)
    assert np.isfinite([report.threshold_dbm for report in reports]).all()
    assert min(margins_db[True]) == 0
    assert min(margins_db[False]) < -10


def test_stock_base_station_carries_a_small_site_on_one_channel(optimized_simulator):
    scenario = Scenario(anchors=12, tags=20, walking=1, seed=3)
    run = simulate_site(optimized_simulator, scenario, 15, 10, sink_role=BASE_STATION)
    readings, _ = run.decode_readings()
    assert (run.count_anchors(readings) >= MIN_ANCHORS_TO_LOCATE).mean() >= 0.9
    assert set(readings.channel) == {26}
    reports = run.firmware.get_messages(run.sink, CompactReport)
    assert max(len(report.encode()) for report in reports) == DEFAULT_PAYLOAD_SIZE
