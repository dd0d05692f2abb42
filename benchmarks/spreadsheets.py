"""`read_readings` on a wide table, as CSV, workbook and DataFrame, beside pandas' reading and melting of it."""

import resource
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import Row, measure_alternately, measure_cpu_time, run_benchmarks

import motefix
from motefix.api.reading_columns import read_reading_batch

ROW_COUNTS = (100, 3_000, 30_000)
ANCHOR_COUNT = 30


def measure_with_children(function):
    """Return the CPU seconds of one call, including those of the process that converts a workbook."""
    initial_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return measure_cpu_time(function, 1) + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_s


def compare_formats(row_count, directory, rng):
    rssi_dbm = rng.integers(-95, -40, (row_count, ANCHOR_COUNT)).astype(float)
    rssi_dbm[rng.random(rssi_dbm.shape) < 0.3] = np.nan
    table = pd.DataFrame(rssi_dbm, columns=[f"anchor{index}" for index in range(ANCHOR_COUNT)]).astype("Int64")
    table.insert(0, "id", [f"point{row // 10}" for row in range(row_count)])
    csv_path, workbook_path = directory / "wide.csv", directory / "wide.xlsx"
    table.to_csv(csv_path, index=False)
    table.to_excel(workbook_path, index=False)
    cases = {
        "CSV": (partial(motefix.read_readings, csv_path), partial(pd.read_csv, csv_path)),
        "workbook": (
            partial(motefix.read_readings, workbook_path),
            partial(pd.read_excel, workbook_path, engine="calamine"),
        ),
        "DataFrame": (partial(read_reading_batch, table, "table"), table.copy),
    }
    for name, (read, read_with_pandas) in cases.items():
        functions = read, lambda read=read_with_pandas: read().melt("id").dropna()
        seconds, peer_seconds = measure_alternately(*(partial(measure_with_children, each) for each in functions))
        yield Row(f"wide table of {row_count:,} rows, {name}", seconds, "pandas", peer_seconds)


def generate_rows(rng):
    with tempfile.TemporaryDirectory() as directory:
        for row_count in ROW_COUNTS:
            yield from compare_formats(row_count, Path(directory), rng)


if __name__ == "__main__":
    run_benchmarks(generate_rows)
