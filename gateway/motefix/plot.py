"""The reports' figures, posteriors, radio maps and tracks on matplotlib axes. Needs the `plot` extra.

Each function draws on `ax`, or else on the axes of a new pyplot figure, and returns those axes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
lazy import matplotlib
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from motefix.api.arguments import Columns, NodeId, convert_to_array, list_columns, resolve_floor
from motefix.api.calibrating import SiteCalibration
from motefix.api.evaluating import Evaluation
from motefix.api.site import Site
from motefix.errors import ArgumentError, MotefixError
from motefix.solvers import SOLVERS
from motefix.solvers.base import Surface
from motefix_calibration.range_regression import extract_regression_samples
lazy from motefix.reports import calibration_report, evaluation_report, plotting, regression_plots

__all__ = [
    "plot_anchors",
    "plot_cost_surface",
    "plot_error_cdf",
    "plot_error_vectors",
    "plot_regression",
    "plot_site",
    "plot_surface",
    "plot_tracks",
]

MAX_LEGEND_TAGS = 10


def plot_site(site: Site, floor: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the anchors and the zones of `floor`, by default the lowest."""
    floor, anchors = resolve_floor(site.model.area, floor), site.anchors
    with _open_map_axes(ax) as axes:
        for zone in site.model.engine_config.zones:
            if zone.floor in (None, floor):
                axes.fill(*zip(*zone.polygon, strict=True), fill=False, edgecolor="0.6", linewidth=0.8)
        x, y = (anchors[name][anchors["floor"] == floor] for name in ("x", "y"))
        axes.plot(x, y, "^", color=plotting.ORANGE, mec="black", mew=0.4, zorder=4)
        return axes


def plot_tracks(fixes: Columns, floor: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot a line through each tag's fixes, from the columns `id`, `x` and `y`: on `floor`, or by default on any."""
    columns, names = list_columns(fixes, "fixes"), ["id", "x", "y", *([] if floor is None else ["floor"])]
    if missing := [name for name in names if name not in columns]:
        raise ArgumentError(f"fixes: no column {', '.join(missing)}")
    ids, x, y = (convert_to_array(columns[name]) for name in names[:3])
    if floor is not None:
        x = np.where(convert_to_array(columns["floor"]) == floor, x, np.nan)  # NaN interrupts the line
    tag_ids, tag_indices = np.unique(ids.astype(str), return_inverse=True)
    with _open_map_axes(ax) as axes:
        for index, tag_id in enumerate(tag_ids):
            axes.plot(x[tag_indices == index], y[tag_indices == index], ".-", markersize=3, linewidth=1, label=tag_id)
        if 0 < len(tag_ids) <= MAX_LEGEND_TAGS:
            axes.legend()
        return axes


def plot_surface(surface: Surface, label: str = "", *, ax: Axes | None = None) -> Axes:
    """Plot a posterior or a radio map, with a colour bar that has this `label`."""
    with _open_map_axes(ax) as axes:
        mesh = axes.pcolormesh(surface.x, surface.y, surface.values, shading="nearest", rasterized=True)
        axes.figure.colorbar(mesh, axes.inset_axes((1.03, 0, 0.04, 1)), label=label)
        return axes


def plot_anchors(calibration: SiteCalibration, floor: int | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the anchors of `floor` by verdict, with the estimated positions of moved ones."""
    floor = resolve_floor(calibration.area, floor)
    with _open_map_axes(ax) as axes:
        calibration_report.draw_anchor_map(axes, calibration.state.calibration, floor)
        axes.legend()
        return axes


def plot_regression(calibration: SiteCalibration, anchor: NodeId, *, ax: Axes | None = None) -> Axes:
    """Plot distance against RSSI for an anchor's links, with its regression and 95% prediction interval."""
    models, anchor_index = calibration.state.calibration, calibration.find_anchor(anchor)
    samples = extract_regression_samples(models.reference_points, models.training_links)
    if np.isnan(samples[0][anchor_index]).all():
        raise ArgumentError(f"anchor {anchor!r} has no link to another anchor or to a survey point")
    with _open_axes(ax) as axes:
        regression_plots.draw_regression(axes, models, anchor_index, samples)
        axes.set(xlabel="RSSI (dBm)", ylabel="Distance (m)")
        return axes


def plot_error_cdf(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Plot the empirical distribution function of each solver's errors."""
    errors = {name: values[np.isfinite(values)] for name, values in evaluation.errors.items()}
    errors = {name: values for name, values in errors.items() if len(values)}
    if not errors:
        raise ArgumentError("evaluation: no solver gave a fix")
    with _open_axes(ax) as axes:
        plotting.draw_error_cdfs(axes, errors, list(SOLVERS))
        return axes


def plot_error_vectors(
    evaluation: Evaluation, solver: str, floor: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot an arrow from each true position on `floor` to the fix of `solver`."""
    if solver not in evaluation.run.results:
        raise ArgumentError(f"solver must be one of {', '.join(evaluation.run.results)}, not {solver!r}")
    floor = resolve_floor(evaluation.site.model.area, floor)
    with _open_map_axes(ax) as axes:
        evaluation_report.draw_error_vectors(axes, evaluation.site.model, evaluation.run, solver, floor)
        return axes


def plot_cost_surface(evaluation: Evaluation, solver: str = "lirecoful", *, ax: Axes | None = None) -> Axes:
    """Plot the cost function of `lirecoful`, `rle`, `rbrle` or `mmse` for the evaluation's `tag`."""
    with _open_map_axes(ax) as axes:
        labels = {label.lower(): label for label in evaluation_report.COST_SURFACE_SOLVERS}
        if solver not in labels:
            raise ArgumentError(f"solver must be one of {', '.join(labels)}, not {solver!r}")
        evaluation_report.draw_cost_surface(axes, evaluation.run, labels[solver])
        return axes


@contextmanager
def _open_axes(ax: Axes | None) -> Iterator[Axes]:
    """Yield `ax` or new axes, on which a `$` in an id is literal text."""
    if not find_spec("matplotlib"):
        raise MotefixError("motefix.plot needs matplotlib: in a clone of motefix, run pip install -e '.[plot]'")
    with matplotlib.rc_context({"text.parse_math": False}):
        yield ax or pyplot.subplots(layout="constrained")[1]


@contextmanager
def _open_map_axes(ax: Axes | None) -> Iterator[Axes]:
    with _open_axes(ax) as axes:
        axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")
        yield axes
