"""An open input file or pipe: decompression, look-ahead for format detection, and reading in blocks of lines."""

import io
import re
from collections.abc import Buffer, Callable, Iterable, Iterator
from functools import cached_property
from typing import BinaryIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zlib

from motefix import limits
from motefix.decoding.diagnostics import InputDiagnostics
from motefix.errors import InputError
from motefix.inputs.point_registry import PointRegistry
from motefix.site.sinks import Sink
from motefix.tables.reader import HEAD_LINE_COUNT
from motefix.tables.text import LineTooLongError, decode_text, read_line_blocks, terminate_last_line
from motefix_calibration.progress import ProgressCallback

HEAD_BYTES = 65_536
"""The look-ahead from which the format is detected."""
BLOCK_BYTES = 400_000
"""Large enough to amortize numpy's overhead per call, and small enough for the processor's cache."""

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    rb"BZh[1-9]1AY": lambda stream: bz2.BZ2File(stream),
    rb"\xfd7zXZ\x00": lambda stream: lzma.LZMAFile(stream),  # noqa: SIM115
}
"""By a regular expression for the magic number."""
_ANSI_COLOR = re.compile(r"\x1b\[[0-9;]{0,20}m")


class InputSource:
    """A file or pipe, decompressed if necessary, whose first HEAD_BYTES can be inspected before it is read."""

    def __init__(
        self, name: str, stream: BinaryIO, sink: Sink, default_sender: str | None, on_read: ProgressCallback | None
    ) -> None:
        self.name = name
        self.sink = sink
        """The sink that wrote the file, with the message layouts and patterns of its firmware."""
        self.default_sender = default_sender
        """The sender's id for lines that name none."""
        self.diagnostics = InputDiagnostics()
        self.block_bytes = BLOCK_BYTES
        self.is_format_declared = False
        """The user has given --format."""
        self.point_registry: PointRegistry | None = None
        """Shared by the files of one input, if there are several."""
        peekable = _PeekableStream(name, stream, on_read)
        for magic, decompress in _DECOMPRESSORS.items():
            if re.match(magic, peekable.head):
                peekable = _PeekableStream(name, decompress(io.BufferedReader(peekable)), None)
                break
        self.head = peekable.head
        self.stream: BinaryIO = io.BufferedReader(peekable, HEAD_BYTES)

    @property
    def table_block_bytes(self) -> int:
        """The block size for a table, whose parser has a larger overhead for each block than the logs' parsers."""
        return 3 * self.block_bytes

    @cached_property
    def head_text(self) -> str:
        """`head`, decoded and cleaned as `read_text_blocks` does it."""
        return _remove_terminal_artifacts(decode_text(self.head))

    @cached_property
    def head_lines(self) -> list[str]:
        """The first whole lines of `head_text`."""
        lines = self.head_text.split("\n")
        is_cut = len(self.head) == HEAD_BYTES and len(lines) > 1
        return lines[: min(len(lines) - is_cut, HEAD_LINE_COUNT)]

    def replace_content(self, data: bytes) -> None:
        """Continue as if the file held `data`. Must be called before `head_text` and `head_lines` are read."""
        self.head, self.stream = data[:HEAD_BYTES], io.BytesIO(data)

    def read_text_blocks(self, record_marker: str = "", preprocess: Callable[[str], str] = str) -> Iterator[str]:
        """Yield the text in blocks of whole lines, each passed through `preprocess` before it is cut.

        A multi-line record, whose first line contains `record_marker`, is never split between blocks.
        """
        remainder, line_count = "", 0
        blocks = map(_remove_terminal_artifacts, read_line_blocks(self.stream, self.block_bytes))
        try:
            for new_text in terminate_last_line(blocks, self.name, may_end_in_rssi=True):
                line_count += new_text.count("\n")
                block = preprocess(remainder + new_text)
                last_record = block.rfind(record_marker, -limits.MAX_LINE_BYTES)
                end = block.rfind("\n", 0, last_record if last_record >= 0 else None) + 1
                remainder = block[end:]
                yield block[:end]
                if len(remainder) > 2 * limits.MAX_LINE_BYTES:
                    raise LineTooLongError
        except LineTooLongError as error:
            raise InputError(f"{self.name}, line {line_count + 1}: {error}; is the file a log?") from None
        yield remainder

    def split_records(self, pattern: re.Pattern[str], blocks: Iterable[str]) -> Iterator[list[list[str]]]:
        """Yield for each block one column per group of `pattern`. Lines outside its matches are counted as `other`."""
        for block in blocks:
            unmatched_text, *columns = split_into_columns(pattern, block)
            self.diagnostics.counters.other += sum(map(bool, "".join(unmatched_text).split("\n")))
            if columns[0]:
                yield columns


def split_into_columns(pattern: re.Pattern[str], text: str) -> list[list[str]]:
    """Return the text between the matches of `pattern`, then one list for each group. Faster than `findall`."""
    parts, column_count = pattern.split(text), pattern.groups + 1
    return [parts[column::column_count] for column in range(column_count)]


def _remove_terminal_artifacts(text: str) -> str:
    """Remove ANSI colors, and replace no-break spaces."""
    return _ANSI_COLOR.sub("", text).replace("\N{NO-BREAK SPACE}", " ")


class _PeekableStream(io.RawIOBase):
    """Reads `head` from a stream that may not be seekable, and then delivers the whole stream, `head` included."""

    def __init__(self, name: str, stream: BinaryIO | io.BufferedIOBase, on_read: ProgressCallback | None) -> None:
        self._name, self._stream, self._on_read = name, stream, on_read
        self.head = self._read_underlying(HEAD_BYTES)
        self._unread_head = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = self._unread_head.read(len(view)) or self._read_underlying(len(view))
        view[: len(data)] = data
        return len(data)

    def _read_underlying(self, size: int) -> bytes:
        """Read `size` bytes from the wrapped stream, reporting progress and translating decompression errors."""
        try:
            data = self._stream.read(size)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(
                f"{self._name}: the compressed stream is truncated or corrupt; zcat, bzcat or xzcat recovers its start"
            ) from None
        if self._on_read:
            self._on_read(len(data))
        return data
