"""The calibration report: anchor statuses, expected error and range regressions."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motefix.engine.anchor_reports import build_anchor_reports
from motefix.messages import AnchorReport
from motefix.outputs.anchor_table import build_anchor_rows
from motefix.reports import plotting
from motefix.reports.document import Element, Heading, Plot, Table
from motefix.reports.regression_plots import generate_regression_plots
from motefix.site.model import Site
from motefix.solvers import load_solver_class
from motefix_calibration.calibration import Calibration

MAX_REGRESSION_PANELS = 48
MAX_LABELS_PER_FLOOR = 60
MARKER_STYLES = frozendict(
    good=("^", plotting.BLUE),
    pooled=("s", plotting.GREEN),
    prior=("D", "0.5"),
    rejected=("X", plotting.RED),
    moved=("o", plotting.RED),
    swapped=("P", plotting.PURPLE),
    deaf=("v", plotting.ORANGE),
    erratic=("*", plotting.RED),
)


def generate_calibration_elements(site: Site, calibration: Calibration) -> Iterator[Element]:
    """Yield the report's elements in order. Whether an anchor is in use depends on the site's solver."""
    anchors = build_anchor_reports(calibration)
    is_used = calibration.select_anchors(load_solver_class(site.config.locate.solver).measurement_model)
    verdict_counts = Counter(anchor.verdict for anchor in anchors).most_common()
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in verdict_counts)
    survey_point_count = calibration.reference_points.point_count - len(anchors)
    yield (
        f"{len(anchors)} anchors ({verdicts}) and {survey_point_count or 'no'} survey points, "
        f"with {calibration.training_links.count.sum():,.0f} readings between them."
    )
    if calibration.accuracy.expected_error_m is not None:
        yield f"Expect a mean error of about {calibration.accuracy.expected_error_m:.1f} m on this site."
    yield Plot("anchors", _plot_anchor_map(site, calibration, anchors), "The anchors and their statuses.")

    if not is_used.all():
        rows = [(anchor.id, anchor.verdict, anchor.reason) for anchor in compress(anchors, ~is_used)]
        yield Heading("Anchors that are not used")
        yield Table([("anchor", "verdict", "reason"), *rows], text_columns=(0, 1, 2))
    errors_m = calibration.accuracy.expected_errors_m
    if len(errors_m):
        yield Heading("Expected error")
        caption = (
            f"Distribution of the error to expect, with mean {errors_m.mean():.1f} m, "
            f"from leave-one-out tests of {len(errors_m)} reference points."
        )
        yield Plot("error-cdf", plotting.plot_error_cdfs({"": errors_m}, [""]), caption)
    if calibration.range_regressions.link_count.any():
        yield Heading("Regressions")
        yield from generate_regression_plots(calibration, MAX_REGRESSION_PANELS)
    yield Heading("Anchors in use")
    yield Table(build_anchor_rows(list(compress(anchors, is_used))), text_columns=(0, 1, 7))


def _plot_anchor_map(site: Site, calibration: Calibration, anchors: list[AnchorReport]) -> Figure:
    """Return a figure with `draw_anchor_map` for each floor, whose limits include every point that is drawn."""
    estimated_xy = [anchor.seems_at for anchor in anchors if anchor.seems_at]
    xy = np.vstack([calibration.reference_points.xyz[:, :2], *estimated_xy])
    figure, panels = plotting.create_floor_panels(plotting.extend_area(site.area, xy))
    for floor, panel in panels.items():
        draw_anchor_map(panel, calibration, floor)
    plotting.add_shared_legend(figure)
    return figure


def draw_anchor_map(panel: Axes, calibration: Calibration, floor: int) -> None:
    """Draw the survey points and anchors of `floor`, and the estimated positions of moved anchors."""
    points, anchors = calibration.reference_points, build_anchor_reports(calibration)
    survey_xy = points.xyz[points.anchor_count :][points.floor[points.anchor_count :] == floor, :2]
    if len(survey_xy):
        panel.plot(*survey_xy.T, ".", color="0.5", markersize=3, label="survey point")
    floor_anchors = [anchor for anchor in anchors if anchor.floor == floor]
    is_crowded = len(floor_anchors) > MAX_LABELS_PER_FLOOR
    _draw_anchor_markers(panel, floor_anchors, is_crowded)
    _draw_anchor_labels(panel, floor_anchors, is_crowded)
    _draw_displacements(panel, anchors, floor)


def _draw_anchor_markers(panel: Axes, anchors: list[AnchorReport], is_crowded: bool) -> None:
    for verdict, (marker, colour) in MARKER_STYLES.items():
        if xy := [(anchor.x, anchor.y) for anchor in anchors if anchor.verdict == verdict]:
            size = 3 if is_crowded and verdict == "good" else 5
            panel.plot(*zip(*xy, strict=True), marker, color=colour, markersize=size, label=verdict)


def _draw_anchor_labels(panel: Axes, anchors: list[AnchorReport], is_crowded: bool) -> None:
    """Label anchors with their ids, merging those at one position. On a crowded map, label only suspect anchors."""
    if is_crowded:
        anchors = [anchor for anchor in anchors if anchor.verdict not in ("good", "pooled", "prior")]
    labels_by_position = defaultdict(list)
    for anchor in anchors[:MAX_LABELS_PER_FLOOR]:
        labels_by_position[anchor.x, anchor.y].append(plotting.truncate_label(anchor.id))
    for xy, labels in labels_by_position.items():
        panel.annotate(", ".join(labels[:3]), xy, (0, 4), textcoords="offset points", ha="center", fontsize=6)


def _get_estimated_floor(anchor: AnchorReport) -> int:
    """Return the floor of `seems_at`, which a version 1 calibration does not store."""
    return anchor.floor if anchor.seems_on_floor is None else anchor.seems_on_floor


def _draw_displacements(panel: Axes, anchors: list[AnchorReport], floor: int) -> None:
    """Draw the estimated positions on `floor` of moved anchors, with an arrow or the floor that they left."""
    moved = [anchor for anchor in anchors if anchor.seems_at and _get_estimated_floor(anchor) == floor]
    if not moved:
        return
    segments = np.array([((anchor.x, anchor.y), anchor.seems_at) for anchor in moved])
    is_same_floor = np.array([anchor.floor == floor for anchor in moved])
    plotting.draw_arrows(panel, segments[is_same_floor, 0], segments[is_same_floor, 1], plotting.RED)
    panel.plot(*segments[:, 1].T, "o", color=plotting.RED, fillstyle="none", label="estimated position")
    for anchor, xy in zip(compress(moved, ~is_same_floor), segments[~is_same_floor, 1], strict=True):
        label = f"{plotting.truncate_label(anchor.id)}, from floor {anchor.floor}"
        panel.annotate(label, xy, (0, 4), textcoords="offset points", ha="center", fontsize=6, color=plotting.RED)
