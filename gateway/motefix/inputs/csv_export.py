"""Formatting of readings as the CSV that `readings_table` reads."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from motefix.inputs.readings_table import encode_thresholds
from motefix.logs import get_logger
from motefix.readings import NO_CHANNEL, Readings
from motefix.tables.cells import escape_formula
from motefix_calibration.arrays import FloatArray

HEADER = "t,tx,rx,rssi_dbm,channel,count\n"


def format_readings_csv(batches: Iterable[Readings]) -> Iterator[str]:
    """Yield the CSV text of each batch, after a header. It has `threshold_dbm` if the first batch has thresholds."""
    has_thresholds = False
    for batch_index, batch in enumerate(filter(len, batches)):
        if not batch_index:
            has_thresholds = batch.threshold_dbm is not None
            yield HEADER.replace("\n", ",threshold_dbm\n") if has_thresholds else HEADER
        elif batch.threshold_dbm is not None and not has_thresholds and np.isfinite(batch.threshold_dbm).any():
            get_logger().warning("omitted the report thresholds, which the input's start lacks; decode its parts apart")
        id_cells = np.array([*map(_format_id, batch.ids), ""], object)  # NO_SENDER indexes the last
        channel = np.where(batch.channel == NO_CHANNEL, np.nan, batch.channel)
        columns = (
            _format_numbers(batch.t),
            id_cells[batch.tx].tolist(),
            id_cells[batch.rx].tolist(),
            *map(_format_numbers, (batch.rssi_dbm, channel, batch.count)),
            *([_format_numbers(encode_thresholds(batch))] if has_thresholds else []),
        )
        yield "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


def _format_numbers(column: FloatArray) -> list[str]:
    """Return the shortest round-trip text of each value, and "" for NaN. msgspec is several times faster than repr."""
    values, inverse = np.unique(column, return_inverse=True)
    text = msgspec.json.encode(values.tolist()).decode()[1:-1] + ","
    cells: list[str] = np.array(text.replace(".0,", ",").replace("null", "").split(","), object)[inverse].tolist()
    return cells


def _format_id(node_id: str) -> str:
    """Return `node_id` as a CSV cell that no spreadsheet evaluates or splits."""
    cell = escape_formula(node_id)
    return '"' + cell.replace('"', '""') + '"' if set(cell) & set(',;"\t\r\n') else cell
