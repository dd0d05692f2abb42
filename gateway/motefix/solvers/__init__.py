"""The registry of position solvers: the built-in ones, and plug-ins in the entry-point group `motefix.solvers`.

A solver's module is imported only when its class is requested, and entry points are read only for other names.
"""

from pkgutil import resolve_name
lazy from importlib.metadata import entry_points

from motefix.errors import SolverError
lazy from motefix.solvers.base import Solver, SolverConfig
lazy from motefix.solvers.plugin import GuardedSolver

SOLVERS = {
    "radiomap": "motefix.solvers.radiomap:RadioMapSolver",
    "lirecoful": "motefix.solvers.ranging:LirecofulSolver",
    "rle": "motefix.solvers.ranging:RleSolver",
    "rbrle": "motefix.solvers.ranging:RbrleSolver",
    "mmse": "motefix.solvers.ranging:MmseSolver",
    "centroid": "motefix.solvers.centroid:CentroidSolver",
    "bcs": "motefix.solvers.bcs.solver:BcsSolver",
}
DEFAULT_SOLVER = "radiomap"
ENTRY_POINT_GROUP = "motefix.solvers"

type SolverChoice = str | type[Solver]
"""A registered name, or a solver class."""


def list_solver_names() -> list[str]:
    """Return the names of the built-in solvers, then those of the installed plug-ins."""
    return [*SOLVERS, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - SOLVERS.keys())]


def describe_unknown_solver(name: str) -> str | None:
    """Return the reason why `name` is not a registered solver, or None if it is one."""
    if name in SOLVERS or name in list_solver_names():
        return None
    return f"must be one of {', '.join(list_solver_names())}"


def get_solver_name(solver: SolverChoice) -> str:
    """Return the name in fixes and tables: the registered name, or a class's `name` attribute or class name."""
    return solver if isinstance(solver, str) else str(getattr(solver, "name", solver.__name__))


def load_solver_class(solver: SolverChoice) -> type[Solver]:
    """Import the class that a name is registered for, and check that it is a solver. Raises SolverError."""
    solver_class: object = solver
    if isinstance(solver, str):
        solver_class = resolve_name(SOLVERS[solver]) if solver in SOLVERS else _load_entry_point(solver)
    if not (isinstance(solver_class, type) and issubclass(solver_class, Solver)):
        raise SolverError(f"solver {solver!r} is neither a solver's name nor a subclass of motefix.Solver")
    return solver_class


def build_solver(solver: SolverChoice, config: SolverConfig) -> Solver:
    """Construct `solver`, which precomputes everything that depends only on `config`."""
    solver_class = load_solver_class(solver)
    if solver in SOLVERS:
        return solver_class(config)
    return GuardedSolver(config, solver_class, get_solver_name(solver))


def _load_entry_point(name: str) -> object:
    if problem := describe_unknown_solver(name):
        raise SolverError(f"solver {name!r} is not installed: it {problem}")
    entry_point = entry_points(group=ENTRY_POINT_GROUP)[name]
    try:
        return entry_point.load()
    except Exception as error:
        raise SolverError(f"solver {name!r}: cannot import {entry_point.value}: {error!r}") from error
