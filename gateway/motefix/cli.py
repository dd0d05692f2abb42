"""The `motefix` command. Every module in `motefix.commands` that defines `command` is a subcommand."""

import atexit
import gc
import os
import sys
from importlib import import_module
from pkgutil import iter_modules

import click

from motefix import commands
from motefix.errors import MotefixError
lazy from motefix.logs import configure_logging, defer_logging_configuration

FILE_COMMANDS = ("calibrate", "decode", "evaluate", "locate", "replay")
"""They log only through `motefix.logs`, and are short enough for the import of structlog to matter."""


class _CommandGroup(click.Group):
    """Imports a subcommand's module only when it is run or listed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(commands.__path__) if not module.name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="motefix")
@click.pass_context
def cli(context: click.Context) -> None:
    """Locate motes from RSSI: live from serial sinks to MQTT, or from recorded logs."""
    if context.invoked_subcommand in FILE_COMMANDS:
        defer_logging_configuration()
    else:
        configure_logging()


def main() -> None:
    """Configure the process, run the subcommand, and print an expected error as one line."""
    # The matrices are small: BLAS threads would cost time, and make results depend on the number of cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # plug-in discovery reads every installed package
    # Nearly all objects belong to imported modules and live until exit. With the default threshold, the garbage
    # collector spends a fifth of a short command's time on them.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        cli(prog_name="motefix")
    except MotefixError as error:
        click.echo(f"motefix: {error}", err=True)
        sys.exit(error.exit_code)
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        click.echo(f"motefix: {location}{error.strerror or error}", err=True)
        sys.exit(1)
