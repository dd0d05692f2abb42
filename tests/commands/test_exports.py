import csv
import io
import json

import pytest

from support import ideal_site
from support.harness import parse_messages, run_motefix

ORIGIN = "origin = {latitude = 45, longitude = 5}"


@pytest.fixture
def run_command(tmp_path):
    """Run a command on 12 s in which tag 101 stands still, and tag `=1+1` jumps from (2, 6) to (10, 2) after t = 6."""
    rounds = {t: ideal_site.generate_links({101: (3, 2), "=1+1": (2, 6) if t <= 6 else (10, 2)}) for t in range(1, 13)}
    readings_path = ideal_site.write_csv(tmp_path / "readings.csv", rounds)

    def run(command, *options, site_toml=ORIGIN, expected_status=0):
        tags_toml = '[[tags]]\nid = "101"\nname = "Zoë, \\"bed\\" 2"'
        site_path = ideal_site.write_site(tmp_path, ideal_site.ROOMS + tags_toml, site_toml=site_toml)
        arguments = command, readings_path, "--site", site_path, "--solver", "lirecoful", *options
        return run_motefix(*arguments, expected_status=expected_status)

    return run


def test_replay_formats_and_selections_hold_the_same_fixes(run_command):
    fixes = parse_messages("fix", run_command("replay").stdout)
    selected = run_command("replay", "--from", "4", "--to", "1970-01-01T00:00:08Z", "--tag", "0x65").stdout
    assert list(map(json.loads, selected.splitlines())) == [f for f in fixes if f["id"] == "101" and 4 <= f["t"] <= 8]
    assert len(selected.splitlines()) == 5

    rows = list(csv.DictReader(io.StringIO(run_command("replay", "--output-format", "csv").stdout)))
    assert [(float(row["x"]), float(row["covariance_yy"])) for row in rows] == [
        (fix["x"], fix["covariance"][2]) for fix in fixes
    ]
    assert {(row["id"], row["name"]) for row in rows} == {("101", 'Zoë, "bed" 2'), ("'=1+1", "")}

    features = json.loads(run_command("replay", "--output-format", "geojson").stdout)["features"]
    assert [feature["properties"] for feature in features] == fixes
    assert features[0]["geometry"] == {"type": "Point", "coordinates": [fixes[0]["longitude"], fixes[0]["latitude"]]}


@pytest.mark.parametrize(("options", "expected"), [(["--to", "6"], (6, 2, 6)), (["--from", "7"], (12, 10, 2))])
def test_locate_uses_only_the_readings_in_the_interval(run_command, options, expected):
    (fix,) = parse_messages("fix", run_command("locate", "--tag", "=1+1", *options).stdout)
    assert (fix["t"], fix["x"], fix["y"]) == expected


def test_empty_selection_gives_a_valid_document_and_a_warning(run_command):
    process = run_command("locate", "--from", "99", "--output-format", "geojson")
    assert json.loads(process.stdout) == {"type": "FeatureCollection", "features": []}
    assert "no fix matches" in process.stderr


def test_geojson_needs_an_origin(run_command):
    process = run_command("locate", "--output-format", "geojson", site_toml="", expected_status=78)
    assert "`origin`" in process.stderr
    assert not process.stdout
