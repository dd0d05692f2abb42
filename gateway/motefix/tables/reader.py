"""Streaming of a delimited table in batches of rows.

Large regular blocks are parsed by Apache Arrow. The standard library's `csv` parses the others: small tables, which
then do not pay for importing Arrow, and blocks with ragged rows or line breaks in quotes.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, zip_longest
from typing import BinaryIO, NamedTuple

import numpy as np

from motefix import limits
from motefix.errors import InputError
from motefix.tables.cell_arrays import Cells, TextCells
from motefix.tables.cells import detect_decimal_mark
from motefix.tables.columns import DBM, Column
from motefix.tables.header import MAX_TITLE_ROWS, Header
from motefix.tables.rows import RowBatch
from motefix.tables.text import LineTooLongError, read_line_blocks, terminate_last_line
lazy from motefix.tables.arrow_parser import parse_regular_block

BLOCK_BYTES = 1_000_000
MIN_ARROW_BLOCK_LENGTH = 100_000
"""The `csv` module parses a block of this many characters in less time than Arrow takes to import."""
LOOKAHEAD_BLOCK_COUNT = 2
HEAD_LINE_COUNT = MAX_TITLE_ROWS + 500
"""The lines from which the header and the layout are detected."""
SAMPLE_ROW_COUNT = 30
"""The rows of each block from which its decimal mark and column types are inferred."""
_SAMPLE_LENGTH = 2 * limits.MAX_LINE_BYTES


class TableReader:
    """A table whose first lines can be inspected before its rows are read."""

    def __init__(self, stream: BinaryIO, source_name: str, block_bytes: int = BLOCK_BYTES) -> None:
        self.source_name = source_name
        self._blocks = read_line_blocks(stream, block_bytes)
        self._head_blocks: list[str] = []
        self.head_lines: list[str] = []
        try:
            for block in self._blocks:
                self._head_blocks.append(block)
                self.head_lines += block.removesuffix("\n").split("\n", HEAD_LINE_COUNT)[:HEAD_LINE_COUNT]
                if len(self.head_lines) >= HEAD_LINE_COUNT:
                    break
        except LineTooLongError as error:
            raise InputError(f"{source_name}, row {len(self.head_lines) + 1}: {error}") from None
        del self.head_lines[HEAD_LINE_COUNT:]

    def read_batches(self, header: Header, indices: Mapping[Column, int]) -> Iterator[RowBatch]:
        """Yield the non-empty rows below `header`, with the columns that `indices` locates."""
        ends_in_rssi = any(
            column.units == DBM and index == len(header.headings) - 1 for column, index in indices.items()
        )
        blocks = terminate_last_line(chain(self._head_blocks, self._blocks), self.source_name, ends_in_rssi)
        parser = _BlockParser(self.source_name, header, indices)
        yield from filter(len, parser.parse_blocks(_skip_lines(blocks, header.row_number)))


def split_rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Tokenize the non-empty `lines` separately, as a sample of a table."""
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines if line.strip()]


def _skip_lines(blocks: Iterator[str], line_count: int) -> Iterator[str]:
    """Yield `blocks` without their first `line_count` lines."""
    for block in blocks:
        if line_count:
            *skipped_lines, block = block.split("\n", line_count)
            line_count -= len(skipped_lines)
        if block:
            yield block


class _BlockJob(NamedTuple):
    block: str
    decimal_mark: str
    arrow_result: Future[dict[Column, Cells] | None] | None


