"""INPUT and its options, for every command that reads recorded data."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click
lazy import numpy as np

from motefix.commands._options import FiniteRange
from motefix.commands._progress import show_progress
from motefix.inputs.formats import FORMATS
from motefix.inputs.request import InputRequest
from motefix_protocol.units import SCALES

MMAP_THRESHOLD_BYTES = 30_000_000


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add INPUT and its options to `command`, which receives them as the parameter `inputs: InputRequest`."""

    @click.argument("paths", metavar="INPUT...", nargs=-1, required=True)
    @click.option("--node", "nodes", multiple=True, metavar="ID", help="The sink that wrote INPUT; repeat for each.")
    @click.option("--format", type=click.Choice(list(FORMATS)), help="Overrides format detection.")
    @click.option("--rate", type=FiniteRange(1e-3, 1e6), help="Readings a second in each INPUT without times.")
    @click.option("--sender", metavar="ID", help="The only sender, where a log names none.")
    @click.option("--pattern", metavar="REGEX", help="For printed lines, with (?P<sender>...) and (?P<rssi>...).")
    @click.option("--unit", type=click.Choice(list(SCALES)), help="Of the RSSI that --pattern finds.")
    @wraps(command)
    def run_with_inputs(**options: Any) -> None:
        """Call `command` with the input options combined into one `InputRequest`."""
        names = ("paths", "nodes", "format", "rate", "sender", "pattern", "unit")
        request_fields = {name: options.pop(name) for name in names}
        _raise_mmap_threshold()
        with show_progress():
            command(inputs=InputRequest(**request_fields), **options)

    return run_with_inputs


def _raise_mmap_threshold() -> None:
    """Allocate and free one large block, which raises glibc's dynamic thresholds for `mmap` and for trimming the heap.

    Temporary arrays then reuse freed memory, instead of being returned to the kernel and faulted in again.
    """
    np.empty(MMAP_THRESHOLD_BYTES, np.uint8)
