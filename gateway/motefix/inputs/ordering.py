"""Ordering of readings by time: an external merge sort in bounded memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from motefix.errors import InputError
from motefix.inputs.merge import merge_by_time
from motefix.readings import NO_SENDER, Readings
from motefix.storage.spool import Spool
from motefix_calibration.progress import report_progress

RUN_READING_COUNT = 250_000
"""The readings that are sorted in memory, at 48 bytes each. A longer input is spilled in sorted runs of this size."""
BLOCK_READING_COUNT = 16_384
"""The readings of each run that the merge holds at a time."""
MAX_MERGE_WIDTH = 64
"""This many runs are merged into one, which bounds the open files and the memory of the last merge."""

_COLUMN_TYPES = {"tx": int, "rx": int, "channel": int, "rssi_dbm": float, "count": float}


def forward_fill_times(readings: Readings, previous_time: float) -> Readings:
    """Give each reading without a time that of the preceding one: at the start `previous_time` or else the first."""
    has_time = ~np.isnan(readings.t)
    if has_time.all():
        return readings
    times = np.concatenate([[previous_time], readings.t[has_time]])
    if np.isnan(previous_time) and has_time.any():
        times[0] = times[1]
    return replace(readings, t=times[np.cumsum(has_time)])


def fill_missing_times(batches: Iterable[Readings]) -> Iterator[Readings]:
    """Apply `forward_fill_times` across the consecutive `batches` of one source."""
    previous_time = np.nan
    for batch in filter(len, batches):
        readings = forward_fill_times(batch, previous_time)
        previous_time = readings.t[-1]
        yield readings


def sort_by_time(batches: Iterable[Readings]) -> Iterator[Readings]:
    """Consume `batches`, then yield their readings in order of time. A batch without times is passed on at once."""
    with ExitStack() as open_files:
        runs = [open_files.enter_context(closing(_Run()))]
        pending: list[Readings] = []
        pending_count = total_count = 0
        for readings in filter(len, batches):
            if np.isnan(readings.t[0]):
                yield readings
                continue
            total_count += len(readings)
            if not pending and readings.t.min() >= runs[-1].end_time:  # the usual input is one long run
                runs[-1].extend([readings.sort_by_time()])
            else:
                pending.append(readings)
                pending_count += len(readings)
            if pending_count >= RUN_READING_COUNT:
                runs.append(open_files.enter_context(closing(_Run())))
                runs[-1].extend(_sort_in_memory(pending))
                pending_count = 0
            if len(runs) == MAX_MERGE_WIDTH:
                merged_run = open_files.enter_context(closing(_Run()))
                merged_run.extend(merge_by_time(map(iter, runs)))
                for run in runs:
                    run.close()
                runs = [merged_run]
        streams = [*map(iter, runs), *([_sort_in_memory(pending)] if pending else [])]
        with report_progress("tracking", "reading", total_count) as advance:
            for readings in merge_by_time(streams) if len(streams) > 1 else streams[0]:
                yield readings
                advance(len(readings))


class _Run:
    """Sorted readings in a temporary file, in blocks whose columns have the narrowest types that hold them exactly."""

    def __init__(self) -> None:
        self._blocks = Spool[Readings]()
        self.end_time = -np.inf

    def extend(self, batches: Iterable[Readings]) -> None:
        """Append sorted `batches` that begin at or after `end_time`."""
        for batch in batches:
            self.end_time = batch.t[-1]
            for start in range(0, len(batch), BLOCK_READING_COUNT):
                block = _drop_unused_ids(batch[start : start + BLOCK_READING_COUNT])
                columns: dict[str, Any] = {name: _narrow_column(getattr(block, name)) for name in _COLUMN_TYPES}
                self._write_block(replace(block, **columns))

    def _write_block(self, block: Readings) -> None:
        try:
            self._blocks.append(block)
        except OSError as error:
            raise InputError(
                f"cannot sort the input in a temporary file: {error.strerror}; "
                "set TMPDIR to a directory with 50 bytes free for each reading"
            ) from None

    def __iter__(self) -> Iterator[Readings]:
        for block in self._blocks:
            yield replace(block, **{name: getattr(block, name).astype(dtype) for name, dtype in _COLUMN_TYPES.items()})

    def close(self) -> None:
        self._blocks.close()


def _narrow_column(values: np.ndarray) -> np.ndarray:
    """Return `values` as 16-bit integers if that is exact, and otherwise unchanged."""
    with np.errstate(invalid="ignore"):
        narrow_values = values.astype(np.int16)
    return narrow_values if (narrow_values.astype(values.dtype) == values).all() else values


def _sort_in_memory(batches: list[Readings]) -> Iterator[Readings]:
    """Yield the readings of `batches` in sorted blocks. The list is emptied, which frees their memory."""
    readings = Readings.concatenate(batches)
    batches.clear()
    order = np.argsort(readings.t, kind="stable")
    for start in range(0, len(order), BLOCK_READING_COUNT):
        yield _drop_unused_ids(readings[order[start : start + BLOCK_READING_COUNT]])


def _drop_unused_ids(readings: Readings) -> Readings:
    """Shorten `readings.ids` to those in use if it is longer than the batch, to keep each block small."""
    if len(readings.ids) <= len(readings):
        return readings
    used, inverse = np.unique(np.concatenate([[NO_SENDER], readings.tx, readings.rx]), return_inverse=True)
    tx, rx = (inverse[1:] - 1).reshape(2, -1)
    return replace(readings, ids=[readings.ids[index] for index in used[1:].tolist()], tx=tx, rx=rx)
