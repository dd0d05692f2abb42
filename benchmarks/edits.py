"""How often the stored links tell a correction of an anchor's row from a move, on measured sites.

Each trial changes one anchor's coordinates by a distance in a random direction. In a correction the links were measured
at the new position, and in a move at the old one.
"""

import numpy as np
from tabulate import tabulate
from timing import get_data_directory

from motefix_calibration.position_edits import Positions, detect_moves
from support.radio_sites import load_measured_site

SITE_NAMES = ("patwari-office44", "ulb-tmote18", "iotlab-grenoble", "iotlab-paris", "iotlab-strasbourg")
DISTANCES_M = (2, 5, 10)
ANCHOR_COUNT, TRIAL_COUNT = 20, 100


def measure_accuracy(site, distance_m, rng):
    """Return the fraction of trials, each a correction and a move, in which the test gives the right answer."""
    right_count = 0
    for _ in range(TRIAL_COUNT):
        installed = site.choose_anchors(min(ANCHOR_COUNT, len(site.xyz)), rng)
        points, links = installed.reference_points, installed.reference_links
        anchor, angle = rng.integers(points.anchor_count), rng.uniform(0, 2 * np.pi)
        other_xyz = points.xyz.copy()
        other_xyz[anchor, :2] += distance_m * np.array([np.cos(angle), np.sin(angle)])
        true, other = Positions(points.xyz, points.floor), Positions(other_xyz, points.floor)
        right_count += int(detect_moves(links, true, other)[anchor]) + int(not detect_moves(links, other, true)[anchor])
    return right_count / (2 * TRIAL_COUNT)


if __name__ == "__main__":
    rng, rows = np.random.default_rng(0), []
    for name in SITE_NAMES:
        site = load_measured_site(get_data_directory() / name)
        rows.append([name, *(f"{measure_accuracy(site, distance_m, rng):.0%}" for distance_m in DISTANCES_M)])
    print(tabulate(rows, ["site", *(f"{distance_m} m" for distance_m in DISTANCES_M)], "github"))
