"""Files of printed lines: plain, or prefixed with a time and a node id by a simulator or a testbed."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import ClassVar, NamedTuple, override

import numpy as np

from motefix.decoding.diagnostics import PATTERN_TIMEOUT
from motefix.decoding.line_search import search_lines
from motefix.decoding.text_patterns import match_lines
from motefix.decoding.validation import MISSING_ID, filter_valid_readings
from motefix.errors import InputError
from motefix.inputs.cooja_clock import MICROSECONDS, MILLISECONDS, has_script_message, infer_ticks_per_second
from motefix.inputs.pattern_times import parse_pattern_times
from motefix.inputs.source import InputSource, split_into_columns
from motefix.readings import Readings
from motefix.site.sinks import TextFormat
from motefix.tables.printable import is_printable_text
from motefix_calibration.arrays import FloatArray
from motefix_protocol.cc2420 import RSSI_OFFSET

_RSSI_DEMO_LINE = TextFormat.model_construct(
    pattern=r"^(?:(?P<t>[0-9.]++):?)?[ \t]*+Rssi Message received from node (?P<sender>\d+): Rssi = (?P<rssi>-?\d+)",
    unit="register",
)
_RSSI_DEMO_MESSAGE = TextFormat.model_construct(pattern=r"<RssiMsg>\s+\[rssi=(?P<rssi>\w+)\]", unit="register")

MAX_SKIPPED_LINES = 20
"""A file is rejected if the search of more lines than this times out."""

_FLAGS = re.MULTILINE | re.ASCII
_UNIX_TIME = r"(\d{9,10}(?:\.\d+)?)"


class _LineBatch(NamedTuple):
    """`nodes[i]` printed `lines[i]` at `t[i]`."""

    lines: Sequence[str]
    t: FloatArray
    nodes: Sequence[str]


class PlainTextLog:
    """The lines that one sink printed, as a terminal program saves them."""

    def matches_head(self, source: InputSource) -> bool:
        return is_printable_text(source.head_text)

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        return _match_batches(source, self._split_lines(source), _RSSI_DEMO_LINE)

    def _split_lines(self, source: InputSource) -> Iterator[_LineBatch]:
        for block in source.read_text_blocks():
            lines = list(filter(None, block.split("\n")))
            yield _LineBatch(lines, np.full(len(lines), math.nan), [source.sink.node or MISSING_ID] * len(lines))


class _PrefixedLog:
    """A log in which each record consists of a timestamp, a node id and the printed text."""

    record_pattern: str
    """Has three groups: timestamp, node id (empty for the file's own sink) and text."""
    ticks_per_second: float = 1.0
    default_format: ClassVar[TextFormat] = _RSSI_DEMO_LINE

    def matches_head(self, source: InputSource) -> bool:
        return bool(re.search(self.record_pattern, source.head_text, _FLAGS))

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        return _match_batches(source, self._split_lines(source), self.default_format)

    def _split_lines(self, source: InputSource) -> Iterator[_LineBatch]:
        pattern = re.compile(self.record_pattern, _FLAGS)
        for timestamps, nodes, lines in source.split_records(pattern, self._read_blocks(source)):
            if not nodes[0]:
                nodes = [source.sink.node or MISSING_ID] * len(lines)
            yield _LineBatch(lines, self._parse_timestamps(timestamps), nodes)

    def _read_blocks(self, source: InputSource) -> Iterator[str]:
        """Yield blocks of text with one record on each line."""
        return source.read_text_blocks()

    def _parse_timestamps(self, timestamps: list[str]) -> FloatArray:
        """Convert timestamps to seconds."""
        return _parse_floats(timestamps) / self.ticks_per_second


class CoojaLog(_PrefixedLog):
    """The file that Cooja's "Mote output" window saves. Its times are mm:ss.sss, h:mm:ss.sss or integers.

    Integers are milliseconds if the user has named this format. Otherwise the log may be a script's, in microseconds.
    """

    record_pattern = r"^(\d{1,15}+(?:(?::\d\d){1,2}+(?:\.\d+)?+(?=[ \t])|(?:\.\d+)?+(?=\t)))[ \t]++ID:(\d+)[ \t](.*)"
    ticks_per_second = MILLISECONDS

    @override
    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        if not re.search(self.record_pattern, source.head_text, _FLAGS):
            self.record_pattern = CoojaScriptLog.record_pattern
        ticks_per_second = self.ticks_per_second if source.is_format_declared else self._infer_time_unit(source)
        self.ticks_per_second = ticks_per_second or 1.0
        for readings in super().read_batches(source):
            if len(readings) and not ticks_per_second:
                raise InputError(
                    f"{source.name}: the times, such as {readings.t[0]:.0f}, could be milliseconds or "
                    "microseconds; give --format cooja for milliseconds, as the Mote output window saves them, or "
                    "--format cooja-script for microseconds, as a test script prints them"
                )
            yield readings

    def _infer_time_unit(self, source: InputSource) -> float | None:
        """Infer the ticks per second from the records in the file's head, or return None if it is ambiguous."""
        _, timestamps, nodes, lines = split_into_columns(re.compile(self.record_pattern, _FLAGS), source.head_text)
        if not all(map(str.isdecimal, timestamps)):
            return MILLISECONDS
        times = list(map(int, timestamps))
        first_time = min(times)
        links: list[Hashable] = list(zip(nodes, lines, strict=True))
        formats = source.sink.text or [self.default_format]
        readings = match_lines(formats, lines, np.array(times, float), nodes)[0].readings
        if len(readings):
            times = readings.t.astype(int).tolist()
            links = list(zip(readings.tx.tolist(), readings.rx.tolist(), readings.channel.tolist(), strict=True))
        is_script = self.record_pattern == CoojaScriptLog.record_pattern or has_script_message(source.head_text)
        return infer_ticks_per_second(first_time, times, links, is_script=is_script)

    @override
    def _parse_timestamps(self, timestamps: list[str]) -> FloatArray:
        digits = _parse_floats(" ".join(timestamps).replace(":", "").split())
        is_clock_time = np.fromiter(map(str.__contains__, timestamps, repeat(":")), bool, len(timestamps))
        clock_seconds = np.round(digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100, 6)
        return np.where(is_clock_time, clock_seconds, digits / self.ticks_per_second)


class CoojaScriptLog(CoojaLog):
    """The log of a Cooja test script that prints `time`, `id` and `msg`. Its times are microseconds."""

    record_pattern = r"^(\d{1,15})[ :\t](?:ID:|node-)?(\d{1,5})[ :\t](.*)"
    ticks_per_second = MICROSECONDS

    @override
    def matches_head(self, source: InputSource) -> bool:
        """Exclude firmware that prints two numbers first: they do not increase, or a declared pattern needs them."""
        _, timestamps, _, lines = split_into_columns(re.compile(self.record_pattern, _FLAGS), source.head_text)
        times = list(map(int, timestamps))
        if len(times) <= source.head_text.count("\n") / 2 or times != sorted(times) or times[-1] < 100_000:
            return False
        formats = source.sink.text
        return has_match(formats, lines) or not has_match(formats, source.head_lines)


class IotLabLog(_PrefixedLog):
    """The output of IoT-LAB's serial aggregator."""

    record_pattern = rf"^{_UNIX_TIME};([a-z][a-z0-9]*+(?:-[a-z0-9]++)++(?:\.[a-z.-]++)?+);(.*)"


class FlockLabLog(_PrefixedLog):
    """FlockLab's serial.csv, possibly saved again by a spreadsheet. Only the direction `r` is a mote's output."""

    _SEPARATOR = '"?+[,;\t] *+"?+'
    record_pattern = rf'^"?{_UNIX_TIME}{_SEPARATOR}\d+{_SEPARATOR}(\d+){_SEPARATOR}r{_SEPARATOR}(.*)'

    @override
    def matches_head(self, source: InputSource) -> bool:
        return "observer_id" in source.head_text or super().matches_head(source)

    @override
    def _read_blocks(self, source: InputSource) -> Iterator[str]:
        """Remove the header, so that it is not counted as a skipped record."""
        blocks = source.read_text_blocks()
        yield re.sub(r"\A.*observer_id.*\n", "", next(blocks, ""))
        yield from blocks


class MsgReaderLog(_PrefixedLog):
    """The output of TinyOS's MsgReader: a line with Unix milliseconds and the message class, then one per field."""

    record_pattern = r"^(\d{1,15}): ()(Message <.*)"
    ticks_per_second = MILLISECONDS
    default_format = _RSSI_DEMO_MESSAGE

    @override
    def _read_blocks(self, source: InputSource) -> Iterator[str]:
        return (block.replace("\n  [", "  [") for block in source.read_text_blocks(": Message <"))


def _match_batches(
    source: InputSource, batches: Iterable[_LineBatch], default_format: TextFormat
) -> Iterator[Readings]:
    """Extract readings with the declared patterns, or with RssiDemo's `default_format` if only that one matches."""
    formats, diagnostics = source.sink.text, source.diagnostics
    uses_default = not formats or (
        bool(re.search(default_format.pattern, source.head_text, re.MULTILINE))
        and not has_match(formats, source.head_text.replace("\n  [", "  [").split("\n"))
    )
    formats = [
        text_format.model_copy(update={"sender": text_format.sender or source.default_sender})
        for text_format in ([default_format] if uses_default else formats)
    ]
    diagnostics.is_declared_dbm = any(text_format.unit.startswith("dbm") for text_format in formats)
    is_measured = not uses_default  # behind a plain BaseStation, all of RssiDemo's register values are 0
    parse_times = partial(parse_pattern_times, source.name)
    for lines, t, nodes in batches:
        (readings, line_indices), timed_out_lines = match_lines(formats, lines, t, nodes, parse_times)
        diagnostics.evidence.pattern_timeout_count += len(timed_out_lines)
        if diagnostics.evidence.pattern_timeout_count > MAX_SKIPPED_LINES:
            raise InputError(f"{source.name}: on lines such as {lines[timed_out_lines[0]][:80]!r}, {PATTERN_TIMEOUT}")
        diagnostics.evidence.line_count += len(lines)
        diagnostics.counters.other += len(lines) - int(np.count_nonzero(np.bincount(line_indices)))
        is_measured = is_measured or bool((readings.rssi_dbm != RSSI_OFFSET).any())
        if is_measured:
            yield filter_valid_readings(readings, [diagnostics])
        else:
            diagnostics.evidence.unmeasured_count += len(readings)


def has_match(formats: Sequence[TextFormat], lines: Sequence[str]) -> bool:
    """Return whether one of `formats` matches within one of `lines`."""
    return any(len(search_lines(text_format.pattern, lines).line_indices) for text_format in formats)


def _parse_floats(texts: list[str]) -> FloatArray:
    return np.fromiter(map(float, texts), float, len(texts))
