"""The editable part of a site, as the browser and the editor's server exchange it.

An entry's `source` identifies the table row or the TOML array element that it was read from, so that saving keeps that
entry's comments and unknown keys. It is None for a new entry. Lengths are metres and times are Unix seconds.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from motefix import limits

type Text = Annotated[str, Meta(max_length=4096)]
type Metres = Annotated[float, Meta(ge=-limits.MAX_COORDINATE_M, le=limits.MAX_COORDINATE_M)]
type Floor = Annotated[int, Meta(ge=-1000, le=1000)]
type Time = Annotated[float, Meta(ge=-1e10, le=1e11)]
type Bounds = tuple[Metres, Metres, Metres, Metres]


class Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An element of one of the draft's lists."""

    source: int | None = None


class DraftPoint(Entry, frozen=True):
    """A row of the anchors table or of the survey table. Only the latter has `start` and `end`."""

    id: Text
    x: Metres
    y: Metres
    floor: Floor = 0
    z: Metres | None = None
    radius95: Metres | None = None
    """Of an anchor whose position is an accepted proposal."""
    start: Time | None = None
    end: Time | None = None


# The other fields of the next four classes are the keys of the corresponding TOML table.


class DraftSink(Entry, frozen=True):
    url: Text
    node: Text | None = None


class DraftZone(Entry, frozen=True):
    name: Text
    polygon: Annotated[tuple[tuple[Metres, Metres], ...], Meta(min_length=3, max_length=10_000)]
    floor: Floor | None = None


class DraftTag(Entry, frozen=True):
    id: Text
    name: Text | None = None


class DraftPlan(Entry, frozen=True):
    image: Text
    extent: Bounds
    rotation: Annotated[float, Meta(ge=-360, le=360)] = 0.0
    floor: Floor | None = None


class Draft(Struct, frozen=True, forbid_unknown_fields=True):
    """One state of the editor. Each field is a section that a client replaces as a whole."""

    name: Text
    tag_height: Metres
    broker_url: Text
    """Empty without `[mqtt]`. Credentials in the URL are masked."""
    listen: Text
    floors: Annotated[tuple[Floor, ...], Meta(min_length=1, max_length=limits.MAX_FLOORS)]
    """Includes floors that have nothing on them yet, which are not saved."""
    sinks: Annotated[tuple[DraftSink, ...], Meta(max_length=limits.MAX_ANCHORS)]
    anchors: Annotated[tuple[DraftPoint, ...], Meta(max_length=limits.MAX_ANCHORS)]
    survey: Annotated[tuple[DraftPoint, ...], Meta(max_length=limits.MAX_SURVEY_POINTS)]
    zones: Annotated[tuple[DraftZone, ...], Meta(max_length=10_000)]
    tags: Annotated[tuple[DraftTag, ...], Meta(max_length=limits.MAX_TAGS)]
    plans: Annotated[tuple[DraftPlan, ...], Meta(max_length=limits.MAX_FLOORS)]
    unscaled_images: Annotated[tuple[Text, ...], Meta(max_length=limits.MAX_FLOORS)] = ()
    """Plans whose extent is still a placeholder. A draft that has any cannot be saved."""


class DraftChange(Struct, frozen=True, forbid_unknown_fields=True):
    """A client's edit. Both fields map names of sections of `Draft` to JSON values."""

    sections: dict[str, Any]
    previous_sections: dict[str, Any]
    """What the client edited. Another client or a finished survey visit may have replaced it since."""
