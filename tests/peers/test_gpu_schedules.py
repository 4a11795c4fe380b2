"""Each shape of kernel against NumPy, at sizes that have interiors, ragged ends, several turns and parts."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import drawn, op_checks, reference
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers
from tests.support.row_functions import softmax

pytest.importorskip("triton")
from tests.peers.launches import DEVICE, on_device, recorded
from viewstack.lowering.gpu import packing

needs_a_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


def run(function, *arrays):
    with recorded(runs=True) as launches:
        return vs.jit(function)(*arrays, executor=vs.GpuExecutor()), launches


@settings(max_examples=40)
@given(rnd=drawn.randoms)
def test_any_permute(rnd):
    shape = [rnd.choice([2, 3, 8, 16, 33, 70]) for _ in range(rnd.randint(2, 4))]
    while np.prod(shape) > 60_000:
        shape[shape.index(max(shape))] //= 2
    order, dtype = rnd.sample(range(len(shape)), len(shape)), rnd.choice(["u1", "f2", "f4", "c16"])
    x = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    assert_same(vs.gather(x, vs.View.contiguous(shape).permute(order), executor=vs.GpuExecutor()), x.transpose(order))


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_any_chain_of_stencils(rnd):
    kinds, modes = ["taps", "sum", "max", "roll"], ["constant", "reflect", "edge", "wrap", "symmetric"]
    steps = [(rnd.choice(kinds), rnd.randint(1, 2), rnd.choice(modes)) for _ in range(rnd.randint(1, 2))]
    colour, stride = rnd.choice([(), (), (3,), (8,)]), rnd.choice([1, 1, 1, 2])

    def function(x):
        for kind, radius, mode in steps:
            (height, width), side = x.shape[:2], 2 * radius + 1
            padded = np.pad(x, [(radius, radius)] * 2 + [(0, 0)] * len(colour), mode)
            if kind == "taps":
                rows = sum((k - 1) * padded[:, k : k + width] for k in range(side))
                x = sum((2 - k) * rows[k : k + height] for k in range(side)) + x
            elif kind == "roll":
                x = np.roll(x, radius, 0) - np.roll(x, -radius, 1) + np.roll(x, -1, 0)
            else:
                x = getattr(sliding_window_view(padded, (side, side), (0, 1)), kind)((-2, -1))
        return x[::stride, ::stride]

    shape = rnd.choice([3, 9, 27]), rnd.choice([5, 37, 400, 530]) // (colour or (1,))[0] + 3, *colour
    x = whole_numbers(np.random.default_rng(0), shape, rnd.choice(["f4", "i8"]))
    assert_same(run(function, x)[0], function(x), (steps, shape, stride))


@pytest.mark.parametrize("window", [(15, 15), (2, 70), (3, 200)])
def test_a_large_box(rng, window):
    def function(x):
        windows = sliding_window_view(np.pad(x, 3, "edge"), window)
        return windows.sum((2, 3)), windows.min((2, 3))

    x = whole_numbers(rng, (20, 300))
    for found, expected in zip(run(function, x)[0], function(x), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("shape", [(3, 1), (70, 9), (5, 1000), (2, 9001), (2, 40_000), (300, 2, 33)])
@pytest.mark.parametrize("axis", [0, -1])
def test_rows_and_columns(rng, shape, axis):
    def function(x):
        return softmax(x, axis), (x - x.mean(axis, keepdims=True)) / (x.std(axis, keepdims=True) + 1), x.argmax(axis)

    x = rng.normal(size=shape).astype("f4")
    for found, expected in zip(run(function, x)[0], function(x.astype("f8")), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.matmul, [(70_001,)] * 2),
        (lambda x: x.min(0) * 2, [(9000, 5)]),
        (lambda a, b, c: np.maximum(a.T @ b + c, 0), [(1100, 5), (1100, 20), (20,)]),
    ],
)
def test_a_reduction_in_parts(rng, function, shapes):
    arrays = [whole_numbers(rng, shape) for shape in shapes]
    found, launches = run(function, *arrays)
    assert len(launches) == 2
    assert_same(np.asarray(found), np.asarray(function(*arrays)))


@settings(max_examples=12)
@given(rnd=drawn.randoms)
def test_any_attention(rnd):
    queries, keys, depth, width = (rnd.choice(sizes) for sizes in ([5, 70], [20, 100], [12, 32], [4, 40]))
    is_causal, groups, rng = rnd.random() < 0.5, rnd.choice([1, 3]), np.random.default_rng(0)

    def attention(q, k, v):
        scores = q @ k.swapaxes(-1, -2) / 4
        return softmax(np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf) if is_causal else scores) @ v

    shapes = (2, groups, queries, depth), (2, 1, keys, depth), (2, 1, keys, width)
    arrays = [rng.normal(size=shape).astype("f4") for shape in shapes]
    found, launches = run(attention, *arrays)
    assert len(launches) == 1
    np.testing.assert_allclose(found, attention(*arrays), atol=1e-5)


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_convolutions_whose_operands_are_packed(rnd):
    rng, mode = np.random.default_rng(0), rnd.choice(list(op_checks.NUMPY_MODES))
    groups, channels, filters = rnd.choice([(1, 3, 20), (1, 16, 9), (1, 21, 8), (2, 12, 5), (16, 1, 1), (5, 1, 2)])
    dtype, last, kernel = rnd.choice(["f2", "f2", "f4"]), rnd.random() < 0.5, (rnd.randint(1, 3), rnd.randint(1, 3))
    x = whole_numbers(rng, (2, groups * channels, rnd.randint(5, 9), 8), dtype)
    w = whole_numbers(rng, (groups * filters, channels, *kernel), dtype)
    options = {key: [rnd.randint(1, 2), rnd.randint(1, 2)] for key in ("stride", "dilation")}
    options |= {"padding": [(rnd.randint(0, 2), rnd.randint(0, 2)) for _ in range(2)], "groups": groups}
    expected = reference.conv(x, w, None, mode=op_checks.NUMPY_MODES[mode], **options).astype(dtype)
    if last:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    with pytest.MonkeyPatch.context() as patch, recorded(runs=True):
        # Only a product that is too large for the interpreter would gain.
        patch.setattr(packing, "_MANY_STEPS", 1)
        patch.setattr(packing, "_MANY_READS", 1)
        layer = vs.Conv(w, padding_mode=mode, channels_last=last, executor=vs.GpuExecutor(), **options)
        for _ in range(2):
            assert_same(layer(x), expected, (mode, options))


@pytest.mark.parametrize(
    ("after", "count"),
    [
        (lambda y: np.maximum(y, 0).astype("f2").T + np.arange(20, dtype="f2"), 1),
        (lambda y: (y > 0) * np.arange(20)[:, None], 1),
        (lambda y: np.diagonal(y) * 2, 2),
        (lambda y: (y + y.T).astype("i4"), 2),
        (lambda y: y[::-1, 1:].astype("i4"), 2),
    ],
)
def test_what_reads_each_cell_of_a_product_once_is_its_epilogue(rng, after, count):
    a, b = whole_numbers(rng, (20, 24)), whole_numbers(rng, (24, 20))
    found, launches = run(lambda a, b: after(a @ b), a, b)
    assert_same(found, after(a @ b))
    assert len(launches) == count


def test_a_long_product_keeps_the_sign_of_zero():
    assert np.signbit(run(lambda x: x.prod(1), np.float32([[-0.0] + [1] * 20, [0] * 21]))[0]).tolist() == [True, False]


def test_layers_of_one_shape_keep_their_own_weights(rng):
    x, layers = whole_numbers(rng, (1, 5, 5, 8)), [whole_numbers(rng, (8, 8, 3, 3)) for _ in range(2)]
    on_the_gpu = [vs.Conv(w, channels_last=True, executor=vs.GpuExecutor()) for w in layers]
    for w, layer in 2 * list(zip(layers, on_the_gpu, strict=True)):
        assert_same(layer(x), vs.conv(x, w, channels_last=True))


def test_a_tensor_that_is_not_aligned():
    cells = torch.arange(4097.0, device=DEVICE)
    for x in (cells[:-1], cells[1:]):
        found = vs.gather(on_device(x.view(64, 64)), vs.View.contiguous(64, 64).T, executor=vs.GpuExecutor())
        assert torch.equal(found, x.view(64, 64).T)


def test_an_index_outside_its_table():
    program, table = vs.export(lambda x, i: x[i], vs.Input((5, 3)), vs.Input(4, "int64")), np.ones((5, 3), "f4")
    with pytest.raises(IndexError, match="outside"):
        program(table, np.array([0, 1, 2**40, 2]), executor=vs.GpuExecutor())


def test_indices_are_32_bit_only_where_they_fit():
    for step, is_wide in ((2**28, False), (2**30, True)):
        with recorded(runs=True) as launches:
            found = vs.offsets(vs.View.strided((2, 3), (step, step + 1)), executor=vs.GpuExecutor())
        assert_same(found, np.add.outer([0, step], np.arange(3) * (step + 1)))
        assert launches[0].kernel.is_wide == is_wide


@pytest.mark.parametrize("step", [2**26 - 1, 2**26 + 3, 2**27 + 5])
def test_cells_past_two_billion(step):
    """Without a GPU, only the pages that it touches exist."""
    rows = torch.empty(33 * step, dtype=torch.uint8, device=DEVICE).view(33, step)[:, -40:]
    rows.copy_(torch.randint(0, 256, rows.shape, generator=torch.Generator().manual_seed(0)))
    gpu, expected, whole = vs.GpuExecutor(), rows.cpu().numpy().copy(), vs.View.contiguous(33, 40)
    assert_same(vs.gather(on_device(rows), whole.T, executor=gpu).cpu().numpy(), expected.T)
    assert vs.lazy(on_device(rows), executor=gpu).max(0).tolist() == expected.max(0).tolist()
    vs.gather(expected, whole.flip(0), out=on_device(rows), executor=gpu)
    assert_same(rows.cpu().numpy(), expected[::-1])


@needs_a_gpu
def test_a_result_of_billions_of_cells():
    x = torch.randint(0, 256, (3, 30_001, 30_003), dtype=torch.uint8, device=DEVICE)
    assert torch.equal(vs.gather(x, vs.View.contiguous(x.shape).permute(2, 0, 1)), x.permute(2, 0, 1))
    assert vs.lazy(x).sum().item() == sum(plane.sum().item() for plane in x)


@needs_a_gpu
def test_float32_is_not_rounded_to_tf32():
    a, b = torch.full((64, 64), 1 + 2.0**-20, device=DEVICE), torch.eye(64, device=DEVICE)
    assert torch.equal(vs.einsum("ik,kj->ij", a, b), a)
    assert vs.einsum("ik,kj->ij", a, b, executor=vs.GpuExecutor(tf32=True)).max().item() == 1


@needs_a_gpu
def test_a_first_call_can_be_captured_in_a_cuda_graph():
    x, w = (torch.ones(shape, device=DEVICE) for shape in [(2, 6, 6, 16), (16, 16, 3, 3)])
    vs.Conv(w, channels_last=True)(x)
    layer, graph = vs.Conv(w, channels_last=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    assert layer(x).min().item() == 144
    x *= 2
    graph.replay()
    assert y.min().item() == 288
