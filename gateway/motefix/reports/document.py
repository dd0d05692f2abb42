"""Rendering headings, paragraphs, tables and figures to one HTML file, with each figure also saved as PNG and PDF."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from motefix.reports.fonts import resolve_missing_glyphs

MATPLOTLIB_STYLE = {
    "text.parse_math": False,  # `$` in a user's id is literal text
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "savefig.bbox": "tight",  # the titles of equal-aspect axes can extend beyond the figure
    "savefig.dpi": 220,
    "savefig.pad_inches": 0.03,
}


@dataclass(frozen=True)
class Heading:
    """A section heading."""

    text: str


@dataclass(frozen=True)
class Table:
    """A table whose first row is the header."""

    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)
    """Indices of the left-aligned columns. The others are numeric."""


@dataclass(frozen=True)
class Plot:
    """A figure with its caption. `name` is part of its file names."""

    name: str
    figure: Figure
    caption: str
    collapsed_label: str = ""
    """If given, the figure is collapsed behind this label."""


type Element = str | Heading | Table | Plot
"""A string is a paragraph."""


def write_document(output_directory: Path, report_name: str, site_name: str, elements: Iterable[Element]) -> Path:
    """Write `<report_name>.html` and its figures, remove those of the previous report, and return its path.

    `elements` must be a generator, so that its figures are created one at a time and under MATPLOTLIB_STYLE.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    with matplotlib.style.context(["default", MATPLOTLIB_STYLE]):
        html = environment.get_template("document.html").render(
            report_name=report_name,
            site_name=site_name,
            elements=((type(element).__name__, element) for element in elements),
            save_plot=lambda plot: _save_plot(plot, output_directory, report_name),
            version=version("motefix"),
        )
    path = output_directory / f"{report_name}.html"
    previous_html = path.read_text("utf-8", "replace") if path.exists() else ""
    path.write_text(html, "utf-8")
    for stem in _list_figure_stems(previous_html, report_name) - _list_figure_stems(html, report_name):
        for suffix in (".png", ".pdf"):
            (output_directory / f"{stem}{suffix}").unlink(missing_ok=True)
    return path


def _list_figure_stems(html: str, report_name: str) -> set[str]:
    """Return the file names, without suffix, that a report's captions give. No other file is ever removed."""
    return set(re.findall(rf"<code>({report_name}-[\w.-]+)\.pdf</code>", html))


def _save_plot(plot: Plot, output_directory: Path, report_name: str) -> tuple[str, dict[str, str]]:
    """Save a figure as PNG and PDF. Return the PNG in base64, and the placeholders of text that no font can draw."""
    placeholders = resolve_missing_glyphs(plot.figure)
    png_path = output_directory / f"{report_name}-{plot.name}.png"
    plot.figure.savefig(png_path)
    plot.figure.set_layout_engine("none")  # reuse the layout computed for the PNG
    plot.figure.savefig(png_path.with_suffix(".pdf"), metadata={"CreationDate": None})
    return base64.b64encode(png_path.read_bytes()).decode(), placeholders
