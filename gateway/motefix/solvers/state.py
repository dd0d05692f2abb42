"""Struct-of-arrays containers for the state of a batch of tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from motefix_calibration.arrays import BoolArray, IntArray


@dataclass(frozen=True)
class TrackState:
    """Base class of a solver's state for a batch of tags.

    A subclass is a frozen dataclass. Each field is an array whose first axis is the tag, or another `TrackState`.
    The arrays are never modified in place, so states may share them and other threads may read them.
    """

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: IntArray) -> Self:
        """Return the batch of the tags at the indices `rows`."""
        columns = (
            column.take(rows) if isinstance(column, TrackState) else column.take(rows, axis=0)
            for column in vars(self).values()
        )
        return type(self)(*columns)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join `batches` along the tag axis."""
        columns = zip(*(vars(batch).values() for batch in batches), strict=True)
        joined = (
            parts[0].concatenate(parts) if isinstance(parts[0], TrackState) else np.concatenate(parts)
            for parts in columns
        )
        return cls(*joined)

    def select(self, mask: BoolArray) -> Self:
        """Return the batch of the tags for which `mask` is true, without a copy if that is all of them."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def replace_rows(self, mask: BoolArray, replacement: Self) -> Self:
        """Return this batch with the rows for which `mask` is true replaced, in order, by those of `replacement`."""
        if len(replacement) == 0:
            return self
        if len(replacement) == len(self):
            return replacement
        rows = np.arange(len(self))
        rows[mask] = len(self) + np.arange(len(replacement))
        return self.concatenate([self, replacement]).take(rows)
