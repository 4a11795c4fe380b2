"""The forms that the drawn functions do not have, and all that is refused."""

import copy
import inspect
import math
import queue
import re

import ml_dtypes
import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import viewstack as vs
from tests.support.numpy_functions import assert_lawful

X = (np.arange(24, dtype="f4") * 7 % 11 - 4).reshape(4, 6)


def in_place(x):
    y = x.copy()
    same = y
    y += 1
    y[1:-1, ::2] *= y[:2, 1::2]
    y[0, 0] -= 3
    y[:, -1] = [1, 2, 3, 4]
    total = y.sum()
    total += 1
    np.maximum(y, 2, out=y, where=x > 0)
    np.copyto(y, x[0], where=x < -2)
    np.clip(y, -5, 9, out=y)
    return same / total


def scalars_never_change(x):
    total = other = x.sum().copy()
    other += np.float64(1)
    column = np.einsum("ij->j", x)
    column /= 4
    same = vs.jit(lambda x: x)(column)
    same += 1
    return column * total + other


def its_conjugate_is_itself(x):
    y = x[0, 0, ...].copy()
    same = y.conj().astype(y.dtype, copy=False)
    same += 1
    return y + 1


def filled(x):
    y = np.empty_like(x, dtype=int, shape=(2, 3))
    y.fill(2.9)
    y[None, 1] = x[0, :3] / 2
    return y


@pytest.mark.parametrize(
    "function",
    [
        in_place,
        filled,
        its_conjugate_is_itself,
        scalars_never_change,
        lambda x: x.astype("u1").var(mean=100) + x.astype(int).std(mean=2),
        lambda x: (g := x.astype(ml_dtypes.bfloat16)) @ g.T + np.clip(g, 0, 1)[:, :1],
        lambda x: np.stack([np.float_power(y := x - np.inf, 0.5), y ** (x[0, 0] / -8), y**0.5, y * 0 + y[0, 0] ** 0.5]),
        lambda x: np.concatenate([x, 1.5], axis=None),
        lambda x: (
            np.diff(x, prepend=0, append=x[:, :2]) + np.nan_to_num(x / np.where(x > 0, x, np.nan), nan=x.max()).sum()
        ),
        lambda x: np.einsum("iji->ji", x.reshape(2, 6, 2).astype(">f4"), dtype="f8"),
        lambda x: np.less(np.ones((4, 6), "u1"), 300, out=np.ones_like(x)) + copy.deepcopy(x),
        lambda x: np.hstack([x, np.vstack([x[0], x[1:] > 0]), np.column_stack([x[:, 0], x[:, :2]])]),
        lambda x: np.dstack([np.append(*np.hsplit(x, 2), axis=0), np.atleast_3d(np.fliplr(x).reshape(8, 3))]),
        lambda x: np.concatenate([x, x[:2] * 2], axis=None, dtype="f8"),
        lambda x: np.stack([row * k for k, row in enumerate(x)], 1) + len(x),
        lambda x: np.pad(x, ((1, 0), (0, 2)), constant_values=x.max()),
        lambda x: np.pad(x.astype("u1"), 1, constant_values=((1, 2), (3.7, 4))),
        lambda x: np.diff(x, 2, axis=0) + np.trace(x) + np.count_nonzero(x, axis=0),
        lambda x: np.linalg.norm(x, axis=0) + np.linalg.norm(x) + np.linalg.norm(x, 1, 1)[:, None],
        lambda x: np.maximum.reduce(x) + np.add.reduce(x, None) + np.logical_or.reduce(x > 5, 0),
        lambda x: np.subtract.outer(x[0], x[:, 0]) + np.outer(x[1], x[:, 1]) + np.inner(x, x)[0],
        lambda x: np.stack([*divmod(x, -3), *np.modf(x / 4), np.nan_to_num(x / np.where(x > 0, x, np.nan))]),
        lambda x: scipy.special.expit(x) + np.logaddexp(x, 1) + np.logaddexp2(x, x) + 2**x,
        lambda x: np.add(x, 1, dtype="f8") + x.sum(dtype="i2") + x.astype("i1").mean(dtype="f4"),
        lambda x: x.astype("i4") ** abs(x).astype("u1") + (x > 0) ** 2 + np.round(x.astype("i4") * 7, -1),
        lambda x: (x.astype("i8") < abs(x).astype("u8")) & (x.astype("i1") > -1000) & (x.astype("i8") < 2**70),
        lambda x: (x * 100).astype("u1") + (x * 1e10).astype("i4") + (abs(x) * 2e18).astype("u8") % 7,
        lambda x: x.astype(">f8").T.astype(">i2")[::-1] * 2,
        lambda x: x if isinstance(x, np.ndarray) and np.isscalar(x.sum()) and not np.isscalar(x) else -x,
        lambda x: np.var(x, axis=1, correction=1, mean=x.mean(1, keepdims=True)) + np.median(x[:, :0].sum(1)),
        lambda x: np.median(sliding_window_view(np.pad(x, 4, "wrap"), (9, 9)), axis=(2, 3)),
        lambda x: np.einsum("ij,kj,kl->il", x, x, x, optimize=True) + ((x > 0) @ (x < 0).T)[:, :1],
    ],
)
def test_it_is_traced(function):
    with np.errstate(invalid="ignore"):
        assert_lawful(vs.jit(function)(X), function(X), 1e-5)


@pytest.mark.parametrize("dtype", ["c8", "U3", "M8[s]", ">f4", "bfloat16"])
def test_any_dtype_can_be_moved(dtype):
    def moved(x):
        return np.concatenate([np.pad(x, 1, "reflect").T[::-1], np.roll(x, 1, 0)[:1]])

    x = X.astype(int).astype(vs.Input((), dtype).dtype)
    assert_lawful(vs.jit(moved)(x), moved(x))


