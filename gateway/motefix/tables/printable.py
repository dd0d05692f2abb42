"""The distinction between text and binary data."""

_MIN_PRINTABLE_FRACTION = 0.9
_UNPRINTABLE_CHARACTERS = dict.fromkeys({*range(32), 0xFFFD} - set(b"\t\n\r\x1b"))


def is_printable_text(text: str) -> bool:
    """Return whether at least 90% of `text` is neither control characters nor undecodable bytes."""
    return len(text.translate(_UNPRINTABLE_CHARACTERS)) >= _MIN_PRINTABLE_FRACTION * len(text)
