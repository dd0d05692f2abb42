import json
from dataclasses import replace

import numpy as np
import pytest

import motefix
from motefix.engine.fitting import fit_calibration
from motefix.evaluation import cross_validation
from motefix.offline.batch import aggregate_readings
from support import ideal_site
from support.engine_runs import build_config, build_rounds
from support.harness import run_motefix


def test_fold_with_a_shared_audit_has_the_models_of_a_full_calibration_without_its_points(tmp_path):
    config, held_out = build_config(tmp_path), np.array([1, 6])
    aggregated = aggregate_readings(config, build_rounds([1]))
    links = aggregated.reference_links
    is_held_out = np.isin(links.tx, held_out) | np.isin(links.rx, held_out)
    corrupted_links = replace(links, rssi_dbm=links.rssi_dbm - 20 * is_held_out)
    audited = replace(fit_calibration(config, links), training_links=corrupted_links)

    shared, full = (
        cross_validation.hold_out_points(config, aggregated, held_out, each)[0].calibration for each in (audited, None)
    )
    assert shared.reference_points.ids == full.reference_points.ids == ("1", "3", "4", "5", "6", "8")
    assert shared.range_regressions.intercept == pytest.approx(full.range_regressions.intercept)
    xyz, floor = config.points.xyz, config.points.floor
    assert shared.propagation_model.predict_rssi(xyz, floor).mean == pytest.approx(
        full.propagation_model.predict_rssi(xyz, floor).mean
    )


def test_leave_one_out_overrides_the_folds_of_a_large_site(tmp_path, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_LEAVE_ONE_OUT_POINTS", 4)
    monkeypatch.setattr(cross_validation, "MAX_TEN_FOLD_POINTS", 6)
    paths = (
        ideal_site.write_csv(tmp_path / "a.csv", {1: ideal_site.generate_links({})}),
        ideal_site.write_site(tmp_path),
    )
    default, exhaustive = (
        motefix.evaluate_solvers(*paths, solvers="rle", leave_one_out=flag).summary for flag in (False, True)
    )
    assert "in 5 folds" in default.method
    assert "are the whole site's" in default.method
    assert exhaustive.method.endswith("one at a time, each located by a calibration that has none of its links.")
    assert default.solvers[0].fixes == exhaustive.solvers[0].fixes == 8


def test_command_prints_the_test_statistics_as_json_and_latex(tmp_path):
    readings_path = ideal_site.write_csv(tmp_path / "a.csv", {1: ideal_site.generate_links({})})
    arguments = "evaluate", readings_path, "--site", ideal_site.write_site(tmp_path), "--leave-one-out"
    solvers = "--solver", "rle", "--solver", "centroid", "--solver", "rbrle"
    summary = json.loads(run_motefix(*arguments, *solvers, "--json").stdout)
    (test,) = [test for test in summary["wilcoxon"] if (test["better"], test["worse"]) == ("rle", "centroid")]
    assert (test["statistic"], test["n"], test["rank_biserial"], test["p"]) == (0, 8, 1, pytest.approx(2 / 2**8))
    assert summary["friedman"]["degrees_of_freedom"] == 2
    assert sum(summary["friedman"]["mean_ranks"].values()) == pytest.approx(6, abs=0.01)

    lines = run_motefix(*arguments, *solvers, "--latex").stdout.splitlines()
    rows = [[cell.strip() for cell in line.removesuffix("\\\\").split("&")] for line in lines if "&" in line]
    assert [(row[0], row[2]) for row in rows[1:]] == [(s["solver"], f"{s['mean']:.2f}") for s in summary["solvers"]]
    assert lines[-1] == "\\end{tabular}"
