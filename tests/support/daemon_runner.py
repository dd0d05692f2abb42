"""`motefix run --print` as a process, with an injected clock, parameters and output."""

import sys
import threading
import time
from functools import partial
from pathlib import Path

import click

from motefix.logs import configure_logging
from motefix.messages import Fix
lazy from motefix.daemon.config import DaemonParameters
lazy from motefix.daemon.forwarder import Forwarder
lazy from motefix.daemon.service import Daemon
lazy from motefix.daemon.supervisor import run_service
lazy from motefix.outputs.console import JsonLinesOutput
lazy from motefix.site.loader import load_site, read_site_file


def build_daemon_command(*options):
    """Return a replacement for MOTEFIX_COMMAND that accepts the arguments of `motefix run`."""
    return [sys.executable, "-P", __file__, *map(str, options)]


class FaultyClock:
    """A clock with offsets. With a `trigger_path`, the wall clock's offset applies only once that file exists."""

    def __init__(self, monotonic_offset_s, wall_offset_s, trigger_path, fails_in_threads):
        self._monotonic_offset_s, self._wall_offset_s = monotonic_offset_s, wall_offset_s
        self._trigger_path, self._fails_in_threads = trigger_path, fails_in_threads

    def monotonic(self):
        if self._fails_in_threads and threading.current_thread() is not threading.main_thread():
            raise RuntimeError("injected failure")
        return time.monotonic() + self._monotonic_offset_s

    def time(self):
        has_stepped = not self._trigger_path or self._trigger_path.exists()
        return time.time() + (self._wall_offset_s if has_stepped else 0)


class SlowOutput:
    """Makes a tick's duration proportional to its number of fixes."""

    def __init__(self, delay_per_fix_s):
        self._delay_per_fix_s = delay_per_fix_s

    def publish(self, messages):
        time.sleep(self._delay_per_fix_s * sum(isinstance(message, Fix) for message in messages))

    def close(self):
        pass


@click.command()
@click.argument("_subcommand", type=click.Choice(["run"]))
@click.option("--site", type=Path)
@click.option("--gateway")
@click.option("--print", is_flag=True, expose_value=False)
@click.option("--monotonic-offset", default=0.0)
@click.option("--wall-clock-offset", default=0.0)
@click.option("--clock-step-trigger", type=Path)
@click.option("--fail-in-threads", is_flag=True)
@click.option("--delay-per-fix", default=0.0)
@click.option("--sink-idle-timeout", "sink_idle_timeout_s", type=float)
@click.option("--anchor-timeout", "anchor_timeout_s", type=float)
@click.option("--refit-timeout", "refit_timeout_s", type=float)
@click.option("--stall-timeout", "stall_timeout_s", type=float)
@click.option("--health-interval", "health_interval_s", type=float)
@click.option("--housekeeping-interval", "housekeeping_interval_s", type=float)
def main(
    _subcommand,
    site,
    gateway,
    monotonic_offset,
    wall_clock_offset,
    clock_step_trigger,
    fail_in_threads,
    delay_per_fix,
    **parameter_options,
):
    configure_logging()
    clock = FaultyClock(monotonic_offset, wall_clock_offset, clock_step_trigger, fail_in_threads)
    if gateway:
        run_service(lambda: Forwarder(partial(read_site_file, site), gateway, clock))
        return
    overrides = {name: value for name, value in parameter_options.items() if value is not None}
    parameters = DaemonParameters(**{"health_interval_s": 1.0, **overrides})
    outputs = [JsonLinesOutput(), SlowOutput(delay_per_fix)]
    run_service(lambda: Daemon(partial(load_site, site), outputs=outputs, clock=clock, parameters=parameters))


if __name__ == "__main__":
    main()
