"""Figure layouts, colours and plot elements that the reports share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motefix_calibration.arrays import FloatArray
from motefix_calibration.geometry import SearchArea

PAGE_WIDTH_INCHES = 7.0
"""The text width of a two-column paper."""
MAX_HEIGHT_INCHES = 8.5
BLUE, ORANGE, GREEN, RED, PURPLE, SKY_BLUE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
"""The Okabe-Ito palette, which is distinguishable with colour-vision deficiency."""
MAX_FLOORS = 12
MAX_CDF_POINTS = 2_000
MAX_LABEL_LENGTH = 16

_AXIS_LABEL_INCHES = 0.6
_CURVE_STYLES = (
    ("black", "-"),
    (BLUE, "--"),
    (GREEN, "-."),
    (ORANGE, ":"),
    (RED, (0, (5, 1))),
    (PURPLE, (0, (3, 1, 1, 1, 1, 1))),
    (SKY_BLUE, "-"),
)


def create_subplots(
    panel_count: int, column_count: int, row_height_inches: float, width_inches: float = PAGE_WIDTH_INCHES
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of panels, in row-major order."""
    row_count = math.ceil(panel_count / column_count)
    figure = Figure((width_inches, min(row_count * row_height_inches + 0.35, MAX_HEIGHT_INCHES)), layout="compressed")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def label_outer_axes(panels: list[Axes], column_count: int, x_label: str, y_label: str) -> None:
    """Label the x axis of the bottom panels and the y axis of the left ones."""
    for panel in panels[-column_count:]:
        panel.set_xlabel(x_label)
    for panel in panels[::column_count]:
        panel.set_ylabel(y_label)


def create_map_panels(
    area: SearchArea, titles: Sequence[str], colorbar_inches: float = 0.0
) -> tuple[Figure, list[Axes]]:
    """Create one equal-aspect panel of `area` for each title, each with `colorbar_inches` free beside it."""
    x0, y0, x1, y1 = area.bounds
    aspect_ratio = (y1 - y0) / (x1 - x0)
    if len(titles) == 1 or (aspect_ratio < 0.25 and len(titles) <= 4):
        column_count = 1
    elif len(titles) <= 6:
        column_count = 2
    else:
        column_count = 3
    padding_inches = _AXIS_LABEL_INCHES + colorbar_inches
    max_map_height_inches = 4.2 if column_count == 1 else 3.2
    map_width_inches = min(PAGE_WIDTH_INCHES / column_count - padding_inches, max_map_height_inches / aspect_ratio)
    width_inches = min(max(column_count * (map_width_inches + padding_inches), 4.5), PAGE_WIDTH_INCHES)
    figure, panels = create_subplots(len(titles), column_count, map_width_inches * aspect_ratio + 0.65, width_inches)
    margin_m = 0.1 * (x1 - x0) / map_width_inches  # 0.1 inch, for markers and labels at the boundary
    for panel, title in zip(panels, titles, strict=True):
        panel.set(xlim=(x0 - margin_m, x1 + margin_m), ylim=(y0 - margin_m, y1 + margin_m), aspect="equal")
        panel.set_title(title)
        panel.locator_params(steps=[1, 2, 5, 10])
    label_outer_axes(panels, column_count, "x (m)", "y (m)")
    return figure, panels


def extend_area(area: SearchArea, xy: FloatArray) -> SearchArea:
    """Return `area` with bounds that also contain the finite rows of `xy`, shape `(point_count, 2)`."""
    corners = np.vstack([np.reshape(area.bounds, (2, 2)), xy])
    x0, y0, x1, y1 = np.concatenate([np.nanmin(corners, axis=0), np.nanmax(corners, axis=0)]).tolist()
    return replace(area, bounds=(x0, y0, x1, y1))


def create_floor_panels(area: SearchArea, title: str = "") -> tuple[Figure, dict[int, Axes]]:
    """Create a map panel for each of the first MAX_FLOORS floors, keyed by floor number."""
    floors = area.floors[:MAX_FLOORS]
    titles = [f"{title}, floor {floor}".removeprefix(", ") for floor in floors] if len(floors) > 1 else [title]
    figure, panels = create_map_panels(area, titles)
    return figure, dict(zip(floors, panels, strict=True))


def draw_arrows(panel: Axes, start_xy: FloatArray, end_xy: FloatArray, colour: str) -> None:
    """Draw arrows in data coordinates, with heads of constant size. Both arrays have shape `(arrow_count, 2)`."""
    if len(start_xy):
        panel.quiver(
            *start_xy.T,
            *(end_xy - start_xy).T,
            angles="xy",
            scale_units="xy",
            scale=1,
            units="inches",
            width=0.009,
            headwidth=4.5,
            headlength=5.5,
            headaxislength=5,
            color=colour,
            zorder=3,
        )


def add_shared_legend(figure: Figure) -> None:
    """Add one legend below all panels, without duplicate labels."""
    handles_by_label: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        handles_by_label.update(zip(labels, handles, strict=True))
    if handles_by_label:
        column_count = min(len(handles_by_label), int(figure.get_figwidth()))
        figure.legend(
            handles_by_label.values(), handles_by_label.keys(), loc="outside lower center", ncols=column_count
        )


def plot_error_cdfs(errors_by_label: Mapping[str, FloatArray], label_order: Sequence[str] = ()) -> Figure:
    """Return a figure of `draw_error_cdfs`."""
    figure, (panel,) = create_subplots(1, 1, 2.9, 4.8)
    draw_error_cdfs(panel, errors_by_label, label_order)
    return figure


def draw_error_cdfs(panel: Axes, errors_by_label: Mapping[str, FloatArray], label_order: Sequence[str] = ()) -> None:
    """Draw the empirical CDF of each array of errors in metres.

    A curve's style depends on its label's index in `label_order`, so that it is the same in every report. Other labels
    take the styles that remain.
    """
    listed_indices = {label: label_order.index(label) for label in errors_by_label if label in label_order}
    free_indices = (index for index in count() if index not in listed_indices.values())
    for label, errors_m in errors_by_label.items():
        style_index = listed_indices[label] if label in listed_indices else next(free_indices)
        colour, line_style = _CURVE_STYLES[style_index % len(_CURVE_STYLES)]
        ranks = np.linspace(0, len(errors_m) - 1, min(len(errors_m), MAX_CDF_POINTS)).astype(int)
        x, y = np.r_[0, np.sort(errors_m)[ranks]], np.r_[0, ranks + 1] / len(errors_m)
        marker = "." if style_index >= len(_CURVE_STYLES) else ""
        panel.step(x, y, where="post", color=colour, linestyle=line_style, marker=marker, markevery=0.1, label=label)
    x_limit = max(min(1.03 * errors.max(), 1.5 * np.quantile(errors, 0.9)) for errors in errors_by_label.values())
    panel.set(xlim=(0, max(x_limit, 0.1)), ylim=(0, 1.01), xlabel="Position error (m)", ylabel="Fraction of fixes")
    panel.grid()
    if len(errors_by_label) > 1:
        panel.legend(loc="lower right", handlelength=3)


def truncate_label(label: str) -> str:
    """Shorten a label to MAX_LABEL_LENGTH characters by eliding its middle."""
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:7]}…{label[-8:]}"
