import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from support.harness import run_motefix

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def headless_backend(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def test_blocks_of_the_api_page_run_in_order(tmp_path, monkeypatch):
    run_motefix("simulate", tmp_path, "--seconds", "20")
    monkeypatch.chdir(tmp_path)
    variables = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(block, variables)
    assert len(variables["fixes"]) == variables["nearest_fixes"].row_count == 6
    assert len(variables["tracks"]) >= 6 * 19
    assert (tmp_path / "errors.pdf").read_bytes().startswith(b"%PDF")
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    assert [figure.axes[0].has_data() for figure in figures] == [True] * 7


def test_example_scores_its_own_solver(tmp_path):
    command = [sys.executable, ROOT / "examples/compare_solvers.py", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    mean_errors = dict(re.findall(r"^(radiomap|min-max) +[\d,]+ +([\d.]+)", process.stdout, re.MULTILINE))
    assert float(mean_errors["radiomap"]) < float(mean_errors["min-max"]) < 10
    assert "min-max" in (tmp_path / "errors.tex").read_text()
    assert (tmp_path / "errors.pdf").read_bytes().startswith(b"%PDF")
