"""The registry of file formats. Its readers are imported on first use, so listing the names is cheap."""

from collections.abc import Callable, Iterator
from typing import Protocol

lazy from motefix.inputs import packet_logs, readings_table, text_logs, wide_table
lazy from motefix.inputs.source import InputSource
lazy from motefix.readings import Readings


class InputFormat(Protocol):
    """A file format that contains readings."""

    def matches_head(self, source: InputSource) -> bool:
        """Return whether `source.head` is in this format, without consuming the stream."""

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        """Yield the valid readings in file order, and update `source.diagnostics`."""


FORMATS: frozendict[str, Callable[[], InputFormat]] = frozendict(
    {
        "raw": lambda: packet_logs.RawDump(),
        "flocklab": lambda: text_logs.FlockLabLog(),
        "cooja": lambda: text_logs.CoojaLog(),
        "k7": lambda: readings_table.K7Trace(),
        "wide": lambda: wide_table.WideTable(),
        "csv": lambda: readings_table.ReadingsTable(),
        "iotlab": lambda: text_logs.IotLabLog(),
        "msgreader": lambda: text_logs.MsgReaderLog(),
        "prettylisten": lambda: packet_logs.PrettyListenLog(),
        "listen": lambda: packet_logs.ListenLog(),
        "cooja-script": lambda: text_logs.CoojaScriptLog(),
        "text": lambda: text_logs.PlainTextLog(),
    }
)
"""A factory for each value of `--format`, in the order of detection."""


def detect_format(source: InputSource) -> str:
    """Return the name of the first format that matches the head of `source`, or "raw" if none does."""
    return next((name for name, create_format in FORMATS.items() if create_format().matches_head(source)), "raw")
