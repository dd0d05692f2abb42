"""Each API call on DataFrames beside its command on the same data as CSV, and smoothing beside the causal replay.

A command's time includes its start-up. The API's is that of a first call in a process that has imported the API.
"""

import tempfile
from functools import partial

import pandas as pd
from timing import Row, measure_cpu_time, run_benchmarks

import motefix
from commands import MOTEFIX, SMALL, USUAL, measure_command, simulate_site

SIZES = {"5 tags": SMALL, "30 tags": USUAL | {"tags": 30}, "300 tags": USUAL}


def generate_rows(rng):
    for name in motefix.__all__:
        getattr(motefix, name)
    with tempfile.TemporaryDirectory() as directory:
        for label, size in SIZES.items():
            yield from compare_calls(label, *simulate_site(directory, size, rng.integers(10**6), "csv"))


def stream_readings(readings, site):
    tracker = motefix.Tracker(site)
    for _, batch in readings.groupby(readings.t // 0.1):
        tracker.update(batch)


def compare_calls(label, readings_path, site_option, site_path):
    """Yield a row for each call, and one for the cost of smoothing."""
    truth_path = site_path.with_name("truth.csv")
    readings, truth, site = pd.read_csv(readings_path), pd.read_csv(truth_path), motefix.load_site(site_path)
    cases = {
        "calibrate_site": (["calibrate", "--output", site_path.with_name("calibration.json")], {}),
        "locate_tags": (["locate"], {}),
        "track_tags": (["replay"], {}),
        "track_tags smoothed": (["replay", "--smooth"], {"smooth": True}),
        "evaluate_solvers": (
            ["evaluate", "--truth", truth_path, "--solver", "lirecoful", "--solver", "centroid"],
            {"truth": truth, "solvers": ["lirecoful", "centroid"]},
        ),
    }
    command_seconds = {}
    for name, ((command, *options), keywords) in cases.items():
        function = getattr(motefix, name.split()[0])
        seconds = measure_cpu_time(partial(function, readings, site, **keywords), 1)
        command_seconds[name], *_ = measure_command(*MOTEFIX, command, readings_path, site_option, site_path, *options)
        yield Row(f"API {name}, {label}", seconds, f"motefix {command}", command_seconds[name])
    seconds = measure_cpu_time(partial(stream_readings, readings, site), 1)
    yield Row(f"API Tracker, ten updates a second, {label}", seconds, "motefix replay", command_seconds["track_tags"])
    smoothed, causal = command_seconds["track_tags smoothed"], command_seconds["track_tags"]
    yield Row(f"replay --smooth, {label}", smoothed, "replay", causal, f"{smoothed / causal:.2f} times as long")


if __name__ == "__main__":
    run_benchmarks(generate_rows)
