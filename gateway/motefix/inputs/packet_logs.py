"""Files of TinyOS packets: raw serial dumps, and the output of Listen, seriallisten, sflisten and prettylisten."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from motefix.inputs.pattern_times import parse_pattern_times
from motefix.inputs.source import InputSource, split_into_columns
from motefix.readings import Readings
from motefix_protocol.framing import contains_frame
from motefix_protocol.packets import encode_header, normalize_packets
lazy from motefix.decoding.decoder import Chunk, StreamDecoder

_LISTEN_LINE = re.compile(
    r"^[ \t]*+(?:([0-9]{9,10}(?:\.[0-9]+)?):?[ \t]+)?([0-9a-fA-F]{2} [0-9a-fA-F ]{14,750})$", re.MULTILINE
)
_PRETTYLISTEN_RECORD = re.compile(
    r"^(dest \d{1,5}, src \d{1,5}, length \d{1,3}, group \d{1,3}, type \d{1,3}) *\n([0-9a-fA-F \t]{0,750})$",
    re.MULTILINE,
)
_WHOLE_BYTES = re.compile(r"(?:\s*+\w\w)*+\s*")
# The C tools buffer stdout but not stderr, so in a common file their notes appear in the middle of lines.
_remove_stderr_notes = partial(re.compile(r"Note: \w{1,20}\n").sub, "")


class RawDump:
    """The bytes of a serial line, as `cat /dev/ttyUSB0` saves them."""

    def matches_head(self, source: InputSource) -> bool:
        return contains_frame(source.head)

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        decoder = _create_decoder(source)
        while data := source.stream.read(source.block_bytes):
            decoder.feed(Chunk(0, math.nan, data))
            yield decoder.take_readings()


class ListenLog:
    """One packet per line in hexadecimal, optionally after a Unix time."""

    def matches_head(self, source: InputSource) -> bool:
        _, _, hex_lines = split_into_columns(_LISTEN_LINE, source.head_text)
        return any(normalize_packets(_parse_hex_lines(hex_lines)))

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        decoder = _create_decoder(source)
        blocks = source.read_text_blocks(preprocess=_remove_stderr_notes)
        for timestamps, hex_lines in source.split_records(_LISTEN_LINE, blocks):
            t = np.array([float(timestamp) if timestamp else math.nan for timestamp in timestamps])
            yield decoder.decode_packets(normalize_packets(_parse_hex_lines(hex_lines)), t, np.zeros(len(t), int))


class PrettyListenLog:
    """Two lines per packet: the header fields in decimal, then the payload in hexadecimal."""

    def matches_head(self, source: InputSource) -> bool:
        return bool(_PRETTYLISTEN_RECORD.search(source.head_text))

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        decoder = _create_decoder(source)
        blocks = source.read_text_blocks("dest ", _remove_stderr_notes)
        for headers, payloads in source.split_records(_PRETTYLISTEN_RECORD, blocks):
            packets = list(
                map(bytes.__add__, map(_parse_header_line, headers), _parse_hex_lines(payloads), strict=True)
            )
            yield decoder.decode_packets(packets, np.full(len(packets), math.nan), np.zeros(len(packets), int))


def _create_decoder(source: InputSource) -> StreamDecoder:
    """Create a decoder for the file's sink, and make its diagnostics those of `source`."""
    decoder = StreamDecoder([source.sink], partial(parse_pattern_times, source.name))
    source.diagnostics = decoder.diagnostics[0]
    source.diagnostics.baud = None
    return decoder


def _parse_hex_lines(lines: list[str]) -> list[bytes]:
    """Convert each line from hexadecimal. A line that is truncated within a byte gives no bytes."""
    try:
        return list(map(bytes.fromhex, lines))
    except ValueError:
        return [bytes.fromhex(line) if _WHOLE_BYTES.fullmatch(line) else b"" for line in lines]


@lru_cache(maxsize=4096)
def _parse_header_line(line: str) -> bytes:
    """Convert prettylisten's header line to the header of an active message."""
    return encode_header(*map(int, re.findall(r"\d+", line)))
