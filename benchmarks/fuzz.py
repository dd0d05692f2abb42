"""Coverage-guided fuzzing of tests/fuzz with HypoFuzz, for a fixed time.

It fails on a failed assertion, an unexpected exception, a minute without progress, and a process above 1 GB.
The corpus stays in .hypothesis/, so the next run continues from it.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from hypofuzz.database import FailureState, HypofuzzDatabase, test_keys_key
from hypothesis.database import DirectoryBasedExampleDatabase

ROOT = Path(__file__).resolve().parents[1]
MAX_MEMORY_MB = 1000
HANG_TIMEOUT_S = 60


def run_fuzzer(duration_s):
    """Fuzz in a process group of its own, and return the peak resident megabytes of any one process."""
    command = [Path(sys.executable).with_name("hypothesis"), "fuzz", "--no-dashboard", "-n", "1", "--", "tests/fuzz"]
    command.append("--noconftest")  # HypoFuzz supports neither its seeded profile nor its autouse fixture
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    deadline, peak_mb = time.monotonic() + duration_s, 0.0
    with psutil.Popen(command, cwd=ROOT, env=environment, process_group=0, stdout=subprocess.DEVNULL) as fuzzer:
        try:
            while time.monotonic() < deadline and peak_mb <= MAX_MEMORY_MB and fuzzer.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for child in fuzzer.children(recursive=True):
                        peak_mb = max(peak_mb, child.memory_info().rss / 1e6)
                time.sleep(0.2)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(fuzzer.pid, signal.SIGKILL)
    return peak_mb


def summarize_run(start_time):
    """Print each test's coverage, and return (input_count, failure_count). A hang counts as a failure."""
    database = HypofuzzDatabase(DirectoryBasedExampleDatabase(ROOT / ".hypothesis/examples"))
    input_count = failure_count = 0
    progress_time = start_time
    for key in database.fetch(test_keys_key):
        reports = [report for report in database.reports.fetch(key) if report.timestamp >= start_time]
        failures = list(database.fatal_failures.fetch_all(key))
        for state in (FailureState.SHRUNK, FailureState.UNSHRUNK):
            failures += database.failures(state=state).fetch(key)
        failure_count += len(failures)
        if reports:
            last = max(reports, key=lambda report: report.timestamp)
            progress_time = max(progress_time, last.timestamp)
            input_count += sum(last.status_counts.values())
            print(f"{last.nodeid}: {last.behaviors} behaviours, {len(failures)} failures")
    if time.time() - progress_time > HANG_TIMEOUT_S:
        print(f"no progress in the last {time.time() - progress_time:.0f} s")
        failure_count += 1
    return input_count, failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    start_time = time.time()
    peak_mb = run_fuzzer(parser.parse_args().seconds)
    input_count, failure_count = summarize_run(start_time)
    print(f"{input_count} inputs, {failure_count} failures, peak {peak_mb:.0f} MB")
    if failure_count or not input_count or peak_mb > MAX_MEMORY_MB:
        sys.exit("Fuzzing failed. To reproduce a failure: pytest --noconftest tests/fuzz")


if __name__ == "__main__":
    main()
