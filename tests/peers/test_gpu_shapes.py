"""The shapes of the GPU's kernels, at real sizes: what is launched, and what Triton compiles it to. Nothing runs."""

import re
from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import numpy_functions
from tests.support.row_functions import attention, layer_norm, softmax
from viewstack.expr.walk import evaluate
from viewstack.loops.tree import For, If, Let, Read, Write, walk

pytest.importorskip("triton")
from tests.peers.launches import DEVICE, blank, compiled, on_device, recorded

HALF = torch.float16
PROCESSORS = 132
DIVISION = re.compile(r"\b(?:div|rem)\.[su]\d+")
ASYNC_COPY = re.compile(r"cp\.async\.c[ag]\.shared\.global.*\], (0x\w+)")
TENSOR_CORES = re.compile(r"mma\S*\.f32\.(\w+)")


@pytest.fixture(params=[80, 90], ids=lambda number: f"sm_{number}")
def ptx_of(request):
    """No kernel may spill its tiles, divide integers, or need more shared memory than the least of these GPUs has."""

    def compile_and_check(launches):
        found = compiled(launches, request.param)
        # Some versions of ptxas trade up to four registers for one more block on a multiprocessor.
        assert max(kernel.spilled_bytes for kernel in found) <= 16
        assert not any(DIVISION.search(kernel.ptx) for kernel in found)
        assert max(kernel.shared_bytes for kernel in found) <= 99 * 1024
        return [kernel.ptx for kernel in found]

    return compile_and_check


def launched(function, *arrays, **options):
    with recorded() as launches:
        function(*arrays, executor=vs.GpuExecutor(**options))
    return launches


def jitted(function, *shapes, dtype=torch.float32):
    program = vs.export(function, *(vs.Input(shape, str(dtype).removeprefix("torch.")) for shape in shapes))
    return launched(program, *(blank(*shape, dtype=dtype) for shape in shapes))


def permuted(shape, order, dtype=torch.float32):
    return launched(vs.gather, blank(*shape, dtype=dtype), vs.View.contiguous(shape).permute(order))


def convolved(image, weights, dtype=HALF, channels_last=True, tf32=False, **options):
    """The launches of a layer's second call."""
    with recorded() as launches:
        arrays = blank(*weights, dtype=dtype), blank(weights[0], dtype=dtype)
        layer = vs.Conv(*arrays, channels_last=channels_last, executor=vs.GpuExecutor(tf32), **options)
        layer(x := blank(*image, dtype=dtype))
        launches.clear()
        layer(x)
    return launches


