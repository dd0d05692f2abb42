"""Localization from a whole input at once: every tag is taken as stationary, and no reading decays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from motefix import limits
from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import CalibratedSolver
from motefix.engine.fitting import describe_survey_problem, fit_calibration
from motefix.engine.fixes import UNLOCATED_REASON, build_fixes
from motefix.engine.link_history import LinkAccumulator
from motefix.engine.registry import ClassifiedReadings, NodeRegistry, TagIdentity, TagIndex
from motefix.engine.zones import ZoneClassifier
from motefix.errors import InputError
from motefix.events import Event
from motefix.logs import get_logger
from motefix.messages import Message, TagStatus
from motefix.offline.recorded_positions import PositionsChanged, resolve_recorded_positions
from motefix.readings import Readings
from motefix.solvers.base import TagMeasurements
from motefix_calibration.arrays import FloatArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics

log = get_logger()


@dataclass(frozen=True)
class AggregatedLinks:
    """The link statistics of a whole input."""

    reference_links: LinkStatistics
    tags: list[TagIdentity]
    """One for each row of `measurements`."""
    measurements: TagMeasurements
    t: float | None
    """Of the latest reading; None if the input has no timestamps."""
    config: EngineConfig
    """The site's, with any anchor that has moved since a recording at its recorded position."""


class _ThresholdAverage:
    """Each anchor's mean censoring threshold over the batches in which it stated one, or omitted nothing."""

    UNCENSORED_DBM = -100.0
    """Stands for no threshold. It is below any receiver's sensitivity."""

    def __init__(self, anchor_count: int) -> None:
        self._sums_dbm, self._batch_counts = np.zeros((2, anchor_count))
        self._is_censored = False

    def add_batch(self, batch: ClassifiedReadings) -> None:
        self._is_censored |= batch.threshold_dbm is not None
        threshold_dbm = np.maximum(-np.inf if batch.threshold_dbm is None else batch.threshold_dbm, self.UNCENSORED_DBM)
        is_stated = batch.reporting_anchors & (threshold_dbm < np.inf)
        self._sums_dbm += np.where(is_stated, threshold_dbm, 0)
        self._batch_counts += is_stated

    def compute_means(self) -> FloatArray | None:
        """Return `TagMeasurements.threshold_dbm` for the whole input."""
        if not self._is_censored:
            return None
        return np.where(self._batch_counts > 0, self._sums_dbm / np.maximum(self._batch_counts, 1), np.inf)


def aggregate_readings(
    config: EngineConfig,
    events: Iterable[Event],
    include_tags: bool = True,
    select_tag_readings: Callable[[Readings], Readings] | None = None,
) -> AggregatedLinks:
    """Consume `events`, and return the statistics of each reference link and, if `include_tags`, of each tag link.

    `select_tag_readings` filters each batch for the tags alone. If an anchor moved between two recorded runs, only its
    links from the later position are kept.
    """
    registry, tag_index = NodeRegistry(config), TagIndex()
    reference_links, tag_links = LinkAccumulator(), LinkAccumulator()
    live_anchors = np.zeros(config.points.anchor_count, bool)
    thresholds = _ThresholdAverage(config.points.anchor_count)
    latest_time = -np.inf
    for readings in resolve_recorded_positions(config, events):
        if isinstance(readings, PositionsChanged):
            moved_points = np.flatnonzero((readings.config.points.xyz != config.points.xyz).any(axis=1))
            reference_links.remove_nodes(moved_points)
            tag_links.remove_nodes(moved_points[moved_points < config.points.anchor_count])
            config = readings.config
        if not isinstance(readings, Readings):
            continue
        classified = registry.classify(readings, tag_index if include_tags and not select_tag_readings else None)
        reference_links.add_links(classified.reference_links)
        if select_tag_readings:
            readings = select_tag_readings(readings)
            classified = registry.classify(readings, tag_index)
        live_anchors |= classified.reporting_anchors
        thresholds.add_batch(classified)
        latest_time = float(np.fmax.reduce(readings.t, initial=latest_time))
        if len(tag_index) > limits.MAX_TAGS:
            raise InputError(f"the input has more than {limits.MAX_TAGS} tags; list some and set only_listed_tags")
        if include_tags:
            tag_links.add_links(classified.tag_links)
    tags = list(map(registry.identify_tag, tag_index.indices, tag_index.display_ids, strict=True))
    heights_m = np.array([tag.height for tag in tags], float)
    measurements = TagMeasurements(tag_links.aggregate(), live_anchors, heights_m, thresholds.compute_means())
    t = latest_time if np.isfinite(latest_time) else None
    return AggregatedLinks(reference_links.aggregate(), tags, measurements, t, config)


def fit_aggregated_links(config: EngineConfig, aggregated: AggregatedLinks) -> Calibration:
    """Fit a calibration to the reference links, logging a warning about a survey that is faulty or has no links."""
    calibration = fit_calibration(config, aggregated.reference_links)
    if problem := describe_survey_problem(calibration, config.points, aggregated.reference_links):
        log.warning(problem)
    return calibration


def locate_stationary_tags(
    config: EngineConfig, solver: CalibratedSolver, aggregated: AggregatedLinks
) -> list[Message]:
    """Return a fix for each tag, or a `lost` status with the reason. A tag that only surveyed gets neither."""
    tags, t = aggregated.tags, aggregated.t
    if not tags:
        return []
    estimates = solver.solver.locate(aggregated.measurements)
    zone_states = ZoneClassifier(config.zones, config.points).update_states(t, [None] * len(tags), estimates)
    fixes = build_fixes(config, solver, t, tags, aggregated.measurements, estimates, zone_states)
    survey_tag_keys = {config.id_resolver.resolve(visit.tag_id) for visit in config.visits}
    return [
        fix or TagStatus(tag.display_id, t, "lost", UNLOCATED_REASON)
        for fix, tag in zip(fixes, tags, strict=True)
        if fix or tag.key not in survey_tag_keys
    ]
