"""Corrections of tracked positions from the links between tags.

They are applied to the reported estimate only. Fed back into the filter, a tag's own information would return to it
through its neighbours and be counted twice.
"""

from dataclasses import replace

import numpy as np

from motefix.solvers.radiomap.parameters import STATIONARITY, TRACKER
from motefix.solvers.radiomap.state import CooperativeCorrection
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.inference.cooperation import DOUBLE_COUNTING_FACTOR, propagate_beliefs
from motefix_calibration.inference.measurements import PeerMeasurements
from motefix_calibration.inference.posterior import ParticleSet
from motefix_calibration.propagation.model import PropagationModel


def decay_correction(
    correction: CooperativeCorrection, elapsed_s: FloatArray, is_stationary: BoolArray, interval_s: float
) -> CooperativeCorrection:
    """Decay the weight of the moving averages over `elapsed_s`: slowly for stationary tags, quickly for moving ones."""
    moving_time_constant_s = TRACKER.cooperation_time_constant_s
    time_constant_s = np.where(is_stationary, STATIONARITY.averaging_time_constant_s, moving_time_constant_s)
    sample_count = correction.sample_count * np.exp(-elapsed_s / time_constant_s)
    max_sample_count = np.where(is_stationary, np.inf, moving_time_constant_s / interval_s)
    return replace(correction, sample_count=np.minimum(sample_count, max_sample_count))


def update_correction(
    correction: CooperativeCorrection,
    model: PropagationModel,
    particles: ParticleSet,
    peers: PeerMeasurements,
    cell_size_m: float,
) -> CooperativeCorrection:
    """Add the effect of one iteration of belief propagation on `particles` to the moving averages."""
    independent_xy, independent_covariance = particles.compute_moments()
    joint_xy, joint_covariance = propagate_beliefs(model, particles, peers, iteration_count=1).compute_moments()
    independent_variance = np.linalg.trace(independent_covariance) + cell_size_m**2
    joint_variance = np.linalg.trace(joint_covariance) + cell_size_m**2
    variance_reduction = (1 - DOUBLE_COUNTING_FACTOR) * (1 - joint_variance / independent_variance)

    has_peer = np.bincount(np.r_[peers.first_tag, peers.second_tag], minlength=len(correction)) > 0
    sample_count = correction.sample_count + has_peer
    rate = has_peer / np.maximum(sample_count, 1)
    return CooperativeCorrection(
        correction.offset_m + rate[:, None] * (joint_xy - independent_xy - correction.offset_m),
        correction.variance_reduction + rate * (variance_reduction - correction.variance_reduction),
        sample_count,
    )


def apply_correction(
    correction: CooperativeCorrection, xy: FloatArray, covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `xy` shifted and `covariance` reduced. A correction fades out once its sample count is below 1."""
    weight = np.minimum(correction.sample_count, 1)
    covariance_factor = 1 - weight * correction.variance_reduction
    return xy + weight[:, None] * correction.offset_m, covariance * covariance_factor[:, None, None]
