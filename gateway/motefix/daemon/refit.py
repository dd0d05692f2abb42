"""Runs each refit in a short-lived process of low priority, so that neither its time nor its memory delays a tick."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

# Lazy, so that a new worker detaches from the terminal before the slow imports.
lazy from motefix.calibration_state import CalibrationState
lazy from motefix.clock import Clock
lazy from motefix.daemon.recorded_survey import SurveySources, read_survey_links
lazy from motefix.engine.calibrated_solver import CalibratedSolver, build_calibrated_solver
lazy from motefix.engine.calibration_manager import RefitJob
lazy from motefix.logs import configure_logging
lazy from motefix.storage.calibration_file import decode_calibration, encode_calibration

WORKER_NICENESS = 10


class RefitError(Exception):
    """The worker raised an exception, died or timed out."""


class RefitResult(NamedTuple):
    encoded_state: bytes
    state: CalibrationState
    solver: CalibratedSolver


class RefitWorker:
    """Executes one RefitJob at a time, without blocking the caller."""

    def __init__(self, survey_sources: SurveySources, timeout_s: float, clock: Clock) -> None:
        self._survey_sources = survey_sources
        self._timeout_s, self._clock = timeout_s, clock
        self._executor: ProcessPoolExecutor | None = None
        self._future: Future[RefitResult] | None = None
        self._deadline = 0.0
        os.environ.setdefault("PYTHONSAFEPATH", "1")  # a worker must not import from the working directory

    @property
    def is_running(self) -> bool:
        return self._future is not None and not self._future.done()

    def submit(self, job: RefitJob) -> None:
        self._deadline = self._clock.monotonic() + self._timeout_s
        try:
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker)
            self._future = self._executor.submit(_run_job, job, self._survey_sources)
        except OSError as error:  # no memory or file descriptors for a process
            self._future = Future()
            self._future.set_exception(error)

    def poll_result(self) -> RefitResult | None:
        """Return the job's result once, or None while there is none. Raises RefitError once if the job has failed."""
        future = self._future
        if not future or (not future.done() and self._clock.monotonic() < self._deadline):
            return None
        try:
            if not future.done():
                raise RefitError(f"no result within {self._timeout_s:g} s")
            if error := future.exception():
                raise RefitError(f"{type(error).__name__}: {error}")
            return future.result()
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Terminate the worker process, and discard its job."""
        if self._executor:
            self._executor.terminate_workers()
        self._executor = self._future = None


def _initialize_worker() -> None:
    # Ctrl-C is for the daemon, which cancels the job. A new session would get its own share of the processor from
    # Linux's autogroup scheduling, whatever its niceness.
    os.setpgid(0, 0)
    os.nice(WORKER_NICENESS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logging()


def _exit_with_parent() -> None:
    """Exit when the daemon is killed. An executor's worker would otherwise wait for its next job forever."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run_job(job: RefitJob, survey_sources: SurveySources) -> RefitResult:
    """Fit a calibration and build its solver, in the worker process."""
    recorded_links = None
    if job.unobserved_visits:
        recorded_links = read_survey_links(job.config, job.unobserved_visits, survey_sources)
    encoded_state = encode_calibration(job.run(recorded_links))
    # The solver is built from the stored form, exactly as a replay of the recording will build it.
    state = decode_calibration(encoded_state, "refit")
    solver = build_calibrated_solver(job.config, state.calibration)
    solver.solver.precompute_tables()
    # A worker that is terminated while it sends its result would block the executor's reader thread forever.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return RefitResult(encoded_state, state, solver)
