"""Redraw figures 2 to 13 of the BCS paper on its own simulation, and test each claim that its text makes.

Cells of 1 m on a 30 x 30 grid, path-loss exponent 2, targets of unit power and sensors on random cells. The SNR is the
initial sensors' mean squared signal over the noise variance; sensors that are added later have the same noise. L1, OMP
and LASSO are scikit-learn's, and are given the target count, as in the paper. BCS assumes at least one target,
and AIBCSL assumes nothing. An empty result counts as an error of 15 m. Takes about four minutes.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.linear_model import lars_path, orthogonal_mp
from tabulate import tabulate
from tqdm import tqdm

from motefix.solvers.bcs import Grid, energy_threshold, localize_adaptively, recover

GRID = Grid(30, 30)
PSI = GRID.attenuation()
NO_DETECTION_ERROR_M = 15.0
SNRS_DB = np.array([0, 5, 10, 15, 20, 25, 30])
SENSOR_COUNTS = [40, 60, 80, 100, 140, 180]
TARGET_COUNTS = list(range(1, 20, 2))
INITIAL_SENSOR_COUNTS = {1: 20, 5: 100}
PEERS = ("L1", "OMP", "LASSO")
MLE, TNE, SENSOR_COUNT = range(3)
LABELS = ("MLE (m)", "TNE", "sensors")


class Scene:
    """One draw of targets, initial sensors and noise, which every method is given."""

    def __init__(self, seed: list[int], target_count: int, sensor_count: int, snr_db: float) -> None:
        self.rng = np.random.default_rng(seed)
        self.true_cells = self.rng.choice(len(GRID), target_count, replace=False)
        self.initial_sensors = self.rng.permutation(len(GRID))[:sensor_count]
        signal = PSI[:, self.true_cells].sum(axis=1, keepdims=True)
        self.noise_std = np.sqrt(np.mean(signal[self.initial_sensors] ** 2) / 10 ** (snr_db / 10))
        self.snapshots = signal + self.rng.normal(0, self.noise_std, (len(GRID), 2))
        self.theta, self.y = PSI[self.initial_sensors], self.snapshots[self.initial_sensors, 0]

    def run_adaptive_loop(self, name: str, method: str):
        """Run `localize_adaptively` with the snapshot count and confirmation that the method `name` implies."""
        snapshots = self.snapshots[:, : 2 if name.startswith("MT") else 1]
        confirm = "unconfirmed" not in name
        return localize_adaptively(
            PSI, snapshots.__getitem__, self.initial_sensors, confirm=confirm, method=method, rng=self.rng
        )

    def recover_cells(self, name: str, method: str) -> tuple[np.ndarray, int]:
        """Run the method `name`, and return the recovered cells and the number of sensors that it used."""
        if "AIBCSL" in name:
            result = self.run_adaptive_loop(name, method)
            return result.found.cells, len(result.sensors)
        if name in PEERS:
            powers = self.run_peer(name)
            return np.argsort(-powers)[: min(len(self.true_cells), np.count_nonzero(powers))], len(self.y)
        found = recover(self.theta, self.y, "paper" if "iteration" in name else method, at_least_one=True)
        return (found if "no ETS" in name else energy_threshold(found)).cells, len(self.y)

    def run_peer(self, name: str) -> np.ndarray:
        """Estimate each cell's power with scikit-learn's OMP, or a point on its LASSO path, by `name`."""
        norms = np.linalg.norm(self.theta, axis=0)
        normalized_theta, count = self.theta / norms, len(self.true_cells)
        if name == "OMP":
            return np.abs(orthogonal_mp(normalized_theta, self.y, n_nonzero_coefs=count)) / norms
        max_steps = 4 * count if name == "LASSO" else len(self.y)
        path = lars_path(normalized_theta, self.y, method="lasso", positive=True, max_iter=max_steps)[2]
        # Basis pursuit denoising: the first point of the same path whose residual is within the noise variance.
        is_within_noise = np.mean((self.y[:, None] - normalized_theta @ path) ** 2, axis=0) <= self.noise_std**2
        return path[:, max(is_within_noise.argmax(), 1) if name == "L1" and is_within_noise.any() else -1] / norms

    def compute_errors(self, cells: np.ndarray) -> tuple[float, float]:
        """Compute the mean localization error (equation 22) and the target number error (equation 23)."""
        distances = cdist(GRID.positions(cells), GRID.positions(self.true_cells))
        mle = distances[linear_sum_assignment(distances)].mean() if len(cells) else NO_DETECTION_ERROR_M
        return mle, abs(len(cells) - len(self.true_cells)) / len(self.true_cells)


@dataclass(frozen=True)
class Experiment:
    trial_count: int
    seed: int
    method: str
    output_directory: Path

    def create_scenes(self, target_count: int, sensor_count: int, snr_db: float) -> list[Scene]:
        return [
            Scene([self.seed, target_count, trial], target_count, sensor_count, snr_db)
            for trial in range(self.trial_count)
        ]

    def sweep_snr(self, name: str, target_count: int) -> np.ndarray:
        """Compute the mean MLE, TNE and sensor count (rows) at each SNR (columns)."""
        return np.transpose(
            [
                compute_mean_metrics(self, name, target_count, INITIAL_SENSOR_COUNTS[target_count], snr_db)
                for snr_db in SNRS_DB
            ]
        )

    def sweep_sensor_count(self, name: str) -> np.ndarray:
        return np.transpose([compute_mean_metrics(self, name, 5, count, 25) for count in SENSOR_COUNTS])

    def plot_curves(self, figure_number: int, x, label: str, curves: dict[str, np.ndarray], rows: list[int]) -> None:
        figure = Figure((5.5 * len(rows), 4), layout="constrained")
        for axes, row in zip(figure.subplots(1, len(rows), squeeze=False)[0], rows, strict=True):
            for name, curve in curves.items():
                axes.plot(x, curve[row], "o-", label=name)
            axes.set(xlabel=label, xticks=x, ylabel=LABELS[row])
            axes.legend()
        self.save_figure(figure_number, figure)

    def save_figure(self, figure_number: int, figure: Figure) -> None:
        figure.suptitle(f"Figure {figure_number} (simulated)")
        figure.savefig(self.output_directory / f"figure-{figure_number:02}.png")


@cache
def compute_mean_metrics(
    experiment: Experiment, name: str, target_count: int, sensor_count: int, snr_db: float
) -> np.ndarray:
    results = [
        (scene, *scene.recover_cells(name, experiment.method))
        for scene in experiment.create_scenes(target_count, sensor_count, snr_db)
    ]
    return np.mean([(*scene.compute_errors(cells), used_count) for scene, cells, used_count in results], axis=0)


def format_values(values, digits: int = 2) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def compare_with_peers(experiment: Experiment):
    """Plot figures 2 to 6, and yield their claims: BCS against L1, OMP and LASSO over SNR and sensor count."""

    def compute_mean_errors(curves):
        errors = {name: curve[MLE].mean() for name, curve in curves.items()}
        return errors, "mean MLE: " + ", ".join(f"{name} {error:.2f}" for name, error in errors.items())

    one, five = (
        {name: experiment.sweep_snr(name, target_count) for name in ("BCS", *PEERS)} for target_count in (1, 5)
    )
    experiment.plot_curves(2, SNRS_DB, "SNR (dB)", one, [MLE])
    errors, observed = compute_mean_errors(one)
    yield 2, "One target: BCS beats OMP", errors["BCS"] < errors["OMP"], observed
    yield 2, "and is within 25% of L1 and LASSO", errors["BCS"] <= 1.25 * min(errors["L1"], errors["LASSO"]), observed
    experiment.plot_curves(3, SNRS_DB, "SNR (dB)", five, [MLE])
    errors, observed = compute_mean_errors(five)
    yield 3, "Five targets: BCS beats all three", min(errors, key=errors.get) == "BCS", observed
    experiment.plot_curves(4, SNRS_DB, "SNR (dB)", {"T = 1": one["BCS"], "T = 5": five["BCS"]}, [TNE])
    single, several = one["BCS"][TNE], five["BCS"][TNE]
    yield 4, "One target: TNE never rises with SNR", all(np.diff(single) <= 0), format_values(single)
    yield 4, "Five targets: TNE is mostly under 0.6", np.median(several) < 0.6, format_values(several)
    yield 4, "and varies little (by under 0.2)", np.ptp(several) < 0.2, format_values(several)

    curves = {name: experiment.sweep_sensor_count(name) for name in ("BCS", *PEERS)}
    experiment.plot_curves(5, SENSOR_COUNTS, "sensors", curves, [MLE])
    (errors, observed), bcs_result = compute_mean_errors(curves), curves["BCS"]
    yield 5, "Over 40 to 180 sensors BCS beats all three", min(errors, key=errors.get) == "BCS", observed
    yield (
        5,
        "MLE falls with more sensors",
        np.polyfit(SENSOR_COUNTS, bcs_result[MLE], 1)[0] < 0,
        format_values(bcs_result[MLE]),
    )
    experiment.plot_curves(6, SENSOR_COUNTS, "sensors", {"BCS": bcs_result}, [TNE])
    yield (
        6,
        "TNE falls with more sensors",
        np.polyfit(SENSOR_COUNTS, bcs_result[TNE], 1)[0] < 0,
        format_values(bcs_result[TNE]),
    )


def check_energy_threshold(experiment: Experiment):
    """Use the published iteration, for which the threshold is meant: the search returns no weak cells to remove."""
    sensor_counts = SENSOR_COUNTS[:4]
    names = ("iteration, no ETS", "iteration")
    curves = {
        name: np.transpose([compute_mean_metrics(experiment, name, 5, count, 25) for count in sensor_counts])
        for name in names
    }
    experiment.plot_curves(7, sensor_counts, "sensors", curves, [MLE, TNE])
    before, after = (curve.mean(axis=1) for curve in curves.values())
    for row in (MLE, TNE):
        observed = f"{before[row]:.2f} to {after[row]:.2f}"
        yield 7, f"ETS cuts the {LABELS[row][:3]} by 40% or more", after[row] <= 0.6 * before[row], observed


def check_adaptive_sensing(experiment: Experiment):
    """Plot figures 8 and 9, and yield their claims: AIBCSL's errors and sensor count against plain BCS."""
    names = ("BCS", "AIBCSL unconfirmed", "AIBCSL")
    curves = {
        f"{name}, T = {target_count}": experiment.sweep_snr(name, target_count)
        for target_count in (1, 5)
        for name in names
    }
    experiment.plot_curves(8, SNRS_DB, "SNR (dB)", curves, [MLE, TNE])
    experiment.plot_curves(
        9, SNRS_DB, "SNR (dB)", {name: curve for name, curve in curves.items() if "AIBCSL" in name}, [SENSOR_COUNT]
    )
    for target_count in (1, 5):
        plain, adaptive = (experiment.sweep_snr(name, target_count) for name in ("BCS", "AIBCSL"))
        before, after = plain[:SENSOR_COUNT].mean(axis=1), adaptive[:SENSOR_COUNT].mean(axis=1)
        observed = f"mean MLE and TNE: {format_values(before)} to {format_values(after)}"
        yield 8, f"T = {target_count}: AIBCSL beats BCS", all(after < before), observed
        for name in names[1:]:
            worst = experiment.sweep_snr(name, target_count)[:SENSOR_COUNT, SNRS_DB >= 20].max(axis=1)
            observed = f"worst MLE and TNE: {format_values(worst, 3)}"
            yield 8, f"T = {target_count}: {name} is within 0.05 from 20 dB", all(worst <= 0.05), observed
        used_sensor_counts = adaptive[SENSOR_COUNT]
        yield (
            9,
            f"T = {target_count}: fewer sensors at higher SNR",
            np.polyfit(SNRS_DB, used_sensor_counts, 1)[0] < 0,
            format_values(used_sensor_counts, 0),
        )


