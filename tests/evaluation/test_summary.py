import numpy as np
import pytest

from motefix.evaluation.formatting import format_summary
from motefix.evaluation.run import EvaluationRun, SolverResults
from motefix.evaluation.summary import summarize_run


def summarize_errors(ids=None, **errors_by_solver):
    """Summarize solvers whose fixes have the given errors along x, and a radius of 5 m."""
    target_count = len(next(iter(errors_by_solver.values())))
    results = {
        name: SolverResults(np.array([(x, 0, 0, 5) for x in errors], float), 0.001)
        for name, errors in errors_by_solver.items()
    }
    ids, origins = ids or list(map(str, range(target_count))), np.zeros((target_count, 3))
    return summarize_run(EvaluationRun("still", "Method.", ids, origins[:, 0], origins, results, [], None, None), 1)


def test_statistics_match_closed_form_values():
    errors = np.arange(1.0, 9)
    summary = summarize_errors(worst=3 * errors, best=errors, middle=2 * errors)
    assert [(score.solver, score.mean, score.inside_radius95) for score in summary.solvers] == [
        ("best", 4.5, 5 / 8),
        ("middle", 9, 2 / 8),
        ("worst", 13.5, 1 / 8),
    ]
    assert (summary.friedman.statistic, summary.friedman.p) == pytest.approx((16, np.exp(-8)))
    pairs = [(test.better, test.worse) for test in summary.wilcoxon]
    assert pairs == [("best", "middle"), ("best", "worst"), ("middle", "worst")]
    assert np.allclose([(test.p, test.p_holm) for test in summary.wilcoxon], (2 / 2**8, 3 * 2 / 2**8))


def test_a_solver_that_wins_by_ranks_is_better_despite_its_mean():
    summary = summarize_errors(constant=np.full(20, 2.0), heavy_tailed=[*np.linspace(0.1, 1, 19), 90])
    assert [score.solver for score in summary.solvers] == ["constant", "heavy_tailed"]
    assert "better <0.001" in format_summary(summary)


def test_many_fixes_of_few_tags_are_not_tested():
    summary = summarize_errors(["a", "b"] * 50, one=np.ones(100), two=np.full(100, 2))
    assert (summary.tested_tags, summary.wilcoxon) == (2, [])
    assert "No significance tests" in format_summary(summary)


def test_equal_solvers_and_missing_fixes():
    errors = [*range(7), np.nan]
    summary = summarize_errors(none=[np.nan] * 8, one=errors, two=errors, three=range(8))
    assert [(score.solver, score.fixes, score.missed, score.mean) for score in summary.solvers] == [
        ("one", 7, 1, 3),
        ("two", 7, 1, 3),
        ("three", 8, 0, 3.5),
        ("none", 0, 8, None),
    ]
    assert (summary.tested_tags, summary.friedman.p, {test.p for test in summary.wilcoxon}) == (7, 1, {1})
    assert "missed" in format_summary(summary)
    assert summarize_errors(none=[np.nan]).tested_tags == 0
