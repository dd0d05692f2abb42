import json
import os
import select
import signal
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import motefix
from motefix.daemon.supervisor import WATCHDOG_INTERVAL_S
from support import ideal_site
from support.daemon_runner import build_daemon_command
from support.harness import TIMEOUT_S, Process, PseudoTerminal, parse_messages, run_motefix, wait_until

PLUGIN_SOURCE = """
import os, time
import numpy as np
import motefix

class NearestAnchor(motefix.Solver):
    def locate(self, measurements):
        if os.path.exists(os.environ["FAULT_FILE"]):
            raise RuntimeError("injected fault")
        while os.path.exists(os.environ["FAULT_FILE"] + "-hang"):
            time.sleep(0.05)
        nearest = np.nan_to_num(measurements.rssi_dbm, nan=-np.inf).argmax(axis=1)
        return self.build_estimates(measurements, self.anchor_xyz[nearest, :2], radius95=5)
"""
PLUGIN_METADATA = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "nearest-anchor"
version = "1.0"
entry-points."motefix.solvers" = {nearest = "nearest_anchor:NearestAnchor"}
"""


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    """Build a separate package's wheel with its own build backend, and install it in a directory of its own."""
    project, target = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("installed")
    (project / "nearest_anchor.py").write_text(PLUGIN_SOURCE)
    (project / "pyproject.toml").write_text(PLUGIN_METADATA)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=project, check=True)
    (wheel_path,) = project.glob("dist/*.whl")
    zipfile.ZipFile(wheel_path).extractall(target)  # a pure-Python wheel is installed by unpacking it
    return target


@pytest.fixture
def fault_path(plugin_directory, tmp_path, monkeypatch):
    """Put the plug-in on the path of subprocesses. It raises an exception while the returned file exists."""
    monkeypatch.setenv("PYTHONPATH", str(plugin_directory), prepend=os.pathsep)
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    return tmp_path / "fault"


def test_installed_solver_works_in_the_offline_commands(lab, fault_path, tmp_path):
    arguments = lab.readings_path, "--site", lab.site_path
    for command in (["locate"], ["replay", "--smooth"]):
        fixes = parse_messages("fix", run_motefix(*command, *arguments, "--solver", "nearest", "--tag", "101").stdout)
        assert {(fix["solver"], fix["x"], fix["y"], fix["radius95"]) for fix in fixes} == {("nearest", 1, 4, 5)}
    (tmp_path / "truth.csv").write_text("id,x,y\n101,3,2\n")
    summary = json.loads(run_motefix("evaluate", *arguments, "--truth", tmp_path / "truth.csv", "--json").stdout)
    mean_errors = {score["solver"]: score["mean"] for score in summary["solvers"]}
    assert (len(mean_errors), mean_errors["nearest"]) == (8, pytest.approx(8**0.5, abs=1e-3))

    fault_path.touch()
    stderr = run_motefix("replay", *arguments, "--solver", "nearest", expected_status=1).stderr
    assert stderr.startswith("motefix: solver 'nearest' raised RuntimeError: injected fault (")
    assert stderr.endswith("nearest_anchor.py, line 9)\n")


@pytest.fixture
def write_live_site(tmp_path, register_cleanup, broker):
    """A function from a solver's name to the path of a site file with a broker, a sink and one tag."""
    terminal = register_cleanup(PseudoTerminal(tmp_path / "sink")).connect()
    register_cleanup(ideal_site.MoteNetwork({terminal: list(ideal_site.ANCHORS)}, {101: (2, 4)}))
    connections_toml = f'[[sinks]]\nurl = "{terminal.path}"\n[mqtt]\nurl = "{broker.url}"\n'
    return lambda solver: ideal_site.write_site(
        tmp_path, f'[locate]\nsolver = "{solver}"\ninterval = 0.25\n{connections_toml}'
    )


def test_daemon_publishes_the_fixes_of_an_installed_solver_and_outlives_its_failure(
    fault_path, tmp_path, register_cleanup, write_live_site
):
    daemon = register_cleanup(
        Process(tmp_path, "run", "--site", write_live_site("nearest"), command=build_daemon_command())
    )
    wait_until(lambda: any(fix["calibration"] == "site" for fix in daemon.get_printed("fix")))
    assert {(fix["solver"], fix["x"], fix["y"]) for fix in daemon.get_printed("fix")} == {("nearest", 1, 4)}

    fault_path.touch()
    wait_until(lambda: "injected fault" in str(daemon.get_printed("health")[-1]["problems"]))
    assert daemon.get_printed("tag")[-1]["reason"] == "the solver failed"
    fault_path.unlink()
    wait_until(lambda: daemon.get_printed("tag")[-1]["state"] == "located")
    assert daemon.stop() == 0


