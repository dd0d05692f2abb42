"""Reading the anchor and survey tables into reference points, the search area and survey visits."""

from dataclasses import asdict
from itertools import pairwise

import numpy as np

from motefix import limits
from motefix.config import GeographicOrigin, SurveyVisit
from motefix.errors import MotefixError
from motefix.ids import normalize_address
from motefix.site.aliases import collect_aliases
from motefix.site.elevations import infer_floor_elevations, infer_survey_heights, interpolate_elevations
from motefix.site.model import Site
from motefix.site.schema import Layout, Origin, SiteFile
from motefix.tables.columns import ALIASES, RADIUS95, SECONDS, UID, Column
from motefix.tables.positions import PositionTable, read_positions
from motefix.tables.source import TableSource
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import MIN_DISTANCE_M, ReferencePoints, SearchArea

BOUNDS_MARGIN_M = 2.0
"""The default search area extends this far beyond the reference points' bounding box."""
MIN_VISIT_DURATION_S = 1.0
"""A shorter visit indicates that a spreadsheet saved its times as day numbers."""
FROM = Column("from", "start starttime tfrom tstart begin", SECONDS)
TO = Column("to", "end endtime tto tend until stop", SECONDS)


def read_site_tables(config: SiteFile) -> Site:
    """Read and validate the tables that `config` names. In the result, z is relative to the lowest floor."""
    layout = config.site
    anchors = read_anchor_table(config)
    if anchors.origin and not layout.origin:
        layout = layout.model_copy(update={"origin": Origin(**asdict(anchors.origin))})
        config = config.model_copy(update={"site": layout})
    anchor_count = len(anchors.ids)
    ids, xy, height = list(anchors.ids), anchors.xy, anchors.z
    floor = np.zeros(anchor_count, int) if anchors.floor is None else anchors.floor
    known_elevations = infer_floor_elevations(anchors.z, floor, layout)
    if known_elevations:
        height = anchors.z - [known_elevations[number] for number in floor]

    visits: list[SurveyVisit] = []
    survey_source = layout.survey or (layout.anchors if anchors.has_survey_rows else None)
    survey = read_survey_table(survey_source, anchors.origin) if survey_source else None
    if survey:
        visits = _parse_survey_visits(survey, anchors)
        ids += survey.ids
        for visit in visits:  # the interval identifies a visit across edits, which its row number would not
            ids[visit.point_index] += f"@{visit.start // 1:.0f}-{visit.end // 1:.0f}"
        floor = np.concatenate([floor, _get_survey_floors(survey, floor)])
        xy = np.concatenate([xy, survey.xy])

    floors = np.unique(floor)
    if len(floors) > limits.MAX_FLOORS:
        raise MotefixError(f"{layout.anchors}: {len(floors)} floors; the limit is {limits.MAX_FLOORS}")
    elevation = interpolate_elevations(floor, known_elevations or {0: 0.0}, layout)
    if survey:
        survey_elevation = elevation[anchor_count:] if len(floors) > 1 else np.zeros(len(survey.ids))
        height = np.concatenate([height, infer_survey_heights(survey.z, survey_elevation, layout)])
    elevation = elevation - elevation.min()

    xyz = np.column_stack([xy, elevation + np.nan_to_num(height, nan=layout.tag_height)])
    bounds = layout.bounds or _compute_default_bounds(xy)
    _check_bounds(bounds, anchors.xy, layout)
    elevations = tuple(np.unique(elevation).tolist())
    area = SearchArea(bounds, layout.tag_height, tuple(floors.tolist()), elevations, is_bounded=bool(layout.bounds))
    aliases = collect_aliases(anchors, config.tags, [*anchors.ids, *(survey.ids if survey else ())])
    points = ReferencePoints(tuple(ids), xyz, floor, anchor_count)
    return Site(config, points, area, tuple(visits), frozendict(aliases), _parse_anchor_radii(anchors))


def read_survey_table(source: TableSource, origin: GeographicOrigin | None) -> PositionTable:
    """Read the survey points of a table. `origin` is that of the anchors table."""
    return read_positions(source, limits.MAX_SURVEY_POINTS, (FROM, TO), role="survey", origin=origin)


def read_anchor_table(config: SiteFile) -> PositionTable:
    """Read the site's anchors, rejecting duplicate ids and values of x and y that look like degrees."""
    layout = config.site
    origin = GeographicOrigin(**layout.origin.model_dump()) if layout.origin else None
    tag_ids = [*(tag.id, *tag.aliases) for tag in config.tags]
    anchors = read_positions(
        layout.anchors, limits.MAX_ANCHORS, (ALIASES, UID, RADIUS95), origin=origin, tag_ids=tag_ids
    )
    anchors.reject_duplicate_ids(range(len(anchors.ids)))
    span_m = np.ptp(anchors.xy, axis=0).max()
    if 0 < span_m < MIN_DISTANCE_M:
        raise MotefixError(
            f"{layout.anchors}: the anchors span {span_m:.2g} m; give x and y in metres, not degrees, "
            "or head the columns latitude and longitude"
        )
    return anchors


