"""From serial bytes to readings: beside PyPI's tinyos3, and in the daemon's small chunks."""

import io
from contextlib import suppress
from functools import partial

from timing import Row, measure_cpu_time, run_benchmarks
from tinyos3 import tos

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.site.sinks import Sink
from motefix_protocol.fields import LinkEntry, ReportHeader
from motefix_protocol.framing import encode_mote_frame
from motefix_protocol.messages import MAX_LINKS_PER_REPORT, LinkReport
from motefix_protocol.packets import Packet
from motefix_protocol.tinyos_apps import build_rssi_demo_packet

FRAME_COUNT = 10_000


def generate_rssi_demo_frames(rng):
    samples = zip(rng.integers(1, 300, FRAME_COUNT).tolist(), rng.uniform(-95, -40, FRAME_COUNT), strict=True)
    return [encode_mote_frame(build_rssi_demo_packet(sender, dbm).encode()) for sender, dbm in samples]


def generate_report_frames(rng):
    """Return serial frames of full link reports from 50 anchors."""

    def encode_report(number):
        links = tuple(
            LinkEntry(int(rng.integers(100, 400)), rng.uniform(-95, -40), 26, 4) for _ in range(MAX_LINKS_PER_REPORT)
        )
        return LinkReport(ReportHeader(number % 50, 1, number // 50), links).encode()

    return [
        encode_mote_frame(Packet(0xFFFF, 1, 0x22, LinkReport.AM_TYPE, encode_report(n)).encode())
        for n in range(FRAME_COUNT)
    ]


def decode_with_motefix(chunks, expected):
    decoder = StreamDecoder([Sink(url="bench", node="1")])
    for data in chunks:
        decoder.feed(Chunk(0, 0.0, data))
    assert len(decoder.take_readings()) == expected


class _MemoryPort:
    """The port interface of tinyos3, without system calls."""

    debug, _ts = False, 1.0

    def __init__(self, wire):
        self._read = io.BytesIO(wire).read

    def getByte(self):  # noqa: N802
        return self._read(1)[0]

    def getTimeout(self):  # noqa: N802
        return None

    def setTimeout(self, _):  # noqa: N802
        pass


def decode_with_tinyos3(wire, parse):
    """Deframe `wire` with the peer and, if `parse`, parse each active message."""
    reader, count = tos.HDLC(_MemoryPort(wire)), 0
    with suppress(IndexError):
        while True:
            frame = reader.read()
            if parse:
                tos.ActiveMessage(tos.NoAckDataFrame(frame))
            count += 1
    assert count == FRAME_COUNT


def generate_rows(rng):
    """Time both decoders on each message type, for large and small reads."""
    for label, frames, readings_per_frame in (
        ("RssiDemo", generate_rssi_demo_frames(rng), 1),
        ("link report", generate_report_frames(rng), MAX_LINKS_PER_REPORT),
    ):
        wire, reading_count = b"".join(frames), FRAME_COUNT * readings_per_frame
        peer_seconds = measure_cpu_time(partial(decode_with_tinyos3, wire, True), 2) / FRAME_COUNT
        deframing_seconds = measure_cpu_time(partial(decode_with_tinyos3, wire, False), 2) / FRAME_COUNT
        for size in (4096, 170):  # 170 bytes are 15 ms at 115200 baud
            chunks = [wire[start : start + size] for start in range(0, len(wire), size)]
            seconds = measure_cpu_time(partial(decode_with_motefix, chunks, reading_count), 9) / FRAME_COUNT
            note = f"{readings_per_frame / seconds:,.0f} readings/s; "
            note += f"{deframing_seconds / seconds:.0f} times its deframing alone"
            yield Row(
                f"{label} frame to readings, {size}-byte reads", seconds, "tinyos3 to a packet", peer_seconds, note
            )


if __name__ == "__main__":
    run_benchmarks(generate_rows)
