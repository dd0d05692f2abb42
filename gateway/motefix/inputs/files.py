"""The entry point for reading INPUT: opens each file, detects its format, and streams the events of all."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motefix.decoding.diagnostics import InputDiagnostics
from motefix.errors import InputError
from motefix.inputs.clock_restart import check_clock_restart
from motefix.inputs.formats import FORMATS, detect_format
from motefix.inputs.merge import merge_by_time
from motefix.inputs.ordering import fill_missing_times, sort_by_time
from motefix.inputs.point_registry import PointRegistry
from motefix.inputs.readings_table import has_readings_header
from motefix.inputs.request import STDIN_PATH, InputRequest, get_display_name
from motefix.inputs.sink_settings import apply_sink_overrides, resolve_sinks
from motefix.inputs.source import InputSource
from motefix.logs import get_logger
from motefix.readings import Readings
from motefix.site.sinks import Sink
from motefix.storage.recording import MAGIC
from motefix.tables.wide import detect_wide_layout
from motefix.tables.workbook import is_workbook, read_sheet, split_sheet_name
from motefix_calibration.progress import ProgressCallback, report_progress
lazy from motefix.events import Event
lazy from motefix.inputs.recording import RecordingReader
lazy from motefix.inputs.unknown_format import describe_unknown_format

_MAX_BLOCK_DIVISOR = 8
"""A merge holds one block of each file, so the block size is divided by the file count, up to this."""

log = get_logger()

type _NamedDiagnostics = list[tuple[str, InputDiagnostics]]


class _Recording(NamedTuple):
    path: str
    source: AbstractContextManager[InputSource]


def read_inputs(request: InputRequest, sinks: Sequence[Sink] = ()) -> Iterator[Event]:
    """Yield the events of all files, then log what was skipped. Raise InputError if they contain no valid reading.

    Recordings are read consecutively in order of name. Other files are merged with them, and each other, by time,
    or with `request.sort_by_time` sorted.
    """
    diagnostics: _NamedDiagnostics = []
    has_readings = False
    with ExitStack() as open_files:
        sources, recordings = _open_sources(request, sinks, open_files)
        streams = [_read_source(source, request, diagnostics) for source in sources]
        events = _read_recordings(recordings, request, sinks, diagnostics)
        if streams and recordings:
            streams.append(event for event in events if isinstance(event, Readings))
        if streams and request.sort_by_time:
            events = sort_by_time(chain.from_iterable(map(fill_missing_times, streams)))
        elif streams:
            events = merge_by_time(streams) if len(streams) > 1 else streams[0]
        for event in events:
            has_readings = has_readings or isinstance(event, Readings)
            yield event
    if not has_readings:
        reasons = [f"{name}: no usable reading: {'; '.join(_list_problems(source))}" for name, source in diagnostics]
        raise InputError("\n".join(reasons) or f"{request.name}: no usable reading: nothing was recorded")
    for name, source_diagnostics in diagnostics:
        _log_diagnostics(name, source_diagnostics)


def _open_sources(
    request: InputRequest, sinks: Sequence[Sink], open_files: ExitStack
) -> tuple[list[InputSource], list[_Recording]]:
    """Open each path in `open_files`, and separate the recordings from the other sources."""
    on_read = open_files.enter_context(report_progress("reading", "B", _measure_total_size(request.paths)))
    sources, recordings = [], []
    point_registry = PointRegistry() if len(request.paths) > 1 else None
    for path, sink in zip(request.paths, resolve_sinks(request, sinks), strict=True):
        with ExitStack() as open_file:
            source = open_file.enter_context(_open_source(path, sink, request, on_read))
            if not source.head.startswith(MAGIC):
                source.point_registry = point_registry
                sources.append(source)
            elif Path(path).is_file():
                # There may be thousands, so each is closed now and opened again in its turn.
                recordings.append(_Recording(path, _open_source(path, sink, request, on_read)))
                continue
            else:
                recordings.append(_Recording(path, nullcontext(source)))
            open_files.enter_context(open_file.pop_all())
    return sources, recordings


@contextmanager
def _open_source(
    path: str, sink: Sink, request: InputRequest, on_read: ProgressCallback | None
) -> Iterator[InputSource]:
    """Open a file or standard input. A workbook is replaced by its sheet of readings, as CSV."""
    file_path, sheet_name = split_sheet_name(path)
    with open(0 if path == STDIN_PATH else file_path, "rb", closefd=path != STDIN_PATH) as stream:
        source = InputSource(get_display_name(path), stream, sink, request.sender, on_read)
        source.block_bytes //= min(len(request.paths), _MAX_BLOCK_DIVISOR)
        source.is_format_declared = bool(request.format)
        if is_workbook(source.head):
            source.replace_content(read_sheet(source.stream, source.name, sheet_name, _has_readings))
        yield source


def _has_readings(lines: Sequence[str]) -> bool:
    return has_readings_header(lines) or bool(detect_wide_layout(lines))


def _read_source(source: InputSource, request: InputRequest, diagnostics: _NamedDiagnostics) -> Iterator[Readings]:
    """Yield a file's non-empty batches, timed by --rate if they have no times. Append its diagnostics at the end."""
    format_name = request.format or detect_format(source)
    batches = FORMATS[format_name]().read_batches(source)
    row_count = 0
    try:
        for readings in filter(len, check_clock_restart(batches, source.name, is_fatal=request.sort_by_time)):
            if request.rate and np.isnan(readings.t).all():
                readings = replace(readings, t=(row_count + 1 + np.arange(len(readings))) / request.rate)
            row_count += len(readings)
            yield readings
    except InputError:
        if not row_count:
            _reject_unknown_format(source, format_name)
        raise
    if not row_count:
        _reject_unknown_format(source, format_name)
    diagnostics.append((f"{source.name} (read as {format_name})" if source.head else source.name, source.diagnostics))