def _parse_anchor_radii(anchors: PositionTable) -> tuple[float, ...]:
    """Return the `radius95` column with 0 for an empty cell, or nothing if no anchor has a radius."""
    radii_m = np.nan_to_num(anchors.rows.parse_numbers(RADIUS95))
    anchors.rows.reject_rows((radii_m < 0) | (radii_m > limits.MAX_COORDINATE_M), RADIUS95, "is not a distance")
    return tuple(radii_m.tolist()) if radii_m.any() else ()


def _compute_default_bounds(xy: FloatArray) -> tuple[float, float, float, float]:
    """Return the bounding box of `xy`, shape `(point_count, 2)`, extended by BOUNDS_MARGIN_M."""
    x0, y0 = (xy.min(axis=0) - BOUNDS_MARGIN_M).tolist()
    x1, y1 = (xy.max(axis=0) + BOUNDS_MARGIN_M).tolist()
    return x0, y0, x1, y1


def _check_bounds(bounds: tuple[float, float, float, float], anchor_xy: FloatArray, layout: Layout) -> None:
    """Reject `bounds` that exclude most anchors by more than BOUNDS_MARGIN_M, as exchanged axes or wrong units do."""
    distance_m = np.hypot(*(anchor_xy - anchor_xy.clip(bounds[:2], bounds[2:])).T)
    outside_count = np.count_nonzero(distance_m > BOUNDS_MARGIN_M)
    if outside_count > len(anchor_xy) / 2:
        (x0, y0), (x1, y1) = anchor_xy.min(axis=0), anchor_xy.max(axis=0)
        raise MotefixError(
            f"site.bounds: {outside_count} of the {len(anchor_xy)} anchors in {layout.anchors} are outside "
            f"[{', '.join(f'{edge:g}' for edge in bounds)}]; they span [{x0:g}, {y0:g}, {x1:g}, {y1:g}]. "
            "Give bounds as [x0, y0, x1, y1] in metres, or omit it"
        )


def _get_survey_floors(survey: PositionTable, anchor_floors: IntArray) -> IntArray:
    """Return each survey point's floor. The column is optional only if all anchors are on one floor."""
    if survey.floor is not None:
        return survey.floor
    if np.ptp(anchor_floors):
        raise survey.rows.make_error(0, "floor is missing, and the anchors are on several floors")
    return np.full(len(survey.ids), anchor_floors[0])


def _parse_survey_visits(survey: PositionTable, anchors: PositionTable) -> list[SurveyVisit]:
    """Validate the survey's ids and intervals, and return a visit for each row that has an interval.

    A row without an interval is a transmitter that never moves, so its id must be unique.
    """
    rows, keys = survey.rows, list(map(normalize_address, survey.ids))
    start, end = _parse_intervals(survey)
    timed_rows = np.flatnonzero(np.isfinite(start)).tolist()
    untimed_rows = np.flatnonzero(np.isnan(start)).tolist()

    one_timed_row_per_tag = {keys[index]: index for index in timed_rows}
    hint = "; if one tag stood at several points, give each row from and to"
    survey.reject_duplicate_ids(sorted([*untimed_rows, *one_timed_row_per_tag.values()]), hint)
    anchor_keys = set(map(normalize_address, anchors.ids))
    for index, key in enumerate(keys):
        if key in anchor_keys:
            raise rows.make_error(index, f"id {survey.ids[index]!r} is also an anchor, in {anchors.rows.source_name}")
    for earlier, later in pairwise(sorted(timed_rows, key=lambda index: (keys[index], start[index]))):
        if keys[earlier] == keys[later] and start[later] < end[earlier]:
            raise rows.make_error(
                later, f"the times overlap those of {survey.ids[later]!r} on row {rows.row_numbers[earlier]}"
            )
    return [
        SurveyVisit(survey.ids[index], len(anchors.ids) + index, float(start[index]), float(end[index]))
        for index in timed_rows
    ]


def _parse_intervals(survey: PositionTable) -> tuple[FloatArray, FloatArray]:
    """Return the `from` and `to` columns in seconds. Both are NaN in a row without an interval."""
    rows = survey.rows
    start, end = rows.parse_times(FROM), rows.parse_times(TO)
    rows.reject_rows(np.isfinite(start) & np.isnan(end), TO, "is missing")
    rows.reject_rows(np.isnan(start) & np.isfinite(end), FROM, "is missing")
    rows.reject_rows(end <= start, TO, "is not later than from")
    rows.reject_rows(
        end - start < MIN_VISIT_DURATION_S, TO, "is under a second after from; give seconds or ISO times, not days"
    )
    return start, end
