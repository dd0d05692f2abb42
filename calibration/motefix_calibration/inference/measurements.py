"""Convert the link statistics of tags into the measurements that the propagation model predicts.

In every `links` argument, node indices are the anchors first, then the tags.
"""

from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.propagation.model import PropagationModel
from motefix_calibration.reciprocal_links import ReciprocalLinks


class PeerMeasurements(NamedTuple):
    """The links between tags, which are indexed from 0."""

    first_tag: IntArray
    """(pair_count,)"""
    second_tag: IntArray
    rssi_dbm: FloatArray
    transmits: BoolArray
    """(tag_count,): some node detected the tag."""
    receives: BoolArray
    """(tag_count,): the tag detected another tag."""


def compute_gain_variances(model: PropagationModel, links: LinkStatistics, tag_count: int) -> FloatArray:
    """Return the prior variance of each tag's gain, (tag_count, 1). It is lower for a tag that also receives."""
    anchor_count = model.reference_points.anchor_count
    transmits, receives = (_find_present_tags(nodes, anchor_count, tag_count) for nodes in (links.tx, links.rx))
    variances: FloatArray = np.where(transmits & receives, model.two_way_gain_variance, model.gain_variance)[:, None]
    return variances


def extract_measurements(
    model: PropagationModel, links: LinkStatistics, tag_count: int
) -> tuple[FloatArray, PeerMeasurements]:
    """Combine directions and channels, and remove the gain asymmetries.

    Returns:
        The RSSI in dBm, (tag_count, anchor_count), comparable with `model.predict_rssi` and NaN if undetected; and
        the links between tags.
    """
    anchor_count = model.reference_points.anchor_count
    pairs, pair_dbm = combine_tag_links(model, links, tag_count)
    pair_dbm[pairs.uncorrected_dbm <= model.sensitivity_dbm] = model.sensitivity_dbm

    between_tags = pairs.low_node >= anchor_count
    to_anchor = ~between_tags & (pairs.high_node >= anchor_count)
    rssi_dbm = np.full((tag_count, anchor_count), np.nan)
    rssi_dbm[pairs.high_node[to_anchor] - anchor_count, pairs.low_node[to_anchor]] = pair_dbm[to_anchor]

    from_other_tag = (links.tx >= anchor_count) & (links.tx != links.rx)
    peers = PeerMeasurements(
        first_tag=pairs.low_node[between_tags] - anchor_count,
        second_tag=pairs.high_node[between_tags] - anchor_count,
        rssi_dbm=pair_dbm[between_tags],
        transmits=_find_present_tags(links.tx, anchor_count, tag_count),
        receives=_find_present_tags(links.rx[from_other_tag], anchor_count, tag_count),
    )
    return rssi_dbm, peers


def combine_tag_links(
    model: PropagationModel, links: LinkStatistics, tag_count: int
) -> tuple[ReciprocalLinks, FloatArray]:
    """Group `links` by pair of nodes. Also return each pair's RSSI in dBm, free of the radios' gain asymmetries."""
    anchor_count, pairs = model.reference_points.anchor_count, ReciprocalLinks.from_statistics(links)
    asymmetries = pairs.estimate_gain_asymmetries(anchor_count + tag_count, model.gain_asymmetries[:anchor_count])
    offsets = np.r_[asymmetries[:anchor_count], model.weights.asymmetry_gain * asymmetries[anchor_count:]]
    pair_dbm = pairs.compute_reciprocal_rssi(asymmetries, model.frequency_diversity_gain)
    return pairs, pair_dbm - offsets[pairs.low_node] - offsets[pairs.high_node]


def _find_present_tags(node_indices: IntArray, anchor_count: int, tag_count: int) -> BoolArray:
    """Return, for each tag, whether its node index occurs in `node_indices`."""
    return np.bincount(node_indices, minlength=anchor_count + tag_count)[anchor_count:] > 0
