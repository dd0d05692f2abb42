"""Accuracy of emitter counts, positions and radii on measured sites (see emitter_scenes.py), with default settings.

On composed scenes the peers are orthogonal matching pursuit and the positions of the strongest anchors, and both are
given the number of emitters. On recorded scenes the peer is the published result of MAP*.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.linear_model import orthogonal_mp
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from emitter_scenes import CASES, create_deployment
from emitters import get_positions
from measured.emitter_suites import SCENE_INTERVAL_S, compute_ospa
from motefix.emitters.detector import EmitterDetector
from motefix.readings import NO_SENDER
from motefix_calibration.geometry import Grid, compute_distances
from motefix_calibration.link_statistics import LinkStatistics

INITIAL_NOISE_WINDOW_COUNT = 10
COMPOSED_SCENE_COUNT = 30
SPECIAL_SCENE_COUNT = 8
"""Scenes with five emitters, and with one that is on from the start, for each deployment."""
NOISE_RUN_COUNT, NOISE_WINDOW_COUNT = 10, 50
FAINT_WINDOW_COUNT = 12
FIVE_EMITTER_SCORES = "reported of 5", "found of 5", "found of 5 alone"
FAINT_SCORES = "Faint at start", "Faint at restart"
DOWNTIME_S, DOWNTIME_DRIFT_DB = 3600, 0.3


class DetectorRun:
    """A new detector on one deployment, which is given one snapshot at a time."""

    def __init__(self, deployment):
        self._deployment, self._detector, self._t = deployment, EmitterDetector(deployment.config), 0.0

    def restart_detector(self, rng):
        """Replace the detector with one that has only its saved floors. Return the deployment with drifted floors."""
        saved_floors, self._detector = self._detector.export_floors(), EmitterDetector(self._deployment.config)
        self._detector.restore_floors(saved_floors)
        self._t += DOWNTIME_S
        return replace(self._deployment, floors_dbm=rng.normal(self._deployment.floors_dbm, DOWNTIME_DRIFT_DB))

    def process_noise(self, deployment, rng, window_count):
        """Return whether an emitter is reported in each of `window_count` windows of noise."""
        return [bool(self.process_scene(deployment.compose_scene(rng, 0))) for _ in range(window_count)]

    def process_scene(self, scene):
        """Return the emitters that are reported for `scene`."""
        self._t += SCENE_INTERVAL_S
        rx = np.arange(len(scene.rssi_dbm))
        samples = LinkStatistics.from_readings(np.full(len(rx), NO_SENDER), rx, scene.rssi_dbm)
        return self._detector.process_samples(self._t, samples, self._deployment.solver_config).messages[0].emitters


def run_peers(deployment, scenes):
    """Return each peer's positions for every scene, by name."""
    if deployment.recorded_scenes:
        return {"MAP*": deployment.published_xy}
    points, links = deployment.config.points, deployment.solver_config.calibration.training_links
    lengths = np.linalg.norm(points.xyz[links.tx] - points.xyz[links.rx], axis=1)
    slope_db = np.polyfit(np.log10(lengths + 0.1), links.rssi_dbm, 1)[0]
    area = deployment.config.area
    cell_xyz, _ = Grid.from_area(area, 0.1, 900).compute_cells(area.tag_height)
    columns = np.maximum(compute_distances(points.anchor_xyz, cell_xyz), 0.5) ** (slope_db / 10)
    columns /= np.linalg.norm(columns, axis=0)
    positions = defaultdict(list)
    for true_xy, rssi_dbm in scenes:
        powers = orthogonal_mp(columns, 10 ** ((rssi_dbm - rssi_dbm.max()) / 10), n_nonzero_coefs=len(true_xy))
        positions["OMP"].append(cell_xyz[np.flatnonzero(powers), :2])
        positions["strongest"].append(points.anchor_xyz[np.argsort(-rssi_dbm)[: len(true_xy)], :2])
    return positions


def check_coverage(emitters, true_xy):
    """For each emitter that can be assigned to a true position, return whether its radius contains that position."""
    distances = cdist(get_positions(emitters), true_xy)
    pairs = zip(*linear_sum_assignment(distances), strict=True)
    return [distances[row, column] <= emitters[row].radius95 for row, column in pairs]


