import sys
from dataclasses import replace
from pathlib import Path

import click

from motefix.commands._inputs import input_options
from motefix.commands._options import FILE
from motefix.commands._progress import hide_progress
from motefix.inputs.request import InputRequest
lazy from motefix.inputs.csv_export import format_readings_csv
lazy from motefix.inputs.files import read_inputs
lazy from motefix.readings import Readings
lazy from motefix.site.loader import load_site


@click.command()
@input_options
@click.option("--site", "site_path", type=FILE, help="A site file that declares the firmware's messages.")
def command(inputs: InputRequest, site_path: Path | None) -> None:
    """Print the readings in INPUT as CSV.

    INPUT is a recording, a table, a raw serial dump or a log, or - for standard input.
    Without --node, a sink that its messages do not name takes the name of its file.
    """
    if sys.stdout.isatty():
        hide_progress()
    sinks = load_site(site_path).config.sinks if site_path else []
    events = read_inputs(replace(inputs, name_sinks=True), sinks)
    sys.stdout.writelines(format_readings_csv(event for event in events if isinstance(event, Readings)))
