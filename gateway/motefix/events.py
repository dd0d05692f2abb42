"""What an input yields: readings and, from a recording, every other event that determined the daemon's output."""

from dataclasses import dataclass

from motefix.calibration_state import CalibrationState
from motefix.noise_floor_state import SavedFloors
from motefix.presence_state import MoteTelemetry, SavedPresence
from motefix.readings import Readings


@dataclass(frozen=True)
class DaemonStarted:
    """The daemon started with `state` at time `t`. On a reload it kept its tags and their zones."""

    t: float
    state: CalibrationState | None
    """None if it does not apply, because the site file or an option has changed a sink's `node`."""
    is_reload: bool
    presence: SavedPresence | None = None
    """The tags that it restored from its store."""
    noise_floors: tuple[SavedFloors, ...] = ()
    """The floors that it restored from its store."""


@dataclass(frozen=True)
class CalibrationChanged:
    """`state` is in force from the next tick."""

    state: CalibrationState


@dataclass(frozen=True)
class TickCheckpoint:
    """The daemon had run all ticks up to `monotonic_time`, and continued with these settings."""

    monotonic_time: float
    """Unix time less `clock_offset`, in seconds."""
    clock_offset: float
    """The sum of the wall clock's steps in seconds, each a whole number of ticks."""
    max_tags_per_tick: int
    telemetry: MoteTelemetry | None = None


Event = Readings | DaemonStarted | CalibrationChanged | TickCheckpoint
