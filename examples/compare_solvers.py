"""From a simulated log to a CDF of errors, with a solver of one's own beside two built-in ones.

pip install -e '.[plot]'
python examples/compare_solvers.py OUTPUT_DIRECTORY
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import motefix
from motefix import plot


class MinMax(motefix.Solver):
    """The centre of the intersection of squares around the anchors, each with a half-width of that anchor's range."""

    name = "min-max"

    def locate(self, measurements: motefix.TagMeasurements) -> motefix.Estimates:
        ranges = self.estimate_ranges(measurements)[:, :, None]  # (tag, anchor, 1), NaN without a reading
        lower = np.fmax.reduce(self.anchor_xyz[:, :2] - ranges, axis=1)
        upper = np.fmin.reduce(self.anchor_xyz[:, :2] + ranges, axis=1)
        radius95 = 4 + np.linalg.norm(upper - lower, axis=1) / 2
        return self.build_estimates(measurements, (lower + upper) / 2, radius95)


def main(directory: Path) -> None:
    simulation = directory / "simulation"
    subprocess.run([sys.executable, "-m", "motefix", "simulate", simulation, "--seconds", "30", "--force"], check=True)

    site = motefix.load_site(simulation / "site.toml")
    readings = motefix.read_readings(simulation / "input.mfx", site=site)
    solvers = ["radiomap", "lirecoful", MinMax]
    evaluation = motefix.evaluate_solvers(readings, site, truth=simulation / "truth.csv", solvers=solvers)
    print(evaluation)

    (directory / "errors.tex").write_text(evaluation.to_latex())
    plot.plot_error_cdf(evaluation).figure.savefig(directory / "errors.pdf")
    print(f"Wrote errors.tex and errors.pdf to {directory}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "comparison"))
