"""The MQTT topic prefixes that outputs and forwarding gateways share."""

from functools import lru_cache
from urllib.parse import quote

from motefix import limits


@lru_cache(2 * limits.MAX_TAGS)
def encode_topic_level(text: str) -> str:
    """Percent-encode `text` as one topic level without wildcards. The encoding is injective."""
    return quote(text, safe="")


def format_site_topic(site_name: str, root: str = "motefix") -> str:
    return f"{root}/{encode_topic_level(site_name)}"


def format_gateway_topic(site_name: str, gateway_name: str) -> str:
    return f"{format_site_topic(site_name)}/gateways/{encode_topic_level(gateway_name)}"
