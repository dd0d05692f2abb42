"""A worker thread for clients' requests, limited by a token bucket to a small share of one core."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

MAX_CPU_SHARE = 0.04
"""The bucket's default refill rate, in CPU seconds per second."""
BURST_CPU_S = 1.0
"""The bucket's capacity, so that an occasional request is answered without delay."""


class ThrottledWorker:
    """Runs one job at a time outside the event loop, so that the event stream is not blocked."""

    def __init__(self, cpu_share: float = MAX_CPU_SHARE) -> None:
        self._cpu_share = cpu_share
        self._executor = ThreadPoolExecutor(1, "web worker")
        self._lock = asyncio.Lock()
        self._bucket_full_time = 0.0
        """The monotonic time at which the CPU time used so far will have been refilled."""

    async def run[Result](self, job: Callable[[], Result]) -> Result:
        """Wait until the bucket is not empty, then run `job` in the worker thread and return its result."""
        async with self._lock:
            await asyncio.sleep(self._bucket_full_time - BURST_CPU_S / self._cpu_share - time.monotonic())
            return await asyncio.get_running_loop().run_in_executor(self._executor, self._run_metered, job)

    def close(self) -> None:
        """Cancel the queued jobs without waiting for the running one."""
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _run_metered[Result](self, job: Callable[[], Result]) -> Result:
        """Run `job`, and take the CPU time that it used from the bucket."""
        start_cpu_s = time.thread_time()
        try:
            return job()
        finally:
            used_cpu_s = time.thread_time() - start_cpu_s
            self._bucket_full_time = max(self._bucket_full_time, time.monotonic()) + used_cpu_s / self._cpu_share
