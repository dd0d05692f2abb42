"""Writes a simulation's site file, ground truth and input files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from motefix.simulator.building import FLOOR_HEIGHT_M, TAG_HEIGHT_M
from motefix.simulator.network import GroundTruth, Network
lazy from motefix.simulator.sinks import Sinks
lazy from motefix.site.sinks import Sink
lazy from motefix.storage.recording import FIRST_LINE, DataRecord, SinkConfigRecord, encode_block

_POSITION_HEADER = "id,x,y,z,floor\n"


def write_site(network: Network, directory: Path, name: str = "simulated", extra_toml: str = "") -> Path:
    """Write anchors.csv and site.toml, with a zone for each room, and return the path of the latter."""
    (directory / "anchors.csv").write_text(_POSITION_HEADER + format_truth_rows(network.get_anchor_truth()))
    lines = [
        "[site]",
        f'name = "{name}"',
        'anchors = "anchors.csv"',
        f"bounds = [0, 0, {network.scenario.width}, {network.scenario.depth}]",
        f"tag_height = {TAG_HEIGHT_M}",
        f"floor_height = {FLOOR_HEIGHT_M}",
        extra_toml,
    ]
    for room, floor, polygon in network.building.iter_zones():
        lines += ["[[zones]]", f'name = "{room}"', f"floor = {floor}", f"polygon = {list(map(list, polygon))}", ""]
    path = directory / "site.toml"
    path.write_text("\n".join(lines))
    return path


def format_truth_rows(truth: GroundTruth, prefix: str = "") -> str:
    """Format CSV rows of id, x, y, z and floor, each preceded by `prefix`."""
    rows = zip(truth.ids, truth.xyz.tolist(), truth.floor.tolist(), strict=True)
    return "".join(f"{prefix}{radio_id},{x:.2f},{y:.2f},{z:.2f},{floor}\n" for radio_id, (x, y, z), floor in rows)


def write_truth(network: Network, seconds: Iterable[int], directory: Path) -> Iterator[int]:
    """Yield each of `seconds` to a caller that advances `network`, and append the tags' positions to truth.csv."""
    if network.scenario.emitters:
        (directory / "emitters.csv").write_text(_POSITION_HEADER + format_truth_rows(network.get_emitter_truth()))
    with (directory / "truth.csv").open("w") as file:
        file.write("t," + _POSITION_HEADER + format_truth_rows(network.truth(), f"{network.t:.0f},"))
        for second in seconds:
            yield second
            file.write(format_truth_rows(network.truth(), f"{network.t:.0f},"))


def write_recording(sinks: Sinks, seconds: Iterable[int], path: Path) -> None:
    """Simulate one second for each item of `seconds`, and record the sinks' serial bytes."""
    configs = [Sink(url=f"simulated{index + 1}", node=node) for index, node in enumerate(sinks.nodes)]
    with path.open("wb") as file:
        file.write(FIRST_LINE + encode_block([SinkConfigRecord.from_sinks(configs)]))
        for _ in seconds:
            chunks = [*sinks.step() for _ in range(sinks.network.scenario.beacons)]
            file.write(encode_block([DataRecord(chunk.sink_index, chunk.t, chunk.t, chunk.data) for chunk in chunks]))


def write_readings(network: Network, seconds: Iterable[int], path: Path) -> None:
    """Simulate one second for each item of `seconds`, and write a CSV row for each received packet."""
    with path.open("w") as file:
        file.write("t,tx,rx,rssi_dbm,channel\n")
        for _ in seconds:
            readings = network.run(1)
            ids = np.array([*readings.ids, ""])  # NO_SENDER indexes the last
            columns = readings.t, ids[readings.tx], ids[readings.rx], readings.rssi_dbm, readings.channel
            file.writelines(
                map("{:.3f},{},{},{:.0f},{}\n".format, *(column.tolist() for column in columns), strict=True)
            )
