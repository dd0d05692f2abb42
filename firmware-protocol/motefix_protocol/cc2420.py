"""RSSI scales, transmit powers and channels of the CC2420 radio."""

RSSI_OFFSET = -45
"""Added to the signed RSSI register to give dBm."""

NOISE_OFFSET = -172
"""Added to the value of TinyOS's `ReadRssi` to give dBm."""

PA_LEVEL_DBM = frozendict({3: -25, 7: -15, 11: -10, 15: -7, 19: -5, 23: -3, 27: -1, 31: 0})
"""Transmit power for each PA_LEVEL that the data sheet specifies."""

CHANNELS = range(11, 27)
"""The IEEE 802.15.4 channels at 2.4 GHz."""


def dbm_to_register(rssi_dbm: float) -> int:
    """Return the signed 8-bit RSSI register value that is nearest to `rssi_dbm`."""
    return max(-128, min(127, round(rssi_dbm) - RSSI_OFFSET))
