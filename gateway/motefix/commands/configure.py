"""`motefix configure`: shows or changes the motes' settings over the air."""

import json
from contextlib import closing
from dataclasses import asdict
from typing import Any

import click

from motefix.commands._options import FiniteRange, channels_option
from motefix.errors import MotefixError
from motefix_protocol.settings import INTERVALS_MS, POWERS_DBM
lazy from motefix.motes.configuration import ConfigurationSession
lazy from motefix.site.sinks import Sink
lazy from motefix.transport.control import connect_to_daemon
lazy from motefix.transport.port_errors import PortBusyError
lazy from motefix.transport.ports import open_port
lazy from motefix_protocol.link_layer import SerialCodec, create_codec

_INTERVAL_MS = click.IntRange(INTERVALS_MS[0], INTERVALS_MS[-1])
_BUSY_ADVICE = (
    "`motefix run` passes this command on once it has received motefix's reports from that sink, unless it is a "
    "forwarding gateway: then run the command on the machine that solves"
)


@click.command()
@click.argument("port")
@click.option("--power", "power_dbm", type=click.Choice(POWERS_DBM), help="Transmit power of every mote, in dBm.")
@channels_option
@click.option("--tag-ms", type=_INTERVAL_MS, help="Shortest interval between a tag's beacons.")
@click.option("--anchor-ms", type=_INTERVAL_MS, help="Interval between an anchor's beacons.")
@click.option("--report-ms", type=_INTERVAL_MS, help="Interval between an anchor's reports, and between channel hops.")
@click.option("--tags-listen/--tags-sleep", default=None, help="Whether tags stay awake to report other tags.")
@click.option("--wait", type=FiniteRange(3, 3600), default=70, show_default=True, help="Timeout, in seconds.")
def command(port: str, wait: float, **options: Any) -> None:
    """Show or change the motes' power, rates and channels, over the air.

    PORT is any one sink. If `motefix run` on this machine holds it, the command works through the daemon. Prints the
    settings, with the motes that confirmed them and those that were discovered but did not. Exits with status 1 if
    any did not.
    """
    changes = {name: value for name, value in options.items() if value is not None}
    if not port.strip():
        raise click.BadParameter("is empty", param_hint="PORT")
    try:
        daemon = connect_to_daemon(port)
        with closing(daemon or open_port(Sink(url=port))) as connection:
            codec = SerialCodec() if daemon else create_codec(port)
            _run_session(ConfigurationSession(connection, codec), changes, wait)
    except PortBusyError as error:
        raise MotefixError(f"{port}: {error}. {_BUSY_ADVICE}") from None
    except MotefixError as error:
        raise MotefixError(f"{port}: {error}") from None


def _run_session(session: ConfigurationSession, changes: dict[str, Any], timeout_s: float) -> None:
    """Print the current settings or, given `changes`, disseminate them and print which motes confirmed."""
    settings = session.apply_changes(session.read_settings(timeout_s), changes)
    if not changes:
        click.echo(json.dumps(asdict(settings)))
        return
    confirmed = []
    for address in session.disseminate_settings(settings, timeout_s):
        click.echo(f"mote {address} has the settings", err=True)
        confirmed.append(address)
    unconfirmed = sorted(session.mote_settings.keys() - confirmed)
    click.echo(json.dumps({**asdict(settings), "confirmed": sorted(confirmed), "unconfirmed": unconfirmed}))
    if not confirmed:
        raise MotefixError(f"no mote confirmed the settings within {timeout_s:g} s")
    if unconfirmed:
        raise MotefixError(
            f"{len(unconfirmed)} of {len(confirmed) + len(unconfirmed)} motes did not confirm the settings within "
            f"{timeout_s:g} s; they adopt them when they next hear the network, so repeat the command to check"
        )
