"""The node lists of simulators and testbeds, as rows of a position table: Cooja's .csc and IoT-LAB's JSON."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO
lazy import json
lazy from xml.etree import ElementTree

import numpy as np

from motefix import limits
from motefix.errors import InputError
from motefix.ids import format_ids
from motefix.logs import get_logger
from motefix.tables.cell_arrays import Cells, TextCells
from motefix.tables.columns import ALIASES, ID, UID, Column, X, Y, Z
from motefix.tables.rows import RowBatch
from motefix.tables.text import decode_text

_XML_START = re.compile(r"\s*<(?:\?xml|!|simconf)")
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')

type _Node = dict[Column, str]


def is_node_list(head: bytes) -> bool:
    """Return whether a file that begins with `head` is XML or JSON."""
    text = decode_text(head)
    return bool(_XML_START.match(text) or _JSON_START.match(text))


def read_node_list(stream: BinaryIO, source_name: str) -> RowBatch:
    """Return one row for each node of a Cooja simulation or of the output of `iotlab-status --nodes`."""
    data = stream.read(limits.MAX_NODE_LIST_BYTES + 1)
    if len(data) > limits.MAX_NODE_LIST_BYTES:
        raise InputError(
            f"{source_name}: larger than the limit of {limits.MAX_NODE_LIST_BYTES:,} bytes for XML and JSON"
        )
    text = decode_text(data)
    if _XML_START.match(text):
        return _build_rows(_parse_cooja_simulation(text.lstrip(), source_name), source_name, "mote")
    return _select_fixed_nodes(_parse_iotlab_nodes(text, source_name), source_name)


def _build_rows(nodes: Sequence[_Node], source_name: str, row_label: str) -> RowBatch:
    columns: dict[Column, Cells] = {
        column: TextCells.encode([node.get(column, "") for node in nodes]) for column in (ID, X, Y, Z, ALIASES, UID)
    }
    return RowBatch(source_name, np.arange(1, len(nodes) + 1), columns, row_label=row_label)


def _parse_cooja_simulation(text: str, source_name: str) -> list[_Node]:
    """Return the id and position of each `<mote>`. Cooja writes `<x>`, `<y>` and `<z>`, or a `<pos>` element."""
    if "<!ENTITY" in text:
        raise InputError(f"{source_name}: XML that declares entities is not read")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{source_name}: not valid XML: {error}") from None
    if root.tag != "simconf":
        raise InputError(f"{source_name}: XML with the root <{root.tag[:60]}>, but a Cooja simulation has <simconf>")
    nodes = []
    for mote in [*root.iterfind("simulation/mote"), *root.iterfind("simulation/motetype/mote")]:
        node = {column: mote.findtext(f"interface_config/{column.name}", "") for column in (ID, X, Y, Z)}
        if (position := mote.find("interface_config/pos")) is not None:
            node |= {X: position.get("x", ""), Y: position.get("y", ""), Z: position.get("z", "0")}
        nodes.append(node)
    if not nodes:
        raise InputError(f"{source_name}: the simulation has no motes")
    return nodes


def _parse_iotlab_nodes(text: str, source_name: str) -> list[dict[str, Any]]:
    """Return the objects of IoT-LAB's node list, which must all be of one site."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source_name}: not valid JSON: {error}") from None
    items = document.get("items") if isinstance(document, dict) else document
    if not (items and isinstance(items, list) and all(map(_has_network_address, items))):
        raise InputError(
            f"{source_name}: JSON, but not the output of `iotlab-status --nodes`, "
            "whose items each have a network_address"
        )
    sites = {item["network_address"].partition(".")[2].partition(".")[0] for item in items}
    if len(sites) > 1:
        raise InputError(
            f"{source_name}: lists nodes of the sites {format_ids(sites)}, each with coordinates of its own; "
            "select one with `iotlab-status --nodes --site SITE`"
        )
    return items


def _has_network_address(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("network_address"), str)


def _select_fixed_nodes(items: Sequence[dict[str, Any]], source_name: str) -> RowBatch:
    """Return the rows of the IoT-LAB nodes that are not on a robot and have a position, and log the others."""
    nodes = []
    for item in items:
        labels = item["network_address"].split(".")
        # The serial aggregator prints m3-1, m3-1.grenoble if it spans sites, and node-a8-1 for an A8's own system.
        names = {item["network_address"], ".".join(labels[:2]), f"node-{labels[0]}"}
        fields = {column: "" if item.get(column.name) is None else str(item[column.name]) for column in (X, Y, Z, UID)}
        nodes.append({ID: labels[0], ALIASES: " ".join(sorted(names))} | fields)
    rows = _build_rows(nodes, source_name, "item")
    is_mobile = np.array([str(item.get("mobile")) in ("1", "True") for item in items])
    is_fixed = ~is_mobile & (rows.convert_cells(X, bool, bool) | rows.convert_cells(Y, bool, bool))
    if not is_fixed.any():
        raise InputError(f"{source_name}: no node has a fixed position")
    if not is_fixed.all():
        omitted_ids = format_ids(rows[~is_fixed].parse_texts(ID))
        get_logger().info(f"omitted nodes that are mobile or have no position: {omitted_ids}", input=source_name)
    return rows[is_fixed]
