"""Distinguishes a tag that has gone silent from one that nothing can hear."""

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.tags import TagRecord
from motefix_calibration.arrays import FloatArray
from motefix_calibration.link_statistics import LinkStatistics

COVERAGE_WINDOW_FRACTION = 0.5
"""The part of `lost_after`, at its end, in which the anchors or sinks must have been active."""


class CoverageMonitor:
    def __init__(self, config: EngineConfig) -> None:
        self.has_sink_traffic = False
        self._window_s = COVERAGE_WINDOW_FRACTION * config.lost_after
        self._reports_continuously = np.zeros(config.points.anchor_count, bool)
        """The anchor hears other anchors, so it reports whether or not a tag is near."""

    def record_links(self, reference_links: LinkStatistics) -> None:
        """Note which anchors hear other anchors."""
        is_between_anchors = np.maximum(reference_links.tx, reference_links.rx) < len(self._reports_continuously)
        self._reports_continuously[reference_links.rx[is_between_anchors]] = True

    def is_tag_covered(self, t: float, tag: TagRecord, anchor_report_times: FloatArray) -> bool:
        """Return whether the network would have heard `tag` at its last position, had it transmitted.

        The anchors that last heard it decide, if one still reports or if their silence is abnormal. Where anchors only
        receive, silence is normal with no tag in range, so any activity on the site counts as coverage.
        """
        is_active = t - anchor_report_times <= self._window_s
        if tag.rssi_dbm is not None:
            has_heard_tag = np.isfinite(tag.rssi_dbm)
            if is_active[has_heard_tag].any():
                return True
            if self._reports_continuously[has_heard_tag].any():
                return False
        return self.has_sink_traffic or bool(is_active.any())
