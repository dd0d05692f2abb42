from typing import NamedTuple

import pandas as pd
import pytest

import motefix
from support import ideal_site


class Lab(NamedTuple):
    site_path: object
    readings_path: object
    site: motefix.Site
    frame: pd.DataFrame


def compute_walker_position(t):
    return 1 + 0.5 * t, 3


@pytest.fixture
def lab(tmp_path):
    """The ideal site for 20 s, with the stationary tag 101, named Trolley, and the walking tag 102."""
    site_path = ideal_site.write_site(tmp_path, ideal_site.ROOMS + '[[tags]]\nid = "101"\nname = "Trolley"')
    rounds = {t: ideal_site.generate_links({101: (3, 2), 102: compute_walker_position(t)}) for t in range(1, 21)}
    readings_path = ideal_site.write_csv(tmp_path / "readings.csv", rounds)
    return Lab(site_path, readings_path, motefix.load_site(site_path), pd.read_csv(readings_path))


@pytest.fixture
def moving_truth():
    rows = [(t, *row) for t in range(1, 21) for row in ((101, 3, 2), (102, *compute_walker_position(t)))]
    return pd.DataFrame(rows, columns=["t", "id", "x", "y"])
