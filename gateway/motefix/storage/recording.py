"""The recording format: the sinks' raw bytes, and everything else that a replay needs. See docs/storage.md.

A file is `FIRST_LINE` followed by blocks, each a compressed list of records. A record is stored as an array of its
tag and its fields, so the tags and the order of the fields are frozen. A later version may append fields
that have defaults.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import msgspec
from pydantic import ValidationError

from motefix.errors import InputError
from motefix.logs import get_logger
from motefix.noise_floor_state import SavedFloors
from motefix.presence_state import MoteTelemetry, SavedPresence
from motefix.site.sinks import Sink

VERSION = 2
MAGIC = b"motefix recording "
FIRST_LINE = MAGIC + b"%d\n" % VERSION
READABLE_FIRST_LINES = (MAGIC + b"1\n", FIRST_LINE)
"""Version 2 adds optional fields, and its data may hold SerialForwarder blocks and version 2 mote messages."""
BLOCK_MARKER = b"\xb5MFX"
BLOCK_HEADER = struct.Struct("<4sII")
"""The marker, the size of the compressed body, and the one's complement of that size."""
MAX_BLOCK_BYTES = 256 << 20
"""Both compressed and decompressed."""
READ_SIZE_BYTES = 1 << 16

log = get_logger()


class SinkConfigRecord(msgspec.Struct, array_like=True, tag="sinks"):
    """The configuration of each sink. It precedes the first `DataRecord` of a file."""

    sinks: list[str]
    """Each is a JSON object with the keys of a `[[sinks]]` entry in a version 1 site file."""

    @staticmethod
    def from_sinks(sinks: Sequence[Sink]) -> SinkConfigRecord:
        return SinkConfigRecord([sink.model_dump_json(exclude_defaults=True, by_alias=True) for sink in sinks])

    def to_sinks(self, source_name: str) -> list[Sink]:
        try:
            return [Sink.model_validate_json(text) for text in self.sinks]
        except ValidationError:
            raise InputError(f"{source_name}: its sinks have settings that this motefix does not know") from None


class DataRecord(msgspec.Struct, array_like=True, tag="data"):
    """Bytes received from a sink. Empty `data` marks a discontinuity in its stream."""

    sink_index: int
    t: float
    """Unix time."""
    monotonic: float
    """The monotonic clock of the gateway that received the bytes."""
    data: bytes


class StartRecord(msgspec.Struct, array_like=True, tag="start"):
    """The stored form of `DaemonStarted`."""

    t: float
    calibration: bytes
    """The content of a calibration file."""
    is_reload: bool
    presence: SavedPresence | None = None
    noise_floors: tuple[SavedFloors, ...] = ()


class RefitRecord(msgspec.Struct, array_like=True, tag="refit"):
    """The stored form of `CalibrationChanged`."""

    calibration: bytes
    """The content of a calibration file."""


class TickRecord(msgspec.Struct, array_like=True, tag="ticked"):
    """The stored form of `TickCheckpoint`."""

    monotonic_time: float
    clock_offset: float
    max_tags_per_tick: int
    telemetry: MoteTelemetry | None = None


Record = SinkConfigRecord | DataRecord | StartRecord | RefitRecord | TickRecord
_record_decoder = msgspec.msgpack.Decoder(list[Record])


def encode_block(records: Sequence[Record]) -> bytes:
    """Return one block: its header, and `records` as zlib-compressed MessagePack."""
    body = zlib.compress(msgspec.msgpack.encode(records), 1)
    return BLOCK_HEADER.pack(BLOCK_MARKER, len(body), len(body) ^ 0xFFFFFFFF) + body


def read_records(stream: BinaryIO, source_name: str) -> Iterator[Record]:
    """Check the version in the first line of `stream`, and yield its records.

    After a truncated or corrupt block, reading resumes at the next block marker, and a warning is logged at the end.
    """
    first_line = stream.readline(100)
    if first_line not in READABLE_FIRST_LINES and first_line.endswith(b"\n"):
        version = first_line.removeprefix(MAGIC).strip().decode(errors="replace")
        raise InputError(f"{source_name}: recording format {version}, but this motefix reads 1 to {VERSION}")
    buffer, skipped_bytes = bytearray(), 0

    def fill_buffer(size: int) -> bool:
        while len(buffer) < size and (data := stream.read(READ_SIZE_BYTES)):
            buffer.extend(data)
        return len(buffer) >= size

    while fill_buffer(BLOCK_HEADER.size):
        marker, size, complement = BLOCK_HEADER.unpack_from(buffer)
        records, end = None, BLOCK_HEADER.size + size
        if marker == BLOCK_MARKER and size ^ complement == 0xFFFFFFFF and size <= MAX_BLOCK_BYTES and fill_buffer(end):
            records = _decode_block(buffer[BLOCK_HEADER.size : end])
        if records is None:
            next_marker = buffer.find(BLOCK_MARKER, 1)
            end = next_marker if next_marker > 0 else len(buffer) - len(BLOCK_MARKER)
            if not any(
                buffer.startswith(line[:end]) for line in READABLE_FIRST_LINES
            ):  # concatenated files repeat the first line
                skipped_bytes += end
        del buffer[:end]
        yield from records or ()
    if skipped_bytes or buffer:
        log.warning(
            "skipped a torn or damaged part of the recording", file=source_name, bytes=skipped_bytes + len(buffer)
        )


def _decode_block(body: bytearray) -> list[Record] | None:
    """Return the records of a block's body, or None if it is corrupt or decompresses past the size limit."""
    decompressor = zlib.decompressobj()
    try:
        packed = decompressor.decompress(body, MAX_BLOCK_BYTES)
        return _record_decoder.decode(packed) if decompressor.eof else None
    except zlib.error, msgspec.MsgspecError, UnicodeDecodeError:
        return None
