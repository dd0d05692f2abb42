"""`motefix flash`: programs motes with motefix's firmware."""

from pathlib import Path

import click

from motefix.commands._options import FILE, IntegerList, channels_option
from motefix.errors import MotefixError
lazy from motefix.motes import flashing
lazy from motefix.motes.discovery import find_attached_motes
lazy from motefix_protocol.fields import Role
lazy from motefix_protocol.image import insert_identity
lazy from motefix_protocol.settings import Settings

_ADDRESSES = IntegerList(range(0xFFFF))


@click.command()
@click.argument("ports", nargs=-1)
@click.option("--sinks", type=_ADDRESSES, help="Ids of anchors that are always sinks, such as 1.")
@click.option("--anchors", type=_ADDRESSES, help="Ids of anchors, such as 2-8,12.")
@click.option("--tags", type=_ADDRESSES, help="Ids of tags.")
@channels_option
@click.option("--image", type=FILE, default="firmware-protocol/firmware/build/motefix.ihex", show_default=True)
@click.option("--tool", type=click.Choice(["msp430-bsl", "tos-bsl"]), help="By default the first that is installed.")
@click.option("--yes", is_flag=True, help="Do not ask before erasing the motes.")
def command(
    ports: tuple[str, ...],
    sinks: list[int] | None,
    anchors: list[int] | None,
    tags: list[int] | None,
    channels: tuple[int, ...] | None,
    image: Path,
    tool: str | None,
    yes: bool,
) -> None:
    """Put motefix's firmware on motes, each with its id and role.

    The ids are assigned to the PORTS in order: sinks, anchors, tags. Without PORTS, they are assigned to every
    attached TelosB and Tmote Sky. Prints id,role,port for each mote that was flashed.
    """
    selected_ports = ports or find_attached_motes()
    if not selected_ports:
        raise MotefixError("no TelosB or Tmote Sky is attached; if one is, name its port")
    addresses_by_role = {Role.SINK: sinks or [], Role.ANCHOR: anchors or [], Role.TAG: tags or []}
    assignments = flashing.assign_identities(selected_ports, addresses_by_role)
    base_image, tool_command = flashing.read_image(image), flashing.find_tool(tool)
    settings = Settings(channels=channels) if channels else Settings()
    for port, address, role in assignments:
        flashing.require_available_port(port)
        click.echo(f"{port} will be {role.name.lower()} {address}", err=True)
    if not yes:
        click.confirm("Erase these motes and flash them?", abort=True, err=True)
    failures = []
    click.echo("id,role,port")
    for port, address, role in assignments:
        try:
            flashing.flash_mote(tool_command, port, insert_identity(base_image, address, role, settings))
            click.echo(f"{address},{role.name.lower()},{port}")
        except MotefixError as error:
            click.echo(f"motefix: {error}", err=True)
            failures.append(f"{role.name.lower()} {address}")
    if failures:
        raise MotefixError(f"not flashed: {', '.join(failures)}")
