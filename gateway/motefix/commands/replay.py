import sys
from contextlib import ExitStack, closing
from pathlib import Path

import click

from motefix.commands._inputs import input_options
from motefix.commands._options import (
    TIME,
    FiniteRange,
    calibration_option,
    output_format_option,
    site_option,
    solver_option,
    tags_option,
)
from motefix.commands._progress import hide_progress
from motefix.errors import SiteError
from motefix.inputs.request import InputRequest
lazy from motefix.api.site import load_site
lazy from motefix.api.tracking import replay_ticks
lazy from motefix.logs import configure_logging
lazy from motefix.offline.replay import pace_ticks
lazy from motefix.outputs.base import Output
lazy from motefix.outputs.export import create_export_output
lazy from motefix.outputs.mqtt_replay import ReplayMqttOutput
lazy from motefix.web.service import WebService


@click.command()
@input_options
@site_option
@calibration_option
@solver_option
@click.option("--smooth", is_flag=True, help="Let each fix use later readings too.")
@click.option("--from", "start", type=TIME, help="Print only the ticks from this time: seconds or ISO 8601.")
@click.option("--to", "end", type=TIME, help="Print only the ticks up to this time.")
@tags_option
@output_format_option
@click.option("--speed", type=FiniteRange(1e-3, 1e9), help="Pace at this many times real time, and serve the page.")
@click.option("--publish", is_flag=True, help="Also publish under motefix-replay/<site>/, retaining nothing.")
def command(
    inputs: InputRequest,
    site_path: Path,
    calibration_path: Path | None,
    solver: str | None,
    smooth: bool,
    start: float | None,
    end: float | None,
    tags: tuple[str, ...],
    output_format: str,
    speed: float | None,
    publish: bool,
) -> None:
    """Print what the daemon would have published."""
    api_site = load_site(site_path)
    site = api_site.model.with_solver(solver) if solver else api_site.model
    ticks = replay_ticks(inputs, api_site, calibration_path, solver, smooth, start, end, tags or None)
    if publish and not site.config.mqtt:
        raise SiteError(f"{site_path}: --publish needs an [mqtt] table with the broker's url")
    if publish or speed:
        configure_logging()  # the MQTT client and the web server use structlog directly
    with ExitStack() as stack:
        outputs: list[Output] = [stack.enter_context(closing(create_export_output(output_format, site)))]
        if publish and site.config.mqtt:
            outputs.append(stack.enter_context(closing(ReplayMqttOutput(site.config.site.name, site.config.mqtt))))
        web_service = None
        if speed:
            web_service = stack.enter_context(closing(WebService(site, replay=True)))
            web_service.start()
            ticks = pace_ticks(ticks, speed, site.config.locate.interval)
        for tick in ticks:
            if sys.stdout.isatty():
                hide_progress()
            for output in outputs:
                output.publish(tick.messages)
            if web_service:
                web_service.remove_tags(tick.removed_tag_ids)
                web_service.publish(tick.messages, tick.snapshot, tick.t)
        if web_service:
            web_service.finish_replay()
