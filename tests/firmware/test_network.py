"""The motes' logic, compiled for the host, on a radio that loses one frame in ten."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from math import dist, log10

import pytest

from motefix_protocol.compact_report import CompactReport
from motefix_protocol.control import SUPERFRAME_S, LoadReport, SyncBeacon
from motefix_protocol.fields import LinkEntry, ReportHeader, Role
from motefix_protocol.framing import ACK, encode_frame
from motefix_protocol.messages import (
    Beacon,
    Configure,
    EnergyReport,
    Hello,
    LinkReport,
    SampleEnergy,
    Status,
)
from motefix_protocol.settings import Settings
from support.firmware_network import ANCHORS, BASE_STATION, TAG, TAG_POSITION, parse_radio_frame

HOPPING = Settings(channels=(11, 15, 20, 26))
SINK, TAG_MOTE = 0, 7
BEACON_AIRTIME_S = 0.8e-3


def compute_expected_rssi(a, b):
    return -45 - 25 * log10(dist(a, b))


def count_tag_beacons(network, since, mote=SINK):
    """Return how many of the tag's beacons each anchor reported."""
    counts = Counter()
    for anchor, link in network.get_links(mote, since):
        counts[anchor] += link.beacon_count * (link.sender == TAG)
    return counts


def assert_tag_is_reported(network, seconds=10, mote=SINK, anchors=ANCHORS):
    since = network.now
    network.run(seconds)
    counts = count_tag_beacons(network, since, mote)
    assert all(counts[anchor] > 0.6 * 4 * seconds for anchor in anchors), counts


@pytest.mark.parametrize("power_dbm", [0, -3])
def test_links_are_normalized_to_power_and_distant_ones_are_relayed(network, power_dbm):
    network.add_site(Settings(power_dbm=power_dbm))
    network.run(15)
    positions = {**ANCHORS, TAG: TAG_POSITION}
    links = network.get_links(SINK)
    assert {anchor for anchor, _ in links} == set(ANCHORS)
    assert all(
        abs(link.rssi_dbm - compute_expected_rssi(positions[anchor], positions[link.sender])) <= 1.5
        for anchor, link in links
    )
    assert all(
        report.header.hop_count >= 2
        for report in network.get_messages(SINK, CompactReport)
        if report.header.origin == 7
    )


def test_hopping_visits_every_channel_while_the_tag_sleeps(network):
    network.add_site(Settings(channels=tuple(range(11, 27))))
    network.run(10)
    since, radio_s = network.now, network.execute("radio_time", TAG_MOTE)
    assert_tag_is_reported(network, 34)
    assert {link.channel for _, link in network.get_links(SINK, since) if link.sender == TAG} == set(range(11, 27))
    assert network.execute("radio_time", TAG_MOTE) - radio_s < 0.02 * 34
    assert {status.header.origin for status in network.get_messages(SINK, Status)} == {*ANCHORS, TAG}


@pytest.mark.parametrize("mote", [SINK, 4, TAG_MOTE])
def test_rebooted_mote_rejoins(network, mote):
    network.add_site(HOPPING)
    network.run(10.4)
    network.execute("on", mote, 0)
    network.run(5)
    assert_tag_is_reported(network)


@pytest.mark.parametrize("seed", [6, 7, 20])
def test_anchors_that_lose_their_sink_do_not_route_through_each_other(network, seed):
    network.execute("seed", seed)
    network.execute("loss", 0.25)
    settings = Settings(channels=tuple(range(11, 27)), anchor_ms=60_000)
    network.add_site(settings)
    network.run(8)
    network.execute("move", SINK, 5000, 0)
    network.execute("on", SINK, 1000)
    network.add_mote(8, Role.ANCHOR, 5000, 5, settings)
    network.run(2)
    network.execute("move", SINK, 0, 0)
    network.execute("move", 8, 0, 5)
    returned_at = network.now
    network.run(12)
    assert {anchor for anchor, _ in network.get_links(SINK, returned_at)} >= set(ANCHORS)
    network.run(11)  # the tag, which all anchors report, notices at its next sync that the clock has stepped
    assert {anchor for anchor, _ in network.get_links(SINK, returned_at + 8)} >= set(ANCHORS) - {7}


def test_clock_wraparound_is_harmless(network):
    for address, (x, y) in {**ANCHORS, TAG: TAG_POSITION}.items():
        role = {1: Role.SINK, TAG: Role.TAG}.get(address, Role.ANCHOR)
        network.add_mote(address, role, x, y, HOPPING, clock_s=2**17 - 12 - address % 7)
    network.run(10)
    assert_tag_is_reported(network, 15)


def test_sinks_with_different_clocks_synchronize(network):
    network.add_site(HOPPING)
    other = network.add_mote(50, Role.SINK, 5000, 0, HOPPING, clock_s=120)
    network.run(10)
    network.execute("move", other, 110, 10)
    network.run(45)
    since = network.now
    assert_tag_is_reported(network, anchors=[1, 2, 3, 4])
    assert count_tag_beacons(network, since, other)[7] > 20


