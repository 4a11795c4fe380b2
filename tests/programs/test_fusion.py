"""What is fused, as the graph, the memory and the tasks show it."""

import dask.array as da
import einops
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support.memory import traced, traced_once_compiled
from tests.support.numpy_functions import assert_lawful
from tests.support.schedulers import Recording
from tests.support.spies import sent_graphs
from tests.support.stored_programs import CASES, WEIGHTS, H, W, heat, local_std
from viewstack.backends.cpu.executable import InProcess
from viewstack.graph.elementwise.expressions import PRODUCT


def kernels(function, *inputs):
    return vs.export(function, *inputs)._data.graph.nodes


def blur(image, mode="reflect"):
    return sliding_window_view(np.pad(image, 2, mode), (5, 5)).mean(axis=(2, 3))


def twice_filtered(image):
    return sliding_window_view(np.pad(np.exp(blur(image)), 3, "edge"), (7, 7)).max(axis=(2, 3)) - image


def diffused(u):
    for _ in range(4):
        u, old = u.copy(), u
        u[1:-1, 1:-1] = (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]) / 4
    return u


def periodic(u):
    for _ in range(2):
        u = blur(np.roll(np.roll(u, 1, 0), -1, 1) + u, "wrap")
    return u


def convolved(image):
    return np.tanh(vs.conv(np.sqrt(image).reshape(3, -1, image.shape[1]), WEIGHTS, padding=1))


def test_movement_costs_no_kernel():
    def moved(x):
        x = np.pad(np.roll(x, (1, 40), (0, 1)).T, 2, "symmetric")
        x = np.tile(np.pad(np.repeat(x, 2, 0), 1, constant_values=7), (1, 2)).astype(float)
        return np.stack([x[1:], x[:-1]], axis=-1).reshape(-1) * 2

    assert len(kernels(moved, vs.Input((H, W)))) == 1


def test_a_window_is_not_computed_again_for_each_tap():
    x, scheduler = np.ones((1500, 1500), "f4"), Recording()
    vs.jit(lambda x: blur(np.exp(x)))(x, executor=InProcess(scheduler))
    assert x.size <= scheduler.steps(lambda stage: any(term.op == "exp" for term in stage.formula.body)) < 1.3 * x.size


@pytest.mark.parametrize(
    "function",
    [
        local_std,
        twice_filtered,
        diffused,
        convolved,
        periodic,
        lambda x: blur(np.log(x), "wrap"),
        lambda x: np.abs(blur(x) - x).sum(),
    ],
)
def test_no_value_on_the_way_is_stored_whole(function, rng):
    x = rng.random((3000, 2500), "f4") + 1
    assert_lawful(vs.jit(function)(x[:90, :70]), function(x[:90, :70]), 1e-3)
    result, peak = traced_once_compiled(lambda: vs.jit(function)(x, threads=2))
    assert peak - result.nbytes < x.nbytes / 2
    if result.ndim == 2:
        assert_lawful(result[1000:1020, 10:-10], function(x[990:1030])[10:-10, 10:-10], 1e-3)
    elif result.ndim:
        assert_lawful(result, function(x), 1e-4)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_a_short_stencil_copies_only_the_borders_of_its_input(mode, rng):
    def stencil(x):
        padded = np.pad(x, [(0, 0), (2, 1), (1, 1)], mode)
        return padded[:, 3:, 1:-1] * padded[:, :-3, 2:] - padded[:, 1:-2, :-2]

    x, scheduler = rng.random((2, 500, 300)), Recording()
    assert_lawful(vs.jit(stencil)(x, executor=InProcess(scheduler)), stencil(x))
    (borders,) = scheduler.widths
    assert 0 < 1 - np.prod(1 - 2 * np.divide(borders, x.shape)) < 0.1


def test_tiles_do_not_repeat_a_total():
    x, weights, scheduler = np.arange(2**17 * 40, dtype="f4").reshape(-1, 40) % 2, np.eye(40, dtype="f4"), Recording()
    assert not vs.jit(lambda x: np.tanh((x - x.mean(0)) @ weights))(x, executor=InProcess(scheduler)).any()
    assert scheduler.steps(lambda stage: stage.formula.reduction and not stage.formula.multiplies) < 1.1 * x.size


