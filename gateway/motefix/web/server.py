"""An HTTP server on a background thread, which retries a port in use and limits its connections."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address

import structlog
from aiohttp import web

BIND_RETRY_S = 2.0
SHUTDOWN_TIMEOUT_S = 2.0
MAX_CONNECTIONS = 128
"""Beyond this the oldest is aborted, so that clients cannot exhaust the file descriptors that the sinks need."""
SEND_BUFFER_BYTES = 128 * 1024
"""Small, so that a slow client causes backpressure and skips to the latest state instead of reading a backlog."""

log = structlog.get_logger()
_disabled_logger = logging.Logger("motefix.web", logging.CRITICAL)  # aiohttp logs a traceback per malformed request


class HttpServer:
    """Serves `app` from construction until `close`. `problem` describes a failure to bind the port."""

    def __init__(self, app: web.Application, host: IPv4Address | IPv6Address, port: int) -> None:
        self.problem: str | None = None
        self._app, self._host, self._port = app, host, port
        self._loop = asyncio.new_event_loop()
        self._close_requested = asyncio.Event()
        self._thread = threading.Thread(target=self._run_event_loop, args=[self._try_bind()], name="web", daemon=True)
        self._thread.start()

    @property
    def url(self) -> str:
        """The server's base URL."""
        return format_url(self._host, self._port)

    def close(self) -> None:
        """Abort all connections and wait for the thread to end."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._close_requested.set)
            self._thread.join(SHUTDOWN_TIMEOUT_S)

    def _try_bind(self) -> socket.socket | None:
        """Return a listening socket, or set `problem` and return None."""
        try:
            listener = create_listener(self._host, self._port)
        except OSError as error:
            self.problem = f"the page cannot be served at {self.url}: {os.strerror(error.errno or 0).lower()}"
            log.warning(self.problem, hint="retrying; web.listen in the site file sets the address")
            return None
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        self._port, self.problem = listener.getsockname()[1], None
        log.info(f"the live page is at {self.url}")
        return listener

    def _run_event_loop(self, listener: socket.socket | None) -> None:
        """Run the event loop until `close`. This is the thread's entry point."""
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve_until_closed(listener))

    async def _serve_until_closed(self, listener: socket.socket | None) -> None:
        """Retry the bind if `listener` is None, then accept connections until `close` is called."""
        while not listener:
            try:
                await asyncio.wait_for(self._close_requested.wait(), BIND_RETRY_S)
                return
            except TimeoutError:
                listener = self._try_bind()
        runner = web.AppRunner(self._app, access_log=None, logger=_disabled_logger, handler_cancellation=True)
        await runner.setup()
        protocol_factory = runner.server
        assert protocol_factory is not None

        def accept_connection() -> web.RequestHandler:
            _abort_connections(protocol_factory.connections[:-MAX_CONNECTIONS])
            return protocol_factory()

        server = await self._loop.create_server(accept_connection, sock=listener, backlog=32)
        await self._close_requested.wait()
        self._loop.remove_reader(listener)
        await asyncio.sleep(0.01)  # asyncio leaks a connection that is still being set up when its server closes
        server.close()
        _abort_connections(protocol_factory.connections)
        await runner.cleanup()


def create_listener(host: IPv4Address | IPv6Address, port: int) -> socket.socket:
    """Return a listening socket. The IPv6 wildcard address accepts IPv4 too, where the system allows it."""
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    is_dualstack = host.version == 6 and host.is_unspecified and socket.has_dualstack_ipv6()
    return socket.create_server((str(host), port), family=family, dualstack_ipv6=is_dualstack)


def format_url(host: IPv4Address | IPv6Address, port: int) -> str:
    """Return a server's base URL, with this machine's name in place of a wildcard address."""
    if host.is_unspecified:
        return f"http://{socket.gethostname()}:{port}/"
    return f"http://[{host}]:{port}/" if host.version == 6 else f"http://{host}:{port}/"


def _abort_connections(connections: Iterable[web.RequestHandler]) -> None:
    for connection in connections:
        if connection.transport:
            connection.transport.abort()
