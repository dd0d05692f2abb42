import random
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motefix_protocol.batch import PacketBatch
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.control import LoadReport
from motefix_protocol.deduplication import SequenceTracker
from motefix_protocol.fields import LinkEntry, ReportHeader, Role, decode_level
from motefix_protocol.messages import Beacon, EnergyReport, Hello, LinkReport, Status, decode_message
from motefix_protocol.packets import Packet
from motefix_protocol.reports import AM_TYPES, NO_SENDER, ReportDecoder


def decode_columns(decoder, payloads, t=0.0, sink=0):
    packets = [Packet(0xFFFF, 1, 0x22, am_type, payload).encode() for am_type, payload in payloads]
    return decoder.decode(PacketBatch.from_packets(packets, np.full(len(packets), t), np.full(len(packets), sink)))


def decode_payloads(decoder, payloads, **arrival):
    result = decode_columns(decoder, payloads, **arrival)
    columns = result.row, result.sender, result.origin, result.rssi_dbm, result.channel, result.count
    return [measurement[1:] for measurement in sorted(zip(*columns, strict=True))]


def decode_messages(decoder, *messages, **arrival):
    return decode_payloads(decoder, [(message.AM_TYPE, message.encode()) for message in messages], **arrival)


def get_counts(decoder):
    return {
        address: (mote.sequence.received_count, mote.sequence.duplicate_count, mote.sequence.lost_count, mote.status)
        for address, mote in decoder.motes.items()
    }


def build_report(sequence, boot=7, origin=3, hop_count=0):
    return LinkReport(ReportHeader(origin, boot, sequence % 65536, hop_count), (LinkEntry(17, -60.5, 26, 4),))


def test_link_and_energy_reports_become_columns():
    links = LinkReport(ReportHeader(3, 7, 0), (LinkEntry(17, -60.5, 26, 16), LinkEntry(40000, 12.0, 11, 1)))
    energy = EnergyReport(ReportHeader(4, 9, 0), 1, 15, 32, -88.5, -40)
    assert decode_messages(ReportDecoder(100), links, Beacon(Role.TAG, 1, 0, 26), energy, Hello()) == [
        (17, 3, -60.5, 26, 16),
        (40000, 3, 12.0, 11, 1),
        (NO_SENDER, 4, -88.5, 15, 32),
    ]


def test_report_counts_once_across_relays_and_sinks():
    decoder = ReportDecoder(100)
    assert len(decode_messages(decoder, build_report(0), build_report(0, hop_count=1), build_report(1))) == 2
    assert decode_messages(decoder, build_report(0, hop_count=2), build_report(1), sink=1, t=0.5) == []
    assert (
        decoder.motes[3].sequence.received_count,
        decoder.motes[3].sequence.duplicate_count,
        decoder.active_sinks,
    ) == (2, 3, {0, 1})


def test_status_updates_the_mote_statistics():
    decoder = ReportDecoder(100)
    status = Status(ReportHeader(17, 1, 0), Role.TAG, 2, (1, 4), 2950)
    assert decode_messages(decoder, status, t=5.0) == []
    mote = decoder.motes[17]
    assert (mote.status, mote.last_heard) == (status, 5.0)


@pytest.mark.parametrize("t", [0.0, nan])
def test_duplicates_losses_and_reordering_across_wraparound(t):
    rng = random.Random(1)
    sent = range(65000, 67000)
    arrived = [n for n in sent if n in (sent[0], sent[-1]) or rng.random() < 0.8]
    shuffled = [sent[0], *sorted(arrived + arrived[::3], key=lambda n: n + rng.uniform(0, 50))]
    decoder = ReportDecoder(100)
    assert len(decode_messages(decoder, *map(build_report, shuffled), t=t)) == len(arrived)
    assert (decoder.motes[3].sequence.lost_count, decoder.motes[3].sequence.reboot_count) == (
        len(sent) - len(arrived),
        0,
    )


def test_reboot_with_a_delayed_report_is_no_loss_or_conflict():
    decoder = ReportDecoder(100)
    messages = [
        build_report(0),
        build_report(1),
        build_report(0, boot=8),
        build_report(2),
        build_report(1, boot=8),
        build_report(2, boot=8),
    ]
    assert len(decode_messages(decoder, *messages)) == 6
    assert (
        decoder.motes[3].sequence.reboot_count,
        decoder.motes[3].sequence.lost_count,
        decoder.motes[3].sequence.has_address_conflict,
    ) == (1, 0, False)


