import json
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from click.testing import CliRunner
from jsonschema import ValidationError, validate

from motefix.commands import schema as schema_command
from motefix.messages import Message
from motefix.site.loader import read_site_file
from support.harness import Process, run_motefix, wait_until

EXAMPLE_SITE_PATH = Path(__file__).parents[2] / "deploy/site.toml"


def generate_schema(name):
    return json.loads(CliRunner().invoke(schema_command.command, [name]).stdout)


def test_every_published_message_matches_its_schema(register_cleanup, tmp_path):
    demo = register_cleanup(Process(tmp_path, "demo", "--listen", "127.0.0.1:0"))
    for message_type in (message_class.__struct_config__.tag for message_class in get_args(Message)):
        message = wait_until(lambda message_type=message_type: demo.get_printed(message_type))[-1]
        validate(message, generate_schema(message_type))
        with pytest.raises(ValidationError):
            validate({"type": message_type}, generate_schema(message_type))


def test_site_schema_accepts_the_example_and_rejects_a_misspelled_key():
    example, schema = tomllib.loads(EXAMPLE_SITE_PATH.read_text()), generate_schema("site")
    validate(example, schema)
    assert "Seconds" in schema["$defs"]["Locating"]["properties"]["interval"]["description"]
    with pytest.raises(ValidationError, match="intervall"):
        validate(example | {"locate": {"intervall": 2}}, schema)


def test_site_schema_is_independent_of_import_order():
    read_site_file(EXAMPLE_SITE_PATH)  # builds the models before the command runs
    assert generate_schema("site") == json.loads(run_motefix("schema", "site").stdout)
