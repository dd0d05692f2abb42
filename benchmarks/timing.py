"""CPU timing, the measured data's directory and the result table, for all benchmarks."""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate
from threadpoolctl import threadpool_limits

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed motefix has its bytecode
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))


class Row(NamedTuple):
    path: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""


def measure_cpu_time(function, repeats=5):
    """Return the minimum CPU seconds of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def measure_alternately(*timers, rounds=3):
    """Call `timers`, which return seconds, in turn for several rounds. Return the median of each."""
    return np.median([[timer() for timer in timers] for _ in range(rounds)], axis=0).tolist()


def get_data_directory():
    """Return the directory of measured sites, which are not part of the project."""
    if not (root := os.environ.get("MOTEFIX_TEST_DATA")):
        sys.exit("set MOTEFIX_TEST_DATA to the directory of measured data")
    return Path(root, "data")


def run_benchmarks(*benchmarks):
    """Call each benchmark with a seeded random generator, and print the rows that they yield as one table."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=int(time.time()) % 100_000, help="by default a fresh one")
    seed = parser.parse_args().seed
    with threadpool_limits(1):
        rows = [*benchmark(np.random.default_rng(seed)) for benchmark in benchmarks]
    table = [_format_row(row) for row in rows]
    print(f"seed {seed}")
    print(tabulate(table, ("path", "motefix", "peer", "peer's time", "peer / motefix", ""), "github", floatfmt=".2f"))


def _format_row(row):
    speedup = row.peer_seconds and row.peer_seconds / row.seconds
    return row.path, _format_duration(row.seconds), row.peer, _format_duration(row.peer_seconds), speedup, row.note


def _format_duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
