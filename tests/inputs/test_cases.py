"""Each directory of cases/ has the layout of a published file, with made-up values, and the command that reads it."""

import csv
import io
import shlex
import shutil
import time
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner

from motefix.cli import cli
from motefix.site.loader import load_site
from support.harness import parse_messages
from support.ideal_site import compute_position_error

CASES = Path(__file__).with_name("cases")


@pytest.fixture(autouse=True)
def use_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def run_case(directory, subcommand=None):
    words = shlex.split((directory / "command.txt").read_text())
    arguments = words[words.index("motefix") + 1 :]
    with chdir(directory):
        result = CliRunner().invoke(cli, [subcommand or arguments[0], *arguments[1:]], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def parse_readings(text):
    return sorted(row[:5] for row in csv.reader(io.StringIO(text)))


@pytest.mark.parametrize(
    "name", ["cooja-microseconds", "flocklab-by-node", "k7-trace", "pattern-date-time", "wide-table", "xlsx-sheet"]
)
def test_case_decodes_to_the_expected_readings(name):
    result = run_case(CASES / name, "decode")
    assert parse_readings(result.stdout) == parse_readings((CASES / name / "expected.csv").read_text())
    assert "warning" not in result.stderr


def test_a_log_that_is_grouped_by_node_replays_in_order_of_time():
    directory = CASES / "flocklab-by-node"
    fixes = parse_messages("fix", run_case(directory).stdout)
    assert [(fix["id"], fix["anchors"]) for fix in fixes] == [("9", 4)] * 6
    sorted_replay = CliRunner().invoke(cli, ["replay", f"{directory}/expected.csv", "--site", f"{directory}/site.toml"])
    assert fixes == parse_messages("fix", sorted_replay.stdout)
    assert all(compute_position_error(fix, (3, 2)) < 2 for fix in fixes)


def test_a_cooja_simulation_gives_the_anchors():
    points = load_site(CASES / "csc-anchors/site.toml").reference_points
    expected = list(csv.reader(io.StringIO((CASES / "csc-anchors/expected.csv").read_text())))[1:]
    assert [
        [node_id, *map("{:g}".format, xyz)] for node_id, xyz in zip(points.ids, points.xyz, strict=True)
    ] == expected
    assert [fix["id"] for fix in parse_messages("fix", run_case(CASES / "csc-anchors").stdout)] == ["9"]


def test_link_addresses_get_a_warning_until_they_are_aliases(tmp_path):
    directory = shutil.copytree(CASES / "cooja-link-address", tmp_path / "case")
    warnings = run_case(directory).stderr
    assert "no sender is an anchor" in warnings
    assert "1 as 01:00, 2 as 02:00, 3 as 03:00, 4 as 04:00" in warnings
    assert "`aliases`" in warnings

    header, *rows = (directory / "anchors.csv").read_text().splitlines()
    (directory / "anchors.csv").write_text("\n".join([f"{header},aliases", *(f"{row},0{row[0]}:00" for row in rows)]))
    with (directory / "site.toml").open("a") as site_file:
        site_file.write('[[tags]]\nid = "5"\naliases = ["05:00"]\n')
    result = run_case(directory)
    [fix] = parse_messages("fix", result.stdout)
    assert (fix["id"], fix["calibration"]) == ("5", "site")
    assert compute_position_error(fix, (3, 2)) < 1.5
    assert "aliases" not in result.stderr
