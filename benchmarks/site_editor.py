"""The analysis that `motefix setup` runs after each edit, on simulated sites of 8, 30 and 300 anchors."""

import tempfile
from functools import partial

from timing import Row, measure_cpu_time, run_benchmarks

from commands import simulate_site
from motefix.inputs.files import read_inputs
from motefix.inputs.request import InputRequest
from motefix.setup.analysis import analyze_layout
from motefix.site.loader import load_site

SIZES = ((8, 12, 8), (30, 50, 30), (300, 158, 95))
"""Anchors, width and depth."""
TAG_COUNT = 5


def generate_rows(rng):
    with tempfile.TemporaryDirectory() as directory:
        for anchor_count, width, depth in SIZES:
            size = {"anchors": anchor_count, "width": width, "depth": depth, "tags": TAG_COUNT, "seconds": 30}
            readings_path, _, site_path = simulate_site(directory, size, rng.integers(10**6), "csv")
            site, batches = load_site(site_path), list(read_inputs(InputRequest([str(readings_path)])))
            unplaced_ids = {*batch.ids for batch in batches} - {*site.anchor_ids}
            seconds = measure_cpu_time(partial(analyze_layout, site, batches, unplaced_ids, [0]), 1)
            yield Row(f"setup: analysis of {anchor_count} anchors and {TAG_COUNT} unplaced radios", seconds)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
