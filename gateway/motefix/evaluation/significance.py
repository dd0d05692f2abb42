"""Non-parametric tests of whether solvers' errors differ, on paired samples with one error for each tag."""

from itertools import combinations

import numpy as np
from msgspec import Struct
lazy from scipy import stats

from motefix_calibration.arrays import FloatArray


class FriedmanTest(Struct):
    """The test of the null hypothesis that all solvers have the same error distribution."""

    statistic: float
    """Chi-squared, corrected for ties."""
    p: float
    degrees_of_freedom: int
    mean_ranks: dict[str, float]
    """By solver; the lowest error has rank 1."""


class WilcoxonTest(Struct):
    """The signed-rank test of one pair of solvers. `better` wins by the rank sum, which the means may contradict."""

    better: str
    worse: str
    p: float
    p_holm: float
    """Adjusted for the number of pairs by the Holm-Bonferroni method."""
    statistic: float
    """W, the sum of the ranks of the differences in favour of `worse`."""
    n: int
    """The number of non-zero differences."""
    rank_biserial: float
    """The effect size, from 0 to 1: the difference of the two rank sums over their total."""


def run_friedman_test(errors: dict[str, FloatArray]) -> FriedmanTest | None:
    """Run Friedman's test on `errors` by solver name. Return None for fewer than three solvers."""
    if len(errors) < 3:
        return None
    samples = np.array(list(errors.values()))
    mean_ranks = dict(zip(errors, stats.rankdata(samples, axis=0).mean(axis=1).round(3).tolist(), strict=True))
    statistic, p = stats.friedmanchisquare(*samples) if np.ptp(samples, axis=0).any() else (0.0, 1.0)
    return FriedmanTest(float(statistic), float(p), len(errors) - 1, mean_ranks)


def run_wilcoxon_tests(errors: dict[str, FloatArray]) -> list[WilcoxonTest]:
    """Run a two-sided Wilcoxon signed-rank test, with ties discarded, on every pair of solvers in `errors`."""
    tests = [_run_wilcoxon_test(errors, first, second) for first, second in combinations(errors, 2)]
    for test, p_holm in zip(tests, _adjust_holm(np.array([test.p for test in tests])).tolist(), strict=True):
        test.p_holm = p_holm
    return tests


def _run_wilcoxon_test(errors: dict[str, FloatArray], first: str, second: str) -> WilcoxonTest:
    """Test one pair of solvers. `p_holm` is not adjusted yet."""
    differences = errors[first] - errors[second]
    differences = differences[differences != 0]
    if not len(differences):
        return WilcoxonTest(first, second, p=1.0, p_holm=1.0, statistic=0.0, n=0, rank_biserial=0.0)
    ranks = stats.rankdata(np.abs(differences))
    signed_rank_sum = float(np.sign(differences) @ ranks)
    better, worse = (second, first) if signed_rank_sum > 0 else (first, second)
    statistic, p = map(float, stats.wilcoxon(differences))
    rank_biserial = round(abs(signed_rank_sum) / float(ranks.sum()), 4)
    return WilcoxonTest(better, worse, p, p, statistic, len(differences), rank_biserial)


def _adjust_holm(p_values: FloatArray) -> FloatArray:
    """Adjust `p_values` for multiple comparisons by Holm's step-down method."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted
