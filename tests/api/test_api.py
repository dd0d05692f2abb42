import pickle
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import motefix
from support import ideal_site
from support.harness import parse_messages, run_motefix


def assert_same_fixes(table, stdout):
    expected = pd.DataFrame(parse_messages("fix", stdout)).drop(columns="type")
    actual = pd.DataFrame(table)
    assert len(actual) == len(expected) > 0
    for name in expected:
        values = [list(value) if isinstance(value, tuple) else value for value in actual[name].dropna()]
        assert values == expected[name].dropna().tolist(), name


def locate_positions(readings, site, **options):
    return pd.DataFrame(motefix.locate_tags(readings, site, solver="lirecoful", **options))[["id", "x", "y"]]


@pytest.mark.parametrize(
    ("command", "function", "options"),
    [
        (["locate"], motefix.locate_tags, {}),
        (["replay"], motefix.track_tags, {}),
        (["replay", "--smooth"], motefix.track_tags, {"smooth": True}),
    ],
)
def test_fixes_from_a_dataframe_equal_those_of_the_command(lab, command, function, options):
    stdout = run_motefix(*command, lab.readings_path, "--site", lab.site_path).stdout
    assert_same_fixes(function(lab.frame, lab.site, **options), stdout)


def test_every_form_of_readings_gives_the_same_fixes(lab):
    frame, table = lab.frame, motefix.read_readings(lab.readings_path, site=lab.site)
    forms = [
        str(lab.readings_path),
        [lab.readings_path],
        table,
        pickle.loads(pickle.dumps(table)),
        pd.DataFrame(table),
        {name: frame[name].to_numpy() for name in frame},
        {name: frame[name].tolist() for name in frame},
        frame.rename(columns={"t": "Time (s)", "tx": "Sender", "rx": "receiver", "rssi_dbm": "RSSI"}),
        frame.astype({"tx": float, "rx": "category"}),
        frame.astype(str),
        frame.convert_dtypes(),
        frame.set_index("t"),
        frame.sort_values("rx", kind="stable"),
    ]
    expected = pd.DataFrame(motefix.track_tags(frame, lab.site, solver="centroid"))
    assert len(expected) == 40
    for form in forms:
        pd.testing.assert_frame_equal(pd.DataFrame(motefix.track_tags(form, lab.site, solver="centroid")), expected)


@pytest.fixture
def paris_time_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(("time_zone", "offset_s"), [(None, -7200), ("UTC", 0), ("Etc/GMT-3", -10800)])
def test_datetimes_without_a_zone_are_local_as_in_tables(lab, paris_time_zone, time_zone, offset_s):
    start_s = 1_750_000_000
    frame = lab.frame.assign(t=pd.to_datetime(lab.frame.t + start_s, unit="s").dt.tz_localize(time_zone))
    frame.to_csv(lab.readings_path, index=False)
    for readings in (frame, lab.readings_path):
        assert set(motefix.locate_tags(readings, lab.site, solver="centroid")["t"]) == {start_s + 20 + offset_s}


