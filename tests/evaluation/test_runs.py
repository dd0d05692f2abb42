import json
from dataclasses import replace

import numpy as np
import pytest

from motefix.errors import MotefixError
from motefix.evaluation.cross_validation import assign_spatial_folds, cross_validate_solvers, hold_out_points
from motefix.evaluation.ground_truth import read_ground_truth
from motefix.evaluation.moving import evaluate_moving_tags
from motefix.evaluation.stationary import evaluate_stationary_tags
from motefix.offline.batch import aggregate_readings
from motefix.site.loader import load_site
from motefix.solvers import SOLVERS
from support.harness import parse_messages, run_motefix
from support.ideal_site import ANCHORS, build_readings, generate_links, write_csv, write_site

TAGS = dict(enumerate([(2, 2), (4, 6), (7, 3), (10, 6), (11, 1), (3, 4), (6, 5)], start=20))


@pytest.fixture
def config(tmp_path):
    return load_site(write_site(tmp_path)).engine_config


@pytest.fixture
def create_truth(tmp_path):
    def write_and_read(text):
        (tmp_path / "truth.csv").write_text(text)
        return read_ground_truth(tmp_path / "truth.csv")

    return write_and_read


def compute_walk_position(t):
    return 2 + 0.4 * t, 3


def test_command_scores_the_fixes_that_locate_prints(tmp_path, create_truth):
    arguments = write_csv(tmp_path / "r.csv", {0: generate_links(TAGS)}), "--site", write_site(tmp_path)
    create_truth("id,x,y\n" + "".join(f"0{tag},{x},{y}\n" for tag, (x, y) in TAGS.items()) + "1,0,0\n99,1,1\n")
    summary = json.loads(run_motefix("evaluate", *arguments, "--truth", tmp_path / "truth.csv", "--json").stdout)
    scores = {score["solver"]: score for score in summary["solvers"]}
    assert scores.keys() == SOLVERS.keys()
    fixes = parse_messages("fix", run_motefix("locate", *arguments, "--solver", "centroid").stdout)
    errors = [np.hypot(*np.subtract((fix["x"], fix["y"]), TAGS[int(fix["id"])])) for fix in fixes]
    expected = np.mean(errors), np.median(errors), np.quantile(errors, 0.9)
    assert [scores["centroid"][key] for key in ("mean", "median", "p90")] == pytest.approx(expected, abs=0.002)
    assert scores["lirecoful"]["mean"] < 0.2 < scores["centroid"]["mean"]
    assert summary["friedman"]["p"] < 0.05
    assert [note.rsplit(",", 1)[1] for note in summary["notes"]] == [
        " anchors or survey points: 1.",
        " not heard in the input: 99.",
    ]


def test_cross_validation_rejects_a_saved_calibration():
    process = run_motefix("evaluate", __file__, "--site", "s", "--calibration", "c", expected_status=2)
    assert "--calibration needs --truth" in process.stderr


def test_input_without_targets_is_rejected(config, create_truth):
    events, truth = [build_readings(0, generate_links(TAGS))], create_truth("id,x,y\n99,1,1\n")
    with pytest.raises(MotefixError, match=r"truth\.csv: nothing to score.*not heard in the input: 99"):
        evaluate_stationary_tags(config, events, truth, ["rle"])
    with pytest.raises(MotefixError, match="give --truth"):
        cross_validate_solvers(config, [build_readings(0, [(20, 1, -50)])], ["rle"])


def test_held_out_anchors_are_located_from_their_links(config):
    run = cross_validate_solvers(config, [build_readings(0, generate_links({}))], ["lirecoful"], example_id="5")
    assert run.ids == list(map(str, ANCHORS))
    assert run.compute_errors("lirecoful").max() < 0.3
    assert "5" not in run.example.solver_config.calibration.reference_points.ids


