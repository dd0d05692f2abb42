"""Grid-based Bayesian localization: p(cell | RSSI) ∝ p(cell) ∫ p(RSSI | cell, gain) p(gain) d gain."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from motefix.solvers.base import Estimates, Solver, SolverConfig, Surface, TagMeasurements, TrackingStep
from motefix.solvers.radiomap.layout import WindowLayout
from motefix.solvers.radiomap.parameters import AREA, LOCATE_WINDOW, TRACKING_WINDOW
from motefix.solvers.radiomap.report import widen_outside_covariance
from motefix.solvers.radiomap.smoother import RadioMapSmoother
from motefix.solvers.radiomap.state import RadioMapTrackState
from motefix.solvers.radiomap.tracker import Tracker
from motefix.solvers.radiomap.windows import SearchWindow, WindowCache
from motefix.solvers.state import TrackState
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.inference.cooperation import DOUBLE_COUNTING_FACTOR, propagate_beliefs
from motefix_calibration.inference.likelihood import LikelihoodScores
from motefix_calibration.inference.measurements import PeerMeasurements, compute_gain_variances, extract_measurements
from motefix_calibration.inference.posterior import POOR_FIT_CHI_SQUARE, ParticleSet, compute_radius95
from motefix_calibration.progress import report_progress
from motefix_calibration.self_calibration.fitting import self_calibrate
from motefix_calibration.self_calibration.samples import TagSamples

MAX_PREBUILT_WINDOWS = 32
"""On a site with more, `precompute_tables` builds none: each is built when a tag enters it."""


class _AnchorMeasurements(NamedTuple):
    """The likelihood's inputs, with one row for each tag."""

    heights_m: FloatArray
    rssi_dbm: FloatArray
    missed_detections: BoolArray
    gain_variance: FloatArray
    threshold_dbm: FloatArray | None
    """(anchor_count,): as in `TagMeasurements`."""


class _Posteriors(NamedTuple):
    """What its links to anchors show of each tag."""

    particles: ParticleSet
    poor_fit: BoolArray
    outside_probability: FloatArray
    outside_squared_distance: FloatArray


