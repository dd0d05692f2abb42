"""The default solver: Bayesian localization on a radio map that is predicted by the site's propagation model."""

from motefix.solvers.radiomap.solver import RadioMapSolver

__all__ = ["RadioMapSolver"]
