"""Collection and validation of the aliases in a site's tables and `[[tags]]`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from motefix import limits
from motefix.errors import MotefixError
from motefix.ids import normalize_address, normalize_id
from motefix.site.schema import Tag
from motefix.tables.columns import ALIASES, UID
from motefix.tables.positions import PositionTable

_SHORT_UID = re.compile(r"[0-9a-fA-F]{4}")


def collect_aliases(
    anchors: PositionTable, tags: Sequence[Tag], point_ids: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Return the aliases of each anchor and tag that has any, by its listed id.

    An alias that names two radios is an error. A `uid` that does is skipped, since 16-bit uids collide by chance.
    """
    owners = {normalize_address(node_id): node_id for node_id in (*point_ids, *(tag.id for tag in tags))}
    aliases = defaultdict(list)
    for location, owner, alias in _iter_declared_aliases(anchors, tags):
        other = owners.setdefault(normalize_address(alias), owner)
        if normalize_address(other) != normalize_address(owner):
            raise MotefixError(f"{location}: alias {alias!r} of {owner!r} already names {other!r}")
        aliases[owner].append(alias)

    taken_keys = set(map(normalize_id, owners))
    uids = anchors.rows.parse_texts(UID)
    for spellings in (uids, *_derive_hexadecimal_spellings(uids)):
        owners_by_key = defaultdict(list)
        for owner, spelling in zip(anchors.ids, spellings, strict=True):
            if spelling:
                owners_by_key[normalize_id(spelling)].append((owner, spelling))
        for key, [(owner, spelling), *others] in owners_by_key.items():
            if not others and key not in taken_keys:
                aliases[owner].append(spelling)
        taken_keys.update(owners_by_key)
    return {owner: tuple(names) for owner, names in aliases.items()}


def _iter_declared_aliases(anchors: PositionTable, tags: Sequence[Tag]) -> Iterator[tuple[str, str, str]]:
    """Yield (location for messages, listed id, alias) for the column `aliases` and for each tag."""
    for index, (anchor_id, cell) in enumerate(zip(anchors.ids, anchors.rows.parse_texts(ALIASES), strict=True)):
        names = cell.replace(",", " ").replace(";", " ").split()
        if len(names) > limits.MAX_ALIASES:
            raise anchors.rows.make_error(index, f"{len(names)} aliases; the limit is {limits.MAX_ALIASES}")
        yield from ((anchors.rows.format_location(index), anchor_id, alias) for alias in names)
    for tag in tags:
        yield from (("[[tags]]", tag.id, alias) for alias in tag.aliases)


def _derive_hexadecimal_spellings(uids: Sequence[str]) -> list[list[str]]:
    """If `uids` are 16-bit hexadecimal numbers, as IoT-LAB's are, return them as `0x%04x` and as `%x` prints them."""
    short_uids = [uid if _SHORT_UID.fullmatch(uid) else "" for uid in uids]
    if all(uid.isdecimal() for uid in short_uids if uid):
        return []
    return [[uid and f"0x{uid}" for uid in short_uids], [uid.lstrip("0") for uid in short_uids]]