def test_a_long_chain_makes_no_huge_kernel():
    def chain(x):
        for _ in range(200):
            x = np.sin(x) + 1
        return x

    assert max(len(node.body + node.epilogue) for node in kernels(lambda x: chain(x.sum(1)), vs.Input((9, 9)))) < 100


def test_on_dask_a_long_loop_may_keep_its_steps():
    def steps(u):
        return np.stack([u := np.cos(u) for _ in range(520)])

    assert vs.jit(steps)(da.ones(8, chunks=4)).shape == (520, 8)


def test_a_memory_map_streams_to_another(tmp_path):
    x, out = (np.lib.format.open_memmap(tmp_path / name, "w+", "f4", (3000, 2000)) for name in "xy")
    x[1500, 1000], program = 25, vs.export(blur, vs.Input((H, W)))
    program(x[:9])
    result, peak = traced(lambda: program(x, out=out, threads=2))
    assert result is out
    assert peak < x.nbytes / 4
    assert (out[1498:1503, 998:1003] == 1).all()
    assert out.sum() == 25


def _by_windows(p, shape):
    return sliding_window_view(p, (3, 3), axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)


def _by_slices(p, shape):
    taps = [p[:, :, i : i + shape[2], j : j + shape[3]] for i in range(3) for j in range(3)]
    return np.stack(taps, axis=-1).transpose(0, 2, 3, 1, 4)


@pytest.mark.parametrize("patches", [_by_windows, _by_slices])
@pytest.mark.parametrize("shape", [(2, 3, 9, 11), (vs.dim("N"), 3, H, W)])
def test_an_im2col_chain_is_one_matrix_product(patches, shape, rng):
    def convolve(x):
        columns = patches(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), x.shape).reshape(-1, 27)
        y = np.maximum(columns @ WEIGHTS.reshape(4, -1).T + np.float32([1, 2, 3, 4]), 0)
        return y.reshape(x.shape[0], *x.shape[2:], 4).transpose(0, 3, 1, 2)

    (node,) = kernels(convolve, vs.Input(shape))
    assert (node.body, node.reduction, node.is_plain) == (PRODUCT, "sum", True)
    x = rng.integers(-9, 9, (2, 3, 9, 11)).astype("f4")
    assert_lawful(vs.export(convolve, vs.Input(shape))(x), convolve(x))


def test_a_program_is_one_request_and_crosses_once_for_all_sizes(new_worker, monkeypatch, rng):
    sent, program = sent_graphs(monkeypatch), vs.export(twice_filtered, vs.Input((H, W)))
    for shape in [(20, 30), (7, 50)]:
        assert_lawful(program(x := rng.random(shape, "f4"), executor=new_worker), twice_filtered(x), 1e-5)
    assert [graph["sent"] for graph in sent] == [True, False]


@pytest.mark.parametrize("function", [twice_filtered, diffused, heat])
def test_on_dask_a_task_runs_the_whole_program_on_a_chunk_and_its_halo(function, rng):
    x, fetched = rng.random((300, 400)), []
    chunked = da.from_array(x, 50).map_blocks(lambda chunk, block_id: fetched.append(block_id) or chunk, meta=x[:0, :0])
    result = vs.jit(function)(chunked)
    assert not fetched
    assert len(result.dask.layers) == len(chunked.dask.layers) + 1 or function is heat
    assert_lawful(result[110:140, 160:190].compute(scheduler="sync"), function(x)[110:140, 160:190], 1e-12)
    assert set(fetched) <= {(row, column) for row in (1, 2, 3) for column in (2, 3, 4)}
    assert_lawful(result.compute(scheduler="sync"), function(x), 1e-12)


def test_on_dask_a_total_of_everything_is_computed_once(rng):
    x = rng.random((300, 400))
    result = vs.jit(lambda x: x - x.mean())(da.from_array(x, 50))
    assert len(dict(result.dask)) < 10 * result.npartitions
    assert_lawful(result.compute(scheduler="sync"), x - x.mean(), 1e-12)


