"""One tick of tracking: detect stationary tags, predict, update, and report.

A moving tag's posterior is the prior of its next tick. A stationary tag keeps the prior from the time that it stopped,
and is updated with the average of all its readings since. Repeated readings are therefore not counted as independent,
and its covariance stays as wide as the radio map's errors make it.
"""

from dataclasses import replace

import numpy as np

from motefix.solvers.base import Estimates, SolverConfig, Surface, TagMeasurements
from motefix.solvers.radiomap.cooperation import decay_correction, update_correction
from motefix.solvers.radiomap.displacement import TrendGeometry
from motefix.solvers.radiomap.filter import build_position_prior, predict_state, update_state
from motefix.solvers.radiomap.grid_update import GridPosterior, GridUpdater
from motefix.solvers.radiomap.motion_verdict import update_verdict
from motefix.solvers.radiomap.parameters import AREA, FILTER, STATIONARITY, TRACKER
from motefix.solvers.radiomap.report import StateSummary, report_estimates
from motefix.solvers.radiomap.state import (
    Observation,
    RadioMapTrackState,
    StationarityState,
    UpdateSummary,
    create_track_state,
)
from motefix.solvers.radiomap.stationarity import (
    estimate_mobility,
    estimate_packet_variance,
    extract_averaged_links,
    update_stationarity,
)
from motefix.solvers.radiomap.windows import WindowCache
from motefix_calibration.arrays import BoolArray, FloatArray
from motefix_calibration.inference.measurements import PeerMeasurements, compute_gain_variances, extract_measurements
from motefix_calibration.inference.posterior import compute_radius95
from motefix_calibration.self_calibration.samples import TagSamples

DISPLACEMENT_TIME_RANGE_S = (0.5, 3.0)
"""The displacement that is tested for is that of one tick, but of no less or more time than this."""


