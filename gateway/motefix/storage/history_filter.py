"""Selects the messages that history keeps: every event and status, and the fixes that say something new."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from motefix.messages import EmitterEvent, Fix, Message, TagStatus, ZoneEvent
from motefix.storage.history_codec import HistoryMessage, get_time


@dataclass(frozen=True)
class DeadBandParameters:
    """The dead bands are a fraction of a fix's usual error, so that the stored track is as accurate as the live one."""

    moving_dead_band_m: float = 0.25
    stationary_dead_band_m: float = 0.5
    untracked_radius_fraction: float = 0.5
    """Without a motion verdict, fixes scatter independently: the dead band is at least this part of `radius95`."""
    min_interval_s: float = 1.0
    heartbeat_s: float = 60.0
    """A located tag has a stored fix at least this often."""


PARAMETERS = DeadBandParameters()
TIME_TOLERANCE_S = 1e-3


class HistoryFilter:
    def __init__(self) -> None:
        self._stored_fixes: dict[str, Fix] = {}
        self._skipped_fixes: dict[str, Fix] = {}
        """Each tag's latest fix, if it was not stored."""

    def select_messages(self, messages: Iterable[Message]) -> list[HistoryMessage]:
        """Return what to store of one tick. When a tag falls silent, its last fix is stored too."""
        selected: list[HistoryMessage] = []
        for message in messages:
            if type(message) is Fix:
                if _is_significant(message, self._stored_fixes.get(message.id)):
                    self._stored_fixes[message.id] = message
                    self._skipped_fixes.pop(message.id, None)
                    selected.append(message)
                else:
                    self._skipped_fixes[message.id] = message
            elif isinstance(message, TagStatus | ZoneEvent | EmitterEvent):
                if isinstance(message, TagStatus) and message.state != "located":
                    self._stored_fixes.pop(message.id, None)
                    if last_fix := self._skipped_fixes.pop(message.id, None):
                        selected.append(last_fix)
                selected.append(message)
        return selected

    def take_skipped_fixes(self) -> list[Fix]:
        """Return each tag's last fix that was not stored, at the end of a run."""
        fixes, self._skipped_fixes = list(self._skipped_fixes.values()), {}
        return fixes


def _is_significant(fix: Fix, stored: Fix | None) -> bool:
    """Return whether `fix` has other zones, floor or motion than `stored`, is outside its dead band, or is due."""
    if not stored or fix.zones != stored.zones or fix.floor != stored.floor or fix.moving != stored.moving:
        return True
    elapsed_s = abs(get_time(fix) - get_time(stored)) + TIME_TOLERANCE_S
    if elapsed_s >= PARAMETERS.heartbeat_s:
        return True
    dead_band_m = PARAMETERS.moving_dead_band_m if fix.moving else PARAMETERS.stationary_dead_band_m
    if fix.moving is None:
        dead_band_m = max(dead_band_m, PARAMETERS.untracked_radius_fraction * fix.radius95)
    return elapsed_s >= PARAMETERS.min_interval_s and math.hypot(fix.x - stored.x, fix.y - stored.y) >= dead_band_m