ROWS = vs.View.contiguous((2, 3, vs.dim("W"), vs.dim("H"))).window(2, axis=2).pad([(0, 1)] * 5)
LAYER = vs.Conv(WEIGHTS, np.ones(4, "f4"), stride=2, padding=2, padding_mode="reflect")
OWN = {
    "conv": lambda x: vs.conv(x[:, :, 1:] * 2, WEIGHTS, padding="same", stride=2) + 1,
    "traced weights": lambda x: vs.Conv(x[:, :, :2, :3])(x),
    "Conv": lambda x: np.abs(LAYER(x[0])),
    "max_pool": lambda x: vs.max_pool(-x, 3, stride=2, padding=1, ceil_mode=True),
    "avg_pool": lambda x: (
        vs.avg_pool(x, 2)
        + vs.avg_pool(x, 3, stride=2, padding=1, count_include_pad=False)[..., : x.shape[2] // 2, : x.shape[3] // 2]
    ),
    "ceil_mode": lambda x: vs.avg_pool(x, 3, stride=2, padding=1, ceil_mode=True),
    "gather": lambda x: vs.gather(x[..., 1:] + 1, ROWS, fill=5),
    "lazy": lambda x: vs.lazy(x[:, :, 2:], fill=1).pad([(0, 1)] * 4).window(2, axis=3).mean((2, 4)),
    "lazy with a view": lambda x: np.add(x[0, 0, 0, 0], vs.lazy(x[..., 1:], ROWS, 2)[1:].flip(2)),
    "lazy product": lambda x: vs.lazy(x).swapaxes(2, 3) @ x,
    "einsum": lambda x: vs.einsum("nchw,ncvw,n->hv", x, vs.lazy(x)[:, :, ::2], x[:, 0, 0, 0]),
    "scatter_add": lambda x: vs.scatter_add(
        x[0, :, :, 0].T ** 2, vs.View.contiguous(vs.dim("n") + 2).window(3, axis=0)
    ),
    "einops": lambda x: einops.reduce(einops.repeat(x, "n c h w -> (n k) h (c w)", k=2), "n h w -> w n", "max"),
    "program": lambda x: vs.export(blur, vs.Input((W, H)))(x[0, 0, 1:]) * 2,
    "jit": lambda x: vs.jit(blur)(x[0, 0], "edge") * 2,
}


@pytest.mark.parametrize("name", OWN)
def test_viewstacks_own_functions_are_traced(name, rng):
    program = vs.export(OWN[name], vs.Input((2, 3, H, W)))
    for shape in [(2, 3, 7, 10), (2, 3, 8, 5)]:
        x = rng.integers(-9, 9, shape).astype("f4")
        for compiled in (program, vs.jit(OWN[name])):
            assert_lawful(compiled(x), OWN[name](x), 1e-5)


def test_a_transposed_convolution_is_traced_at_fixed_sizes(rng):
    def upsample(x):
        return np.maximum(vs.conv_transpose(x + 1, WEIGHTS, stride=2, padding=1), 0)

    assert_lawful(vs.jit(upsample)(x := rng.integers(-9, 9, (2, 4, 5, 6)).astype("f4")), upsample(x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_products_reader_may_cast_a_comparison_back(dtype, rng):
    def step(a, b):
        return (a @ b > 1).astype(dtype) * 2

    a, b = rng.integers(-3, 3, (2, 9, 9)).astype(dtype)
    assert_lawful(vs.jit(step)(a, b), step(a, b))


def test_the_listing_names_each_kernel():
    assert str(vs.export(local_std, *CASES["local-std"].inputs)).splitlines() == [
        "input image: uint16 (H, W)",
        "kernel 0 writes t0: float64 (H, W)",
        "  reads image with reflect padding",
        "  sum over (7, 7), then divide",
        "kernel 1 writes y0: float64 (H, W)",
        "  reads image with reflect padding, t0",
        "  subtract, multiply, then sum over (7, 7), then divide, sqrt",
    ]
