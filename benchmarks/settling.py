"""Tracking beside `locate` for stationary tags, on the measured sites (under $MOTEFIX_TEST_DATA) that have timestamps.

Random nodes serve as anchors, or as survey points where the anchors are fixed, and the rest as tags.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from timing import get_data_directory

from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.engine.fitting import fit_calibration
from motefix.messages import Fix
from motefix.offline.batch import aggregate_readings, locate_stationary_tags
from motefix.offline.replay import Replay
from motefix.readings import Readings
from motefix.site.loader import load_site


class Case(NamedTuple):
    reference_point_count: int
    duration_s: float
    trial_count: int


CASES = {"utah-basement10": Case(6, 100, 20), "ulb-tmote18": Case(9, 2000, 10), "ble-tetam-static": Case(40, 400, 2)}


def convert_to_events(rows):
    node_indices, ids = pd.factorize(pd.concat([rows.tx, rows.rx]))
    t, rssi_dbm, channel = rows.t.to_numpy(float), rows.rssi_dbm.to_numpy(float), rows.channel.fillna(-1).to_numpy(int)
    return [Readings(list(ids), t, *np.split(node_indices, 2), rssi_dbm, channel, np.ones(len(rows)))]


def create_config(nodes, anchor_ids, survey_ids):
    bounds = [*(nodes[["x", "y"]].min() - 0.5), *(nodes[["x", "y"]].max() + 0.5)]
    text = f"[site]\nname = 'stationary'\nbounds = {bounds}\ntag_height = {nodes.z.drop(anchor_ids).median()}\n"
    with tempfile.TemporaryDirectory() as directory:
        for table, ids in (("anchors", anchor_ids), ("survey", survey_ids)):
            if len(ids):
                nodes.loc[ids, ["x", "y", "z"]].to_csv(Path(directory, f"{table}.csv"))
                text += f"{table} = '{table}.csv'\n"
        Path(directory, "site.toml").write_text(text)
        return load_site(Path(directory, "site.toml")).engine_config


def run_trial(nodes, links, case, rng):
    """Yield the (error, radius) of each tag: first of its last tracked fix, then of its fix by `locate`."""
    fixed_ids = list(nodes.index[nodes.role == "anchor"])
    drawn_ids = list(rng.permutation(nodes.index.drop(fixed_ids))[: case.reference_point_count])
    config = create_config(nodes, *((fixed_ids, drawn_ids) if fixed_ids else (drawn_ids, [])))
    reference_ends = links.tx.isin(fixed_ids + drawn_ids).astype(int) + links.rx.isin(fixed_ids + drawn_ids)
    reference_links = aggregate_readings(config, convert_to_events(links[reference_ends == 2])).reference_links
    calibration, rows = fit_calibration(config, reference_links), links[reference_ends == 1]
    if fixed_ids:  # one beacon was placed at each position in turn
        rows = rows.assign(t=rows.t - rows.groupby("tx").t.transform("min"))
    events, solver = convert_to_events(rows[rows.t < case.duration_s]), build_calibrated_solver(config, calibration)
    tracked = (message for tick in Replay(config, calibration).run(events) for message in tick.messages)
    for messages in (tracked, locate_stationary_tags(config, solver, aggregate_readings(config, events))):
        last_fixes = {fix.id: fix for fix in messages if isinstance(fix, Fix)}.values()
        yield [(np.hypot(fix.x - nodes.x[fix.id], fix.y - nodes.y[fix.id]), fix.radius95) for fix in last_fixes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng, table = np.random.default_rng(parser.parse_args().seed), []
    for name, case in CASES.items():
        directory = get_data_directory() / name
        nodes = pd.read_csv(directory / "nodes.csv", dtype={"id": str}).set_index("id").fillna({"z": 0})
        links = pd.read_csv(directory / "links.csv", dtype={"tx": str, "rx": str})
        trials_by_method = zip(*(run_trial(nodes, links, case, rng) for _ in range(case.trial_count)), strict=True)
        results = [np.vstack(trials).T for trials in trials_by_method]
        cells = [f"{errors.mean():.2f} m, {np.mean(errors <= radii):.0%}" for errors, radii in results]
        table.append((name, results[0].shape[1], *cells))
    print(tabulate(table, ("Site", "Tags", "Tracked: mean error, inside `radius95`", "`locate`"), "github"))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
