"""Partitioning of readings into ticks. The daemon and a replay both drive the engine through this module."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.calibration_manager import CalibrationManager
from motefix.engine.engine import Engine
from motefix.engine.results import TickResult
from motefix.messages import AnchorReport, Fix
from motefix.readings import Readings
from motefix_calibration.arrays import FloatArray, IntArray

MICROSECONDS_PER_SECOND = 1_000_000
MAX_IDLE_TICKS = 1_000
"""Run in one gap of the input. Adaptive emitter sensing keeps the engine active, and a gap may last years."""


class TickScheduler:
    """Runs an engine at multiples of `config.interval`, and connects it to a calibration manager.

    Tick n takes the readings in ((n - 1) * interval, n * interval] of monotonic time, which is the input's time less
    `clock_offset`. Tick boundaries are computed in whole microseconds. Arguments and results are in the input's time.
    """

    def __init__(self, config: EngineConfig, calibration_manager: CalibrationManager) -> None:
        self.calibration_manager = calibration_manager
        self.engine = Engine(config, calibration_manager.solver)
        self.clock_offset = 0.0
        """The sum of the steps of the input's clock, in seconds."""
        self._interval_us = round(config.interval * MICROSECONDS_PER_SECOND)
        self._pending_readings: dict[int, list[Readings]] = {}
        """By tick number."""
        self._last_tick: int | None = None
        self._has_started = False
        """Ticks without readings run only after `start_at` or the first reading."""

    @property
    def monotonic_time(self) -> float:
        """Of the last tick that was run or skipped."""
        return self._compute_tick_time(self._last_tick or 0)

    @property
    def next_tick_time(self) -> float:
        return self._compute_tick_time((self._last_tick or 0) + 1) + self.clock_offset

    def start_at(self, t: float) -> None:
        """Run ticks from time `t`, instead of from the first reading."""
        self._has_started = True
        self._set_last_tick(self._compute_last_tick_number(t))

    def migrate_state(self, previous: TickScheduler) -> None:
        """Take over the tags and the pending readings of `previous` after a reload. Call `start_at` first."""
        self.engine.migrate_state(previous.engine, self.monotonic_time)
        for batches in previous._pending_readings.values():
            self.add_readings(Readings.concatenate(batches))

    def has_tick_passed(self, t: float) -> bool:
        """Return whether the tick that takes a reading at time `t` has already run."""
        return self._last_tick is not None and self._compute_tick_numbers(np.array([t]))[0] <= self._last_tick

    def add_readings(self, readings: Readings) -> None:
        """Queue timestamped `readings`, in any order. A reading whose tick has passed goes into the next tick."""
        if not len(readings):
            return
        tick_numbers = self._compute_tick_numbers(readings.t)
        if self._last_tick is not None:
            tick_numbers = np.maximum(tick_numbers, self._last_tick + 1)
        if (np.diff(tick_numbers) < 0).any():
            order = np.argsort(tick_numbers, kind="stable")
            readings, tick_numbers = readings[order], tick_numbers[order]
        boundaries = [0, *(np.flatnonzero(np.diff(tick_numbers)) + 1).tolist(), len(tick_numbers)]
        for start, end in pairwise(boundaries):
            self._pending_readings.setdefault(int(tick_numbers[start]), []).append(readings[start:end])

    def run_until(self, t: float) -> Iterator[TickResult]:
        """Run the ticks up to and including time `t`, skipping those that can have no output."""
        return self._run_ticks(self._compute_last_tick_number(t))

    def run_pending(self) -> Iterator[TickResult]:
        """Run the ticks up to the last one that has queued readings."""
        return self._run_ticks(max(self._pending_readings)) if self._pending_readings else iter(())

    def _run_ticks(self, final_tick: int) -> Iterator[TickResult]:
        """Run each tick up to `final_tick` that has queued readings, and the empty ticks between them."""
        for number in sorted(number for number in self._pending_readings if number <= final_tick):
            yield from self._run_empty_ticks(number)
            yield self._run_tick(number, Readings.concatenate(self._pending_readings.pop(number)))
        yield from self._run_empty_ticks(final_tick + 1)
        self._set_last_tick(final_tick if self._last_tick is None else max(self._last_tick, final_tick))

    def _run_empty_ticks(self, end_tick: int) -> Iterator[TickResult]:
        """Run ticks without readings before `end_tick`, for as long as the engine is active."""
        while self._has_started and self._last_tick is not None and self._last_tick + 1 < end_tick:
            self._update_calibration()
            if not self.engine.is_active:
                return
            number = self._last_tick + 1
            if not self.engine.tag_count:
                number = max(number, end_tick - MAX_IDLE_TICKS + 1)
            yield self._run_tick(number, None)

    def _run_tick(self, number: int, readings: Readings | None) -> TickResult:
        """Run the engine once, accumulate its link updates, and convert its timestamps to the input's clock."""
        self._has_started = True
        self._set_last_tick(number)
        self._update_calibration()
        result = self.engine.run_tick(self.monotonic_time, readings)
        self.calibration_manager.add_links(self.monotonic_time, result.link_updates)
        self.calibration_manager.observe_tags(result.snapshot)
        if not self.clock_offset:
            return result
        t = round(self.monotonic_time + self.clock_offset, 6)
        for output in (*result.messages, *result.mote_commands):
            if not isinstance(output, AnchorReport):
                output.t = t
            if isinstance(output, Fix) and output.stationary_since is not None:
                output.stationary_since = round(output.stationary_since + self.clock_offset, 3)
        return replace(result, t=t)

    def _update_calibration(self) -> None:
        """Give the engine the calibration manager's solver, if that has changed."""
        if self.engine.solver is not self.calibration_manager.solver:
            self.engine.set_calibration(self.calibration_manager.solver)

    def _set_last_tick(self, number: int) -> None:
        self._last_tick = number
        self.calibration_manager.set_time(self.monotonic_time)

    def _compute_tick_numbers(self, t: FloatArray) -> IntArray:
        """Return the number of the first tick at or after each time `t`."""
        monotonic_us = np.rint((t - self.clock_offset) * MICROSECONDS_PER_SECOND).astype(np.int64)
        tick_numbers: IntArray = -(-monotonic_us // self._interval_us)
        return tick_numbers

    def _compute_last_tick_number(self, t: float) -> int:
        """Return the number of the last tick at or before time `t`."""
        return round((float(t) - self.clock_offset) * MICROSECONDS_PER_SECOND) // self._interval_us

    def _compute_tick_time(self, number: int) -> float:
        return number * self._interval_us / MICROSECONDS_PER_SECOND
