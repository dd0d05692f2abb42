"""Starts the calibration manager from the stored observations, and reports when it has to fall back to the prior."""

from dataclasses import dataclass, replace

import numpy as np
import structlog

from motefix.calibration_state import CalibrationState
from motefix.config import EngineConfig
from motefix.daemon.state import StateDirectory
from motefix.engine.calibration_manager import CalibrationManager
from motefix.engine.observations import Observations, match_observations
from motefix.ids import format_ids
from motefix.site.model import Site
from motefix.storage.daemon_state import ObservationCheckpoint
from motefix_calibration.calibration import Calibration
from motefix_calibration.link_statistics import LinkStatistics

MAX_CHECKPOINT_LAG_S = 60.0
"""A calibration file that is newer than the store's links by more was written without the store, and replaces them."""

log = structlog.get_logger()


@dataclass(frozen=True)
class CalibrationStartup:
    manager: CalibrationManager
    checkpoint: ObservationCheckpoint | None = None
    """What to store now; None under a fixed calibration."""
    fallback_cause: str | None = None
    """Why the stored links could not be used."""
    file_damage: str | None = None
    """Why the calibration file could not be read. The next refit replaces it."""

    @property
    def problem(self) -> str | None:
        """Set for as long as the prior stands in for a lost calibration."""
        cause = self.fallback_cause or (None if self.manager.refit_count else self.file_damage)
        if not cause or self.manager.solver.is_site_calibrated:
            return None
        return f"the calibration fell back to the CC2420 prior: {cause}"


def start_calibration(
    site: Site, fixed: Calibration | None, directory: StateDirectory, stored: ObservationCheckpoint | None, t: float
) -> CalibrationStartup:
    """Hold `fixed`, or else match the `stored` observations against the site and continue learning from them.

    The links of the calibration file are imported if the store has none, as after an upgrade from 0.1.
    """
    config = site.engine_config
    if fixed:
        manager = CalibrationManager.start(config, fixed=fixed)
        manager.solver.solver.precompute_tables()
        return CalibrationStartup(manager)
    sink_nodes = {f"{sink.gateway or ''}/{sink.url}": sink.node for sink in site.config.sinks if sink.node}
    saved = directory.load_calibration()
    latest = stored.latest if stored else Observations(config.points, LinkStatistics.empty())
    if saved and (not stored or saved.modification_time > stored.t + MAX_CHECKPOINT_LAG_S):
        latest = replace(latest, points=saved.state.calibration.reference_points, links=saved.state.links)
    match = match_observations(config, latest, (stored and stored.archive) or (), sink_nodes)
    if match.moved_ids:
        log.warning(
            "the stored links fit the old positions, so the edit is taken as a move; "
            "if it is a typing error, undo it and the links return",
            ids=format_ids(match.moved_ids),
        )
    fallback_cause = None
    if len(match.links) < len(latest.links):
        directory.back_up_outdated_calibration()
        table_names = " or ".join(str(path) for path in (site.config.site.anchors, site.config.site.survey) if path)
        fallback_cause = f"the stored links are of other ids or positions than those in {table_names}"
    elif not len(match.links) and match.archive:
        fallback_cause = f"the archived links are of other ids or positions than those in {site.config.site.anchors}"
    state = saved.state if saved else None
    edited_nodes = [node for address, node in latest.sink_nodes.items() if sink_nodes.get(address, node) != node]
    if state and state.tag_samples and edited_nodes:
        state, match = _mask_tag_samples(config, state, edited_nodes), replace(match, is_changed=True)
    manager = CalibrationManager.start(config, stored=state, observations=match)
    manager.solver.solver.precompute_tables()
    checkpoint = ObservationCheckpoint(
        t, Observations(config.points, match.links, sink_nodes, match.former_positions), match.archive
    )
    return CalibrationStartup(manager, checkpoint, fallback_cause, directory.damage)


def _mask_tag_samples(config: EngineConfig, state: CalibrationState, nodes: list[str]) -> CalibrationState:
    """Remove from the tag samples the readings at `nodes`, which another sink may have made."""
    points, resolve_id = state.calibration.reference_points, config.id_resolver.resolve
    keys = set(map(resolve_id, nodes))
    is_kept = np.array([resolve_id(anchor_id) not in keys for anchor_id in points.ids[: points.anchor_count]])
    return replace(state, tag_samples=state.tag_samples and state.tag_samples.mask_anchors(is_kept))
