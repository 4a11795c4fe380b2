"""One module, run at every small size with guard pages, whatever sizes it was scheduled for."""

import itertools
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import reference
from tests.support.guard_pages import guarded, guarded_bytes
from tests.support.numpy_functions import assert_lawful
from tests.support.schedulers import Drawn, Recording
from viewstack.backends.cpu import compiler
from viewstack.backends.cpu.executable import InProcess
from viewstack.lowering import size_classes
from viewstack.lowering.size_classes import SizeClass

H, W = vs.dim("H", min=0), vs.dim("W", min=0)
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (20, 16, 3, 3)).astype("f4")


def boxes(x):
    for side in (5, 13):
        x = sliding_window_view(np.pad(x, side // 2), (side, side)).sum((2, 3))
    return x


def stencils(x):
    for mode in ("edge", "wrap", "symmetric"):
        padded = np.pad(x, 1, mode)
        x = np.maximum(padded[2:, 1:-1] - padded[:-2, 2:], padded[1:-1, :-2])
    return x


def mirrors(x):
    return np.pad(np.pad(x, 3, "reflect")[1:] * 2, [(0, 5), (4, 1)], "symmetric") + 1


def ends(x):
    """Its parts are empty at sizes of their own, and at some that no bound could leave out."""
    y = x.copy()
    y[1:-1, 1:] = x[2:, :-1] * 2
    whole = x.shape[1] // 4 * 4
    return np.concatenate([y[:, whole:], y[:, :whole] + y[:, whole:].sum(1, keepdims=True)], 1)


def colours(x):
    wide = x.astype(np.int64)
    return np.stack([wide[..., 0] + wide[..., 1], wide[..., 2] * 3, wide.sum(-1) // 3], -1).astype("u2")


def attention(x):
    scores = x @ x.T
    return (scores - scores.max(1, keepdims=True)) @ x


def overlap_add(x):
    height, width = vs.dim("H", min=1), vs.dim("W", min=1)
    return vs.scatter_add(x, vs.View.strided((height, width), (2, 1), source_shape=2 * height + width))


def plain_overlap_add(x):
    sums = np.zeros(2 * len(x) + x.shape[1], x.dtype)
    np.add.at(sums, np.add.outer(2 * np.arange(len(x)), np.arange(x.shape[1])), x)
    return sums


def layer(x, **options):
    return np.maximum(vs.conv(x, WEIGHTS, channels_last=True, padding=1, **options), 0)


def plain_layer(x, stride=1):
    options = {"stride": (stride,) * 2, "padding": [(1, 1)] * 2, "dilation": (1, 1)}
    return np.maximum(np.moveaxis(reference.conv(np.moveaxis(x, -1, 1), WEIGHTS, **options), 1, -1), 0).astype("f4")


# A function, its plain form, its input's shape and dtype, and the least size that it takes.
CASES = {
    "elementwise": (lambda x: x.T * 2 + 1, None, (H, W), "f4", 0),
    "totals": (lambda x: x - x.sum(0) + x.sum(1, keepdims=True) + x.sum(), None, (H, W), "f8", 0),
    "joins": (lambda x: np.concatenate([x[::2], -x[::-1]]).ravel()[::-1] + 1, None, (H, W), "i4", 0),
    "boxes": (boxes, None, (H, W), "u1", 1),
    "stencils": (stencils, None, (H, W), "f4", 1),
    "mirrors": (mirrors, None, (H, W), "f4", 1),
    "ends": (ends, None, (H, W), "i4", 2),
    "scatter": (overlap_add, plain_overlap_add, (H, W), "f4", 1),
    "colours": (colours, None, (H, W, 3), "u1", 0),
    "attention": (attention, None, (H, W), "f8", 1),
    "layer": (lambda x: layer(x, stride=2), lambda x: plain_layer(x, 2), (1, H, W, 16), "f4", 1),
    "winograd": (lambda x: np.rint(layer(x, algorithm="winograd")), plain_layer, (1, H, W, 16), "f4", 1),
}


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("name", CASES)
def test_one_module_is_right_at_every_size(name, seed, guarded_scratch, monkeypatch, rng):
    function, plain, shape, dtype, least = CASES[name]
    scheduled_for = SizeClass(1024 if seed is None else 24, 4095)
    monkeypatch.setattr(size_classes, "class_of", lambda *_: scheduled_for)
    lowered, lower = [], compiler.lower_concrete
    monkeypatch.setattr(compiler, "lower_concrete", lambda *given: lowered.append(given[1][0].shape) or lower(*given))
    dims = {H: vs.dim("H", min=least), W: vs.dim("W", min=least)}
    program = vs.export(function, vs.Input([dims.get(size, size) for size in shape], dtype))
    executor, rnd = InProcess(Recording() if seed is None else Drawn(seed)), random.Random(0)
    for sizes in itertools.product([*range(least, 7), 9, 17, 35], [*range(least, 10), 15, 16, 17, 33, 70]):
        x = guarded_bytes(int(np.prod(sizes)) * 128).view(dtype)
        real = [{H: sizes[0], W: sizes[1]}.get(size, size) for size in shape]
        x = x[len(x) - int(np.prod(real)) :].reshape(real)
        x[...] = rng.integers(0, 9, real)
        expected = np.asarray((plain or function)(x))
        out = guarded_bytes(expected.nbytes, rnd.random() < 0.7).view(expected.dtype).reshape(expected.shape)
        assert_lawful(program(x, out=out, executor=executor, threads=rnd.choice([1, 2])), expected, 0, sizes)
    assert not lowered


@pytest.mark.parametrize("seed", range(8))
def test_strides_are_arguments(seed, rng):
    scheduler, rnd = Recording(), random.Random(seed)
    program, steps = vs.export(stencils, vs.Input((vs.dim("H"), vs.dim("W")))), rnd.choices([1, -1, 2, 11], k=2)
    counts = set()
    for side in (40, 57, 130):
        x = guarded(random.Random(seed), rng.random((side * 11, side * 12), "f4"))[:: steps[0], :: steps[1]]
        x = (x.T if seed % 2 else x)[:side, : side - 3]
        assert_lawful(program(x, executor=InProcess(scheduler)), stencils(x))
        counts.add(len(scheduler.groups))
    assert len(counts) == 1


def test_the_module_itself_refuses_sizes_that_break_a_view():
    """Python evaluates the same requirements first, so here the module is called directly."""
    program = vs.export(lambda x: x[5:] * 2, vs.Input(vs.dim("n", min=8)))
    x, graph = np.ones(50, "f4"), program._data.graph.bound({"n": 50})
    call = InProcess()._compile(graph, (1, *((x.dtype, (n,), (4,), False) for n in (50, 45))), 1)
    out = np.zeros(45, "f4")
    with pytest.raises(vs.ShapeError, match="does not fit"):
        call.func([3], *call.args[1:], [x], [out])
    assert not out.any()
