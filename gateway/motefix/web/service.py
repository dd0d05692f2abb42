"""The web server's lifecycle, as the daemon and `replay` use it."""

import time
from collections.abc import Sequence
from pathlib import Path

from motefix.engine.results import EngineSnapshot
from motefix.errors import SiteError
from motefix.messages import Message
from motefix.readings import Readings
from motefix.site.model import Site
from motefix.site.secrets import read_secret
from motefix.site.web import Web
from motefix.web.files import IMAGE_MEDIA_TYPES
from motefix.web.snapshot_store import SnapshotStore, TruthProvider
lazy from motefix.web.routes import create_app
lazy from motefix.web.server import HttpServer

REPLAY_END_TIMEOUT_S = 1.0
"""How long the end of a replay waits for clients to receive its last state."""


class WebService:
    """Serves the live page from a background thread.

    The constructor validates `[web]` and raises SiteError; no port is opened before `start`. `truth` is called in the
    thread that calls `publish`.
    """

    def __init__(self, site: Site, truth: TruthProvider | None = None, *, replay: bool = False) -> None:
        self._config = site.config.web
        self._store = SnapshotStore(site, truth, replay)
        self._server: HttpServer | None = None
        self._password = check_web_config(self._config)

    @property
    def url(self) -> str | None:
        """The page's address, or None before `start` and if `web.enabled` is false."""
        return self._server.url if self._server else None

    @property
    def problem(self) -> str | None:
        """Why the page is not being served, such as a port in use."""
        return self._server.problem if self._server else None

    def start(self) -> None:
        """Start the server thread, if `web.enabled` is true."""
        if self._config.enabled:
            app = create_app(self._store, self._password)
            self._server = HttpServer(app, *self._config.address)

    def publish(
        self, messages: Sequence[Message], snapshot: EngineSnapshot | None = None, t: float | None = None
    ) -> None:
        """Show `messages` on the page. With `snapshot` None, the previous snapshot remains current. Never blocks.

        `t` is the current time on the messages' clock, for the tags' ages; by default the last fix's.
        """
        if self._server:
            self._store.update(messages, snapshot, t)

    def remove_tags(self, tag_ids: Sequence[str]) -> None:
        """Remove from the page the tags that the engine no longer knows. Call it before `publish` of the same tick."""
        if self._server:
            self._store.remove_tags(tag_ids)

    def publish_readings(self, readings: Readings) -> None:
        """Offer decoded readings to `motefix setup`. They are dropped unless it is connected."""
        self._store.readings_tap.add_readings(readings)

    def finish_replay(self) -> None:
        """Tell the clients that the replay has ended normally, and wait briefly until they have been told."""
        self._store.mark_replay_ended()
        deadline = time.monotonic() + REPLAY_END_TIMEOUT_S
        while self._store.on_change and time.monotonic() < deadline:
            time.sleep(0.02)

    def close(self) -> None:
        """Stop the server and release its port."""
        if server := self._server:
            self._server = None
            server.close()
            self._store.clear()  # aiohttp caches handlers for the life of the process, and they reference the store


def check_web_config(config: Web) -> str | None:
    """Raise SiteError if the page cannot be served. Return its password, which only loopback may do without."""
    if not config.enabled:
        return None
    for plan in config.plans:
        _validate_plan_image(plan.image)
    password = read_secret(config.password_file, "web-password")
    if password == "":
        raise SiteError(f"{config.password_file or 'the credential web-password'}: the password is empty")
    host, _ = config.address
    if not password and not host.is_loopback:
        raise SiteError(f"web.listen: other machines can reach {config.listen}, so set web.password_file")
    return password


def _validate_plan_image(path: Path) -> None:
    """Check that a floor plan is a readable file of a supported type."""
    if path.suffix.lower() not in IMAGE_MEDIA_TYPES:
        raise SiteError(f"web.plans: {path} must be a PNG, JPEG, WebP or SVG image")
    try:
        path.open("rb").close()
    except OSError as error:
        raise SiteError(f"web.plans: {path}: {error.strerror}") from None
