"""Finds the motes that are attached by USB."""

import re
from pathlib import Path

SERIAL_BY_ID_DIRECTORY = Path("/dev/serial/by-id")

# Matched by product name, because their USB id is that of many unrelated FTDI adapters.
_MOTE_NAME = re.compile("telos|tmote|cm5000", re.IGNORECASE)


def find_attached_motes() -> list[str]:
    """Return the persistent device paths of all TelosB and compatible motes, sorted."""
    return sorted(str(path) for path in SERIAL_BY_ID_DIRECTORY.glob("*") if _MOTE_NAME.search(path.name))


def find_serial_ports() -> tuple[list[str], list[str]]:
    """Return the persistent device paths of the attached motes, and those of all other USB serial ports."""
    mote_ports = find_attached_motes()
    return mote_ports, sorted({*map(str, SERIAL_BY_ID_DIRECTORY.glob("*"))} - {*mote_ports})
