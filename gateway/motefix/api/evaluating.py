"""Comparison of solvers against ground truth, or by cross-validation."""

from collections.abc import Iterable

import numpy as np

from motefix.api.arguments import Columns, NodeId, PathLike, resolve_table, resolve_tag_key, translate_file_errors
from motefix.api.calibrating import SiteCalibration, resolve_calibration
from motefix.api.readings import ReadingSource, open_events
from motefix.api.runtime import limit_blas_threads
from motefix.api.site import Site, resolve_site
from motefix.api.tables import Table, build_message_table
from motefix.errors import ArgumentError
from motefix.evaluation.cross_validation import cross_validate_solvers
from motefix.evaluation.formatting import format_latex_table, format_summary
from motefix.evaluation.ground_truth import read_ground_truth
from motefix.evaluation.moving import evaluate_moving_tags
from motefix.evaluation.run import EvaluationRun
from motefix.evaluation.significance import FriedmanTest, WilcoxonTest
from motefix.evaluation.stationary import evaluate_stationary_tags
from motefix.evaluation.summary import SolverScore, summarize_run
from motefix.limits import MAX_ANCHORS, MAX_SURVEY_POINTS
from motefix.solvers import SolverChoice, get_solver_name, list_solver_names, load_solver_class
from motefix_calibration.arrays import FloatArray


class Evaluation(Table):
    """One row for each solver, in ascending order of mean error, with the columns of `motefix evaluate --json`."""

    def __init__(self, site: Site, run: EvaluationRun) -> None:
        summary = summarize_run(run, len(site.model.area.floors))
        super().__init__(build_message_table(SolverScore, summary.solvers))
        self.site = site
        self.run = run
        """The internal representation, which may change between releases."""
        self.summary = summary
        """What `motefix evaluate --json` prints."""

    @property
    def errors(self) -> dict[str, FloatArray]:
        """By solver, the horizontal error in metres of each target; NaN where the solver gave no fix."""
        return {score.solver: self.run.compute_errors(score.solver) for score in self.summary.solvers}

    @property
    def fixes(self) -> Table:
        """One row for each solver and target, with the fix, the true position and the error."""
        return Table(self.run.tabulate_fixes())

    @property
    def friedman(self) -> FriedmanTest | None:
        """The test of whether the solvers differ; None with fewer than three solvers or six radios."""
        return self.summary.friedman

    @property
    def wilcoxon(self) -> Table:
        """The signed-rank test of each pair of solvers."""
        return build_message_table(WilcoxonTest, self.summary.wilcoxon)

    def to_latex(self) -> str:
        """Return the scores as a `tabular` environment for the booktabs package."""
        return format_latex_table(self.summary)

    def __repr__(self) -> str:
        return format_summary(self.summary)


@limit_blas_threads()
def evaluate_solvers(
    readings: ReadingSource,
    site: Site | PathLike,
    *,
    truth: PathLike | Columns | None = None,
    solvers: SolverChoice | Iterable[SolverChoice] | None = None,
    calibration: SiteCalibration | PathLike | None = None,
    smooth: bool = False,
    tolerance: float = 0.5,
    folds: int | None = None,
    leave_one_out: bool = False,
    tag: NodeId | None = None,
) -> Evaluation:
    """Run each solver on the same readings and compare their errors, as `motefix evaluate` does.

    Args:
        readings: paths, the result of `read_readings`, or columns.
        site: a site, or the path of a site file.
        truth: the columns `id`, `x`, `y` and, for moving tags, `t`. Without it, the anchors and survey points are
            cross-validated.
        solvers: names and subclasses of `motefix.Solver`. By default all that are installed.
        calibration: a fixed calibration. Needs `truth`.
        smooth: also score each solver's smoothed tracks, as `<name>-smoothed`. Needs `truth` with `t`.
        tolerance: a moving tag's fix is scored if a row of `truth` is within this many seconds.
        folds: the number of cross-validation folds.
        leave_one_out: cross-validate with a fold for each point, whatever their number.
        tag: the tag whose cost surfaces are plotted, by id or by name. By default a central one.
    """
    _check_method_arguments(truth is not None, calibration is not None, smooth, folds, leave_one_out)
    if not 0 <= tolerance < np.inf:
        raise ArgumentError(f"tolerance must be a number of seconds, not {tolerance!r}")
    site_model, choices = resolve_site(site), _resolve_solvers(solvers)
    config = site_model.engine_config
    example_id = None if tag is None else resolve_tag_key(config, tag)
    if truth is None:
        fold_count = MAX_ANCHORS + MAX_SURVEY_POINTS if leave_one_out else folds
        events = open_events(readings, site_model).events
        run = cross_validate_solvers(config, events, choices, fold_count=fold_count, example_id=example_id)
        return Evaluation(Site.from_model(site_model), run)

    with translate_file_errors():
        ground_truth = read_ground_truth(resolve_table(truth, "truth"), config.id_resolver.resolve, config.origin)
    fixed = resolve_calibration(calibration, site_model)
    events = open_events(readings, site_model, in_time_order=ground_truth.is_moving).events
    if ground_truth.is_moving:
        run = evaluate_moving_tags(
            config,
            events,
            ground_truth,
            choices,
            tolerance_s=tolerance,
            fixed_calibration=fixed,
            example_id=example_id,
            smooth=smooth,
        )
    elif smooth:
        raise ArgumentError(f"{ground_truth.source_name}: smoothing is for moving tags, but there is no column t")
    else:
        run = evaluate_stationary_tags(
            config, events, ground_truth, choices, fixed_calibration=fixed, example_id=example_id
        )
    return Evaluation(Site.from_model(site_model), run)


def _check_method_arguments(
    has_truth: bool, has_calibration: bool, smooth: bool, folds: int | None, leave_one_out: bool
) -> None:
    """Raise an error for a combination of arguments that names no single method of evaluation."""
    if has_calibration and not has_truth:
        raise ArgumentError("calibration needs truth: a saved calibration was fitted to the held-out anchors")
    if smooth and not has_truth:
        raise ArgumentError("smooth needs truth, with a column t")
    if has_truth and (folds is not None or leave_one_out):
        raise ArgumentError("folds and leave-one-out are for cross-validation, which truth replaces")
    if folds is not None and leave_one_out:
        raise ArgumentError("give either folds or leave-one-out")
    if folds is not None and not (isinstance(folds, int | np.integer) and folds >= 2):
        raise ArgumentError(f"folds must be a whole number of at least 2, not {folds!r}")


def _resolve_solvers(solvers: SolverChoice | Iterable[SolverChoice] | None) -> list[SolverChoice]:
    """Return the distinct solvers, after checking that each can be loaded and has a name of its own."""
    if solvers is None:
        solvers = list_solver_names()
    elif isinstance(solvers, str) or not isinstance(solvers, Iterable):
        solvers = [solvers]
    choices = list(dict.fromkeys(solvers))
    for choice in choices:
        load_solver_class(choice)
    names = list(map(get_solver_name, choices))
    if not names or len(set(names)) < len(names):
        raise ArgumentError(f"solvers must be one or more solvers with different names, not {names}")
    return choices
