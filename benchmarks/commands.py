"""Whole commands, start-up included, on simulated sites of a small, a usual and a ten-times size."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import Row, measure_cpu_time, run_benchmarks

from lirecoful import create_peer_solvers, create_scene

MOTEFIX = [sys.executable, "-c", "from motefix.cli import main; main()"]
USUAL = {"tags": 300, "anchors": 30, "width": 50, "depth": 30, "seconds": 60, "walking": 1}
SMALL = USUAL | {"tags": 5, "anchors": 8, "width": 12, "depth": 8, "seconds": 10}
TENFOLD = {"tags": {"tags": 3000}, "log": {"seconds": 600}, "area": {"width": 158, "depth": 95}}
_COMMON = "import click, msgspec, numpy; from pydantic import BaseModel, Field"
LIBRARIES = {"decode": _COMMON, "locate": f"{_COMMON}; import numpy.random, shapely, tomllib"}


WRAPPER_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=sys.stderr)
"""
"""A small parent for the command, since a child's peak memory starts from its parent's."""


def measure_command(*command):
    """Run a command, and return its CPU seconds, its peak megabytes and the number of fixes that it printed."""
    with tempfile.TemporaryFile() as output:
        wrapper = [sys.executable, "-c", WRAPPER_SCRIPT, *map(str, command)]
        log = subprocess.run(wrapper, stdout=output, stderr=subprocess.PIPE, text=True).stderr
        status, seconds, megabytes = map(float, log.split()[-3:])
        assert status == 0, log
        output.seek(0)
        return seconds, megabytes, sum(line.startswith(b'{"type":"fix"') for line in output)


def simulate_site(parent, size, seed, input_format):
    """Write a simulated site under `parent`, and return the arguments that name its input and site file."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    options = [f"--{key}={value}" for key, value in size.items()]
    measure_command(*MOTEFIX, "simulate", directory, *options, "--seed", seed, "--format", input_format)
    return directory / ("readings.csv" if input_format == "csv" else "input.mfx"), "--site", directory / "site.toml"


def create_nelder_mead_timer(anchor_count, rng):
    """Return a function that measures the CPU seconds of one solve on bare ranges, as the mean over 200 tags."""
    config, rssi_dbm = create_scene(anchor_count, rng)
    solve = create_peer_solvers(config.calibration.reference_points.xyz[:, :2])["Nelder-Mead"]
    ranges = 10 ** config.calibration.range_regressions.predict_log_ranges(rssi_dbm)
    return lambda: measure_cpu_time(lambda: list(map(solve, ranges)), 1) / len(ranges)


def generate_rows(rng):
    seed, time_peer = rng.integers(10**6), create_nelder_mead_timer(USUAL["anchors"], rng)

    def time_replay(label, source):
        seconds, megabytes, fix_count = measure_command(*MOTEFIX, "replay", *source)
        return Row(
            f"replay, {label}",
            seconds,
            "Nelder-Mead, a solve a fix",
            time_peer() * fix_count,
            f"{fix_count} fixes, {megabytes:.0f} MB",
        )

    with tempfile.TemporaryDirectory() as directory:
        small = simulate_site(directory, SMALL, seed, "csv")
        for command, arguments in {"decode": small[:1], "locate": small}.items():
            commands = [*MOTEFIX, command, *arguments], [sys.executable, "-c", LIBRARIES[command]]
            seconds, import_seconds = np.min(
                [[measure_command(*each)[0] for each in commands] for _ in range(9)], axis=0
            )
            yield Row(
                f"{command}, small file",
                seconds,
                "importing its libraries",
                import_seconds,
                f"{seconds / import_seconds:.2f} times",
            )
        yield time_replay("small, CSV", small)
        usual = {
            input_format: simulate_site(directory, USUAL, seed, input_format) for input_format in ("csv", "recording")
        }
        yield time_replay("usual, CSV", usual["csv"])
        yield (base := time_replay("usual, wire bytes", usual["recording"]))
        for command, extra_options in {"locate": [], "calibrate": ["--output", Path(directory, "saved.json")]}.items():
            seconds, megabytes, _ = measure_command(*MOTEFIX, command, *usual["csv"], *extra_options)
            yield Row(f"{command}, usual, CSV", seconds, note=f"{megabytes:.0f} MB")
        for dimension, change in TENFOLD.items():
            row = time_replay(f"ten times the {dimension}", simulate_site(directory, USUAL | change, seed, "recording"))
            yield row._replace(note=f"{row.note}, {row.seconds / base.seconds:.1f} times the usual")


if __name__ == "__main__":
    run_benchmarks(generate_rows)
