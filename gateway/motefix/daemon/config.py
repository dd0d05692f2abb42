"""The daemon's parameters, and its validated configuration."""

from dataclasses import dataclass

from motefix.clock import SYSTEM_CLOCK, Clock
from motefix.errors import MotefixError, SiteError
from motefix.offline.fixed_calibration import load_fixed_calibration
from motefix.outputs.mqtt import MqttOutput
from motefix.site.model import Site
from motefix.solvers import load_solver_class
from motefix.web.service import WebService
from motefix.web.snapshot_store import STALL_TIMEOUT_S, TruthProvider
from motefix_calibration.calibration import Calibration


@dataclass(frozen=True)
class DaemonParameters:
    """Intervals and timeouts that the site file does not set."""

    housekeeping_interval_s: float = 1.0
    """Between appends to the recording and checks of the sinks. It bounds what a kill removes from the recording."""
    health_interval_s: float = 5.0
    sink_idle_timeout_s: float = 30.0
    """A sink that delivers no valid frame for this long is reopened."""
    anchor_timeout_s: float = 30.0
    """An anchor that should have reported within this time, and has not, is a problem."""
    stall_timeout_s: float = STALL_TIMEOUT_S
    """A main loop that is blocked for this long is reported in the log and in the retained `health`."""
    refit_timeout_s: float = 900.0
    """Only a hung worker should reach it: the worker has low priority, and may have to read all recordings."""


@dataclass(frozen=True)
class DaemonConfig:
    """Every component that the user's files can make fail, constructed but not started."""

    site: Site
    fixed_calibration: Calibration | None
    mqtt_output: MqttOutput | None
    web_service: WebService


def build_daemon_config(
    site: Site, ground_truth: TruthProvider | None = None, clock: Clock = SYSTEM_CLOCK
) -> DaemonConfig:
    """Raise SiteError if the daemon cannot run `site`. `motefix check` calls it too, so the two commands agree."""
    config = site.config
    if not config.sinks:
        raise SiteError("the site file has no [[sinks]]; `motefix init` lists the attached motes")
    try:
        load_solver_class(config.locate.solver)
        fixed_calibration = load_fixed_calibration(site)
    except OSError as error:
        raise SiteError(f"{error.filename}, named as locate.calibration: {error.strerror}") from None
    except MotefixError as error:
        raise SiteError(str(error)) from None
    mqtt_output = None
    if config.mqtt:
        mqtt_output = MqttOutput(config.site.name, config.mqtt, site.engine_config.silence_timeout, clock)
    return DaemonConfig(site, fixed_calibration, mqtt_output, WebService(site, ground_truth))
