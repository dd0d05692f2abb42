"""A batch of a table's rows, whose columns are converted whole and whose errors name the row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from motefix.errors import InputError
from motefix.tables import cells
from motefix.tables.cell_arrays import Cells, NumberCells, TextCells, concatenate_cells
from motefix.tables.columns import Column
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "average", "mean")

type NumberParser = Callable[[str, str, tuple[str, ...]], float]


@dataclass(frozen=True)
class RowBatch:
    """Rows in columns. A column that the table lacks reads as empty cells."""

    source_name: str
    row_numbers: IntArray
    """Counted from 1, as a spreadsheet shows them."""
    columns: dict[Column, Cells]
    decimal_mark: str = "."
    """Empty if the table uses both."""
    row_label: str = "row"
    """What messages call a row."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: BoolArray | IntArray) -> RowBatch:
        columns = {column: column_cells.select(rows) for column, column_cells in self.columns.items()}
        return replace(self, row_numbers=self.row_numbers[rows], columns=columns)

    @staticmethod
    def concatenate(batches: Sequence[RowBatch]) -> RowBatch:
        """Concatenate one or more batches of one table."""
        first = batches[0]
        if len(batches) == 1:
            return first
        columns = {
            column: concatenate_cells([batch.columns[column] for batch in batches], first.decimal_mark)
            for column in first.columns
        }
        return replace(first, row_numbers=np.concatenate([batch.row_numbers for batch in batches]), columns=columns)

    def format_location(self, index: int) -> str:
        return f"{self.source_name}, {self.row_label} {self.row_numbers[index]}"

    def make_error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.format_location(index)}: {problem}")

    def reject_rows(self, is_invalid: BoolArray, column: Column, problem: str) -> None:
        """Raise InputError for the first invalid row, if there is one, quoting its cell in `column`."""
        if is_invalid.any():
            raise self._make_cell_error(int(is_invalid.argmax()), column, problem)

    def get_text_cells(self, column: Column) -> TextCells:
        if column not in self.columns:
            return TextCells([""], np.zeros(len(self), int))
        return self.columns[column].to_text(self.decimal_mark)

    def convert_cells(self, column: Column, parse: Callable[[str], object], dtype: type = float) -> Any:
        """Return an array of `parse` applied to each cleaned cell. It is called once for each distinct text."""
        if column not in self.columns:
            return np.full(len(self), parse(""), dtype)
        text_cells = self.get_text_cells(column)
        values, problems = [], {}
        for code, text in enumerate(text_cells.texts):
            try:
                values.append(parse(cells.clean_cell(text)))
            except ValueError as error:
                problems[code] = str(error)
        if problems:
            index = int(np.isin(text_cells.codes, list(problems)).argmax())
            raise self._make_cell_error(index, column, problems[text_cells.codes[index]])
        return np.array(values, dtype).take(text_cells.codes)

    def parse_texts(self, column: Column) -> list[str]:
        """Return each cell without padding."""
        texts: list[str] = self.convert_cells(column, str, object).tolist()
        return texts

    def parse_ids(self, column: Column, index_by_id: dict[str, int]) -> IntArray:
        """Return each id's index in `index_by_id`, which is extended by new ids, and -1 for an empty cell."""

        def intern_id(cell: str) -> int:
            return index_by_id.setdefault(cells.parse_id(cell), len(index_by_id)) if cell else -1

        indices: IntArray = self.convert_cells(column, intern_id, int)
        return indices

    def parse_node_ids(self, column: Column) -> TextCells:
        """Return the id in each row, rejecting missing ids and a spreadsheet's summary rows."""
        index_by_id: dict[str, int] = {}
        codes = self.parse_ids(column, index_by_id)
        self.reject_rows(codes < 0, column, "is missing")
        summaries = [code for node_id, code in index_by_id.items() if node_id.lower().rstrip(":") in SUMMARY_LABELS]
        self.reject_rows(np.isin(codes, summaries), column, "is a spreadsheet's summary and no radio; remove the row")
        return TextCells(list(index_by_id), codes)

    def parse_numbers(self, column: Column, parse: NumberParser = cells.parse_number) -> FloatArray:
        """Return the numbers in `column`, with NaN for an empty cell."""
        column_cells = self.columns.get(column)
        if isinstance(column_cells, NumberCells):
            return column_cells.values
        values: FloatArray = self.convert_cells(column, lambda cell: parse(cell, self.decimal_mark, column.units))
        return values

    def parse_times(self, column: Column) -> FloatArray:
        """Return seconds, with NaN for an empty cell."""
        values = self.parse_numbers(column, cells.parse_time)
        self.reject_rows(np.abs(values) > cells.MAX_TIME_S, column, cells.TIME_TOO_LARGE)
        if len(values) and cells.are_day_numbers(values):
            raise self._make_cell_error(0, column, "is a spreadsheet's day number; give seconds or ISO times, not days")
        return values

    def drop_empty_rows(self) -> RowBatch:
        """Remove the rows in which every column is empty."""
        is_empty = np.ones(len(self), bool)
        for column, column_cells in self.columns.items():
            if isinstance(column_cells, NumberCells):
                is_empty &= np.isnan(column_cells.values)
            else:
                is_empty &= ~self.convert_cells(column, bool, bool)
            if not is_empty.any():
                return self
        return self[~is_empty]

    def _make_cell_error(self, index: int, column: Column, problem: str) -> InputError:
        text = self[np.array([index])].get_text_cells(column).texts[0].strip()[:60]
        return self.make_error(index, f"{column.name} {text!r} {problem}" if text else f"{column.name} {problem}")
