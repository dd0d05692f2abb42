"""Detection and false-alarm rates of the audit, for an anchor moved by 5 or 10 m and for a swapped pair.

The links are measured (under $MOTEFIX_TEST_DATA); the faults are injected into the anchors' stated positions.
"""

import argparse
from functools import partial

import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from timing import get_data_directory

from motefix_calibration.geometry import compute_distances
from support.radio_sites import load_measured_site

SITES = {
    "patwari-office44": (12, 24),
    "iotlab-grenoble": (40,),
    "iotlab-strasbourg": (14, 24),
    "ulb-tmote18": (12,),
    "utah-basement10": (9,),
}
MOVE_M, TYPO_M = 5.0, 10.0


def move_anchor(xyz, area, rng, distance_m=MOVE_M):
    """Displace a random anchor in a random direction. Return the faulty indices."""
    anchor, angle = rng.integers(len(xyz)), rng.uniform(0, 2 * np.pi)
    xyz[anchor, :2] += distance_m * np.array([np.cos(angle), np.sin(angle)])
    return [anchor]


def move_anchor_within_bounds(xyz, area, rng):
    """Displace a random anchor to a position inside the bounds, which is harder to detect."""
    while True:
        moved = xyz.copy()
        (anchor,) = move_anchor(moved, area, rng)
        if (moved[anchor, :2] > area.bounds[:2]).all() and (moved[anchor, :2] < area.bounds[2:]).all():
            xyz[:] = moved
            return [anchor]


def swap_anchors(xyz, area, rng):
    """Swap a random anchor with first at more than the median distance from it."""
    first = rng.integers(len(xyz))
    distance = compute_distances(xyz[[first]], xyz)[0]
    second = rng.choice(np.flatnonzero(distance >= np.median(distance)))
    xyz[[first, second]] = xyz[[second, first]]
    return [first, second]


FAULTS = {
    "moved": move_anchor,
    "moved within the site": move_anchor_within_bounds,
    "mistyped by 10 m": partial(move_anchor, distance_m=TYPO_M),
    "swapped": swap_anchors,
    "none": lambda *_: [],
}


def run_trial(site, count, fault, rng):
    """Return whether every fault was reported, whether a healthy anchor was excluded instead, and three counts.

    They are of the healthy anchors that were reported, that were excluded, and in total.
    """
    site = site.choose_anchors(count, rng)
    faulty = fault(site.xyz[:count], site.area, rng)
    calibration = site.fit_calibration()
    reported = np.array([status.fault is not None for status in calibration.anchor_statuses])
    false_alarms = np.delete([reported, ~calibration.select_anchors("propagation")], faulty, axis=1)
    is_misattributed = bool(faulty) and not reported[faulty].any() and false_alarms[1].any()
    return reported[faulty].all(), is_misattributed, *false_alarms.sum(axis=1), false_alarms.shape[1]


def format_row(name, results):
    """`results` is (fault_kind_count, trial_count, 5), with the values of `run_trial` on the last axis."""
    _, misattributed, alarms, excluded, healthy = results.sum(axis=(0, 1))
    detected = [f"{kind[:, 0].sum()} of {len(kind)}" for kind in results[:-1]]
    return name, *detected, f"{alarms / healthy:.1%}", f"{excluded / healthy:.2%}", misattributed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=20, help="of each kind, for each row")
    options, results = parser.parse_args(), {}
    rng = np.random.default_rng(options.seed)
    for name, counts in SITES.items():
        site = load_measured_site(get_data_directory() / name)
        for count in counts:
            trials = [[run_trial(site, count, fault, rng) for _ in range(options.trials)] for fault in FAULTS.values()]
            results[f"{name}, {count} anchors"] = np.array(trials, int)
    results["all"] = np.concatenate(list(results.values()), axis=1)
    headers = "site", *list(FAULTS)[:-1], "healthy anchors reported", "and excluded", "in place of the faulty one"
    print(tabulate([format_row(*each) for each in results.items()], headers, "github"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
