import sys
from pathlib import Path

import click

from motefix.commands._options import FiniteRange, gateway_option, site_option
lazy from motefix.daemon.diagnostics import run_diagnostics
lazy from motefix.site.loader import load_site, read_site_file

_LEVEL_COLORS = frozendict(ok="green", note="yellow", problem="red")


@click.command()
@site_option
@gateway_option
@click.option("--seconds", type=FiniteRange(0.1, 120), default=5, show_default=True, help="How long to listen.")
def command(site_path: Path, gateway: str | None, seconds: float) -> None:
    """Check the site file, listen to each sink and connect to the broker.

    Exits with 1 if it finds a problem. Stop `motefix run` first: a serial port has one reader.
    """
    site = None if gateway else load_site(site_path)
    config = site.config if site else read_site_file(site_path)
    has_problem = False
    for level, subject, text in run_diagnostics(config, site, gateway, seconds):
        click.echo(f"{click.style(level.ljust(7), _LEVEL_COLORS[level])}  {subject}: {text}")
        has_problem |= level == "problem"
    sys.exit(int(has_problem))
