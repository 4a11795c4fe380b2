import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import viewstack as vs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def worker():
    with vs.ProcessExecutor(timeout=120) as executor:
        yield executor


@pytest.fixture
def rng():
    return np.random.default_rng(0)
