"""Fixes as CSV and as GeoJSON, and zone events and visits as CSV, streamed to standard output."""

import csv
import io
import sys
from collections.abc import Sequence

import msgspec

from motefix.errors import SiteError
from motefix.messages import Fix, Message
from motefix.outputs.base import Output
from motefix.outputs.console import JsonLinesOutput
from motefix.site.model import Site
from motefix.tables.cells import escape_formula

COVARIANCE_COLUMNS = ("covariance_xx", "covariance_xy", "covariance_yy")
LIST_SEPARATOR = ";"


def create_export_output(output_format: str, site: Site, message_class: type[msgspec.Struct] = Fix) -> Output:
    """Return the output for `--output-format`."""
    if output_format == "geojson":
        if not site.config.site.origin:
            raise SiteError("GeoJSON holds latitude and longitude, so the site file needs `origin` under [site]")
        return GeoJsonOutput()
    return CsvOutput(message_class) if output_format == "csv" else JsonLinesOutput()


class CsvOutput:
    """A row for each message of one class, in UTF-8. Lists are joined by semicolons; an absent value is empty."""

    def __init__(self, message_class: type[msgspec.Struct] = Fix) -> None:
        self._message_class = message_class
        columns = [name for name in message_class.__struct_fields__ if name != "covariance"]
        self._pending_rows: list[Sequence[object]] = [[*columns, *(COVARIANCE_COLUMNS if message_class is Fix else ())]]

    def publish(self, messages: Sequence[Message]) -> None:
        """Write a row for each message of the class, preceded on the first call by the header."""
        rows = [
            *self._pending_rows,
            *(_build_csv_row(message) for message in messages if type(message) is self._message_class),
        ]
        self._pending_rows = []
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        _write_output(text.getvalue().encode())

    def close(self) -> None:
        self.publish([])


class GeoJsonOutput:
    """An RFC 7946 FeatureCollection with a Point for each fix, whose properties are the fix's fields."""

    def __init__(self) -> None:
        self._prefix = b'{"type":"FeatureCollection","features":['
        self._separator = b"\n"

    def publish(self, messages: Sequence[Message]) -> None:
        features = [_encode_feature(message) for message in messages if type(message) is Fix]
        if features:
            _write_output(self._prefix + self._separator + b",\n".join(features))
            self._prefix, self._separator = b"", b",\n"

    def close(self) -> None:
        _write_output(self._prefix + b"\n]}\n")


def _build_csv_row(message: Message) -> list[object]:
    """Return the cells of a message, with the elements of a covariance last."""
    covariance = message.covariance if isinstance(message, Fix) else ()
    cells: list[object] = []
    for value in msgspec.structs.astuple(message):
        if covariance and value is covariance:
            continue
        if isinstance(value, list | tuple):
            value = LIST_SEPARATOR.join(value)
        cells.append(escape_formula(value) if isinstance(value, str) else value)
    return [*cells, *covariance]


def _encode_feature(fix: Fix) -> bytes:
    geometry = None if fix.latitude is None else {"type": "Point", "coordinates": (fix.longitude, fix.latitude)}
    return msgspec.json.encode({"type": "Feature", "geometry": geometry, "properties": fix})


def _write_output(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
