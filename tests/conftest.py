import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import viewstack as vs
from viewstack.backends.cpu import executable
from viewstack.backends.cpu.plan import pieces
from viewstack.backends.cpu.plan.contractions import winograd_choice
from viewstack.programs import compiling

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Dask's own deadline for a connection is one that a busy machine can miss.
os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "600s"
# The examples run `viewstack` as a user would, from an environment that is active.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Kernels are compiled afresh, and the user's own cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def fresh_plans():
    executable.compile_graph.cache_clear()
    yield
    executable.compile_graph.cache_clear()


@pytest.fixture
def always_by_runs(monkeypatch, fresh_plans):
    """Even a small tile with coupled loops is copied by code that is compiled for its view."""
    monkeypatch.setattr("viewstack.backends.cpu.plan.following._FEWEST_CELLS", 0)
    monkeypatch.setattr("viewstack.backends.cpu.plan.movement._SMALLEST_GENERATED", 0)
    for limit in ("_DIVIDED_CELLS", "_COUPLED_CELLS"):
        monkeypatch.setattr(f"viewstack.lowering.runs.{limit}", 1)


@pytest.fixture
def always_in_pieces(monkeypatch, fresh_plans):
    """Each whole nest is cut into a few pieces, as if its calls filled a table."""
    bounded = pieces.bounded

    def cut(planner, nest, *arguments):
        overfull = SimpleNamespace(tables=0.6, run=lambda values: planner(nest, arguments[0]).run(values))
        return bounded(lambda own, layouts: overfull if own is nest else planner(own, layouts), nest, *arguments)

    monkeypatch.setattr(pieces, "_FEWEST_RESULTS", 2)
    for module in (executable, winograd_choice):
        monkeypatch.setattr(module, "bounded", cut)


@pytest.fixture(scope="session")
def worker():
    with vs.ProcessExecutor(timeout=120) as executor:
        yield executor


@pytest.fixture
def new_worker():
    with vs.ProcessExecutor() as executor:
        yield executor


@pytest.fixture
def traces(monkeypatch):
    """An entry for each time that a function is traced."""
    found, trace = [], compiling.trace
    monkeypatch.setattr(compiling, "trace", lambda *arguments: found.append(None) or trace(*arguments))
    return found


@pytest.fixture
def rng():
    return np.random.default_rng(0)
