"""`motefix setup`: edit a site in the browser."""

from pathlib import Path
lazy import asyncio

import click

from motefix.commands._options import FILE
lazy from motefix.setup.server import serve_editor
lazy from motefix.site.web import parse_listen_address


@click.command()
@click.option(
    "--site", "site_path", type=FILE, default="site.toml", show_default=True, help="The file to edit or create."
)
@click.option(
    "--listen",
    metavar="ADDRESS",
    default="127.0.0.1:0",
    show_default=True,
    help="An IP address and a port; port 0 takes a free one. For a phone, use 0.0.0.0:8751.",
)
def command(site_path: Path, listen: str) -> None:
    """Set up a site in the browser: floor plans, anchors, zones, tags and a survey. Prints the editor's address."""
    try:
        address = parse_listen_address(listen)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None
    click.echo(f"Editing {site_path}. Open the address below, and press Ctrl-C here when you have saved.", err=True)
    asyncio.run(serve_editor(site_path, address, click.echo))