def test_site_from_a_dataframe_equals_the_site_file(lab):
    anchors = pd.DataFrame(ideal_site.ANCHORS, index=["x", "y"]).T.rename_axis("id")
    site = motefix.Site(anchors=anchors, survey=None, bounds=None)
    pd.testing.assert_frame_equal(pd.DataFrame(site.anchors), pd.DataFrame(lab.site.anchors))
    pd.testing.assert_frame_equal(locate_positions(lab.frame, site), locate_positions(lab.frame, lab.site))

    zones = [{"name": "office", "polygon": [(-2, -2), (6, -2), (6, 6), (-2, 6)]}]
    site = motefix.Site(anchors, bounds=np.array([0, 0, 12, 8]), interval=2, solver="mmse", zones=zones)
    fixes = pd.DataFrame(motefix.track_tags(lab.frame, site, tags=101))
    assert (site.bounds, fixes.t.tolist(), set(fixes.solver)) == ((0, 0, 12, 8), list(range(2, 21, 2)), {"mmse"})
    assert fixes.zone.iloc[-1] == "office"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda frame: frame.drop(columns="rssi_dbm"), "readings: no column rssi_dbm among t, tx, rx"),
        (lambda frame: frame.assign(rx=frame.rx.where(frame.index != 5)), "column 'rx', position 5: .* missing"),
        (lambda frame: frame.assign(rssi_dbm="strong"), "column 'rssi_dbm', position 0: the value 'strong'"),
        (lambda frame: frame.assign(t=frame.t + 1.7e12), "column 't', .* milliseconds"),
        (lambda frame: frame.assign(rssi_dbm=np.nan), "no usable reading"),
        (lambda frame: frame.iloc[:0], "no usable reading"),
        (lambda frame: frame.drop(columns="t"), "readings: no times"),
        (lambda frame: dict(frame) | {"rx": [1, 2]}, "differ in length"),
        (lambda frame: dict(frame) | {"rx": 1}, "column 'rx' must be a one-dimensional array"),
        (lambda frame: frame.to_numpy(), "readings must be a path, a DataFrame or a mapping of arrays, not ndarray"),
        (lambda frame: "absent.csv", "absent.csv: No such file"),
        (lambda frame: frame.to_dict(), "column 't' is a mapping, not an array"),
        (lambda frame: frame.assign(t=np.datetime64("20000-01-01", "s")), "column 't', position 0: .* too large"),
    ],
)
def test_invalid_readings_raise_an_error_that_names_the_column(lab, edit, message):
    with pytest.raises(motefix.MotefixError, match=message):
        motefix.track_tags(edit(lab.frame), lab.site)


@pytest.mark.parametrize(
    ("options", "error_class", "message"),
    [
        ({"solver": "best"}, motefix.SolverError, "solver 'best' is not installed: it must be one of radiomap"),
        ({"solver": int}, motefix.SolverError, "nor a subclass of motefix.Solver"),
        ({"calibration": 3}, motefix.ArgumentError, "calibration must be"),
        ({"calibration": "absent.json"}, motefix.InputError, "absent.json: No such file"),
        ({"start": "noon"}, motefix.ArgumentError, "start 'noon'"),
        ({"start": 5, "end": 4}, motefix.ArgumentError, "later than the end"),
    ],
)
def test_invalid_argument_is_named(lab, options, error_class, message):
    with pytest.raises(error_class, match=message):
        motefix.locate_tags(lab.frame, lab.site, **options)


@pytest.mark.parametrize(
    ("anchors", "settings", "message"),
    [
        ({"id": [1, 2], "x": [0, 5]}, {}, "anchors.*no column y"),
        ({"id": [1, 1], "x": [0, 5], "y": [0, 0]}, {}, "anchors, row 3: id '1' is already on row 2"),
        ({"id": [1, 2], "x": [0, np.nan], "y": [0, 0]}, {}, "anchors, row 3: x is missing"),
        ({"id": [1, 2], "x": [0, 5], "y": [0, 0]}, {"tag_hieght": 1}, "tag_hieght.*did you mean 'tag_height'"),
    ],
)
def test_invalid_site_raises_an_error_that_names_the_argument(anchors, settings, message):
    with pytest.raises(motefix.SiteError, match=message):
        motefix.Site(anchors, **settings)


def test_row_of_a_dataframe_is_never_a_comment():
    anchors = {"id": ["# 1", "##2", "3"], "x": [0, 5, 0], "y": [0, 0, 5]}
    assert motefix.Site(anchors).anchors["id"].tolist() == anchors["id"]


