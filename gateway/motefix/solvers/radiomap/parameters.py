"""The tracker's tuned parameters. docs/tracking.md shows where each enters the model.

Unless its docstring says otherwise, a value was chosen for the least mean error, with about 95% of the errors inside
`radius95`, on the measured walks and the simulated cases of that page.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class MotionParameters:
    """The interacting multiple model (IMM) of a moving tag."""

    mode_speed_fractions: tuple[float, ...] = (0.2, 0.7)
    """Each mode's root-mean-square speed, as a fraction of the site's `top_speed`."""
    velocity_time_constant_s: float = 8.0
    """The correlation time of the velocity."""
    mode_time_constant_s: float = 30.0
    """The mean time between two draws of the mode."""

    @property
    def mode_count(self) -> int:
        return len(self.mode_speed_fractions)


@dataclass(frozen=True)
class FilterParameters:
    """The parts of the state other than position and velocity: jumps, floor and gain."""

    jump_probability: float = 1e-3
    """Per tick, that a tag is not where its track predicts but anywhere within about `jump_scale_m`."""
    stationary_jump_probability: float = 0.2
    """The same for a whole stop, whose prior is a track that may have been lagging when the tag stopped."""
    unmoved_jump_probability: float = 0.999
    max_unmoved_age_s: float = 2.0
    """The same for a stop that began this soon after the tag's first reading. Its track holds only the stop's own
    shadowing, which must not count twice."""
    jump_scale_m: float = 10.0
    settling_time_constant_s: float = 60.0
    """Of the growth of a stationary tag's prior covariance, until its readings alone determine its position.

    Motion averages out fading, and so does frequency diversity, so the rate is multiplied by the diversity order.
    """
    floor_time_constant_s: float = 100.0
    """Of the relaxation of the floor probabilities to uniform."""
    floor_change_probability: float = 0.9
    """The reported floor changes when another floor's probability exceeds this."""
    gain_time_constant_s: float = 100.0
    """Of the relaxation of the gain's variance to its prior: tags are pocketed and rotated, and batteries drain."""
    gain_learning_rate: float = 0.3
    """The fraction of a tick's evidence on a moving tag's gain that is independent of earlier ticks."""
    stationary_gain_variance_factor: float = 8.0
    """Inflates the variance of a gain that was estimated at one position, since it absorbs that position's fading."""
    gain_hold_s: float = 20.0
    """A tag that stops keeps the gain from its track for this long. Then the gain is estimated as in `locate`."""


@dataclass(frozen=True)
class StationarityParameters:
    """The hidden Markov model that detects stationary tags, and the averaging of their readings."""

    dwell_times_s: tuple[float, float] = (400.0, 400.0)
    """The mean durations of a stationary and of a moving period."""
    log_odds_threshold: float = 0.5
    """A tag is stationary above these log odds."""
    certain_log_odds: float = 9.0
    """Below these, a stationary tag's prior still follows the motion model in part."""
    displacement_dwell_times_s: tuple[float, float] = (15.0, 400.0)
    """The mean durations of motion without fading, and of its absence, which is the default without evidence."""
    initial_displacement_log_odds: float = -2.0
    """Of moving without fading, just after the fading has stopped changing."""
    certain_displacement_log_odds: float = -3.0
    """The counterpart of `certain_log_odds`."""
    displacement_speed_fraction: float = 0.35
    """The standard deviation of the speed along an axis in the displacement test, as a fraction of `top_speed`."""
    max_change_sigmas: float = 3.0
    """Standardized changes are clipped to this in that test."""
    averaging_time_constant_s: float = 120.0
    min_packet_count: float = 0.1
    """A link whose packet count has decayed below this is dropped from the average."""
    fading_variance_db2: float = 10.0
    """What motion adds to the variance of one packet's RSSI."""
    motion_variance_db2_per_s: float = 2.0
    """What each second of motion adds to the variance of a link's change, whatever the packet count."""
    max_motion_variance_db2: float = 40.0
    drift_variance_db2_per_s: float = 0.75
    """What the moving surroundings add to the variance of a stationary link's change, whatever the packet count."""
    drift_time_range_s: tuple[float, float] = (0.7, 6.0)
    """The time since the same channel's previous reading counts as within these limits."""
    outlier_fraction: float = 0.2
    """Of a stationary tag's links, which change as if it moved because somebody crosses them."""
    min_packet_variance_db2: float = 2.0
    """Of a stationary link's packets on one channel. The site's reference links may show more."""
    min_reference_packet_count: int = 8
    """Packets that a reference link needs for its variance to count."""
    link_interval_learning_rate: float = 0.3
    """Of the moving average of the time between two readings of a link."""


