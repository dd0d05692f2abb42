"""The evaluation report: the solvers' scores, error distributions, cost surfaces and significance tests."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from motefix.evaluation.formatting import build_score_table, format_latex_table, format_p_value, format_remarks
from motefix.evaluation.run import EvaluationRun
from motefix.evaluation.summary import Summary
from motefix.reports import plotting
from motefix.reports.document import Element, Heading, Plot, Table
from motefix.reports.regression_plots import PANELS_PER_FIGURE, generate_regression_plots
from motefix.site.model import Site
from motefix.solvers import SOLVERS
from motefix.solvers.base import Surface
from motefix.solvers.ranging import LirecofulSolver, MmseSolver, RbrleSolver, RleSolver
from motefix.tables.cells import escape_formula

MAX_ARROWS = 400
COST_SURFACE_SOLVERS = frozendict(MMSE=MmseSolver, RLE=RleSolver, RBRLE=RbrleSolver, LiReCoFuL=LirecofulSolver)
CONTOUR_BAND_COUNT = 16


def generate_evaluation_elements(site: Site, run: EvaluationRun, summary: Summary) -> Iterator[Element]:
    """Yield the report's elements in order."""
    yield summary.method
    yield Table(build_score_table(summary))
    yield "Errors are horizontal. “Inside” is the fraction of fixes whose radius95 contains the true position."
    yield from format_remarks(summary)
    if solver_names := [score.solver for score in summary.solvers if score.fixes]:
        yield from _generate_error_plots(site, run, solver_names)
    if np.isfinite(run.example.rssi_dbm).any():
        target = run.example.target_index
        time_phrase = f" at t = {run.t[target]:.1f} s" if run.kind == "moving" else ""
        yield Heading("Cost surfaces")
        caption = f"The four cost functions for radio {run.ids[target]}{time_phrase}. Each colour covers an equal area."
        yield Plot("costs", _plot_cost_surfaces(run), caption)
    calibration = run.calibration
    if calibration.range_regressions.link_count.any():
        yield Heading("Regressions")
        yield from generate_regression_plots(calibration, PANELS_PER_FIGURE)
    if summary.wilcoxon:
        yield Heading("Pairwise comparisons")
        yield "Two-sided Wilcoxon signed-rank tests, with Holm's adjustment for the number of pairs."
        rows = [
            (test.better, test.worse, format_p_value(test.p), format_p_value(test.p_holm)) for test in summary.wilcoxon
        ]
        yield Table([("better by ranks", "worse", "p", "adjusted p"), *rows], text_columns=(0, 1))


