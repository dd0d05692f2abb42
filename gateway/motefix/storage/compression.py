"""The encoding of the state database's large values: MessagePack in a Zstandard frame with a checksum."""

from compression import zstd
from typing import Any

import msgspec

from motefix.storage.database import StoreError

_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 7, zstd.CompressionParameter.checksum_flag: 1}


_DICTIONARY_VALUES = (
    {"type": "tag", "id": "", "state": "located", "reason": "not heard for ", "last_seen": 0, "last_zone": "stale"},
    {"type": "zone", "id": "", "zone": "", "event": "enter", "reason": "moved"},
    {"type": "zone", "id": "", "zone": "", "event": "exit", "reason": "moved"},
    {"type": "fix", "id": "", "x": True, "y": True, "radius95": True, "floor": 0, "anchors": True},
    {"anchors": True, "solver": "radiomap", "calibration": "site", "flags": [], "zone": "", "zone_probability": True},
    {"latitude": True, "longitude": True, "zones": [], "moving": False, "stationary_since": 0, "covariance": 0},
    {"moving": True, "xx": True, "xy": True, "yy": True},
)
"""The text that most history values share. It is part of format version 1, and must never change."""
_DICTIONARY = zstd.ZstdDict(msgspec.msgpack.encode(_DICTIONARY_VALUES), is_raw=True)


class CorruptValueError(StoreError):
    """A stored value fails its checksum or its schema."""


def pack_value(value: object) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(value), options=_OPTIONS, zstd_dict=_DICTIONARY)


def unpack_value[T](data: bytes, decoder: msgspec.msgpack.Decoder[T]) -> T:
    """Invert `pack_value`. Raises CorruptValueError."""
    try:
        return decoder.decode(zstd.decompress(data, _DICTIONARY))
    except (zstd.ZstdError, msgspec.MsgspecError, TypeError) as error:
        raise CorruptValueError(f"a stored value is corrupt: {error}") from None


def decode_state(data: bytes, state_type: Any) -> Any:
    """Decode a small, uncompressed MessagePack value. Raises CorruptValueError."""
    try:
        return msgspec.msgpack.decode(data, type=state_type)
    except (msgspec.MsgspecError, UnicodeDecodeError, TypeError) as error:
        raise CorruptValueError(f"a stored value is corrupt: {error}") from None
