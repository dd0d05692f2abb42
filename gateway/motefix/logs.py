"""Structured logging to standard error."""

import logging
import math
import os
import sys
import threading
import time

lazy import structlog
lazy from structlog.typing import EventDict

REPEAT_INTERVAL_S = 600.0
MAX_TRACKED_WARNINGS = 1_000

_is_configuration_deferred = False


class WarningRateLimiter:
    """A structlog processor that emits each distinct warning at most once per REPEAT_INTERVAL_S, with a count."""

    def __init__(self) -> None:
        self._warnings: dict[str, tuple[float, int]] = {}
        """The time of the last emission and the suppressed count, in least-recently-used order."""
        self._lock = threading.Lock()

    def __call__(self, _logger: object, level: str, event: EventDict) -> EventDict:
        if level != "warning":
            return event
        key, now = repr(event), time.monotonic()
        with self._lock:
            emitted_at, suppressed_count = self._warnings.pop(key, (-math.inf, 0))
            is_suppressed = now - emitted_at < REPEAT_INTERVAL_S
            self._warnings[key] = (emitted_at, suppressed_count + 1) if is_suppressed else (now, 0)
            if len(self._warnings) > MAX_TRACKED_WARNINGS:
                del self._warnings[next(iter(self._warnings))]
        if is_suppressed:
            raise structlog.DropEvent
        return {**event, "times": suppressed_count + 1} if suppressed_count else event


class Logger:
    """Logs through structlog if the program has configured it, as the commands do, and otherwise through `logging`.

    Unconfigured structlog prints to standard output, which the Python API must leave alone.
    """

    def info(self, event: str, **fields: object) -> None:
        self._log(logging.INFO, event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self._log(logging.WARNING, event, fields)

    def _log(self, level: int, event: str, fields: dict[str, object]) -> None:
        if _is_configuration_deferred and not structlog.is_configured():
            configure_logging()
        if structlog.is_configured():
            structlog.get_logger().log(level, event, **fields)
        else:
            details = "".join(f" {key}={value!r}" for key, value in fields.items())
            logging.getLogger("motefix").log(level, "%s%s", event, details)


def get_logger() -> Logger:
    """Return the logger for code that the Python API may run."""
    return Logger()


def defer_logging_configuration() -> None:
    """Let the first event of a `Logger` call `configure_logging`. A run without events then never imports structlog."""
    global _is_configuration_deferred
    if "structlog" in sys.modules:
        configure_logging()
    else:
        _is_configuration_deferred = True


def configure_logging() -> None:
    """Send log events to standard error. Timestamps are omitted under systemd, whose journal adds its own."""
    timestampers = [] if "JOURNAL_STREAM" in os.environ else [structlog.processors.TimeStamper("%H:%M:%S", utc=False)]
    renderer = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), pad_event_to=0, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
    )
    logger = logging.Logger("motefix")
    logger.addHandler(logging.StreamHandler())  # unlike print, a handler does not raise when the disk is full
    structlog.configure(
        processors=[WarningRateLimiter(), structlog.processors.add_log_level, *timestampers, renderer],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
        logger_factory=lambda *_: logger,
    )
