"""Detection of unlisted ids that are anchors under another name, from the pattern of their links.

A radio never hears itself. An anchor's second id therefore has links to the anchors around that anchor, stronger to the
nearer ones, but none to the anchor itself. A tag lacks links mostly to distant anchors. The matches must also make the
links between anchors reciprocal.
"""

import numpy as np

from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.geometry import MIN_DISTANCE_M

MIN_MATCHED_FRACTION = 0.5
"""Of the candidate anchors."""
MIN_MATCH_COUNT = 3
NEIGHBOUR_WEIGHT = 2.0
"""Gives the overlap of an id's links with an anchor's neighbours the range of the correlation, -1 to 1."""
MIN_RECIPROCAL_FRACTION = 0.7
"""Of the links between matched anchors. Tags at the edge of an anchor's range give about half."""
MIN_RECIPROCAL_CORRELATION = 0.6
MAX_NOISE_DB = 2.0
"""Of each direction of a link. Links that agree within this are reciprocal, however little they vary."""


def find_probable_aliases(rssi: FloatArray, anchor_xyz: FloatArray, is_candidate: BoolArray) -> dict[int, int]:
    """Return the row of `rssi` that each matched anchor seems to be, or nothing if the evidence is weak.

    `rssi` is `(id_count, anchor_count)` in dB on a positive scale, with 0 where there is no link. `is_candidate` marks
    the anchors that have links in only one direction under their listed id.
    """
    rows = np.flatnonzero(np.count_nonzero(rssi, axis=1) >= 2)
    candidate_count = int(is_candidate.sum())
    required_count = max(MIN_MATCH_COUNT, MIN_MATCHED_FRACTION * candidate_count)
    if min(len(rows), candidate_count) < required_count:
        return {}
    rssi = rssi[rows].astype(float)
    has_link = rssi > 0
    distances_m = np.linalg.norm(anchor_xyz[:, None] - anchor_xyz, axis=2)
    scores = _correlate_with_proximity(rssi, has_link, -np.log(np.maximum(distances_m, MIN_DISTANCE_M)))
    scores += NEIGHBOUR_WEIGHT * (_compute_neighbour_overlap(has_link, distances_m) - 0.5)
    # The anchor must lie among those that the id has links to, and not beyond them.
    from_strongest_m = distances_m[rssi.argmax(axis=1)]
    is_among_links = from_strongest_m <= (from_strongest_m * has_link).max(axis=1, keepdims=True)
    scores[has_link | ~is_candidate | ~is_among_links] = 0

    matches: dict[int, int] = {}
    for row in np.argsort(-scores.max(axis=1), kind="stable").tolist():
        anchor = int(scores[row].argmax())
        if scores[row, anchor] > 0:
            matches[anchor] = row
            scores[:, anchor] = 0
    if len(matches) < required_count or not _are_links_reciprocal(rssi[np.ix_(list(matches.values()), list(matches))]):
        return {}
    return {anchor: int(rows[row]) for anchor, row in matches.items()}


def _are_links_reciprocal(rssi: FloatArray) -> bool:
    """Return whether most links in the square matrix `rssi` exist in both directions, with similar strength."""
    has_link = rssi > 0
    is_mutual = has_link & has_link.T
    if is_mutual.sum() < MIN_RECIPROCAL_FRACTION * max(int(has_link.sum()), 1):
        return False
    # For symmetric data, 1 - semivariance / variance is the correlation of the two directions.
    semivariance = np.mean((rssi - rssi.T)[is_mutual] ** 2) / 2
    return bool(semivariance <= max((1 - MIN_RECIPROCAL_CORRELATION) * float(rssi[is_mutual].var()), MAX_NOISE_DB**2))


def _compute_neighbour_overlap(has_link: BoolArray, distances_m: FloatArray) -> FloatArray:
    """Return for each id with k links, and each anchor, the fraction of the links that go to its k nearest anchors."""
    ranks = np.array([np.sort(distances).searchsorted(distances - 1e-6) for distances in distances_m], np.int16)
    return np.array([(ranks[:, links] <= links.sum()).mean(axis=1) for links in has_link])


def _correlate_with_proximity(rssi: FloatArray, has_link: BoolArray, proximity: FloatArray) -> FloatArray:
    """Return for each id and anchor the Pearson r, over the id's links, of RSSI and proximity to the anchor."""
    weights = has_link / has_link.sum(axis=1, keepdims=True)
    deviations = (rssi - (weights * rssi).sum(axis=1, keepdims=True)) * has_link
    covariance = (weights * deviations) @ proximity
    rssi_variance = (weights * deviations**2).sum(axis=1, keepdims=True)
    proximity_variance = weights @ proximity**2 - (weights @ proximity) ** 2
    correlation: FloatArray = covariance / np.sqrt(np.maximum(rssi_variance * proximity_variance, 1e-9))
    return correlation
