"""Detection of stationary tags by a two-state hidden Markov model, and averaging of their readings.

A displacement of a few centimetres redraws the small-scale fading of every link, so the change Δ of a link's RSSI on
one channel reveals motion far sooner than position estimates do. With an outlier fraction η, each link adds

    log(η + (1 - η) N(Δ; 0, stationary variance) / N(Δ; 0, moving variance))

to the log odds of being stationary. A second such model, on the test in `displacement`, detects motion without fading.
"""

from dataclasses import replace

import numpy as np

from motefix.solvers.radiomap.displacement import LinkChanges, TrendGeometry, compute_displacement_log_ratios
from motefix.solvers.radiomap.parameters import STATIONARITY
from motefix.solvers.radiomap.state import LinkAverages, StationarityState
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.link_statistics import LinkStatistics

CHANNEL_COUNT = 16
"""Channel numbers are taken modulo this, which keeps the 16 channels of IEEE 802.15.4 distinct."""
LOG_POWER_PER_DB = 0.23
"""ln(10) / 10. Packets are averaged as powers, which deep fades bias less than they bias a mean in dB."""


def estimate_packet_variance(reference_links: LinkStatistics) -> float:
    """Return the median variance, in dB², of a stationary link's packets on one channel."""
    variances = reference_links.variance[reference_links.count >= STATIONARITY.min_reference_packet_count]
    return max(float(np.median(variances)) if len(variances) else 0.0, STATIONARITY.min_packet_variance_db2)


def update_stationarity(
    state: StationarityState,
    links: LinkStatistics,
    elapsed_s: FloatArray,
    packet_variance: float,
    geometry: TrendGeometry,
) -> StationarityState:
    """Run one forward step of the hidden Markov model on `links`, each of which joins a tag to an anchor.

    The readings are added to the averages of stationary tags, and replace those of moving tags.
    """
    averages, flat_indices = _index_links(state.averages, links)
    averages = replace(averages, age_s=averages.age_s + elapsed_s.astype(np.float32)[:, None, None])
    packet_count = np.bincount(flat_indices, links.count, averages.packet_count.size)
    received = np.flatnonzero(packet_count > 0)
    tag, _, anchor = np.unravel_index(received, averages.packet_count.shape)
    packet_count = packet_count[received].astype(np.float32)
    power_mw = np.exp(LOG_POWER_PER_DB * links.compute_mean_power_dbm(), dtype=np.float32)
    power_sum_mw = np.bincount(flat_indices, links.count * power_mw)[received].astype(np.float32)

    link_age_s = (state.link_age_s + elapsed_s[:, None]).astype(np.float32)
    gap_s = link_age_s[tag, anchor]
    link_age_s[tag, anchor] = 0
    mean_gap_s = np.bincount(tag, gap_s, len(state)) / np.maximum(np.bincount(tag, minlength=len(state)), 1)
    interval_change_s = STATIONARITY.link_interval_learning_rate * (mean_gap_s - state.link_interval_s)

    previous_power_mw = averages.mean_power_mw.take(received)
    has_history = previous_power_mw > 0
    change_db = np.log(power_sum_mw / packet_count / np.where(has_history, previous_power_mw, 1)) / LOG_POWER_PER_DB
    variance_factor = 1 / packet_count + 1 / np.maximum(averages.packet_count.take(received), packet_count)
    slot_gap_s = averages.age_s.take(received)
    drift_variance = STATIONARITY.drift_variance_db2_per_s * slot_gap_s.clip(*STATIONARITY.drift_time_range_s)
    changes = LinkChanges(tag, anchor, change_db, drift_variance + packet_variance * variance_factor)
    log_ratios = has_history * _compute_log_likelihood_ratios(changes, variance_factor, slot_gap_s)
    log_ratio = np.bincount(tag, log_ratios, len(state)).astype(float)
    log_odds = _predict_log_odds(state.log_odds, elapsed_s, STATIONARITY.dwell_times_s) + log_ratio
    keeps_fading = log_odds > STATIONARITY.log_odds_threshold
    is_tested = has_history & keeps_fading[tag]
    displacement_log_odds = compute_displacement_log_ratios(
        LinkChanges(*(each[is_tested] for each in changes)), geometry
    )
    displacement_log_odds += _predict_log_odds(
        state.displacement_log_odds, elapsed_s, STATIONARITY.displacement_dwell_times_s
    )
    displacement_log_odds[~keeps_fading] = STATIONARITY.initial_displacement_log_odds
    is_stationary = keeps_fading & (displacement_log_odds < 0)

    # A channel that repeats after a hop cycle shows that the tag has been stationary for the whole cycle.
    compared_count = np.bincount(tag, has_history, len(state))
    cycle_s = np.bincount(tag, has_history * slot_gap_s, len(state)) / np.maximum(compared_count, 1)
    stops = is_stationary & ~state.is_stationary
    averages = _restore_readings(averages, stops, cycle_s)
    duration_s = np.where(stops, np.maximum(cycle_s, elapsed_s), state.duration_s + elapsed_s)

    decay = is_stationary * np.exp(-elapsed_s / STATIONARITY.averaging_time_constant_s)
    return StationarityState(
        log_odds=log_odds,
        log_ratio=log_ratio,
        displacement_log_odds=displacement_log_odds,
        duration_s=is_stationary * duration_s,
        track_age_s=state.track_age_s + elapsed_s,
        link_age_s=link_age_s,
        link_interval_s=state.link_interval_s + interval_change_s,
        averages=_accumulate_readings(averages, decay, received, packet_count, power_sum_mw),
    )


