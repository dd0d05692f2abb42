"""Scatter plots of each anchor's links with its range regression."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.special import stdtrit

from motefix.reports.document import Plot
from motefix.reports.plotting import BLUE, RED, add_shared_legend, create_subplots, label_outer_axes, truncate_label
from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.range_regression import RangeRegressions, extract_regression_samples

PANELS_PER_FIGURE = 12
_TITLE_SUFFIXES = frozendict(pooled="pooled regression", prior="prior regression", rejected="rejected")

type RegressionSamples = tuple[FloatArray, FloatArray]
"""From `extract_regression_samples`: RSSI in dBm and log10 distance, each of shape `(anchor_count, point_count)`."""


def generate_regression_plots(calibration: Calibration, max_anchors: int) -> Iterator[Plot]:
    """Yield figures with one panel for each of at most `max_anchors` anchors that have links."""
    samples = extract_regression_samples(calibration.reference_points, calibration.training_links)
    rssi_dbm, _ = samples
    linked_anchors = np.flatnonzero(np.isfinite(rssi_dbm).any(axis=1))
    shown_anchors = _sample_anchors(calibration, linked_anchors, max_anchors)
    caption = "Each anchor's links, its range regression, and the 95% prediction interval of the distance."
    if len(shown_anchors) < len(linked_anchors):
        caption += (
            f" Of {len(linked_anchors)} anchors, {len(shown_anchors)} are shown: "
            "rejected ones, then an even sample from the best fit to the worst."
        )
    for number, anchors in enumerate(batched(shown_anchors.tolist(), PANELS_PER_FIGURE, strict=False), 1):
        yield Plot(f"regressions-{number}", _plot_regressions(calibration, anchors, samples), caption)


def _sample_anchors(calibration: Calibration, anchors: IntArray, max_count: int) -> IntArray:
    """Choose at most `max_count` of `anchors`: up to half rejected ones, and the rest evenly spaced by R² rank."""
    if len(anchors) <= max_count:
        return anchors
    ranked = anchors[np.argsort(-np.nan_to_num(calibration.range_regressions.r_squared[anchors]), kind="stable")]
    rejected = ranked[~calibration.select_anchors("range_regression")[ranked]][: max_count // 2]
    others = ranked[~np.isin(ranked, rejected)]
    return np.concatenate([rejected, others[np.linspace(0, len(others) - 1, max_count - len(rejected)).astype(int)]])


def _plot_regressions(calibration: Calibration, anchors: tuple[int, ...], samples: RegressionSamples) -> Figure:
    """Return a figure with `draw_regression` for each of `anchors`."""
    is_whole_site = len(anchors) == calibration.reference_points.anchor_count
    column_count = 3 if is_whole_site and len(anchors) in (3, 5, 6, 9) else 4
    figure, panels = create_subplots(len(anchors), column_count, 1.65)
    for panel, anchor in zip(panels, anchors, strict=True):
        draw_regression(panel, calibration, anchor, samples)
    label_outer_axes(panels, column_count, "RSSI (dBm)", "Distance (m)")
    add_shared_legend(figure)
    return figure


def draw_regression(panel: Axes, calibration: Calibration, anchor: int, samples: RegressionSamples) -> None:
    """Draw distance against RSSI for the anchor at index `anchor`, on axis limits that all anchors share."""
    rssi_dbm, log_distance = samples
    points, has_link = calibration.reference_points, np.isfinite(rssi_dbm)
    has_regression = calibration.select_anchors("range_regression")[anchor]
    is_faulty = np.pad(~calibration.select_anchors("propagation"), (0, points.point_count - points.anchor_count))
    rssi_limits = np.array([rssi_dbm[has_link].min() - 2, rssi_dbm[has_link].max() + 2])
    distance_limits = 10 ** (log_distance[has_link].min() - 0.2), 10 ** (log_distance[has_link].max() + 0.2)
    x, y = rssi_dbm[anchor], 10 ** log_distance[anchor]
    panel.plot(x[~is_faulty], y[~is_faulty], ".", color="0.15", markersize=2.5, label="Link", zorder=3)
    if has_link[anchor, is_faulty].any():
        panel.plot(x[is_faulty], y[is_faulty], "x", color=RED, markersize=3, mew=0.7, label="Link to a faulty anchor")
    if has_regression:
        _draw_regression_line(panel, calibration.range_regressions, anchor, rssi_limits)
    panel.set_title(_format_title(calibration, anchor), color="black" if has_regression else RED)
    panel.set(yscale="log", xlim=rssi_limits, ylim=distance_limits)
    panel.yaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
    panel.minorticks_off()


def _draw_regression_line(panel: Axes, regressions: RangeRegressions, anchor: int, rssi_dbm: FloatArray) -> None:
    """Draw an anchor's regression over `rssi_dbm`, with its 95% Student-t prediction interval."""
    log_distance = regressions.intercept[anchor] + regressions.slope[anchor] * rssi_dbm
    half_width = stdtrit(regressions.degrees_of_freedom[anchor], 0.975) * regressions.standard_error[anchor]
    lower, upper = 10 ** (log_distance - half_width), 10 ** (log_distance + half_width)
    panel.plot(rssi_dbm, 10**log_distance, color=BLUE, label="Regression line")
    panel.fill_between(rssi_dbm, lower, upper, color=BLUE, alpha=0.15, linewidth=0, label="95% interval")


def _format_title(calibration: Calibration, anchor: int) -> str:
    """Return an anchor's id followed by its fault, its R², or the source of its regression."""
    status = calibration.anchor_statuses[anchor]
    if not status.trusted:
        suffix: str = status.verdict
    elif status.regression_verdict == "good":
        suffix = f"R² {calibration.range_regressions.r_squared[anchor]:.2f}"
    else:
        suffix = _TITLE_SUFFIXES[status.regression_verdict]
    return f"{truncate_label(calibration.reference_points.ids[anchor])}, {suffix}"
