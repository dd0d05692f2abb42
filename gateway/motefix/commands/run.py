from functools import partial
from pathlib import Path

import click

from motefix.commands._options import gateway_option, site_option
lazy from motefix.daemon.forwarder import Forwarder
lazy from motefix.daemon.service import Daemon
lazy from motefix.daemon.supervisor import run_service
lazy from motefix.outputs.console import JsonLinesOutput
lazy from motefix.site.loader import load_site, read_site_file


@click.command()
@site_option
@gateway_option
@click.option(
    "--print", "always_print", is_flag=True, help="Print the messages as JSON Lines too, as it does with no [mqtt]."
)
def command(site_path: Path, gateway: str | None, always_print: bool) -> None:
    """Run the daemon: read the sinks, and publish positions."""
    if gateway:
        run_service(lambda: Forwarder(partial(read_site_file, site_path), gateway))
    elif always_print:
        run_service(lambda: Daemon(partial(load_site, site_path), outputs=[JsonLinesOutput()]))
    else:
        run_service(lambda: Daemon(partial(load_site, site_path), fallback_output=JsonLinesOutput()))
