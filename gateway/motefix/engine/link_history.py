"""Accumulation of link statistics, with and without exponential forgetting."""

from dataclasses import dataclass, replace

import numpy as np

from motefix_calibration.arrays import IntArray
from motefix_calibration.fault_detection.changes import detect_changed_anchors
from motefix_calibration.link_statistics import LinkStatistics

MAX_PENDING_ROWS = 100_000
"""Rows are aggregated once there are this many, or as many as are already aggregated: amortized linear time."""
BATCH_OVERHEAD_ROWS = 100
"""The memory of one batch's array objects, in rows."""


class LinkAccumulator:
    """Aggregates batches of links in memory that grows with the number of distinct links, not of readings."""

    def __init__(self) -> None:
        self._batches = [LinkStatistics.empty()]
        self._pending_row_count = 0

    def add_links(self, links: LinkStatistics) -> None:
        self._batches.append(links)
        self._pending_row_count += len(links) + BATCH_OVERHEAD_ROWS
        if self._pending_row_count > max(MAX_PENDING_ROWS, len(self._batches[0])):
            self.aggregate()

    def remove_nodes(self, nodes: IntArray) -> None:
        """Discard all links so far that have an end in `nodes`."""
        self._batches = [links[~(np.isin(links.tx, nodes) | np.isin(links.rx, nodes))] for links in self._batches]

    def aggregate(self) -> LinkStatistics:
        """Return all links so far, with one row for each transmitter, receiver and channel."""
        if self._pending_row_count:
            self._batches = [LinkStatistics.concatenate(self._batches).aggregate()]
            self._pending_row_count = 0
        return self._batches[0]


@dataclass(frozen=True)
class DecayParameters:
    """The exponential forgetting of reference links."""

    half_life_s: float = 600.0
    """Of a reading's weight. Equal to the longest refit interval, so that each refit halves the past."""
    min_count: float = 0.2
    """A link whose decayed reading count is at most this is dropped."""
    max_rows: int = 2_000_000
    """Bounds memory. Beyond it the links with the fewest readings are dropped."""


class LinkHistory:
    """Reference links under exponential forgetting: count = old_count * 2^(-elapsed / half_life) + new_count.

    A link decays only if its transmitter and its receiver both occur in the new links. A survey and the links of an
    idle anchor cannot be measured again, and so keep their weight.
    """

    def __init__(self, links: LinkStatistics, parameters: DecayParameters = DecayParameters()) -> None:
        self._parameters = parameters
        self._committed = links
        self._recent = LinkAccumulator()
        self._window = LinkAccumulator()
        """The links since the last test for changes. They are not yet in `_recent`."""

    def add_links(self, links: LinkStatistics) -> None:
        self._window.add_links(links)

    def discard_changed_anchors(self, anchor_count: int) -> bool:
        """Test the links since the last call against the committed ones, and return whether any anchor has changed.

        Such an anchor's links to other anchors are discarded, or they would mask its move for several half-lives.
        """
        window, self._window = self._window.aggregate(), LinkAccumulator()
        changed = detect_changed_anchors(self._committed, window, anchor_count)
        self._recent.add_links(window)
        if not len(changed):
            return False

        def discard(links: LinkStatistics) -> LinkStatistics:
            is_changed = np.isin(links.tx, changed) | np.isin(links.rx, changed)
            return links[~is_changed | (np.maximum(links.tx, links.rx) >= anchor_count)]

        recent, self._recent = discard(self._recent.aggregate()), LinkAccumulator()
        self._recent.add_links(recent)
        self._committed = discard(self._committed)
        return True

    def merge_links(self, elapsed_s: float) -> LinkStatistics:
        """Return the recent links merged with the committed ones, which are decayed by at most one half-life."""
        parameters, old = self._parameters, self._committed
        recent = LinkStatistics.concatenate([self._recent.aggregate(), self._window.aggregate()])
        decay = 0.5 ** (min(elapsed_s, parameters.half_life_s) / parameters.half_life_s)
        is_renewable = np.isin(old.tx, recent.tx) & np.isin(old.rx, recent.rx)
        count = np.where(is_renewable, old.count * decay, old.count)
        decayed = replace(old, count=count)[count > parameters.min_count]
        links = LinkStatistics.concatenate([decayed, recent]).aggregate()
        if len(links) <= parameters.max_rows:
            return links
        return links[np.sort(np.argsort(-links.count)[: parameters.max_rows])]

    def commit_links(self, elapsed_s: float) -> LinkStatistics:
        """Make the result of `merge_links` the committed links, and return it."""
        self._committed = self.merge_links(elapsed_s)
        self._recent, self._window = LinkAccumulator(), LinkAccumulator()
        return self._committed

    def replace_committed_links(self, links: LinkStatistics) -> None:
        self._committed = links
