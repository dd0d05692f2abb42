"""Schema of the site file's `[[sinks]]` tables, including the message formats of third-party firmware.

Recordings embed these sections, so their field names are part of the recording format too.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from motefix import limits
from motefix.ids import normalize_address
from motefix.site.fields import Name, Section
from motefix_protocol.units import Unit

PATTERN_GROUPS = ("sender", "receiver", "rssi", "channel", "t")
"""The named groups that a `TextFormat.pattern` may contain."""

# Values of `sender` and `receiver` that do not name a payload field.
SINK = "sink"
NO_SENDER = "nobody"
AM_SOURCE = "am.source"
CTP_ORIGIN = "ctp.origin"

_MAX_PAYLOAD_BYTES = 244
_INHERITED_KEYS = frozenset({"baud", "framing", "binary", "text"})
"""What a sink takes from the sink that its `like` names."""


def _validate_field_declaration(field: str) -> str:
    if not re.fullmatch(r"\w+:([ui](8|16|32)|skip[1-9]\d{0,2})", field, re.ASCII):
        raise ValueError("must be name:type, where type is u8, i8, u16, i16, u32, i32, or skipN for N bytes")
    return field


FieldList = Annotated[
    list[Annotated[str, AfterValidator(_validate_field_declaration)]], Field(max_length=_MAX_PAYLOAD_BYTES)
]


def get_field_size(field: str) -> int:
    """Return the size in bytes of a `name:type` field declaration."""
    field_type = field.partition(":")[2]
    if field_type.startswith("skip"):
        return int(field_type.removeprefix("skip"))
    return int(field_type[1:]) // 8


def _list_field_names(fields: list[str]) -> list[str]:
    """Return the names of the declared fields, except for padding."""
    return [field.partition(":")[0] for field in fields if ":skip" not in field]


class BinaryFormat(Section):
    """The payload layout of an active message that carries RSSI."""

    am_type: int = Field(ge=0, le=255)
    ctp: bool = Field(False, description="The payload begins with CTP's 8-byte data header.")
    collection_id: int | None = Field(None, ge=0, le=255, description="Accept only CTP messages with this id.")
    byte_order: Literal["big", "little"] = Field(
        "big", description="big for nx_ structs; little for nxle_ and plain C structs, as in TinyOS 1.x."
    )
    fields: FieldList = Field([], description='The fixed fields in order, each as "name:type".')
    repeat: FieldList = Field(
        [], description="The fields of one entry. Entries follow `fields` to the end of the payload."
    )
    entries: str | None = Field(None, description="The field that holds the number of valid entries.")
    unused: int = Field(0xFFFF, description="The sender address that marks an unused entry.")
    sender: str = Field(description="A field, am.source, ctp.origin, sink, or nobody for channel energy.")
    receiver: str = Field(description="A field, am.source, ctp.origin or sink.")
    rssi: str = "rssi"
    channel: str | None = None
    unit: Unit

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        """Check that the fields fit in a payload, and that each role refers to a field or a header address."""
        fixed_names = _list_field_names(self.fields)
        names = fixed_names + _list_field_names(self.repeat)
        if len(set(names)) < len(names) or {SINK, NO_SENDER} & set(names):
            raise ValueError(f"each field needs a unique name, other than {SINK} and {NO_SENDER}")
        if sum(map(get_field_size, self.fields + self.repeat)) > _MAX_PAYLOAD_BYTES:
            raise ValueError(f"the fields are longer than any payload ({_MAX_PAYLOAD_BYTES} bytes)")
        if self.collection_id is not None and not self.ctp:
            raise ValueError("collection_id needs ctp = true")
        addresses = [*names, SINK, AM_SOURCE]
        if self.ctp:
            addresses.append(CTP_ORIGIN)
        allowed_by_role = {
            "sender": [*addresses, NO_SENDER],
            "receiver": addresses,
            "rssi": names,
            "channel": names,
            "entries": fixed_names,
        }
        for role, allowed in allowed_by_role.items():
            if getattr(self, role) not in (*allowed, None):
                raise ValueError(f"{role} must be one of: {', '.join(allowed) or 'the fields, but there are none'}")
        if self.sender == self.receiver:
            raise ValueError("sender and receiver must differ")
        return self


class TextFormat(Section):
    """The format of a text line that carries RSSI."""

    pattern: Annotated[str, StringConstraints(max_length=1000)] = Field(
        description="A regular expression with the named groups rssi and sender, "
        "and optionally receiver, channel and t."
    )
    unit: Unit
    sender: Name | None = Field(
        None, description="The sender of all lines if the pattern has no sender group, or nobody for channel energy."
    )

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groupindex
        except (re.error, OverflowError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if "rssi" not in groups or groups.keys() - PATTERN_GROUPS:
            raise ValueError(f"needs a group (?P<rssi>...), and may name only the groups {', '.join(PATTERN_GROUPS)}")
        return pattern


class Sink(Section):
    """A mote attached by a serial line."""

    url: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = Field(
        description="A device path, `sf://host:port`, `socket://host:port`, `network@host:port` or a pyserial URL."
    )
    node: Name | None = Field(None, description="The sink's anchor id, for firmware whose frames do not include it.")
    gateway: Name | None = Field(
        None, description="The forwarding gateway that this sink is attached to. Omit it on the gateway that solves."
    )
    baud: int = Field(115200, ge=300, le=4_000_000, description="TinyOS 1.x and Boomerang use 57600.")
    framing: Literal["tinyos", "text"] = Field(
        "tinyos", description="tinyos for frames of 2.x or 1.x, printf included; text for plain lines, as from Contiki."
    )
    dtr: bool = True
    rts: bool = Field(True, description="The level of the RTS line. A Telos rev A may need `dtr` and `rts` false.")
    reset: bool = Field(False, description="Reset a TelosB or Tmote Sky each time that its port is opened.")
    binary: list[BinaryFormat] = Field([], max_length=32)
    text: list[TextFormat] = Field([], max_length=32)
    like: Name | None = Field(
        None, description="Inherit baud, framing, binary and text from the earlier sink with this node."
    )


def _resolve_sinks(sinks: list[Sink]) -> list[Sink]:
    """Apply each sink's `like` inheritance, and reject duplicate ports and nodes."""
    sinks_by_port: dict[tuple[str | None, str], Sink] = {}
    sinks_by_node: dict[str, Sink] = {}
    for number, sink in enumerate(sinks, 1):
        if sink.like:
            parent = sinks_by_node.get(normalize_address(sink.like))
            if not parent:
                raise ValueError(f"sink {number}: like must be the node of an earlier sink")
            inherited = {key: getattr(parent, key) for key in _INHERITED_KEYS - sink.model_fields_set}
            sink = sink.model_copy(update=inherited | {"like": None})
        if sinks_by_port.setdefault((sink.gateway, sink.url), sink) is not sink:
            raise ValueError(f"sink {number} has the url of an earlier sink")
        if sink.node and sinks_by_node.setdefault(normalize_address(sink.node), sink) is not sink:
            raise ValueError(f"sink {number} has the node of an earlier sink")
    return list(sinks_by_port.values())


SinkList = Annotated[list[Sink], Field(max_length=limits.MAX_ANCHORS), AfterValidator(_resolve_sinks)]