def test_tracker_rejects_milliseconds_and_late_readings(lab):
    tracker = motefix.Tracker(lab.site, solver="centroid")
    with pytest.raises(motefix.ArgumentError, match="is it in milliseconds"):
        tracker.update(t=1.8e12)
    assert tracker.update(lab.frame[lab.frame.t == 1], t=1).row_count == 2
    tracker.update(t=50)
    with pytest.raises(motefix.InputError, match=r"t=2\.000 is 48\.0 s earlier than the preceding t=50\.000"):
        tracker.update(lab.frame[lab.frame.t == 2])


def test_reading_table_is_read_only(lab):
    table = motefix.read_readings(lab.readings_path)
    assert (table.row_count, table["tx"][0]) == (len(lab.frame), "2")
    with pytest.raises(motefix.ArgumentError, match="read-only"):
        table["rssi_dbm"] = table["rssi_dbm"] + 1
    with pytest.raises(ValueError, match="read-only"):
        table["rssi_dbm"][0] = 0


def test_calibration_round_trips_and_predicts_the_path_loss(lab, tmp_path):
    calibration = motefix.calibrate_site(lab.frame, lab.site)
    calibration.save(tmp_path / "calibration.json")
    loaded = motefix.load_calibration(tmp_path / "calibration.json", lab.site)
    tag_readings = lab.frame[lab.frame.tx == 101]
    for each in (calibration, loaded, tmp_path / "calibration.json"):
        assert locate_positions(tag_readings, lab.site, calibration=each).values.tolist() == [["101", 3, 2]]
    assert pd.DataFrame(loaded.anchors).verdict.tolist() == ["good"] * 8
    assert loaded.links.row_count == 8 * 7

    mean_dbm, _ = calibration.predict_rssi([(3, 2)])
    expected_dbm = [ideal_site.compute_rssi((3, 2), xy) for xy in ideal_site.ANCHORS.values()]
    assert mean_dbm[0] == pytest.approx(expected_dbm, abs=1.5)
    radio_map = calibration.compute_radio_map(8)
    row, column = np.unravel_index(radio_map.values.argmax(), radio_map.values.shape)
    assert (radio_map.x[column], radio_map.y[row]) == pytest.approx(ideal_site.ANCHORS[8], abs=0.5)
    with pytest.raises(motefix.InputError, match="is not a calibration"):
        calibration.save(lab.readings_path)


def compute_mean_position(surface):
    return surface.values.sum(axis=0) @ surface.x, surface.values.sum(axis=1) @ surface.y


@pytest.mark.parametrize("solver", ["radiomap", "lirecoful"])
def test_posterior_is_a_distribution_around_the_tag(lab, solver):
    posterior = motefix.compute_posterior(lab.frame, lab.site, "Trolley", solver=solver)
    assert posterior.values.sum() == pytest.approx(1)
    assert compute_mean_position(posterior) == pytest.approx((3, 2), abs=0.7)


def test_streaming_tracker_gives_the_fixes_of_a_replay(lab):
    tracker = motefix.Tracker(lab.site)
    tables = [tracker.update(batch) for _, batch in lab.frame.groupby("t")]
    assert [set(table["t"]) for table in tables] == [set(), *({t} for t in range(1, 20))]
    fixes = pd.concat([pd.DataFrame(table) for table in (*tables, tracker.flush()) if table.row_count])
    expected = pd.DataFrame(motefix.track_tags(lab.frame, lab.site))
    assert fixes[["id", "t", "x", "y"]].values.tolist() == expected[["id", "t", "x", "y"]].values.tolist()
    assert compute_mean_position(tracker.compute_posterior(101)) == pytest.approx((3, 2), abs=0.7)
    assert tracker.update(t=100).tag_statuses["state"].tolist() == ["stale", "stale", "lost", "lost"]


def test_streaming_tracker_stamps_readings_with_the_given_time(lab):
    fixes = motefix.Tracker(lab.site, solver="centroid").update(lab.frame[lab.frame.t == 1].drop(columns="t"), t=7)
    assert (fixes["id"].tolist(), fixes["t"].tolist()) == (["101", "102"], [7, 7])