def widths(ptx, kind):
    """The bytes of each access to global memory."""
    found = re.findall(rf"\b{kind}\.global(?:\.v(\d))?\.[bfu](\d+)", ptx)
    return [int(count or 1) * int(bits) // 8 for count, bits in found]


def blur(x):
    padded = np.pad(x, 2, mode="reflect")
    rows = sum(weight * padded[:, k : k + x.shape[1]] for k, weight in enumerate([1, 4, 6, 4, 1]))
    return sum(weight * rows[k : k + x.shape[0]] for k, weight in enumerate([1, 4, 6, 4, 1])) / 256


def warp_of(launch, ttgir, kind):
    """As a view of its buffer: the cells that one warp's first load or store moves, by Triton's own layout."""
    function, instruction = launch.kernel.function, {Read: "load", Write: "store"}[kind]
    layout = re.search(rf"tt\.{instruction} .*ptr<\w+>, (#\w+)>", ttgir)[1]
    lists = re.findall(r"\[([\d, ]+)\]", re.search(rf"{layout} = .*", ttgir)[0])
    cells, lanes, _, order = ([int(number) for number in text.split(",")] for text in lists[:4])
    statements = list(walk(function.body))
    statements = statements[: next(k for k, statement in enumerate(statements) if isinstance(statement, kind)) + 1]
    around = (loop for loop in statements if isinstance(loop, For) and statements[-1] in walk(loop.body))
    threads = [loop.variable for loop in around if loop.kind == "threads"]

    def offset(moved, steps):
        known = dict(zip(function.parameters[len(launch.kernel.dtypes) :], launch.kernel.numbers, strict=False))
        for statement in statements:
            if isinstance(statement, For):
                known[statement.variable] = evaluate([statement.start], known)[0] + steps * (
                    statement.variable == moved
                )
            elif isinstance(statement, Let):
                known[statement.variable] = evaluate([statement.value], known)[0]
        return evaluate([(statements[-1].source if kind is Read else statements[-1].target).offset], known)[0]

    strides = [offset(counter, 1) - offset(counter, 0) for counter in threads]
    shape = [*(lanes[axis] for axis in reversed(order)), cells[order[0]]]
    steps = [*(strides[axis] * cells[axis] for axis in reversed(order)), strides[order[0]]]
    return vs.View.strided(shape, list(map(abs, steps))).reshape(32, -1)


@pytest.mark.parametrize("capability", [80, 90])
def test_loads_and_stores_both_coalesce(capability):
    cases = [
        (permuted((4096, 2048), (1, 0)), 4),
        (permuted((32, 64, 56, 56), (0, 2, 3, 1), HALF), 2),
        (permuted((64, 128, 32, 64), (2, 0, 3, 1)), 4),
        (permuted((64, 128, 256), (1, 0, 2)), 4),
        (jitted(blur, (2048, 2048)), 4),
        (jitted(softmax, (4096, 1024)), 4),
        (jitted(lambda x: x - x.mean(0), (256, 2**16)), 4),
    ]
    launches = [launch for (launch,), _ in cases]
    for launch, kernel, (_, itemsize) in zip(launches, compiled(launches, capability), cases, strict=True):
        for kind in (Read, Write):
            warp = warp_of(launch, kernel.ttgir, kind)
            assert warp.sectors(itemsize) == warp.shape[1] * itemsize, launch.code.text


def test_rows_of_odd_length_coalesce_too():
    *_, product = convolved((64, 32, 125, 125), (32, 32, 3, 3), channels_last=False, padding=1)
    (flip,) = launched(vs.gather, blank(2001, 3001), vs.View.contiguous(2001, 3001).flip(1).T)
    kernels = compiled([product, flip])
    assert warp_of(product, kernels[0].ttgir, Write).sectors(2) == 2
    assert warp_of(flip, kernels[1].ttgir, Read).sectors(4) == 4


def test_a_copy_is_one_launch_that_moves_vectors(ptx_of):
    launches = [*permuted((4096, 2048), (1, 0)), *permuted((32, 64, 56, 56), (0, 2, 3, 1), HALF)]
    launches += permuted((64, 100, 256), (1, 0, 2), torch.uint8)
    assert len(launches) == 3
    assert [{*widths(ptx, "ld"), *widths(ptx, "st")} for ptx in ptx_of(launches)] == [{16}] * 3


def test_a_stencil_is_one_launch_with_a_plain_interior(ptx_of):
    (launch,) = jitted(blur, (2000, 3000))
    assert launch.stored == 2000 * 3000 * 4
    interior, border = (branch.body for branch in walk(launch.kernel.function.body) if isinstance(branch, If))
    assert any(isinstance(statement, Let) for statement in walk(border))
    assert not any(isinstance(statement, Let) for statement in walk(interior))
    reads, writes = ([each for each in walk(interior) if isinstance(each, kind)] for kind in (Read, Write))
    assert not any(read.source.conditions for read in reads)
    # Of its 25 taps, a result shares most with the rows above.
    assert len(writes) >= 4
    assert len(reads) == 5 * (len(writes) + 4)
    ptx_of([launch])


def test_the_pieces_of_a_value_share_a_launch():
    def heat(u):
        u = u.copy()
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return u

    assert len(jitted(heat, (1000, 1000))) == 1


@pytest.mark.parametrize("function", [softmax, layer_norm])
def test_a_row_is_read_once_in_one_launch(ptx_of, function):
    (launch,), (longer,) = jitted(function, (4096, 1024)), jitted(function, (512, 50_000))
    ptx, _ = ptx_of([launch, longer])
    assert widths(ptx, "ld") == widths(ptx, "st")
    assert set(widths(ptx, "ld")) == {16}


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.sum, [(4000, 4000)]),
        (np.matmul, [(10**7,)] * 2),
        (lambda x: x.max(0), [(10**6, 16)]),
        (lambda a, b: a.T @ b, [(10**6, 16), (10**6, 32)]),
    ],
)
def test_a_long_reduction_fills_the_device(ptx_of, function, shapes):
    parts, _ = launches = jitted(function, *shapes)
    assert parts.kernel.blocks >= PROCESSORS - 4
    assert parts.stored < np.prod(shapes[0]) * 4 / 16
    ptx_of(launches)


