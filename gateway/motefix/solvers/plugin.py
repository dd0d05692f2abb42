"""Third-party solvers: the base class that they extend, and the wrapper that isolates their failures."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import tee

import numpy as np
from numpy.typing import ArrayLike

from motefix import limits
from motefix.errors import SolverError
from motefix.solvers.base import CHI_SQUARE_95, Estimates, Solver, SolverConfig, Surface, TagMeasurements, TrackingStep
from motefix.solvers.ranges import estimate_ranges
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import FloatArray


class PluginSolver(Solver):
    """The base class of a user's solver, exported as `motefix.Solver`. A subclass has to implement only `locate`."""

    measurement_model = "range_regression"

    @property
    def anchor_xyz(self) -> FloatArray:
        """(anchor_count, 3), in metres, in the order of the columns of `TagMeasurements.rssi_dbm`."""
        return self.config.calibration.reference_points.anchor_xyz

    def estimate_ranges(self, measurements: TagMeasurements) -> FloatArray:
        """Return (tag_count, anchor_count) distances in metres from the anchors' regressions; NaN where unusable."""
        return 10 ** estimate_ranges(self.config.calibration, measurements).log_ranges

    def build_estimates(
        self, measurements: TagMeasurements, xy: ArrayLike, radius95: ArrayLike, floor: ArrayLike | None = None
    ) -> Estimates:
        """Return the result of `locate` for the positions `xy`, each with a circular Gaussian error.

        Args:
            measurements: the argument of `locate`.
            xy: (tag_count, 2), in metres.
            radius95: in metres, one for all tags or one for each. Infinity means that the tag has no position.
            floor: one for all tags or one for each. By default that of the anchor with the strongest reading.
        """
        tag_count = measurements.tag_count
        radius = np.broadcast_to(np.asarray(radius95, float), tag_count)
        if floor is None:
            strongest = np.nan_to_num(measurements.rssi_dbm, nan=-np.inf).argmax(axis=1)
            floor = self.config.calibration.reference_points.floor[strongest]
        covariance = np.zeros((tag_count, 2, 2))
        covariance[:, 0, 0] = covariance[:, 1, 1] = radius**2 / CHI_SQUARE_95
        floors = np.broadcast_to(floor, tag_count)
        return Estimates(np.asarray(xy, float), covariance, radius, floors, np.zeros(tag_count, bool))


class GuardedSolver(Solver):
    """Runs a third-party solver, and turns its exceptions and invalid results into SolverError.

    A failure of its constructor is raised by each later call instead, so that it stops neither start-up nor a refit.
    It gets copies of the measurements, which other solvers and the fixes also read.
    """

    def __init__(self, config: SolverConfig, solver_class: type[Solver], name: str) -> None:
        super().__init__(config)
        self.measurement_model = solver_class.measurement_model  # type: ignore[misc]
        self._name = name
        self._solver: Solver | None = None
        self._construction_problem = ""
        try:
            with self._translate_errors():
                self._solver = solver_class(config)
        except SolverError as error:
            self._construction_problem = str(error)

    def locate(self, measurements: TagMeasurements) -> Estimates:
        with self._translate_errors():
            return self._validate_estimates(self._get_solver().locate(deepcopy(measurements)), measurements)

    def create_state(self, tag_count: int) -> TrackState:
        with self._translate_errors():
            return self._validate_state(self._get_solver().create_state(tag_count), tag_count)

    def track(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, state: TrackState
    ) -> tuple[Estimates, TrackState]:
        with self._translate_errors():
            estimates, state = self._get_solver().track(deepcopy(measurements), elapsed_s, state)
            return self._validate_estimates(estimates, measurements), self._validate_state(state, len(elapsed_s))

    def smooth(self, steps: Iterable[TrackingStep]) -> Iterator[Estimates]:
        steps, expected_steps = tee(steps)
        with self._translate_errors():
            for estimates, step in zip(self._get_solver().smooth(map(deepcopy, steps)), expected_steps, strict=True):
                yield self._validate_estimates(estimates, step.measurements)

    def compute_surface(self, state: TrackState, height_m: float) -> Surface | None:
        with self._translate_errors():
            return self._get_solver().compute_surface(state, height_m)

    def _get_solver(self) -> Solver:
        if self._solver is None:
            raise SolverError(self._construction_problem)
        return self._solver

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise SolverError, naming the source line, for any exception and for a call of `sys.exit`."""
        try:
            yield
        except SolverError:
            raise
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            location = f"{frame.filename}, line {frame.lineno}"
            raise SolverError(f"solver {self._name!r} raised {type(error).__name__}: {error} ({location})") from error

    def _validate_state(self, state: object, tag_count: int) -> TrackState:
        if not isinstance(state, TrackState) or len(state) != tag_count:
            raise SolverError(f"solver {self._name!r} returned a state that is no TrackState with one row for each tag")
        return state

    def _validate_estimates(self, estimates: object, measurements: TagMeasurements) -> Estimates:
        """Check types, shapes and ranges. Only a tag with an infinite radius or no readings may lack a position."""
        prefix, tag_count = f"solver {self._name!r} returned", measurements.tag_count
        if not isinstance(estimates, Estimates):
            raise SolverError(f"{prefix} {type(estimates).__name__}, not Estimates; return self.build_estimates(...)")
        columns = {}
        for name, shape in {"xy": (2,), "covariance": (2, 2), "radius95": (), "floor": (), "poor_fit": ()}.items():
            columns[name] = np.array(getattr(estimates, name), float)
            if columns[name].shape != (tag_count, *shape):
                raise SolverError(f"{prefix} {name} of shape {columns[name].shape}, not {(tag_count, *shape)}")
        has_no_readings = np.isnan(measurements.rssi_dbm).all(axis=1)
        is_unlocated = np.isposinf(columns["radius95"]) | (has_no_readings & np.isnan(columns["xy"]).any(axis=1))
        for name, values in columns.items():
            values[is_unlocated] = 0
            if not np.isfinite(values).all():
                raise SolverError(f"{prefix} a non-finite {name}; give a tag without a position an infinite radius95")
            if name != "covariance" and np.abs(values).max(initial=0) > 2 * limits.MAX_COORDINATE_M:
                raise SolverError(f"{prefix} {name} of {np.abs(values).max():.3g}, which is out of range")
        if (columns["radius95"] < 0).any() or (columns["covariance"].diagonal(axis1=1, axis2=2) < 0).any():
            raise SolverError(f"{prefix} a negative radius95 or variance")
        columns["xy"][is_unlocated] = np.nan
        outside_bounds = self._validate_optional_column(estimates, "outside_bounds", tag_count)
        return replace(
            estimates,
            outside_bounds=None if outside_bounds is None else outside_bounds.astype(bool),
            stationary_s=self._validate_optional_column(estimates, "stationary_s", tag_count),
            xy=columns["xy"],
            covariance=columns["covariance"],
            radius95=columns["radius95"],
            floor=columns["floor"].astype(int),
            poor_fit=columns["poor_fit"].astype(bool),
        )

    def _validate_optional_column(self, estimates: Estimates, name: str, tag_count: int) -> FloatArray | None:
        """Return the field `name` of `estimates` as one float for each tag, or None if the solver omits it."""
        if getattr(estimates, name) is None:
            return None
        values = np.array(getattr(estimates, name), float)
        if values.shape != (tag_count,):
            raise SolverError(f"solver {self._name!r} returned {name} of shape {values.shape}, not {(tag_count,)}")
        if np.isinf(values).any():
            raise SolverError(f"solver {self._name!r} returned an infinite {name}")
        return values
