"""Indoor propagation at 2.4 GHz, and the reception and RSSI measurement of a CC2420.

For a link of length d and a transmit power of 0 dBm, the received power in dBm is

    P(d) = P(1 m) - 10 n log10(d) - obstruction - shadowing + 10 log10(Rician fade) + antenna patterns + gains.

The model is reciprocal and, apart from a few time-varying multipath components, fixed in space.
"""

from dataclasses import dataclass

import numpy as np

from motefix.simulator.building import Building
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray

WAVELENGTH_M = 0.123


@dataclass(frozen=True)
class ChannelParameters:
    """Chosen so that a log-distance fit gives the exponent (2.5 to 4) and residual (4 to 8 dB) of an office."""

    power_at_1m_dbm: float = -46.0
    path_loss_exponent: float = 2.0
    wall_loss_range_db: tuple[float, float] = (1.0, 4.0)
    floor_loss_db: float = 13.0
    max_obstruction_db: float = 45.0
    """The loss of walls and floors saturates here, because the signal diffracts around them."""

    shadowing_wave_count: int = 24
    shadowing_db: float = 2.5
    shadowing_length_m: float = 6.0
    """Correlation length of the shadowing field."""
    antenna_pattern_db: float = 1.5
    """Amplitude of each antenna's gain over azimuth."""

    multipath_count: int = 24
    time_varying_multipath_count: int = 2
    """Components that model reflections off people and doors, so that a static link also varies."""
    rician_k_at_1m: float = 20.0
    """Ratio of direct to scattered power. It falls with distance and obstruction."""
    delay_spread_s: float = 40e-9

    rssi_noise_db: float = 0.8
    noise_floor_dbm: float = -98.0
    sensitivity_dbm: float = -94.0
    collision_probability: float = 0.05


PARAMETERS = ChannelParameters()


