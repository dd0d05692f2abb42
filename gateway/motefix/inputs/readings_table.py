"""Tables with one reading in each row: motefix's own columns, and k7 connectivity traces."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from motefix import limits
from motefix.decoding.validation import filter_valid_readings
from motefix.inputs.source import InputSource
from motefix.readings import NO_CHANNEL, Readings
from motefix.tables.cells import is_number
from motefix.tables.columns import CHANNEL, COUNT, RSSI, RX, THRESHOLD, TIME, TX, Column
from motefix.tables.header import find_header, iter_header_candidates
from motefix.tables.reader import TableReader
from motefix.tables.rows import RowBatch
from motefix.tables.wide import UNSIGNED_RSSI
from motefix_calibration.arrays import FloatArray, IntArray

COLUMNS = (TIME, RX, TX, RSSI, CHANNEL, COUNT, THRESHOLD)
MAX_PACKET_COUNT = 1e9
FIRST_NAMED_CHANNEL = 1_000_000
"""A channel with a name in place of a number is numbered from here up, by a hash of the name."""

_PDR, _TX_COUNT = Column("pdr", units=("fraction",), required=True), Column("txcount", units=("packets",))


class ReadingsTable:
    """A table with the columns `tx`, `rx` and `rssi_dbm`, and optionally `t`, `channel` and `count`."""

    columns: Sequence[Column] = COLUMNS

    def matches_head(self, source: InputSource) -> bool:
        return has_readings_header(source.head_lines)

    def read_batches(self, source: InputSource) -> Iterator[Readings]:
        """Yield the valid readings. Rows without RSSI are unheard links, and are counted as `other`."""
        source.diagnostics.is_declared_dbm = True
        reader = TableReader(source.stream, source.name, source.table_block_bytes)
        header = find_header(reader.head_lines, source.name, self.columns)
        source.diagnostics.evidence.has_header = True
        for rows in reader.read_batches(header, header.locate_columns(self.columns, source.name)):
            readings = self._convert_rows(rows)
            if (is_unheard := np.isnan(readings.rssi_dbm)).any():
                readings = readings[~is_unheard]
            source.diagnostics.counters.other += len(rows) - len(readings)
            yield filter_valid_readings(readings, [source.diagnostics])

    def _convert_rows(self, rows: RowBatch) -> Readings:
        return convert_rows(rows)


class K7Trace(ReadingsTable):
    """A k7 trace: a line of JSON, then the mean RSSI and packet delivery ratio of each link and channel."""

    columns = (*COLUMNS, _PDR, _TX_COUNT)

    def matches_head(self, source: InputSource) -> bool:
        return any(
            "meanrssi" in header.names and not header.list_missing(self.columns)
            for header in iter_header_candidates(source.head_lines)
        )

    def _convert_rows(self, rows: RowBatch) -> Readings:
        """Convert the rows of single links that delivered packets. A row without src or dst averages several links."""
        is_link = rows.convert_cells(TX, bool, bool) & rows.convert_cells(RX, bool, bool)
        is_link &= rows.parse_numbers(_PDR) != 0
        rows = rows if is_link.all() else rows[is_link]
        received_count = np.nan_to_num(np.round(rows.parse_numbers(_PDR) * rows.parse_numbers(_TX_COUNT)), nan=1)
        return replace(convert_rows(rows), count=np.clip(received_count, 1, MAX_PACKET_COUNT))


def has_readings_header(lines: Sequence[str]) -> bool:
    """Return whether one of `lines` names at least two of the three required columns, and contains no number."""
    return any(
        # In a log, `rx 3, rssi -70` or `tx,3,rssi,-70` is data.
        len(header.list_missing(COLUMNS)) <= 1 and not any(map(is_number, header.headings))
        for header in iter_header_candidates(lines)
    )


def convert_rows(rows: RowBatch) -> Readings:
    """Return one reading for each row. `rssi_dbm` is not range-checked, and is NaN for an empty cell."""
    index_by_id: dict[str, int] = {}
    tx, rx = rows.parse_ids(TX, index_by_id), rows.parse_ids(RX, index_by_id)
    rows.reject_rows(rx < 0, RX, "is missing")
    counts, channels, t, rssi_dbm = (
        parse_counts(rows),
        parse_channels(rows),
        rows.parse_times(TIME),
        rows.parse_numbers(RSSI),
    )
    if not (rssi_dbm < 0).any():
        is_unsigned = (rssi_dbm > limits.MAX_RSSI_DBM) & (rssi_dbm <= -limits.MIN_RSSI_DBM)
        if 2 * np.count_nonzero(is_unsigned) > np.count_nonzero(rssi_dbm > 0) and np.ptp(rssi_dbm[is_unsigned]) > 0:
            rows.reject_rows(is_unsigned, RSSI, f"is positive: {UNSIGNED_RSSI}")
    thresholds = decode_thresholds(rows.parse_numbers(THRESHOLD)) if THRESHOLD in rows.columns else None
    return Readings(list(index_by_id), t, tx, rx, rssi_dbm, channels, counts, thresholds)


def encode_thresholds(readings: Readings) -> FloatArray:
    """Return the censoring thresholds as a table holds them: NaN for -inf, and MAX_RSSI_DBM for +inf."""
    if readings.threshold_dbm is None:
        return np.full(len(readings), np.nan)
    return np.nan_to_num(readings.threshold_dbm, posinf=limits.MAX_RSSI_DBM, neginf=np.nan)


def decode_thresholds(values: FloatArray) -> FloatArray:
    """Invert `encode_thresholds`."""
    return np.where(values >= limits.MAX_RSSI_DBM, np.inf, np.nan_to_num(values, nan=-np.inf))


def parse_counts(rows: RowBatch) -> FloatArray:
    """Return the column `count`, with 1 for an empty cell."""
    if COUNT not in rows.columns:
        return np.ones(len(rows))
    counts = np.nan_to_num(rows.parse_numbers(COUNT), nan=1.0)
    rows.reject_rows((counts <= 0) | (counts > MAX_PACKET_COUNT), COUNT, "is not a number of packets")
    return counts


def parse_channels(rows: RowBatch) -> IntArray:
    channels: IntArray = rows.convert_cells(CHANNEL, parse_channel, int)
    return channels


def parse_channel(cell: str) -> int:
    """Parse a channel number, or map a channel name to a stable number."""
    if cell in ("", "-1"):
        return NO_CHANNEL
    if integer := re.fullmatch(r"\+?(\d{1,9})(?:[.,]0*)?", cell):
        return int(integer[1])
    if re.fullmatch(r"-[\d.]+", cell):
        raise ValueError("is negative; has a decimal comma shifted the row's cells?")
    return FIRST_NAMED_CHANNEL + zlib.crc32(cell.encode()) % 10**9
