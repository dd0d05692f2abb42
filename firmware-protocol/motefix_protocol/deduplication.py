"""Sliding-window duplicate detection for the reports of one address.

A report is identified by its origin's boot number and a 16-bit sequence number. The tracker tolerates reordering and
wraparound, and distinguishes a reboot from two motes that share an address.
"""

from dataclasses import dataclass

WINDOW_SIZE = 1024
"""By how many sequence numbers a duplicate may lag the newest report."""
DUPLICATE_TIMEOUT_S = 10.0
"""An old sequence number that arrives later than this after the last new report is a reboot with the same number."""
MAX_TRACKED_BOOTS = 4
CONFLICT_ALTERNATIONS = 4
"""Returns to an earlier boot number that indicate a second mote. Fewer can be reports that a relay delayed."""
CONFLICT_TIMEOUT_S = 120.0
"""An address conflict ends when one boot number has been the only one for this long."""

_WINDOW_MASK = (1 << WINDOW_SIZE) - 1


@dataclass(slots=True)
class _Window:
    """The sequence numbers received from one boot."""

    highest_sequence: int
    last_received: float
    bitmap: int = 1
    """Bit n is set if `highest_sequence - n` was received."""
    span: int = 0
    """`highest_sequence` minus the first sequence number received, without wraparound."""


class SequenceTracker:
    """Counts the received, duplicate and lost reports of one address. Times are in seconds, or NaN if unknown."""

    __slots__ = (
        "_alternation_count",
        "_last_alternation",
        "_last_boot",
        "_windows",
        "duplicate_count",
        "lost_count",
        "reboot_count",
        "received_count",
    )

    def __init__(self) -> None:
        self.received_count = self.duplicate_count = self.lost_count = self.reboot_count = 0
        self._windows: dict[int, _Window] = {}  # by boot number, least recently used first
        self._last_boot = -1
        self._alternation_count = 0
        self._last_alternation = 0.0

    @property
    def has_address_conflict(self) -> bool:
        """Whether two motes are using the address."""
        return self._alternation_count >= CONFLICT_ALTERNATIONS

    def accept(self, boot: int, sequence: int, t: float) -> bool:
        """Count a report that arrived at time `t`, and return False if it is a duplicate."""
        window = self._windows.get(boot)
        if window is None:
            self._add_boot(boot, sequence, t)
        elif not self._update_window(window, sequence, t):
            self.duplicate_count += 1
            return False
        elif boot != self._last_boot:
            self._alternation_count += 1
            self._last_alternation = t
            self._windows[boot] = self._windows.pop(boot)
        elif self._alternation_count and t - self._last_alternation > CONFLICT_TIMEOUT_S:
            self._alternation_count = 0
        self._last_boot = boot
        self.received_count += 1
        return True

    def _add_boot(self, boot: int, sequence: int, t: float) -> None:
        self.reboot_count += bool(self._windows)
        if not self.has_address_conflict:
            self._alternation_count = 0
        if len(self._windows) == MAX_TRACKED_BOOTS:
            del self._windows[next(iter(self._windows))]
        self._windows[boot] = _Window(sequence, t)

    def _update_window(self, window: _Window, sequence: int, t: float) -> bool:
        """Mark `sequence` as received in `window`, and return False if it was marked already."""
        advance = ((sequence - window.highest_sequence + 0x8000) & 0xFFFF) - 0x8000  # serial number arithmetic
        lag = -advance
        if advance > 0:
            self.lost_count += advance - 1
            window.highest_sequence = sequence
            window.bitmap = (window.bitmap << advance | 1) & _WINDOW_MASK
            window.span += advance
        elif lag >= WINDOW_SIZE or t - window.last_received > DUPLICATE_TIMEOUT_S:
            self.reboot_count += sequence < WINDOW_SIZE  # otherwise it was unreachable for half the sequence space
            window.highest_sequence, window.bitmap, window.span = sequence, 1, 0
        elif window.bitmap >> lag & 1:
            return False
        else:
            window.bitmap |= 1 << lag
            self.lost_count -= lag < window.span
        window.last_received = t
        return True
