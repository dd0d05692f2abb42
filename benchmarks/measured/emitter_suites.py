"""Suites with unidentified emitters. Each returns every method's OSPA errors, and whether motefix's count is right."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import motefix
from measured import peers
from measured.sites import load_measured_site

NOISE_FLOOR_DBM = -95.0
SCENE_COUNT = 30
SCENE_INTERVAL_S = 60
QUIET_SCENE_COUNT = 10
"""The input opens with a quiet channel, from which each receiver's noise floor can be estimated."""


def score_summed_emitters(directory, case, seed, solver):
    """One to three emitters: measured link powers, each sender's shifted by up to 5 dB, are summed with noise."""
    site, rng = load_measured_site(directory / case["site"]), np.random.default_rng(seed)
    anchors = site.choose_spread_anchors(case["anchors"], seed)
    targets = site.choose_targets(anchors, seed)
    anchor_xyz, height = site.get_positions(anchors), float(np.median(site.get_positions(targets)[:, 2]))
    scenes = [rng.choice(targets, 1 + index % 3, replace=False) for index in range(SCENE_COUNT)]
    noise_floors = rng.normal(NOISE_FLOOR_DBM, 2, len(anchors))
    powers = 10 ** (rng.normal(noise_floors, 1, (QUIET_SCENE_COUNT + SCENE_COUNT, len(anchors))) / 10)
    for power, emitters in zip(powers[QUIET_SCENE_COUNT:], scenes, strict=True):
        rssi_dbm = site.compute_mean_rssi(emitters, anchors) + rng.uniform(-5, 5, (len(emitters), 1))
        power += np.nansum(10 ** (rssi_dbm / 10), axis=0)

    model = peers.PathLossModel(anchor_xyz, anchor_xyz, site.compute_reciprocal_rssi(anchors, anchors), False)
    cells = peers.build_grid(site.bounds, height, 900)
    atoms = 10 ** (model.slope * peers.compute_log_distances(anchor_xyz, cells) / 10)
    problems = list(zip(powers[QUIET_SCENE_COUNT:], map(len, scenes), strict=True))
    motefix_site = site.build_motefix_site(anchors, height)
    estimates = {
        "OMP given the count": [cells[peers.select_by_matching_pursuit(atoms, *each), :2] for each in problems],
        "strongest anchors given the count": [anchor_xyz[np.argsort(-power)[:count], :2] for power, count in problems],
        "motefix": detect_emitters(motefix_site, site.select_readings(anchors), 10 * np.log10(powers)),
    }
    return score_sets(estimates, [site.get_positions(emitters)[:, :2] for emitters in scenes], cutoff_m=5.0)


def score_recorded_emitters(directory, case, seed, solver):
    """One to three real transmitters at once, beside the answers that published methods gave on the same scenes."""
    directory /= case["site"]
    site = load_measured_site(directory)
    energy, truth, published = (pd.read_csv(directory / f"{name}.csv") for name in ("energy", "truth", "published"))
    scenes, anchors = sorted(set(truth.scene)), site.list_nodes(is_anchor=True)

    def split_by_scene(table):
        return [table.loc[table.scene == scene, ["x", "y"]].to_numpy() for scene in scenes]

    noise_floors = energy.groupby("rx").rssi_dbm.quantile(0.1)[anchors]  # no quiet scene was recorded
    quiet_dbm = np.random.default_rng(seed).normal(noise_floors, 0.3, (QUIET_SCENE_COUNT, len(anchors)))
    scene_dbm = energy.pivot(index="scene", columns="rx", values="rssi_dbm").loc[scenes, anchors].to_numpy()
    motefix_site = site.build_motefix_site(anchors, 0.0, site.nodes.index[site.nodes.role == "target"])
    estimates = {name: split_by_scene(table) for name, table in published.groupby("method")}
    estimates["motefix"] = detect_emitters(motefix_site, site.links, np.vstack([quiet_dbm, scene_dbm]))
    return score_sets(estimates, split_by_scene(truth), case["cutoff"])


def detect_emitters(site, reference_readings, energy_dbm):
    """Replay one row of `energy_dbm` a minute. Return the xy of the first answer in each scene after the quiet ones."""
    scene_count, anchor_count = energy_dbm.shape
    samples = {
        "t": np.repeat(np.arange(scene_count) * SCENE_INTERVAL_S + 0.5, anchor_count),
        "tx": [None] * energy_dbm.size,
        "rx": np.tile(site.anchors["id"], scene_count),
        "rssi_dbm": energy_dbm.ravel().round(1),
    }
    calibration = motefix.calibrate_site(reference_readings, site)
    reports = motefix.track_tags(samples, site, calibration=calibration).emitter_reports
    answers = [np.empty((0, 2))] * scene_count
    for t, emitters in zip(reports["t"][::-1], reports["emitters"][::-1], strict=True):
        answers[int(t // SCENE_INTERVAL_S)] = np.array([(emitter.x, emitter.y) for emitter in emitters])
    return answers[QUIET_SCENE_COUNT:]


def score_sets(estimates, truths, cutoff_m):
    results = {"count_right": [len(xy) == len(truth) for xy, truth in zip(estimates["motefix"], truths, strict=True)]}
    for name, sets in estimates.items():
        results[name] = [compute_ospa(xy, truth, cutoff_m) for xy, truth in zip(sets, truths, strict=True)]
    return results


def compute_ospa(xy, true_xy, cutoff_m):
    """Return the OSPA distance of order 1: the mean matched error, with `cutoff_m` for each missed or false emitter."""
    distances = np.minimum(cdist(xy.reshape(-1, 2), true_xy), cutoff_m)
    unmatched_count = abs(len(distances) - len(true_xy))
    return (distances[linear_sum_assignment(distances)].sum() + cutoff_m * unmatched_count) / max(distances.shape)
