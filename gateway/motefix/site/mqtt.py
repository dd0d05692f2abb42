"""Schema of the site file's `[mqtt]` table."""

from contextlib import suppress
from typing import Self
from urllib.parse import SplitResult, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from motefix.site.fields import Section, SitePath

DEFAULT_PORTS = frozendict(mqtt=1883, mqtts=8883)


class Mqtt(Section):
    """The broker connection and the publishing policy."""

    url: SecretStr = Field(
        SecretStr("mqtt://localhost:1883"), description="`mqtt://host:port`, or `mqtts://host:port` for TLS."
    )
    username: str | None = None
    password_file: SitePath | None = Field(
        None, description="By default the systemd credential `mqtt-password`, if it exists."
    )
    ca_file: SitePath | None = Field(None, description="CA certificate to trust instead of the system's trust store.")
    cert_file: SitePath | None = Field(
        None, description="The client certificate, including its private key if there is no `key_file`."
    )
    key_file: SitePath | None = None
    dead_band: float = Field(0.0, ge=0, description="Publish a position only when it has moved this many metres.")
    min_interval: float = Field(0.0, ge=0, description="Minimum seconds between two published positions of a tag.")
    heartbeat: float = Field(
        60.0, gt=0, description="Seconds after which a position is published despite `dead_band` and `min_interval`."
    )
    home_assistant: bool = Field(False, description="Announce tags to Home Assistant as device trackers.")

    @property
    def url_parts(self) -> SplitResult:
        """The components of `url`, which may include credentials."""
        return urlsplit(self.url.get_secret_value())

    @property
    def address(self) -> tuple[str, int]:
        """The broker's host and port."""
        return self.url_parts.hostname or "", self.url_parts.port or DEFAULT_PORTS[self.url_parts.scheme]

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: SecretStr) -> SecretStr:
        with suppress(ValueError):  # urllib's message could quote a password
            parts = urlsplit(url.get_secret_value())
            has_host = bool((parts.hostname or "").encode("idna"))
            has_suffix = bool(parts.path.strip("/") or parts.query or parts.fragment)
            if parts.scheme in DEFAULT_PORTS and has_host and parts.port != 0 and not has_suffix:
                return url
        raise ValueError("must be mqtt://host:port, or mqtts://host:port for TLS")

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        if self.url_parts.scheme == "mqtt" and (self.ca_file or self.cert_file or self.key_file):
            raise ValueError("certificates are given, so the url must begin with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.password_file and not (self.username or self.url_parts.username):
            raise ValueError("password_file needs username")
        return self