def branch(x):
    return x if x.sum() > 0 else -x  # the truth of an array


def unknown(x):
    return np.fft.rfft(x)  # np.fft.rfft


def unknown_ufunc(x):
    return np.nextafter(x, 0)  # np.nextafter


def unknown_method(x):
    return x.argsort()  # the attribute argsort


def accumulate(x):
    return np.subtract.accumulate(x)  # np.subtract.accumulate


def other_library(x):
    return scipy.ndimage.median_filter(x, 3)  # a conversion to a plain array: call that library outside


def strides(x):
    return as_strided(x, (2,), (4,))  # a conversion to a plain array


def number(x):
    return x * math.sqrt(x.max())  # as a Python number: its value is not known.*use NumPy's functions


def mask(x):
    return x[x > 0]  # whose number depends on data: keep the array's shape


def order(x):
    return x.reshape(-1, order="A")  # reshape with order='A'


def keyword(x):
    return np.pad(x, 1, "mean", stat_length=2)  # np.pad with these arguments


def large_median(x):
    return np.median(np.tile(x, 4))  # np.median with 96 cells


def negative_power(x):
    return 2 ** x.astype(int)  # an integer exponent that may be negative


def complex_number(x):
    return x * 1j  # np.multiply with the dtype complex64


def writes_a_window(x):
    sliding_window_view(x, 2, 0)[0] = 0  # an assignment with a window view as the target


def writes_a_global(x):
    X[0] = x[1]  # an array from outside the function: return the new value


def writes_a_librarys_array(x):
    out = scipy.special.erf([1.0, 2.0])
    out[:] = x[0, :2]  # a conversion to a plain array: make the target with np.zeros_like[^:;]*array$
    return out


def indexes_a_librarys_array(x):
    return scipy.special.erf([1.0, 2.0])[(x > 0) * 1]  # pass what is indexed as an argument


def slices_by_data(x):
    return x[: x.argmax()]  # the end of a slice cannot depend on data


def sets_a_shape(x):
    x.shape = -1  # use .reshape


def two_masks(x):
    x[x > 0] = x[x > 1]  # whose number depends on data


def reads_what_it_writes(x):
    x[X > 5] = x[3, :2]  # a view of its target: assign a .copy


def another_dtype_out(x):
    np.sum(x, 0, out=x[0].astype("f8"))  # an `out` of float64 for a result of float32


def cell_by_cell(x):
    for k in range(10**9):
        x[k % 4, 0] += 1  # single cells.*Numba


def conjugates(x):
    return vs.gather(x, vs.View.contiguous(24), dtype="c8").conj()  # conjugate with complex numbers


def wraps_on_the_way(x):
    return np.einsum("ij,kj,kl", *[x.astype("u1")] * 2, x, optimize=True)  # narrower dtype


def a_reshape_may_be_a_view(x):
    y = x.T * 2
    flat = y.reshape(-1)
    y[1] = 0
    return flat + 1  # may or may not have seen the write at .*y\[1\] = 0


def a_lazy_is_made_plain(x):
    return np.exp(vs.lazy(x))  # a conversion to a plain array


def shapes_differ(x):
    return x + x.T  # np.add: the shapes \(4, 6\) and \(6, 4\) do not broadcast


def overflows(x):
    return x.astype("u1") + 300  # np.add: Python integer 300


@pytest.mark.parametrize(
    "function",
    [
        own
        for own in list(globals().values())
        if inspect.isfunction(own) and own.__module__ == __name__ and "  # " in inspect.getsource(own)
    ],
)
def test_a_refusal_names_the_operation_and_the_line(function):
    lines, first = inspect.getsourcelines(function)
    ((number, line),) = [(k, line) for k, line in enumerate(lines, first) if "  # " in line]
    with pytest.raises(vs.ViewError) as caught:
        vs.jit(function)(X)
    cause, _, where = str(caught.value).rpartition("\n  at ")
    assert where == f"{__file__}:{number}: {line.strip()}"
    assert re.search(line.split("  # ")[1].strip(), cause)


def test_a_refusal_that_the_function_catches_is_still_one():
    def cautious(x):
        try:
            return np.unique(x)
        except Exception:
            return x

    with pytest.raises(vs.ViewError, match=r"(?s)np.unique.*return np.unique\(x\)"):
        vs.jit(cautious)(X)


def test_the_functions_own_errors_pass_through():
    with pytest.raises(KeyError):
        vs.jit(lambda x: {}["gain"])(X)


def test_a_traced_array_is_no_use_afterwards():
    """What a queue holds is out of sight, so the refusal cannot take it out again."""
    hidden = queue.SimpleQueue()
    with pytest.raises(vs.ViewError, match="storing a computed array"):
        vs.jit(lambda x: hidden.put(x) or x)(X)
    kept = [hidden.get()]
    with pytest.raises(vs.ViewError, match="kept from a function that has been traced"):
        kept[0] + 1
    with pytest.raises(vs.ViewError, match="another traced function"):
        vs.jit(lambda x: x + kept[0])(X)


@pytest.mark.parametrize(
    "function", [lambda x: x / len(x), lambda x: x * math.sqrt(x.shape[0]), lambda x: x + np.arange(x.shape[0])]
)
def test_a_symbolic_size_is_no_plain_number(function):
    with pytest.raises(vs.ViewError, match="the symbolic size n as a plain number"):
        vs.export(function, vs.Input(vs.dim("n")))
