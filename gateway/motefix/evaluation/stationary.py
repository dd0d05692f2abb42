"""Evaluation on stationary tags, which are located as by `motefix locate`."""

from collections.abc import Iterable, Sequence

import numpy as np

from motefix.config import EngineConfig
from motefix.engine.calibrated_solver import build_solver_config
from motefix.engine.fitting import fit_calibration
from motefix.evaluation.ground_truth import GroundTruth
from motefix.evaluation.run import EvaluationRun, ExampleTarget, run_solver, select_example_target
from motefix.events import Event
from motefix.offline.batch import aggregate_readings
from motefix.offline.recorded_positions import adapt_to_recorded_positions
from motefix.solvers import SolverChoice, get_solver_name
from motefix_calibration.calibration import Calibration
from motefix_calibration.progress import iterate_with_progress


def evaluate_stationary_tags(
    config: EngineConfig,
    events: Iterable[Event],
    truth: GroundTruth,
    solvers: Sequence[SolverChoice],
    *,
    fixed_calibration: Calibration | None = None,
    example_id: str | None = None,
) -> EvaluationRun:
    """Locate each tag of `truth` once from the whole input, with each solver."""
    aggregated = aggregate_readings(config, events)
    config, fixed_calibration = aggregated.config, adapt_to_recorded_positions(fixed_calibration, aggregated.config)
    target_rows = [row for row, tag in enumerate(aggregated.tags) if tag.key in truth.trajectories]
    trajectories = [truth.trajectories[aggregated.tags[row].key] for row in target_rows]
    ids = [trajectory.display_id for trajectory in trajectories]
    notes = truth.describe_unscored_ids(ids, config.points.ids)
    true_positions = np.concatenate([trajectory.positions for trajectory in trajectories])
    example_index = select_example_target(ids, true_positions, example_id, config.id_resolver.resolve)

    calibration = fixed_calibration or fit_calibration(config, aggregated.reference_links)
    solver_config, measurements = build_solver_config(config, calibration), aggregated.measurements
    example_row = target_rows[example_index]
    example_height = float(measurements.heights_m[example_row])
    return EvaluationRun(
        kind="still",
        method=f"{len(ids):,} stationary tags against their true positions, each with one fix from the whole input.",
        ids=ids,
        t=np.full(len(ids), np.nan),
        true_positions=true_positions,
        results={
            get_solver_name(each): run_solver(each, solver_config, measurements, target_rows)
            for each in iterate_with_progress(solvers, "evaluating", "solver")
        },
        notes=notes,
        example=ExampleTarget(example_index, solver_config, measurements.rssi_dbm[example_row], example_height),
        calibration=calibration,
    )
