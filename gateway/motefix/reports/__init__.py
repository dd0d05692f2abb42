"""Self-contained HTML reports with publication-quality figures. Importing this package needs no `plot` extra."""

from importlib.util import find_spec
from pathlib import Path

from motefix.errors import MotefixError
lazy from motefix.evaluation.run import EvaluationRun
lazy from motefix.evaluation.summary import Summary
lazy from motefix.reports.calibration_report import generate_calibration_elements
lazy from motefix.reports.document import write_document
lazy from motefix.reports.evaluation_report import generate_evaluation_elements, write_evaluation_data
lazy from motefix.site.model import Site
lazy from motefix_calibration.calibration import Calibration


def prepare_report_directory(output_directory: Path) -> None:
    """Check for the plotting libraries and create `output_directory`, so that a command can fail before its work."""
    if missing := [name for name in ("matplotlib", "jinja2") if not find_spec(name)]:
        names = " and ".join(missing)
        raise MotefixError(f"--report needs {names}: in a clone of motefix, run pip install -e '.[plot]'")
    output_directory.mkdir(parents=True, exist_ok=True)


def write_calibration_report(output_directory: Path, site: Site, calibration: Calibration) -> Path:
    """Write calibration.html and its figures, and return the path of the HTML file."""
    prepare_report_directory(output_directory)
    elements = generate_calibration_elements(site, calibration)
    return write_document(output_directory, "calibration", site.config.site.name, elements)


def write_evaluation_report(output_directory: Path, site: Site, run: EvaluationRun, summary: Summary) -> Path:
    """Write evaluation.html, its figures and their data, and return the path of the HTML file."""
    prepare_report_directory(output_directory)
    write_evaluation_data(output_directory, run, summary)
    elements = generate_evaluation_elements(site, run, summary)
    return write_document(output_directory, "evaluation", site.config.site.name, elements)
