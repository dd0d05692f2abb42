"""Detects a main loop that is blocked, as by a solver plug-in that never returns, from a thread of its own."""

import sys
import threading
import time
import traceback
from collections.abc import Callable

import structlog

CHECKS_PER_TIMEOUT = 5

log = structlog.get_logger()


class StallMonitor:
    """Logs the stack of the thread that created it, once for each stall of `timeout_s`."""

    def __init__(self, timeout_s: float, report_stall: Callable[[str], None]) -> None:
        """`report_stall` receives a description of each stall, in the monitor's thread."""
        self._timeout_s, self._report_stall = timeout_s, report_stall
        self._monitored_thread_id = threading.get_ident()
        self._progress_at = time.monotonic()
        self._stop_requested = threading.Event()
        threading.Thread(target=self._run_checks, name="stall monitor", daemon=True).start()

    def record_progress(self) -> None:
        self._progress_at = time.monotonic()

    def close(self) -> None:
        self._stop_requested.set()

    def _run_checks(self) -> None:
        reported_progress_at = None
        while not self._stop_requested.wait(self._timeout_s / CHECKS_PER_TIMEOUT):
            progress_at = self._progress_at
            if progress_at != reported_progress_at and time.monotonic() - progress_at >= self._timeout_s:
                reported_progress_at = progress_at
                stack = traceback.extract_stack(sys._current_frames()[self._monitored_thread_id])
                location = f"{stack[-1].filename}, line {stack[-1].lineno}"
                problem = f"the main loop has been stalled for over {self._timeout_s:g} s ({location})"
                self._report_stall(problem)  # first, since the log may be what blocks
                log.error(problem, stack="".join(stack.format()).rstrip())
