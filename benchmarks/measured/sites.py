"""A measured site, and the seeded choice of its anchors and targets."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import motefix

BOUNDS_MARGIN_M = 0.5
MAX_TARGETS = 100


@dataclass
class MeasuredSite:
    nodes: pd.DataFrame
    """Indexed by id: x, y, z and role."""
    links: pd.DataFrame
    """t, tx, rx, rssi_dbm and channel."""

    @property
    def bounds(self):
        xy = self.nodes[["x", "y"]]
        return [float(edge) for edge in (*(xy.min() - BOUNDS_MARGIN_M), *(xy.max() + BOUNDS_MARGIN_M))]

    def get_positions(self, ids):
        return self.nodes.loc[list(ids), ["x", "y", "z"]].to_numpy(float)

    def list_nodes(self, is_anchor):
        """Return the ids of the fixed receivers, or of all other nodes."""
        return list(self.nodes.index[(self.nodes.role == "anchor") == is_anchor])

    def select_links(self, is_selected):
        return MeasuredSite(self.nodes, self.links[is_selected])

    def select_readings(self, ids):
        """Return the readings between the nodes `ids`."""
        return self.links[self.links.tx.isin(ids) & self.links.rx.isin(ids)]

    def compute_mean_rssi(self, senders, receivers):
        """Return the mean dBm of each directed link; NaN where nothing was received."""
        return self._mean_rssi.reindex(index=list(senders), columns=list(receivers)).to_numpy(float)

    def compute_reciprocal_rssi(self, rows, columns):
        """Return the mean over whichever directions of each link were received."""
        directions = [self.compute_mean_rssi(rows, columns), self.compute_mean_rssi(columns, rows).T]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # links with neither direction
            return np.nanmean(directions, axis=0)

    def choose_spread_anchors(self, anchor_count, seed):
        """Choose anchors as an installer would: by randomized farthest-point sampling."""
        rng, xy = np.random.default_rng(seed), self.get_positions(self.nodes.index)[:, :2]
        chosen = [rng.integers(len(xy))]
        while len(chosen) < anchor_count:
            distances = cdist(xy, xy[chosen]).min(axis=1)
            chosen.append(rng.choice(np.flatnonzero(distances >= 0.75 * distances.max())))
        return list(self.nodes.index[chosen])

    def choose_random_anchors(self, anchor_count, seed):
        """Choose anchors uniformly, which leaves gaps, and tags outside their hull."""
        return list(self.nodes.sample(anchor_count, random_state=seed).index)

    def choose_targets(self, anchors, seed):
        """Choose other nodes that three anchors receive, and that are over 0.3 m from every anchor."""
        others = self.nodes.index.difference(anchors)
        is_received = np.isfinite(self.compute_mean_rssi(others, anchors)).sum(axis=1) >= 3
        clearance = cdist(self.get_positions(others)[:, :2], self.get_positions(anchors)[:, :2]).min(axis=1)
        return list(np.random.default_rng(seed).permutation(others[is_received & (clearance > 0.3)])[:MAX_TARGETS])

    def build_motefix_site(self, anchors, tag_height, survey=()):
        """Return all that motefix is told: the anchors, the survey points, the bounds and the tags' height."""
        positions = self.nodes[["x", "y", "z"]]
        survey_table = positions.loc[list(survey)] if len(survey) else None
        return motefix.Site(positions.loc[list(anchors)], survey_table, bounds=self.bounds, tag_height=tag_height)

    @cached_property
    def _mean_rssi(self):
        return self.links.pivot_table("rssi_dbm", "tx", "rx", "mean")


@cache
def load_measured_site(directory):
    """Read nodes.csv and links.csv."""
    nodes = pd.read_csv(directory / "nodes.csv", dtype={"id": str}).set_index("id")
    links = pd.read_csv(directory / "links.csv", dtype={"tx": str, "rx": str, "channel": "Int64"})
    return MeasuredSite(nodes.fillna({"z": 0.0}), links)
