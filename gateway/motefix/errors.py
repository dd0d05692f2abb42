"""Errors that the user can correct. The command line prints them without a traceback."""


class MotefixError(Exception):
    """Base class of all expected errors. The message names the file, the location in it and the cause."""

    exit_code = 1


class InputError(MotefixError):
    """Readings, a table, a recording or a calibration file is invalid."""


class ArgumentError(MotefixError, ValueError):
    """An argument of a Python function, or a combination of a command's options, is invalid."""


class SolverError(MotefixError):
    """A plug-in solver cannot be loaded, raised an exception or returned an invalid result."""


class SiteError(MotefixError):
    """The site file, or a table that it names, is invalid. The systemd unit does not restart on this exit code."""

    exit_code = 78  # EX_CONFIG
