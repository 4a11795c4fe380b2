"""Strided copies in each strategy, against the same cells moved one at a time."""

import random

import numpy as np
import pytest

from tests.support.guard_pages import guarded_bytes
from viewstack.backends.cpu.plan.copying import Mover
from viewstack.backends.cpu.runtime.calls import KernelCall
from viewstack.backends.cpu.runtime.memory import Argument, Place
from viewstack.backends.cpu.runtime.task_list import TaskList
from viewstack.backends.cpu.target import host
from viewstack.backends.cpu.variants import copy_strategies
from viewstack.graph.layout import Layout
from viewstack.lowering.transfer import Stride

COMBINE = {"copy": np.ndarray.__setitem__, "sum": np.add.at, "max": np.maximum.at}


def draw_strides(rnd, extents, may_share):
    """In cells: the axes in any order, some reversed or spaced out, and perhaps some still or overlapping."""
    strides, span = [0] * len(extents), 1
    for axis in rnd.sample(range(len(extents)), len(extents)):
        step = rnd.choice([0, 1]) if may_share and rnd.random() < 0.2 else span * rnd.choice([1, 1, 1, 1, 2, 3])
        strides[axis], span = step * rnd.choice([1, 1, -1]), max(span, step * extents[axis])
    return strides


@pytest.mark.parametrize(
    ("source", "target", "combine"),
    [("u4", "u4", "copy"), ("u1", "f4", "copy"), ("f4", "f4", "sum"), ("i2", "f8", "sum"), ("f4", "f4", "max")],
)
def test_every_strategy_moves_the_right_cells(source, target, combine):
    dtypes, rnd, rng, used = (np.dtype(source), np.dtype(target)), random.Random(0), np.random.default_rng(0), set()
    for _ in range(1200):
        extents = [rnd.choice([2, 2, 3, 3, 5, 9, 17, 70]) for _ in range(rnd.choice([1, 2, 2, 2, 3]))]
        extents[0] *= rnd.choice([1, 1, 1, 9]) if len(extents) < 3 else 1
        strides = [draw_strides(rnd, extents, may_share) for may_share in (True, combine != "copy")]
        cells = [np.tensordot(own, np.indices(extents), 1) for own in strides]
        arrays = [
            guarded_bytes(int(np.ptp(own) + 1) * d.itemsize).view(d) for own, d in zip(cells, dtypes, strict=True)
        ]
        for array in arrays:
            array[:] = rng.integers(0, 100, array.shape)
        expected = arrays[1].copy()
        COMBINE[combine](expected, cells[1] - cells[1].min(), arrays[0][cells[0] - cells[0].min()])
        in_bytes = ([step * dtype.itemsize for step in own] for own, dtype in zip(strides, dtypes, strict=True))
        kernel = Mover(*dtypes, combine).bind(tuple(map(Stride, extents, *in_bytes)))
        places = tuple(Place(Argument(k, Layout.of(arrays[k])), -cells[k].min() * dtypes[k].itemsize) for k in (0, 1))
        TaskList([[KernelCall(kernel, places)]].__getitem__, 1, 1).run(arrays)
        np.testing.assert_array_equal(arrays[1], expected, err_msg=f"{extents} {strides}")
        used.add(int(kernel.words.bytes[0]))
    strategies = copy_strategies(host(), *dtypes, combine)
    assert {strategies[number].kind for number in used} == {strategy.kind for strategy in strategies}
