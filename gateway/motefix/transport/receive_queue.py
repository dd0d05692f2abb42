"""The bounded queue that carries received bytes from the sinks' threads to the main loop."""

import threading
from collections import Counter
from typing import NamedTuple

from motefix.clock import Clock

MAX_BYTES_PER_SINK = 256 * 1024
"""20 s of a serial line at 115200 baud. The bound is per sink, so that a flooding sink cannot displace another."""
CHUNK_OVERHEAD_BYTES = 16
"""Charged for each chunk, which also bounds the number of empty ones."""


class ReceivedChunk(NamedTuple):
    sink_index: int
    monotonic_time: float
    data: bytes
    """Empty for a discontinuity in the sink's stream, at which the decoder discards any partial frame."""


class ReceiveQueue:
    """Thread-safe. On overflow it marks a discontinuity, then drops and counts that sink's bytes until `drain`."""

    def __init__(self, clock: Clock) -> None:
        self.dropped_byte_count = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._chunks: list[ReceivedChunk] = []
        self._queued_bytes: Counter[int] = Counter()

    def put(self, sink_index: int, data: bytes) -> None:
        """Timestamp and queue `data`, or drop it if the sink is over MAX_BYTES_PER_SINK."""
        with self._lock:
            if self._queued_bytes[sink_index] > MAX_BYTES_PER_SINK:
                self.dropped_byte_count += len(data)
                return
            now = self._clock.monotonic()
            self._chunks.append(ReceivedChunk(sink_index, now, data))
            self._queued_bytes[sink_index] += len(data) + CHUNK_OVERHEAD_BYTES
            if self._queued_bytes[sink_index] > MAX_BYTES_PER_SINK:
                self._chunks.append(ReceivedChunk(sink_index, now, b""))

    def mark_discontinuity(self, sink_index: int) -> None:
        self.put(sink_index, b"")

    def drain(self) -> tuple[float, list[ReceivedChunk]]:
        """Return the monotonic time, and every chunk that arrived before that time, in order of arrival."""
        with self._lock:
            chunks, self._chunks = self._chunks, []
            self._queued_bytes.clear()
            return self._clock.monotonic(), chunks