class Tracker:
    """The tracking filter for one calibration. It is immutable: each step maps a `RadioMapTrackState` to a new one."""

    def __init__(self, config: SolverConfig, windows: WindowCache) -> None:
        self._config, self._model = config, config.calibration.propagation_model
        self._grid_updater = GridUpdater(windows, self._model)
        window = windows.get_window(0, config.area.tag_height)
        is_interior = window.geometry.log_exterior_density == 0
        self._map_variance = float(np.median(window.radio_map.prediction.variance[is_interior]))
        self._cell_size_m = window.geometry.step_m
        self._packet_variance = estimate_packet_variance(config.calibration.training_links)

    def create_state(self, tag_count: int) -> RadioMapTrackState:
        """Return the uninformative state of `tag_count` new tags."""
        anchor_count, floor_count = self._model.reference_points.anchor_count, len(self._config.area.floors)
        return create_track_state(tag_count, anchor_count, floor_count, self._model.gain_variance)

    def track(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, previous: RadioMapTrackState
    ) -> tuple[Estimates, RadioMapTrackState]:
        """Run one predict and update cycle, and return its estimates and the state to continue from."""
        state = self.filter_measurements(measurements, elapsed_s, previous)
        return self.build_estimates(state), keep_unlocated_states(state, previous)

    def filter_measurements(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, previous: RadioMapTrackState
    ) -> RadioMapTrackState:
        """Predict and update. In the result, `initialized` is false for a tag that no usable anchor detects."""
        elapsed_s = np.where(previous.initialized, elapsed_s, 0)
        links, peers = measurements.links, None
        joins_tags = np.minimum(links.tx, links.rx) >= measurements.anchor_count
        if joins_tags.any():
            _, peers = extract_measurements(self._model, links, measurements.tag_count)
            links = links[~joins_tags]
        geometry = self._build_trend_geometry(previous, measurements.heights_m, elapsed_s)
        stationarity = update_stationarity(previous.stationarity, links, elapsed_s, self._packet_variance, geometry)
        state = self.predict(replace(previous, stationarity=stationarity), elapsed_s)

        update_interval_s = TRACKER.update_interval_fraction * stationarity.duration_s
        due = state.last_update.age_s >= np.minimum(update_interval_s, TRACKER.max_update_interval_s)
        due |= peers is not None
        if due.any():
            observation = self._build_observation(state, due, measurements, elapsed_s[due])
            state = self.update(state, due, observation, measurements.heights_m[due], peers)

        position = state.posterior.modes.merge_components()
        covariance = self._config.calibration.accuracy.inflate_covariance(position.covariance[:, :2, :2])
        verdict = update_verdict(
            state.verdict, stationarity, elapsed_s, position.mean[:, :2], compute_radius95(covariance)
        )
        located = np.asarray(np.isfinite(state.observation.rssi_dbm).any(axis=1))
        return replace(state, initialized=located, verdict=verdict)

    def predict(self, state: RadioMapTrackState, elapsed_s: FloatArray) -> RadioMapTrackState:
        """The prediction step: propagate moving tags' posteriors and stationary tags' priors over `elapsed_s`."""
        is_stationary, config = state.stationarity.is_stationary, self._config
        start = state.posterior
        if is_stationary.any():
            start = start.replace_rows(is_stationary, state.prediction.select(is_stationary))
        mobility = estimate_mobility(state.stationarity)
        diversity_order, gain_variance = state.observation.diversity_order, self._model.gain_variance
        prediction = predict_state(start, elapsed_s, mobility, diversity_order, config.top_speed_m_s, gain_variance)
        age_at_stop_s = state.stationarity.track_age_s - state.stationarity.duration_s
        has_never_moved = is_stationary & (mobility == 0) & (age_at_stop_s <= FILTER.max_unmoved_age_s)
        jump_probability = np.where(has_never_moved, FILTER.unmoved_jump_probability, prediction.jump_probability)
        return replace(
            state,
            prediction=replace(prediction, jump_probability=jump_probability),
            cooperation=decay_correction(state.cooperation, elapsed_s, is_stationary, config.interval_s),
            last_update=replace(state.last_update, age_s=state.last_update.age_s + elapsed_s),
        )

    def update(
        self,
        state: RadioMapTrackState,
        selected: BoolArray,
        observation: Observation,
        heights_m: FloatArray,
        peers: PeerMeasurements | None,
    ) -> RadioMapTrackState:
        """The update step of the `selected` tags, each of which has a row in `observation` and `heights_m`.

        With `peers`, all tags must be selected.
        """
        prediction, previous_update = state.prediction.select(selected), state.last_update.select(selected)
        position_prior = build_position_prior(prediction, previous_update.cell_size_m)
        grid_posterior = self._grid_updater.compute_posterior(
            prediction, position_prior, observation, heights_m, with_particles=peers is not None
        )
        posterior = update_state(
            prediction, position_prior, grid_posterior, observation.uses_site_gain_prior, self._config.top_speed_m_s
        )
        cooperation = state.cooperation
        if peers is not None and grid_posterior.particles is not None:
            cooperation = update_correction(
                cooperation, self._model, grid_posterior.particles, peers, self._cell_size_m
            )
        summary = _summarize_update(previous_update, grid_posterior, state.stationarity.is_stationary[selected])
        return replace(
            state,
            posterior=state.posterior.replace_rows(selected, posterior),
            observation=state.observation.replace_rows(selected, observation),
            last_update=state.last_update.replace_rows(selected, summary),
            cooperation=cooperation,
        )

    def compute_surface(self, state: RadioMapTrackState, height_m: float) -> Surface:
        """Return the posterior density of the one tag in `state` on its floor, scaled to a maximum of 1."""
        position_prior = build_position_prior(state.prediction, state.last_update.cell_size_m)
        floor_index = state.last_update.floor_index[0]
        return self._grid_updater.compute_surface(
            state.prediction, position_prior, state.observation, height_m, floor_index
        )

    def extract_samples(
        self,
        state: RadioMapTrackState,
        heights_m: FloatArray,
        live_anchors: BoolArray,
        threshold_dbm: FloatArray | None,
    ) -> TagSamples:
        """Return each tag's averaged links, also to excluded anchors. Motion adds fading to their variance.

        A tag outside the searched area has none: forced to a position inside, it would teach the model to expect it.
        """
        stationarity = state.stationarity
        links = extract_averaged_links(stationarity.averages, np.ones(len(state), bool))
        is_inside = state.last_update.outside_probability <= AREA.outside_probability_threshold
        links = links[is_inside[np.maximum(links.tx, links.rx) - len(live_anchors)]]
        is_moving = ~stationarity.is_stationary
        variance = is_moving * STATIONARITY.fading_variance_db2 / np.maximum(state.observation.packets_per_link, 1)
        observable = _find_timed_out_links(stationarity) & live_anchors
        return TagSamples.from_links(self._model, links, observable, heights_m, variance, threshold_dbm)

    def _build_trend_geometry(
        self, state: RadioMapTrackState, heights_m: FloatArray, elapsed_s: FloatArray
    ) -> TrendGeometry:
        """Return the point about which the displacement test linearizes the model: each tag's last posterior mean."""
        position = state.posterior.modes.merge_components()
        z = np.take(self._config.area.elevations, state.last_update.floor_index) + heights_m
        speed_m_s = STATIONARITY.displacement_speed_fraction * self._config.top_speed_m_s
        return TrendGeometry(
            tag_xyz=np.column_stack([position.mean[:, :2], z]),
            position_variance=np.linalg.trace(position.covariance[:, :2, :2]),
            anchor_xyz=self._model.reference_points.anchor_xyz,
            slope_db=float(self._model.weights.trend[1]),
            displacement_variance=(speed_m_s * elapsed_s.clip(*DISPLACEMENT_TIME_RANGE_S)) ** 2,
        )

    def _build_observation(
        self, state: RadioMapTrackState, selected: BoolArray, measurements: TagMeasurements, elapsed_s: FloatArray
    ) -> Observation:
        """Reduce the averaged links of the `selected` tags to one RSSI or missed detection for each anchor.

        `elapsed_s` has a row for each selected tag, and is 0 for a new one.
        """
        stationarity, tag_count, is_new = state.stationarity, len(elapsed_s), elapsed_s == 0
        links = extract_averaged_links(stationarity.averages, selected)
        trusted = self._config.calibration.select_anchors("propagation")
        rssi_dbm, _ = extract_measurements(self._model, links, tag_count)
        rssi_dbm = np.where(trusted, rssi_dbm, np.nan).astype(np.float32)
        detected = np.isfinite(rssi_dbm)
        threshold_dbm = np.full_like(
            rssi_dbm, -np.inf if measurements.threshold_dbm is None else measurements.threshold_dbm
        )
        # A censoring anchor omits a tag far more often than it loses its packets, so that is evidence at once.
        is_observable = _find_timed_out_links(stationarity)[selected] | is_new[:, None] | np.isfinite(threshold_dbm)

        tag, link_count = np.maximum(links.tx, links.rx) - len(trusted), np.maximum(detected.sum(axis=1), 1)
        packets_per_link = np.maximum(np.bincount(tag, links.count, tag_count) / link_count, 1)
        # The map's errors change only as the tag moves, so they count as independent at most once a second.
        map_variance = self._map_variance / np.clip(elapsed_s, 0.01, 1)
        moving_weight = self._map_variance / (map_variance + STATIONARITY.fading_variance_db2 / packets_per_link)
        duration_s = stationarity.duration_s[selected]
        has_track = state.prediction.jump_probability[selected] < FILTER.unmoved_jump_probability
        is_moving = (duration_s == 0) & ~is_new
        missed_detections = is_observable & ~detected & measurements.live_anchors & trusted
        rssi_dbm, missed_detections = self._model.subtract_noise(rssi_dbm, missed_detections)
        return Observation(
            rssi_dbm=rssi_dbm,
            missed_detections=missed_detections,
            threshold_dbm=threshold_dbm,
            likelihood_weight=np.where(is_moving, moving_weight, 1).astype(np.float32),
            is_moving=is_moving,
            uses_site_gain_prior=(duration_s > FILTER.gain_hold_s) | ~has_track,
            site_gain_variance=compute_gain_variances(self._model, links, tag_count)[:, 0],
            packets_per_link=packets_per_link,
            diversity_order=np.bincount(tag, minlength=tag_count) / link_count,
        )

    def build_estimates(self, state: RadioMapTrackState) -> Estimates:
        """Reduce each posterior to a position at the end of the tick, with a covariance scaled by cross-validation."""
        is_moving = ~state.stationarity.is_stationary
        mean_reading_age_s = is_moving * self._config.interval_s / 2
        position = state.posterior.modes.project_position(mean_reading_age_s).merge_components()

        measurement_weight = is_moving * TRACKER.max_measurement_weight * self._estimate_map_fraction(state) ** 2
        xy = position.mean + measurement_weight[:, None] * (state.last_update.measurement_xy - position.mean)
        return report_estimates(self._config, self.summarize_state(state), xy, position.covariance)

    def summarize_state(self, state: RadioMapTrackState) -> StateSummary:
        """Extract the inputs of `report_estimates` from the state after an update.

        The site's errors were cross-validated at fixed positions. A moving tag keeps only the part that persists.
        """
        covariance_factor = np.where(state.observation.is_moving, self._estimate_map_fraction(state), 1)
        return StateSummary(
            state.initialized, state.verdict.stationary_s, covariance_factor, state.last_update, state.cooperation
        )

    def _estimate_map_fraction(self, state: RadioMapTrackState) -> FloatArray:
        """Return the part of the variance of a moving tag's readings that is the map's error, and so persists."""
        packet_variance = STATIONARITY.fading_variance_db2 + self._packet_variance
        sampling_variance = packet_variance / np.maximum(state.observation.packets_per_link, 1)
        fraction: FloatArray = self._map_variance / (self._map_variance + sampling_variance)
        return fraction


