"""Running the editor until it is interrupted."""

import asyncio
import logging
import secrets
import signal
from collections.abc import Callable
from pathlib import Path

import aiohttp
from aiohttp import web

from motefix.errors import MotefixError
from motefix.setup.routes import create_app
from motefix.setup.session import SetupSession
from motefix.setup.sources import ReadingSource
from motefix.site.web import ListenAddress
from motefix.web.server import create_listener, format_url


async def serve_editor(site_path: Path, address: ListenAddress, print_line: Callable[[str], object]) -> None:
    """Serve the editor until SIGINT or SIGTERM. With unsaved changes, the first SIGINT only prints a warning."""
    host, port = address
    token = secrets.token_urlsafe(16)
    async with aiohttp.ClientSession() as http:
        session = SetupSession(site_path, ReadingSource(http, site_path.parent))
        try:
            listener = create_listener(host, port)
        except OSError as error:
            raise MotefixError(f"cannot listen on {format_url(host, port)}: {error.strerror}") from None
        url = f"{format_url(host, listener.getsockname()[1])}{token}/"
        app = create_app(session, token, host)
        # The access log would contain the token, and the error log a traceback for each malformed request.
        runner = web.AppRunner(app, access_log=None, logger=logging.Logger(__name__, logging.CRITICAL))
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            stop_requested = _install_signal_handlers(session, print_line)
            print_line(url)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(session.receive_readings()), group.create_task(session.update_analysis())]
                await stop_requested.wait()
                for task in tasks:
                    task.cancel()
        finally:
            await session.source.close()
            await runner.cleanup()


def _install_signal_handlers(session: SetupSession, print_line: Callable[[str], object]) -> asyncio.Event:
    """Return an event that is set when the editor should stop."""
    stop_requested, warned_revision = asyncio.Event(), 0

    def handle_interrupt() -> None:
        """Request the stop, unless the draft has unsaved changes that the user has not been warned of."""
        nonlocal warned_revision
        if (
            session.draft == (session.saved_draft or session.files.original)
            or warned_revision == session.history.revision
        ):
            stop_requested.set()
        else:
            warned_revision = session.history.revision
            print_line("There are unsaved changes. Save them in the browser, or press Ctrl-C again to discard them.")

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, handle_interrupt)
    loop.add_signal_handler(signal.SIGTERM, stop_requested.set)
    return stop_requested
