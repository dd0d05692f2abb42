"""The API's results as columns of arrays, which `pandas.DataFrame` accepts."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import batched
from operator import attrgetter
from types import NoneType
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from motefix.messages import EmitterEvent, Emitters, Fix, Message, TagStatus, ZoneEvent

MESSAGE_BATCH_SIZE = 50_000
"""Messages are converted to columns in batches, since a message object takes several times the memory of a row."""


class Table(dict[str, NDArray[Any]]):
    """Arrays of equal length by column name. As for any dictionary, `len` counts the columns."""

    @property
    def row_count(self) -> int:
        return len(next(iter(self.values()), ()))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.row_count:,} rows: {', '.join(self)}>"


class FixTable(Table):
    """One row for each fix, with the fields of the `fix` message as columns. An absent number is NaN."""

    def __init__(
        self, fixes: Table, tag_statuses: Table, zone_events: Table, emitter_reports: Table, emitter_events: Table
    ) -> None:
        super().__init__(fixes)
        self.tag_statuses = tag_statuses
        """The `tag` messages: each change of a tag's state, with its reason."""
        self.zone_events = zone_events
        """The `zone` messages."""
        self.emitter_reports = emitter_reports
        """The `emitters` messages, if the input has channel-energy samples."""
        self.emitter_events = emitter_events
        """The `emitter` messages: each appearance and disappearance."""


def build_message_table[T: msgspec.Struct](message_class: type[T], messages: Sequence[T]) -> Table:
    """Return a column for each field of `message_class`: numeric where its type allows, and of objects otherwise."""
    return Table(
        {
            name: np.fromiter(map(attrgetter(name), messages), dtype, len(messages))
            for name, dtype in _get_column_types(message_class).items()
        }
    )


@cache
def _get_column_types(message_class: type[msgspec.Struct]) -> dict[str, type]:
    """Return the array type of each field. In a column of floats, None becomes NaN."""
    types: dict[str, type] = {}
    for field in msgspec.structs.fields(message_class):
        is_optional_float = set(get_args(field.type)) == {float, NoneType}
        types[field.name] = field.type if field.type in (bool, int, float) else float if is_optional_float else object
    return types


def build_fix_table(messages: Iterable[Message]) -> FixTable:
    """Collect the fixes, tag statuses, zone events and emitter messages among `messages`."""
    parts: dict[type[msgspec.Struct], list[Table]] = {
        each: [] for each in (Fix, TagStatus, ZoneEvent, Emitters, EmitterEvent)
    }
    for batch in batched(messages, MESSAGE_BATCH_SIZE, strict=False):
        for message_class, tables in parts.items():
            tables.append(build_message_table(message_class, [each for each in batch if type(each) is message_class]))
    return FixTable(*(concatenate_tables(tables or [build_message_table(each, [])]) for each, tables in parts.items()))


def concatenate_tables(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    return Table({name: np.concatenate([table[name] for table in tables]) for name in tables[0]})
