from pathlib import Path

import click
lazy import msgspec

from motefix.commands._inputs import input_options
from motefix.commands._options import FILE, FiniteRange, SolverName, calibration_option, site_option
from motefix.inputs.request import InputRequest
lazy from motefix.api.evaluating import evaluate_solvers
lazy from motefix.api.site import load_site
lazy from motefix.evaluation.formatting import format_summary
lazy from motefix.reports import prepare_report_directory, write_evaluation_report


@click.command()
@input_options
@site_option
@click.option("--truth", "truth_path", type=FILE, help="A table of id, x, y and, for tags that move, t.")
@calibration_option
@click.option("--solver", "solver_names", type=SolverName(), multiple=True, help="Only this solver. Repeatable.")
@click.option(
    "--tolerance",
    "tolerance_s",
    type=FiniteRange(0, 1e6),
    default=0.5,
    show_default=True,
    help="Score a moving tag's fix if a truth row is within this many seconds.",
)
@click.option("--folds", "fold_count", type=click.IntRange(2), help="Without --truth, the cross-validation folds.")
@click.option("--leave-one-out", is_flag=True, help="Without --truth, one fold for each point, however many.")
@click.option("--smooth", is_flag=True, help="Also score each solver's smoothed tracks.")
@click.option("--json", "print_json", is_flag=True, help="Print JSON instead of a table.")
@click.option("--latex", "print_latex", is_flag=True, help="Print the table as LaTeX, for booktabs.")
@click.option(
    "--report",
    "report_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a page and figures to this directory.",
)
@click.option("--tag", "example_id", help="The tag whose cost surfaces the report shows. By default a central one.")
def command(
    inputs: InputRequest,
    site_path: Path,
    truth_path: Path | None,
    calibration_path: Path | None,
    solver_names: tuple[str, ...],
    tolerance_s: float,
    fold_count: int | None,
    leave_one_out: bool,
    smooth: bool,
    print_json: bool,
    print_latex: bool,
    report_directory: Path | None,
    example_id: str | None,
) -> None:
    """Compare the solvers against ground truth, or by cross-validation."""
    if calibration_path and not truth_path:
        raise click.UsageError("--calibration needs --truth: a saved calibration was fitted to the held-out anchors")
    if fold_count and truth_path:
        raise click.UsageError("--folds is for cross-validation, which --truth replaces")
    if print_json and print_latex:
        raise click.UsageError("give either --json or --latex")
    if report_directory:
        prepare_report_directory(report_directory)

    site = load_site(site_path)
    evaluation = evaluate_solvers(
        inputs,
        site,
        truth=truth_path,
        solvers=solver_names or None,
        calibration=calibration_path,
        smooth=smooth,
        tolerance=tolerance_s,
        folds=fold_count,
        leave_one_out=leave_one_out,
        tag=example_id,
    )
    if print_json:
        click.echo(msgspec.json.encode(evaluation.summary))
    else:
        click.echo(evaluation.to_latex() if print_latex else format_summary(evaluation.summary))
    if report_directory:
        report_path = write_evaluation_report(report_directory, site.model, evaluation.run, evaluation.summary)
        click.echo(f"motefix: wrote {report_path}", err=True)
