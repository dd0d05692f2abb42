"""Error statistics of an evaluation run. The field names are the keys that `motefix evaluate --json` prints."""

import numpy as np
from msgspec import Struct, structs

from motefix.evaluation.run import EvaluationRun
from motefix.evaluation.significance import FriedmanTest, WilcoxonTest, run_friedman_test, run_wilcoxon_tests
from motefix_calibration.arrays import FloatArray

SUMMARY_VERSION = 1
MIN_TESTED_TAGS = 6
"""With fewer tags, even a solver that wins on every one cannot reach p < 0.05."""


class SolverScore(Struct):
    """One solver's statistics over the fixes that it gave, in metres. They are None if it gave none."""

    solver: str
    fixes: int
    missed: int
    seconds_per_fix: float
    mean: float | None = None
    median: float | None = None
    p90: float | None = None
    inside_radius95: float | None = None
    mean_radius95: float | None = None
    right_floor: float | None = None
    """None unless the site has several floors and the true ones are known."""


class Summary(Struct):
    """The scores and significance tests of one run."""

    version: int
    kind: str
    method: str
    solvers: list[SolverScore]
    """In ascending order of mean error."""
    tested_tags: int
    """Sample size of the tests: one mean error for each tag, over the targets that every solver located."""
    friedman: FriedmanTest | None
    wilcoxon: list[WilcoxonTest]
    notes: list[str]


def summarize_run(run: EvaluationRun, floor_count: int) -> Summary:
    """Score each solver, and run the Friedman and Wilcoxon tests if there are at least MIN_TESTED_TAGS tags."""
    scores = [_score_solver(run, name, floor_count) for name in run.results]
    scores.sort(key=lambda score: np.inf if score.mean is None else score.mean)
    errors = _average_errors_by_tag(run, [score.solver for score in scores if score.fixes])
    tag_count = min(map(len, errors.values()), default=0)
    is_testable = tag_count >= MIN_TESTED_TAGS
    return Summary(
        version=SUMMARY_VERSION,
        kind=run.kind,
        method=run.method,
        solvers=scores,
        tested_tags=tag_count,
        friedman=run_friedman_test(errors) if is_testable else None,
        wilcoxon=run_wilcoxon_tests(errors) if is_testable else [],
        notes=run.notes,
    )


def _score_solver(run: EvaluationRun, solver_name: str, floor_count: int) -> SolverScore:
    """Compute one solver's error statistics, radius coverage and floor accuracy."""
    results, errors = run.results[solver_name], run.compute_errors(solver_name)
    is_located = np.isfinite(errors)
    score = SolverScore(solver_name, int(is_located.sum()), int((~is_located).sum()), results.seconds_per_fix)
    if not is_located.any():
        return score
    errors, true_floor = errors[is_located], run.true_positions[is_located, 2]
    _, _, floor, radius95 = results.fixes[is_located].T
    statistics = {
        "mean": errors.mean(),
        "median": np.median(errors),
        "p90": np.quantile(errors, 0.9),
        "inside_radius95": np.mean(errors <= radius95),
        "mean_radius95": radius95.mean(),
    }
    if floor_count > 1 and np.isfinite(true_floor).all():
        score.right_floor = float(np.mean(floor == true_floor))
    return structs.replace(score, **{name: round(float(value), 4) for name, value in statistics.items()})


def _average_errors_by_tag(run: EvaluationRun, solver_names: list[str]) -> dict[str, FloatArray]:
    """Average each solver's errors by tag, over the targets that all located: a tag's errors are autocorrelated.

    The means are rounded to a millimetre, so that smaller differences are ties.
    """
    errors = np.array([run.compute_errors(name) for name in solver_names]).reshape(len(solver_names), len(run.ids))
    is_common = np.isfinite(errors).all(axis=0)
    _, tag_indices = np.unique(np.array(run.ids)[is_common], return_inverse=True)
    return {
        name: (np.bincount(tag_indices, solver_errors[is_common]) / np.bincount(tag_indices)).round(3)
        for name, solver_errors in zip(solver_names, errors, strict=True)
    }
