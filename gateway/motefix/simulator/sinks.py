"""The serial lines of a simulated network: the bytes that its sinks send, and their replies to a host."""

from itertools import batched, groupby
from operator import itemgetter

import numpy as np

from motefix.decoding.decoder import Chunk
from motefix.readings import NO_SENDER, Readings
from motefix.simulator.network import Network
from motefix_calibration.link_statistics import LinkStatistics
from motefix_protocol.fields import LinkEntry, MessageError, ReportHeader, Role
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.link_layer import SerialCodec
from motefix_protocol.messages import (
    MAX_BEACONS_PER_LINK,
    MAX_LINKS_PER_REPORT,
    EnergyReport,
    LinkReport,
    SampleEnergy,
    Status,
    build_packet,
    decode_message,
)
from motefix_protocol.packets import parse_packet
from motefix_protocol.settings import INTERVALS_MS, Settings
from motefix_protocol.tinyos_apps import build_rssi_demo_packet

STATUS_INTERVAL_S = 30
ENERGY_SAMPLE_COUNT = 32
FIRMWARE_VERSION = (0, 1)


class Sinks:
    """Encodes a network's readings as reports of motefix's firmware, which are divided among `count` sinks."""

    def __init__(self, network: Network, count: int = 1) -> None:
        self.network = network
        self.nodes: list[str | None] = [None] * count
        """The `node` that the site file must declare for each sink."""
        self.unresponsive_anchors: set[str] = set()
        """Ids of anchors that ignore energy requests."""
        self._codecs = [SerialCodec() for _ in range(count)]
        self._addresses: list[int] = network.addresses.tolist()
        self._next_sequences = [0] * len(self._addresses)
        self._unreported_links = LinkStatistics.empty()
        self._energy_requests: dict[int, SampleEnergy] = {}
        self._queue: list[tuple[int, LinkReport | EnergyReport | Status]] = []

    def step(self) -> list[Chunk]:
        """Advance the network by one period, and return the bytes that each sink sent in it."""
        readings = self.network.step()
        self._queue_link_reports(readings[readings.tx != NO_SENDER])
        self._queue_energy_reports(readings[readings.tx == NO_SENDER], request_id=0)
        self._queue_statuses()
        for request in self._energy_requests.values():
            self._serve_energy_request(request)
        streams = [bytearray() for _ in self.nodes]
        for mote, message in self._queue:
            streams[mote % len(streams)] += encode_mote_frame(build_packet(message, self._addresses[mote]).encode())
        self._energy_requests, self._queue = {}, []
        return self._build_chunks(streams)

    def write(self, sink: int, data: bytes) -> bytes:
        """Deliver a host's bytes to a sink and return its acknowledgements. The next step answers energy requests."""
        chunk = self._codecs[sink].feed(data)
        for packet in filter(None, map(parse_packet, chunk.packets)):
            try:
                message = decode_message(packet.am_type, packet.payload)
            except MessageError:
                continue
            if isinstance(message, SampleEnergy):
                self._energy_requests[message.request_id] = message
        return chunk.reply

    def _build_chunks(self, streams: list[bytearray]) -> list[Chunk]:
        return [Chunk(sink, self.network.t, bytes(stream)) for sink, stream in enumerate(streams) if stream]

    def _allocate_header(self, mote: int) -> ReportHeader:
        sequence = self._next_sequences[mote]
        self._next_sequences[mote] = (sequence + 1) % 0x10000
        return ReportHeader(self._addresses[mote], boot=mote, sequence=sequence)

    def _queue_link_reports(self, readings: Readings) -> None:
        """Accumulate `readings`, and queue the reports that are due. Each mote reports once a second."""
        variances = np.zeros(len(readings))
        received = LinkStatistics(
            readings.tx, readings.rx, readings.channel, readings.rssi_dbm, variances, readings.count
        )
        links = LinkStatistics.concatenate([self._unreported_links, received])
        is_due = (links.rx + self.network.step_count) % self.network.scenario.beacons == 0
        self._unreported_links = links[~is_due]
        links = links[is_due].aggregate()
        links = links[np.argsort(links.rx, kind="stable")]
        beacon_counts = np.minimum(links.count, MAX_BEACONS_PER_LINK).astype(int)
        columns = self.network.addresses[links.tx], links.rssi_dbm, links.channel, beacon_counts
        entries = map(LinkEntry, *(column.tolist() for column in columns), strict=True)
        for mote, group in groupby(zip(links.rx.tolist(), entries, strict=True), itemgetter(0)):
            for batch in batched(map(itemgetter(1), group), MAX_LINKS_PER_REPORT, strict=False):
                self._queue.append((mote, LinkReport(self._allocate_header(mote), batch)))

    def _serve_energy_request(self, request: SampleEnergy) -> None:
        anchors = self.network.anchor_indices
        does_reply = [
            (not request.anchors or self._addresses[anchor] in request.anchors)
            and self.network.ids[anchor] not in self.unresponsive_anchors
            for anchor in anchors.tolist()
        ]
        self._queue_energy_reports(self.network.sample_energy(anchors[does_reply], request.channel), request.request_id)

    def _queue_energy_reports(self, samples: Readings, request_id: int) -> None:
        columns = samples.rx.tolist(), samples.channel.tolist(), samples.rssi_dbm.tolist()
        for mote, channel, median_dbm in zip(*columns, strict=True):
            header = self._allocate_header(mote)
            report = EnergyReport(header, request_id, channel, ENERGY_SAMPLE_COUNT, median_dbm, median_dbm + 2)
            self._queue.append((mote, report))

    def _queue_statuses(self) -> None:
        """Queue the status of each mote whose turn it is, staggered over STATUS_INTERVAL_S."""
        network, scenario = self.network, self.network.scenario
        tag_ms = max(1000 // scenario.beacons, INTERVALS_MS.start)
        settings = Settings(channels=scenario.channels, tag_ms=tag_ms, tags_listen=scenario.cooperative)
        interval_steps = STATUS_INTERVAL_S * scenario.beacons
        for mote in range(network.step_count % interval_steps, len(self._addresses), interval_steps):
            if network.on[mote]:
                role = Role.ANCHOR if mote < scenario.anchors else Role.TAG
                battery_mv = 3050 - mote * 37 % 300
                status = Status(self._allocate_header(mote), role, 1, FIRMWARE_VERSION, battery_mv, 0, settings)
                self._queue.append((mote, status))


class RssiDemoSinks(Sinks):
    """TinyOS's RssiDemo: every anchor is a sink that forwards each tag's packet, and never transmits."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, network.scenario.anchors)
        self.nodes = list(network.ids[: network.scenario.anchors])

    def step(self) -> list[Chunk]:
        """Advance the network by one period, and return the RssiDemo frames that each anchor sent in it."""
        readings = self.network.step()
        anchor_count = len(self.nodes)
        readings = readings[(readings.tx >= anchor_count) & (readings.rx < anchor_count)]
        streams = [bytearray() for _ in self.nodes]
        columns = readings.tx.tolist(), readings.rx.tolist(), readings.rssi_dbm.tolist()
        for tx, rx, rssi_dbm in zip(*columns, strict=True):
            streams[rx] += encode_mote_frame(build_rssi_demo_packet(self._addresses[tx], rssi_dbm).encode())
        return self._build_chunks(streams)
