"""Tracking error on simulated sites, beside LiReCoFuL on a moving average of the same readings."""

import argparse

import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits

from motefix.messages import Fix
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from zones import replay_network

SITE_COUNT = 6
DURATION_S = 60
CASES = {
    "Walking": {},
    "Stationary": {"walking": 0},
    "8 anchors": {"anchors": 8},
    "8 anchors, links between tags": {"anchors": 8, "cooperative": True},
    "45 anchors": {"anchors": 45},
    "4 channels, walking": {"channels": (11, 16, 21, 26)},
    "4 channels, stationary": {"channels": (11, 16, 21, 26), "walking": 0},
    "10 beacons a second": {"beacons": 10},
    "A beacon every 5 s": {"beacons": 1, "period_s": 5},
    "Off for 20 s in every 30": {"active_s": 10, "period_s": 30},
    "10 dB weaker than the anchors": {"gain_db": -10},
    "`interval = 0.25`": {"interval_s": 0.25},
    "`interval = 3`": {"interval_s": 3},
}


def score_fixes(solver_name, seed, interval_s=1, active_s=1, period_s=1, gain_db=0, **scenario):
    """Return the error and radius of each fix at a whole second. Tags transmit for `active_s` in every `period_s`."""
    network, truth = Network(Scenario(**{"tags": 20, "walking": 1, "seed": seed} | scenario)), {}
    network.channel_model.gain_db[network.tag_indices] += gain_db

    def prepare_second(second):
        network.on[network.tag_indices] = (second + network.tag_indices) % period_s < active_s
        tags = network.truth()
        truth.update(((network.t, tag_id), xyz[:2]) for tag_id, xyz in zip(tags.ids, tags.xyz, strict=True))

    locate_toml = f'solver = "{solver_name}"\ninterval = {interval_s}'
    messages = list(replay_network(network, DURATION_S, prepare_second, locate_toml))
    fixes = [fix for fix in messages if isinstance(fix, Fix) and (fix.t, fix.id) in truth]
    return [(np.hypot(*truth[fix.t, fix.id] - (fix.x, fix.y)), fix.radius95) for fix in fixes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    first_seed, table = parser.parse_args().seed, []
    seeds = range(first_seed, first_seed + SITE_COUNT)
    for name, case in CASES.items():
        errors, radii = np.vstack([score_fixes("radiomap", seed, **case) for seed in seeds]).T
        peer_errors, _ = np.vstack([score_fixes("lirecoful", seed, **case) for seed in seeds]).T
        table.append((name, f"{errors.mean():.2f} m", f"{np.mean(errors <= radii):.0%}", f"{peer_errors.mean():.2f} m"))
    print(tabulate(table, ("Case", "Mean error", "Inside `radius95`", "`lirecoful`"), "github"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