def test_a_convolution_is_one_product_with_its_bias(ptx_of):
    image, weights = (32, 56, 56, 64), (128, 64, 3, 3)
    options = [{}, {"dtype": torch.bfloat16}, {"dtype": torch.float32}, {"dtype": torch.float32, "tf32": True}]
    launches = [launch for own in options for launch in convolved(image, weights, padding=1, **own)]
    assert [launch.stored // (32 * 56 * 56 * 128) for launch in launches] == [2, 2, 4, 4]
    found = ptx_of(launches)
    assert [set(TENSOR_CORES.findall(ptx)) for ptx in found] == [{"f16"}, {"bf16"}, set(), {"tf32"}]
    assert set(ASYNC_COPY.findall(found[0])) == {"0x10"}


def test_channels_that_cannot_be_loaded_as_vectors_are_packed_first(ptx_of):
    for image, last in (((32, 64, 56, 56), False), ((32, 56, 56, 61), True)):
        _, product = convolved(image, (128, image[-1 if last else 1], 3, 3), channels_last=last, padding=1)
        assert "cp.async.cg" in ptx_of([product])[0]


def test_a_depthwise_convolution_loads_vectors(ptx_of):
    (launch,) = convolved((32, 56, 56, 128), (128, 1, 3, 3), torch.float32, padding=1, groups=128)
    (ptx,) = ptx_of([launch])
    assert {*widths(ptx, "ld"), *widths(ptx, "st")} == {16}


@pytest.mark.parametrize("dtype", [torch.float32, HALF])
def test_attention_stores_no_scores(ptx_of, dtype):
    (launch,) = jitted(attention, *[(4, 8, 1000, 64)] * 3, dtype=dtype)
    assert launch.stored == 4 * 8 * 1000 * 64 * dtype.itemsize
    assert set(TENSOR_CORES.findall(ptx_of([launch])[0])) == ({"f16"} if dtype == HALF else set())


@pytest.mark.parametrize("dtype", [torch.float32, HALF])
def test_larger_attention_fits_on_the_chip(ptx_of, dtype):
    def projected(x, w, k, v):
        return softmax((x @ w) @ k.T) @ v

    launches = jitted(attention, *[(8, 1024, 256)] * 3, dtype=dtype)
    launches += jitted(projected, (4096, 256), (256, 256), (1024, 256), (1024, 64), dtype=dtype)
    assert len(launches) == 3
    ptx_of(launches)


def test_a_few_long_rows_are_not_left_to_one_block():
    launches = jitted(lambda scores, v: softmax(scores) @ v, (4, 2**22), (2**22, 8))
    assert max(launch.kernel.blocks for launch in launches if "tl.dot" in launch.code.text) >= PROCESSORS - 4


def test_many_small_products_share_blocks():
    (launch,) = jitted(np.matmul, (2**20, 4, 9), (2**20, 9, 4))
    assert launch.kernel.blocks <= 2**18


@pytest.mark.parametrize("side", [3, 5, 11])
def test_a_window_of_costly_taps_is_not_written_out_again_and_again(side):
    def function(x):
        windows = sliding_window_view(np.pad(x, side // 2, "reflect"), (side, side))
        return np.tanh(windows - x[..., None, None]).sum((-1, -2))

    assert all(launch.code.text.count("\n") < 4000 for launch in jitted(function, (1000, 1000)))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: sliding_window_view(x[:, :-1], 256, axis=1) @ w, (64, 1001 + 256)),
        (lambda x, w: sliding_window_view(x[:, :-1], 256, axis=1) @ (w[:, None] * w), (64, 1001 + 256)),
    ],
)
def test_windows_that_start_at_every_cell_are_not_loaded_as_vectors(ptx_of, function, shape):
    """Older Tritons take a sum of a range and a multiple of 4 for a multiple of 4. A GPU would fault on such a load."""
    ptx = ptx_of(jitted(function, shape, (256,)))[-1]
    assert 4 in [*widths(ptx, "ld"), *(int(size, 16) for size in ASYNC_COPY.findall(ptx))]


def box_mean(x):
    return sliding_window_view(np.pad(x, 1), (3, 3)).mean((2, 3))