def test_reports_are_rerouted_when_a_relay_fails(network):
    for address, x, y in [(1, 0, 0), (2, 55, 5), (3, 55, -5), (4, 110, 0)]:
        network.add_mote(address, Role.SINK if address == 1 else Role.ANCHOR, x, y, HOPPING)
    network.add_mote(TAG, Role.TAG, 100, 0, HOPPING)
    network.run(10)
    network.execute("trace", 1)
    network.run(2)
    relay = [
        p.destination
        for mote, _, _, frame in network.radio_frames
        if mote == 3 and (p := parse_radio_frame(frame)) and p.destination < 4
    ][-1]
    network.execute("off", relay - 1)
    network.run(8)
    assert_tag_is_reported(network, anchors=[4])


def test_hop_limit_is_enforced(network):
    for address in range(1, 10):
        network.add_mote(address, Role.SINK if address == 1 else Role.ANCHOR, 50 * address, 0)
    network.run(30)
    assert {anchor for anchor, _ in network.get_links(SINK)} == {1, 2, 3, 4, 5, 6, 7}


def test_listed_anchors_reply_to_an_energy_request(network):
    network.add_site(HOPPING)
    network.execute("emitter", 13, 30, 5, -5)
    network.run(10)
    network.write_message(SINK, SampleEnergy(77, (1, 4, 7), channel=13))
    network.run(1)
    replies = {report.header.origin: report for report in network.get_messages(SINK, EnergyReport)}
    assert set(replies) == {1, 4, 7}
    for anchor, report in replies.items():
        assert (report.request_id, report.channel) == (77, 13)
        emitter_dbm = compute_expected_rssi(ANCHORS[anchor], (30, 5)) - 5
        assert report.median_dbm == pytest.approx(10 * log10(10 ** (emitter_dbm / 10) + 10**-9.8), abs=0.5)
    assert encode_frame(bytes([ACK, 0x7E])) in [data for _, _, data in network.serial_output]


def test_own_packets_do_not_raise_the_median_energy(network):
    network.add_site()
    network.run(8)
    for request in range(10):
        network.write_message(SINK, SampleEnergy(request))
        network.run(0.5)
    replies = {(r.header.origin, r.request_id): r.median_dbm for r in network.get_messages(SINK, EnergyReport)}
    assert len(replies) > 0.9 * 10 * len(ANCHORS)
    assert set(replies.values()) == {-98}


def test_settings_reach_offline_motes_and_survive_a_reboot(network):
    network.add_site(HOPPING)
    network.run(8)
    network.execute("off", 2)
    new = Settings(epoch=1, channels=(12, 13), power_dbm=-1, anchor_ms=2000)
    network.write_message(SINK, Configure(new))
    network.run(5)
    network.execute("on", 2, 0)
    network.run(20)
    assert {s.header.origin for s in network.get_messages(SINK, Status) if s.settings == new} == {*ANCHORS, TAG}
    for mote in range(8):
        network.execute("on", mote, 0)
    network.write_message(SINK, Configure(replace(new, epoch=0, channels=(26,))))
    network.run(10)
    since = network.now
    assert_tag_is_reported(network, anchors=range(1, 7))
    assert {link.channel for _, link in network.get_links(SINK, since)} == {12, 13}


def test_mote_flashed_with_other_settings_adopts_the_networks(network):
    network.add_site(HOPPING)
    network.run(5)
    network.add_mote(8, Role.ANCHOR, 10, 10, Settings(channels=(17,)))
    network.run(8)
    assert_tag_is_reported(network, anchors=[*ANCHORS, 8])


def test_listening_tags_report_only_tags(network):
    settings = replace(HOPPING, tags_listen=True)
    network.add_site(settings)
    network.add_mote(101, Role.TAG, 15, 7, settings)
    network.run(10)
    assert {(rx, link.sender) for rx, link in network.get_links(SINK) if rx >= TAG} == {(100, 101), (101, 100)}


@pytest.mark.parametrize("mote", [1, TAG_MOTE])
def test_hello_makes_any_mote_a_sink(network, mote):
    network.add_site(HOPPING, first_role=Role.ANCHOR)
    for _ in range(2):
        network.run(5)
        network.write_message(mote, Hello())
    network.run(3)
    assert_tag_is_reported(network, mote=mote)


def test_stock_base_station_receives_relayed_reports_after_a_hello(network):
    network.add_site(first_role=BASE_STATION)
    network.run(5)
    assert_tag_is_reported(network, anchors=[2, 3, 4, 5, 6])
    assert not count_tag_beacons(network, 0)[7]
    for _ in range(3):
        network.broadcast_message(SINK, Hello())
        network.run(1.3)
    assert_tag_is_reported(network, anchors=[2, 3, 4, 5, 6, 7])


