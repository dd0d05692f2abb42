"""The state of the radio network: its delivery ratio, its load, and whether it is congested."""

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from motefix.messages import Congestion, RadioHealth
from motefix_protocol.control import MAX_CENSORING_LEVEL, MIN_CENSORING_LEVEL, SUPERFRAME_S, LoadReport
from motefix_protocol.reports import MoteStatistics

WINDOW_S = 60.0
"""Over which the delivery ratio is computed, and for which a load report is current."""
MIN_REPORT_COUNT = 50
"""In the window, for a low delivery ratio to count as a problem."""
MIN_DELIVERY_RATIO = 0.75
"""A full network that is working as designed delivers about 0.95."""


class _Totals(NamedTuple):
    t: float
    received_count: int
    lost_count: int


class RadioMonitor:
    """Summarizes the motes' statistics over a sliding window."""

    def __init__(self, tick_interval_s: float) -> None:
        self._tick_interval_s = tick_interval_s
        self._history: deque[_Totals] = deque()

    def assess_network(self, t: float, motes: Collection[MoteStatistics]) -> tuple[RadioHealth | None, list[str]]:
        """Return the network's state at `t` and its problems. The state is None without motefix's firmware."""
        if not motes:
            return None, []
        received_count, lost_count = self._count_recent_reports(t, motes)
        report_count = received_count + lost_count
        delivery_ratio = round(received_count / report_count, 3) if report_count else None
        is_lossy = report_count >= MIN_REPORT_COUNT and received_count < MIN_DELIVERY_RATIO * report_count
        problems = []
        if is_lossy:
            problems.append(
                f"radio congestion or interference: fewer than {MIN_DELIVERY_RATIO:.0%} of the motes' reports arrive; "
                "add a sink, leave out busy channels, or flash motes that have firmware 0.1"
            )
        loads = [mote.load for mote in motes if mote.load and t - mote.load_received_at <= WINDOW_S]
        if not loads:
            return RadioHealth(delivery_ratio, "overloaded" if is_lossy else "none"), problems
        tag_interval_s = max(load.tag_superframes for load in loads) * SUPERFRAME_S
        is_slowed = tag_interval_s > self._tick_interval_s
        if is_slowed:
            problems.append(
                f"tags beacon every {tag_interval_s:g} s, because of radio congestion or --tag-ms, which is longer "
                f"than locate.interval = {self._tick_interval_s:g}: raise that and --report-ms to match"
            )
        health = RadioHealth(
            delivery_ratio,
            _classify_congestion(loads, is_lossy),
            channel_load=max(load.contention_percent for load in loads) / 100,
            slot_load=max(load.slot_percent for load in loads) / 100,
            serial_load=max(load.serial_percent for load in loads) / 100,
            tag_interval_s=tag_interval_s,
        )
        return health, problems

    def _count_recent_reports(self, t: float, motes: Collection[MoteStatistics]) -> tuple[int, int]:
        """Return how many reports were received and lost in the window that ends at `t`."""
        sequences = [mote.sequence for mote in motes]
        totals = _Totals(t, sum(s.received_count for s in sequences), sum(s.lost_count for s in sequences))
        self._history.append(totals)
        while not 0 <= t - self._history[0].t <= WINDOW_S:
            self._history.popleft()
        first = self._history[0]
        # A late report reduces the lost count, and an evicted mote reduces both.
        return max(totals.received_count - first.received_count, 0), max(totals.lost_count - first.lost_count, 0)


def _classify_congestion(loads: Collection[LoadReport], is_lossy: bool) -> Congestion:
    level = max(load.congestion_level for load in loads)
    if is_lossy or level > MAX_CENSORING_LEVEL:
        return "overloaded"
    return "censoring" if level >= MIN_CENSORING_LEVEL else "none"