@pytest.mark.parametrize(
    "launches_at",
    [
        lambda a, b: permuted((a, b), (1, 0)),
        lambda a, b: permuted((a // 100, b, 64), (1, 0, 2)),
        lambda a, b: jitted(blur, (a, b)),
        lambda a, b: jitted(box_mean, (a + a // 8, b - b // 8)),
        lambda a, b: jitted(softmax, (a, b)),
        lambda a, b: jitted(layer_norm, (a, b)),
        lambda a, b: jitted(np.mean, (a, b)),
        lambda a, b: jitted(attention, (a // 100, a, 64), *[(a // 100, b, 64)] * 2),
        lambda a, b: convolved((a // 50, b // 20, a // 20, 64), (64, 64, 3, 3), padding=1),
    ],
)
def test_a_new_size_in_a_class_compiles_nothing(launches_at):
    sizes = [(1200, 1600), (1504, 1504), (2000, 1128), (1040, 2040), (1896, 1336)]
    assert len({tuple(launch.code for launch in launches_at(*size)) for size in sizes}) == 1


@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("last", [False, True])
def test_small_batches_share_a_kernel(groups, last):
    options = {"channels_last": last, "padding": 1, "groups": groups}
    found = (convolved((batch, 32, 32, 32), (32, 32 // groups, 3, 3), **options) for batch in (2, 3, 5))
    assert len({tuple(launch.code for launch in launches) for launches in found}) == 1


def test_a_sum_of_billions_of_cells_keeps_its_loop():
    ones = [on_device(torch.ones(1, device=DEVICE).expand(count)) for count in (2**30, 2**31 - 1, 3 * 10**9)]
    launches = [launched(vs.einsum, "k,k->", x, x)[0] for x in ones]
    assert [launch.kernel.is_wide for launch in launches] == [False, True, True]
    assert all("ld.global" in kernel.ptx and "scf.for" in kernel.ttgir for kernel in compiled(launches))


def test_no_launch_overflows_the_grid(monkeypatch):
    monkeypatch.setattr(torch, "empty", lambda shape, **options: torch.zeros((), **options).expand(shape))

    def row_sums(rows, executor):
        vs.lazy(on_device(torch.ones(2000, device=DEVICE).expand(rows, 2000)), executor=executor).sum(1)

    assert launched(row_sums, 2**31 - 1)[0].kernel.blocks < 2**31
    with pytest.raises(vs.LimitError, match="thread blocks"):
        launched(row_sums, 2**45)


def test_every_operation_compiles():
    names = [*numpy_functions.UNARY, *numpy_functions.BINARY, *numpy_functions.ROUNDED, "power", "arctan2", "hypot"]

    def function(x, y):
        total = x.prod() + y.argmin() + (x > y).any() + x.astype("u8") + x.astype("f2")
        for ufunc in (getattr(np, name) for name in names):
            if (x.dtype.kind == "f") == (ufunc.__name__ in numpy_functions.ROUNDED) or x.dtype.itemsize == 4:
                with suppress(TypeError):
                    ufunc(*[np.ones(0, x.dtype)] * ufunc.nin)
                    total = total + ufunc(*(x, abs(y).astype("u1") if ufunc is np.power else y)[: ufunc.nin])
        return total

    launches = [
        each for dtype in ("f4", "f8", "i1", "u8") for each in launched(vs.jit(function), *[np.ones(16, dtype)] * 2)
    ]
    assert all("st.global" in kernel.ptx for kernel in compiled(launches))


def test_each_kind_of_kernel_compiles():
    x, w = np.ones((2, 9, 9, 16), "f4"), np.ones((16, 1, 3, 3), "f4")
    view = vs.View.contiguous(x.shape).roll(2, axis=1).dilate(2, axis=2).pad([(0, 1)] * 4)
    with recorded() as launches:
        gpu = vs.GpuExecutor()
        vs.conv(x, w, groups=16, padding=1, padding_mode="reflect", channels_last=True, executor=gpu)
        vs.einsum("abci,abcj->aij", vs.lazy(x, view, 2), vs.lazy(x.astype("u1"), view), executor=gpu)
        vs.offsets(vs.View.strided((3, 3), (2**40, 1)).roll(1, axis=0), executor=gpu)
        for dtype in ("?", "u2", "f2", "f8"):
            lazy = vs.lazy(x.astype(dtype), view, 1, executor=gpu)
            lazy.max((1, 2)), lazy.mean(3), vs.scatter_add(np.asarray(lazy), view, executor=gpu)
        vs.max_pool(vs.lazy(x, view, 1), 3, padding=1, executor=gpu)
        vs.einsum("mk,nk->mn", *[np.ones((16, 2**18), "f4")] * 2, executor=gpu)
        vs.gather(x, view, dtype="?", executor=gpu), vs.gather(x.astype("c16"), view, 1j, executor=gpu)
        vs.jit(lambda table, rows: table[rows])(x, np.zeros(50, "i8"), executor=gpu)
    assert all(re.search(r"st\.global|(atom|red)\.global", kernel.ptx) for kernel in compiled(launches))
