"""The check that every reading passes before it leaves a decoder or a file reader."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motefix import limits
from motefix.decoding.diagnostics import RSSI_BIN_EDGES_DBM, InputDiagnostics, count_by_source
from motefix.readings import NO_SENDER, Readings
from motefix_calibration.arrays import BoolArray, IntArray

MISSING_ID = ""
"""The id of a sender or receiver that neither the message nor the configuration names."""


def filter_valid_readings(
    readings: Readings, diagnostics: Sequence[InputDiagnostics], source_indices: IntArray | None = None
) -> Readings:
    """Drop readings with a MISSING_ID, an infinite time or an RSSI out of range, and count every reading.

    Reading `i` is counted in `diagnostics[source_indices[i]]`; by default, all are counted in `diagnostics[0]`.
    """
    if source_indices is None:
        source_indices = np.zeros(len(readings), int)
    if MISSING_ID in readings.ids:
        readings, source_indices = _drop_missing_ids(readings, diagnostics, source_indices)
    rssi_dbm = readings.rssi_dbm
    is_valid = (rssi_dbm >= limits.MIN_RSSI_DBM) & (rssi_dbm <= limits.MAX_RSSI_DBM) & ~np.isinf(readings.t)
    _count_readings(readings, is_valid, diagnostics, source_indices)
    return readings if is_valid.all() else readings[is_valid]


def _drop_missing_ids(
    readings: Readings, diagnostics: Sequence[InputDiagnostics], source_indices: IntArray
) -> tuple[Readings, IntArray]:
    """Count and remove the rows that refer to MISSING_ID, and remove it from `readings.ids`."""
    missing_index = readings.ids.index(MISSING_ID)
    for source, count in count_by_source(diagnostics, source_indices[readings.rx == missing_index]):
        source.evidence.missing_receiver_count += count
    for source, count in count_by_source(diagnostics, source_indices[readings.tx == missing_index]):
        source.evidence.missing_sender_count += count
    is_complete = (readings.rx != missing_index) & (readings.tx != missing_index)
    readings = readings[is_complete]
    readings = replace(
        readings,
        ids=[node_id for index, node_id in enumerate(readings.ids) if index != missing_index],
        tx=readings.tx - (readings.tx > missing_index),
        rx=readings.rx - (readings.rx > missing_index),
    )
    return readings, source_indices[is_complete]


def _count_readings(
    readings: Readings, is_valid: BoolArray, diagnostics: Sequence[InputDiagnostics], source_indices: IntArray
) -> None:
    """Update each source's counters, and add the RSSI of each link reading, valid or not, to its histogram."""
    bins = np.zeros(len(readings), np.uint8)
    for edge in RSSI_BIN_EDGES_DBM:
        bins += readings.rssi_dbm > edge
    bins[readings.tx == NO_SENDER] = energy_bin = len(RSSI_BIN_EDGES_DBM) + 1
    shape = len(diagnostics), energy_bin + 1, 2
    flat_indices = source_indices * (2 * shape[1]) + (2 * bins + is_valid)
    counts = np.bincount(flat_indices, minlength=math.prod(shape)).reshape(shape)
    for source, (invalid_count, valid_count), histogram in zip(
        diagnostics, counts.sum(axis=1).tolist(), counts[:, :energy_bin].sum(axis=2), strict=True
    ):
        source.counters.impossible += invalid_count
        source.counters.readings += valid_count
        source.evidence.rssi_histogram += histogram
