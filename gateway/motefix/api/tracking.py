"""Tracks of moving tags: from a whole input, causally or smoothed, and from a stream of readings."""

from collections.abc import Iterable, Iterator

from motefix.api.arguments import Columns, NodeId, PathLike, Time, resolve_selection, resolve_tag_key, resolve_time
from motefix.api.calibrating import SiteCalibration, resolve_calibration
from motefix.api.locating import normalize_surface
from motefix.api.readings import ReadingSource, open_events
from motefix.api.runtime import limit_blas_threads
from motefix.api.site import Site, resolve_engine_config, resolve_site
from motefix.api.tables import FixTable, build_fix_table
from motefix.engine.results import EngineSnapshot, TickResult
from motefix.errors import ArgumentError
from motefix.offline.replay import Replay
from motefix.solvers import SolverChoice
from motefix.solvers.base import Surface
from motefix.tables.cells import MAX_TIME_S, TIME_TOO_LARGE
lazy from motefix.api.reading_columns import read_reading_batch
lazy from motefix.offline.smoothing import SmoothedReplay

STREAMING_LAG_S = 2e-6
"""A tick runs once a reading is later than it. Tick times have a resolution of one microsecond."""


@limit_blas_threads()
def track_tags(
    readings: ReadingSource,
    site: Site | PathLike,
    *,
    calibration: SiteCalibration | PathLike | None = None,
    solver: SolverChoice | None = None,
    smooth: bool = False,
    start: Time | None = None,
    end: Time | None = None,
    tags: NodeId | Iterable[NodeId] | None = None,
) -> FixTable:
    """Return a fix for each tag in each tick in which it was heard, as `motefix replay` does.

    Args:
        readings: paths, the result of `read_readings`, or the columns `t`, `tx`, `rx` and `rssi_dbm`.
        site: a site, or the path of a site file.
        calibration: a fixed calibration. By default a recording's own, or else one that is learnt from `readings`.
        solver: a name or a subclass of `motefix.Solver`. By default the site's.
        smooth: let each fix use later readings too, on a calibration from the whole input.
        start: return only the fixes from this time.
        end: return only the fixes up to this time.
        tags: return only these, by id or by name.
    """
    ticks = replay_ticks(readings, site, calibration, solver, smooth, start, end, tags)
    return _tabulate_ticks(ticks)


def replay_ticks(
    readings: ReadingSource,
    site: Site | PathLike,
    calibration: SiteCalibration | PathLike | None,
    solver: SolverChoice | None,
    smooth: bool,
    start: Time | None,
    end: Time | None,
    tags: NodeId | Iterable[NodeId] | None,
) -> Iterator[TickResult]:
    """Validate the arguments of `track_tags`, and return an iterator that runs one tick at a time."""
    site_model = resolve_site(site)
    config = resolve_engine_config(site_model, solver)
    selection = resolve_selection(config, start, end, tags)
    fixed_calibration = resolve_calibration(calibration, site_model)
    source = open_events(readings, site_model, in_time_order=True)
    replay = (SmoothedReplay if smooth else Replay)(config, fixed_calibration, source.name)
    return selection.select_ticks(replay.run(source.events))


class Tracker:
    """Tracks tags from readings as they arrive, as the daemon does. It has no clock: time comes from the caller."""

    def __init__(
        self,
        site: Site | PathLike,
        *,
        calibration: SiteCalibration | PathLike | None = None,
        solver: SolverChoice | None = None,
    ) -> None:
        """Without a fixed `calibration`, one is learnt from the readings, and refitted inside `update`."""
        site_model = resolve_site(site)
        self._config = resolve_engine_config(site_model, solver)
        fixed_calibration = resolve_calibration(calibration, site_model)
        self._replay = Replay(self._config, fixed_calibration, "readings", lag_s=STREAMING_LAG_S)
        self._snapshot: EngineSnapshot | None = None

    @limit_blas_threads()
    def update(self, readings: Columns | None = None, t: Time | None = None) -> FixTable:
        """Add `readings`, and return the fixes of the ticks that are complete.

        A tick is complete once a later reading has been added, or once the current time `t` has reached it. Readings
        without a `t` column take the time `t`. A reading that is up to 10 s late goes into the next tick.
        """
        seconds = None if t is None else resolve_time(t, "t")
        if seconds is not None and abs(seconds) > MAX_TIME_S:
            raise ArgumentError(f"t {t!r} {TIME_TOO_LARGE}")
        events = [] if readings is None else [read_reading_batch(readings, "readings", seconds)]
        ticks = list(self._replay.add_events(events))
        if seconds is not None:
            ticks += self._replay.run_until(seconds)
        return self._collect_ticks(ticks)

    @limit_blas_threads()
    def flush(self) -> FixTable:
        """Run the ticks that still have readings, and return their fixes."""
        return self._collect_ticks(list(self._replay.run_pending()))

    def compute_posterior(self, tag: NodeId) -> Surface:
        """Return the probability of each grid cell for `tag` after the last tick. The sum is 1."""
        key = resolve_tag_key(self._config, tag)
        if self._snapshot is None or key not in self._snapshot.tags:
            raise ArgumentError(f"tag {tag!r} is not being tracked")
        return normalize_surface(self._snapshot.compute_surface(key), self._config)

    def _collect_ticks(self, ticks: list[TickResult]) -> FixTable:
        if ticks:
            self._snapshot = ticks[-1].snapshot
        return _tabulate_ticks(ticks)


def _tabulate_ticks(ticks: Iterable[TickResult]) -> FixTable:
    return build_fix_table(*tick.messages for tick in ticks)