def score_scenes(case, deployments, seed, five_emitter_scene_count=SPECIAL_SCENE_COUNT):
    """Return lists of outcomes by name, for scenes of one to three emitters and then of five, after some noise."""
    outcomes, rng = defaultdict(list), np.random.default_rng(seed)
    for deployment in deployments:
        run = DetectorRun(deployment)
        run.process_noise(deployment, rng, INITIAL_NOISE_WINDOW_COUNT)
        scenes = deployment.recorded_scenes or [
            deployment.compose_scene(rng, 1 + index % 3) for index in range(COMPOSED_SCENE_COUNT)
        ]
        for scene in scenes:
            emitters = run.process_scene(scene)
            outcomes["motefix"].append(compute_ospa(get_positions(emitters), scene.true_xy, case.ospa_cutoff_m))
            outcomes["count right"].append(len(emitters) == len(scene.true_xy))
            outcomes["in radius"] += check_coverage(emitters, scene.true_xy)
        for name, positions in run_peers(deployment, scenes).items():
            pairs = zip(positions, scenes, strict=True)
            outcomes[f"peer {name}"] += [compute_ospa(xy, scene.true_xy, case.ospa_cutoff_m) for xy, scene in pairs]
        for _ in range(0 if deployment.recorded_scenes else five_emitter_scene_count):
            scene = deployment.compose_scene(rng, 5, well_separated=True)
            emitters = run.process_scene(scene)
            outcomes["reported of 5"].append(len(emitters))
            outcomes["found of 5"].append(sum(check_coverage(emitters, scene.true_xy)))
            new_run = DetectorRun(deployment)
            new_run.process_noise(deployment, np.random.default_rng(seed), INITIAL_NOISE_WINDOW_COUNT)
            outcomes["found of 5 alone"].append(sum(check_coverage(new_run.process_scene(scene), scene.true_xy)))
    return outcomes


def score_cold_starts(deployments, seed):
    """Return whether new detectors report an emitter that is already on, and whether noise windows report one."""
    detections, false_alarms, rng = [], [], np.random.default_rng(seed)
    for deployment in deployments:
        for index in range(SPECIAL_SCENE_COUNT):
            scene = deployment.recorded_scenes[index] if deployment.recorded_scenes else None
            detections.append(bool(DetectorRun(deployment).process_scene(scene or deployment.compose_scene(rng, 1))))
        for _ in range(NOISE_RUN_COUNT):
            shuffled = replace(deployment, floors_dbm=deployment.floors_dbm.copy())
            if not deployment.config.points.point_count > deployment.config.points.anchor_count:
                rng.shuffle(shuffled.floors_dbm)  # simulated floors, so each run can have its own
            run = DetectorRun(shuffled)
            false_alarms += run.process_noise(shuffled, rng, NOISE_WINDOW_COUNT)
            false_alarms += run.process_noise(run.restart_detector(rng), rng, NOISE_WINDOW_COUNT)
    return detections, false_alarms


def score_faint_emitters(deployments, seed):
    """Return the fractions of faint emitters that are reported if on before a first start, and before a restart."""
    detections, rng = [], np.random.default_rng(seed)
    for deployment in deployments:
        for index in rng.choice(len(deployment.emitter_xy), SPECIAL_SCENE_COUNT):
            first_run, later_run = DetectorRun(deployment), DetectorRun(deployment)
            later_run.process_noise(deployment, rng, NOISE_WINDOW_COUNT)
            drifted = later_run.restart_detector(rng)
            for scene in [drifted.compose_faint_scene(rng, index) for _ in range(FAINT_WINDOW_COUNT)]:
                is_reported = [bool(run.process_scene(scene)) for run in (first_run, later_run)]
            detections.append(is_reported)
    return dict(zip(FAINT_SCORES, np.mean(detections, axis=0), strict=True))


def find_best_peer(outcomes):
    """Return the smallest mean error of a peer, and that peer's name."""
    return min((np.mean(errors), name.split()[1]) for name, errors in outcomes.items() if name.startswith("peer"))


def print_scores(deployments_by_case, seed):
    """Print one row of scores for each site."""
    rows = []
    for case, deployments in tqdm(deployments_by_case.items(), disable=None):
        outcomes = score_scenes(case, deployments, seed)
        means = {name: np.mean(values) for name, values in outcomes.items()}
        peer_error, peer_name = find_best_peer(outcomes)
        detections, false_alarms = score_cold_starts(deployments, seed)
        faint_scores = {} if deployments[0].recorded_scenes else score_faint_emitters(deployments, seed)
        rows.append(
            {
                "Site": case.name,
                "Anchors": deployments[0].config.points.anchor_count,
                "motefix": f"{means['motefix']:.2f}",
                "Best peer": f"{peer_error:.2f} ({peer_name})",
                "Count right": f"{means['count right']:.0%}",
                "In radius": f"{means['in radius']:.0%}",
                **{name.capitalize(): f"{means[name]:.1f}" if name in means else "" for name in FIVE_EMITTER_SCORES},
                "On at start": f"{np.mean(detections):.0%}",
                **{name: f"{faint_scores[name]:.0%}" if faint_scores else "" for name in FAINT_SCORES},
                "False alarms": f"{sum(false_alarms)} in {len(false_alarms):,}",
            }
        )
    print(tabulate(rows, "keys", "github", disable_numparse=True))


def main():
    """Calibrate the deployments of every site, and print the scores."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deployments", type=int, default=2, help="choices of anchors or survey points for each site")
    parser.add_argument("--site", action="append", choices=[case.name for case in CASES], help="by default all")
    options, deployments_by_case = parser.parse_args(), {}
    for case in CASES:
        if not options.site or case.name in options.site:
            rng = np.random.default_rng(options.seed)
            deployments_by_case[case] = [create_deployment(case, rng) for _ in range(options.deployments)]
    print_scores(deployments_by_case, options.seed)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
