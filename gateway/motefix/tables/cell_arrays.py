"""The cells of one column, as the parsers deliver them: dictionary-encoded text, or numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class TextCells:
    """Cell `i` is `texts[codes[i]]`, so that each distinct text is parsed once."""

    texts: list[str]
    codes: IntArray

    @classmethod
    def encode(cls, cells: Sequence[str]) -> Self:
        """Dictionary-encode `cells`."""
        code_by_text = {text: code for code, text in enumerate(dict.fromkeys(cells))}
        return cls(list(code_by_text), np.fromiter(map(code_by_text.__getitem__, cells), int, len(cells)))

    def select(self, rows: BoolArray | IntArray) -> TextCells:
        """Return the cells of `rows`, with a dictionary of only their texts."""
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        return TextCells([self.texts[code] for code in used_codes.tolist()], codes)

    def to_text(self, decimal_mark: str) -> TextCells:
        return self


@dataclass(frozen=True)
class NumberCells:
    """Cells that were all plain numbers, or all ISO times, or empty (NaN)."""

    values: FloatArray

    def select(self, rows: BoolArray | IntArray) -> NumberCells:
        return NumberCells(self.values[rows])

    def to_text(self, decimal_mark: str) -> TextCells:
        """Format the values so that they parse back exactly."""
        values, codes = np.unique(self.values, return_inverse=True)
        texts = ("" if math.isnan(value) else repr(value).removesuffix(".0") for value in values.tolist())
        return TextCells([text.replace(".", decimal_mark or ".") for text in texts], codes)


type Cells = TextCells | NumberCells


def concatenate_cells(parts: Sequence[Cells], decimal_mark: str) -> Cells:
    """Concatenate the cells of one column from consecutive batches."""
    numeric_parts = [part.values for part in parts if isinstance(part, NumberCells)]
    if len(numeric_parts) == len(parts):
        return NumberCells(np.concatenate(numeric_parts))
    code_by_text: dict[str, int] = {}
    codes = []
    for part in parts:
        cells = part.to_text(decimal_mark)
        new_codes = np.array([code_by_text.setdefault(text, len(code_by_text)) for text in cells.texts], int)
        codes.append(new_codes[cells.codes])
    return TextCells(list(code_by_text), np.concatenate(codes))
