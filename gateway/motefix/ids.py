"""Normalization of node ids, and their resolution against the ids and aliases that a site lists."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

MAX_LISTED_IDS = 20
"""The number of ids that a message names."""

_NUMERIC_ADDRESS = re.compile(r"0[xX](?P<hexadecimal>[0-9a-fA-F]{1,16})|(?P<decimal>[0-9]{1,20})(?:\.0)?")
_HARDWARE_ADDRESS = re.compile(r"[0-9a-fA-F]{2}(?:[:-][0-9a-fA-F]{2}){5,7}")
_CACHE_SIZE = 1 << 15


@lru_cache(_CACHE_SIZE)
def normalize_address(text: str) -> str:
    """Return the case-sensitive key of an id. Two ids of one site must differ in it.

    `007`, `0x07`, `7.0` and `7` all give `7`. MAC and EUI-64 addresses are lower-cased. Any other id is only stripped.
    """
    text = text.strip()
    if match := _NUMERIC_ADDRESS.fullmatch(text):
        return str(int(match["hexadecimal"], 16) if match["hexadecimal"] else int(match["decimal"]))
    return text.lower() if _HARDWARE_ADDRESS.fullmatch(text) else text


@lru_cache(_CACHE_SIZE)
def normalize_id(text: str) -> str:
    """Return the key of an id without regard to a site: `normalize_address`, then Unicode canonical caseless form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", normalize_address(text)).casefold())


class IdResolver:
    """Maps each spelling and alias of a radio to one key.

    The key is `normalize_id` of the radio's listed id, or of the given id if it is not listed. Where a site lists
    different radios under ids with one normalized form, such as `A` and `a`, those ids are compared by spelling.
    """

    def __init__(self, listed_ids: Iterable[str], aliases: Mapping[str, Iterable[str]] = frozendict()) -> None:
        """`aliases` maps a listed id to the other ids of that radio."""
        owners = {normalize_address(alias): owner for owner, names in aliases.items() for alias in names}
        owners |= {normalize_address(listed_id): listed_id for listed_id in listed_ids}
        radios_by_key = defaultdict(set)
        for spelling, owner in owners.items():
            radios_by_key[normalize_id(spelling)].add(normalize_address(owner))
        self._ambiguous_keys = {key for key, radios in radios_by_key.items() if len(radios) > 1}
        self._owner_keys = {self._normalize(spelling): self._normalize(owner) for spelling, owner in owners.items()}

    def resolve(self, node_id: str) -> str:
        """Return the key of the radio that `node_id` names."""
        key = self._normalize(node_id)
        return self._owner_keys.get(key, key)

    def is_listed(self, node_id: str) -> bool:
        """Return whether `node_id` is a listed id or an alias of one."""
        return self._normalize(node_id) in self._owner_keys

    def _normalize(self, node_id: str) -> str:
        key = normalize_id(node_id)
        return normalize_address(node_id) if key in self._ambiguous_keys else key


def format_ids(ids: Iterable[str]) -> str:
    """Join the first MAX_LISTED_IDS ids for a message, shortest first, with control characters escaped."""
    texts = sorted((text if text.isprintable() else repr(text) for text in ids), key=lambda text: (len(text), text))
    omitted_count = len(texts) - MAX_LISTED_IDS
    return ", ".join(texts[:MAX_LISTED_IDS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
