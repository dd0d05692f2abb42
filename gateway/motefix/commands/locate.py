from contextlib import closing
from pathlib import Path

import click

from motefix.commands._inputs import input_options
from motefix.commands._options import (
    TIME,
    calibration_option,
    output_format_option,
    site_option,
    solver_option,
    tags_option,
)
from motefix.inputs.request import InputRequest
lazy from motefix.api.locating import list_stationary_messages
lazy from motefix.api.site import load_site
lazy from motefix.outputs.export import create_export_output


@click.command()
@input_options
@site_option
@calibration_option
@solver_option
@click.option("--from", "start", type=TIME, help="Use only the tags' readings from this time: seconds or ISO 8601.")
@click.option("--to", "end", type=TIME, help="Use only the tags' readings up to this time.")
@tags_option
@output_format_option
def command(
    inputs: InputRequest,
    site_path: Path,
    calibration_path: Path | None,
    solver: str | None,
    start: float | None,
    end: float | None,
    tags: tuple[str, ...],
    output_format: str,
) -> None:
    """Give one fix for each tag, taking all as stationary."""
    site = load_site(site_path)
    output = create_export_output(output_format, site.model)
    messages = list_stationary_messages(inputs, site, calibration_path, solver, start, end, tags or None)
    with closing(output):
        output.publish(messages)
