"""A `Summary` as table cells and sentences, for the terminal, the HTML report and LaTeX."""

from tabulate import tabulate

from motefix.evaluation.summary import MIN_TESTED_TAGS, Summary

SIGNIFICANCE_LEVEL = 0.05


def format_summary(summary: Summary) -> str:
    """Format the method, the score table and the remarks as plain text."""
    header, *rows = build_score_table(summary)
    table = tabulate(rows, header, disable_numparse=True, colalign=("left", *["right"] * (len(header) - 1)))
    return "\n".join([summary.method, "", table, "", *format_remarks(summary)])


def format_latex_table(summary: Summary) -> str:
    """Format the score table as a booktabs `tabular`, with the method and the remarks as comments above it."""
    header, *rows = build_score_table(summary)
    alignment = ("left", *["right"] * (len(header) - 1))
    table = tabulate(rows, header, "latex_booktabs", disable_numparse=True, colalign=alignment)
    comments = [f"% {line}" for text in (summary.method, *format_remarks(summary)) for line in text.splitlines()]
    return "\n".join([*comments, table])


def build_score_table(summary: Summary) -> list[list[str]]:
    """Build a header row and one row for each solver, omitting empty columns."""
    scores, comparisons = summary.solvers, _format_comparisons(summary)
    statistics = {
        (test.worse if test.better == scores[0].solver else test.better): f"{test.statistic:.10g}"
        for test in summary.wilcoxon
        if scores[0].solver in (test.better, test.worse)
    }
    columns = {
        "solver": [score.solver for score in scores],
        "fixes": [f"{score.fixes:,}" for score in scores],
        "missed": [f"{score.missed:,}" if score.missed else "" for score in scores],
        "mean m": [_format_optional(score.mean, ".2f") for score in scores],
        "median m": [_format_optional(score.median, ".2f") for score in scores],
        "p90 m": [_format_optional(score.p90, ".2f") for score in scores],
        "radius95 m": [_format_optional(score.mean_radius95, ".2f") for score in scores],
        "inside": [_format_optional(score.inside_radius95, ".0%") for score in scores],
        "right floor": [_format_optional(score.right_floor, ".0%") for score in scores],
        "ms a fix": [f"{score.seconds_per_fix * 1e3:.3f}" for score in scores],
        "W": [statistics.get(score.solver, "") for score in scores],
        "p": [comparisons.get(score.solver, "") for score in scores],
    }
    filled_columns = ([name, *cells] for name, cells in columns.items() if any(cells))
    return [list(row) for row in zip(*filled_columns, strict=True)]


def format_remarks(summary: Summary) -> list[str]:
    """Format the sentences below the table: the significance tests, and what was not scored."""
    lines = []
    if summary.wilcoxon:
        lines.append(
            f"W and p: Wilcoxon signed-rank test against {summary.solvers[0].solver}, with one error for each of "
            f"{summary.tested_tags:,} radios, Holm-adjusted."
        )
    elif len(summary.solvers) > 1:
        lines.append(f"No significance tests: they need {MIN_TESTED_TAGS} radios, and there are {summary.tested_tags}.")
    if test := summary.friedman:
        conclusion = "the solvers differ" if test.p < SIGNIFICANCE_LEVEL else "no difference is shown"
        statistic = f"chi-squared {test.statistic:.1f} with {test.degrees_of_freedom} degrees of freedom"
        lines.append(f"Friedman test: {statistic}, p {format_p_value(test.p)}: {conclusion}.")
    if len({score.fixes for score in summary.solvers}) > 1:
        lines.append("Each solver's errors are those of the fixes that it gave; the tests use those that all gave.")
    return lines + summary.notes


def format_p_value(p: float) -> str:
    """Format `p` with three decimals, or as "<0.001"."""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _format_comparisons(summary: Summary) -> dict[str, str]:
    """Format each solver's adjusted Wilcoxon p-value against the first solver, with its direction if significant."""
    comparisons = {}
    for test in summary.wilcoxon:
        for name, other_name, direction in ((test.better, test.worse, "better"), (test.worse, test.better, "worse")):
            if other_name == summary.solvers[0].solver:
                prefix = f"{direction} " if test.p_holm < SIGNIFICANCE_LEVEL else ""
                comparisons[name] = prefix + format_p_value(test.p_holm)
    return comparisons


def _format_optional(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
