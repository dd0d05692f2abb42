"""The manual's links, command lines, settings and examples agree with the code."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import click
import msgspec
import pytest
from pydantic import SecretStr

from motefix import messages
from motefix.cli import cli
from motefix.site.emitters import EmitterSearch
from motefix.site.history import HistorySettings
from motefix.site.mqtt import Mqtt
from motefix.site.schema import Layout, Locating, Recording, SiteFile
from motefix.site.sinks import Sink
from motefix.site.web import Web

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md")), ROOT / "firmware-protocol/README.md"]
SOURCE_DIRECTORIES = ["benchmarks", "calibration", "deploy", "examples", "firmware-protocol", "gateway"]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def list_code_blocks(language):
    blocks = (block for page in PAGES for block in CODE_BLOCK.findall(page.read_text()))
    return [text for block_language, text in blocks if block_language == language]


def list_heading_anchors(page):
    """Return the fragments that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_name_an_existing_file_and_heading(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_heading_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_lists_every_page():
    listed_names = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(listed_names) == sorted(page.name for page in DOCS.glob("*.md"))


def test_pages_and_scripts_that_are_named_in_text_exist():
    sources = [
        path
        for directory in SOURCE_DIRECTORIES
        for path in (ROOT / directory).rglob("*")
        if path.suffix in {".py", ".js", ".h", ".toml", ".sh"}
    ]
    pattern = re.compile(r"\b(?:docs/[\w-]+\.md|benchmarks/[\w/]+\.py)")
    names = {name for path in [*PAGES, *sources] for name in pattern.findall(path.read_text())}
    assert "docs/operations.md" in names
    assert [name for name in names if not (ROOT / name).exists()] == []


def test_command_lines_use_existing_commands_and_options():
    script = "\n".join(list_code_blocks("sh")).replace("\\\n", "")
    command_lines = re.findall(r"^(?:sudo )?motefix (.*)", script, re.MULTILINE)
    assert command_lines
    for command_line in command_lines:
        name, *arguments = shlex.split(command_line, comments=True)
        command = cli.get_command(click.Context(cli), name)
        assert command, command_line
        options = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
        assert {argument for argument in arguments if argument.startswith("--")} <= options, command_line


def test_toml_examples_are_valid_parts_of_a_site_file():
    examples = [tomllib.loads(block) for block in list_code_blocks("toml")]
    site_examples = [example for example in examples if not example.keys() & {"inputs", "project"}]
    assert site_examples
    for example in site_examples:
        SiteFile.model_validate({"site": {"name": "lab", "anchors": "anchors.csv"}, "mqtt": {}} | example)


def test_fix_example_has_the_fields_of_a_fix():
    (example,) = (block for block in list_code_blocks("json") if '"type": "fix"' in block)
    assert json.loads(msgspec.json.encode(msgspec.json.decode(example, type=messages.Fix))) == json.loads(example)


@pytest.mark.parametrize(
    ("section", "page_name", "heading", "key_prefix"),
    [
        (Layout, "site-file.md", "`[site]`", ""),
        (Locating, "site-file.md", "`[locate]`", ""),
        (Mqtt, "site-file.md", "`[mqtt]`", ""),
        (Web, "site-file.md", "`[web]`", ""),
        (HistorySettings, "site-file.md", "`[history]` and `[recording]`", "history."),
        (Recording, "site-file.md", "`[history]` and `[recording]`", "recording."),
        (Sink, "inputs.md", "Sinks", ""),
        (EmitterSearch, "emitters.md", "In the daemon", ""),
    ],
)
def test_every_setting_is_documented_with_its_default(section, page_name, heading, key_prefix):
    text = (DOCS / page_name).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    default_cells = {
        key: default_cell.strip(' `"')
        for key_cell, default_cell in re.findall(r"^\|(.*?)\|(.*?)\|.*\|$", text, re.MULTILINE)
        for key in re.findall(r"`(.*?)`", key_cell)
    }
    for key, field in section.model_fields.items():
        assert key_prefix + key in default_cells or f".{key}]]" in text, key
        default = field.default.get_secret_value() if isinstance(field.default, SecretStr) else field.default
        if isinstance(default, str):
            assert default_cells[key_prefix + key] == default, key
        elif isinstance(default, bool | int | float):
            assert json.loads(default_cells[key_prefix + key]) == default, key
