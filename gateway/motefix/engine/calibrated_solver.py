"""The site's solver, built once for each calibration and outside the ticks."""

from dataclasses import dataclass

from motefix.config import EngineConfig
from motefix.solvers import build_solver
from motefix.solvers.base import Solver, SolverConfig
from motefix_calibration.calibration import Calibration


@dataclass(frozen=True)
class CalibratedSolver:
    """A solver with the configuration from which it was built. Immutable and picklable."""

    config: SolverConfig
    solver: Solver

    @property
    def calibration(self) -> Calibration:
        return self.config.calibration

    @property
    def is_site_calibrated(self) -> bool:
        """The propagation model was fitted to the site's links, and is not the CC2420 prior."""
        return self.calibration.is_site_specific


def build_solver_config(config: EngineConfig, calibration: Calibration) -> SolverConfig:
    """Combine `calibration` with the settings of `config` that solvers depend on."""
    return SolverConfig(
        calibration,
        config.area,
        tag_heights_m=tuple(sorted({tag.height for tag in config.tags if tag.height is not None})),
        grid_step_m=config.grid_step,
        refine=config.refine,
        top_speed_m_s=config.top_speed,
        interval_s=config.interval,
        zone_boxes=tuple(_compute_bounding_box(zone.polygon) for zone in config.zones),
    )


def _compute_bounding_box(polygon: tuple[tuple[float, float], ...]) -> tuple[float, float, float, float]:
    """Return the least x and y, and the greatest x and y."""
    x, y = zip(*polygon, strict=True)
    return min(x), min(y), max(x), max(y)


def build_calibrated_solver(config: EngineConfig, calibration: Calibration) -> CalibratedSolver:
    """Build `config.solver`, which precomputes whatever depends only on `calibration`."""
    solver_config = build_solver_config(config, calibration)
    return CalibratedSolver(solver_config, build_solver(config.solver, solver_config))