class _BlockParser:
    """Parses consecutive blocks of one table, carrying the row number and the decimal mark from each to the next."""

    def __init__(self, source_name: str, header: Header, indices: Mapping[Column, int]) -> None:
        self._source_name, self._header, self._indices = source_name, header, indices
        self._next_row_number = header.row_number + 1
        self._decimal_mark = "," if header.delimiter == ";" else "."
        self._comment = re.compile(rf"^#(?:[ #].*|[^{header.delimiter}\n]*)$", re.MULTILINE)
        self._repeated_header = re.compile(rf"^\ufeff?{re.escape(header.line)}$", re.MULTILINE)
        self._header_character = next((character for character in header.line if character.isalpha()), "")

    def parse_blocks(self, blocks: Iterator[str]) -> Iterator[RowBatch]:
        """Yield one batch for each block, while threads parse the next ones. Arrow and NumPy release the GIL."""
        with ThreadPoolExecutor(LOOKAHEAD_BLOCK_COUNT, "parse table") as executor:
            jobs = self._submit_blocks(map(self._blank_non_data_lines, blocks), executor)
            try:
                for job in jobs:
                    yield self._finish_block(job, (later_job.block for later_job in jobs)).drop_empty_rows()
            except LineTooLongError as error:
                raise self._make_error(0, str(error)) from None

    def _submit_blocks(self, blocks: Iterator[str], executor: ThreadPoolExecutor) -> Iterator[_BlockJob]:
        """Yield a job for each block, after submitting the next LOOKAHEAD_BLOCK_COUNT. A read error keeps its turn."""
        pending: deque[_BlockJob] = deque()
        try:
            for block in blocks:
                pending.append(self._submit_block(block, executor))
                if len(pending) > LOOKAHEAD_BLOCK_COUNT:
                    yield pending.popleft()
        except InputError:
            yield from pending
            raise
        yield from pending

    def _submit_block(self, block: str, executor: ThreadPoolExecutor) -> _BlockJob:
        """Update the decimal mark from the block's first rows, and hand a large block to Arrow."""
        delimiter, width = self._header.delimiter, len(self._header.headings)
        sample = split_rows(block[:_SAMPLE_LENGTH].split("\n", SAMPLE_ROW_COUNT)[:-1], delimiter)
        numeric_indices = [index for column, index in self._indices.items() if column.units]
        numeric_cells = {row[index] for row in sample for index in numeric_indices if index < len(row)}
        mark = self._decimal_mark = detect_decimal_mark(numeric_cells, self._decimal_mark)
        if not sample or len(block) < MIN_ARROW_BLOCK_LENGTH:
            return _BlockJob(block, mark, None)
        future = executor.submit(parse_regular_block, block, sample, delimiter, mark, self._indices, width)
        return _BlockJob(block, mark, future)

    def _blank_non_data_lines(self, block: str) -> str:
        """Replace comments and repeated headers by empty lines, which keeps the row numbers."""
        if "#" in block:
            block = self._comment.sub("", block)
        if self._header_character in block and self._header.line in block:  # the first test is much faster
            block = self._repeated_header.sub("", block)
        return block

    def _finish_block(self, job: _BlockJob, later_blocks: Iterator[str]) -> RowBatch:
        """Take Arrow's result, or else tokenize the block and as many `later_blocks` as a quoted cell extends into."""
        columns = job.arrow_result.result() if job.arrow_result else None
        columns = columns or self._transpose_rows(self._tokenize_block(job.block, later_blocks))
        first_cells = next(iter(columns.values()))
        row_count = len(first_cells.codes if isinstance(first_cells, TextCells) else first_cells.values)
        row_numbers = np.arange(self._next_row_number, self._next_row_number + row_count)
        self._next_row_number += row_count
        return RowBatch(self._source_name, row_numbers, columns, job.decimal_mark)

    def _tokenize_block(self, block: str, later_blocks: Iterator[str]) -> list[list[str]]:
        """Split `block` into rows with the `csv` module. Raise InputError at a quote that is not closed."""
        delimiter, width = self._header.delimiter, len(self._header.headings)
        lines = io.StringIO(block).readlines()
        if '"' not in block:
            return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))

        def iter_lines() -> Iterator[str]:
            """Yield `lines`, extending them on demand, and last a row that exposes a quote that is still open."""
            yield from lines.copy()
            for later_block in later_blocks:
                later_lines = io.StringIO(later_block).readlines()
                lines.extend(later_lines)
                yield from later_lines
            yield "\n" + delimiter * width

        reader = csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=True)
        rows: list[list[str]] = []
        unclosed_quote = 'a cell opens a quote (") and does not close it'
        while (first_line := reader.line_num) < len(lines):
            try:
                row = next(reader)
            except csv.Error:  # the cell has exceeded the module's size limit
                raise self._make_error(len(rows), unclosed_quote) from None
            if reader.line_num > first_line + 1:
                continuation_lines = (line for cell in row for line in cell.split("\n")[1:])
                if any(line.count(delimiter) >= width - 1 for line in continuation_lines):
                    raise self._make_error(len(rows), unclosed_quote)
            rows.append(row)
        return rows

    def _transpose_rows(self, rows: list[list[str]]) -> dict[Column, Cells]:
        """Return the requested columns of `rows`. Short rows are padded, and surplus cells must be empty."""
        width = len(self._header.headings)
        if max(map(len, rows)) > width:
            for index, row in enumerate(rows):
                if "".join(row[width:]).strip():
                    hint = "; with decimal commas, put semicolons between cells" * (self._header.delimiter == ",")
                    raise self._make_error(index, f"more cells than the header's {width}{hint}")
        columns = list(islice(zip_longest(*rows, fillvalue=""), max(self._indices.values()) + 1))
        empty_column = ("",) * len(rows)
        return {
            column: TextCells.encode(columns[index] if index < len(columns) else empty_column)
            for column, index in self._indices.items()
        }

    def _make_error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self._source_name}, row {self._next_row_number + index}: {problem}")
