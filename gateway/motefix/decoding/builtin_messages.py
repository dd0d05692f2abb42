"""Readings from the messages that need no declaration: motefix's own reports, RssiDemo and RssiToSerial."""

import math
from collections.abc import Sequence
from dataclasses import replace

from motefix import limits
from motefix.decoding.columns import DecodedReadings, build_readings, encode_sink_address
from motefix.decoding.diagnostics import InputDiagnostics, count_by_source
from motefix.messages import Mote
from motefix.readings import NO_SENDER
from motefix_protocol.batch import PacketBatch
from motefix_protocol.reports import MoteStatistics, ReportDecoder
from motefix_protocol.tinyos_apps import RssiDemoDecoder, decode_rssi_to_serial


class BuiltinMessageDecoder:
    """Converts the columns that `motefix_protocol` decodes to readings, and counts the packets that it rejects."""

    def __init__(self, sink_nodes: Sequence[str], diagnostics: Sequence[InputDiagnostics]) -> None:
        self._sink_nodes, self._diagnostics = sink_nodes, diagnostics
        self.reports = ReportDecoder(limits.MAX_RADIOS)
        self.rssi_demo = RssiDemoDecoder()

    def decode_reports(self, packets: PacketBatch) -> DecodedReadings:
        """Return the links and energy samples in those reports of motefix's firmware that are not duplicates."""
        columns = self.reports.decode(packets)
        for diagnostics, count in count_by_source(self._diagnostics, packets.sink[columns.malformed_rows]):
            diagnostics.counters.other += count
            diagnostics.evidence.unreadable_report_count += count
        readings = build_readings(
            packets.t[columns.row], columns.sender, columns.origin, columns.rssi_dbm, columns.channel, columns.count
        )
        return DecodedReadings(replace(readings, threshold_dbm=columns.threshold_dbm), packets.index[columns.row])

    def decode_rssi_demo(self, packets: PacketBatch) -> DecodedReadings:
        """Return the RSSI at the sink of each RssiDemo packet in which the sink has filled it in."""
        packets, rssi_dbm, is_measured = self.rssi_demo.decode(packets)
        for diagnostics, count in count_by_source(self._diagnostics, packets.sink[~is_measured]):
            diagnostics.evidence.unmeasured_count += count
        receivers = encode_sink_address(packets.sink)
        readings = build_readings(packets.t, packets.source, receivers, rssi_dbm, sink_nodes=self._sink_nodes)
        return DecodedReadings(readings[is_measured], packets.index[is_measured])

    def decode_rssi_to_serial(self, packets: PacketBatch) -> DecodedReadings:
        """Return the mean channel energy at the sink from each RssiToSerial packet."""
        packets, rssi_dbm, channel = decode_rssi_to_serial(packets)
        receivers = encode_sink_address(packets.sink)
        readings = build_readings(packets.t, NO_SENDER, receivers, rssi_dbm, channel, sink_nodes=self._sink_nodes)
        return DecodedReadings(readings, packets.index)


def summarize_mote(statistics: MoteStatistics) -> Mote:
    """Convert a mote's sequence statistics and last status report to its entry in the `health` message."""
    status, sequence = statistics.status, statistics.sequence
    return Mote(
        role=status.role.name.lower() if status else None,
        firmware="{}.{}".format(*status.firmware_version) if status else None,
        battery_v=status.battery_mv / 1000 if status else None,
        dropped=status.dropped_count if status else None,
        last_heard=None if math.isnan(statistics.last_heard) else statistics.last_heard,
        reports=sequence.received_count,
        lost=sequence.lost_count,
        duplicates=sequence.duplicate_count,
        reboots=sequence.reboot_count,
        address_clash=sequence.has_address_conflict,
    )
