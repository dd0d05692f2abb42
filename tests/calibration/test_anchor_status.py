"""One status decides an anchor's verdict, its use by each measurement model, and the basis of a fix."""

import numpy as np
import pytest

from motefix_calibration.anchor_status import AnchorFault, AnchorStatus
from support.radio_sites import simulate_room


@pytest.mark.parametrize(
    ("status", "verdict", "used_by_propagation", "used_by_regression"),
    [
        (AnchorStatus("good"), "good", True, True),
        (AnchorStatus("rejected", "no slope"), "rejected", True, False),
        (AnchorStatus("good", fault=AnchorFault("moved", "perhaps", confirmed=False)), "moved", True, True),
        (AnchorStatus("good", fault=AnchorFault("deaf", "low gain")), "deaf", False, False),
    ],
)
def test_status_determines_verdict_and_use(status, verdict, used_by_propagation, used_by_regression):
    assert status.verdict == verdict
    assert status.is_used_by("propagation") == status.trusted == used_by_propagation
    assert status.is_used_by("range_regression") == used_by_regression


def test_three_linked_anchors_calibrate_only_the_propagation_model():
    calibration = simulate_room(np.random.default_rng(0), anchor_count=3).fit_calibration()
    detected = np.ones((1, 3), bool)
    assert calibration.classify_basis("propagation", detected) == ["site"]
    assert calibration.classify_basis("range_regression", detected) == ["prior"]


@pytest.mark.parametrize("model", ["propagation", "range_regression"])
def test_basis_is_pooled_where_only_unlinked_anchors_detect_the_tag(model):
    site = simulate_room(np.random.default_rng(0))
    calibration = site.select_links((site.links.tx != 0) & (site.links.rx != 0)).fit_calibration()
    assert calibration.classify_basis(model, np.eye(2, site.anchor_count, dtype=bool)) == ["pooled", "site"]