def test_held_out_points_do_not_leak_into_the_calibration(config):
    aggregated = aggregate_readings(config, [build_readings(0, generate_links({}))])
    held_out, links = np.array([2, 6]), aggregated.reference_links
    is_affected = np.isin(links.tx, held_out) | np.isin(links.rx, held_out)
    moved_points = replace(config.points, xyz=config.points.xyz + np.isin(range(8), held_out)[:, None] * (5, 5, 0))
    shifted = replace(aggregated, reference_links=replace(links, rssi_dbm=links.rssi_dbm + 9 * is_affected))

    solver_config, measurements = hold_out_points(config, aggregated, held_out)
    changed_config, changed_measurements = hold_out_points(replace(config, points=moved_points), shifted, held_out)
    calibration, changed_calibration = solver_config.calibration, changed_config.calibration
    assert calibration.reference_points.ids == ("1", "2", "4", "5", "6", "8")
    assert np.array_equal(calibration.reference_points.xyz, changed_calibration.reference_points.xyz)
    assert np.array_equal(calibration.training_links.rssi_dbm, changed_calibration.training_links.rssi_dbm)
    assert changed_measurements.rssi_dbm - measurements.rssi_dbm == pytest.approx(np.full((2, 6), 9))
    assert len(measurements.links) == 2 * 2 * 6


def test_survey_points_are_held_out_when_anchors_have_no_mutual_links(tmp_path):
    (tmp_path / "survey.csv").write_text("id,x,y\n" + "".join(f"{tag},{x},{y}\n" for tag, (x, y) in TAGS.items()))
    config = load_site(write_site(tmp_path, site_toml='survey = "survey.csv"')).engine_config
    survey_links = [link for link in generate_links(TAGS) if link[0] in TAGS]
    run = cross_validate_solvers(config, [build_readings(0, survey_links)], ["rle"], fold_count=4)
    assert set(run.ids) == set(map(str, TAGS))
    assert run.compute_errors("rle").max() < 0.3


def test_folds_are_balanced_and_spatially_spread():
    xyz = np.array([(x, y, 0) for x in range(10) for y in range(10)], float)
    folds = assign_spatial_folds(xyz, 10)
    assert np.bincount(folds).tolist() == [10] * 10
    assert min(np.ptp(xyz[folds == fold, :2], axis=0).min() for fold in range(10)) > 3


def test_moving_tag_is_scored_where_the_truth_is_known(config, create_truth):
    events = (build_readings(t, generate_links({20: compute_walk_position(t)})) for t in range(1, 21))
    rows = (f"{t},0x14,{compute_walk_position(t)[0]},3\n" for t in np.arange(4.5, 15))
    truth = create_truth("t,id,x,y\n" + "".join(rows))
    run = evaluate_moving_tags(config, events, truth, ["lirecoful", "centroid"], tolerance_s=0.5)
    assert run.t.tolist() == list(range(4, 16))
    assert run.true_positions[1:-1, 0] == pytest.approx(compute_walk_position(run.t[1:-1])[0])
    assert run.compute_errors("lirecoful").mean() < 0.7 < run.compute_errors("centroid").max()
    assert run.notes == ["Not scored: 8 fixes with no truth within 0.5 s."]
    assert np.isfinite(run.example.rssi_dbm).all()


def test_truth_with_a_clock_offset_is_rejected_with_both_time_ranges(config, create_truth):
    events, truth = [build_readings(1, generate_links(TAGS))], create_truth("t,id,x,y\n500,20,1,1\n")
    with pytest.raises(MotefixError, match=r"t runs from 500\.0 to 500\.0, and the fixes from 1\.0 to 1\.0"):
        evaluate_moving_tags(config, events, truth, ["rle"], tolerance_s=0.5)


def test_truth_is_interpolated_within_the_tolerance(create_truth):
    trajectory = create_truth("t,id,x,y\n10,a,10,0\n0,a,0,0\n1,a,2,0\n").trajectories["a"]
    x = trajectory.interpolate_positions(np.array([-0.6, -0.5, 0.25, 1, 1.4, 5, 9.6, 10.6]), 0.5)[:, 0]
    assert x == pytest.approx([np.nan, 0, 0.5, 2, 2, np.nan, 10, np.nan], nan_ok=True)
    assert trajectory.interpolate_positions(np.array([5.5]), 4.5)[0, 0] == 6


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id,x,y\n7,0,0\n07,1,1\n", "row 3: id '07' is already on row 2 as '7'; for a tag that moves"),
        ("id,x,y\nT1,0,0\nt1,1,1\n", "row 3: id 't1' is already on row 2 as 'T1'"),
        ("t,id,x,y\n0,7,0,0\n,7,1,1\n", "row 3: t is missing"),
        ("t,id,x,y\n60,7,0,0\n60,7,5,5\n", "row 3: '7' has a different position for the same t on row 2"),
    ],
)
def test_ambiguous_truth_is_rejected(create_truth, text, expected_message):
    with pytest.raises(MotefixError, match=expected_message):
        create_truth(text)
