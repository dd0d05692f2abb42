"""Reading a CSV table of readings in several dialects, beside pandas when it is told the dialect."""

import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Row, measure_cpu_time, run_benchmarks

from motefix.inputs.readings_table import COLUMNS, convert_rows
from motefix.tables.header import find_header
from motefix.tables.reader import TableReader

ROW_COUNT = 1_000_000
REPEATS = 5


def generate_rows(rng):
    times = (1.7e9 + rng.exponential(0.005, ROW_COUNT).cumsum()).tolist()
    columns = [rng.integers(*span, ROW_COUNT).tolist() for span in ((100, 400), (1, 31), (-95, -40))]

    def format_table(template, times=times):
        return "t,tx,rx,rssi_dbm,channel\n" + "".join(map(template.format, times, *columns, strict=True))

    plain = format_table("{:.3f},{},{},{},26\n")
    iso_times = [datetime.fromtimestamp(t, UTC).isoformat(timespec="milliseconds") for t in times]
    yield from compare_with_pandas("plain", plain)
    yield from compare_with_pandas("decimal commas", plain.replace(",", ";").replace(".", ","), sep=";", decimal=",")
    yield from compare_with_pandas("named ids", format_table("{:.3f},tag-{},sensor{},{}.5,26\n"))
    yield from compare_with_pandas("quoted", format_table('"{:.3f}","{}","{}","{}","26"\n'))
    yield from compare_with_pandas(
        "ISO times", format_table("{},{},{},{},26\n", iso_times), parse_dates=["t"], date_format="ISO8601"
    )


def count_readings(path):
    with path.open("rb") as stream:
        reader = TableReader(stream, path.name)
        header = find_header(reader.head_lines, path.name, COLUMNS)
        batches = reader.read_batches(header, header.locate_columns(COLUMNS, path.name))
        assert sum(len(convert_rows(rows)) for rows in batches) == ROW_COUNT


def compare_with_pandas(dialect, text, **options):
    """Time both readers alternately, so that a change in the machine's load affects both."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "readings.csv")
        path.write_text(text)
        readers = (
            lambda: count_readings(path),
            lambda: pd.read_csv(path, dtype={"tx": "category", "rx": "category"}, **options),
        )
        rounds = np.array([[measure_times(reader) for reader in readers] for _ in range(REPEATS)])
    for clock, (seconds, peer_seconds) in zip(("elapsed", "CPU"), rounds.min(axis=0).T.tolist(), strict=True):
        yield Row(f"CSV of {ROW_COUNT:,} readings, {dialect}, {clock}", seconds, "pandas, told the form", peer_seconds)


def measure_times(function):
    """Return the elapsed and the CPU seconds of one call. They differ because motefix parses in two threads."""
    start = time.perf_counter()
    cpu_seconds = measure_cpu_time(function, 1)
    return time.perf_counter() - start, cpu_seconds


if __name__ == "__main__":
    run_benchmarks(generate_rows)