def test_evaluation_scores_causal_and_smoothed_tracks(lab, moving_truth):
    evaluation = motefix.evaluate_solvers(lab.frame, lab.site, truth=moving_truth, solvers="lirecoful", smooth=True)
    scores = pd.DataFrame(evaluation).set_index("solver")
    assert scores.fixes.to_dict() == {"lirecoful-smoothed": 40, "lirecoful": 40}
    assert scores["mean"]["lirecoful-smoothed"] < 0.5 * scores["mean"]["lirecoful"]
    mean_errors = pd.DataFrame(evaluation.fixes).groupby("solver").error.mean()
    assert mean_errors.to_dict() == pytest.approx(scores["mean"].to_dict(), abs=1e-4)
    assert pickle.loads(pickle.dumps(evaluation)).summary == evaluation.summary
    assert "\\toprule" in evaluation.to_latex()
    assert "100\\%" in evaluation.to_latex()


SIDE_EFFECT_SCRIPT = """
import gc, logging, os, sys, warnings
import numpy, structlog, threadpoolctl

def describe_process():
    thread_counts = threadpoolctl.threadpool_info()[0]["num_threads"]
    return dict(os.environ), gc.get_threshold(), logging.root.handlers[:], structlog.is_configured(), thread_counts

before = describe_process()
import motefix
motefix.track_tags(sys.argv[1], sys.argv[2], tags="absent")
assert describe_process() == before
assert "pandas" not in sys.modules and "matplotlib" not in sys.modules
"""


def test_api_changes_no_global_state_and_warns_through_logging(lab, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    command = [sys.executable, "-c", SIDE_EFFECT_SCRIPT, lab.readings_path, lab.site_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "")
    assert process.stderr == "no fix matches the selected times and tags\n"


def test_tags_are_selected_alike_by_id_alias_and_name(lab):
    tags = [
        {"id": "101", "name": "Trolley", "aliases": ["first"]},
        {"id": "102", "name": "trolley"},
        {"id": "103", "name": "101"},
    ]
    site, options = motefix.Site(lab.site.anchors, tags=tags), {"solver": "centroid"}
    for selected, expected_ids in (("TROLLEY", ["101", "102"]), ("first", ["101"]), (101, ["101"])):
        assert motefix.locate_tags(lab.frame, site, tags=selected, **options)["id"].tolist() == expected_ids
    with pytest.raises(
        motefix.ArgumentError, match="several tags are named 'Trolley'; give one of their ids: 101, 102"
    ):
        motefix.compute_posterior(lab.frame, site, "Trolley")
    truth = {"id": ["101", "102"], "x": [3, 6], "y": [2, 3]}
    run = motefix.evaluate_solvers(lab.frame, site, truth=truth, solvers="centroid", tag="first").run
    assert run.ids[run.example.target_index] == "101"
    with pytest.raises(motefix.InputError, match="id 'first' is already on row 2 as '101'"):
        motefix.evaluate_solvers(lab.frame, site, truth=truth | {"id": ["101", "first"]})


def test_wide_dataframe_gives_the_fixes_of_its_file(lab, tmp_path):
    links = lab.frame[lab.frame.tx > 100].drop(index=8)  # one gap
    wide = links.pivot(index=["t", "tx"], columns="rx", values="rssi_dbm")
    wide.to_csv(tmp_path / "wide.csv")
    for solve in (motefix.locate_tags, motefix.track_tags):
        expected, *others = (
            pd.DataFrame(solve(readings, lab.site, solver="lirecoful"))
            for readings in (links, tmp_path / "wide.csv", wide)
        )
        assert set(expected["id"]) == {"101", "102"}
        assert all(fixes.equals(expected) for fixes in others)
    fixes = motefix.Tracker(lab.site, solver="lirecoful").update(wide.loc[20], t=20)
    assert (fixes["id"].tolist(), fixes["t"].tolist()) == (["101", "102"], [20, 20])
