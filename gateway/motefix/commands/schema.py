import json

import click
lazy import msgspec

lazy from motefix import messages
lazy from motefix.site.schema import SiteFile

MESSAGE_CLASS_NAMES = {
    "fix": "Fix",
    "tag": "TagStatus",
    "zone": "ZoneEvent",
    "occupancy": "Occupancy",
    "visit": "ZoneVisit",
    "emitters": "Emitters",
    "emitter": "EmitterEvent",
    "anchor": "AnchorReport",
    "health": "Health",
}


@click.command()
@click.argument("name", type=click.Choice(["site", *MESSAGE_CLASS_NAMES]))
def command(name: str) -> None:
    """Print the JSON Schema of the site file or of a message type."""
    if name == "site":
        schema = SiteFile.model_json_schema()
    else:
        schema = msgspec.json.schema(getattr(messages, MESSAGE_CLASS_NAMES[name]))
    click.echo(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2))
