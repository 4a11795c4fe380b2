import ctypes
import gc
import os
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies

import viewstack as vs
from tests.support.guard_pages import guarded_bytes
from viewstack.backends.cpu import executable, routine
from viewstack.backends.cpu.runtime import jobs, memory
from viewstack.programs import traces as tracing

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Compiling makes many small objects, and the collector would look at them again and again.
gc.set_threshold(50_000)

# Each core has a worker already, and idle threads of BLAS would spin on the others'.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Dask's own deadline for a connection is one that a busy machine can miss.
os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "600s"
# The examples run `viewstack` as a user would, from an environment that is active.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Kernels are compiled afresh, once for all of a run's workers, and the user's own cache is left alone."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "XDG_CACHE_HOME", str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")
        )
        yield


@pytest.fixture(scope="session")
def freezing():
    """Hypothesis's first run looks for what refers to its generator, and would not see a frozen object that does."""
    given(strategies.none())(lambda nothing: None)()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def quick_collections(freezing):
    """The collector need not look again at what earlier tests left in caches."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def fresh_modules():
    executable.compile_graph.cache_clear()
    yield
    executable.compile_graph.cache_clear()


@pytest.fixture
def guarded_scratch(monkeypatch, fresh_modules):
    """Each block of scratch, the workspace and packed weights end at a guard page."""
    blocks = {}

    @ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 4)
    def reserve(thread, slot, size):
        blocks[thread, slot] = guarded_bytes(size)
        return memory.address_of(blocks[thread, slot])

    @contextmanager
    def arena(size):
        yield memory.Memory.empty(size)

    job = jobs.Job
    monkeypatch.setattr(jobs, "Job", lambda threads, _: job(threads, ctypes.cast(reserve, ctypes.c_void_p).value))
    monkeypatch.setattr(jobs, "_kept", jobs._Kept())
    monkeypatch.setattr(routine, "arena", arena)
    monkeypatch.setattr(memory.Memory, "empty", classmethod(lambda cls, size: cls(guarded_bytes(size))))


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
    found, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *arguments: found.append(None) or trace(*arguments))
    return found


@pytest.fixture
def rng():
    return np.random.default_rng(0)
