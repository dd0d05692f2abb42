import math

import numpy as np
import pytest
from structlog.testing import capture_logs

from motefix.inputs.id_audit import IdAudit, LiveIdAudit
from motefix.site.loader import load_site
from support import ideal_site


def list_findings(directory, links, extra_toml="", anchors=ideal_site.ANCHORS):
    audit = IdAudit(load_site(ideal_site.write_site(directory, extra_toml, anchors)).engine_config)
    audit.add_readings(ideal_site.build_readings(0.0, links))
    return [text for _, text in audit.list_findings()]


def simulate_links(rng, senders, receivers, range_m):
    """Return the links above the sensitivity, which lies at `range_m`, with 4 dB of reciprocal shadowing."""
    shadowing = {}
    links = []
    for tx, tx_xy in senders.items():
        for rx, rx_xy in receivers.items():
            if tx_xy != rx_xy:
                offset_db = shadowing.setdefault(frozenset((tx_xy, rx_xy)), rng.normal(0, 4)) + rng.normal(0, 1)
                margin_db = 30 * np.log10(range_m / max(np.hypot(*np.subtract(tx_xy, rx_xy)), 0.5)) + offset_db
                links += [(tx, rx, min(margin_db - 95, -20))] * bool(margin_db > 0)
    return links


def scatter_nodes(rng, count, first_id):
    return {first_id + index: tuple(rng.uniform(0, 40, 2).round(2).tolist()) for index in range(count)}


def test_a_complete_input_has_no_findings(tmp_path):
    assert list_findings(tmp_path, ideal_site.generate_links({101: (3, 3)})) == []


def test_unheard_anchors_unknown_receivers_and_ignored_senders_are_listed(tmp_path):
    links = [(101, 1, -60), (102, 2, -60), (1, 3, -60), (101, 55, -60)]
    toml = '[locate]\nonly_listed_tags = true\nignore_anchors = ["8"]\n[[tags]]\nid = "101"\n'
    assert list_findings(tmp_path, links, toml) == [
        "anchors that were never heard: 4, 5, 6, 7",
        "receivers that are not in the anchors table, ignored: 55",
        "senders that are not in [[tags]], ignored: 102",
    ]


def test_an_input_without_any_anchor_names_aliases(tmp_path):
    [finding] = list_findings(tmp_path, [("a", "b", -60)])
    assert "no id in the input is an anchor: a, b" in finding
    assert "`aliases`" in finding


@pytest.mark.parametrize(("anchor_count", "range_m"), [(12, 30), (12, 200), (40, 15), (40, 30), (40, 200)])
def test_second_ids_of_anchors_are_told_from_tags(tmp_path, range_m, anchor_count):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        anchors, tags = scatter_nodes(rng, anchor_count, 1), scatter_nodes(rng, 3 * anchor_count, 500)
        renamed = {f"{anchor:02x}:00": xy for anchor, xy in anchors.items()}
        for senders, receivers, is_expected in (
            (renamed | dict(list(tags.items())[:3]), anchors, True),
            (anchors, renamed, True),
            (tags, anchors, False),
            (anchors, tags, False),
        ):
            findings = list_findings(tmp_path, simulate_links(rng, senders, receivers, range_m), anchors=anchors)
            assert any("`aliases`" in finding for finding in findings) == is_expected


@pytest.mark.parametrize(("column_count", "row_count"), [(4, 4), (8, 1), (2, 2)])
def test_second_ids_are_found_on_a_grid_whose_links_are_all_equal(tmp_path, column_count, row_count):
    points = [(40 * column, 40 * row) for column in range(column_count) for row in range(row_count)]
    anchors = dict(enumerate(points, 1))
    links = [(f"{tx:02x}:00", rx, -78) for tx in anchors for rx in anchors if math.dist(anchors[tx], anchors[rx]) == 40]
    [finding] = list_findings(tmp_path, links, anchors=anchors)
    assert "`aliases`" in finding


def test_a_live_stream_is_audited_once(tmp_path):
    audit = LiveIdAudit(load_site(ideal_site.write_site(tmp_path)).engine_config)
    readings = ideal_site.build_readings(0.0, ideal_site.generate_links({101: (3, 3)}, {1: (0, 0), 2: (6, 0)}))
    with capture_logs() as logs:
        for t, expected_count in ((1000, 0), (1100, 0), (1120, 1), (2000, 1)):
            audit.add_readings(readings, t)
            assert len(logs) == expected_count
    assert logs[0]["event"] == "anchors that were never heard: 3, 4, 5, 6, 7, 8"
