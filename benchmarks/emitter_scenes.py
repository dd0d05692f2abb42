"""Emitter scenes from the measured sites under $MOTEFIX_TEST_DATA, for emitter_accuracy.py.

On one site, real transmitters were recorded together. On the others a scene is composed: radios that took no part in
the calibration act as emitters, and their measured RSSI at each anchor is summed in milliwatts with a noise floor.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist, pdist
from timing import get_data_directory

from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix.solvers.base import SolverConfig
from motefix_calibration.geometry import ReferencePoints
from support.radio_sites import load_measured_site

POWER_RANGE_DB = 5.0
"""Each emitter's power is shifted by up to this much."""
MIN_ANCHOR_DISTANCE_M = 0.3
"""Radios directly above or below an anchor are not used as emitters."""
SEPARATION_TRIAL_COUNT = 100
"""Well-separated emitters are the best of this many random sets, by their smallest distance."""


class SiteCase(NamedTuple):
    """A site with `anchor_count` of its radios as anchors, or with its fixed receivers and a survey."""

    name: str
    anchor_count: int = 0
    survey_point_count: int = 0
    ospa_cutoff_m: float = 5.0
    floors_in_readings: bool = False


CASES = (
    SiteCase("stonybrook-outdoor", survey_point_count=100, ospa_cutoff_m=10),
    SiteCase("iotlab-grenoble", anchor_count=60),
    SiteCase("patwari-office44", anchor_count=28),
    SiteCase("iotlab-strasbourg", anchor_count=20),
    SiteCase("iotlab-paris", anchor_count=20),
    SiteCase("ulb-tmote18", anchor_count=11),
    SiteCase("ble-tetam-static", survey_point_count=50),
    SiteCase("powder-july", survey_point_count=200, ospa_cutoff_m=400, floors_in_readings=True),
)


class Scene(NamedTuple):
    true_xy: np.ndarray
    rssi_dbm: np.ndarray


@dataclass
class Deployment:
    """A calibrated site. `signals_mw` has shape (emitter_count, anchor_count)."""

    config: EngineConfig
    solver_config: SolverConfig
    floors_dbm: np.ndarray
    noise_std_db: float
    emitter_xy: np.ndarray
    signals_mw: np.ndarray
    recorded_scenes: tuple[Scene, ...] = ()
    published_xy: tuple[np.ndarray, ...] = ()
    """What MAP* estimated in each recorded scene."""

    def compose_scene(self, rng, emitter_count, *, well_separated=False):
        """Sum the signals of `emitter_count` random emitters and the noise."""
        trial_count = SEPARATION_TRIAL_COUNT if well_separated else 1
        sets = [rng.choice(len(self.emitter_xy), emitter_count, replace=False) for _ in range(trial_count)]
        indices = max(sets, key=lambda indices: pdist(self.emitter_xy[indices]).min(initial=np.inf))
        gains = 10 ** (rng.uniform(-POWER_RANGE_DB, POWER_RANGE_DB, emitter_count) / 10)
        return self._sum_signals(rng, indices, gains)

    def compose_faint_scene(self, rng, index):
        """Scale emitter `index` so that its third strongest signal equals the median floor, and add the noise."""
        gain = 10 ** (np.median(self.floors_dbm) / 10) / np.sort(self.signals_mw[index])[-3]
        return self._sum_signals(rng, [index], np.array([gain]))

    def _sum_signals(self, rng, indices, gains):
        noise_mw = 10 ** (rng.normal(self.floors_dbm, self.noise_std_db) / 10)
        return Scene(self.emitter_xy[indices], (10 * np.log10(gains @ self.signals_mw[indices] + noise_mw)).round(1))


def create_deployment(case, rng):
    """Choose the anchors or survey points of `case` at random, calibrate on them, and keep the rest as emitters."""
    directory = get_data_directory() / case.name
    site, nodes = load_measured_site(directory), pd.read_csv(directory / "nodes.csv")
    if case.anchor_count:
        site = site.choose_anchors(case.anchor_count, rng)
    else:
        is_anchor = (nodes.role == "anchor").to_numpy()
        order = np.r_[np.flatnonzero(is_anchor), rng.permutation(np.flatnonzero(~is_anchor))]
        new_indices = np.argsort(order)
        links = replace(site.links, tx=new_indices[site.links.tx], rx=new_indices[site.links.rx])
        site = replace(site, xyz=site.xyz[order], links=links, anchor_count=int(is_anchor.sum()))

    anchor_count, point_count = site.anchor_count, site.anchor_count + case.survey_point_count
    ids = tuple(map(str, range(point_count)))
    points = ReferencePoints(ids, site.xyz[:point_count], site.floor[:point_count], anchor_count)
    config = EngineConfig(points=points, area=site.area)
    calibration = fit_calibration(config, site.links[np.maximum(site.links.tx, site.links.rx) < point_count])

    rssi_dbm = site.links.to_directed_matrix(range(point_count, len(site.xyz)), range(anchor_count))
    is_usable = np.isfinite(rssi_dbm).sum(axis=1) >= (anchor_count - 3 if case.floors_in_readings else 3)
    is_usable &= cdist(site.xyz[point_count:, :2], points.anchor_xyz[:, :2]).min(axis=1) > MIN_ANCHOR_DISTANCE_M
    signals_mw, floors_dbm = 10 ** (rssi_dbm[is_usable] / 10), rng.normal(-95, 2, anchor_count)
    if case.floors_in_readings:
        floors_dbm = np.nanquantile(rssi_dbm, 0.1, axis=0)
        signals_mw = np.maximum(signals_mw - 10 ** (floors_dbm / 10), 0)
    emitter_xy, solver_config = site.xyz[point_count:][is_usable, :2], build_solver_config(config, calibration)
    deployment = Deployment(config, solver_config, floors_dbm, 1.0, emitter_xy, np.nan_to_num(signals_mw))
    if (directory / "energy.csv").exists():
        return _add_recorded_scenes(deployment, directory, nodes.id[nodes.role == "anchor"])
    return deployment


def _add_recorded_scenes(deployment, directory, anchor_ids):
    """Read the recorded scenes. None is without transmitters, so the noise floors are the readings' first decile."""
    energy, truth, published = (pd.read_csv(directory / f"{name}.csv") for name in ("energy", "truth", "published"))
    rssi_dbm = energy.pivot(index="scene", columns="rx", values="rssi_dbm")[anchor_ids].round(1)
    published = published[published.method.str.upper().str.startswith("MAP")]
    return replace(
        deployment,
        floors_dbm=rssi_dbm.quantile(0.1).to_numpy(),
        noise_std_db=0.3,
        recorded_scenes=tuple(
            Scene(rows[["x", "y"]].to_numpy(), rssi_dbm.loc[scene].to_numpy()) for scene, rows in truth.groupby("scene")
        ),
        published_xy=tuple(published[published.scene == scene][["x", "y"]].to_numpy() for scene in rssi_dbm.index),
    )
