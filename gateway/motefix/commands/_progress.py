"""Progress bars on standard error, for the stages that `motefix_calibration.progress` reports."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Never

lazy from tqdm import tqdm

from motefix_calibration.progress import PROGRESS_REPORTER, ProgressCallback

QUIET_PERIOD_S = 1.0
"""A command that ends within this time shows no bar."""
MIN_STAGE_S = 0.2
"""Nor does a stage that is shorter than this, which would only flicker."""


class _TerminalReporter:
    """Draws one bar for each open stage, and erases it when the stage ends."""

    def __init__(self) -> None:
        self._first_draw_time = time.monotonic() + QUIET_PERIOD_S
        self.open_bars: dict[int, tqdm[Never]] = {}

    @contextmanager
    def __call__(self, description: str, unit: str, total: int | None) -> Iterator[ProgressCallback]:
        delay_s = max(self._first_draw_time - time.monotonic(), MIN_STAGE_S)
        is_large = total is None or total >= 10_000
        bar = tqdm(desc=description, total=total, unit=unit, unit_scale=is_large, delay=delay_s, leave=False)
        self.open_bars[id(bar)] = bar  # bars compare equal by their position
        try:
            yield bar.update
        finally:
            del self.open_bars[id(bar)]
            bar.close()


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw the progress of long stages, if standard error is a terminal."""
    with PROGRESS_REPORTER.set(_TerminalReporter() if sys.stderr.isatty() else None):
        try:
            yield
        finally:
            hide_progress()  # an error's traceback keeps the generators that own the bars alive


def hide_progress() -> None:
    """Erase the open bars, and draw no more. They would garble other output on the same terminal."""
    if isinstance(reporter := PROGRESS_REPORTER.get(), _TerminalReporter):
        for bar in reversed(reporter.open_bars.values()):
            bar.close()
        PROGRESS_REPORTER.set(None)