@dataclass(frozen=True)
class TrackerParameters:
    """Missed detections, the schedule of updates, and the reported estimate."""

    min_missed_detection_s: float = 2.5
    missed_detection_intervals: float = 3.0
    """An anchor misses a tag after the longer of these two without a reading. A shorter gap may be packet loss."""
    update_interval_fraction: float = 0.15
    """A stationary tag is updated when this fraction of its stationary time has passed since its last update."""
    max_update_interval_s: float = 5.0
    max_measurement_weight: float = 0.6
    """The largest weight of the latest tick's own position, against the track's, in a moving tag's estimate.

    The filter averages out packet noise, but the map's errors are correlated in time, and against those it only lags.
    """
    moving_density_exponent: float = 2.0
    """The power of the anchors' density in a moving tag's prior: paths seldom follow the outer walls."""
    moving_exterior_exponent: float = 0.15
    """The power of the exterior prior in a moving tag's update. In full in every tick, it would hold tags in."""
    outside_time_constant_s: float = 3.0
    """Of the moving average of a moving tag's probability of being outside the searched area."""
    cooperation_time_constant_s: float = 2.0
    """Of the moving average of a moving tag's cooperative correction."""
    cooperation_particle_count: int = 24


@dataclass(frozen=True)
class VerdictParameters:
    """The debouncing of `moving`. Chosen for few false alarms on the measured stationary tags, among moving people."""

    confirmation_s: float = 10.0
    """A stop is reported after this long, or sooner if it is certain. Evidence of motion decays over the same time."""
    motion_threshold_s: float = 4.5
    """The seconds of evidence of motion that end a stop."""
    moving_log_odds: float = -1.0
    """A new track has no verdict until it stops, or has that much evidence and log odds below these."""
    log_ratio_range: tuple[float, float] = (-5.0, 2.0)
    """A second counts twice at the first of these log-likelihood ratios of being stationary, and not at the second."""
    max_time_step_s: float = 2.0
    """The most that one tick counts for."""


@dataclass(frozen=True)
class SmootherParameters:
    """The backward pass."""

    covariance_exponent: float = 0.6
    """The reported variance falls by this power of the backward pass's reduction, since the map's errors persist."""


@dataclass(frozen=True)
class AreaParameters:
    """The searched area and the prior beyond the anchors. Lengths are in anchor spacings unless they have a unit.

    Chosen so that the error of tags among the anchors stays as it is with `bounds`, on the measured sites.
    """

    building_gap: float = 5.0
    """Groups of anchors that are further apart than this are separate buildings."""
    margin: float = 1 / 3
    min_margin_m: float = 2.0
    """The uniform part of the default prior extends the greater of these two beyond a building's reference points."""
    exterior_odds: float = 0.05
    """The prior odds that a tag is beyond that."""
    bounded_exterior_odds: float = 0.01
    """The same for `bounds` from the site file, where they serve only the test for `outside_bounds`."""
    max_edge_density: float = 0.25
    """Just outside the uniform part, relative to inside. It lowers those odds on a large site."""
    identifiable_gain_variance_db2: float = 25.0
    """A distant tag differs from a central one mainly in level, so the odds halve when the gain is this uncertain."""
    density_exponent: float = 2.5
    min_anchor_density: float = 0.2
    """The floor of the relative density of anchors, so that its pull on moving tags ends near the building."""
    bounds_tolerance: float = 0.5
    """A tag that is no further than this outside `bounds` does not count as outside."""
    outside_probability_threshold: float = 0.5
    reach_margin_db: float = 10.0
    """The search extends to where a tag that is this much stronger than the anchors would still be detected."""
    reach_limits: tuple[float, float] = (4.0, 24.0)
    floor_distance: float = 1.0
    """What a floor counts as, in choosing a window's anchors and the size of its cells."""
    medoid_weights: tuple[float, ...] = (1.6, 1.0, 1.0)
    """Of a tag's strongest anchors, in the choice of its window."""


@dataclass(frozen=True)
class WindowParameters:
    """The resolution and the size of a search window, which bound the cost of one fix."""

    cells_per_spacing: float
    min_step_factor: float
    """The finest cells are at least this many times `grid_step`."""
    interior_ratio: float
    exterior_ratio: float
    """The least ratio of a cell's distance from the anchors to its size, inside and outside the building's box."""
    max_fine_cells: int
    max_anchors: int


MOTION = MotionParameters()
FILTER = FilterParameters()
STATIONARITY = StationarityParameters()
TRACKER = TrackerParameters()
VERDICT = VerdictParameters()
SMOOTHER = SmootherParameters()
AREA = AreaParameters()
LOCATE_WINDOW = WindowParameters(8.0, 1.0, 8.0, 3.0, 15_000, 200)
"""A finer grid does not lower the error."""
TRACKING_WINDOW = WindowParameters(8 / 2**0.5, 2**0.5, 3.0, 1.5, 700, 40)
"""Half as many cells give nearly the same moments."""
