"""The API's fixes equal the command line's on every input format."""

from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import motefix
from motefix.cli import cli
from support import ideal_site
from support.harness import parse_messages
from support.log_formats import DECLARED_SINK_TOML, LOG_WRITERS

COLUMNS = ["id", "x", "y", "radius95", "anchors", "calibration"]


def assert_api_equals_commands(paths, site_path, solver, **input_options):
    """Compare `locate` and `replay` with the API, on the result of `read_readings`."""
    arguments = [*paths, "--site", site_path, "--solver", solver]
    for name, values in input_options.items():
        arguments += [*(f"--{name}", value) for value in (values if isinstance(values, list) else [values])]
    site = motefix.load_site(site_path)
    readings = motefix.read_readings(paths, site=site, **input_options)
    for command, function in (("locate", motefix.locate_tags), ("replay", motefix.track_tags)):
        result = CliRunner().invoke(cli, [command, *map(str, arguments)], catch_exceptions=False)
        expected = [[fix[name] for name in COLUMNS] for fix in parse_messages("fix", result.stdout)]
        assert expected
        assert pd.DataFrame(function(readings, site, solver=solver))[COLUMNS].values.tolist() == expected


@pytest.mark.parametrize("name", LOG_WRITERS)
def test_log_format(tmp_path, name):
    writer = LOG_WRITERS[name]
    links = [link for link in ideal_site.generate_links({101: (4, 3)}) if link[0] == 101]
    rows = [(float(t), tx, rx, round(rssi_dbm)) for t in (1, 2, 3) for tx, rx, rssi_dbm in links]
    anchors = {f"m3-{i}": xy for i, xy in ideal_site.ANCHORS.items()} if name == "iotlab" else ideal_site.ANCHORS
    nodes, paths = list(ideal_site.ANCHORS) if writer.per_sink else [], []
    for node in nodes or [None]:
        paths.append(tmp_path / f"{node}.log")
        paths[-1].write_bytes(writer.write([row for row in rows if node in (None, row[2])]))
    site_path = ideal_site.write_site(tmp_path, DECLARED_SINK_TOML, anchors)
    assert_api_equals_commands(paths, site_path, "centroid", node=nodes, sender=101, rate=1)


def test_recording_with_its_own_calibrations():
    directory = Path(__file__).parents[1] / "stored/version-1"
    assert_api_equals_commands([directory / "recording.mfx"], directory / "site.toml", "radiomap")
