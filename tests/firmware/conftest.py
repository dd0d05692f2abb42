from contextlib import closing

import pytest

from support.firmware_network import FirmwareNetwork, compile_simulator


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    return compile_simulator(tmp_path_factory.mktemp("c"))


@pytest.fixture
def network(simulator):
    with closing(FirmwareNetwork(simulator)) as network:
        yield network
