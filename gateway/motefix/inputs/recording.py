"""Recordings as input: their records are decoded to events."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from motefix.decoding.decoder import Chunk, StreamDecoder
from motefix.decoding.diagnostics import InputDiagnostics
from motefix.events import CalibrationChanged, DaemonStarted, Event, TickCheckpoint
from motefix.site.sinks import Sink
from motefix.storage.calibration_file import decode_calibration
from motefix.storage.recording import (
    DataRecord,
    Record,
    RefitRecord,
    SinkConfigRecord,
    StartRecord,
    TickRecord,
    read_records,
)

BATCH_BYTES = 200_000
"""Sink data is decoded in batches of about this size."""
RECORD_OVERHEAD_BYTES = 8
"""Counted for each record, so that empty records also complete a batch."""


class RecordingReader:
    """Reads one recording, or its consecutive files in order: decoder state carries over from file to file."""

    def __init__(self, apply_sink_overrides: Callable[[list[Sink]], list[Sink]] = list) -> None:
        """`apply_sink_overrides` maps the recorded sinks to those whose settings are used for decoding."""
        self.diagnostics: list[tuple[str, InputDiagnostics]] = []
        """For each sink in each run of the daemon, with a label that names the file in which the run began."""
        self._apply_sink_overrides = apply_sink_overrides
        self._sink_config = SinkConfigRecord([])
        self._encoded_calibration = b""
        self._decoder = StreamDecoder([])
        self._has_edited_nodes = False
        """The recorded calibrations attribute some sink's readings to another anchor, and so do not apply."""

    def read(self, stream: BinaryIO, source_name: str) -> Iterator[Event]:
        """Yield the events of one file, in recorded order."""
        pending_bytes = 0
        for record in read_records(stream, source_name):
            if isinstance(record, DataRecord) and 0 <= record.sink_index < len(self._sink_config.sinks):
                self._decoder.feed(Chunk(record.sink_index, record.t, record.data))
                pending_bytes += len(record.data) + RECORD_OVERHEAD_BYTES
            if pending_bytes and (pending_bytes > BATCH_BYTES or not isinstance(record, DataRecord)):
                pending_bytes = 0
                yield self._decoder.take_readings()
            if not isinstance(record, DataRecord) and (event := self._handle_record(record, source_name)):
                yield event
        yield self._decoder.take_readings()

    def _handle_record(self, record: Record, source_name: str) -> Event | None:
        """Return the record's event, if it has one. The records that each file repeats at its start have none."""
        match record:
            case SinkConfigRecord() if record != self._sink_config:
                self._restart_decoder(record, source_name)
            case StartRecord():
                self._restart_decoder(self._sink_config, source_name)
                self._encoded_calibration = record.calibration
                state = None if self._has_edited_nodes else decode_calibration(record.calibration, source_name)
                noise_floors = () if self._has_edited_nodes else record.noise_floors
                return DaemonStarted(record.t, state, record.is_reload, record.presence, noise_floors)
            case RefitRecord() if record.calibration != self._encoded_calibration and not self._has_edited_nodes:
                self._encoded_calibration = record.calibration
                return CalibrationChanged(decode_calibration(record.calibration, source_name))
            case TickRecord():
                return TickCheckpoint(
                    record.monotonic_time, record.clock_offset, record.max_tags_per_tick, record.telemetry
                )
        return None

    def _restart_decoder(self, sink_config: SinkConfigRecord, source_name: str) -> None:
        recorded_sinks = sink_config.to_sinks(source_name)
        sinks = self._apply_sink_overrides(recorded_sinks)
        self._has_edited_nodes = [sink.node for sink in sinks] != [sink.node for sink in recorded_sinks]
        self._decoder = StreamDecoder(sinks)
        self._sink_config = sink_config
        for number, diagnostics in enumerate(self._decoder.diagnostics, 1):
            self.diagnostics.append((f"{source_name}, sink {number}", diagnostics))
