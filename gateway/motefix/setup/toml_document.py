"""Editing the site file in place with tomlkit: only changed values are written, and comments are kept."""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import AoT, Comment, InlineTable, Table, Whitespace

from motefix.setup.draft import Draft, Entry

type TomlTable = MutableMapping[str, Any]

BYTE_ORDER_MARK = "\ufeff"


def edit_site_file(text: str, original: Draft, draft: Draft, table_paths: Mapping[str, str]) -> str:
    """Apply the differences between `original`, which was read from `text`, and `draft`.

    `table_paths` holds keys to set in `[site]`, such as `survey`; an empty path removes the key.
    """
    document = tomlkit.parse(text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n"))
    site_values = {key: path or None for key, path in table_paths.items()}
    site_values |= {key: getattr(draft, key) for key in ("name", "tag_height") if _differs(original, draft, key)}
    _set_values(_ensure_table(document, "site"), site_values)
    if draft.listen != original.listen:
        _set_values(_ensure_table(document, "web"), {"listen": draft.listen})
    if draft.broker_url != original.broker_url:
        if draft.broker_url:
            _set_values(_ensure_table(document, "mqtt"), {"url": draft.broker_url})
        else:
            del document["mqtt"]
    for key in ("sinks", "tags", "zones", "plans"):
        if _differs(original, draft, key):
            parent = _ensure_table(document, "web") if key == "plans" else document
            _update_array(parent, key, getattr(original, key), getattr(draft, key))

    edited = tomlkit.dumps(document)
    if "\r\n" in text:
        edited = edited.replace("\n", "\r\n")
    return BYTE_ORDER_MARK + edited if text.startswith(BYTE_ORDER_MARK) else edited


def _differs(original: Draft, draft: Draft, field: str) -> bool:
    return bool(getattr(original, field) != getattr(draft, field))


def _ensure_table(parent: TomlTable, key: str) -> TomlTable:
    if key not in parent:
        parent[key] = tomlkit.table()
    table: TomlTable = parent[key]
    return table


def _set_values(table: TomlTable, values: Mapping[str, Any]) -> None:
    """Set each key, or remove it if its value is None. New keys go above the comments that end the table."""
    trailing_comments = _detach_trailing_comments(table)
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    _attach_comments(table, trailing_comments)


def _update_array(parent: TomlTable, key: str, original: Sequence[Entry], entries: Sequence[Entry]) -> None:
    """Update, delete and append the elements of an array of tables, in either of its TOML notations."""
    if key not in parent:
        parent[key] = tomlkit.array() if isinstance(parent, InlineTable) else tomlkit.aot()
    array = parent[key]
    remaining = dict(enumerate(original))
    for entry in entries:
        values = _list_values(entry)
        if entry.source is not None and (before := remaining.pop(entry.source, None)):
            old_values = _list_values(before)
            _set_values(array[entry.source], {key: value for key, value in values.items() if value != old_values[key]})
        else:
            table: Table | InlineTable = tomlkit.table() if isinstance(array, AoT) else tomlkit.inline_table()
            _set_values(table, values)
            if isinstance(table, Table) and not array:
                table.trivia.indent = "\n"  # tomlkit puts a blank line only between the tables of one array
            array.append(table)
    for index in reversed(remaining):
        # tomlkit stores the comments above a table at the end of the previous one, so deletion would lose them.
        comments = _detach_trailing_comments(array[index])
        del array[index]
        if any(isinstance(item, Comment) for item in comments):
            _attach_comments(array[index - 1] if index else _find_preceding_table(parent, key), comments)


def _list_values(entry: Entry) -> dict[str, Any]:
    """Return an entry's TOML keys and values, with None for each that has its default."""
    fields = (field for field in msgspec.structs.fields(entry) if field.name != "source")
    values = ((field, getattr(entry, field.name)) for field in fields)
    return {field.name: None if value == field.default else value for field, value in values}


def _find_preceding_table(parent: TomlTable, key: str) -> TomlTable:
    """Return the table whose text ends where that of `parent[key]` begins, or `parent` if there is none."""
    keys = list(parent)
    index = keys.index(key) if key in keys else len(keys)
    preceding = parent[keys[index - 1]] if index else parent
    if isinstance(preceding, AoT) and preceding:
        preceding = preceding[-1]
    return preceding if isinstance(preceding, Table) else parent


def _detach_trailing_comments(table: TomlTable) -> list[Comment | Whitespace]:
    """Remove and return the comments and blank lines after a table's last key."""
    detached: list[Comment | Whitespace] = []
    body = table.value.body if isinstance(table, Table) else []
    while body and isinstance(item := body[-1][1], Comment | Whitespace):
        detached.insert(0, item)
        body.pop()
    return detached


def _attach_comments(table: TomlTable, comments: Sequence[Comment | Whitespace]) -> None:
    if isinstance(table, Table | tomlkit.TOMLDocument):
        for item in comments:
            table.add(item)
