"""The dead band and rate limit for positions."""

import math

from motefix.messages import Fix

TIME_TOLERANCE_S = 1e-6
"""Absorbs the rounding error in a difference of tick times."""


class FixThrottle:
    def __init__(self, dead_band_m: float, min_interval_s: float, heartbeat_s: float) -> None:
        self._dead_band_m, self._min_interval_s, self._heartbeat_s = dead_band_m, min_interval_s, heartbeat_s
        self._last_accepted: dict[str, Fix] = {}

    def accept_fix(self, fix: Fix) -> bool:
        """Return whether to publish `fix`, and if so make it the reference for the tag's next one.

        A fix is accepted if its zones or floor changed, if the heartbeat is due, or if it lies outside the dead
        band and the minimum interval has elapsed.
        """
        previous = self._last_accepted.get(fix.id)
        if previous and (previous.zones, previous.floor) == (fix.zones, fix.floor):
            elapsed_s = abs((fix.t or 0) - (previous.t or 0)) + TIME_TOLERANCE_S
            has_moved = math.hypot(fix.x - previous.x, fix.y - previous.y) >= self._dead_band_m
            if elapsed_s < self._heartbeat_s and not (has_moved and elapsed_s >= self._min_interval_s):
                return False
        self._last_accepted[fix.id] = fix
        return True

    def remove_tag(self, tag_id: str) -> None:
        self._last_accepted.pop(tag_id, None)
