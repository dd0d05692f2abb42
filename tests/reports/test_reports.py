import csv
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from motefix.cli import cli
from motefix.engine.fitting import fit_calibration
from motefix.offline.batch import aggregate_readings
from motefix.reports import write_calibration_report
from motefix.reports.calibration_report import generate_calibration_elements
from motefix.reports.document import Plot, Table, write_document
from motefix.site.loader import load_site
from motefix_calibration.anchor_status import AnchorFault, AnchorStatus
from motefix_calibration.link_statistics import LinkStatistics
from support.ideal_site import ANCHORS, build_readings, generate_links, write_csv, write_site

MARKUP_NAME = r"=<img src=x onerror=alert(1)>$\frac$"


def list_figures(page):
    """Return the names of a report's figures, asserting that each is embedded and saved as PNG and PDF."""
    html = page.read_text()
    names = re.findall(r"<code>(.*?)\.pdf</code>", html)
    assert html.count("<img") == html.count('<img src="data:image/png;base64,iVBOR') == len(names)
    assert not re.search(r"https?://|<script|<link", html)
    for name in names:
        assert (page.parent / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (page.parent / f"{name}.pdf").read_bytes()
    return [name.split("-", 1)[1] for name in names]


def test_evaluation_report(tmp_path):
    (tmp_path / "truth.csv").write_text(f"id,x,y\n{MARKUP_NAME},4,3\n")
    arguments = (
        write_csv(tmp_path / "r.csv", {0: generate_links({MARKUP_NAME: (4, 3)})}),
        "--site",
        write_site(tmp_path),
    )
    options = "--truth", tmp_path / "truth.csv", "--solver", "rle", "--report", tmp_path / "out"
    CliRunner().invoke(cli, list(map(str, ["evaluate", *arguments, *options])), catch_exceptions=False)
    page = tmp_path / "out" / "evaluation.html"
    assert list_figures(page) == ["error-cdf", "arrows-rle", "costs", "regressions-1"]
    assert "&lt;img src=x" in page.read_text()
    (fix,) = csv.DictReader((page.parent / "evaluation-fixes.csv").read_text().splitlines())
    assert (fix["id"], float(fix["x"]), fix["t"]) == ("'" + MARKUP_NAME, pytest.approx(4, abs=0.2), "")


def calibrate_site(site, anchors=ANCHORS):
    aggregated = aggregate_readings(site.engine_config, [build_readings(0, generate_links({}, anchors))])
    return fit_calibration(site.engine_config, aggregated.reference_links)


@pytest.mark.parametrize(("solver", "unused_count"), [("radiomap", 0), ("lirecoful", 3)])
def test_unused_anchors_are_those_that_the_solver_does_not_use(tmp_path, solver, unused_count):
    site = load_site(write_site(tmp_path, "[locate]\nbest_anchors = 5"), solver)
    elements = list(generate_calibration_elements(site, calibrate_site(site)))
    *unused_tables, used_table = [element for element in elements if isinstance(element, Table)]
    assert len(used_table.rows[1:]) == len(ANCHORS) - unused_count
    assert sum(len(table.rows[1:]) for table in unused_tables) == unused_count


def test_calibration_report_of_a_moved_anchor(tmp_path):
    anchors = {**ANCHORS, MARKUP_NAME: (3, 3), r"$\frac$": (8, 7)}
    site = load_site(write_site(tmp_path, anchors=anchors))
    calibration = calibrate_site(site, anchors)
    moved = AnchorStatus("rejected", fault=AnchorFault("moved", "<b>4 m away"), estimated_xy=(5.0, 5.0))
    calibration = replace(
        calibration,
        anchor_statuses=(AnchorStatus("good"),) * 9 + (moved,),
        accuracy=replace(calibration.accuracy, expected_errors_m=np.arange(10.0)),
    )
    page = write_calibration_report(tmp_path / "out", site, calibration)
    assert list_figures(page) == ["anchors", "error-cdf", "regressions-1"]
    assert re.search(r"<tbody>\n<tr>.*moved.*&lt;b&gt;4 m away", page.read_text())


def test_anchor_map_includes_an_estimated_position_outside_the_bounds(tmp_path):
    site = load_site(write_site(tmp_path))
    moved = AnchorStatus("rejected", fault=AnchorFault("moved", ""), estimated_xy=(40.0, -9.0))
    calibration = replace(calibrate_site(site), anchor_statuses=(AnchorStatus("good"),) * 7 + (moved,))
    plot = next(element for element in generate_calibration_elements(site, calibration) if isinstance(element, Plot))
    (panel,) = plot.figure.axes
    assert panel.get_xlim()[1] > 40
    assert panel.get_ylim()[0] < -9


def test_estimated_position_is_drawn_on_its_own_floor(tmp_path):
    (tmp_path / "survey.csv").write_text("id,x,y,floor\n900,1,1,1\n")
    site = load_site(write_site(tmp_path, site_toml='survey = "survey.csv"'))
    moved = AnchorStatus("rejected", fault=AnchorFault("moved", ""), estimated_xy=(3.0, 4.0), estimated_floor=1)
    calibration = replace(calibrate_site(site), anchor_statuses=(AnchorStatus("good"),) * 7 + (moved,))
    plot = next(element for element in generate_calibration_elements(site, calibration) if isinstance(element, Plot))
    estimates = [
        [line.get_xydata().tolist() for line in panel.lines if line.get_label() == "estimated position"]
        for panel in plot.figure.axes
    ]
    assert estimates == [[], [[[3.0, 4.0]]]]


def test_error_curve_has_the_mean_of_the_headline(tmp_path):
    site = load_site(write_site(tmp_path))
    calibration = calibrate_site(site)
    plots = (element for element in generate_calibration_elements(site, calibration) if isinstance(element, Plot))
    (curve,) = next(plot for plot in plots if plot.name == "error-cdf").figure.axes[0].lines
    assert curve.get_xdata()[1:].mean() == pytest.approx(calibration.accuracy.expected_error_m)


def test_figures_of_the_previous_report_are_removed_and_other_files_kept(tmp_path):
    def write_plots(*names):
        write_document(tmp_path, "evaluation", "lab", (Plot(name, Figure((1, 1)), "") for name in names))

    (tmp_path / "evaluation-mine.png").touch()
    write_plots("arrows-rle", "costs")
    write_plots("costs")
    names = {path.name.removeprefix("evaluation") for path in tmp_path.iterdir()}
    assert names == {".html", "-costs.png", "-costs.pdf", "-mine.png"}


@pytest.mark.filterwarnings("error:Glyph")
def test_no_name_is_drawn_with_a_missing_glyph(tmp_path):
    """Whether or not a CJK font is installed. No font has U+0378, which is unassigned."""
    figure = Figure((1, 1))
    label = figure.text(0, 0, "Zoë 会議室 \u0378")
    html = write_document(tmp_path, "calibration", "lab", [Plot("anchors", figure, "")]).read_text()
    assert label.get_text().startswith("Zoë ")
    assert "会議室" in label.get_text() or "[1] 会議室" in html
    assert re.search(r"\[\d\] \u0378\.", html)


def test_calibration_report_with_no_links(tmp_path):
    site = load_site(write_site(tmp_path, anchors={1: (0, 0), 2: (0, 300)}))
    assert list_figures(
        write_calibration_report(tmp_path, site, fit_calibration(site.engine_config, LinkStatistics.empty()))
    ) == ["anchors"]


def test_missing_plot_extra_fails_before_any_output(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = CliRunner().invoke(cli, ["evaluate", __file__, "--site", "none.toml", "--report", str(tmp_path / "out")])
    assert str(result.exception) == "--report needs matplotlib: in a clone of motefix, run pip install -e '.[plot]'"
    assert not (tmp_path / "out").exists()
