"""Identification of a file's type from its first bytes, for messages about files that cannot be read."""

lazy import puremagic

from motefix.tables.printable import is_printable_text
from motefix.tables.text import decode_text

_MIN_SIGNATURE_BYTES = 3
"""A shorter signature matches line noise too often."""


def describe_binary_file(head: bytes) -> str | None:
    """Return the type of a file that is not text, by its magic number. None for text or an unknown type."""
    if head.startswith(b"MATLAB "):
        return "MATLAB MAT-file"
    if is_printable_text(decode_text(head)) and not head.startswith((b"%PDF", b"SQLite format")):
        return None
    try:
        matches = puremagic.magic_string(head)
    except puremagic.PureError:
        return None
    return next((match.name for match in matches if len(match.byte_match) >= _MIN_SIGNATURE_BYTES), None)
