"""The CPU kernels against NumPy and the oracle. `make test-aarch64` runs this with an aarch64 Python, under qemu."""

import ctypes
import os
import platform
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import viewstack as vs
from tests import oracle
from tests.support import chains, reference
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers

rng, rnd = np.random.default_rng(0), random.Random(0)


def check_movement():
    corpus = [chain for path in chains.CORPUS for chain in chains.read(path) if not chain.get("refuse")]
    for k, chain in enumerate(rnd.sample(corpus, 60)):
        view, offsets = chains.build(chain), oracle.offsets(chain)
        x = whole_numbers(rng, chain["shape"], ["u1", "f2", "f4", "f8"][k % 4])
        assert_same(vs.offsets(view), offsets, chain)
        gathered = vs.gather(reference.relaid(rnd, x), view, 7).astype(x.dtype)
        assert_same(gathered, reference.gather(x, offsets, 7), chain)
        y, sums = whole_numbers(rng, offsets.shape), np.zeros(x.size + 1, np.float32)
        np.add.at(sums, offsets, y)
        assert_same(vs.scatter_add(y, view), sums[:-1].reshape(x.shape), chain)


def check_conversions():
    for dtype in ("?", "i1", "u2", "i4", "i8", "f2", ">f4", "f8"):
        x = whole_numbers(rng, (19, 37), dtype)
        assert_same(vs.gather(x, vs.View.contiguous(x.shape).T, dtype=np.float32), x.T.astype(np.float32), dtype)


def check_convolution():
    for dtype, stride, dilation, groups in [("f4", 1, 1, 1), ("f8", 2, 1, 2), ("f4", 1, 2, 16)]:
        x, w, bias = (whole_numbers(rng, shape, dtype) for shape in [(2, 16, 13, 21), (32, 16 // groups, 3, 3), 32])
        options = {"stride": (stride,) * 2, "padding": [(1, 2)] * 2, "dilation": (dilation,) * 2, "groups": groups}
        expected = reference.conv(x, w, bias, **options).astype(dtype)
        assert_same(vs.conv(x, w, bias, **options), expected, options)
        last = vs.Conv(w, bias, channels_last=True, **options)(np.moveaxis(x, 1, -1).copy())
        assert_same(np.moveaxis(last, -1, 1), expected, options)
        if stride == dilation == 1:
            np.testing.assert_allclose(vs.conv(x, w, bias, algorithm="winograd", **options), expected, atol=0.05)


def check_transposed_convolution():
    x, w = whole_numbers(rng, (1, 4, 6, 7)), whole_numbers(rng, (4, 5, 3, 3))
    options = {"stride": (2, 2), "padding": (1, 1), "output_padding": (1, 0), "dilation": (1, 1)}
    assert_same(vs.conv_transpose(x, w, **options), reference.conv_transpose(x, w, **options).astype(np.float32))


def check_pools():
    x, options = whole_numbers(rng, (1, 3, 9, 20)), {"stride": (2, 2), "padding": (1, 1), "ceil_mode": True}
    x[0, 1, 4, 4] = np.nan
    for pool, reduce in [(vs.max_pool, lambda w, _: w.max(-1)), (vs.avg_pool, lambda w, n: w.sum(-1) / n)]:
        expected = reference.pool(x, reduce, (3, 3), dilation=(1, 1), **options)
        np.testing.assert_allclose(pool(x, 3, **options), expected, rtol=1e-6)


def check_compiled_functions():
    def function(image):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "reflect"), (3, 3))
        waves = np.exp(np.sin(image * 1e6) % 0.3)
        return np.median(windows, (2, 3)), windows.std((2, 3)), waves, (image // 3).argmax(1), np.sqrt(image)

    x = rng.integers(0, 256, (9, 70), np.uint8)
    for found, expected in zip(vs.jit(function)(x), function(x), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def check_threads():
    a, b = whole_numbers(rng, (300, 200)), whole_numbers(rng, (200, 250))
    for threads in (1, 2, 4):
        assert_same(vs.einsum("mk,kn->mn", a, b, threads=threads), (a.astype(int) @ b.astype(int)).astype(np.float32))


def check_built_libraries():
    """One for this host gives the bits of its Python, and the host builds for x86 too."""
    weights, x = rng.standard_normal((300, 50), np.float32), rng.standard_normal((77, 300), np.float32)
    program, found = vs.export(lambda x: np.tanh(x @ weights), vs.Input((vs.dim("n"), 300))), np.zeros((77, 50), "f4")
    with tempfile.TemporaryDirectory() as folder:
        program.build(folder, "layer", cpu="x86-64-v3")
        assert Path(folder, "layer.o").read_bytes()[18] == 62
        if shutil.which(compiler := "aarch64-linux-gnu-gcc"):
            program.build(folder, "layer")
            subprocess.run(
                [compiler, "-shared", "layer.o", "-lm", "-pthread", "-o", "layer.so"], cwd=folder, check=True
            )
            arrays = (ctypes.c_void_p(array.ctypes.data) for array in (x, found))
            assert ctypes.CDLL(f"{folder}/layer.so").layer(ctypes.c_int64(77), *arrays, 2) == 0
            assert found.tobytes() == program(x).tobytes()


if __name__ == "__main__":
    assert platform.machine() == "aarch64", platform.machine()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for name, check in list(globals().items()):
            if name.startswith("check_"):
                check()
                print(name, "passed", flush=True)
