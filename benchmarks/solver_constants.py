"""Cross-validate the default solver's main constants with one measured site left out, on `tags` and `surveyed`."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from accuracy import SITE_LABELS, STATIONARY_CASES, SURVEY_CASES, pool_seeds, summarize_case
from measured.cross_validation import cross_validate_constants
from measured.tag_suites import create_trial
from motefix_calibration import reciprocal_links
from motefix_calibration.inference import likelihood
from motefix_calibration.propagation import basis, model, training
from motefix_calibration.self_calibration import fitting, maximization

ALTERNATIVES = {
    "log_sum_exp_scale": (reciprocal_links.PARAMETERS, [0.3, 1.2]),
    "relative_knot_spacing": (basis.PARAMETERS, [0.2, 0.4]),
    "unobserved_field_fraction": (training.PARAMETERS, [0.25, 1.0]),
    "short_link_excess": (model.PARAMETERS, [1.5, 6.0]),
    "vertical_link_excess": (model.PARAMETERS, [1.25, 5.0]),
    "degrees_of_freedom": (likelihood.PARAMETERS, [4.0, 16.0]),
    "loss_asymmetry_per_skewness": (likelihood.PARAMETERS, [0.25, 1.0]),
    "site_trend_variance_fraction": (maximization.PARAMETERS, [0.1, 1.0]),
    "min_refit_link_ratio": (fitting.PARAMETERS, [0.75, 3.0]),
}


def compute_site_ratios(directory, cases, seeds, trials):
    """Return each site's geometric mean of its cases' ratios. `trials` caches the inputs and the peers' fixes."""

    def score_trial(case, seed):
        if (key := (*case.items(), seed)) not in trials:
            trials[key] = create_trial(directory, case, seed)
        return trials[key].score()

    log_ratios = defaultdict(list)
    for case in cases:
        row = summarize_case(case, pool_seeds(partial(score_trial, case), seeds))
        log_ratios[case["site"]].append(np.log(row["Ratio"]))
    return [np.exp(np.mean(values)) for values in log_ratios.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="has a subdirectory for each measured site")
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7], help="for the choice of anchors and surveys")
    parser.add_argument("--constant", action="append", choices=ALTERNATIVES, help="by default all")
    arguments = parser.parse_args()
    cases = STATIONARY_CASES + SURVEY_CASES
    site_names = list(dict.fromkeys(SITE_LABELS[case["site"]] for case in cases))
    alternatives = {name: ALTERNATIVES[name] for name in arguments.constant or ALTERNATIVES}
    compute_ratios = partial(compute_site_ratios, arguments.directory, cases, arguments.seeds, {})
    print(cross_validate_constants(alternatives, site_names, compute_ratios))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
