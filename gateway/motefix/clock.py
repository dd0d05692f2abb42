"""The time source of the daemon and its transports. Tests and benchmarks inject their own."""

import time
from typing import Protocol


class Clock(Protocol):
    def monotonic(self) -> float:
        """Return seconds from an arbitrary origin. The value never decreases."""

    def time(self) -> float:
        """Return the Unix time in seconds. The value steps when the system clock is set."""


SYSTEM_CLOCK: Clock = time
