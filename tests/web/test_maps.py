import base64

import msgspec
import numpy as np
import pytest

from motefix.engine.calibrated_solver import build_calibrated_solver
from motefix.engine.fitting import fit_calibration
from motefix.offline.batch import aggregate_readings
from motefix.simulator.export import write_site
from motefix.simulator.network import Network
from motefix.simulator.scenario import Scenario
from motefix.site.loader import load_site
from motefix.web.coverage import FloorCoverage
from support import ideal_site


def decode_raster(raster):
    """Return each cell's x, y and value."""
    levels = np.frombuffer(base64.b64decode(raster["levels"]), np.uint8).reshape(-1, raster["columns"])
    x0, y0, x1, y1 = raster["extent"]
    x, y = np.meshgrid(
        *(np.linspace(a, b, 2 * n + 1)[1::2] for a, b, n in zip((x0, y0), (x1, y1), levels.shape[::-1], strict=True))
    )
    return x.ravel(), y.ravel(), raster["low"] + (raster["high"] - raster["low"]) * levels.ravel() / 255


def find_peak(raster):
    x, y, value = decode_raster(raster)
    return {"x": x[value.argmax()], "y": y[value.argmax()]}


@pytest.mark.parametrize("solver", ["radiomap", "lirecoful"])
def test_tag_details_sort_anchors_by_rssi_and_include_the_surface(start_web, solver):
    harness = start_web(extra_toml=f'[locate]\nsolver = "{solver}"')
    harness.run_tick({101: (10, 3)})
    details = harness.get_json("/api/tag?id=0x65")
    assert details["heard"][0] == ["8", round(ideal_site.compute_rssi((10, 3), ideal_site.ANCHORS[8]), 1)]
    assert len(details["heard"]) == len(ideal_site.ANCHORS)
    assert ideal_site.compute_position_error(find_peak(details["surface"]), (10, 3)) < 1.5


def test_anchor_details_include_links_and_the_current_radio_map(start_web):
    harness = start_web()
    harness.run_tick({})
    details = harness.get_json("/api/anchor?id=3&floor=0")
    assert details["links"][0] == ["1", round(ideal_site.compute_rssi((0, 0), (12, 0)), 1), 12]
    assert details["own"] == pytest.approx([-1 / 22, -35 / 22], abs=1e-3)
    assert ideal_site.compute_position_error(find_peak(details["map"]), (12, 0)) < 1

    harness.engine.set_calibration(
        harness.build_solver([(tx, rx, dbm - 20) for tx, rx, dbm in ideal_site.generate_links({})])
    )
    harness.run_tick({})
    attenuated = harness.get_json("/api/anchor?id=3&floor=0")["map"]
    assert decode_raster(details["map"])[2].mean() - decode_raster(attenuated)[2].mean() == pytest.approx(20, abs=3)


def test_anchor_is_proposed_in_the_uncovered_region(start_web):
    harness = start_web(site_toml="bounds = [0, 0, 30, 8]")
    harness.run_tick({})
    expected = harness.get_json("/api/expected-error?floor=0")
    x, _, error = decode_raster(expected["map"])
    assert error[x > 24].mean() > 2 * error[x < 12].mean()
    assert error.mean() == pytest.approx(expected["mean"], rel=0.02)
    assert expected["best"]["x"] > 18
    assert 0.1 < expected["best"]["gain"] < 0.8


@pytest.mark.parametrize("bounds", ["[0, 0, 2000, 0.01]", "[0, 0, 0.01, 0.01]", "[-1e6, -1e6, 1e6, 1e6]"])
def test_degenerate_bounds_without_links_produce_maps(start_web, bounds):
    harness = start_web(
        links=[(101, 1, -60.0)],
        anchors={anchor_id: (x / 8, y / 8) for anchor_id, (x, y) in ideal_site.ANCHORS.items()},
        site_toml=f"bounds = {bounds}",
        extra_toml='[locate]\nsolver = "centroid"',
    )
    harness.run_tick({101: (0, 0)})
    expected = harness.get_json("/api/expected-error?floor=0")
    assert expected["mean"] > 0
    assert 0 <= expected["best"]["gain"] < 1
    assert harness.get_json("/api/anchor?id=1&floor=0")["links"] == []
    assert harness.get_json("/api/tag?id=101")["surface"] is None


def test_unknown_ids_and_floors_return_404(start_web):
    harness = start_web()
    assert harness.request("/api/expected-error?floor=0").status == 503
    harness.run_tick({101: (3, 2)})
    for path in ["tag", "tag?id=5", "anchor?id=101&floor=0", "anchor?id=1", "expected-error?floor=x"]:
        assert harness.request(f"/api/{path}").status == 404


def test_expected_error_correlates_with_solver_error(tmp_path):
    """On an evenly covered floor, where the Cramér-Rao bound does not separate the best quartile from the worst."""
    ratios = []
    for seed in range(4):
        network = Network(Scenario(40, 25, tags=300, walking=0, beacons=1, seed=seed))
        site, truth = load_site(write_site(network, tmp_path), "radiomap"), network.truth()
        config = site.engine_config
        aggregated = aggregate_readings(config, [network.run(8)])
        calibrated = build_calibrated_solver(config, fit_calibration(config, aggregated.reference_links))
        true_xy = truth.xyz[[truth.ids.index(tag.display_id) for tag in aggregated.tags], :2]
        errors = np.hypot(*(calibrated.solver.locate(aggregated.measurements).xy - true_xy).T)
        error_map = FloorCoverage(calibrated.config, 0).compute_expected_error().map
        x, y, expected = decode_raster(msgspec.to_builtins(error_map))
        order = expected[np.hypot(true_xy[:, :1] - x, true_xy[:, 1:] - y).argmin(axis=1)].argsort()
        best, *_, worst = np.array_split(errors[order], 4)
        ratios.append(worst.mean() / best.mean())
    assert np.mean(ratios) > 1.2
