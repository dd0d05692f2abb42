"""The estimation cycle of one channel: average the samples, estimate the emitters, and update tracks and floors."""

import numpy as np

from motefix.emitters.adaptation import ModelAdapter
from motefix.emitters.count_prior import CountPrior
from motefix.emitters.estimation import estimate_emitters
from motefix.emitters.extraction import NO_EMITTERS
from motefix.emitters.measurements import EnergyMeasurements
from motefix.emitters.noise_floor import NoiseFloorEstimator
from motefix.emitters.sample_window import SampleWindow
from motefix.emitters.sensing_matrix import SensingMatrix
from motefix.emitters.tracking import EmitterTracker
from motefix.messages import EmitterEvent
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

NOISE_UPDATE_HOLDOFF = 10
"""Empty estimates after a detection before noise floors are updated again, lest they absorb a weak, missed emitter."""
CERTAIN_PROBABILITY = 0.99
FIRST_FLOOR_TEST = 8
FLOOR_TEST_INTERVAL = 256
"""The learnt floors are tested for an emitter after FIRST_FLOOR_TEST updates, and then at this interval."""


class ChannelMonitor:
    """The state of one channel.

    Attributes:
        estimates: The latest estimates, before tracking.
        has_changed: The latest samples showed a change, or the first emitter.
    """

    def __init__(
        self, max_emitters: int, window: SampleWindow, noise_floors: NoiseFloorEstimator, tracker: EmitterTracker
    ) -> None:
        self.window, self.noise_floors, self.tracker = window, noise_floors, tracker
        self._count_prior = CountPrior(max_emitters)
        self.estimates, self.has_changed = NO_EMITTERS, False
        self._latest_inputs: tuple[SensingMatrix, EnergyMeasurements] | None = None
        self._consecutive_empty_count, self._noise_update_count = NOISE_UPDATE_HOLDOFF, 0
        self._max_used_anchor_count = 0

    def process_samples(
        self,
        t: float | None,
        anchor_indices: IntArray,
        rssi_dbm: FloatArray,
        matrix: SensingMatrix,
        is_trusted: BoolArray,
        adapter: ModelAdapter,
    ) -> list[EmitterEvent]:
        """Add one sample for each of the distinct `anchor_indices`, and return the events of the updated tracks."""
        time_s, had_emitters = t or 0.0, bool(self.estimates)
        sample_model = self.noise_floors.get_sample_model(anchor_indices)
        has_changed = self.window.add_samples(time_s, anchor_indices, rssi_dbm, *sample_model)
        if has_changed and self._latest_inputs and self.estimates.particles:
            adapter.add_scene(*self._latest_inputs, self.estimates)
            self._count_prior.add_scene(self.estimates.particles.emitter_counts)

        used = np.flatnonzero(self.window.select_current_anchors(time_s) & is_trusted)
        mean_dbm, sample_counts = self.window.mean_dbm[used], self.window.sample_counts[used]
        measurements = self.noise_floors.build_measurements(time_s, matrix, used, mean_dbm, sample_counts)
        corrections, count_prior = adapter.get_corrections(matrix), self._count_prior.get_probabilities()
        is_expected = not has_changed and (had_emitters or self._consecutive_empty_count < NOISE_UPDATE_HOLDOFF)
        self.estimates = estimate_emitters(matrix, corrections, measurements, count_prior, had_emitters=is_expected)
        self._latest_inputs = matrix, measurements
        self.has_changed = has_changed or (bool(self.estimates) and not had_emitters)

        if self.estimates:
            self._consecutive_empty_count = 0
        else:  # a change to no emitter is no missed detection
            self._consecutive_empty_count += NOISE_UPDATE_HOLDOFF + 1 if has_changed else 1
        if self._consecutive_empty_count > NOISE_UPDATE_HOLDOFF:
            is_noise = self.noise_floors.select_noise_anchors(measurements)[anchor_indices]
            self.noise_floors.add_noise_samples(time_s, anchor_indices[is_noise], rssi_dbm[is_noise])
            self._noise_update_count += 1
            if self._noise_update_count % FLOOR_TEST_INTERVAL == FIRST_FLOOR_TEST:
                floors = self.noise_floors.build_floor_measurements(time_s, matrix, np.flatnonzero(is_trusted))
                if estimate_emitters(matrix, corrections, floors, count_prior):
                    self.noise_floors = self.noise_floors.copy_prior()
                    self._consecutive_empty_count = self._noise_update_count = 0

        # Earlier estimates are superseded by one from more anchors, and by a certain detection where they had none.
        is_certain = self.estimates.probability.max(initial=0) > CERTAIN_PROBABILITY
        is_onset = is_certain and not self.tracker.list_emitters()
        restart = has_changed or is_onset or len(used) > self._max_used_anchor_count
        if restart:
            self._max_used_anchor_count = len(used)
        return self.tracker.update_tracks(t, self.estimates, matrix.anchor_spacing_m, restart=restart)
