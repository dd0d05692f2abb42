"""The calibration file: a JSON envelope with a version and a checksum. docs/storage.md specifies it."""

import zlib
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
import numpy as np

from motefix.calibration_state import CalibrationState
from motefix.errors import InputError
from motefix.storage.calibration_v1 import CalibrationV1
from motefix.storage.calibration_v2 import CalibrationV2

FORMAT_NAME: Final = "motefix calibration"
VERSION = 2
_SCHEMAS: dict[int, type[CalibrationV1 | CalibrationV2]] = {1: CalibrationV1, 2: CalibrationV2}


class _Envelope(msgspec.Struct):
    format: Literal["motefix calibration"]
    version: int
    crc32: int
    """Of `calibration` without white space."""
    calibration: msgspec.Raw


class _StoredArray(msgspec.Struct):
    dtype: Literal["bool", "int8", "int16", "int32", "int64", "float32", "float64"]
    shape: tuple[int, ...]
    values: list[Any]
    """In row-major order, with null for NaN."""


def encode_calibration(state: CalibrationState) -> bytes:
    """Return the content of a calibration file of the current version."""
    body = msgspec.json.encode(CalibrationV2.from_runtime(state), enc_hook=_encode_numpy_value)
    return msgspec.json.encode(_Envelope(FORMAT_NAME, VERSION, zlib.crc32(body), msgspec.Raw(body))) + b"\n"


def decode_calibration(data: bytes, source_name: str) -> CalibrationState:
    """Verify and parse the content of a calibration file. Raises InputError, which names `source_name`."""
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.version not in _SCHEMAS:
            raise InputError(
                f"{source_name}: calibration format {envelope.version}, but this motefix reads 1 to {VERSION}"
            )
        if zlib.crc32(msgspec.json.format(envelope.calibration, indent=-1)) != envelope.crc32:
            raise InputError(f"{source_name}: the calibration was damaged or edited; run `motefix calibrate` again")
        schema = _SCHEMAS[envelope.version]
        return msgspec.json.decode(envelope.calibration, type=schema, dec_hook=_decode_array).to_runtime()
    except (msgspec.MsgspecError, ValueError) as error:
        raise InputError(f"{source_name}: not a whole motefix calibration: {error}") from None


def load_calibration(path: Path) -> CalibrationState:
    return decode_calibration(path.read_bytes(), str(path))


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is absent, empty or a calibration file, so that overwriting it loses no other data."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        prefix = file.read(100)
    return not prefix or f'"{FORMAT_NAME}"'.encode() in prefix


def _encode_numpy_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return _StoredArray(value.dtype.name, value.shape, value.ravel().tolist())


def _decode_array(_: type, stored: Any) -> Any:
    array = msgspec.convert(stored, _StoredArray)
    return np.array(array.values, array.dtype).reshape(array.shape)
