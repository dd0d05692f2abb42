"""A hook through which long computations report their progress. Without a reporter, it does nothing."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Protocol

type ProgressCallback = Callable[[int], object]
"""Receives the number of units that have been completed since its last call."""
type ProgressReporter = Callable[[str, str, int | None], AbstractContextManager[ProgressCallback]]
"""Has the parameters of `report_progress`."""

PROGRESS_REPORTER: ContextVar[ProgressReporter | None] = ContextVar("progress_reporter", default=None)


class SizedIterable[T](Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[T]: ...


def report_progress(description: str, unit: str, total: int | None) -> AbstractContextManager[ProgressCallback]:
    """Return the context of one stage of work, of `total` units if that is known."""
    reporter = PROGRESS_REPORTER.get()
    return reporter(description, unit, total) if reporter else nullcontext(lambda _: None)


def iterate_with_progress[T](items: SizedIterable[T], description: str, unit: str) -> Iterator[T]:
    """Yield `items` as one stage of work. An item is complete when the next one is requested."""
    with report_progress(description, unit, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
