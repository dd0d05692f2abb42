"""Decoding of a byte stream into blocks of whole lines."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

import webencodings

from motefix import limits
from motefix.errors import InputError
from motefix.logs import get_logger

_TRUNCATED_RSSI = re.compile(r"-\d?\Z")
_WEAK_RSSI_AT_LINE_END = re.compile(r"-\d\d[\d.]*\n")
_STRONG_RSSI_AT_LINE_END = re.compile(r"-1?\d\n")


class LineTooLongError(InputError):
    """A line exceeds MAX_LINE_BYTES. The reader that counts the lines adds the location."""

    def __init__(self) -> None:
        super().__init__(f"longer than the limit of {limits.MAX_LINE_BYTES:,} characters")


def decode_chunks(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decode UTF-8, or the encoding of a byte-order mark, with universal newlines.

    Invalid bytes become U+FFFD. NULs, which a power failure leaves in a file, are removed.
    """
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    for text in webencodings.iter_decode(chunks, "utf-8")[0]:
        yield newline_decoder.decode(text.replace("\0", ""))
    yield newline_decoder.decode("", final=True)


def decode_text(data: bytes) -> str:
    """Decode all of `data` as `decode_chunks` does."""
    return "".join(decode_chunks([data]))


def read_line_blocks(stream: BinaryIO, block_bytes: int) -> Iterator[str]:
    """Yield the text of `stream` in blocks of whole lines. A last line without a line feed is a block of its own.

    Raise LineTooLongError after yielding the lines that precede an overlong one.
    """
    partial_line = ""
    for new_text in decode_chunks(iter(partial(stream.read, block_bytes), b"")):
        text, end = partial_line + new_text, 0
        while line_end := text.rfind("\n", end, end + limits.MAX_LINE_BYTES + 1) + 1:
            end = line_end
        partial_line = text[end:]
        if end:
            yield text[:end]
        if len(partial_line) > limits.MAX_LINE_BYTES:
            raise LineTooLongError
    if partial_line:
        yield partial_line


def terminate_last_line(blocks: Iterable[str], source_name: str, may_end_in_rssi: bool) -> Iterator[str]:
    """Append the missing line feed to the last block, or drop that line if a killed logger has truncated its RSSI.

    It is taken as truncated if it ends like `-6`, and the preceding block has only values below -19 at its line ends.
    """
    previous_block = ""
    for block in blocks:
        if block.endswith("\n"):
            yield block
        elif (
            may_end_in_rssi
            and _TRUNCATED_RSSI.search(block[-2:])
            and _WEAK_RSSI_AT_LINE_END.search(previous_block)
            and not _STRONG_RSSI_AT_LINE_END.search(previous_block)
        ):
            get_logger().warning("dropped the last line, which seems truncated", input=source_name)
        else:
            yield block + "\n"
        previous_block = block
