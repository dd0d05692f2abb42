"""Parsing of large, regular blocks of CSV with Apache Arrow, which converts numbers and times as it tokenizes.

Arrays are read through their buffers, because pyarrow's own conversion to NumPy imports pandas where it is installed.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from motefix.tables.cell_arrays import Cells, NumberCells, TextCells
from motefix.tables.cells import convert_local_times
from motefix.tables.columns import SECONDS, Column
from motefix_calibration.numerics import index_groups

_TEXT = pa.dictionary(pa.int32(), pa.string())
_ADDRESS = pa.uint16()
"""For ids and channels that are plain decimal numbers, which parse faster than text is hashed."""
_INTEGER, _FLOAT = pa.int32(), pa.float64()
_LOCAL_TIME, _UTC_TIME = pa.timestamp("us"), pa.timestamp("us", "UTC")
_DTYPES = {_ADDRESS: np.uint16, _INTEGER: np.int32, _FLOAT: np.float64, _LOCAL_TIME: np.int64, _UTC_TIME: np.int64}

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(Z|[+-][\d:]+)?")


def parse_regular_block(
    block: str,
    sample: Sequence[list[str]],
    delimiter: str,
    decimal_mark: str,
    indices: Mapping[Column, int],
    width: int,
) -> dict[Column, Cells] | None:
    """Return the cells of each column in `indices`, one for each line, or None if the block is not regular.

    A regular block has the same number of cells in each non-empty line, no line break or padding in quotes, and nothing
    beyond the header's `width`. `sample` holds its first rows, from which the column types are inferred.
    """
    cell_count = len(sample[0])
    has_quotes = '"' in block
    if has_quotes and ' "' in block:
        return None
    data = block.encode()
    present = {column: index for column, index in indices.items() if index < cell_count}
    if not present:
        return None
    sample_cells = {
        column: {row[index] for row in sample if index < len(row)} - {""} for column, index in present.items()
    }
    has_plain_integers = not has_quotes and _has_only_plain_integers(data, delimiter)
    general_types = {
        index: _infer_type(column, sample_cells[column], decimal_mark) for column, index in present.items()
    }
    narrow_types = {
        index: _narrow_type(general_types[index], sample_cells[column]) if has_plain_integers else general_types[index]
        for column, index in present.items()
    }
    surplus_types = dict.fromkeys(range(width, cell_count), pa.null())
    for types in (narrow_types, general_types, dict.fromkeys(general_types, _TEXT)):
        try:
            table = _read_table(data, cell_count, types | surplus_types, delimiter, decimal_mark, has_quotes)
            if has_quotes and table.num_rows != block.count("\n"):
                return None
            columns = {column: _convert_array(table[str(index)].chunk(0)) for column, index in present.items()}
        except ValueError, OverflowError:  # pyarrow.ArrowInvalid is a ValueError
            continue
        return {column: columns.get(column) or TextCells([""], np.zeros(table.num_rows, int)) for column in indices}
    return None


def _has_only_plain_integers(data: bytes, delimiter: str) -> bool:
    """Return whether no cell is padded or begins like `07` or `0x7`, so that parsing an id loses no spelling."""
    if b" " in data or (delimiter != "\t" and b"\t" in data):
        return False
    codes = np.frombuffer(data, np.uint8)
    starts_with_zero = codes[:-1] == ord(delimiter)
    starts_with_zero |= codes[:-1] == ord("\n")
    starts_with_zero &= codes[1:] == ord("0")
    second_characters = codes[np.flatnonzero(starts_with_zero) + 2]  # the block ends in a line feed
    if data.startswith(b"0"):
        second_characters = np.append(second_characters, codes[1])
    return not ((second_characters >= ord("0")) & (second_characters != ord(delimiter))).any()


def _infer_type(column: Column, sample_cells: set[str], decimal_mark: str) -> pa.DataType:
    """Return the Arrow type that fits the column's specification and its sampled cells."""
    if column.units == SECONDS and (time := _ISO_TIME.fullmatch(min(sample_cells, default=""))):
        return _UTC_TIME if time[1] else _LOCAL_TIME
    return _FLOAT if column.units and decimal_mark else _TEXT


def _narrow_type(data_type: pa.DataType, sample_cells: set[str]) -> pa.DataType:
    """Return an integer type in place of `data_type` if all sampled cells are small integers."""
    if data_type == _TEXT and sample_cells and all(cell.isdecimal() and len(cell) < 5 for cell in sample_cells):
        return _ADDRESS
    if data_type == _FLOAT and all(cell.removeprefix("-").isdecimal() and len(cell) < 5 for cell in sample_cells):
        return _INTEGER
    return data_type


def _read_table(
    data: bytes, cell_count: int, types: Mapping[int, pa.DataType], delimiter: str, decimal_mark: str, has_quotes: bool
) -> pa.Table:
    """Parse `data` into one chunk, with the columns of `types` named by their index."""
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(cell_count))), use_threads=False, block_size=len(data) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"', ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types={str(index): data_type for index, data_type in types.items()},
            include_columns=list(map(str, types)),
            null_values=[""],
            decimal_point=decimal_mark or ".",
            check_utf8=False,
        ),
        pa.system_memory_pool(),  # Arrow's own pool would keep tens of megabytes until exit
    )


def _convert_array(array: pa.Array) -> Cells:
    """Convert a parsed column. Raise ValueError if it holds a value that only the cell parsers can report."""
    if array.type == _TEXT:
        return TextCells(array.dictionary.to_pylist(), _view_values(array.indices, np.int32))
    values = _view_values(array, _DTYPES[array.type])
    if array.type == _ADDRESS:
        return _encode_addresses(_fill_nulls(array, np.add(values, 1, dtype=int), 0))
    if array.type in (_LOCAL_TIME, _UTC_TIME):
        seconds = _fill_nulls(array, values / 1e6, np.nan)
        return NumberCells(seconds if array.type == _UTC_TIME else convert_local_times(seconds))
    numbers = _fill_nulls(array, values.astype(float), np.nan)
    if array.type == _FLOAT and np.isinf(numbers).any():
        raise ValueError("infinite value")
    return NumberCells(numbers)


def _view_values(array: pa.Array, dtype: type) -> np.ndarray:
    return np.frombuffer(array.buffers()[1], dtype, len(array))


def _fill_nulls(array: pa.Array, values: np.ndarray, fill_value: float) -> Any:
    """Set the elements of `values` to `fill_value` where the validity bitmap of `array` is clear."""
    if array.null_count:
        is_valid = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), count=len(array), bitorder="little")
        values[is_valid == 0] = fill_value
    return values


def _encode_addresses(slots: np.ndarray) -> TextCells:
    """Dictionary-encode addresses. `slots` holds each address plus 1, and 0 for an empty cell."""
    used_slots, codes = index_groups(slots)
    return TextCells([str(slot - 1) if slot else "" for slot in used_slots.tolist()], codes)
