"""Candidate positions of each tag sample: a fixed importance sample, on which every E step is evaluated.

The proposal is a heavy-tailed density around the sample's strongest anchors. It does not depend on the model, so the
basis functions are evaluated once, and the cost is independent of the size of the site.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motefix_calibration.arrays import FloatArray, IntArray
from motefix_calibration.geometry import ReferencePoints, SearchArea, compute_anchor_spacing, compute_distances
from motefix_calibration.self_calibration.samples import TagSamples

GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class CandidateParameters:
    """Trade-offs between time and position error on the sites of docs/accuracy.md."""

    candidate_count: int = 128
    max_anchors: int = 24
    """Each sample uses this many of the anchors nearest to it. Choosing them by RSSI would bias their gains."""
    centre_anchor_count: int = 4
    """The proposal is centred on this many of the strongest anchors."""
    relative_scale: float = 0.7
    """The proposal's scale, as a fraction of the distance from its centre to those anchors."""
    min_scale_m: float = 0.5
    box_margin_spacings: float = 0.3
    exterior_margin: float = 1.0
    """Without stated bounds, candidates reach this fraction of the anchors' extent beyond them."""
    exterior_density: float = 0.1
    """The relative prior density just outside. It falls with the square of the distance."""


PARAMETERS = CandidateParameters()


class Candidates(NamedTuple):
    """The importance sample."""

    xyz: FloatArray
    """(sample_count, candidate_count, 3)"""
    floor: IntArray
    """(sample_count,): that of the strongest anchor."""
    log_mass: FloatArray
    """(sample_count, candidate_count): the log of the area that each represents, discounted outside the bounds."""
    anchor_indices: IntArray
    """(sample_count, link_count): the anchors that the sample uses."""


def draw_candidates(points: ReferencePoints, area: SearchArea, samples: TagSamples) -> Candidates:
    """Map a Fibonacci lattice through the quantile function of a product of Cauchy densities, truncated near `area`."""
    rssi_dbm = np.nan_to_num(samples.rssi_dbm, nan=-np.inf)
    strongest = np.argsort(-rssi_dbm, axis=1)[:, : PARAMETERS.centre_anchor_count]
    # An undetected anchor among them is replaced by the strongest one.
    strongest = np.where(np.isfinite(np.take_along_axis(rssi_dbm, strongest, axis=1)), strongest, strongest[:, :1])
    strongest_xy = points.xyz[strongest, :2]
    centre = np.median(np.concatenate([strongest_xy[:, :1], strongest_xy], axis=1), axis=1)
    spread = np.median(np.linalg.norm(strongest_xy - centre[:, None], axis=2), axis=1)
    scale = np.maximum(PARAMETERS.relative_scale * spread, PARAMETERS.min_scale_m)[:, None, None]

    index = np.arange(PARAMETERS.candidate_count)
    lattice = np.column_stack([(index + 0.5) / len(index), (index * GOLDEN_RATIO_CONJUGATE + 0.5) % 1])
    spacing_m = compute_anchor_spacing(points)
    corners = np.reshape(area.bounds, (2, 2)) if area.is_bounded else _enclose_anchors(points, samples, spacing_m)
    margin = 0 if area.is_bounded else PARAMETERS.exterior_margin * np.ptp(corners, axis=0).max()
    low, high = (np.arctan((corner - centre[:, None]) / scale) for corner in (corners[0] - margin, corners[1] + margin))
    offset = np.tan(low + (high - low) * lattice)
    xy = centre[:, None] + scale * offset
    log_mass = np.log(np.maximum((high - low) * scale * (1 + offset**2), 1e-9)).sum(axis=2) - np.log(len(index))
    exterior = np.linalg.norm(xy - np.clip(xy, *corners), axis=2) / spacing_m
    log_mass += (exterior > 1e-6) * np.log(PARAMETERS.exterior_density / (1 + exterior) ** 2)

    floor = points.floor[strongest[:, 0]]
    z = np.interp(floor, area.floors, area.elevations) + samples.height_m
    xyz = np.dstack([xy, np.broadcast_to(z[:, None], log_mass.shape)])

    distance = compute_distances(np.column_stack([centre, z]), points.anchor_xyz)
    distance[np.isnan(samples.rssi_dbm) & ~samples.missed_detections] = np.inf
    return Candidates(xyz, floor, log_mass, np.argsort(distance, axis=1)[:, : PARAMETERS.max_anchors])


def _enclose_anchors(points: ReferencePoints, samples: TagSamples, spacing_m: float) -> FloatArray:
    """Return the low and high corners of a box around the survey points and the anchors that detect some sample."""
    xy = np.r_[points.anchor_xyz[np.isfinite(samples.rssi_dbm).any(axis=0)], points.xyz[points.anchor_count :]][:, :2]
    margin_m = PARAMETERS.box_margin_spacings * spacing_m
    return np.array([xy.min(axis=0) - margin_m, xy.max(axis=0) + margin_m])
