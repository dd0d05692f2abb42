"""RSSI localization for wireless sensor network testbeds. docs/python.md describes this API.

Importing the package loads nothing else: each name is imported on first use.
"""

lazy from motefix.api.calibrating import SiteCalibration, calibrate_site, load_calibration
lazy from motefix.api.evaluating import Evaluation, evaluate_solvers
lazy from motefix.api.history import SiteHistory, open_history
lazy from motefix.api.locating import compute_posterior, locate_tags
lazy from motefix.api.readings import ReadingTable, read_readings
lazy from motefix.api.site import Site, load_site
lazy from motefix.api.tables import FixTable, Table
lazy from motefix.api.tracking import Tracker, track_tags
lazy from motefix.errors import ArgumentError, InputError, MotefixError, SiteError, SolverError
lazy from motefix.solvers.base import Estimates, Surface, TagMeasurements
lazy from motefix.solvers.plugin import PluginSolver as Solver

__all__ = [
    "ArgumentError",
    "Estimates",
    "Evaluation",
    "FixTable",
    "InputError",
    "MotefixError",
    "ReadingTable",
    "Site",
    "SiteCalibration",
    "SiteError",
    "SiteHistory",
    "Solver",
    "SolverError",
    "Surface",
    "Table",
    "TagMeasurements",
    "Tracker",
    "calibrate_site",
    "compute_posterior",
    "evaluate_solvers",
    "load_calibration",
    "load_site",
    "locate_tags",
    "open_history",
    "read_readings",
    "track_tags",
]
