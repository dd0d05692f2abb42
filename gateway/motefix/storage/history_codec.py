"""The two encodings of history. Both keep the published field names, so they reproduce each message exactly.

A journal entry is a list of messages of any tags. A segment holds one tag's messages within one period, in columns:
each field of NUMERIC_SCALES is quantized as published, delta-coded, zigzag-coded and split into byte planes, and the
other fields of a message are an index into a dictionary of their distinct combinations.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from motefix.messages import EmitterEvent, Fix, TagStatus, ZoneEvent
from motefix.storage.compression import pack_value, unpack_value

type HistoryMessage = Fix | TagStatus | ZoneEvent | EmitterEvent
type MessageScope = Literal["all", "events", "latest", "extremes"]
"""What a query needs: everything, zone events, a tag's statuses and latest fix, or its first and last message."""

NO_TAG_ID = ""
"""The id under which emitter events are stored, since an emitter's own id may equal that of a tag."""
PERIOD_S = 600
"""History is partitioned by floor(t / PERIOD_S), so a lookup stays bounded even if the clock has stepped."""
NUMERIC_SCALES = frozendict(
    x=1e3, y=1e3, radius95=1e3, xx=1e3, xy=1e3, yy=1e3, anchors=1.0, zone_probability=1e2, latitude=1e8, longitude=1e8
)
"""Quantization steps per unit. `xx`, `xy` and `yy` are the elements of `covariance`."""
TIME_SCALE = 1e6
_PLANE_WEIGHTS = 1 << 8 * np.arange(8, dtype=np.int64)
_COVARIANCE_FIELDS = ("xx", "xy", "yy")


class _Segment(msgspec.Struct, array_like=True):
    templates: list[bytes]
    """MessagePack maps of a message's fields. A numeric field is true there if it has a value in its column."""
    template_indices: bytes
    times: bytes
    """Relative to the start of the period."""
    columns: dict[str, bytes]
    """A value for each fix that has the field."""


_journal_decoder = msgspec.msgpack.Decoder(list[Fix | TagStatus | ZoneEvent | EmitterEvent])
_segment_decoder = msgspec.msgpack.Decoder(_Segment)


def compute_period(t: float) -> int:
    return math.floor(t / PERIOD_S)


def get_time(message: HistoryMessage) -> float:
    """Return the time of a stored message, which always has one."""
    return message.t or 0.0


def get_tag_id(message: HistoryMessage) -> str:
    """Return the id of the segment that holds `message`."""
    return NO_TAG_ID if isinstance(message, EmitterEvent) else message.id


def encode_journal_entry(messages: Sequence[HistoryMessage]) -> bytes:
    return pack_value(messages)


def decode_journal_entry(data: bytes) -> list[HistoryMessage]:
    return unpack_value(data, _journal_decoder)


def encode_segment(period: int, messages: Sequence[HistoryMessage]) -> bytes:
    """Encode one tag's `messages` of `period`, in order."""
    index_by_template: dict[bytes, int] = {}
    template_indices, times = [], []
    columns: dict[str, list[float]] = {name: [] for name in NUMERIC_SCALES}
    for fields in msgspec.to_builtins(messages):
        times.append(fields.pop("t") - period * PERIOD_S)
        if fields["type"] == "fix":
            fields.update(zip(_COVARIANCE_FIELDS, fields.pop("covariance"), strict=True))
            for name, column in columns.items():
                if name in fields:
                    column.append(fields[name])
                    fields[name] = True
        template = msgspec.msgpack.encode(fields)
        template_indices.append(index_by_template.setdefault(template, len(index_by_template)))
    encoded_columns = {name: _encode_column(values, NUMERIC_SCALES[name]) for name, values in columns.items() if values}
    encoded_times = _encode_column(times, TIME_SCALE)
    return pack_value(
        _Segment(list(index_by_template), _encode_column(template_indices, 1), encoded_times, encoded_columns)
    )


def decode_segment(
    period: int, data: bytes, start: float = -math.inf, end: float = math.inf, scope: MessageScope = "all"
) -> list[HistoryMessage]:
    """Return the segment's messages in `scope` with `start` <= t <= `end`. Only those are built as objects."""
    segment = unpack_value(data, _segment_decoder)
    templates = [msgspec.msgpack.decode(template) for template in segment.templates]
    template_indices = _decode_column(segment.template_indices)
    times = (_decode_column(segment.times) + period * PERIOD_S * int(TIME_SCALE)) / TIME_SCALE
    is_selected = (times >= start) & (times <= end)
    message_types = np.array([template["type"] for template in templates])[template_indices]
    if scope == "events":
        is_selected &= message_types == "zone"
    elif scope == "extremes":
        is_selected &= (times == times.min()) | (times == times.max())
    elif scope == "latest":
        fix_rows = np.flatnonzero(is_selected & (message_types == "fix"))
        is_selected &= message_types == "tag"
        is_selected[fix_rows[np.argsort(times[fix_rows], kind="stable")[-1:]]] = True
    selected = zip(template_indices[is_selected].tolist(), times[is_selected].tolist(), strict=True)
    rows: list[dict[str, Any]] = [templates[index] | {"t": t} for index, t in selected]
    locations: dict[tuple[bool, ...], tuple[list[int], NDArray[np.intp]]] = {}
    for name, column in segment.columns.items() if rows and scope != "events" else ():
        presence = tuple([name in template for template in templates])
        if presence not in locations:  # most columns have a value for exactly the same messages
            has_field = np.array(presence)[template_indices]
            locations[presence] = has_field[is_selected].nonzero()[0].tolist(), is_selected[has_field].nonzero()[0]
        row_indices, value_indices = locations[presence]
        scale = NUMERIC_SCALES[name]
        for row_index, value in zip(row_indices, _decode_column(column)[value_indices].tolist(), strict=True):
            rows[row_index][name] = value if scale == 1 else value / scale
    for row in rows:
        if row["type"] == "fix":
            row["covariance"] = row["xx"], row["xy"], row["yy"]
    return msgspec.convert(rows, list[Fix | TagStatus | ZoneEvent | EmitterEvent])


def _encode_column(values: Sequence[float], scale: float) -> bytes:
    """Return a byte count w, the first quantized value, and w byte planes of the zigzag-coded differences."""
    quantized = np.rint(np.array(values, float) * scale).astype("<i8")
    differences = np.diff(quantized)
    zigzag = ((differences << 1) ^ (differences >> 63)).astype("<u8")
    width = max((int(zigzag.max(initial=0)).bit_length() + 7) // 8, 1)
    planes = zigzag.view(np.uint8).reshape(-1, 8)[:, :width].T
    return b"".join([bytes([width]), quantized[:1].tobytes(), planes.tobytes()])


def _decode_column(data: bytes) -> NDArray[np.int64]:
    """Return the quantized values of a column."""
    width, first_value = data[0], int.from_bytes(data[1:9], "little", signed=True)
    planes = np.frombuffer(data, np.uint8, offset=9).reshape(width, -1)
    zigzag = _PLANE_WEIGHTS[:width] @ planes
    values = np.empty(len(zigzag) + 1, np.int64)
    values[0], values[1:] = first_value, (zigzag >> 1) ^ -(zigzag & 1)
    return values.cumsum()