def estimate_mobility(state: StationarityState) -> FloatArray:
    """Return a weight for the motion model: 1 for a moving tag, falling to 0 as the log odds of being stationary rise.

    Where there is little multipath, a slowly moving tag passes for stationary during several seconds at low log odds.
    """
    log_odds_range = STATIONARITY.log_odds_threshold, STATIONARITY.certain_log_odds
    displacement_mobility = np.interp(
        state.displacement_log_odds, (STATIONARITY.certain_displacement_log_odds, 0), (0, 1)
    )
    return np.maximum(np.interp(state.log_odds, log_odds_range, (1, 0)), displacement_mobility)


def extract_averaged_links(averages: LinkAverages, selected: BoolArray) -> LinkStatistics:
    """Return the averaged links of the `selected` tags, which are indexed consecutively after the anchors."""
    averages = averages.select(selected)
    indices = np.nonzero(averages.packet_count > STATIONARITY.min_packet_count)
    tag, slot, anchor = indices
    tag_node = tag + averages.packet_count.shape[2]
    channel, anchor_transmits = (averages.slots // 2)[slot], (averages.slots % 2 == 1)[slot]
    tx, rx = np.where(anchor_transmits, anchor, tag_node), np.where(anchor_transmits, tag_node, anchor)
    rssi_dbm = np.log(averages.mean_power_mw[indices]) / LOG_POWER_PER_DB
    return LinkStatistics(tx, rx, channel, rssi_dbm, np.zeros(len(tx)), averages.packet_count[indices])


def _index_links(averages: LinkAverages, links: LinkStatistics) -> tuple[LinkAverages, IntArray]:
    """Return `averages` with a slot for every row of `links`, and each row's flat index into its arrays."""
    anchor_count = averages.packet_count.shape[2]
    slot = 2 * (links.channel % CHANNEL_COUNT) + (links.tx < anchor_count)
    in_use = np.bincount(slot, minlength=2 * CHANNEL_COUNT) > 0
    in_use[averages.slots] = True
    averages = averages.expand_slots(np.flatnonzero(in_use))
    tag, anchor = np.maximum(links.tx, links.rx) - anchor_count, np.minimum(links.tx, links.rx)
    return averages, (tag * len(averages.slots) + (in_use.cumsum() - 1)[slot]) * anchor_count + anchor


def _restore_readings(averages: LinkAverages, selected: BoolArray, max_age_s: FloatArray) -> LinkAverages:
    """Count the discarded readings of the `selected` tags again, as one packet each, up to the age `max_age_s`."""
    if not selected.any():
        return averages
    is_recent = (averages.age_s[selected] <= max_age_s[selected, None, None]) & (averages.mean_power_mw[selected] > 0)
    counts = averages.packet_count.copy()
    counts[selected] = np.maximum(counts[selected], is_recent)
    return replace(averages, packet_count=counts)


def _accumulate_readings(
    averages: LinkAverages,
    decay: FloatArray,
    flat_indices: IntArray,
    packet_count: FloatArray,
    power_sum_mw: FloatArray,
) -> LinkAverages:
    """Scale each tag's packet counts by `decay`, then add the new packets at `flat_indices` to the weighted means."""
    counts = averages.packet_count * decay.astype(np.float32)[:, None, None]
    means, retained_count = averages.mean_power_mw.copy(), counts.take(flat_indices)
    total_count = retained_count + packet_count
    means.put(flat_indices, (retained_count * means.take(flat_indices) + power_sum_mw) / total_count)
    counts.put(flat_indices, total_count)
    age_s = averages.age_s.copy()
    age_s.put(flat_indices, 0)
    return LinkAverages(counts, means, age_s, averages.slots)


def _predict_log_odds(log_odds: FloatArray, elapsed_s: FloatArray, dwell_times_s: tuple[float, float]) -> FloatArray:
    """Propagate the `log_odds` of the first state of a Markov process with two states and these mean dwell times."""
    equilibrium = dwell_times_s[0] / sum(dwell_times_s)
    relaxation = -np.expm1(-np.maximum(elapsed_s, 1e-3) * sum(1 / time_s for time_s in dwell_times_s))
    probability = (1 + np.tanh(log_odds / 2)) / 2
    probability += relaxation * (equilibrium - probability)
    predicted: FloatArray = np.log(probability / (1 - probability))
    return predicted


def _compute_log_likelihood_ratios(changes: LinkChanges, variance_factor: FloatArray, gap_s: FloatArray) -> FloatArray:
    """Return each link's log-likelihood ratio of stationary to moving, for its change in `gap_s`.

    `variance_factor` is the sampling variance of the change, in units of one packet's variance.
    """
    change_db, stationary = changes.change_db, changes.variance
    shadowing = np.minimum(STATIONARITY.motion_variance_db2_per_s * gap_s, STATIONARITY.max_motion_variance_db2)
    moving = stationary + shadowing + STATIONARITY.fading_variance_db2 * variance_factor
    ratio = np.sqrt(moving / stationary) * np.exp(np.maximum(change_db**2 / 2 * (1 / moving - 1 / stationary), -30))
    log_ratios: FloatArray = np.log(STATIONARITY.outlier_fraction + (1 - STATIONARITY.outlier_fraction) * ratio)
    return log_ratios
