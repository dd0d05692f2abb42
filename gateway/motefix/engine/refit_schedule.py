"""When the accumulated reference links and tag samples justify another fit."""

from dataclasses import dataclass

import numpy as np

from motefix_calibration.geometry import ReferencePoints
from motefix_calibration.link_statistics import LinkStatistics


@dataclass(frozen=True)
class RefitParameters:
    """The refit schedule. The defaults give refits after 0, 4, 16, 64 and 256 s, and then every ten minutes."""

    initial_interval_s: float = 4.0
    backoff_factor: float = 4.0
    max_interval_s: float = 600.0
    link_growth_ratio: float = 1.1
    """Growth in the number of linked pairs that shortens the interval, as when more anchors are switched on."""
    growth_interval_s: float = 30.0
    """The interval after such growth."""
    sample_interval_s: float = 2.0
    sample_backoff_factor: float = 2.0
    """These two apply while there is no reference link: the fits are cheap, and the tags are the only evidence."""
    change_interval_s: float = 20.0
    """From a change of an anchor's links until the refit, during which those links are measured again."""


class RefitScheduler:
    """Schedules refits with exponential backoff, and only when there are observations that no fit has used."""

    def __init__(
        self,
        points: ReferencePoints,
        links: LinkStatistics,
        is_fitted: bool,
        parameters: RefitParameters = RefitParameters(),
    ) -> None:
        """The initial `links` are due at the first tick or, if `is_fitted`, after the second backoff interval."""
        self._parameters = parameters
        self._is_pair_linked = np.zeros((points.point_count, points.anchor_count), bool)
        self._has_new_data = self._has_changed = False
        self.has_links = False
        """Some reference link has arrived."""
        self.record_links(links)
        self._fitted_pair_count = np.count_nonzero(self._is_pair_linked)
        self._interval_s = 0.0
        if is_fitted and len(links):
            self._interval_s = parameters.backoff_factor * parameters.initial_interval_s

    def record_links(self, links: LinkStatistics) -> None:
        """Note that `links` have arrived, and which pairs of a reference point and an anchor they join."""
        self._has_new_data |= bool(len(links))
        self.has_links |= bool(len(links))
        low, high = np.minimum(links.tx, links.rx), np.maximum(links.tx, links.rx)
        has_anchor = low < self._is_pair_linked.shape[1]
        self._is_pair_linked[high[has_anchor], low[has_anchor]] = True

    def record_samples(self, are_sufficient: bool) -> None:
        """Note that tag samples have arrived, and whether there are now enough for a fit."""
        self._has_new_data |= are_sufficient

    def record_change(self, elapsed_s: float) -> None:
        """Bring the next refit forward, after an anchor's links changed `elapsed_s` after the last refit."""
        self._interval_s = elapsed_s + self._parameters.change_interval_s
        self._has_changed = True

    def is_refit_due(self, elapsed_s: float) -> bool:
        """`elapsed_s` counts from the last refit, or else from the first tick."""
        if not self._has_new_data:
            return False
        if elapsed_s >= self._interval_s or (not self._fitted_pair_count and self._is_pair_linked.any()):
            return True
        parameters = self._parameters
        return elapsed_s >= parameters.growth_interval_s and bool(
            np.count_nonzero(self._is_pair_linked) > parameters.link_growth_ratio * self._fitted_pair_count
        )

    def record_refit(self, is_provisional: bool = False) -> None:
        """Note that all links so far are being fitted, and lengthen the interval. A provisional fit is repeated."""
        parameters = self._parameters
        interval_s = max(parameters.backoff_factor * self._interval_s, parameters.initial_interval_s)
        if not self.has_links:
            interval_s = max(parameters.sample_backoff_factor * self._interval_s, parameters.sample_interval_s)
        elif not self._fitted_pair_count:
            interval_s = parameters.initial_interval_s
        elif self._has_changed:
            interval_s = parameters.backoff_factor * parameters.change_interval_s
        self._has_new_data, self._has_changed = is_provisional, False
        self._fitted_pair_count = np.count_nonzero(self._is_pair_linked)
        self._interval_s = min(interval_s, parameters.max_interval_s)
