import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from support import ideal_site

DRAW_EVERY_UPDATE = """
import motefix.commands._progress as progress
progress.QUIET_PERIOD_S = progress.MIN_STAGE_S = 0
from motefix.cli import main
main()
"""


def run_on_terminal(tmp_path, arguments, *, stdout_is_terminal=False):
    """Run a command with standard error on a pseudo-terminal, and return all that the terminal received."""
    rounds = {t: ideal_site.generate_links({101: (3, 2)}) for t in range(1, 15)}
    inputs = ideal_site.write_csv(tmp_path / "readings.csv", rounds), "--site", ideal_site.write_site(tmp_path)
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-c", DRAW_EVERY_UPDATE, *arguments.split(), *inputs]
    stdout = terminal if stdout_is_terminal else subprocess.DEVNULL
    with subprocess.Popen(command, stdout=stdout, stderr=terminal) as process:
        os.close(terminal)
        received = b""
        with suppress(OSError):  # EIO once the process has closed the terminal
            while data := os.read(controller, 65_536):
                received += data
    os.close(controller)
    assert process.returncode == 0, received
    return received.decode()


@pytest.mark.parametrize(
    ("arguments", "stages"),
    [
        ("calibrate", ["reading", "fitting", "auditing"]),
        ("locate", ["auditing", "locating"]),
        ("replay", ["reading", "tracking"]),
        ("replay --smooth", ["tracking", "sampling tags", "smoothing"]),
        ("evaluate --solver centroid", ["cross-validating"]),
    ],
)
def test_each_stage_draws_a_bar(tmp_path, arguments, stages):
    text = run_on_terminal(tmp_path, arguments)
    assert [stage for stage in stages if f"{stage}:" not in text] == []


def test_no_bar_is_drawn_among_the_fixes_on_the_same_terminal(tmp_path):
    text = run_on_terminal(tmp_path, "replay", stdout_is_terminal=True)
    before, messages = text.split('{"type"', 1)
    assert "reading:" in before
    assert '"fix"' in messages
    assert "%|" not in messages