def test_hanging_solver_fails_health_and_stops_the_watchdog(
    fault_path, tmp_path, register_cleanup, write_live_site, subscriber
):
    systemd = register_cleanup(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"\0motefix-test-{os.getpid()}")
    options = {
        "command": build_daemon_command("--stall-timeout", 2),
        "env": {"NOTIFY_SOCKET": f"@motefix-test-{os.getpid()}"},
    }
    daemon = register_cleanup(Process(tmp_path, "run", "--site", write_live_site("nearest"), **options))

    def receive_notifications(timeout_s):
        notifications = set()
        while select.select([systemd], [], [], 0 if notifications else timeout_s)[0]:
            notifications.add(systemd.recv(99))
        return notifications

    wait_until(lambda: subscriber.get_latest("health").get("ok"))
    hang_path = fault_path.with_name("fault-hang")
    hang_path.touch()
    wait_until(lambda: "nearest_anchor.py, line 1" in str(subscriber.get_latest("health")["problems"]))
    assert not subscriber.get_latest("health")["ok"]
    wait_until(lambda: 'nearest_anchor.py", line 1' in daemon.log)
    receive_notifications(0)
    assert not receive_notifications(3 * WATCHDOG_INTERVAL_S)
    hang_path.unlink()
    assert receive_notifications(TIMEOUT_S) == {b"WATCHDOG=1"}
    wait_until(lambda: subscriber.get_latest("health")["ok"])


def test_solver_that_cannot_be_imported_fails_check_and_a_reload(
    fault_path, tmp_path, register_cleanup, write_live_site, monkeypatch
):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/nearest_anchor.py").write_text("import absent_dependency")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=os.pathsep)
    daemon = register_cleanup(Process(tmp_path, "run", "--site", write_live_site("centroid"), "--print"))
    wait_until(lambda: daemon.get_printed("fix"))
    site_path = write_live_site("nearest")
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "absent_dependency" in daemon.log)
    fix_count = len(daemon.get_printed("fix"))
    wait_until(lambda: len(daemon.get_printed("fix")) > fix_count + 1 or daemon.process.poll())
    assert daemon.stop() == 0
    assert "absent_dependency" in run_motefix("check", "--site", site_path, expected_status=78).stderr


def locate_at_origin(solver, batch, **fields):
    return replace(solver.build_estimates(batch, np.zeros((batch.tag_count, 2)), 1), **fields)


def define_solver(locate, **attributes):
    return type("Own", (motefix.Solver,), {"locate": locate, **attributes})


@pytest.mark.parametrize(
    ("locate", "message"),
    [
        (lambda self, batch: 1 / 0, r"raised ZeroDivisionError.*test_plugins\.py"),
        (lambda self, batch: sys.exit(3), "raised SystemExit"),
        (lambda self, batch: np.zeros((2, 2)), "returned ndarray, not Estimates"),
        (lambda self, batch: self.build_estimates(batch, [[0, 0]], 1), r"xy of shape \(1, 2\), not \(2, 2\)"),
        (lambda self, batch: self.build_estimates(batch, [[0, 0], [np.nan, 0]], 1), "non-finite xy"),
        (lambda self, batch: self.build_estimates(batch, [[0, 0], [np.inf, 0]], 1), "non-finite xy"),
        (lambda self, batch: self.build_estimates(batch, [[0, 0], [1e300, 0]], 1), "out of range"),
        (lambda self, batch: self.build_estimates(batch, np.zeros((2, 2)), np.nan), "non-finite"),
        (lambda self, batch: self.build_estimates(batch, np.zeros((2, 2)), -1), "negative radius95"),
        (partial(locate_at_origin, outside_bounds=[True]), r"outside_bounds of shape \(1,\), not \(2,\)"),
        (partial(locate_at_origin, stationary_s=5), r"stationary_s of shape \(\), not \(2,\)"),
        (partial(locate_at_origin, stationary_s=[0, np.inf]), "an infinite stationary_s"),
    ],
)
def test_failure_of_a_solver_class_is_a_solver_error(lab, locate, message):
    calibration, solver = motefix.calibrate_site(lab.frame[lab.frame.tx > 100], lab.site), define_solver(locate)
    for solve in (motefix.locate_tags, motefix.track_tags, partial(motefix.track_tags, smooth=True)):
        with pytest.raises(motefix.SolverError, match=f"solver 'Own' .*{message}"):
            solve(lab.frame, lab.site, calibration=calibration, solver=solver)


def test_failure_of_a_constructor_is_a_solver_error(lab):
    solver = define_solver(lambda self, batch: None, __init__=lambda self, config: {}["weights"])
    with pytest.raises(motefix.SolverError, match="solver 'Own' raised KeyError: 'weights'"):
        motefix.evaluate_solvers(lab.frame, lab.site, solvers=[solver])


def test_infinite_radius_leaves_a_tag_without_a_fix(lab):
    solver = define_solver(lambda self, batch: self.build_estimates(batch, [[3, 2], [np.nan, np.nan]], [2, np.inf]))
    fixes = motefix.locate_tags(lab.frame, lab.site, solver=solver)
    assert (fixes["id"].tolist(), fixes["zone"].tolist()) == (["101"], ["west"])
    assert fixes.tag_statuses["id"].tolist() == ["102"]


def test_solver_that_overwrites_its_input_does_not_affect_the_next_solver(lab):
    def locate(self, batch):
        batch.rssi_dbm[:] = batch.links.rssi_dbm[:] = -20
        return self.build_estimates(batch, np.zeros((batch.tag_count, 2)), 1)

    truth, solvers = {"id": [101], "x": [3], "y": [2]}, [define_solver(locate), "lirecoful"]
    assert motefix.evaluate_solvers(lab.frame, lab.site, truth=truth, solvers=solvers).errors["lirecoful"] == [0]
