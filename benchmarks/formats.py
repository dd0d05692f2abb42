"""Each log format through `motefix decode`, start-up included, and the memory of replaying a shuffled log."""

import tempfile
from pathlib import Path

import numpy as np
from timing import Row, run_benchmarks

from commands import MOTEFIX, measure_command
from support import ideal_site
from support.log_formats import DECLARED_SINK_TOML, LOG_WRITERS

READING_COUNT = 1_000_000
BATCH_SIZE = 50_000
TAG_COUNT = 50


def generate_readings(rng, milliseconds):
    """Return a row (t, tx, rx, rssi_dbm) of a random link at each of the BATCH_SIZE times `milliseconds`."""
    tx, rx = rng.integers(100, 100 + TAG_COUNT, BATCH_SIZE), rng.choice([*ideal_site.ANCHORS], BATCH_SIZE)
    columns = milliseconds / 1000, tx, rx, rng.integers(-90, -50, BATCH_SIZE)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def generate_rows(rng):
    with tempfile.TemporaryDirectory() as directory:
        site = ideal_site.write_site(Path(directory), DECLARED_SINK_TOML + '[locate]\nsolver = "centroid"\n')
        log = Path(directory) / "log"

        for name, writer in LOG_WRITERS.items():
            head = writer.write([])
            part = writer.write(generate_readings(rng, np.arange(BATCH_SIZE))).removeprefix(head)
            with log.open("wb") as file:
                file.writelines([head, *[part] * (READING_COUNT // BATCH_SIZE)])
            seconds, _, _ = measure_command(*MOTEFIX, "decode", log, "--site", site, "--node", 1, "--sender", 100)
            yield Row(
                f"decode {READING_COUNT:,} readings, {name}", seconds, note=f"{READING_COUNT / seconds:,.0f} a second"
            )
        for count in (READING_COUNT // 5, READING_COUNT * 10):
            with log.open("wb") as file:
                for milliseconds in rng.permutation(count).reshape(-1, BATCH_SIZE):
                    file.write(LOG_WRITERS["cooja"].write(generate_readings(rng, milliseconds)))
            seconds, megabytes, _ = measure_command(*MOTEFIX, "replay", log, "--site", site)
            yield Row(f"replay {count:,} readings, shuffled cooja", seconds, note=f"{megabytes:.0f} MB")


if __name__ == "__main__":
    run_benchmarks(generate_rows)
