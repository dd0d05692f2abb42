"""Vectorized decoding and deduplication of the reports of motefix's firmware."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from motefix_protocol import compact_report, messages
from motefix_protocol.batch import BoolColumn, FloatColumn, IntColumn, PacketBatch
from motefix_protocol.cc2420 import CHANNELS
from motefix_protocol.compact_report import CompactReport
from motefix_protocol.control import LoadReport
from motefix_protocol.deduplication import SequenceTracker
from motefix_protocol.fields import MAX_LEVEL_DBM, REPORT_HEADER, MessageError
from motefix_protocol.messages import LINK_ENTRY, MAX_LINKS_PER_REPORT, EnergyReport, LinkReport, Status

AM_TYPES = tuple(messages.MESSAGE_CLASSES)
NO_SENDER = -1
"""The sender of a channel-energy sample."""

_ORIGIN_OFFSET = 2
_LINK_ENTRY_DTYPE = np.dtype([("sender", ">u2"), ("level", "u1"), ("nibbles", "u1")])
_MAX_LINK_REPORT_SIZE = REPORT_HEADER.size + MAX_LINKS_PER_REPORT * LINK_ENTRY.size
_THRESHOLDS_DBM = np.array(compact_report.THRESHOLDS_DBM)

type _InfrequentReport = EnergyReport | Status | LoadReport


@dataclass(frozen=True, slots=True)
class ReportColumns:
    """The measurements in a batch of reports. All columns but the last have shape (measurement_count,)."""

    row: IntColumn
    """Of the packet that held the measurement, in the decoded batch."""
    sender: IntColumn
    origin: IntColumn
    """Address of the mote that measured."""
    rssi_dbm: FloatColumn
    channel: IntColumn
    count: IntColumn
    """Number of beacons or energy samples that `rssi_dbm` summarizes."""
    threshold_dbm: FloatColumn | None
    """The censoring threshold of the report, -inf if it has none. None if no report in the batch is of version 2."""
    malformed_rows: IntColumn
    """Rows of the batch that are no valid message."""


@dataclass(slots=True)
class MoteStatistics:
    """What the reports of one address have shown so far."""

    sequence: SequenceTracker = field(default_factory=SequenceTracker)
    last_heard: float = math.nan
    status: Status | None = None
    load: LoadReport | None = None
    load_received_at: float = math.nan


class ReportDecoder:
    """Decodes the reports of all sinks together, so that one that reaches several sinks counts once."""

    def __init__(self, max_mote_count: int) -> None:
        self.motes: dict[int, MoteStatistics] = {}
        """By address, least recently heard first. Beyond `max_mote_count`, the first is evicted."""
        self.active_sinks: set[int] = set()
        """Indices of the sinks that have delivered a report."""
        self.evicted_count = 0
        self._max_mote_count = max_mote_count

    def decode(self, packets: PacketBatch) -> ReportColumns:
        """Return the measurements in `packets`, whose types are in AM_TYPES, omitting duplicate reports."""
        is_link_report, is_compact = _find_link_reports(packets), _find_compact_reports(packets)
        has_links = is_link_report | is_compact
        other_reports, malformed_rows = _decode_other_reports(packets, ~has_links)
        is_accepted = self._accept_reports(packets, has_links, other_reports)
        parts: list[Iterable[ArrayLike]] = [_unpack_link_entries(packets, is_accepted & is_link_report)]
        if is_compact.any():
            parts.append(_unpack_compact_entries(packets, np.flatnonzero(is_accepted & is_compact)))
        energy_samples = [
            (row, NO_SENDER, report.median_dbm, report.channel, max(report.sample_count, 1))
            for row, report in other_reports.items()
            if isinstance(report, EnergyReport) and is_accepted[row]
        ]
        if energy_samples:
            parts.append(zip(*energy_samples, strict=True))
        rows, sender, rssi_dbm, channel, count = map(np.concatenate, zip(*parts, strict=True))
        thresholds_dbm = np.where(
            is_compact, _THRESHOLDS_DBM[packets.payload[:, compact_report.THRESHOLD_OFFSET]], -np.inf
        )
        threshold_dbm = thresholds_dbm[rows] if is_compact.any() else None
        origin = packets.read_field(_ORIGIN_OFFSET, ">u2")[rows]
        return ReportColumns(
            rows, sender, origin, rssi_dbm, channel, count, threshold_dbm, np.array(malformed_rows, int)
        )

    def _accept_reports(
        self, packets: PacketBatch, has_links: BoolColumn, other_reports: dict[int, _InfrequentReport]
    ) -> BoolColumn:
        """Update each origin's statistics. Return which rows hold new measurements from an unambiguous address."""
        is_report = has_links.copy()
        is_report[list(other_reports)] = True
        self.active_sinks.update(packets.sink[is_report].tolist())
        header_bytes = np.ascontiguousarray(packets.payload[is_report, _ORIGIN_OFFSET : REPORT_HEADER.size])
        origins, boots, sequences = header_bytes.view(">u2").T.tolist()
        rows, times = np.flatnonzero(is_report).tolist(), packets.t[is_report].tolist()
        accepted_rows = []
        for row, t, origin, boot, sequence in zip(rows, times, origins, boots, sequences, strict=True):
            mote = self.motes.pop(origin, None) or self._create_statistics()
            self.motes[origin] = mote
            if not mote.sequence.accept(boot, sequence, t):
                continue
            mote.last_heard = t
            report = other_reports.get(row)
            if report is None or isinstance(report, EnergyReport):
                if not mote.sequence.has_address_conflict:
                    accepted_rows.append(row)
            elif isinstance(report, Status):
                mote.status = report
            else:
                mote.load, mote.load_received_at = report, t
        is_accepted = np.zeros(len(packets), bool)
        is_accepted[accepted_rows] = True
        return is_accepted

    def _create_statistics(self) -> MoteStatistics:
        if len(self.motes) >= self._max_mote_count:
            del self.motes[next(iter(self.motes))]
            self.evicted_count += 1
        return MoteStatistics()


