"""Clocks to inject in place of the system's."""

import time
from dataclasses import dataclass


@dataclass
class OffsetClock:
    """The system clock plus adjustable offsets."""

    monotonic_offset_s: float = 0.0
    wall_offset_s: float = 0.0

    def monotonic(self):
        return time.monotonic() + self.monotonic_offset_s

    def time(self):
        return time.time() + self.wall_offset_s

    def advance(self, seconds):
        self.monotonic_offset_s += seconds
        self.wall_offset_s += seconds
