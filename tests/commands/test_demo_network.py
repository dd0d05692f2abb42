import numpy as np
import pytest

from motefix.commands.demo import create_demo_network


@pytest.mark.parametrize(("tag_count", "seed"), [(5, 0), (5, 1), (1, 2)])
def test_some_tag_moves_in_every_second(tag_count, seed):
    mobility = create_demo_network(tag_count, seed).mobility
    positions = np.array([mobility.get_positions(float(t)) for t in range(600)])
    assert np.abs(np.diff(positions, axis=0)).max(axis=(1, 2)).min() > 0
