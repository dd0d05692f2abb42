"""The solver interface: its configuration, its input and its output."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from motefix.solvers.moving_average import MovingAverageSmoother, MovingAverageState, create_moving_average
from motefix.solvers.state import TrackState
from motefix_calibration.anchor_status import MeasurementModel
from motefix_calibration.arrays import BoolArray, FloatArray, IntArray
from motefix_calibration.calibration import Calibration
from motefix_calibration.geometry import SearchArea
from motefix_calibration.link_statistics import LinkStatistics, average_directions
from motefix_calibration.self_calibration.samples import TagSamples

CHI_SQUARE_95 = 5.991
"""The 95% quantile with two degrees of freedom: radius95² over the variance of each axis of a circular Gaussian."""


@dataclass(frozen=True)
class SolverConfig:
    """Everything that a solver may depend on, apart from the measurements."""

    calibration: Calibration
    area: SearchArea
    tag_heights_m: tuple[float, ...] = ()
    """Heights that are configured for individual tags, in addition to `area.tag_height`."""
    grid_step_m: float = 0.25
    """The finest spacing of a search grid."""
    refine: bool = False
    """Whether a grid search is followed by continuous optimization."""
    top_speed_m_s: float = 1.5
    interval_s: float = 1.0
    """The time between two ticks."""
    zone_boxes: tuple[tuple[float, float, float, float], ...] = ()
    """The least x and y and the greatest x and y of each zone's polygon."""


@dataclass(frozen=True)
class TagMeasurements:
    """The readings of a batch of tags, from one tick or from a whole input."""

    links: LinkStatistics
    """Nodes are indexed anchors first, then tags. Rows may repeat a link, and may join two tags."""
    live_anchors: BoolArray
    """(anchor_count,): the anchor is reporting, so the absence of a reading from it is a missed detection."""
    heights_m: FloatArray
    """(tag_count,): each tag's height above its floor."""
    threshold_dbm: FloatArray | None = None
    """(anchor_count,): the anchor omitted the tags that it received below this RSSI, so a missed detection is censored
    there. It is -inf if the anchor omitted none, and +inf if absence carries no information. None means all -inf."""

    @property
    def tag_count(self) -> int:
        return len(self.heights_m)

    @property
    def anchor_count(self) -> int:
        return len(self.live_anchors)

    @cached_property
    def rssi_dbm(self) -> FloatArray:
        """(tag_count, anchor_count): mean RSSI over both directions and all channels, NaN without a reading."""
        links, anchor_count, tag_count = self.links, self.anchor_count, self.tag_count
        anchor, tag = np.minimum(links.tx, links.rx), np.maximum(links.tx, links.rx) - anchor_count
        directed_link = (tag * anchor_count + anchor) * 2 + (links.tx < links.rx)
        joins_anchor = (anchor < anchor_count) & (tag >= 0)
        mean_dbm = links.average_groups(directed_link, joins_anchor, 2 * tag_count * anchor_count)
        return average_directions(mean_dbm[::2], mean_dbm[1::2]).reshape(tag_count, anchor_count)


@dataclass(frozen=True)
class Estimates:
    """Position estimates of a batch of tags."""

    xy: FloatArray
    """(tag_count, 2), in metres. NaN for a tag that cannot be located."""
    covariance: FloatArray
    """(tag_count, 2, 2), in m²."""
    radius95: FloatArray
    """(tag_count,): the radius in metres about `xy` that contains the tag with probability 0.95."""
    floor: IntArray
    """(tag_count,): floor numbers."""
    poor_fit: BoolArray
    """(tag_count,): no position explains the readings."""
    outside_bounds: BoolArray | None = None
    """(tag_count,): the tag is probably outside the searched area. None if the solver does not test that."""
    stationary_s: FloatArray | None = None
    """(tag_count,): the time for which the tag has not moved, 0 if it is moving, and NaN if that is undecided.

    None if the solver does not detect motion.
    """

    @property
    def located(self) -> BoolArray:
        """(tag_count,): the tag has a position."""
        return np.asarray(np.isfinite(self.xy).all(axis=1))

    def __getitem__(self, rows: slice | BoolArray | IntArray) -> Estimates:
        return replace(self, **{name: column[rows] for name, column in vars(self).items() if column is not None})


@dataclass(frozen=True)
class Surface:
    """A function sampled on a grid on one floor: `values[row, column]` is at `(x[column], y[row])`."""

    x: FloatArray
    y: FloatArray
    floor: int
    values: FloatArray


@dataclass(frozen=True)
class TrackingStep:
    """One tick of input to `Solver.smooth`."""

    t: float
    keys: Sequence[str]
    """Identify the tags of `measurements` from step to step."""
    measurements: TagMeasurements
    elapsed_s: FloatArray
    """(tag_count,): the time since each tag's preceding step."""
    ended_keys: Sequence[str] = ()
    """Tracks that ended before this step. If such a key occurs again, it starts a new track."""


class Solver(ABC):
    """Estimates positions from measurements. A subclass has to implement only `locate`.

    A solver is constructed once for each calibration, possibly in another process, so it must be picklable. It is
    immutable afterwards: whatever it remembers about tags is in the `TrackState` that `track` takes and returns.
    """

    measurement_model: ClassVar[MeasurementModel] = "propagation"
    """The model of the calibration that the solver reads, which determines the anchors that it uses."""

    def __init__(self, config: SolverConfig) -> None:
        self.config = config

    @abstractmethod
    def locate(self, measurements: TagMeasurements) -> Estimates:
        """Estimate the positions of stationary tags from `measurements` alone."""

    def precompute_tables(self) -> None:  # noqa: B027
        """Build what `track` would build on first use. The daemon calls this outside its ticks."""

    def create_state(self, tag_count: int) -> TrackState:
        """Return the state of `tag_count` tags that have not been measured yet."""
        return create_moving_average(tag_count, self.config.calibration.reference_points.anchor_count)

    def track(
        self, measurements: TagMeasurements, elapsed_s: FloatArray, state: TrackState
    ) -> tuple[Estimates, TrackState]:
        """Estimate the positions of tags that may move, and return their new state.

        Row i of `state` comes from `create_state`, or was returned `elapsed_s[i]` seconds ago, possibly under another
        calibration of the same anchors. By default, `locate` is applied to a moving average of each link's RSSI.
        """
        assert isinstance(state, MovingAverageState)
        state = state.decay_weights(elapsed_s).add_readings(measurements.rssi_dbm)
        return self.locate(state.replace_links(measurements)), state

    def smooth(self, steps: Iterable[TrackingStep]) -> Iterator[Estimates]:
        """Yield the estimates of each of `steps` in order, using later readings too, with a bounded look-ahead.

        By default, `locate` is applied to a two-sided moving average of each link's RSSI.
        """
        return MovingAverageSmoother(self).smooth(steps)

    def extract_samples(
        self, state: TrackState, heights_m: FloatArray, live_anchors: BoolArray, threshold_dbm: FloatArray | None
    ) -> tuple[TagSamples, FloatArray] | None:
        """Return a self-calibration sample of each tag in `state`, and the seconds for which each has been stationary.

        The other arguments are as in `TagMeasurements`. With None, the default, the site does not calibrate itself.
        """
        return None

    def compute_surface(self, state: TrackState, height_m: float) -> Surface | None:
        """Return the relative probability of the position of the one tag in `state`, or None if there is none."""
        return None
