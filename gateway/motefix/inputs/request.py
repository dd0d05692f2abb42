"""The INPUT argument of a command with its options. Imported by `motefix --help`, so it imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass

STDIN_PATH = "-"


def get_display_name(path: str) -> str:
    """Return the name of an input in messages."""
    return "standard input" if path == STDIN_PATH else path


@dataclass(frozen=True)
class InputRequest:
    """Which files to read, and what their content does not state. `files.read_inputs` reads them."""

    paths: Sequence[str]
    nodes: Sequence[str] = ()
    """The ids of the sinks that wrote the files: one for all, or one for each."""
    format: str | None = None
    """A key of `formats.FORMATS`, or None to detect the format of each file."""
    rate: float | None = None
    """Readings per second in each file that has no times."""
    sender: str | None = None
    """The sender's id for lines that name none."""
    pattern: str | None = None
    unit: str | None = None
    """`pattern` and `unit` replace the site file's `[[sinks.text]]`."""
    sort_by_time: bool = False
    """Deliver the readings of logs and tables in order of time, whatever their order in the files."""
    name_sinks: bool = False
    """Use the file name as the id of a sink that nothing else names."""

    @property
    def name(self) -> str:
        """The name of the whole input in messages."""
        first_name = get_display_name(self.paths[0])
        return first_name if len(self.paths) == 1 else f"{first_name} and {len(self.paths) - 1} more"
