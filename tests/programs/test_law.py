"""The plain function on NumPy arrays is the specification."""

import platform
import random
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support.drawn import randoms
from tests.support.guard_pages import guarded
from tests.support.numpy_functions import check_function, check_symbolic_function
from tests.support.schedulers import Drawn
from tests.support.writing_functions import check_writing_function, check_writing_program
from viewstack.backends.cpu import target
from viewstack.backends.cpu.executable import InProcess


@settings(max_examples=400)
@given(randoms)
def test_any_function(rnd):
    check_function(rnd)


@settings(max_examples=40)
@given(randoms)
def test_any_function_of_large_arrays(rnd):
    check_function(rnd, large=True)


def test_any_function_with_symbolic_sizes():
    assert sum(check_symbolic_function(random.Random(seed)) for seed in range(150)) > 130


@settings(max_examples=260)
@given(rnd=randoms)
def test_any_function_under_any_schedule_stays_inside_its_buffers(guarded_scratch, rnd):
    check_function(rnd, InProcess(Drawn(rnd.getrandbits(32))), relay=lambda x: guarded(rnd, x))


def test_any_function_that_writes():
    assert sum(check_writing_function(random.Random(seed)) for seed in range(100, 170)) > 64


def test_any_function_that_writes_large_arrays():
    assert sum(check_writing_function(random.Random(seed), large=True) for seed in range(4)) > 2


def test_any_program_that_writes():
    assert sum(check_writing_program(random.Random(seed)) for seed in range(200, 240)) > 25


def test_any_function_that_writes_under_any_schedule(guarded_scratch):
    assert sum(check_writing_function(random.Random(seed), InProcess(Drawn(seed))) for seed in range(300, 325)) > 20


def test_any_function_that_writes_in_the_executor(worker):
    assert sum(check_writing_function(random.Random(seed), worker) for seed in range(400, 410)) > 7


@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma,+f16c"), ("ivybridge", "+avx,+f16c")])
def test_any_function_with_narrower_vectors(cpu, features, monkeypatch, fresh_modules):
    if not set(features.split(",")) <= set((host := target.host()).features.split(",")):
        pytest.skip(f"this processor lacks {features}")
    monkeypatch.setattr(target, "host", lambda: target.Target(host.triple, cpu, features))
    for seed in range(60):
        check_function(random.Random(seed), relay=partial(guarded, random.Random(seed)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
def test_float16_where_the_processor_cannot_convert_it(monkeypatch, fresh_modules):
    monkeypatch.setattr(target, "host", lambda: target.Target("x86_64-unknown-linux-gnu", "x86-64", "+sse2"))
    halves = np.arange(2**16, dtype="u2").view("f2")
    singles = vs.jit(lambda x: x.astype("f4"))(halves)
    np.testing.assert_array_equal(singles, halves.astype("f4"))
    # Each tie between two halves, and its neighbours.
    near = (singles.view("u4")[:, None] + np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x2000, 0x400000])).view("f4")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(vs.jit(lambda x: x.astype("f2"))(near), near.astype("f2"))


@settings(max_examples=40)
@given(rnd=randoms)
def test_any_function_in_the_executor(worker, rnd):
    check_function(rnd, worker)


@settings(max_examples=100)
@given(randoms)
def test_any_function_of_dask_arrays(rnd):
    with dask.config.set(scheduler="sync"):
        check_function(rnd, relay=lambda x: da.from_array(x, [rnd.randint(n // 3 + 1, n + 1) for n in x.shape]))


@pytest.mark.lowest
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_the_local_variance_of_a_bright_flat_image_is_never_negative(rng, dtype):
    def variance(image):
        return sliding_window_view(np.pad(image, 3, mode="reflect"), (7, 7)).var(axis=(2, 3))

    image = rng.integers(29995, 30006, (150, 200)).astype(dtype)
    image[50:70, 50:70] = 30001
    found = vs.jit(variance)(image)
    assert found.min() == 0
    np.testing.assert_allclose(found, variance(image), rtol=1e-12 if dtype == "uint16" else 1e-5)


def test_the_threads_change_no_bit(rng):
    function, x = (
        vs.jit(lambda x: (np.sin(x).sum(), x.var(axis=0), np.cos(x).mean(axis=1))),
        rng.normal(size=(3000, 500)),
    )
    for one, several in zip(function(x, threads=1), function(x, threads=5), strict=True):
        np.testing.assert_array_equal(one, several)


def test_a_long_sum_of_float32_is_accurate():
    x = np.full((2**11, 2**11), 0.1, np.float32)
    for axis in (None, 0, 1):
        exact = (x * x).sum(axis, float)
        np.testing.assert_allclose(vs.jit(lambda x, axis: (x * x + 0).sum(axis))(x, axis), exact, rtol=3e-6)


@pytest.mark.parametrize(("widths", "cut"), [(0, np.s_[:]), (2, np.s_[2:-2]), (2, np.s_[3:-3])])
@pytest.mark.parametrize("fill", [0, 7])
def test_padding_that_is_never_read_leaves_no_fill_on_operands_of_other_types(widths, cut, fill):
    def function(x, flags):
        return np.pad((flags & flags) * 0.5 + x, widths, constant_values=fill)[cut]

    x, flags = np.arange(6, dtype="uint32"), np.arange(6) % 2 == 0
    np.testing.assert_array_equal(vs.jit(function)(x, flags), function(x, flags), strict=True)


def test_a_reshape_in_column_major_order():
    def function(x):
        return x.reshape(4, -1, order="F") + np.ravel(x, "F")[:6] * x.T.flatten("F")[-6:]

    x = np.arange(24).reshape(2, 3, 4)
    assert vs.jit(function)(x).tolist() == function(x).tolist()
