"""Schema of the site file's `[web]` table."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from motefix import limits
from motefix.site.fields import Metres, Section, SitePath

type ListenAddress = tuple[IPv4Address | IPv6Address, int]


class FloorPlan(Section):
    """A background image for the map of one floor."""

    image: SitePath = Field(description="PNG, JPEG, WebP or SVG.")
    extent: tuple[Metres, Metres, Metres, Metres] = Field(
        description="Site coordinates of the image's left, bottom, right and top edges."
    )
    rotation: float = Field(0.0, ge=-360, le=360, description="Degrees counterclockwise about the centre of `extent`.")
    floor: int | None = Field(None, description="Every floor if omitted.")

    @model_validator(mode="after")
    def _validate_extent(self) -> Self:
        left, bottom, right, top = self.extent
        if left == right or bottom == top:
            raise ValueError("extent must be [left, bottom, right, top], with a width and a height")
        return self


class Web(Section):
    """The HTTP server for the live page, `/healthz` and `/metrics`."""

    enabled: bool = True
    listen: str = Field(
        "127.0.0.1:8750", description="An IP address and a port. Any address but loopback requires a password."
    )
    password_file: SitePath | None = Field(
        None, description="By default the systemd credential `web-password`, if it exists."
    )
    plans: list[FloorPlan] = Field([], max_length=limits.MAX_FLOORS)

    @property
    def address(self) -> ListenAddress:
        """The IP address and port of `listen`."""
        return parse_listen_address(self.listen)

    @field_validator("listen")
    @classmethod
    def _validate_listen(cls, listen: str) -> str:
        parse_listen_address(listen)
        return listen


def parse_listen_address(listen: str) -> ListenAddress:
    """Parse `host:port`, where host is an IP address or `localhost`. Raise ValueError for anything else."""
    problem = "must be an IP address and a port: 127.0.0.1:8750, 0.0.0.0:8750 or [::1]:8750"
    try:
        parts = urlsplit("//" + listen.strip().removeprefix("http://"))
        host = ip_address("127.0.0.1" if parts.hostname == "localhost" else parts.hostname or "")
        port = parts.port
    except ValueError:
        raise ValueError(problem) from None
    if port is None or parts.path.strip("/") or parts.username is not None:
        raise ValueError(problem)
    return host, port
