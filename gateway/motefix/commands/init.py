"""`motefix init`: write a site file template."""

import shlex
from pathlib import Path

import click

from motefix.commands._options import FILE
from motefix.errors import MotefixError
lazy from motefix.motes import discovery
lazy from motefix.site.template import ANCHORS_TEMPLATE, render_site_template


@click.command()
@click.option("--site", "site_path", type=FILE, default="site.toml", show_default=True, help="The file to write.")
def command(site_path: Path) -> None:
    """List the attached motes and write a commented site file. Overwrites nothing."""
    mote_ports, other_ports = discovery.find_serial_ports()
    for port in mote_ports + other_ports:
        click.echo(f"{'mote' if port in mote_ports else 'other serial port'}: {port}")
    if not mote_ports:
        click.echo("No TelosB or Tmote Sky is attached. If one is, brltty may have claimed it: sudo apt remove brltty")
    if site_path.exists():
        raise MotefixError(f"{site_path} exists and is left as it is; name another file with --site")
    site_path.parent.mkdir(parents=True, exist_ok=True)
    site_path.write_text(render_site_template(mote_ports, other_ports), "utf-8")
    anchors_path = site_path.with_name("anchors.csv")
    if not anchors_path.exists():
        anchors_path.write_text(ANCHORS_TEMPLATE)
    click.echo(f"Wrote {site_path}. Put each anchor's address and position in {anchors_path}, then run:")
    click.echo(f"  motefix check --site {shlex.quote(str(site_path))}")
    click.echo(f"Or place the anchors on a floor plan: motefix setup --site {shlex.quote(str(site_path))}")