def _reject_unknown_format(source: InputSource, format_name: str) -> None:
    """Raise InputError with a description of the file, if it is of another type and nothing in it matched."""
    evidence, counters = source.diagnostics.evidence, source.diagnostics.counters
    has_matches = (
        counters.frames or counters.impossible or evidence.missing_receiver_count or evidence.missing_sender_count
    )
    is_fallback = format_name in ("raw", "text") and not source.is_format_declared
    if is_fallback and not has_matches and (description := describe_unknown_format(source)):
        raise InputError(f"{source.name}: no readings in a known format; it seems to be {description}") from None


def _read_recordings(
    recordings: Sequence[_Recording], request: InputRequest, sinks: Sequence[Sink], diagnostics: _NamedDiagnostics
) -> Iterator[Event]:
    """Yield the recordings' events in order of file name. Append the diagnostics of their sinks at the end."""
    reader = RecordingReader(partial(apply_sink_overrides, request, sinks))
    for recording in sorted(recordings, key=lambda recording: Path(recording.path).name):
        with recording.source as source:
            yield from filter(None, reader.read(source.stream, source.name))
    diagnostics += ((name, sink) for name, sink in reader.diagnostics if sink.counters.bytes)


def _list_problems(diagnostics: InputDiagnostics) -> list[str]:
    """Return the diagnosed faults of a source. One that yielded no reading always has at least one."""
    counters, problems = diagnostics.counters, diagnostics.list_problems()
    if problems or counters.readings:
        return problems
    if counters.impossible:
        return ["every value is missing or impossible"]
    if diagnostics.evidence.has_header:
        return ["no row under the header has an RSSI" if counters.other else "there are no rows under the header"]
    return ["no line or packet holds RSSI in this format" if counters.other or counters.bytes else "it is empty"]


def _log_diagnostics(name: str, diagnostics: InputDiagnostics) -> None:
    counts = asdict(diagnostics.counters)
    if skipped := {key: counts[key] for key in ("crc_errors", "other", "impossible") if counts[key]}:
        log.info("skipped records without usable RSSI", input=name, readings=counts["readings"], **skipped)
    for problem in _list_problems(diagnostics):
        log.warning(problem, input=name)


def _measure_total_size(paths: Sequence[str]) -> int | None:
    """Return the size in bytes of all files, or None if one is a pipe or cannot be found."""
    files = [Path(split_sheet_name(path)[0]) for path in paths if path != STDIN_PATH]
    return (
        sum(file.stat().st_size for file in files)
        if len(files) == len(paths) and all(map(Path.is_file, files))
        else None
    )
