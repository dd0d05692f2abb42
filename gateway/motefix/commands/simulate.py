"""`motefix simulate`: writes a simulated site, its input and the ground truth."""

import math
import shlex
from pathlib import Path
from typing import Any

import click
lazy from tqdm import trange

from motefix import limits
from motefix.commands._options import FiniteRange
from motefix.errors import MotefixError
from motefix.simulator.scenario import Scenario
from motefix_protocol.cc2420 import CHANNELS
lazy from motefix.simulator import export
lazy from motefix.simulator.network import Network
lazy from motefix.simulator.sinks import RssiDemoSinks, Sinks

RECORDING_NAME, READINGS_NAME = "input.mfx", "readings.csv"
OUTPUT_NAMES = ("site.toml", "anchors.csv", "truth.csv", "emitters.csv", RECORDING_NAME, READINGS_NAME)
MAX_ROOMS = 10_000

_METRES = FiniteRange(1, 500)
_CHANNEL = click.IntRange(CHANNELS[0], CHANNELS[-1])


@click.command(context_settings={"show_default": True})
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seconds", type=click.IntRange(1), default=60, help="Simulated duration.")
@click.option("--width", type=_METRES, default=Scenario.width, help="Of the building, in metres.")
@click.option("--depth", type=_METRES, default=Scenario.depth, help="Of the building, in metres.")
@click.option("--floors", type=click.IntRange(1, limits.MAX_FLOORS), default=Scenario.floors)
@click.option("--anchors", type=click.IntRange(1, limits.MAX_ANCHORS), default=Scenario.anchors, help="On all floors.")
@click.option("--tags", type=click.IntRange(0, limits.MAX_TAGS), default=Scenario.tags)
@click.option("--walking", type=FiniteRange(0, 1), default=Scenario.walking, help="The fraction of tags that walk.")
@click.option("--beacons", type=click.IntRange(1, 10), default=Scenario.beacons, help="Per tag and second.")
@click.option("--channel", "channels", type=_CHANNEL, multiple=True, default=[26], help="Repeat to hop.")
@click.option("--cooperative", is_flag=True, help="Tags receive each other.")
@click.option("--emitters", type=click.IntRange(0, 100), default=0, help="Visible only in channel-energy samples.")
@click.option("--seed", type=click.IntRange(0), default=Scenario.seed)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["recording", "rssidemo", "csv"]),
    default="recording",
    help="The bytes of motefix's firmware, those of stock RssiDemo with a sink for each anchor, or a table of packets.",
)
@click.option("--sinks", type=click.IntRange(1, limits.MAX_ANCHORS), default=1, help="For --format recording.")
@click.option("--force", is_flag=True, help="Replace existing files.")
def command(directory: Path, seconds: int, output_format: str, sinks: int, force: bool, **options: Any) -> None:
    """Write a simulated site, its input and the ground truth into DIRECTORY."""
    scenario = Scenario(energy=options["emitters"] > 0, **options)
    _validate_scenario(scenario, output_format)
    _prepare_directory(directory, force)
    network = Network(scenario)
    site_path = export.write_site(network, directory)
    progress = trange(seconds, unit="s", delay=2, leave=False, disable=None)
    simulated_seconds = export.write_truth(network, progress, directory)
    if output_format == "csv":
        input_path = directory / READINGS_NAME
        export.write_readings(network, simulated_seconds, input_path)
    else:
        input_path = directory / RECORDING_NAME
        simulated_sinks = RssiDemoSinks(network) if output_format == "rssidemo" else Sinks(network, sinks)
        export.write_recording(simulated_sinks, simulated_seconds, input_path)
    arguments = shlex.join([str(input_path), "--site", str(site_path)])
    click.echo(f"Simulated {scenario.anchors} anchors and {scenario.tags} tags for {seconds} s. Next:\n")
    click.echo(f"  motefix replay {arguments}")
    click.echo(f"  motefix evaluate {arguments} --truth {shlex.quote(str(directory / 'truth.csv'))}")


def _validate_scenario(scenario: Scenario, output_format: str) -> None:
    if scenario.anchors < scenario.floors:
        raise click.UsageError(f"--anchors {scenario.anchors} is less than --floors: each floor needs an anchor")
    if math.prod(scenario.room_grid) * scenario.floors > MAX_ROOMS:
        raise click.UsageError(f"the building would have more than {MAX_ROOMS:,} rooms")
    if output_format == "rssidemo" and (scenario.cooperative or scenario.emitters):
        raise click.UsageError("--format rssidemo supports neither --cooperative nor --emitters")


def _prepare_directory(directory: Path, force: bool) -> None:
    """Create `directory` and, with `force`, delete the output of an earlier run."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in OUTPUT_NAMES:
        path = directory / name
        if path.exists() and not force:
            raise MotefixError(f"{path}: exists already; choose another directory, or add --force to replace it")
        path.unlink(missing_ok=True)
