import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motefix.emitters.detector import MAX_CHANNELS, EmitterDetector
from motefix.readings import NO_SENDER
from motefix_calibration.link_statistics import LinkStatistics
from support.emitter_site import (
    ALL_ANCHORS,
    ANCHOR_COUNT,
    EAST,
    NO_ANCHORS,
    WEST,
    SimulatedChannel,
    assert_located,
    create_config,
    get_solver_config,
)


def test_no_message_is_sent_without_samples():
    channel = SimulatedChannel()
    assert channel.run_tick().anchors == ANCHOR_COUNT
    assert channel.run_tick(NO_ANCHORS) is None
    assert not channel.detector.is_active


def test_emitters_ten_decibels_apart_are_located_from_one_snapshot():
    channel = SimulatedChannel()
    channel.add_emitter(WEST, 0)
    channel.add_emitter(EAST, -10)
    message = channel.run_tick()
    assert_located(message, WEST, EAST)
    assert [emitter.power_db for emitter in message.emitters] == pytest.approx([0, -10], abs=3)


@pytest.mark.parametrize("power_db", [-20, 20])
def test_power_far_from_that_of_the_sites_radios_is_estimated(power_db):
    channel = SimulatedChannel()
    channel.run_ticks(5)
    channel.add_emitter(WEST, power_db)
    message = channel.run_tick()
    assert_located(message, WEST)
    assert message.emitters[0].power_db == pytest.approx(power_db, abs=3)


def test_no_emitter_is_reported_where_a_strong_one_would_mask_it():
    for seed in range(6):
        channel = SimulatedChannel(seed=seed)
        channel.add_emitter(WEST, 20)
        assert channel.run_tick().count == 1


def test_samples_of_several_ticks_are_combined_until_they_expire():
    channel = SimulatedChannel()
    channel.add_emitter(WEST)
    *_, last_message = (channel.run_tick(ALL_ANCHORS[offset::5]) for offset in range(5))
    assert last_message.anchors == ANCHOR_COUNT
    assert_located(last_message, WEST)
    assert channel.run_tick(ALL_ANCHORS[:7], elapsed_s=11).anchors == 7


def test_a_change_is_detected_in_one_tick():
    channel = SimulatedChannel()
    channel.add_emitter(WEST)
    channel.run_tick()
    channel.remove_emitters()
    channel.add_emitter(EAST)
    assert_located(channel.run_tick(), EAST)


def test_channels_are_estimated_independently():
    channel = SimulatedChannel()
    channel.add_emitter(WEST)
    channel.run_tick(channel=11)
    channel.remove_emitters()
    assert [emitter.channel for emitter in channel.run_tick(channel=12).emitters] == [11]


def test_channel_count_is_bounded():
    channel = SimulatedChannel()
    for number in range(MAX_CHANNELS + 1):
        channel.run_tick(ALL_ANCHORS[:1], number)
    assert channel.detector.dropped.total() == 1


@pytest.mark.filterwarnings("error")
@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from(ALL_ANCHORS), st.floats(-130, 20)), min_size=1, max_size=40))
def test_any_samples_give_finite_estimates_inside_the_bounds(rows):
    rx, rssi_dbm = map(np.array, zip(*rows, strict=True))
    samples = LinkStatistics.from_readings(np.full(len(rx), NO_SENDER), rx, rssi_dbm)
    message, *_ = EmitterDetector(create_config()).process_samples(None, samples, get_solver_config()).messages
    for emitter in message.emitters:
        assert 0 <= emitter.x <= 30
        assert 0 <= emitter.y <= 20
        assert 0 < emitter.radius95 < 99
        assert abs(emitter.power_db) < 99


def test_five_well_separated_emitters_are_located():
    channel, true_positions = SimulatedChannel(), [(2.1, 3.2), (4.4, 17.1), (14.2, 9.0), (26.3, 1.9), (28.0, 16.6)]
    channel.run_ticks(3)
    for xy in true_positions:
        channel.add_emitter(xy)
    assert_located(channel.run_tick(), *true_positions, max_error_m=2.5)
