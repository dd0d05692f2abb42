"""The units in which firmware reports RSSI. Their ranges overlap, so a unit is declared and never inferred."""

from typing import Any, Literal, NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray

from motefix_protocol.cc2420 import NOISE_OFFSET, RSSI_OFFSET

Unit = Literal["dbm", "dbm-u8", "dbm-u16", "register", "register-u8", "register-u16", "read-rssi"]


class Scale(NamedTuple):
    """The conversion of one unit to dBm."""

    unsigned_bits: int
    """Width of a two's complement value that is reported as unsigned; 0 if the value keeps its sign."""
    offset_db: int


SCALES: frozendict[Unit, Scale] = frozendict(
    {
        "dbm": Scale(0, 0),
        "dbm-u8": Scale(8, 0),
        "dbm-u16": Scale(16, 0),
        "register": Scale(0, RSSI_OFFSET),
        "register-u8": Scale(8, RSSI_OFFSET),
        "register-u16": Scale(16, RSSI_OFFSET),
        "read-rssi": Scale(0, NOISE_OFFSET),
    }
)


def convert_to_dbm(values: NDArray[Any], unit: Unit) -> NDArray[np.float64]:
    """Convert RSSI `values` of any shape from `unit` to dBm: restore the sign, then add the unit's offset."""
    bits, offset_db = SCALES[unit]
    is_negative = (values >= 2**bits / 2) & (values < 2**bits) if bits else False
    return np.asarray(values - np.where(is_negative, 2.0**bits, 0.0) + offset_db)
