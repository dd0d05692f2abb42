import math
import os
import sys
import time
from contextlib import closing
from pathlib import Path
lazy import json
lazy from importlib.util import find_spec
lazy from tempfile import TemporaryDirectory

import click

from motefix.commands._options import FiniteRange
from motefix.errors import MotefixError
lazy from motefix.daemon.service import Daemon
lazy from motefix.daemon.supervisor import run_service
lazy from motefix.demo.broker import start_broker
lazy from motefix.demo.terminals import PseudoTerminalSinks
lazy from motefix.outputs.console import JsonLinesOutput, TextOutput
lazy from motefix.simulator.export import write_site
lazy from motefix.simulator.network import Network
lazy from motefix.simulator.scenario import Scenario
lazy from motefix.simulator.sinks import Sinks
lazy from motefix.site.loader import load_site

SITE_TEMPLATE = """
[[sinks]]
url = "{device_path}"

[mqtt]
url = "mqtt://127.0.0.1:{mqtt_port}"

[web]
listen = {listen}

[emitters]
adaptive = true
"""


def create_demo_network(tag_count: int, seed: int) -> Network:
    """Return the simulated network, whose first tag never pauses, so that the map always shows movement."""
    network = Network(Scenario(tags=tag_count, walking=0.6, emitters=1, channels=(26, 11, 15, 20), seed=seed))
    network.mobility.pause_probabilities[0] = 0
    return network


@click.command()
@click.option("--seconds", type=FiniteRange(0), default=math.inf, help="Stop after this long.")
@click.option("--tags", "tag_count", type=click.IntRange(1, 500), default=5, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, help="Another seed gives another building.")
@click.option("--mqtt-port", type=click.IntRange(0, 65535), default=0, help="For the broker; by default any free one.")
@click.option("--listen", default="127.0.0.1:8750", show_default=True, help="The page's address.")
def command(seconds: float, tag_count: int, seed: int, mqtt_port: int, listen: str) -> None:
    """Run the daemon on a simulated network."""
    if not find_spec("amqtt"):
        raise MotefixError("the demo's broker is an extra: in a clone of motefix, run pip install -e '.[demo]'")
    network = create_demo_network(tag_count, seed)
    with TemporaryDirectory(prefix="motefix-demo-") as directory, closing(PseudoTerminalSinks(Sinks(network))) as sinks:
        os.environ["STATE_DIRECTORY"] = directory
        mqtt_port = start_broker(mqtt_port)
        settings = SITE_TEMPLATE.format(
            device_path=sinks.device_paths[0], mqtt_port=mqtt_port, listen=json.dumps(listen)
        )
        site_path = write_site(network, Path(directory), "demo", settings)
        anchor_count = len(network.anchor_indices)
        click.echo(f"A simulated network of {anchor_count} anchors and {tag_count} tags. Ctrl-C stops it.", err=True)
        click.echo(f"Subscribe with: mosquitto_sub -h 127.0.0.1 -p {mqtt_port} -t 'motefix/demo/#' -v", err=True)
        sinks.start()
        console = TextOutput() if sys.stdout.isatty() else JsonLinesOutput()
        deadline = time.monotonic() + seconds
        daemon = Daemon(lambda: load_site(site_path), outputs=[console], ground_truth=lambda: sinks.true_positions)
        run_service(lambda: daemon, should_stop=lambda: time.monotonic() > deadline)
