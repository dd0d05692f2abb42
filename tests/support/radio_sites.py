"""Simulated and measured sites as arrays, with in-process calibration and localization."""

import csv
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from motefix.solvers import build_solver
from motefix.solvers.base import SolverConfig, TagMeasurements
from motefix_calibration.calibration import fit_calibration
from motefix_calibration.geometry import ReferencePoints, SearchArea, compute_distances
from motefix_calibration.link_statistics import LinkStatistics

# The simulated propagation differs enough from the CC2420 prior that it has to be learnt.
RSSI_AT_1M_DBM = -38.0
PATH_LOSS_DB_PER_DECADE = 23.0
FLOOR_LOSS_DB = 14.0
SENSITIVITY_DBM = -92.0
FLOOR_HEIGHT_M = 3.0
BOUNDS_MARGIN_M = 0.5


@dataclass(frozen=True)
class RadioSite:
    """Radios at known positions and their links. The first `anchor_count` are anchors, and the rest are tags."""

    xyz: np.ndarray
    floor: np.ndarray
    links: LinkStatistics
    anchor_count: int
    area: SearchArea

    @property
    def reference_points(self):
        count = self.anchor_count
        return ReferencePoints(tuple(map(str, range(count))), self.xyz[:count], self.floor[:count], count)

    @property
    def reference_links(self):
        return self.links[np.maximum(self.links.tx, self.links.rx) < self.anchor_count]

    def fit_calibration(self):
        return fit_calibration(self.reference_points, self.reference_links, self.area)

    def locate_tags(self, calibration=None, cooperative=False, solver="radiomap"):
        """Return the estimates and their errors in metres. `cooperative` includes the links between tags."""
        tag_end_count = np.add(self.links.tx >= self.anchor_count, self.links.rx >= self.anchor_count, dtype=int)
        links = self.links[tag_end_count > 0 if cooperative else tag_end_count == 1]
        true_xy = self.xyz[self.anchor_count :, :2]
        live_anchors = np.isin(range(self.anchor_count), self.links.rx)
        measurements = TagMeasurements(links, live_anchors, np.full(len(true_xy), self.area.tag_height))
        config = SolverConfig(calibration or self.fit_calibration(), self.area)
        estimates = build_solver(solver, config).locate(measurements)
        return estimates, np.linalg.norm(estimates.xy - true_xy, axis=1)

    def select_links(self, rows):
        return replace(self, links=self.links[rows])

    def apply_gains(self, tx_gain_db=0.0, rx_gain_db=0.0):
        """Add gains, as scalars or one for each radio, and remove the links that fall below the sensitivity."""
        tx_gain_db, rx_gain_db = (np.broadcast_to(gain, len(self.xyz)) for gain in (tx_gain_db, rx_gain_db))
        rssi_dbm = self.links.rssi_dbm + tx_gain_db[self.links.tx] + rx_gain_db[self.links.rx]
        return replace(self, links=replace(self.links, rssi_dbm=rssi_dbm)[rssi_dbm > SENSITIVITY_DBM])

    def choose_anchors(self, anchor_count, rng):
        """Choose the anchors by randomized farthest-point sampling, and reindex the radios."""
        chosen = [rng.integers(len(self.xyz))]
        while len(chosen) < anchor_count:
            distance = compute_distances(self.xyz[:, :2], self.xyz[chosen, :2]).min(axis=1)
            distance[chosen] = 0
            chosen.append(rng.choice(np.flatnonzero(distance >= 0.75 * distance.max())))
        order = np.r_[chosen, np.delete(range(len(self.xyz)), chosen)]
        new_index = np.argsort(order)
        links = replace(self.links, tx=new_index[self.links.tx], rx=new_index[self.links.rx])
        return RadioSite(self.xyz[order], self.floor[order], links, anchor_count, self.area)


def simulate_site(rng, xy, anchor_count, noise_db=2.0, floor=None, bounds=None):
    """Simulate log-distance path loss, a loss for each floor, and reciprocal log-normal shadowing."""
    floor = np.zeros(len(xy), int) if floor is None else np.asarray(floor)
    xyz = np.column_stack([xy, 1 + FLOOR_HEIGHT_M * floor])
    shadowing = np.triu(rng.normal(0, noise_db, (len(xy), len(xy))), 1)
    rssi_dbm = RSSI_AT_1M_DBM - PATH_LOSS_DB_PER_DECADE * np.log10(compute_distances(xyz, xyz))
    rssi_dbm -= FLOOR_LOSS_DB * abs(floor - floor[:, None])
    rssi_dbm += shadowing + shadowing.T
    tx, rx = np.nonzero((rssi_dbm > SENSITIVITY_DBM) & ~np.eye(len(xy), dtype=bool))
    floors = np.unique(floor)
    elevations = tuple((FLOOR_HEIGHT_M * floors).tolist())
    area = SearchArea(bounds or _compute_bounds(xyz), 1.0, tuple(floors.tolist()), elevations)
    return RadioSite(xyz, floor, LinkStatistics.from_readings(tx, rx, rssi_dbm[tx, rx]), anchor_count, area)


def simulate_room(rng, anchor_count=12, tag_count=30, size=(16, 12), noise_db=2.0):
    """Simulate radios placed uniformly in a rectangle, with evenly spread anchors."""
    xy = rng.uniform((0, 0), size, (anchor_count + tag_count, 2))
    return simulate_site(rng, xy, anchor_count, noise_db).choose_anchors(anchor_count, rng)


@cache
def load_measured_site(directory):
    """Read nodes.csv and links.csv. The site has no anchors until `choose_anchors` is called."""
    with (directory / "nodes.csv").open() as nodes_file, (directory / "links.csv").open() as links_file:
        positions = {row["id"]: [float(row[axis] or 0) for axis in "xyz"] for row in csv.DictReader(nodes_file)}
        node_index = {name: index for index, name in enumerate(positions)}
        rows = [
            (node_index[row["tx"]], node_index[row["rx"]], int(row["channel"] or -1), float(row["rssi_dbm"]))
            for row in csv.DictReader(links_file)
        ]
    tx, rx, channel, rssi_dbm = map(np.array, zip(*rows, strict=True))
    xyz = np.array(list(positions.values()))
    links = replace(LinkStatistics.from_readings(tx, rx, rssi_dbm), channel=channel).aggregate()
    area = SearchArea(_compute_bounds(xyz), float(np.median(xyz[:, 2])))
    return RadioSite(xyz, np.zeros(len(xyz), int), links, 0, area)


def _compute_bounds(xyz):
    low, high = xyz[:, :2].min(axis=0) - BOUNDS_MARGIN_M, xyz[:, :2].max(axis=0) + BOUNDS_MARGIN_M
    return (*low.tolist(), *high.tolist())
