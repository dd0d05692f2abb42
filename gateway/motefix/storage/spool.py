"""A sequence on disk, for passes over an input that may be too long for memory or readable only once."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator

MAX_BYTES_IN_MEMORY = 4_000_000
"""A shorter sequence needs no file."""


class Spool[T]:
    """Items pickled to an anonymous temporary file. Append them all, then iterate, one iteration at a time."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._item_count = 0
        try:
            for item in items:
                self.append(item)
        except BaseException:
            self.close()
            raise

    def append(self, item: T) -> None:
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self._item_count += 1

    def __len__(self) -> int:
        return self._item_count

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._item_count))

    def close(self) -> None:
        self._file.close()
