"""The main loop: handles signals, notifies systemd, and exits when any thread dies."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Protocol

import structlog

from motefix.errors import MotefixError

MAX_POLL_INTERVAL_S = 0.1
WATCHDOG_INTERVAL_S = 0.5

log = structlog.get_logger()


class Service(Protocol):
    def start(self) -> None: ...

    def step(self) -> float:
        """Do the work that is due, and return the seconds until more is due."""

    def reload(self) -> None:
        """Apply the site file again, or raise MotefixError and continue with the previous configuration."""

    def close(self) -> None: ...


def run_service(create_service: Callable[[], Service], should_stop: Callable[[], bool] = lambda: False) -> None:
    """Run a service until SIGTERM, SIGINT or `should_stop()`, and reload it on SIGHUP."""
    pending_signals = _install_signal_handlers()
    thread_failures: list[threading.ExceptHookArgs] = []
    threading.excepthook = thread_failures.append

    with closing(create_service()) as service:
        service.start()
        _notify_systemd("READY=1")
        notified_at = 0.0
        while not (pending_signals - {signal.SIGHUP} or thread_failures or should_stop()):
            if signal.SIGHUP in pending_signals:
                pending_signals.discard(signal.SIGHUP)
                _reload_service(service)
            delay_s = service.step()
            if time.monotonic() - notified_at >= WATCHDOG_INTERVAL_S:  # from this loop, so that a hang is detected
                notified_at = time.monotonic()
                _notify_systemd("WATCHDOG=1")
            time.sleep(min(max(delay_s, 0), MAX_POLL_INTERVAL_S))
        _notify_systemd("STOPPING=1")
    if thread_failures:
        raise RuntimeError(f"thread {thread_failures[0].thread} died") from thread_failures[0].exc_value
    log.info("stopped")


def _install_signal_handlers() -> set[int]:
    """Return a set to which SIGTERM, SIGINT and SIGHUP are added as they arrive."""
    pending_signals: set[int] = set()

    def handle_signal(number: int, _frame: object) -> None:
        """Record the signal for the main loop."""
        pending_signals.add(number)
        if number != signal.SIGHUP:  # a second signal terminates even a loop that is blocked, as on a full pipe
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, handle_signal)
    return pending_signals


def _reload_service(service: Service) -> None:
    _notify_systemd("RELOADING=1")
    try:
        service.reload()
        log.info("reloaded the site file")
    except (MotefixError, OSError) as error:
        log.error("the site file was not reloaded; the previous configuration stays in effect", cause=str(error))
    _notify_systemd("READY=1")


def _notify_systemd(state: str) -> None:
    """Send an sd_notify datagram, if NOTIFY_SOCKET is set. A leading `@` denotes the abstract namespace."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):
            address = "\0" + address[1:]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, address)