def write_evaluation_data(output_directory: Path, run: EvaluationRun, summary: Summary) -> None:
    """Write the summary to evaluation.json and evaluation.tex, and every fix to evaluation-fixes.csv."""
    (output_directory / "evaluation.json").write_bytes(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    (output_directory / "evaluation.tex").write_text(format_latex_table(summary) + "\n", "utf-8")
    columns = run.tabulate_fixes()
    solver_names, ids, *number_columns = columns.values()
    numbers = np.column_stack(number_columns).round(3)
    cells = np.ma.masked_array(numbers, np.isnan(numbers)).tolist()  # NaN becomes None, an empty cell
    with (output_directory / "evaluation-fixes.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for solver_name, target_id, row in zip(solver_names, ids, cells, strict=True):
            writer.writerow([escape_formula(solver_name), escape_formula(target_id), *row])


def _generate_error_plots(site: Site, run: EvaluationRun, solver_names: list[str]) -> Iterator[Element]:
    """Yield the error CDFs, then each solver's map of error vectors, all but the first collapsed."""
    errors_by_solver = {}
    for solver_name in solver_names:
        errors_m = run.compute_errors(solver_name)
        errors_by_solver[solver_name] = errors_m[np.isfinite(errors_m)]
    cdf_figure = plotting.plot_error_cdfs(errors_by_solver, [*SOLVERS, *solver_names])
    yield Plot("error-cdf", cdf_figure, "Cumulative distribution of the error.")
    yield Heading("Error vectors")
    stride = math.ceil(len(run.ids) / MAX_ARROWS)
    sampling_phrase = f", one in {stride}" if stride > 1 else ""
    for solver_name in solver_names:
        yield Plot(
            f"arrows-{solver_name}",
            _plot_error_vectors(site, run, solver_name, stride),
            f"Arrows from true positions to the fixes of {solver_name}{sampling_phrase}.",
            collapsed_label="" if solver_name == solver_names[0] else f"The same for {solver_name}",
        )


def _plot_error_vectors(site: Site, run: EvaluationRun, solver_name: str, stride: int) -> Figure:
    """Return a figure with `draw_error_vectors` for each floor."""
    xy = np.vstack([run.true_positions[::stride, :2], run.results[solver_name].fixes[::stride, :2]])
    figure, panels = plotting.create_floor_panels(plotting.extend_area(site.area, xy), solver_name)
    for floor, panel in panels.items():
        draw_error_vectors(panel, site, run, solver_name, floor, stride)
    plotting.add_shared_legend(figure)
    return figure


def draw_error_vectors(
    panel: Axes, site: Site, run: EvaluationRun, solver_name: str, floor: int, stride: int = 1
) -> None:
    """Draw the anchors of `floor`, and an arrow from the true position to the fix for every `stride`-th target."""
    points, truth, fixes = site.reference_points, run.true_positions[::stride], run.results[solver_name].fixes[::stride]
    estimated_floor = np.nan_to_num(fixes[:, 2], nan=site.area.floors[0])
    is_on_floor = np.where(np.isin(truth[:, 2], site.area.floors), truth[:, 2], estimated_floor) == floor
    has_fix = np.isfinite(fixes[:, 0])
    located, unlocated = is_on_floor & has_fix, is_on_floor & ~has_fix
    if run.kind != "left_out":
        x, y, _ = points.anchor_xyz[points.floor[: points.anchor_count] == floor].T
        panel.plot(x, y, "^", color=plotting.ORANGE, markersize=5, mec="black", mew=0.4, zorder=4, label="Anchor")
    marker_size = 2 if len(truth) > 100 else 3.5
    panel.plot(*truth[located, :2].T, "o", color="black", markersize=marker_size, mew=0, label="True position")
    if unlocated.any():
        panel.plot(*truth[unlocated, :2].T, "x", color=plotting.RED, label="No fix")
    plotting.draw_arrows(panel, truth[located, :2], fixes[located, :2], plotting.BLUE)


def _plot_cost_surfaces(run: EvaluationRun) -> Figure:
    """Return a figure with `draw_cost_surface` for each ranging solver."""
    area = run.example.solver_config.area
    figure, panels = plotting.create_map_panels(area, list(COST_SURFACE_SOLVERS), colorbar_inches=0.75)
    for panel, name in zip(panels, COST_SURFACE_SOLVERS, strict=True):
        draw_cost_surface(panel, run, name)
    plotting.add_shared_legend(figure)
    return figure


def draw_cost_surface(panel: Axes, run: EvaluationRun, name: str) -> None:
    """Draw the cost function of COST_SURFACE_SOLVERS[name] for the example target, with its minimum and the truth."""
    example, config = run.example, run.example.solver_config
    is_ranging = np.isfinite(example.rssi_dbm) & config.calibration.select_anchors("range_regression")
    anchor_xy = config.calibration.reference_points.anchor_xyz[is_ranging, :2]
    true_x, true_y, _ = run.true_positions[example.target_index]
    surface = COST_SURFACE_SOLVERS[name](config).compute_cost_surface(example.rssi_dbm, example.height)
    _draw_quantile_contours(panel, surface, f"{name} cost")
    row, column = np.unravel_index(surface.values.argmin(), surface.values.shape)
    x, y = surface.x[column], surface.y[row]
    panel.plot(*anchor_xy.T, "^", color="white", markersize=3.5, label="Anchor in range", mec="black", mew=0.5)
    panel.plot(true_x, true_y, "*", color=plotting.RED, markersize=9, label="True position", mec="black", mew=0.5)
    panel.plot(x, y, "x", color="black", markersize=5, label="Minimum cost")
    floor_phrase = f" on floor {surface.floor}" if len(config.area.floors) > 1 else ""
    panel.set_title(f"{name}: error {np.hypot(x - true_x, y - true_y):.1f} m{floor_phrase}")


def _draw_quantile_contours(panel: Axes, surface: Surface, label: str) -> None:
    """Draw filled contours at the quantiles of `surface`, with a colour bar. A degenerate surface is skipped."""
    levels = np.unique(np.quantile(surface.values, np.linspace(0, 1, CONTOUR_BAND_COUNT + 1)))
    if len(levels) < 2 or min(surface.values.shape) < 2:
        return
    colours = colormaps["viridis_r"](np.linspace(0, 1, len(levels) - 1))
    contours = panel.contourf(surface.x, surface.y, surface.values, levels, colors=colours)
    panel.figure.colorbar(
        contours,
        panel.inset_axes((1.03, 0, 0.04, 1)),
        label=label,
        ticks=levels[::4],
        format=lambda cost, _: f"{float(f'{cost:.3g}'):g}",
    )
