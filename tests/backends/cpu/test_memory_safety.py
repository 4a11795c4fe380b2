"""Kernels on memory that faults one byte too far. A failure here kills the test run."""

import mmap

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.guard_pages import guarded
from tests.support.op_checks import (
    CHECKS,
)
from tests.support.schedulers import Drawn
from viewstack.backends.cpu.executable import InProcess
from viewstack.backends.cpu.runtime import memory


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(rnd=drawn.randoms)
def test_any_schedule_is_right_and_stays_inside_its_buffers(guarded_scratch, check, rnd):
    check(rnd, InProcess(Drawn(rnd.getrandbits(32))), relay=guarded)


def test_an_arrays_address_is_numpys():
    for x in (np.ones(5), np.ones((4, 4))[::-1, 1:], np.broadcast_to(np.float32(1), (2, 2))):
        assert memory.address_of(x) == x.ctypes.data


def test_offsets_past_32_bits():
    """The pages that are not touched take no memory."""
    x = np.frombuffer(mmap.mmap(-1, 2**32 + 2**21, mmap.MAP_PRIVATE), np.uint8)
    rows = np.arange(3)[:, None] * (2**31 + 2**19) + np.arange(2**14)
    x[rows] = values = np.random.default_rng(0).integers(1, 255, rows.shape, np.uint8)
    view = vs.View.strided(rows.shape, (2**31 + 2**19, 1))
    assert vs.offsets(view).max() == rows.max() > 2**32
    np.testing.assert_array_equal(vs.gather(x, view.T), values.T)
    np.testing.assert_array_equal(vs.lazy(x, view).max(0), values.max(0))
