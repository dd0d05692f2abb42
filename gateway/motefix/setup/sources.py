"""Where the editor's live readings come from: the site's running daemon if there is one, otherwise its sinks."""

import asyncio
import time
from ipaddress import ip_address
from pathlib import Path

import aiohttp
import msgspec

from motefix.clock import SYSTEM_CLOCK
from motefix.daemon.config import DaemonParameters
from motefix.daemon.sink_manager import SinkManager
from motefix.errors import SiteError
from motefix.messages import SinkHealth
from motefix.readings import Readings
from motefix.site.schema import SiteFile
from motefix.site.secrets import read_secret
from motefix.site.sinks import Sink
from motefix.web.readings_tap import TapResponse
from motefix.web.server import format_url

DAEMON_POLL_INTERVAL_S = 0.5
DAEMON_TIMEOUT_S = 3.0
DAEMON_GRACE_S = 5.0
"""The sinks are left closed this long after the daemon's last response, because a reload interrupts its page."""


class ReadingSource:
    """Polled for new readings. It closes the sinks as soon as the daemon responds, so that the daemon can open them."""

    def __init__(self, http: aiohttp.ClientSession, site_directory: Path) -> None:
        self.sink_health: list[SinkHealth] = []
        self.tag_addresses: set[str] = set()
        """Motes whose firmware reports the role `tag`. They may receive too, but are not anchor candidates."""
        self.problem: str | None = None
        self._http, self._site_directory = http, site_directory
        self._sinks: SinkManager | None = None
        self._sink_configs: list[Sink] = []
        self._cursor = 0
        self._poll_time = self._response_time = -float("inf")

    @property
    def is_daemon_running(self) -> bool:
        """The site's daemon has responded recently."""
        return time.monotonic() - self._response_time < DAEMON_GRACE_S

    async def poll(self, saved_config: SiteFile | None, draft_config: SiteFile) -> Readings:
        """Return the readings since the last call. `saved_config` locates the daemon; `draft_config` has the sinks."""
        readings = Readings.empty()
        is_due = time.monotonic() - self._poll_time >= DAEMON_POLL_INTERVAL_S
        if is_due:
            self._poll_time = time.monotonic()
            if saved_config and (response := await self._request_readings(saved_config)):
                self._response_time, self._cursor = time.monotonic(), response.cursor
                self.sink_health, self.tag_addresses = response.sinks, set(response.tag_addresses)
                readings = response.to_readings()
        local_sinks = [] if self.is_daemon_running else [sink for sink in draft_config.sinks if not sink.gateway]
        if local_sinks != self._sink_configs:
            await self.close()
            self._sink_configs = local_sinks
            if local_sinks:
                config = draft_config.model_copy(update={"sinks": local_sinks})
                self._sinks = SinkManager(config, None, DaemonParameters.sink_idle_timeout_s, SYSTEM_CLOCK)
        return self._read_sinks(self._sinks, is_due) if self._sinks else readings

    async def close(self) -> None:
        """Close the sinks, if they are open."""
        sinks, self._sinks = self._sinks, None
        if sinks:
            self.sink_health = []
            await asyncio.to_thread(sinks.close)

    def _read_sinks(self, sinks: SinkManager, update_health: bool) -> Readings:
        sinks.receive_data(time.time() - time.monotonic())
        readings = sinks.decoder.take_readings()
        if update_health:
            sinks.poll_connections()
            self.sink_health = sinks.report_health()
            self.tag_addresses = {str(address) for address, mote in sinks.decoder.motes.items() if mote.role == "tag"}
        return readings

    def _find_credential_file(self) -> Path | None:
        """Return `web-password` beside the site file, from which a service's credential is usually loaded."""
        path = self._site_directory / "web-password"
        return path if path.exists() else None

    async def _request_readings(self, config: SiteFile) -> TapResponse | None:
        """Return the response of the daemon's `/api/readings`, or None if no daemon of this site responds."""
        host, port = config.web.address
        self.problem = None
        if not config.web.enabled or not port:
            return None
        if host.is_unspecified:
            host = ip_address("::1" if host.version == 6 else "127.0.0.1")
        try:
            password = read_secret(config.web.password_file or self._find_credential_file(), "web-password")
            async with self._http.get(
                f"{format_url(host, port)}api/readings",
                params={"after": self._cursor},
                headers={"Authorization": aiohttp.encode_basic_auth("", password)} if password else {},
                timeout=aiohttp.ClientTimeout(DAEMON_TIMEOUT_S),
                allow_redirects=False,
            ) as http_response:
                if http_response.status == 401:
                    raise SiteError(
                        "its page requires a password, which is in neither web.password_file nor web-password"
                    )
                response = msgspec.json.decode(await http_response.read(), type=TapResponse)
        except SiteError as error:
            self.problem = f"cannot read from the daemon: {error}"
            return None
        except aiohttp.ClientError, TimeoutError, msgspec.DecodeError:
            return None
        return response if response.site_name == config.site.name else None
