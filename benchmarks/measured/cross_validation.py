"""Leave-one-site-out cross-validation of constants, one at a time."""

from unittest.mock import patch

import numpy as np
from tabulate import tabulate
from tqdm import tqdm


def cross_validate_constants(alternatives, site_names, compute_ratios):
    """Return a Markdown table of each value's ratios, with the number of folds that choose it.

    A fold leaves one site out, and chooses the value with the least geometric mean over the others. The row "left out"
    scores each site with its fold's value.

    Args:
        alternatives: for each constant's name, its parameters object and the values to compare with its default.
        site_names: one for each result of `compute_ratios`.
        compute_ratios: returns each site's mean error over its best peer's, on the same input in every call.
    """
    default_ratios, rows = compute_ratios(), []
    for name, (parameters, values) in tqdm(alternatives.items(), leave=False, disable=None):
        ratios = {getattr(parameters, name): default_ratios}
        for value in values:
            with patch.dict(vars(parameters), {name: value}):
                ratios[value] = compute_ratios()
        log_ratios = np.log(list(ratios.values()))
        choices = (log_ratios.sum(axis=1, keepdims=True) - log_ratios).argmin(axis=0)
        fold_counts = np.bincount(choices, minlength=len(ratios))
        left_out = log_ratios[choices, np.arange(len(site_names))]
        for label, row, fold_count in [
            *zip(ratios, log_ratios, fold_counts, strict=True),
            ("left out", left_out, None),
        ]:
            rows.append((name, str(label), *np.exp(row), np.exp(row.mean()), fold_count))
    headers = "Constant", "Value (default first)", *site_names, "Mean", "Folds"
    return tabulate(rows, headers, "github", floatfmt=".3f")
