"""deploy/find-python.sh, on a PATH that holds only what each test puts there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()
INTERPRETER = os.path.realpath(sys._base_executable)


@pytest.fixture
def bin_directory(tmp_path):
    directory = tmp_path / "bin"
    directory.mkdir()
    for program in ("mkdir", "ln"):
        (directory / program).symlink_to(shutil.which(program))
    return directory


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def find_python(bin_directory, *options, **environment):
    command = [ROOT / "deploy/find-python.sh", VERSION, bin_directory.parent / "python", *options]
    return subprocess.run(command, env={"PATH": str(bin_directory), **environment}, capture_output=True, text=True)


def test_a_broken_shim_is_skipped_and_a_virtual_environment_is_resolved(bin_directory):
    write_program(bin_directory / f"python{VERSION}", "exit 127")
    write_program(bin_directory / "python3", f'exec {sys.executable} "$@"')
    assert find_python(bin_directory).stdout == f"{INTERPRETER}\n"


def test_the_python_variable_is_used_and_checked(bin_directory):
    assert find_python(bin_directory, PYTHON=sys.executable).stdout == f"{INTERPRETER}\n"
    result = find_python(bin_directory, PYTHON="/bin/false")
    assert result.returncode == 1
    assert result.stderr.startswith(f"PYTHON=/bin/false is not Python {VERSION}")


def test_without_an_interpreter_or_a_tool_one_line_says_what_to_install(bin_directory):
    result = find_python(bin_directory)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"Install Python {VERSION} and set PYTHON")


@pytest.mark.parametrize("home", ["/home/pi/.local/share/uv/python", "/root/.pyenv/versions"])
def test_the_service_gets_its_own_interpreter_instead_of_one_in_a_home_directory(bin_directory, home):
    shim = write_program(bin_directory / "python3", f"echo {home}/3/bin/python")
    mock_uv = f'mkdir -p "$5/cpython/bin" && ln -s {INTERPRETER} "$5/cpython/bin/python$6"'
    write_program(bin_directory / "uv", mock_uv)
    assert find_python(bin_directory).stdout.startswith(home)
    assert find_python(bin_directory, "--service", PYTHON=str(shim)).stdout == f"{INTERPRETER}\n"
    (bin_directory / "uv").unlink()
    assert find_python(bin_directory, "--service").stdout == f"{INTERPRETER}\n"


@pytest.mark.install
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_micromamba_installs_a_missing_interpreter(bin_directory, tmp_path):
    (bin_directory / "micromamba").symlink_to(shutil.which("micromamba"))
    environment = {name: value for name, value in os.environ.items() if name not in ("PATH", "PYTHON")}
    interpreter = find_python(bin_directory, "--service", **environment).stdout.strip()
    assert Path(interpreter).is_relative_to(tmp_path / "python")
    subprocess.run([interpreter, "-m", "venv", tmp_path / "venv"], check=True)
