import numpy as np
import pytest

from motefix.readings import NO_SENDER
from motefix.simulator.mobility import SPEED_RANGE_M_PER_S
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario


def compute_temporal_std(readings, tags):
    """Return the median, over the links of `tags`, of the standard deviation of a link's RSSI."""
    links = [readings.rssi_dbm[(readings.tx == tag) & (readings.rx == rx)] for tag in tags for rx in range(20)]
    return np.median([dbm.std() for dbm in links if len(dbm) > 10])


def test_seed_determines_the_readings():
    first, again, other = (Network(Scenario(seed=seed)).run(5) for seed in (1, 1, 2))
    assert np.array_equal(first.rssi_dbm, again.rssi_dbm)
    assert not np.array_equal(first.rssi_dbm[:100], other.rssi_dbm[:100])


def test_readings_have_the_statistics_of_a_cc2420():
    network = Network(Scenario(width=60, depth=30, tags=60, walking=0), start=1000)
    readings = network.run(4)
    assert 1000 < readings.t[0] <= readings.t[-1] < network.t == 1004
    assert (np.diff(readings.t) >= 0).all()
    assert (readings.rssi_dbm == readings.rssi_dbm.round()).all()
    assert -105 <= readings.rssi_dbm.min() < -92
    xy = np.vstack([network.get_anchor_truth().xyz, network.truth().xyz])
    distance_m = np.linalg.norm(xy[readings.tx] - xy[readings.rx], axis=1)
    line = np.polyfit(np.log10(distance_m), readings.rssi_dbm, 1)
    assert 2.5 < -line[0] / 10 < 4
    assert 4 < np.std(readings.rssi_dbm - np.polyval(line, np.log10(distance_m))) < 8
    assert 0.3 < np.sum(readings.tx >= 20) / (60 * 20 * 16) < 0.9


def test_links_fade_with_motion_and_across_channels():
    one = Network(Scenario(tags=6, walking=0.5)).run(12)
    hopping = Network(Scenario(tags=3, walking=0, channels=(11, 16, 21, 26))).run(12)
    assert compute_temporal_std(one, [23, 24, 25]) < 2
    assert compute_temporal_std(one, [20, 21, 22]) > 3.5
    assert compute_temporal_std(hopping, [20, 21, 22]) > 2.5


def test_walkers_stay_in_the_building_at_walking_speed():
    network = Network(Scenario(width=12, depth=6, floors=2, tags=20))
    path = np.array([network.mobility.get_positions(t) for t in range(600)])
    assert ((path > 0) & (path < (12, 6, 6))).all()
    speed = np.linalg.norm(np.diff(path, axis=0), axis=2)
    assert 1 < speed[:, :10].max() <= SPEED_RANGE_M_PER_S[1]
    assert not speed[:, 10:].any()
    assert np.ptp(path[..., 2], axis=0).max() == pytest.approx(3)


def test_tag_can_be_moved_and_a_radio_switched_off():
    network = Network(Scenario(floors=2))
    network.move(0, 3, 4, floor=1)
    assert network.truth().xyz[0] == pytest.approx([3, 4, 1])
    assert network.truth().floor[0] == 1
    network.move(0, 7, 4, floor=1, seconds=8)
    network.on[2] = False
    readings = network.run(4)
    assert network.truth().xyz[0] == pytest.approx([5, 4, 1], abs=1e-3)
    assert 2 not in {*readings.tx, *readings.rx}


@pytest.mark.parametrize("cooperative", [False, True])
def test_tags_receive_only_when_cooperative(cooperative):
    readings = Network(Scenario(cooperative=cooperative)).run(2)
    assert (readings.rx >= 20).any() == cooperative
    assert (readings.tx != readings.rx).all()


def test_emitters_raise_the_channel_energy_after_an_idle_period():
    network = Network(Scenario(emitters=1, energy=True, tags=0))
    idle, active = (batch[batch.tx == NO_SENDER] for batch in (network.run(10), network.run(2)))
    assert len(idle) == 200
    assert idle.rssi_dbm.max() < -90
    nearest_anchor = network.get_anchor_truth().xyz[active.rx[active.rssi_dbm.argmax()]]
    assert np.linalg.norm(nearest_anchor - network.get_emitter_truth().xyz[0]) < 8
    assert network.sample_energy(network.anchor_indices, channel=11).rssi_dbm.max() < -90
