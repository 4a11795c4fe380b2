import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same
from tests.support.op_checks import check_integers, check_reduction


@settings(max_examples=300)
@given(drawn.randoms)
def test_any_view_reduces(rnd):
    check_reduction(rnd)


@settings(max_examples=20)
@given(rnd=drawn.randoms)
def test_in_the_executor(worker, rnd):
    check_reduction(rnd, worker)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2)])
def test_large_arrays(rng, axis):
    x = rng.standard_normal((3, 700, 900), np.float32)
    np.testing.assert_allclose(vs.lazy(x).sum(axis), x.sum(axis, np.float64), atol=1e-3)
    assert_same(vs.lazy(x).sum(axis, threads=1), vs.lazy(x).sum(axis, threads=3))
    assert_same(vs.lazy(x).min(axis), np.asarray(x.min(axis)))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(("shape", "pad"), [((100_003,), 0), ((100_003,), 2), ((2, 40_960), 0), ((2, 9000, 7), 1)])
def test_few_results_from_many_cells(rng, name, shape, pad):
    x, axes = rng.integers(-90, -10, shape, np.int8), tuple(range(len(shape) > 1, len(shape)))
    widths = [(0, pad * (axis in axes)) for axis in range(x.ndim)]
    y = getattr(vs.lazy(x, fill=5).pad(widths), name)(axes)
    assert_same(y, np.asarray(getattr(np.pad(x, widths, constant_values=5), name)(axes)).astype(y.dtype))


def test_a_long_sum_does_not_drift():
    assert vs.lazy(np.float32(0.1)).expand((3_000_000,)).mean() == np.float32(0.1)


def test_64_bit_integers_are_compared_exactly():
    x = np.array([2**64 - 2, 2**64 - 1, 5], np.uint64)
    assert (vs.lazy(x).max().item(), vs.lazy(x).min().item()) == (2**64 - 1, 5)


def test_numpys_functions_call_them():
    x = vs.lazy(np.arange(6.0).reshape(2, 3), fill=9).pad([(0, 0), (1, 0)])
    assert [f(x, axis=1).tolist() for f in (np.sum, np.mean, np.max, np.min)] == [[12, 21], [3, 5.25], [9, 9], [0, 3]]


def test_empty_axes():
    x = vs.lazy(np.ones((0, 2)))
    assert (x.sum(0).tolist(), x.max(1).shape) == ([0, 0], (0,))
    assert np.isnan(x.mean(0)).all()
    with pytest.raises(vs.ShapeError, match="max of no elements"):
        x.max(0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: vs.lazy(np.ones(3)).sum(1), "axis 1"),
        (lambda: vs.lazy(np.ones(3)).max(dtype=int), "would change its values"),
        (lambda: vs.lazy(np.ones(3, complex)).min(), "real numbers"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(vs.ShapeError, match=message):
        attempt()


@settings(max_examples=150)
@given(drawn.randoms)
def test_an_integer_dtype_is_exact(rnd):
    check_integers(rnd)


def test_integer_sums_past_what_a_float_holds():
    assert_same(vs.lazy(np.full(257, 65535, "u2")).sum(dtype=np.int64), np.array(16842495))
    assert_same(vs.lazy(np.full(10**6, 2**40 + 1)).sum(dtype=np.int64), np.array(10**6 * (2**40 + 1)))
    x, w = np.full((1, 16, 4, 4), 2**15 + 1, "i4"), np.full((16, 16, 3, 3), 2**15 + 1, "i4")
    assert set(vs.conv(x, w, dtype="i8", algorithm="winograd").flat) == {144 * (2**15 + 1) ** 2}
    for attempt, message in [(vs.lazy(x).mean, "a mean"), (vs.lazy(x / 2).sum, "on floats")]:
        with pytest.raises(vs.ShapeError, match=message):
            attempt(dtype="i8")


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", ">i2", "i4", "u4", "i8", "u8"])
def test_sums_of_integers_are_exact_in_numpys_dtype(dtype):
    value = True if dtype == "?" else min(np.iinfo(dtype).max, 2**45) - 54
    x = np.full((501, 501), value, dtype)
    total, spread, ones = np.asarray(x.sum()), vs.View.contiguous(()).expand(x.shape), np.ones(x.shape, bool)
    assert_same(vs.lazy(x).sum(), total)
    assert_same(vs.lazy(x).sum(1), x.sum(1))
    assert_same(vs.einsum("ij->", x), total)
    assert_same(vs.lazy(x).reshape(-1) @ ones.reshape(-1), total)
    assert_same(vs.scatter_add(x, spread), total)
    assert_same(vs.conv(x[None], ones[None, None]).reshape(()), total)
    assert_same(vs.conv_transpose(x.reshape(-1, 1), ones.reshape(-1, 1, 1)).reshape(()), total)


def test_an_out_of_floats_asks_for_a_sum_in_floats():
    assert_same(vs.lazy(np.uint8([[1, 2]])).sum(1, out=np.empty(1, "f4")), np.float32([3]))
