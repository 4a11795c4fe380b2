"""Strided copies: in runs, reversed, interleaved and transposed."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import viewstack as vs
from tests.support.guard_pages import guarded_bytes
from tests.support.schedulers import Recording
from viewstack.backends.cpu.executable import InProcess


def draw_strides(rnd, extents, may_share):
    """In cells: the axes in any order, some reversed or spaced out, and perhaps some still or overlapping."""
    strides, span = [0] * len(extents), 1
    for axis in rnd.sample(range(len(extents)), len(extents)):
        step = rnd.choice([0, 1]) if may_share and rnd.random() < 0.2 else span * rnd.choice([1, 1, 1, 1, 2, 3])
        strides[axis], span = step * rnd.choice([1, 1, -1]), max(span, step * extents[axis])
    return strides


def draw_array(rnd, rng, extents, dtype, may_share):
    """With the whole of its memory, which ends at a guard page."""
    strides = draw_strides(rnd, extents, may_share)
    steps = [(extent - 1) * stride for extent, stride in zip(extents, strides, strict=True)]
    cells = guarded_bytes((sum(map(abs, steps)) + 1) * dtype.itemsize).view(dtype)
    cells[:] = rng.integers(0, 100, cells.shape)
    first = -sum(step for step in steps if step < 0)
    return as_strided(cells[first:], extents, [stride * dtype.itemsize for stride in strides]), cells


@pytest.mark.parametrize(("source", "target"), [("u4", "u4"), ("u1", "f4"), ("i2", "f8")])
def test_any_strides_move_the_right_cells_and_no_others(source, target):
    rnd, rng, scheduler = random.Random(0), np.random.default_rng(0), Recording()
    for _ in range(70):
        extents = [rnd.choice([2, 3, 4, 9, 17, 70]) for _ in range(rnd.choice([0, 1, 1, 2]))]
        extents.insert(rnd.randint(0, len(extents)), 9000 // int(np.prod(extents)) + rnd.randint(1, 20))
        x, _ = draw_array(rnd, rng, extents, np.dtype(source), may_share=True)
        out, memory = draw_array(rnd, rng, extents, np.dtype(target), may_share=False)
        before, untouched = out.copy(), memory.copy()
        vs.gather(x, vs.View.contiguous(extents), out=out, dtype=target, executor=InProcess(scheduler))
        np.testing.assert_array_equal(out, x, err_msg=f"{extents} {x.strides} {out.strides}")
        out[...] = before
        np.testing.assert_array_equal(memory, untouched)
    copies = {fusion.placements[0].copies for fusion, _ in scheduler.groups}
    assert {1, 3} < copies
    assert max(copies) >= 4
