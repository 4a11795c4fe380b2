"""Kernels on memory that faults one byte too far. A failure here kills the test run."""

import mmap

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.guard_pages import guarded, guarded_bytes
from tests.support.op_checks import (
    CHECKS,
)
from viewstack.backends.cpu.plan import movement, pieces
from viewstack.backends.cpu.runtime import memory, task_list
from viewstack.backends.cpu.runtime.calls import BoundKernel, KernelCall
from viewstack.graph.layout import Layout


@pytest.fixture(params=["table", "driven", "runs", "pieces"])
def guarded_scratch(request, monkeypatch, fresh_plans):
    """Scratch and packed weights end at a guard page too, and even a small gather runs machine code."""
    monkeypatch.setattr(memory.Memory, "empty", classmethod(lambda cls, size: cls(guarded_bytes(size))))
    monkeypatch.setattr(task_list, "take_scratch", memory.Memory.empty)
    monkeypatch.setattr(movement, "_SMALLEST_GENERATED", 0)
    if request.param == "runs":
        request.getfixturevalue("always_by_runs")
    if request.param == "driven":
        monkeypatch.setattr(task_list, "_TABLE_BYTES", 1)
        monkeypatch.setattr(pieces, "_FEWEST_RESULTS", 2**63)
    if request.param == "pieces":
        request.getfixturevalue("always_in_pieces")


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(rnd=drawn.randoms)
def test_kernels_stay_inside_their_buffers(guarded_scratch, check, rnd):
    check(rnd, relay=guarded)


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


@pytest.mark.parametrize("table_bytes", [1, 2**20])
@pytest.mark.parametrize(("offset", "reach"), [(4, (0, 64)), (0, (0, 68)), (44, (-48, 16)), (-4, (0, 64))])
def test_no_call_gets_an_address_outside_its_buffer(monkeypatch, table_bytes, offset, reach):
    monkeypatch.setattr(task_list, "_TABLE_BYTES", table_bytes)
    x = np.zeros(16, np.float32)
    call = KernelCall(BoundKernel(0, [reach]), (memory.Place(memory.Argument(0, Layout.of(x)), offset),))
    with pytest.raises(vs.ShapeError, match="would touch bytes"):
        task_list.TaskList(lambda _: [call], 1, 1).run([x])