class RadioMapSolver(Solver):
    """The posterior over a grid, refined by the links between tags and by self-calibration on stationary tags."""

    def __init__(self, config: SolverConfig) -> None:
        super().__init__(config)
        layout = WindowLayout(config, TRACKING_WINDOW)
        self._tracking_windows = WindowCache(config, config.calibration.propagation_model, layout)
        self._tracker = Tracker(config, self._tracking_windows)

    @override
    def precompute_tables(self) -> None:
        group_count = len(self._tracking_windows.layout.groups)
        if group_count <= MAX_PREBUILT_WINDOWS:
            for group_index in range(group_count):
                self._tracking_windows.get_window(group_index, self.config.area.tag_height)

    @cached_property
    def _locate_windows(self) -> WindowCache:
        """The windows of `locate` under the calibration as it was given."""
        return self._build_windows(self.config)

    @staticmethod
    def _build_windows(config: SolverConfig) -> WindowCache:
        """Return one fine window for each building, or windows like the tracker's if a building is too large."""
        layout = WindowLayout(config, LOCATE_WINDOW)
        if len(layout.groups) > layout.building_count:
            layout = WindowLayout(config, TRACKING_WINDOW)
        return WindowCache(config, config.calibration.propagation_model, layout)

    @override
    def smooth(self, steps: Iterable[TrackingStep]) -> Iterator[Estimates]:
        """Run the filter, and a Rauch-Tung-Striebel backward pass over its predictions and posteriors."""
        return RadioMapSmoother(self.config, self._tracker).smooth(steps)

    def create_state(self, tag_count: int) -> RadioMapTrackState:
        """Return the uninformative filter state of `tag_count` new tags."""
        return self._tracker.create_state(tag_count)

    def track(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, state: TrackState
    ) -> tuple[Estimates, RadioMapTrackState]:
        """Run one predict and update cycle of the interacting multiple model filter."""
        assert isinstance(state, RadioMapTrackState)
        return self._tracker.track(measurements, elapsed_s, state)

    @override
    def extract_samples(
        self, state: TrackState, heights_m: FloatArray, live_anchors: BoolArray, threshold_dbm: FloatArray | None
    ) -> tuple[TagSamples, FloatArray]:
        assert isinstance(state, RadioMapTrackState)
        samples = self._tracker.extract_samples(state, heights_m, live_anchors, threshold_dbm)
        return samples, state.stationarity.duration_s

    def compute_surface(self, state: TrackState, height_m: float) -> Surface | None:
        """Return the tag's posterior density on its floor, or None if it was never located."""
        assert isinstance(state, RadioMapTrackState)
        return self._tracker.compute_surface(state, height_m) if state.initialized[0] else None

    def locate(self, measurements: TagMeasurements) -> Estimates:
        """Return the geometric median of each tag's posterior, after self-calibration and belief propagation."""
        windows = self._build_self_calibrated_windows(measurements)
        calibration = windows.config.calibration
        inputs, peers = _extract_inputs(calibration, measurements)
        posteriors = self._compute_posteriors(windows, inputs)
        particles, xy, covariance = self._fuse_peer_links(windows, posteriors.particles, peers)
        covariance, outside_bounds = widen_outside_covariance(
            calibration.inflate_covariance(covariance, xy),
            posteriors.outside_probability,
            posteriors.outside_squared_distance,
        )
        xy[np.isnan(inputs.rssi_dbm).all(axis=1)] = np.nan
        floor = particles.estimate_floor()
        return Estimates(xy, covariance, compute_radius95(covariance), floor, posteriors.poor_fit, outside_bounds)

    def _build_self_calibrated_windows(self, measurements: TagMeasurements) -> WindowCache:
        """Fit the calibration to the tags of `measurements`, and return the search windows under the result."""
        calibration = self.config.calibration
        samples = TagSamples.from_links(
            calibration.propagation_model,
            measurements.links,
            measurements.live_anchors,
            measurements.heights_m,
            np.zeros(measurements.tag_count),
            measurements.threshold_dbm,
        )
        if self.config.area.is_bounded:  # forced to positions inside, outside tags would teach the model to expect them
            inputs, _ = _extract_inputs(calibration, measurements)
            outside_probability = np.zeros(len(samples))
            for batch, window, scores in _score_tags(self._tracking_windows, inputs):
                outside_probability[batch], _ = window.estimate_outside(scores.log_likelihood)
            samples = samples[outside_probability <= AREA.outside_probability_threshold]
        fitted = self_calibrate(calibration, self.config.area, samples)
        return (
            self._locate_windows
            if fitted is calibration
            else self._build_windows(replace(self.config, calibration=fitted))
        )

    def _compute_posteriors(self, windows: WindowCache, inputs: _AnchorMeasurements) -> _Posteriors:
        """Return each tag's posterior given its links to anchors alone, by importance sampling in its window."""
        reduced_chi_square, outside_probability, outside_squared_distance = np.empty((3, len(inputs.heights_m)))
        batches, particle_sets = [], []
        for batch, window, scores in _score_tags(windows, inputs):
            rssi_dbm = inputs.rssi_dbm[np.ix_(batch, window.geometry.anchor_indices)]
            outside_probability[batch], outside_squared_distance[batch] = window.estimate_outside(scores.log_likelihood)
            particles, reduced_chi_square[batch] = window.radio_map.sample_posterior(rssi_dbm, scores)
            particle_sets.append(particles)
            batches.append(batch)
        particles = ParticleSet.concatenate(particle_sets).select_tags(np.argsort(np.concatenate(batches)))
        poor_fit = reduced_chi_square > POOR_FIT_CHI_SQUARE
        return _Posteriors(particles, poor_fit, outside_probability, outside_squared_distance)

    def _fuse_peer_links(
        self, windows: WindowCache, independent: ParticleSet, peers: PeerMeasurements
    ) -> tuple[ParticleSet, FloatArray, FloatArray]:
        """Reweight the posteriors by belief propagation between tags. Return them, the positions and covariances."""
        cell_size_m = min(group.step_m for group in windows.layout.groups)
        particles = propagate_beliefs(windows.config.calibration.propagation_model, independent, peers)
        xy, covariance = particles.estimate_position(cell_size_m)
        if particles is not independent:
            _, independent_covariance = independent.estimate_position(cell_size_m)
            covariance += DOUBLE_COUNTING_FACTOR * (independent_covariance - covariance)
        return particles, xy, covariance


def _extract_inputs(
    calibration: Calibration, measurements: TagMeasurements
) -> tuple[_AnchorMeasurements, PeerMeasurements]:
    """Reduce the links to one RSSI or missed detection for each tag and trusted anchor, and to peer links."""
    model, trusted = calibration.propagation_model, calibration.select_anchors("propagation")
    rssi_dbm, peers = extract_measurements(model, measurements.links, measurements.tag_count)
    rssi_dbm[:, ~trusted] = np.nan
    rssi_dbm, missed_detections = model.subtract_noise(
        rssi_dbm, np.isnan(rssi_dbm) & measurements.live_anchors & trusted
    )
    gain_variance = compute_gain_variances(model, measurements.links, measurements.tag_count)
    inputs = _AnchorMeasurements(
        measurements.heights_m, rssi_dbm, missed_detections, gain_variance, measurements.threshold_dbm
    )
    return inputs, peers


def _score_tags(
    windows: WindowCache, inputs: _AnchorMeasurements
) -> Iterator[tuple[IntArray, SearchWindow, LikelihoodScores]]:
    """Yield batches of tag indices, each with its window and the likelihood at that window's cells."""
    with report_progress("locating", "tag", len(inputs.heights_m)) as advance:
        for batch, window in windows.batch_tags(inputs.rssi_dbm, inputs.heights_m):
            anchors = window.geometry.anchor_indices
            links = np.ix_(batch, anchors)
            threshold_dbm = None if inputs.threshold_dbm is None else inputs.threshold_dbm[anchors]
            scores = window.radio_map.likelihood.compute_mixture_scores(
                inputs.rssi_dbm[links], inputs.missed_detections[links], inputs.gain_variance[batch], threshold_dbm
            )
            yield batch, window, scores
            advance(len(batch))
