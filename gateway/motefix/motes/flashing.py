"""Programs motes through an external bootloader (BSL) tool."""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import serial

from motefix.errors import MotefixError
from motefix.site.sinks import Sink
from motefix.transport.port_errors import PortError
from motefix.transport.ports import open_port
from motefix.transport.telosb import RESET_COMMANDS, write_i2c_switch
from motefix_protocol.fields import Role
from motefix_protocol.image import is_valid_image

TOOL_OPTIONS = frozendict(
    {
        "msp430-bsl": "--no-start --speed=38400 --mass-erase --program --verify --input-format=ihex --port",
        "tos-bsl": "--telosb --masserase --program --verify --reset --intelhex --comport",
    }
)
"""Each tool's options up to the port. msp430-bsl does not drive the TelosB's reset switch (and its variant for the
TelosB crashes in release 0.10), so `flash_mote` enters and leaves the bootloader for it."""
TOOL_TIMEOUT_S = 300
OSCILLATOR_STARTUP_S = 0.25

_BOOTLOADER_ENTRY_COMMANDS = 1, 3, 1, 3, 2, 0  # two pulses on TCK while the processor is held in reset


class Assignment(NamedTuple):
    """The identity that the mote on a port is to be flashed with."""

    port: str
    address: int
    role: Role


def assign_identities(ports: Sequence[str], addresses_by_role: Mapping[Role, Sequence[int]]) -> list[Assignment]:
    """Pair `ports` with addresses, both in the order given."""
    identities = [(address, role) for role, addresses in addresses_by_role.items() for address in addresses]
    _reject_duplicates("id", (address for address, _ in identities))
    _reject_duplicates("port", map(os.path.realpath, ports))
    if len(identities) != len(ports):
        raise MotefixError(f"{len(identities)} ids are given for {len(ports)} motes: {', '.join(ports)}")
    return [Assignment(port, *identity) for port, identity in zip(ports, identities, strict=True)]


def _reject_duplicates(label: str, values: Iterable[int | str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise MotefixError(f"the {label} {value} is given twice")


def read_image(path: Path) -> bytes:
    """Read and validate an Intel HEX image that `make firmware` built."""
    if not path.exists():
        raise MotefixError(f"{path}: no such image; run `make firmware` in the source tree, or name one with --image")
    image = path.read_bytes()
    if not is_valid_image(image):
        raise MotefixError(f"{path}: not a complete image of this version's firmware; run `make firmware`")
    return image


def find_tool(name: str | None) -> list[str]:
    """Return the command line, up to the port, of the tool `name`, or of the first one that is installed."""
    search_path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    candidates = [name] if name else list(TOOL_OPTIONS)
    for candidate in candidates:
        if executable := shutil.which(candidate, path=search_path):
            return [executable, *TOOL_OPTIONS[candidate].split()]
    raise MotefixError(
        f"{' or '.join(candidates)} is not installed: for msp430-bsl, in a clone of motefix, "
        f"run {sys.executable} -m pip install -e '.[flash]'"
    )


def require_available_port(port: str) -> None:
    """Raise MotefixError if `port` is absent or locked. The tools ignore locks, and would erase a sink in use."""
    try:
        open_port(Sink(url=port)).close()
    except PortError as error:
        raise MotefixError(f"{port}: {error}") from None


def flash_mote(tool_command: list[str], port: str, image: bytes) -> None:
    """Erase the mote on `port`, program and verify `image`, and reset the mote."""
    needs_switch_control = "--no-start" in tool_command
    if needs_switch_control:
        _write_switch_commands(port, _BOOTLOADER_ENTRY_COMMANDS)
    with TemporaryDirectory() as directory:
        image_path = Path(directory, "motefix.ihex")
        image_path.write_bytes(image)
        _run_tool(tool_command, port, image_path)
    if needs_switch_control:
        _write_switch_commands(port, RESET_COMMANDS)


def _run_tool(tool_command: list[str], port: str, image_path: Path) -> None:
    """Run the bootloader tool. Raise MotefixError, with the end of its output, if it fails or times out."""
    try:
        result = subprocess.run(
            [*tool_command, port, image_path],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=TOOL_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise MotefixError(f"{port}: {tool_command[0]} did not finish in {TOOL_TIMEOUT_S} s") from None
    if result.returncode:
        output_tail = " ".join(result.stdout.strip().splitlines()[-3:])
        raise MotefixError(f"{port}: {tool_command[0]} failed: {output_tail or f'exit status {result.returncode}'}")


def _write_switch_commands(port: str, commands: Sequence[int]) -> None:
    try:
        with serial.serial_for_url(port) as device, suppress(OSError):  # a pseudo-terminal has no control lines
            write_i2c_switch(device, commands)
    except OSError as error:
        raise MotefixError(f"{port}: {error.strerror or error}") from None
    time.sleep(OSCILLATOR_STARTUP_S)
