"""The error over a simulated day of self-calibration, with no reference links and tags that keep to one corner.

Each hour the tags stop at new positions in the corner. The model in force at the end of the hour is also scored on a
fixed set of probe tags over the whole site, which it never learns from.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import timing  # noqa: F401  (puts tests/ on the path)
from tabulate import tabulate

from motefix.offline.replay import Replay
from support.synthetic import create_config, create_grid, generate_readings, scatter_tags, score_fixes

SITE_SIZE_M, CORNER_SIZE_M = (18, 12), (6, 4)
TAG_COUNT, PROBE_COUNT = 8, 100
EXPONENT, RECEIVER_GAIN_STD_DB = 2.0, 3.0
TICKS_PER_HOUR = 20
"""The readings of each hour are spread over this many ticks, which keeps the run short."""


def simulate_readings(rng, anchors, tags, gains_db, duration_s):
    """Return the readings of stationary tags at receivers with these gains."""
    readings = generate_readings(rng, anchors, tags, duration_s, anchor_links=False, exponent=EXPONENT)
    return replace(readings, rssi_dbm=readings.rssi_dbm + gains_db[readings.rx])


def main():
    """Print the errors and the coverage for each quarter of the day."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hours", type=int, default=24)
    options = parser.parse_args()
    rng, anchors, interval_s = np.random.default_rng(options.seed), create_grid(), 3_600 / TICKS_PER_HOUR
    gains_db = rng.normal(0, RECEIVER_GAIN_STD_DB, len(anchors))
    with tempfile.TemporaryDirectory() as directory:
        config = create_config(Path(directory), anchors)
    probes = scatter_tags(rng, PROBE_COUNT, *SITE_SIZE_M)
    probe_readings = simulate_readings(rng, anchors, probes, gains_db, 2)

    def score_probes(calibration):
        return score_fixes([*tick.messages for tick in Replay(config, calibration).run([probe_readings])], probes, 2)

    replay = Replay(replace(config, interval=interval_s, stale_after=2 * interval_s, lost_after=4 * interval_s))
    prior_score, hourly = score_probes(replay.solver.calibration), []
    for hour in range(options.hours):
        tags = scatter_tags(rng, TAG_COUNT, *CORNER_SIZE_M)
        readings = simulate_readings(rng, anchors, tags, gains_db, TICKS_PER_HOUR)
        ticks = replay.add_events([replace(readings, t=3_600 * hour + interval_s * readings.t)])
        corner = score_fixes([*tick.messages for tick in ticks], tags, 3_600 * hour + 3 * interval_s)
        probe = score_probes(replay.solver.calibration)
        hourly.append((corner.mean_m, corner.covered, probe.mean_m, probe.covered))
    rows = [("prior model", None, None, prior_score.mean_m, prior_score.covered)]
    for hours in np.array_split(np.arange(options.hours), 4):
        rows.append((f"hours {hours[0]} to {hours[-1] + 1}", *np.mean(np.array(hourly)[hours], axis=0)))
    headers = "", "corner error (m)", "inside radius", "whole-site error (m)", "inside radius"
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