def _find_link_reports(packets: PacketBatch) -> BoolColumn:
    """Return which rows are well-formed link reports."""
    is_link_report: BoolColumn = (
        (packets.am_type == LinkReport.AM_TYPE)
        & (packets.payload[:, 0] == LinkReport.VERSION)
        & (packets.length > REPORT_HEADER.size)
        & (packets.length <= _MAX_LINK_REPORT_SIZE)
        & ((packets.length - REPORT_HEADER.size) % LINK_ENTRY.size == 0)
    )
    return is_link_report


def _unpack_link_entries(packets: PacketBatch, is_selected: BoolColumn) -> list[np.ndarray]:
    """Return the row, sender, RSSI in dBm, channel and beacon count of each entry of the selected link reports."""
    entry_bytes = np.ascontiguousarray(packets.payload[:, REPORT_HEADER.size : _MAX_LINK_REPORT_SIZE])
    entry_offsets = REPORT_HEADER.size + np.arange(MAX_LINKS_PER_REPORT) * LINK_ENTRY.size
    is_present = (entry_offsets < packets.length[:, None]) & is_selected[:, None]
    entries = entry_bytes.view(_LINK_ENTRY_DTYPE)[is_present]
    rssi_dbm = MAX_LEVEL_DBM - entries["level"] / 2
    channel, beacon_count = CHANNELS.start + (entries["nibbles"] >> 4), (entries["nibbles"] & 15) + 1
    return [np.nonzero(is_present)[0], entries["sender"], rssi_dbm, channel, beacon_count]


def _find_compact_reports(packets: PacketBatch) -> BoolColumn:
    """Return which rows are well-formed compact reports."""
    is_compact: BoolColumn = (
        (packets.am_type == CompactReport.AM_TYPE)
        & (packets.payload[:, 0] == CompactReport.VERSION)
        & (packets.length > compact_report.WORDS_OFFSET)
        & (packets.length <= compact_report.MAX_SIZE)
        & (packets.length % 2 == 0)
    )
    return is_compact


def _unpack_compact_entries(packets: PacketBatch, rows: IntColumn) -> list[np.ndarray]:
    """Like `_unpack_link_entries`, for the compact reports in `rows`. Senders are cumulative sums of address steps."""
    lengths = packets.length[rows]
    end = int(lengths.max(initial=compact_report.WORDS_OFFSET + 2))
    words = np.ascontiguousarray(packets.payload[rows, compact_report.WORDS_OFFSET : end]).view(">u2").astype(np.uint16)
    is_jump = words >= compact_report.JUMP_FLAG
    senders = np.where(is_jump, words << 1, words >> compact_report.STEP_SHIFT).cumsum(axis=1, dtype=np.uint16)
    is_link = (np.arange(compact_report.WORDS_OFFSET, end, 2) < lengths[:, None]) & ~is_jump
    link_rows, links = rows[np.nonzero(is_link)[0]], words[is_link]
    nibbles = packets.payload[link_rows, compact_report.CHANNELS_OFFSET]
    channel = CHANNELS.start + np.where(links >> compact_report.CHANNEL_SHIFT & 1, nibbles & 15, nibbles >> 4)
    beacon_count = (links >> compact_report.COUNT_SHIFT & 3) + 1
    return [link_rows, senders[is_link], MAX_LEVEL_DBM - (links & 0xFF) / 2, channel, beacon_count]


def _decode_other_reports(
    packets: PacketBatch, is_selected: BoolColumn
) -> tuple[dict[int, _InfrequentReport], list[int]]:
    """Decode the selected rows one by one. Return the reports by row, and the malformed rows.

    Beacons and commands, which a stock BaseStation overhears, are ignored.
    """
    reports, malformed_rows = {}, []
    for row in np.flatnonzero(is_selected).tolist():
        try:
            message = messages.decode_message(int(packets.am_type[row]), packets.get_payload(row))
        except MessageError:
            malformed_rows.append(row)
            continue
        if isinstance(message, EnergyReport | Status | LoadReport):
            reports[row] = message
    return reports, malformed_rows
