"""Choose the emitter constants by leave-one-site-out cross-validation on measured sites.

Each candidate changes one constant, and is scored on the same scenes as the default. For each site the value is chosen
on the other sites, by the smallest geometric mean of the error over the best peer's.
"""

import argparse
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from emitter_accuracy import find_best_peer, score_scenes
from emitter_scenes import CASES, create_deployment
from measured.cross_validation import cross_validate_constants
from motefix.emitters import count_prior, sensing_matrix, smc_sampler

ALTERNATIVES = {
    "count_odds": (count_prior.PARAMETERS, [(0.85,), (0.8, 0.9, 0.05, 0.7, 0.4)]),
    "repeat_probability": (count_prior.PARAMETERS, [0.0]),
    "typical_power_std_db": (sensing_matrix.PARAMETERS, [2.5]),
    "outlier_fraction": (sensing_matrix.PARAMETERS, [0.05]),
    "device_variance_db2": (sensing_matrix.PARAMETERS, [0.0]),
    "shared_variance_ratio": (sensing_matrix.PARAMETERS, [0.0]),
    "softening_per_db2": (sensing_matrix.PARAMETERS, [0.0]),
    "power_step_std_db": (smc_sampler.PARAMETERS, [1.9, 2.1]),  # leaves the posterior as it is, so it shows the noise
}
"""For each constant, the object that holds it and the values to compare with its default."""


def compute_error_ratios(deployments_by_case, seed):
    """Return each site's mean error over that of its best peer."""
    outcomes = [score_scenes(case, deployments, seed, 0) for case, deployments in deployments_by_case.items()]
    return [np.mean(each["motefix"]) / find_best_peer(each)[0] for each in outcomes]


def main():
    """Print the ratios of each value, and the number of folds that choose it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--deployments", type=int, default=2, help="choices of anchors or survey points for each site")
    parser.add_argument("--constant", action="append", choices=ALTERNATIVES, help="by default all")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    deployments = {case: [create_deployment(case, rng) for _ in range(options.deployments)] for case in CASES}
    deployments = {case: each[:1] if each[0].recorded_scenes else each for case, each in deployments.items()}
    alternatives = {name: ALTERNATIVES[name] for name in options.constant or ALTERNATIVES}
    compute_ratios = partial(compute_error_ratios, deployments, options.seed)
    print(cross_validate_constants(alternatives, [case.name for case in CASES], compute_ratios))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
