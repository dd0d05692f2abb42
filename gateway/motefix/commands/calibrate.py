from pathlib import Path

import click

from motefix.commands._inputs import input_options
from motefix.commands._options import FILE, site_option
from motefix.errors import MotefixError
from motefix.inputs.request import InputRequest
lazy from motefix.api.calibrating import calibrate_site, check_calibration_path
lazy from motefix.api.site import load_site
lazy from motefix.engine.anchor_reports import build_anchor_reports
lazy from motefix.outputs.anchor_table import format_anchor_table
lazy from motefix.outputs.console import JsonLinesOutput
lazy from motefix.reports import prepare_report_directory, write_calibration_report


@click.command()
@input_options
@site_option
@click.option("--output", "output_path", type=FILE, help="Save the calibration in this file.")
@click.option(
    "--report",
    "report_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a page and figures to this directory.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each anchor as a line of JSON instead of a table.")
def command(
    inputs: InputRequest, site_path: Path, output_path: Path | None, report_directory: Path | None, as_json: bool
) -> None:
    """Fit a calibration, and show each anchor's fit and the expected error."""
    site = load_site(site_path)
    if output_path:
        check_calibration_path(output_path)
    if report_directory:
        prepare_report_directory(report_directory)
    site_calibration = calibrate_site(inputs, site)
    calibration = site_calibration.state.calibration
    if not calibration.is_site_specific and not len(site_calibration.state.links):
        problem = "no link joins two anchors or survey points"
        if output_path and output_path.exists():
            raise MotefixError(f"{inputs.name}: {problem}; {output_path} is left as it was")
        click.echo(f"motefix: {problem}; the calibration is the CC2420 prior", err=True)
    if output_path:
        site_calibration.save(output_path)
    anchor_reports = build_anchor_reports(calibration)
    if as_json:
        JsonLinesOutput().publish(anchor_reports)
    else:
        click.echo(format_anchor_table(anchor_reports))
    if report_directory:
        click.echo(f"Wrote {write_calibration_report(report_directory, site.model, calibration)}", err=True)