def check_convergence(experiment: Experiment):
    """Plot figures 10 and 11, and yield their claims: the stopping statistics and sensors by target count."""
    figure = Figure((11, 4), layout="constrained")
    panels, used_sensor_counts, convergence_flags = figure.subplots(1, 2), [], []
    for target_count in TARGET_COUNTS:
        runs = [
            scene.run_adaptive_loop("AIBCSL", experiment.method)
            for scene in experiment.create_scenes(target_count, 100, 25)
        ]
        rounds = np.arange(2, 11)  # xi1 has no value in the first; a run that has ended keeps its last
        xi = np.array([[(r.xi1, r.xi2) for r in (run.rounds[:n][-1] for n in rounds)] for run in runs])
        for axes, curve, label in zip(panels, xi.mean(axis=0).T, ("xi1", "xi2"), strict=True):
            axes.plot(rounds, curve, label=f"T = {target_count}")
            axes.set(xlabel="round", ylabel=label)
        used_sensor_counts.append(np.mean([len(run.sensors) for run in runs]))
        convergence_flags += [run.converged for run in runs]
    panels[1].legend(ncols=2)
    experiment.save_figure(10, figure)
    yield (
        10,
        "Both xi fall under their thresholds",
        all(convergence_flags),
        f"in {sum(convergence_flags)} of {len(convergence_flags)} runs",
    )
    experiment.plot_curves(11, TARGET_COUNTS, "targets", {"AIBCSL": {SENSOR_COUNT: used_sensor_counts}}, [SENSOR_COUNT])
    r2 = np.corrcoef(TARGET_COUNTS, used_sensor_counts)[0, 1] ** 2
    yield (
        11,
        "Sensors grow linearly over 1, 3, ... 19 targets (R² 0.9)",
        r2 >= 0.9,
        f"{format_values(used_sensor_counts, 0)}; R² {r2:.2f}",
    )


