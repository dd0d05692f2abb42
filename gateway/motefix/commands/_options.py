"""Options and parameter types that several commands share."""

import math
import re
from pathlib import Path
from typing import Any

import click

from motefix.solvers import describe_unknown_solver, list_solver_names
from motefix_protocol.cc2420 import CHANNELS
lazy from motefix.tables.cells import parse_time


class FiniteRange(click.FloatRange):
    """A float range that also rejects NaN, which passes every comparison with a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number")
        return number


class IntegerList(click.ParamType):  # type: ignore[type-arg]
    """Comma-separated integers and inclusive ranges, such as `11,15,20-26`, all within `allowed`."""

    name = "list"

    def __init__(self, allowed: range) -> None:
        self._allowed = allowed

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[int]:
        return [*self._parse_range(item) for item in value.split(",")]

    def _parse_range(self, item: str) -> range:
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", item)
        if not match:
            self.fail(f"{item!r} is not a number or a range; write them as in 11,15,20-26")
        first, last = int(match[1]), int(match[2] or match[1])
        if first not in self._allowed or last not in self._allowed or first > last:
            self.fail(f"{item.strip()} must lie from {self._allowed[0]} to {self._allowed[-1]}, lowest first")
        return range(first, last + 1)


class SolverName(click.ParamType):  # type: ignore[type-arg]
    """A built-in solver or an installed plug-in. Unlike `click.Choice`, it reads entry points only when it must."""

    name = "solver"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"[{'|'.join(list_solver_names())}]"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if problem := describe_unknown_solver(value):
            self.fail(f"{value!r} is not installed: it {problem}")
        return value


class Time(click.ParamType):  # type: ignore[type-arg]
    """Seconds or an ISO 8601 time, as in the `t` column of a table."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            seconds = parse_time(value.strip(), ".", ())
        except ValueError as error:
            self.fail(f"{value!r} {error}")
        if math.isnan(seconds):
            self.fail("it is empty")
        return seconds


TIME = Time()
FILE = click.Path(dir_okay=False, path_type=Path)

site_option = click.option("--site", "site_path", type=FILE, required=True, help="The site file.")
solver_option = click.option("--solver", type=SolverName(), help="Override the site file's solver.")
gateway_option = click.option(
    "--gateway", envvar="MOTEFIX_GATEWAY", show_envvar=True, help="Run as the forwarding gateway of this name."
)
calibration_option = click.option(
    "--calibration", "calibration_path", type=FILE, help="Use this fixed calibration instead of fitting one."
)
output_format_option = click.option(
    "--output-format",
    type=click.Choice(["jsonl", "csv", "geojson"]),
    default="jsonl",
    show_default=True,
    help="csv and geojson hold only the fixes.",
)
tags_option = click.option("--tag", "tags", multiple=True, help="Print only this tag, by id or name. Repeatable.")
channels_option = click.option(
    "--channels",
    type=IntegerList(CHANNELS),
    callback=lambda _context, _parameter, channels: channels and tuple(sorted(set(channels))),
    help="The channels to hop over, such as 15,20,25,26 or 11-26.",
)
