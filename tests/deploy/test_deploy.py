import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from motefix.errors import SiteError
from motefix.site.loader import load_site
from support import ideal_site
from support.harness import parse_messages

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _disable_bytecode_compilation(monkeypatch):
    monkeypatch.setenv("PIP_COMPILE", "no")


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_unit_is_valid_and_hardened(tmp_path):
    text, unit = (ROOT / "deploy/motefix.service").read_text(), tmp_path / "motefix.service"
    unit.write_text(text.replace("/opt/motefix/venv/bin/motefix", sys.executable))
    assert "motefix" not in run_command("systemd-analyze", "verify", unit).stderr
    report = run_command("systemd-analyze", "security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for motefix.service: ([\d.]+)", report)[1]) <= 2.0
    assert f"RestartPreventExitStatus={SiteError.exit_code}\n" in text


def test_the_example_site_loads():
    assert load_site(ROOT / "deploy/site.toml").reference_points.anchor_count == 6


def assert_replay_locates_tag(program, directory):
    readings = ideal_site.write_csv(
        directory / "readings.csv", {t: ideal_site.generate_links({101: (3, 2)}) for t in range(6)}
    )
    printed = run_command(program, "replay", readings, "--site", ideal_site.write_site(directory), cwd=directory).stdout
    assert ideal_site.compute_position_error(parse_messages("fix", printed)[-1], (3, 2)) < 1


def assert_replay_tracks_measured_walks(program, site_directory, directory):
    """Replay the walks of a measured site, whose anchors table also lists its other nodes by `role`."""
    site = directory / "measured.toml"
    site.write_text(f'[site]\nname = "measured"\nanchors = "{site_directory / "nodes.csv"}"\n')
    printed = run_command(program, "replay", site_directory / "links.csv", "--site", site, cwd=directory).stdout
    fixes = parse_messages("fix", printed)
    assert len(fixes) > 100
    assert fixes[-1]["radius95"] < 10


@pytest.mark.install
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_when_installed_outside_the_checkout(tmp_path, source):
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, program, url = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/motefix", f"git+file://localhost{ROOT}"
    if source == "wheel":
        run_command(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run_command(pip, "install", f"motefix @ {url}")
    assert_replay_locates_tag(program, tmp_path)
    if data_directory := os.environ.get("MOTEFIX_TEST_DATA"):
        assert_replay_tracks_measured_walks(program, Path(data_directory, "data/ble-tetam-tracks"), tmp_path)
    run_command(pip, "install", f"motefix[demo] @ {url}")
    assert parse_messages(
        "fix", run_command(program, "demo", "--seconds", "10", "--listen", "127.0.0.1:0", cwd=tmp_path).stdout
    )


@pytest.mark.install
@pytest.mark.timeout(900)
@pytest.mark.skipif(os.geteuid() != 0, reason="systemd-sysusers needs root")
def test_the_installer_installs_upgrades_and_removes_but_keeps_the_site_file(tmp_path):
    def run_installer(*arguments):
        run_command(ROOT / "deploy/install.sh", *arguments, env=os.environ | {"DESTDIR": str(tmp_path)})

    run_installer()
    (site := tmp_path / "etc/motefix/site.toml").write_text("mine")
    run_installer()
    assert_replay_locates_tag(tmp_path / "usr/local/bin/motefix", tmp_path)
    assert len(list(tmp_path.glob("opt/motefix/venv-*"))) == 1
    environment = tmp_path / "opt/motefix/venv"
    assert (environment / "bin/msp430-bsl").exists()
    script = "import os, sys; print(sys.base_prefix, sys._base_executable, os.__file__)"
    interpreter_paths = run_command(environment / "bin/python", "-c", script).stdout.split()
    assert not [path for path in interpreter_paths if path.startswith(("/home/", "/root/"))]
    assert (tmp_path / "etc/passwd").read_text().count("motefix:x") == 1
    run_installer("remove")
    assert not [*tmp_path.glob("opt/*"), *tmp_path.glob("etc/systemd/system/*"), *tmp_path.glob("usr/local/bin/*")]
    assert site.read_text() == "mine"