def _find_timed_out_links(stationarity: StationarityState) -> BoolArray:
    """Mark the links (tag_count, anchor_count) that have had no reading for longer than packet loss explains."""
    timeout_s = TRACKER.missed_detection_intervals * stationarity.link_interval_s
    return np.asarray(stationarity.link_age_s > np.maximum(TRACKER.min_missed_detection_s, timeout_s)[:, None])


def keep_unlocated_states(state: RadioMapTrackState, previous: RadioMapTrackState) -> RadioMapTrackState:
    """Return `state`, with the rows of `previous` for the tags that were not located in this tick."""
    if state.initialized.all():
        return state
    return state.replace_rows(~state.initialized, previous.select(~state.initialized))


def _summarize_update(
    previous: UpdateSummary, grid_posterior: GridPosterior, is_stationary: BoolArray
) -> UpdateSummary:
    """Record the by-products of an update. After a tag's first update, its floor changes only with hysteresis."""
    probabilities = grid_posterior.floor_probabilities
    changes_floor = (previous.age_s == 0) | (probabilities.max(axis=1) > FILTER.floor_change_probability)
    uses_all_readings = is_stationary | (previous.age_s == 0)
    rate = np.where(uses_all_readings, 1, -np.expm1(-previous.age_s / TRACKER.outside_time_constant_s))
    outside_probability = (1 - rate) * previous.outside_probability + rate * grid_posterior.outside_probability
    distance_rate = rate * grid_posterior.outside_probability / np.maximum(outside_probability, 1e-9)
    distance_change = grid_posterior.outside_squared_distance - previous.outside_squared_distance
    return UpdateSummary(
        age_s=np.zeros(len(previous)),
        reduced_chi_square=grid_posterior.reduced_chi_square,
        measurement_xy=grid_posterior.position.mean[:, -1],
        median_offset_m=grid_posterior.median_offset_m,
        floor_index=np.where(changes_floor, probabilities.argmax(axis=1), previous.floor_index),
        jump_probability=grid_posterior.position.weight[:, -1],
        cell_size_m=grid_posterior.cell_size_m,
        outside_probability=outside_probability,
        outside_squared_distance=previous.outside_squared_distance + distance_rate * distance_change,
    )
