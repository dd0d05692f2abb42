import multiprocessing
import os
import time
from dataclasses import dataclass

import pytest

from motefix.daemon.recorded_survey import SurveySources
from motefix.daemon.refit import RefitError, RefitWorker
from support.clock import OffsetClock
from support.harness import wait_until

REFIT_TIMEOUT_S = 1_000


@dataclass
class FaultyCall:
    """A job that calls `function` in the worker process, when it is unpickled there."""

    function: object
    argument: object

    def __reduce__(self):
        return self.function, (self.argument,)


@pytest.fixture
def clock():
    return OffsetClock()


@pytest.fixture
def worker(tmp_path, clock):
    worker = RefitWorker(SurveySources([], tmp_path, None), REFIT_TIMEOUT_S, clock)
    yield worker
    worker.cancel()


@pytest.mark.parametrize(
    ("job", "expected_error"), [("not a job", "AttributeError"), (FaultyCall(os._exit, 1), "BrokenProcessPool")]
)
def test_exception_or_crash_in_the_worker_is_reported_once(worker, job, expected_error):
    worker.submit(job)
    with pytest.raises(RefitError, match=expected_error):
        wait_until(worker.poll_result)
    assert worker.poll_result() is None


def test_hung_worker_is_terminated_at_the_timeout(worker, clock):
    existing_processes = set(multiprocessing.active_children())
    worker.submit(FaultyCall(time.sleep, 600))
    (process,) = set(multiprocessing.active_children()) - existing_processes
    assert worker.poll_result() is None
    clock.advance(REFIT_TIMEOUT_S)
    with pytest.raises(RefitError, match="no result within 1000 s"):
        worker.poll_result()
    wait_until(lambda: not process.is_alive())