def check_single_scene(experiment: Experiment):
    """Plot figure 12, one scene's estimates at 25 dB, and yield its claim over all trials."""
    scene, figure = experiment.create_scenes(5, 100, 25)[0], Figure((6, 6), layout="constrained")
    axes = figure.subplots()
    axes.scatter(*GRID.positions(scene.true_cells).T, 300, "none", edgecolors="black", label="truth")
    for name, marker in zip(("AIBCSL", *PEERS), "+x12", strict=True):
        axes.scatter(*GRID.positions(scene.recover_cells(name, experiment.method)[0]).T, 120, marker=marker, label=name)
    axes.set(xlim=(-1, 30), ylim=(-1, 30), xlabel="x (m)", ylabel="y (m)")
    axes.legend()
    experiment.save_figure(12, figure)
    bcs_result, *peer_results = (compute_mean_metrics(experiment, name, 5, 100, 25)[MLE] for name in ("AIBCSL", *PEERS))
    yield (
        12,
        "AIBCSL beats all three at 25 dB",
        bcs_result < min(peer_results),
        f"MLE {bcs_result:.2f} against {format_values(peer_results)}",
    )


def check_multiple_snapshots(experiment: Experiment):
    """Plot figure 13, and yield its claims: MT-AIBCSL with two snapshots against AIBCSL."""
    names = ("AIBCSL", "MT-AIBCSL")
    curves = {
        f"{name}, T = {target_count}": experiment.sweep_snr(name, target_count)
        for target_count in (1, 5)
        for name in names
    }
    experiment.plot_curves(13, SNRS_DB, "SNR (dB)", curves, [MLE, TNE])
    for target_count in (1, 5):
        one, two = (experiment.sweep_snr(name, target_count)[:SENSOR_COUNT, SNRS_DB <= 10] for name in names)
        for row in (MLE, TNE):
            claim = f"T = {target_count}: two snapshots lower the {LABELS[row][:3]} over 0, 5 and 10 dB"
            yield (
                13,
                claim,
                two[row].sum() < one[row].sum(),
                f"{format_values(one[row], 3)} to {format_values(two[row], 3)}",
            )


def main() -> None:
    """Run every check, and write the figures and claims.md to the output directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", dest="trial_count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", choices=("search", "paper"), default="search", help="paper takes hours")
    parser.add_argument(
        "--output",
        dest="output_directory",
        type=Path,
        default=Path("build/bcs-paper"),
        help="for the plots and the table",
    )
    experiment = Experiment(**vars(parser.parse_args()))
    experiment.output_directory.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", module="sklearn")
    checks = tqdm(
        (
            compare_with_peers,
            check_energy_threshold,
            check_adaptive_sensing,
            check_convergence,
            check_single_scene,
            check_multiple_snapshots,
        ),
        disable=None,
    )
    rows = [
        (n, claim, "yes" if holds else "no", observed)
        for check in checks
        for n, claim, holds, observed in check(experiment)
    ]
    table = tabulate(rows, ("Figure", "Claim", "Holds", "Seen (simulated)"), "github")
    (experiment.output_directory / "claims.md").write_text(table + "\n", "utf-8")
    print(table)


if __name__ == "__main__":
    main()
