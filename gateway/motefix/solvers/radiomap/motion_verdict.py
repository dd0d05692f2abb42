"""The published verdict on whether a tag is moving: the stationarity test, debounced.

The test reacts within one tick, which suits the filter. But somebody who walks past a tag trips it too, and would reset
`stationary_since`. So a stop has to be confirmed, and ends only on sustained evidence or a displacement.
"""

import numpy as np

from motefix.solvers.radiomap.parameters import STATIONARITY, VERDICT
from motefix.solvers.radiomap.state import MotionVerdict, StationarityState
from motefix.solvers.radiomap.stationarity import estimate_mobility
from motefix_calibration.arrays import FloatArray


def update_verdict(
    verdict: MotionVerdict, stationarity: StationarityState, elapsed_s: FloatArray, xy: FloatArray, radius_m: FloatArray
) -> MotionVerdict:
    """Advance the debouncing by `elapsed_s`, given each tag's position `xy` and its 95% radius `radius_m`."""
    is_settled = stationarity.duration_s >= VERDICT.confirmation_s
    # The displacement test adds no evidence here: a true displacement soon shows in the position.
    strength = ~stationarity.is_stationary * np.interp(stationarity.log_ratio, VERDICT.log_ratio_range, (2, 0))
    motion_s = verdict.motion_s * np.exp(-elapsed_s / VERDICT.confirmation_s)
    motion_s += strength * np.minimum(elapsed_s, VERDICT.max_time_step_s)
    is_displaced = ~is_settled & (np.hypot(*(xy - verdict.stop_xy).T) > radius_m)
    has_moved = is_displaced | (motion_s >= VERDICT.motion_threshold_s)

    was_stationary = verdict.stationary_s > 0
    stops = ~was_stationary & (is_settled | (estimate_mobility(stationarity) == 0))
    continues = was_stationary & ~has_moved
    is_surely_moving = (motion_s >= VERDICT.motion_threshold_s) & (stationarity.log_odds < VERDICT.moving_log_odds)
    is_surely_moving |= stationarity.displacement_log_odds > -STATIONARITY.certain_displacement_log_odds
    is_undecided = np.isnan(verdict.stationary_s) & ~is_surely_moving
    stationary_s = np.select(
        [stops, continues, is_undecided], [stationarity.duration_s, verdict.stationary_s + elapsed_s, np.nan]
    )
    stop_xy = np.where((continues & ~is_settled)[:, None], verdict.stop_xy, xy)
    return MotionVerdict(stationary_s, motion_s * ~stops, stop_xy)
