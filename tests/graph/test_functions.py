"""The error of each elementary function, and the exact operations at every kind of edge."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import viewstack as vs
from tests.support.numpy_functions import BINARY, ROUNDED, UNARY, assert_lawful

EDGES = [0, 0.5, 1, 2, 3, 10, 1000, np.pi, np.pi / 2, 88.7, 89, 103.9, 709.7, 710.4, 745.1, 2**24, 1e22, np.inf, np.nan]
# In units of the last place.
MOST_ERROR = {"power": 16, "tan": 5, "cosh": 5, "sinh": 5}


def floats(rng, dtype, count):
    """Of every size and of both signs, with more near 1 and near the edges."""
    info = np.finfo(dtype)
    edges = [*EDGES, info.max, info.smallest_normal, info.smallest_subnormal]
    any_bits = rng.integers(0, 2 ** (info.bits - 1), count, f"u{info.bits // 8}").view(dtype)
    near_one = 1 + rng.uniform(-1, 1, count) * 10.0 ** rng.uniform(-16, 0, count)
    sizes = np.concatenate(
        [edges, any_bits, near_one, 10 ** rng.uniform(-3, 3, 3 * count), 10 ** rng.uniform(3, 9, count)]
    )
    return np.concatenate([sizes, -sizes]).astype(dtype)


def assert_close(function, *arrays):
    """The oracle computes with more bits, as far as the machine has them."""
    dtype, name = arrays[0].dtype, function.__name__
    exact = function(*(x.astype(float if name in ("erf", "expit") or dtype == "f4" else np.longdouble) for x in arrays))
    found, rounded = vs.jit(function)(*arrays), exact.astype(dtype)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(rounded))
    special = np.isinf(rounded) | (exact == 0)
    np.testing.assert_array_equal(
        found[special].view(f"i{dtype.itemsize}"), rounded[special].view(f"i{dtype.itemsize}")
    )
    units = np.abs(found - exact) / np.spacing(np.abs(rounded))
    assert np.nanmax(units[~special]) <= MOST_ERROR.get(name, 4), [
        x[~special][np.nanargmax(units[~special])] for x in arrays
    ]


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "function", [*(getattr(np, name) for name in ROUNDED), scipy.special.erf], ids=lambda f: f.__name__
)
def test_a_function_of_one_argument(function, dtype, rng):
    assert_close(function, floats(rng, dtype, 20000))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("function", [np.power, np.arctan2, np.hypot])
def test_a_function_of_two_arguments(function, dtype, rng):
    assert_close(function, *(grid.ravel() for grid in np.meshgrid(floats(rng, dtype, 40), floats(rng, dtype, 40))))


def test_whole_results_are_exact():
    for function, x in [
        (np.log10, 10.0 ** np.arange(11)),
        (np.log2, 2.0 ** np.arange(-9, 99)),
        (np.cbrt, np.arange(99.0) ** 3),
        (np.exp2, np.arange(-9.0, 99)),
    ]:
        for dtype in ("f4", "f8"):
            assert_lawful(vs.jit(function)(x.astype(dtype)), function(x).round(9).astype(dtype))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_the_exact_operations_at_the_edges(dtype, rng):
    if dtype[0] == "f":
        x = floats(rng, dtype, 4)
    else:
        ends = [0, 1] if dtype == "?" else [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 2 + 1]
        x = np.concatenate(
            [np.array(ends, dtype), np.array([*range(-9, 10), 15, 16, 31, 32, 63, 64, 65]).astype(dtype)]
        )
    taken = [ufunc for ufunc in map(np.__dict__.get, UNARY + BINARY) if _takes(ufunc, x) and ufunc is not np.copysign]

    def apply_all(x):
        return [ufunc(*(x[:, None], x)[: ufunc.nin]) for ufunc in taken]

    for ufunc, found, expected in zip(taken, vs.jit(apply_all)(x), apply_all(x), strict=True):
        # C leaves open what the reciprocal of the integer 0 is.
        defined = x != 0 if ufunc is np.reciprocal and dtype[0] != "f" else ...
        assert_lawful(found[defined], expected[defined], note=ufunc)


def _takes(ufunc, x):
    try:
        ufunc(*[x] * ufunc.nin)
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_a_choice_between_logic_and_one_of_its_own_operands(dtype, rng):
    def function(a, b, c):
        mixed = (a & 0x70F0F0F0) | (b & ~0x70F0F0F0), (a & c) | (b & ~c), a ^ (b & c)
        return [np.where(c > k, own, value) for k, value in enumerate(mixed) for own in (a, b, c)]

    arrays = rng.integers(-(2**31), 2**31, (3, 100)).astype(dtype)
    for k in range(9):
        np.testing.assert_array_equal(vs.jit(lambda *own, k=k: function(*own)[k])(*arrays), function(*arrays)[k])


def test_an_exponential_linear_unit_of_bfloat16():
    def elu(x):
        wide = x.astype("f4")
        return np.where(wide > 0, wide, np.expm1(wide))

    x = np.linspace(-4, 4, 33).astype(ml_dtypes.bfloat16)
    np.testing.assert_allclose(vs.jit(elu)(x), elu(x), rtol=1e-6)
