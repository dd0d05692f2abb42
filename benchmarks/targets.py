"""The speed targets: each path beside its baseline, with the ratio that it should reach.

Path and baseline alternate, and each time is the median of its runs, so that both see the same load on the machine.
The sites are simulated, except Grenoble, whose rows need MOTEFIX_TEST_DATA.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import Row, get_data_directory, measure_alternately, measure_cpu_time, run_benchmarks

import motefix
from commands import MOTEFIX, USUAL, create_nelder_mead_timer, measure_command, simulate_site
from lirecoful import compare_single_fix
from measured.sites import load_measured_site
from motefix.engine.registry import NodeRegistry

REPLAY_TARGETS = {"radiomap": 20, "lirecoful": 25, "bcs": 10}
HUNDRED_ANCHORS = {"anchors": 100, "tags": 20, "width": 70, "depth": 40, "seconds": 30}
THOUSAND_ANCHORS = HUNDRED_ANCHORS | {"anchors": 1000, "width": 220, "depth": 127}
GRENOBLE_ANCHOR_COUNT, GRENOBLE_TAG_COUNT = 40, 99


def time_command(*arguments):
    return measure_command(*MOTEFIX, *arguments)[0]


def build_cost_row(path, seconds, baseline, baseline_seconds, max_ratio):
    """Return the row of a path that should take at most `max_ratio` times as long as its baseline."""
    note = f"{seconds / baseline_seconds:.2f} times as long; target: at most {max_ratio}"
    return Row(path, seconds, baseline, baseline_seconds, note)


def compare_replays(rng):
    time_peer, fix_count = create_nelder_mead_timer(USUAL["anchors"], rng), USUAL["tags"] * USUAL["seconds"]
    seed = rng.integers(10**6)
    with tempfile.TemporaryDirectory() as directory:
        for input_format in ("csv", "recording"):
            arguments = simulate_site(directory, USUAL, seed, input_format)
            for solver, target in REPLAY_TARGETS.items():
                time_replay = partial(time_command, "replay", *arguments, "--solver", solver)
                seconds, peer_seconds = measure_alternately(time_replay, time_peer)
                path = f"replay --solver {solver}, 300 tags, {input_format}"
                yield Row(path, seconds, "Nelder-Mead", peer_seconds * fix_count, f"target: {target}")


def compare_single_fixes(rng):
    for anchor_count in (10, 50):
        yield compare_single_fix(anchor_count, rng)._replace(note="target: 10")


def compare_grenoble_fixes(rng):
    """Time `motefix locate`, and `locate_tags` in a running process with a calibration at hand."""
    if "MOTEFIX_TEST_DATA" not in os.environ:
        return
    measured, seed = load_measured_site(get_data_directory() / "iotlab-grenoble"), rng.integers(10**6)
    anchors = measured.choose_spread_anchors(GRENOBLE_ANCHOR_COUNT, seed)
    tags = measured.choose_targets(anchors, seed)[:GRENOBLE_TAG_COUNT]
    readings = measured.select_readings(anchors + tags)
    readings = readings[readings.tx.isin(anchors) | readings.rx.isin(anchors)]
    time_peer = create_nelder_mead_timer(GRENOBLE_ANCHOR_COUNT, rng)
    with tempfile.TemporaryDirectory() as directory:
        readings_path, site_path = Path(directory, "readings.csv"), Path(directory, "site.toml")
        readings.to_csv(readings_path, index=False)
        measured.nodes.loc[anchors, ["x", "y", "z"]].to_csv(Path(directory, "anchors.csv"))
        site_path.write_text(f'[site]\nname = "grenoble"\nanchors = "anchors.csv"\nbounds = {measured.bounds}\n')
        site = motefix.load_site(site_path)
        locate = partial(motefix.locate_tags, readings, site, calibration=motefix.calibrate_site(readings, site))
        timers = {
            "locate": partial(time_command, "locate", readings_path, "--site", site_path),
            "locate_tags with a calibration": partial(measure_cpu_time, locate, 1),
            "the same with lirecoful": partial(measure_cpu_time, partial(locate, solver="lirecoful"), 1),
        }
        for path, time_path in timers.items():
            seconds, peer_seconds = measure_alternately(time_path, time_peer)
            yield build_cost_row(f"{path}, a fix on Grenoble", seconds / len(tags), "Nelder-Mead", peer_seconds, 1)


def compare_large_sites(rng):
    max_ratios = {"replay": 1.5, "replay --solver centroid": 1.5, "evaluate": 3}
    with tempfile.TemporaryDirectory() as directory:
        arguments = simulate_site(directory, HUNDRED_ANCHORS, rng.integers(10**6), "recording")
        timers = [partial(time_command, *command.split(), *arguments) for command in ("calibrate", *max_ratios)]
        calibrate_s, *command_seconds = measure_alternately(*timers)
        for (command, max_ratio), seconds in zip(max_ratios.items(), command_seconds, strict=True):
            yield build_cost_row(f"{command}, 100 anchors", seconds, "calibrate", calibrate_s, max_ratio)
        arguments = simulate_site(directory, THOUSAND_ANCHORS, rng.integers(10**6), "recording")
        large_s = time_command("evaluate", *arguments)
        yield build_cost_row("evaluate, 1,000 anchors", large_s, "100 anchors", command_seconds[-1], 12)


def compare_survey_sizes(rng):
    small_s, large_s = (time_survey_loading(rng, row_count) for row_count in (500, 5000))
    yield build_cost_row("load a timed survey of 5,000 rows", large_s, "500 rows", small_s, 10)


def time_survey_loading(rng, row_count):
    """Time the loading of a survey with a tag of its own on each row, and the indexing of its visits."""
    anchors = {"id": np.arange(1, 13), "x": rng.uniform(0, 30, 12), "y": rng.uniform(0, 30, 12)}
    starts, (x, y) = 10 * np.arange(row_count), rng.uniform(0, 30, (2, row_count))
    survey = {"id": 100 + np.arange(row_count), "x": x, "y": y, "from": starts, "to": starts + 5}
    return measure_cpu_time(lambda: NodeRegistry(motefix.Site(anchors, survey).model.engine_config), 3)


def generate_rows(rng):
    for compare in (
        compare_replays,
        compare_single_fixes,
        compare_grenoble_fixes,
        compare_large_sites,
        compare_survey_sizes,
    ):
        yield from compare(rng)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
