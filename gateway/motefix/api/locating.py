"""Positions and posteriors of stationary tags."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from motefix.api.arguments import NodeId, PathLike, Time, resolve_selection, resolve_tag_key
from motefix.api.calibrating import SiteCalibration, resolve_calibration
from motefix.api.readings import ReadingSource, open_events
from motefix.api.runtime import limit_blas_threads
from motefix.api.site import Site, resolve_engine_config, resolve_site
from motefix.api.tables import FixTable, build_fix_table
from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import CalibratedSolver
from motefix.engine.calibration_manager import CalibrationManager
from motefix.errors import ArgumentError
from motefix.logs import get_logger
from motefix.messages import Message
from motefix.offline.batch import AggregatedLinks, locate_stationary_tags
from motefix.offline.recorded_positions import adapt_to_recorded_positions
from motefix.offline.selection import Selection
from motefix.solvers import SolverChoice, get_solver_name
from motefix.solvers.base import Surface
from motefix_calibration.calibration import Calibration

log = get_logger()


class _Problem(NamedTuple):
    """The resolved arguments of a call, with the readings aggregated."""

    config: EngineConfig
    selection: Selection
    aggregated: AggregatedLinks
    fixed_calibration: Calibration | None

    def build_solver(self) -> CalibratedSolver:
        """Return the solver for the fixed calibration, or for one that is fitted to the whole input."""
        links = self.aggregated.reference_links
        manager = CalibrationManager.start_batch(self.config, links, fixed=self.fixed_calibration)
        if manager.problem:
            log.warning(manager.problem)
        return manager.solver


def locate_tags(
    readings: ReadingSource,
    site: Site | PathLike,
    *,
    calibration: SiteCalibration | PathLike | None = None,
    solver: SolverChoice | None = None,
    start: Time | None = None,
    end: Time | None = None,
    tags: NodeId | Iterable[NodeId] | None = None,
) -> FixTable:
    """Return one fix for each tag, taking all as stationary, as `motefix locate` does.

    Args:
        readings: paths, the result of `read_readings`, or the columns `tx`, `rx`, `rssi_dbm` and optionally `t`.
        site: a site, or the path of a site file.
        calibration: a fixed calibration. By default one is fitted to all of `readings`.
        solver: a name or a subclass of `motefix.Solver`. By default the site's.
        start: use only the tags' readings from this time.
        end: use only the tags' readings up to this time.
        tags: return only these, by id or by name.
    """
    return build_fix_table(list_stationary_messages(readings, site, calibration, solver, start, end, tags))


@limit_blas_threads()
def list_stationary_messages(
    readings: ReadingSource,
    site: Site | PathLike,
    calibration: SiteCalibration | PathLike | None,
    solver: SolverChoice | None,
    start: Time | None,
    end: Time | None,
    tags: NodeId | Iterable[NodeId] | None,
) -> list[Message]:
    """Return the result of `locate_tags` as messages."""
    problem = _build_problem(readings, site, calibration, solver, start, end, tags)
    messages = []
    if problem.aggregated.tags:
        messages = locate_stationary_tags(problem.config, problem.build_solver(), problem.aggregated)
        messages = problem.selection.select_messages(messages)
    if not messages and problem.selection.is_restricted:
        problem.selection.warn_of_empty_result()
    elif not messages:
        log.warning("no tag was heard: every radio is an anchor, a survey point or ignored")
    return messages


@limit_blas_threads()
def compute_posterior(
    readings: ReadingSource,
    site: Site | PathLike,
    tag: NodeId,
    *,
    calibration: SiteCalibration | PathLike | None = None,
    solver: SolverChoice | None = None,
    start: Time | None = None,
    end: Time | None = None,
) -> Surface:
    """Return the probability of each grid cell for one stationary tag, on its most probable floor. The sum is 1.

    The arguments are those of `locate_tags`. Of the built-in solvers, `radiomap` and `lirecoful` have a posterior.
    """
    problem = _build_problem(readings, site, calibration, solver, start, end, None)
    keys, measurements = [each.key for each in problem.aggregated.tags], problem.aggregated.measurements
    key = resolve_tag_key(problem.config, tag)
    if key not in keys or np.isnan(measurements.rssi_dbm[keys.index(key)]).all():
        raise ArgumentError(f"tag {tag!r} has no reading to or from an anchor")
    solver_instance, row = problem.build_solver().solver, keys.index(key)
    elapsed_s = np.zeros(len(keys))
    _, state = solver_instance.track(measurements, elapsed_s, solver_instance.create_state(len(keys)))
    surface = solver_instance.compute_surface(state.take(np.array([row])), float(measurements.heights_m[row]))
    return normalize_surface(surface, problem.config)


def normalize_surface(surface: Surface | None, config: EngineConfig) -> Surface:
    """Scale a solver's relative probabilities to a sum of 1, or raise an error if it gave none."""
    if surface is None:
        raise ArgumentError(f"solver {get_solver_name(config.solver)!r} has no posterior; use radiomap or lirecoful")
    return replace(surface, values=surface.values / surface.values.sum(dtype=float))


def _build_problem(
    readings: ReadingSource,
    site: Site | PathLike,
    calibration: SiteCalibration | PathLike | None,
    solver: SolverChoice | None,
    start: Time | None,
    end: Time | None,
    tags: NodeId | Iterable[NodeId] | None,
) -> _Problem:
    """Validate the arguments, and only then read the input."""
    site_model = resolve_site(site)
    config = resolve_engine_config(site_model, solver)
    selection = resolve_selection(config, start, end, tags)
    fixed_calibration = resolve_calibration(calibration, site_model)
    source = open_events(readings, site_model)
    aggregated = selection.aggregate_readings(source.events, source.name)
    fixed_calibration = adapt_to_recorded_positions(fixed_calibration, aggregated.config)
    return _Problem(aggregated.config, selection, aggregated, fixed_calibration)
