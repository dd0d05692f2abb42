import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.harness import Mosquitto, Subscriber

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.register_profile("fuzz", deadline=10_000, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session")
def data_directory():
    """The directory of measured data and protocol captures, which the project may not redistribute."""
    if not (directory := os.environ.get("MOTEFIX_TEST_DATA")):
        pytest.skip("MOTEFIX_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """Redirect the daemon's state, so that no test reads or writes the user's."""
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def register_cleanup():
    """`register_cleanup(resource)` returns the resource, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda resource: stack.enter_context(closing(resource))


@pytest.fixture
def broker(register_cleanup, tmp_path):
    return register_cleanup(Mosquitto(tmp_path)).start()


@pytest.fixture
def subscriber(register_cleanup, broker):
    return register_cleanup(Subscriber(broker.port))