class ChannelModel:
    """One random realization of the channel between `radio_count` radios in a building."""

    def __init__(self, building: Building, radio_count: int, gain_std_db: float, rng: np.random.Generator) -> None:
        self._building, self._rng = building, rng
        wave_count, multipath_count = PARAMETERS.shadowing_wave_count, PARAMETERS.multipath_count
        self._cumulative_losses_db = [
            *(np.cumsum(rng.uniform(*PARAMETERS.wall_loss_range_db, count)) for count in building.room_grid),
            PARAMETERS.floor_loss_db * np.arange(building.floor_count),
        ]
        self._shadowing_wave_vectors = rng.normal(0, 2 * np.pi / PARAMETERS.shadowing_length_m / 2, (3, wave_count))
        self._shadowing_phases = rng.uniform(0, 2 * np.pi, wave_count)
        directions = rng.normal(size=(3, multipath_count))
        self._multipath_wave_vectors = 2 * np.pi / WAVELENGTH_M * directions / np.linalg.norm(directions, axis=0)
        self._multipath_delays_s = rng.exponential(PARAMETERS.delay_spread_s, multipath_count)
        is_time_varying = np.arange(multipath_count) < PARAMETERS.time_varying_multipath_count
        self._doppler_rad_per_s = rng.uniform(0.05, 0.5, multipath_count) * is_time_varying
        self.gain_db = rng.normal(0, gain_std_db, radio_count)
        """Each radio's gain, in both transmission and reception."""
        self.rssi_offset_db = rng.normal(0, gain_std_db / 2, radio_count)
        """The bias of each radio's RSSI register."""
        self._orientation = rng.uniform(0, np.pi, radio_count)
        self._noise_floor_dbm = rng.normal(PARAMETERS.noise_floor_dbm, 1.5, radio_count)

    def compute_received_power(self, xyz: FloatArray, tx: IntArray, rx: IntArray, channel: int, t: float) -> FloatArray:
        """Return the power in dBm, shape (len(tx), len(rx)), at time `t`. `xyz` holds the position of every radio."""
        tx_xyz, rx_xyz = xyz[tx], xyz[rx]
        dx, dy, dz = (rx_xyz[None, :, axis] - tx_xyz[:, None, axis] for axis in range(3))
        distance_m = np.sqrt(np.maximum(dx**2 + dy**2 + dz**2, 0.01))
        obstruction_db = self._compute_obstruction(tx_xyz, rx_xyz)
        mean_dbm = (
            PARAMETERS.power_at_1m_dbm
            - 10 * PARAMETERS.path_loss_exponent * np.log10(distance_m)
            - obstruction_db
            - self._compute_shadowing(tx_xyz, rx_xyz, distance_m)
        )
        rician_k = PARAMETERS.rician_k_at_1m / distance_m * 10 ** (-obstruction_db / 20)
        fade = np.abs(np.sqrt(rician_k) + self._sum_multipath(tx_xyz, rx_xyz, channel, t)) ** 2 / (rician_k + 1)
        azimuth = np.arctan2(dy, dx)
        pattern = np.cos(2 * (azimuth - self._orientation[tx, None])) + np.cos(2 * (azimuth - self._orientation[rx]))
        pattern_db = PARAMETERS.antenna_pattern_db * pattern
        power_dbm: FloatArray = mean_dbm + 10 * np.log10(fade) + pattern_db + self.gain_db[tx, None] + self.gain_db[rx]
        return power_dbm

    def sample_reception(self, power_dbm: FloatArray, rx: IntArray) -> tuple[BoolArray, FloatArray]:
        """Draw whether each packet of `power_dbm` (sender_count, len(rx)) is received, and its measured RSSI."""
        margin_db = power_dbm - PARAMETERS.sensitivity_dbm - (self._noise_floor_dbm[rx] - PARAMETERS.noise_floor_dbm)
        reception_probability = (1 - PARAMETERS.collision_probability) * (1 + np.tanh(margin_db / 1.5)) / 2
        is_received = self._rng.random(power_dbm.shape) < reception_probability
        return is_received, self.sample_rssi(10 ** (power_dbm / 10), rx)

    def sample_rssi(self, power_mw: FloatArray, rx: IntArray) -> FloatArray:
        """Draw the RSSI in dBm that radios `rx` measure: signal plus noise, with nonlinearity, in steps of 1 dB."""
        total_dbm = 10 * np.log10(power_mw + 10 ** (self._noise_floor_dbm[rx] / 10))
        nonlinearity_db = 0.8 * np.sin(total_dbm / 2.5)
        noise_db = self._rng.normal(0, PARAMETERS.rssi_noise_db, total_dbm.shape)
        measured_dbm = total_dbm + nonlinearity_db + self.rssi_offset_db[rx] + noise_db
        rssi_dbm: FloatArray = np.clip(measured_dbm.round(), -105, 0)
        return rssi_dbm

    def _compute_obstruction(self, tx_xyz: FloatArray, rx_xyz: FloatArray) -> FloatArray:
        """Return the saturating sum, in dB, of the losses of the walls and floors that each link crosses."""
        tx_rooms, rx_rooms = self._building.find_rooms(tx_xyz), self._building.find_rooms(rx_xyz)
        total_db = np.add.reduce(
            [
                np.abs(losses_db[tx_rooms[:, axis], None] - losses_db[rx_rooms[:, axis]])
                for axis, losses_db in enumerate(self._cumulative_losses_db)
            ]
        )
        obstruction_db: FloatArray = PARAMETERS.max_obstruction_db * np.tanh(total_db / PARAMETERS.max_obstruction_db)
        return obstruction_db

    def _compute_shadowing(self, tx_xyz: FloatArray, rx_xyz: FloatArray, distance_m: FloatArray) -> FloatArray:
        """Return the normalized line integral, in dB, of a random field along each link (network shadowing model).

        The field is a sum of plane waves. The mean of one between the phases 2a and 2b is cos(a + b) sinc(a - b).
        """
        tx_half_phases, rx_half_phases = (
            ((xyz @ self._shadowing_wave_vectors + self._shadowing_phases) / 2).T.astype(np.float32)
            for xyz in (tx_xyz, rx_xyz)
        )
        field_mean = np.zeros(distance_m.shape, np.float32)
        for a, b in zip(tx_half_phases[:, :, None], rx_half_phases, strict=True):
            difference = np.maximum(np.abs(a - b), 1e-6)
            field_mean += np.cos(a + b) * np.sin(difference) / difference
        scale = np.sqrt(2 / PARAMETERS.shadowing_wave_count * 2 * distance_m / PARAMETERS.shadowing_length_m)
        shadowing_db: FloatArray = PARAMETERS.shadowing_db * scale * field_mean
        return shadowing_db

    def _sum_multipath(self, tx_xyz: FloatArray, rx_xyz: FloatArray, channel: int, t: float) -> FloatArray:
        """Return the complex amplitude of each link's scattered components, with unit mean power."""
        frequency_hz = 2405e6 + 5e6 * (channel - 11)
        phases = 2 * np.pi * frequency_hz * self._multipath_delays_s + self._doppler_rad_per_s * t
        tx_phasors, rx_phasors = (
            np.exp(1j * (xyz @ self._multipath_wave_vectors + phases / 2)) for xyz in (tx_xyz, rx_xyz)
        )
        amplitude: FloatArray = tx_phasors @ rx_phasors.T / PARAMETERS.multipath_count**0.5
        return amplitude