def record_tag_beacons(network, seconds):
    """Return (time, source) of each beacon that a tag sends in its slot during the next `seconds`."""
    network.execute("trace", 1)
    network.run(seconds)
    packets = [(t, parse_radio_frame(frame)) for _, t, _, frame in network.radio_frames]
    beacons = [(t, packet) for t, packet in packets if packet and packet.am_type == Beacon.AM_TYPE]
    return [(t, packet.source) for t, packet in beacons if not Beacon.decode(packet.payload).is_control]


def add_tags(network, addresses):
    for index, address in enumerate(addresses):
        network.add_mote(address, Role.TAG, 1 + index % 10, 1 + index // 10)


def test_consecutive_tags_stay_in_their_slots_despite_clock_drift(network):
    network.add_mote(1, Role.SINK)
    network.add_mote(2, Role.ANCHOR, 10, 0)
    network.run(5)
    add_tags(network, range(1000, 1040))
    network.run(30)
    beacons = record_tag_beacons(network, 20)
    assert len(beacons) == pytest.approx(40 * 4 * 20, rel=0.01)
    assert min(later - earlier for (earlier, _), (later, _) in pairwise(beacons)) > BEACON_AIRTIME_S


def test_tags_whose_addresses_share_a_slot_collide_in_few_rounds(network):
    network.add_mote(1, Role.SINK)
    network.run(2)
    add_tags(network, [100, 100 + 88, 100 + 87])
    network.run(10)
    beacons = record_tag_beacons(network, 8)
    collision_count = sum(later - earlier < BEACON_AIRTIME_S for (earlier, _), (later, _) in pairwise(beacons))
    assert 0 < collision_count <= 2 * 4  # each of two pairs, in one round of eight


def test_beacon_rate_falls_evenly_with_more_tags_than_slots_and_recovers(network):
    network.execute("loss", 0)
    network.add_mote(1, Role.SINK)
    network.run(2)
    add_tags(network, range(100, 200))
    network.run(28)
    assert set(Counter(source for _, source in record_tag_beacons(network, 5)).values()) <= {9, 10, 11}
    assert network.get_messages(SINK, LoadReport)[-1].tag_count == 100
    for mote in range(11, 101):
        network.execute("off", mote)
    network.run(100)
    assert network.get_messages(SINK, LoadReport)[-1].tag_superframes * SUPERFRAME_S == 0.25


def test_default_settings_hop_only_while_there_is_a_sink(network):
    network.add_site()
    network.run(30)
    assert {link.channel for _, link in network.get_links(SINK, since=10)} == set(Settings().channels)
    network.execute("off", SINK)
    base_station = network.add_mote(9, BASE_STATION)
    network.run(160)
    assert_tag_is_reported(network, mote=base_station, anchors=[2, 3, 4, 5])


def test_clocks_stay_synchronized_after_the_root_fails(network):
    """The root of the clock fails, and the other motes elect another."""
    network.add_site(first_role=Role.ANCHOR)
    sink = network.add_mote(8, Role.SINK, 30, 10)
    network.run(20)
    network.execute("trace", 1)
    network.run(5)
    root = ~get_sync_beacons(network)[-1][1].root.value & 0xFFFF
    assert root in ANCHORS
    network.execute("off", root - 1)
    network.run(130)
    network.radio_frames.clear()
    assert_tag_is_reported(network, mote=sink, anchors=set(ANCHORS) - {root})
    offsets_s = [(t, beacon.clock / 32768 - t) for t, beacon in get_sync_beacons(network)]
    assert {beacon.root.value for _, beacon in get_sync_beacons(network)} != {~root & 0xFFFF}
    assert max(abs(b - a) - 40e-6 * (t1 - t0) for (t0, a), (t1, b) in pairwise(offsets_s)) < 250e-6


def get_sync_beacons(network):
    packets = [(t, parse_radio_frame(frame)) for _, t, _, frame in network.radio_frames]
    return [(t, SyncBeacon.decode(p.payload)) for t, p in packets if p and p.am_type == SyncBeacon.AM_TYPE]


def test_version_1_reports_of_other_applications_are_forwarded(network):
    network.execute("loss", 0)
    network.add_mote(1, Role.SINK, settings=Settings(channels=(26,)))
    network.add_mote(2, Role.ANCHOR, 10, 0, Settings(channels=(26,)))
    sender = network.add_mote(9, BASE_STATION, 5, 0)
    network.run(10.02)
    links = (LinkEntry(17, -60.5, 26, 4),)
    network.broadcast_message(sender, LinkReport(ReportHeader(9, 1, 0), links))
    network.run(0.1)
    assert network.get_messages(SINK, LinkReport) == [LinkReport(ReportHeader(9, 1, 0, hop_count=1), links)]


def test_serial_noise_is_ignored(network):
    network.add_site()
    rng = random.Random(3)
    for _ in range(300):
        body = bytes([rng.choice([0x44, 0x45])]) + rng.randbytes(rng.randrange(60))
        network.execute("write", SINK, rng.randbytes(rng.randrange(60)) + encode_frame(body))
        network.run(0.02)
    assert_tag_is_reported(network)