def test_repeated_reboots_with_delayed_reports_are_no_conflict():
    tracker = SequenceTracker()
    for boot in range(1, 10):
        for report_boot, n in [(boot, 0), (boot - 1, 2), (boot, 1)]:
            tracker.accept(report_boot, n, boot * 2.0)
            assert not tracker.has_address_conflict


def test_reboot_with_the_same_boot_number_is_detected():
    tracker = SequenceTracker()
    assert all(tracker.accept(7, n, n) for n in range(100))
    accepted = [tracker.accept(7, n, 101.0 + n) for n in range(50)]
    assert all(accepted[10:])
    assert tracker.reboot_count == 1


def test_address_conflict_lasts_until_one_mote_stops():
    decoder = ReportDecoder(100)
    for n in range(5):
        last = decode_messages(decoder, build_report(n), build_report(500 + n, boot=8), t=float(n))
    assert decoder.motes[3].sequence.has_address_conflict
    assert last == []
    for n in range(5, 130):
        last = decode_messages(decoder, build_report(n), t=float(n))
    assert not decoder.motes[3].sequence.has_address_conflict
    assert len(last) == 1


def test_least_recently_heard_mote_is_evicted():
    decoder = ReportDecoder(2)
    decode_messages(
        decoder,
        build_report(0, origin=1),
        build_report(0, origin=2),
        build_report(1, origin=1),
        build_report(0, origin=3),
    )
    assert (list(decoder.motes), decoder.evicted_count) == ([1, 3], 1)


def test_unknown_versions_and_truncated_reports_are_malformed():
    valid = build_report(0).encode()
    malformed = [b"\x02" + valid[1:], valid[:-1], valid[:8], b"", valid + valid[8:] * 5]
    decoder = ReportDecoder(100)
    result = decode_columns(decoder, [(LinkReport.AM_TYPE, payload) for payload in malformed])
    assert (len(result.row), len(result.malformed_rows), decoder.motes, decoder.active_sinks) == (0, 5, {}, set())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(AM_TYPES),
            st.builds(bytes.__add__, st.sampled_from([b"\x01", b"\x02"]), st.binary(max_size=40)),
        ),
        min_size=1,
    )
)
def test_batching_does_not_change_the_result(payloads):
    whole, single = ReportDecoder(100), ReportDecoder(100)
    assert decode_payloads(whole, payloads) == [
        row for payload in payloads for row in decode_payloads(single, [payload])
    ]
    assert get_counts(whole) == get_counts(single)


link_entries = st.builds(
    LinkEntry,
    st.integers(0, 30) | st.integers(0, 0xFFFF),
    st.integers(0, 255).map(decode_level),
    st.sampled_from([11, 26]),
    st.integers(1, 4),
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.lists(link_entries, min_size=1, max_size=25), st.sampled_from([-inf, -80.0, inf])),
        min_size=1,
        max_size=4,
    )
)
def test_compact_reports_round_trip_and_decode_in_columns(contents):
    reports = [
        CompactReport(ReportHeader(3, 7, index), tuple(links), threshold)
        for index, (links, threshold) in enumerate(contents)
    ]
    assert [decode_message(report.AM_TYPE, report.encode()) for report in reports] == reports
    result = decode_columns(ReportDecoder(100), [(report.AM_TYPE, report.encode()) for report in reports])
    assert list(zip(result.sender, result.rssi_dbm, result.channel, result.count, strict=True)) == [
        *report.links for report in reports
    ]
    expected = [*[report.threshold_dbm] * len(report.links) for report in reports]
    assert list(result.threshold_dbm) == expected


def test_compact_report_example_in_the_specification():
    links = LinkEntry(101, -60.5, 26, 2), LinkEntry(104, -71.0, 15, 1)
    payload = CompactReport(ReportHeader(3, 0xBEEF, 258, hop_count=1), links, threshold_dbm=-80).encode()
    assert payload.hex(" ") == "02 01 00 03 be ef 01 02 f4 c8 80 32 09 a1 1c b6"


def test_both_versions_share_one_sequence_and_one_batch():
    decoder = ReportDecoder(100)
    compact = CompactReport(ReportHeader(3, 7, 1), (LinkEntry(18, -70.0, 11),), threshold_dbm=-80)
    load = LoadReport(ReportHeader(3, 7, 2), 150, 4, 5, 80, 70, 50)
    result = decode_columns(decoder, [(m.AM_TYPE, m.encode()) for m in (build_report(0), compact, load, compact)])
    assert (list(result.sender), list(result.threshold_dbm)) == ([17, 18], [-inf, -80])
    assert (decoder.motes[3].load, decoder.motes[3].sequence.lost_count) == (load, 0)
