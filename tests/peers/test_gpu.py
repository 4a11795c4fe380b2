"""The generated kernels, through `GpuExecutor`: on a GPU if there is one, and else in Triton's interpreter."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch.nn import functional

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn, graphs, numpy_functions, op_checks, pages, programs, reference
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers
from viewstack.backends.foreign import Tensor

pytest.importorskip("triton")
from tests.peers.launches import DEVICE, on_device, recorded


@pytest.fixture
def gpu():
    return vs.GpuExecutor()


@pytest.mark.parametrize("path", chains.CORPUS, ids=lambda path: path.stem)
def test_a_sample_of_the_corpus(gpu, path):
    checked = 0
    for chain in random.Random(0).sample(chains.read(path), len(chains.read(path))):
        expected = drawn.expected(chain) if checked < 25 and np.prod(chain["shape"]) < 10**5 else None
        if expected is not None and expected.size < 10**5:
            assert_same(vs.offsets(chains.build(chain), executor=gpu), expected, chain)
            checked += 1
    assert checked >= 5


@settings(max_examples=80)
@given(rnd=drawn.randoms)
def test_every_job_on_any_view(gpu, rnd):
    chain, rng = drawn.legal_chain(rnd), np.random.default_rng(0)
    view, offsets = chains.build(chain), oracle.offsets(chain)
    x, fill = whole_numbers(rng, chain["shape"], rnd.choice(["f4", "f4", "f8", "i2"])), rnd.choice([0, -3])
    dense, lazy = (
        np.asarray(reference.gather(x, offsets, fill)),
        vs.lazy(reference.relaid(rnd, x), view, fill, executor=gpu),
    )
    exact, axes = np.result_type(x, "f4"), tuple(rnd.sample(range(dense.ndim), rnd.randint(0, dense.ndim)))
    assert_same(np.asarray(lazy).astype(x.dtype), dense, chain)
    assert_same(lazy.sum(axes), np.asarray(dense.sum(axes)), chain)
    if dense.size:
        assert_same(lazy.max(axes).astype(x.dtype), np.asarray(dense.max(axes)), chain)
        assert_same(lazy.mean(axes), np.asarray(dense.mean(axes, exact)), chain)
    if dense.ndim:
        other = whole_numbers(rng, (dense.shape[-1], rnd.choice([1, 5, 70])), exact)
        assert_same(lazy @ other, dense @ other, chain)
        assert_same(vs.einsum("kf,...k->f...", other, lazy), np.moveaxis(dense @ other, -1, 0), chain)
    sums = np.bincount(offsets[offsets >= 0], dense[offsets >= 0], x.size).reshape(x.shape)
    assert_same(vs.scatter_add(dense, view, executor=gpu), sums.astype(x.sum().dtype), chain)


@settings(max_examples=60)
@given(rnd=drawn.randoms)
def test_small_convolutions_of_every_kind(gpu, rnd):
    rng, mode, count = np.random.default_rng(0), rnd.choice(list(op_checks.NUMPY_MODES)), rnd.randint(1, 3)
    groups, channels, filters = rnd.choice([(1, 3, 20), (1, 9, 1), (2, 2, 5), (5, 1, 1), (1, 1, 4)])
    dtype = rnd.choice(["f2", "f4", "f4", "f8"])
    x = whole_numbers(
        rng, (rnd.randint(1, 2), groups * channels, *(rnd.randint(5, 12 - 2 * count) for _ in range(count))), dtype
    )
    w = whole_numbers(rng, (groups * filters, channels, *(rnd.randint(1, 3) for _ in range(count))), dtype)
    bias = rnd.choice([None, whole_numbers(rng, groups * filters, dtype)])
    options = {key: [rnd.randint(1, 2) for _ in range(count)] for key in ("stride", "dilation")}
    options |= {"padding": [(rnd.randint(0, 3), rnd.randint(0, 3)) for _ in range(count)], "groups": groups}
    expected = reference.conv(x, w, bias, mode=op_checks.NUMPY_MODES[mode], **options).astype(dtype)
    if last := rnd.random() < 0.4:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    layer = vs.Conv(w, bias, padding_mode=mode, channels_last=last, executor=gpu, **options)
    assert_same(layer(reference.relaid(rnd, x)), expected, (mode, options))


@settings(max_examples=10)
@given(rnd=drawn.randoms)
def test_transposed_convolution(gpu, rnd):
    x, w, bias, options = op_checks.draw_layer(rnd)
    expected = reference.conv_transpose(x, w, bias, **options).astype(x.dtype)
    if expected.size * w.size < 10**7:
        y = vs.conv_transpose(np.moveaxis(x, 1, -1), w, bias, channels_last=True, executor=gpu, **options)
        assert_same(y, np.moveaxis(expected, 1, -1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_stay_tensors_of_their_dtype(gpu, rng, dtype):
    x, w = (torch.from_numpy(whole_numbers(rng, shape)) for shape in [(2, 3, 7, 6), (8, 3, 3, 3)])
    held, view = on_device(x.to(memory_format=torch.channels_last), dtype), vs.im2col(x.shape, 3, padding=1)
    pool = {"stride": 2, "padding": 1, "ceil_mode": True}
    for result, expected in [
        (vs.conv(held, on_device(w, dtype), padding=1, executor=gpu), functional.conv2d(x, w, padding=1)),
        (vs.gather(held, view, executor=gpu), functional.unfold(x, 3, padding=1).mT.flatten(0, 1)),
        (vs.scatter_add(held, vs.View.contiguous(6).expand(x.shape), executor=gpu), x.sum((0, 1, 2))),
        (vs.max_pool(held, 3, executor=gpu, **pool), functional.max_pool2d(x, 3, **pool)),
        (
            vs.avg_pool(held, 2, count_include_pad=False, executor=gpu, **pool),
            functional.avg_pool2d(x, 2, count_include_pad=False, **pool),
        ),
    ]:
        assert (result.dtype, result.device.type) == (dtype, DEVICE)
        assert torch.equal(result.cpu(), expected.to(dtype))


def test_a_transposed_convolution_multiplies_no_hole(gpu):
    y = vs.conv_transpose(np.ones((1, 1, 3)), np.array([[[1, np.inf, 1]]]), stride=2, executor=gpu)
    assert y.tolist() == [[[1, np.inf, 2, np.inf, 2, np.inf, 1]]]


def test_a_residual_block_is_one_graph(gpu):
    with recorded(runs=True) as launches:
        graphs.check_residual_block(gpu)
    assert len(launches) == 2


@settings(max_examples=40)
@given(rnd=drawn.randoms)
def test_any_graph(gpu, rnd):
    graphs.check_graph(rnd, gpu)


@settings(max_examples=20)
@given(rnd=drawn.randoms)
def test_lazy_arrays_fuse(gpu, rnd):
    op_checks.check_lazy_input(rnd, gpu)


@settings(max_examples=15)
@given(rnd=drawn.randoms)
def test_integer_sums_are_exact(gpu, rnd):
    op_checks.check_integers(rnd, gpu)


def test_numpy_arrays_of_bfloat16(gpu):
    x, view = np.arange(3).astype(ml_dtypes.bfloat16), vs.View.contiguous(3).pad([(1, 0)])
    assert_same(vs.gather(x, view, 0.5, executor=gpu), vs.gather(x, view, 0.5))
    assert_same(vs.gather(x.astype("f4"), view, 0.5, dtype=x.dtype, executor=gpu), vs.gather(x, view, 0.5))
    assert_same(vs.lazy(x, executor=gpu).sum(), np.array(3, "f4"))


def test_the_example_in_the_docs_runs():
    pages.run_python(pages.DOCS / "gpu.md")


def test_halves_are_summed_in_float32(gpu):
    ones = np.ones((4, 4099), np.float16)
    assert vs.einsum("mk,nk->mn", ones, ones, executor=gpu, dtype="f4").tolist() == [[4099] * 4] * 4
    assert vs.lazy(on_device(np.ones(2**15), torch.bfloat16), executor=gpu).sum().item() == 2**15


def test_a_lazy_dtype_widens_bfloat16(gpu):
    total = vs.lazy(on_device(np.ones(257), torch.bfloat16), dtype="f4", executor=gpu).sum()
    assert (total.dtype, total.item()) == (torch.float32, 257)


def test_a_long_sum_is_accurate(gpu):
    x = np.ones((2, 1500), "f4")
    x[:, 0] = 2**24
    assert vs.lazy(x, executor=gpu).sum(1)[0] == pytest.approx(2**24 + 1499, abs=64)


def test_tensors_that_cannot_be_used_as_they_are(gpu):
    class Backwards:
        __cuda_array_interface__ = MappingProxyType({"strides": (-4,)})

        def __dlpack_device__(self):
            return 2, 0

    view, x = vs.View.contiguous(2), torch.ones(2, dtype=torch.cfloat)
    for message, call in {
        "negative strides": lambda: vs.gather(Backwards(), view),
        "resolve_conj": lambda: vs.gather(on_device(x), view, out=on_device(x.to(DEVICE).conj()), executor=gpu),
        "share memory": lambda: vs.offsets(
            vs.View.contiguous(2, 2), out=on_device(torch.arange(3, device=DEVICE).unfold(0, 2, 1)), executor=gpu
        ),
        "sparse": lambda: vs.gather(on_device(x.real.to_sparse()), view, executor=gpu),
        "swapped bytes": lambda: vs.gather(on_device(x.real), view, dtype=">f4", executor=gpu),
    }.items():
        with pytest.raises(vs.ShapeError, match=message):
            call()


def test_out_may_overlap_an_input_from_another_storage(gpu):
    x = torch.arange(9001.0, device=DEVICE)
    a, b = (on_device(torch.from_dlpack(part)) for part in (x[:-1], x[1:]))
    vs.gather(a, vs.View.contiguous(9000).flip(0), executor=gpu, out=b)
    assert x[1:].tolist() == list(range(8999, -1, -1))


def test_out_may_be_an_input(gpu):
    x = torch.arange(3000.0, device=DEVICE)
    vs.gather(on_device(x), vs.View.contiguous(3000).flip(0), executor=gpu, out=on_device(x))
    assert x.tolist() == list(range(2999, -1, -1))
    with pytest.raises(vs.ShapeError, match="out is float32"):
        vs.gather(on_device(x), vs.View.contiguous(3000)[1:], executor=gpu, out=on_device(x))


@pytest.mark.parametrize(("dtype", "fill"), [("?", True), ("u8", 2**64 - 1), ("c16", 1j), ("S3", b"ab"), (">f8", 0.1)])
def test_gather_takes_any_dtype(gpu, dtype, fill):
    x, view = np.arange(6).reshape(2, 3).astype(dtype), vs.View.contiguous((2, 3)).T.pad([(1, 0), (0, 0)])
    assert_same(vs.gather(x, view, fill, executor=gpu), vs.gather(x, view, fill))
    if x.dtype.kind in "buf":
        assert_same(vs.gather(x, view, 0.1, dtype="f8", executor=gpu), vs.gather(x, view, 0.1, dtype="f8"))
        assert_same(vs.lazy(x, view, fill, executor=gpu).min(1), vs.lazy(x, view, fill).min(1))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_fill_of_negative_zero_keeps_its_sign(gpu, dtype):
    view = vs.View.contiguous(1).pad([(1, 0)])
    assert np.signbit(vs.gather(np.ones(1, "i2"), view, -0.0, dtype=dtype, executor=gpu)).tolist() == [True, False]
    assert np.signbit(vs.lazy(np.ones(1, dtype), view, -0.0, executor=gpu).min())


def test_long_scatters_and_very_long_sums_are_accurate(gpu, monkeypatch):
    assert vs.scatter_add(np.full(20_000, 0.1, "f4"), vs.View.contiguous(1).expand(20_000), executor=gpu) == 2000
    monkeypatch.setattr("viewstack.lowering.gpu.kinds.DEEP_SUM", 2**12)  # The interpreter is slow.
    x = np.ones((16, 2**13), "f4")
    x[:, :1024] = 2**25
    exact = np.float32(x[0].sum(dtype="f8"))
    assert vs.lazy(x, executor=gpu).sum(1)[0] == exact
    assert vs.einsum("mk,nk->mn", x, np.ones_like(x), executor=gpu)[0, 0] == exact


def test_a_nan_reaches_only_its_windows(gpu):
    x = np.ones((1, 1, 6, 6), np.float32)
    x[0, 0, 0, 0] = np.nan
    for job in (
        lambda **where: vs.conv(x, np.ones((4, 1, 3, 3), "f4"), padding=1, **where),
        lambda **where: vs.max_pool(x, 3, stride=1, padding=1, **where),
    ):
        assert_same(job(executor=gpu), job())


def test_a_negative_numerator_is_floored(gpu):
    x = np.arange(5.0).reshape(1, 1, 5)
    wrapped = vs.conv(x, np.ones((1, 1, 1)), padding=2, padding_mode="circular", executor=gpu)
    assert wrapped.ravel().tolist() == [3, 4, 0, 1, 2, 3, 4, 0, 1]
    view = vs.View.contiguous(4).affine([(9, 2)], axis=0, offset=-5, divisor=3)
    assert vs.offsets(view, executor=gpu).tolist() == [-1, -1, -1, 0, 1, 1, 2, 3, 3]


@settings(max_examples=120)
@given(rnd=drawn.randoms)
def test_any_numpy_function(gpu, rnd):
    numpy_functions.check_function(rnd, gpu)


def test_a_function_that_writes_in_a_loop(gpu):
    def function(u, dt):
        for step in range(40):
            u[1:] += dt * (u[:-1] - u[1:]) + step
        return u.cumsum()[[3, 0, 4]]

    expected, found = np.arange(9.0), on_device(np.arange(9.0)) if DEVICE == "cuda" else np.arange(9.0)
    np.testing.assert_allclose(vs.jit(function)(found, 0.5, executor=gpu).tolist(), function(expected, 0.5))
    np.testing.assert_allclose(found.tolist(), expected)


def test_a_compiled_function_of_tensors_gives_tensors(gpu):
    x = np.arange(12, dtype="f4").reshape(3, 4)
    scaled, places = vs.export(lambda x: (x / x.max(), x.argmax(0)), x)(on_device(x), executor=gpu)
    assert (scaled.dtype, places.dtype, places.tolist()) == (torch.float32, torch.int64, [2] * 4)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_the_current_stream_is_used():
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(2**20, device="cuda")
        vs.gather(x, view := vs.View.contiguous(2**20).flip(0))
        torch.cuda._sleep(10**8)
        assert vs.gather(x.add_(1), view).min().item() == 1


def test_serve_and_run_on_the_device(tmp_path):
    np.save(tmp_path / "x.npy", x := np.arange(6, dtype="f2").reshape(1, 1, 6))
    command = [programs.SERVE[0], "run", "conv", "x.npy", "x.npy", "-o", "y.npy", "--device", "cuda"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "wrote float16 (1, 1, 1)\n"
    assert np.load(tmp_path / "y.npy").item() == 55
    with (
        tempfile.TemporaryDirectory() as folder,
        programs.serving(path := Path(folder, "s"), "--device", "cuda"),
        vs.ProcessExecutor.connect(path) as worker,
    ):
        assert vs.conv(x, x, executor=worker).item() == 55
        with pytest.raises(vs.ShapeError, match="on the GPU"):
            vs.gather(x, vs.View.contiguous(6), dtype="c8", executor=worker)


def test_it_never_falls_back_to_the_cpu():
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    for command in (
        [sys.executable, "-c", "import viewstack; viewstack.GpuExecutor()"],
        [*programs.SERVE, "s", "--device", "cuda"],
    ):
        assert (
            "finds no CUDA GPU"
            in subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120).stderr
        )
    with pytest.raises(vs.ShapeError, match="needs a GpuExecutor"):
        vs.gather(Tensor(torch.ones(2)), vs.View.contiguous(2))
