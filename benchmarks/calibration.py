"""The time and memory of a calibration with its audit, on simulated sites where nearly all links are detected."""

import multiprocessing
import resource
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from timing import Row, measure_cpu_time, run_benchmarks
lazy from scipy import linalg, special

from motefix_calibration.link_statistics import LinkStatistics
from motefix_calibration.numerics import approximate_ndtr, invert_positive_definite
from support.radio_sites import simulate_room

LIMITS_S = {8: None, 50: 2, 350: 30}
MAX_MEMORY_MB = 500
AREA_PER_ANCHOR_M2 = 16
CHANNEL_COUNT = 4


def measure_calibration(anchor_count, seed):
    """CPU seconds and the process's peak megabytes. One anchor is misplaced, so that the model is fitted twice."""
    rng = np.random.default_rng(seed)
    side = (anchor_count * AREA_PER_ANCHOR_M2) ** 0.5
    site = simulate_room(rng, anchor_count, tag_count=anchor_count // 2, size=(side, side), noise_db=3.0)
    links = site.reference_links
    channel_links = [
        replace(links, channel=np.full(len(links), channel), rssi_dbm=links.rssi_dbm + rng.normal(0, 2, len(links)))
        for channel in range(CHANNEL_COUNT)
    ]
    site = replace(site, links=LinkStatistics.concatenate(channel_links))
    site.xyz[0, :2] = (site.xyz[0, :2] + side / 2) % side
    seconds = measure_cpu_time(site.fit_calibration, 1 if anchor_count > 100 else 3)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def generate_rows(rng):
    for anchor_count, limit in LIMITS_S.items():
        # A fork server is small, so its child's peak memory is the calibration's own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            seconds, megabytes = pool.submit(measure_calibration, anchor_count, rng.integers(10**6)).result()
        aim = f"; the aim is {limit} s and {MAX_MEMORY_MB} MB" if limit else ""
        yield Row(f"calibration, {anchor_count} anchors", seconds, note=f"{megabytes:.0f} MB{aim}")


def measure_scipy_import():
    """Return the CPU seconds that importing SciPy's routines adds to a process that has imported NumPy."""
    program = """
        import time, numpy
        start = time.process_time()
        import scipy.linalg, scipy.special
        print(time.process_time() - start)
    """
    return min(float(subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)])) for _ in range(3))


def generate_numerics_rows(rng):
    """Compare `motefix_calibration.numerics` with SciPy."""
    z = rng.normal(0, 3, 50_000).astype(np.float32)
    factor = rng.normal(size=(1_200, 1_200))
    matrix = factor @ factor.T + np.eye(len(factor))
    note = f"importing SciPy adds {measure_scipy_import():.2f} s to each command"
    yield Row(
        "normal CDF, 50,000 values",
        measure_cpu_time(lambda: approximate_ndtr(z)),
        "scipy.special.ndtr",
        measure_cpu_time(lambda: special.ndtr(z)),
        note,
    )
    yield Row(
        "matrix inverse, 1,200 weights",
        measure_cpu_time(lambda: invert_positive_definite(matrix)),
        "scipy.linalg.inv",
        measure_cpu_time(lambda: linalg.inv(matrix, assume_a="pos")),
        note,
    )


if __name__ == "__main__":
    run_benchmarks(generate_rows, generate_numerics_rows)
