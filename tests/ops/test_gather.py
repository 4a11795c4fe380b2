import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same
from tests.support.op_checks import check_gather

N = vs.dim("N")
PADDED = vs.View.contiguous((2, 3)).T.pad([(1, 0), (0, 0)])


@settings(max_examples=400)
@given(drawn.randoms)
def test_any_view_of_any_layout(rnd):
    check_gather(rnd)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 0, 2)])
def test_large_permutes(rng, dtype, order):
    x = rng.integers(0, 200, (19, 131, 173)).astype(dtype)
    assert_same(vs.gather(x, vs.View.contiguous(x.shape).permute(order), threads=3), x.transpose(order))


@pytest.mark.parametrize("dtype", ["?", "f2", ">i4", "U3", "M8[s]", "V5", [("a", "u1"), ("b", "f8")]])
def test_any_fixed_size_dtype(worker, dtype):
    x = np.arange(1, 7).reshape(2, 3).astype(dtype)
    expected = np.concatenate([np.zeros((1, 2), dtype), x.T]).astype(dtype)
    assert_same(vs.gather(x, PADDED), expected)
    assert_same(vs.gather(x, PADDED, executor=worker), expected)


def test_a_flat_source_takes_any_array_that_is_large_enough():
    view, x = vs.View.strided((3,), (4,)), np.arange(12).reshape(3, 4).T
    assert vs.gather(x, view).tolist() == x.reshape(-1)[::4].tolist()
    assert vs.gather(x, vs.View.contiguous(N)[-2:]).tolist() == [7, 11]
    with pytest.raises(vs.ShapeError, match=r"source of shape \(9,\), and the array has shape \(8,\)"):
        vs.gather(np.arange(8), view)


def test_symbols_come_from_the_shape_and_from_bindings():
    x, view = np.arange(12).reshape(3, 4), vs.View.contiguous((N, 2 * vs.dim("half")))[vs.dim("row", min=0)]
    assert vs.gather(x, view, bindings={"half": 2, "row": 1}).tolist() == [4, 5, 6, 7]
    assert vs.offsets(view, bindings={N: 3, "half": 1, "row": 2}, dtype=np.int32).tolist() == [4, 5]
    with pytest.raises(vs.BindError, match="no value for half"):
        vs.gather(x, view, bindings={"row": 1})
    with pytest.raises(vs.BindError, match="N is given as both 4 and 3"):
        vs.gather(x, view, bindings={"N": 4, "half": 2, "row": 1})
    with pytest.raises(vs.ShapeError, match="source of shape"):
        vs.gather(x, view, bindings={"half": 3, "row": 1})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: vs.gather(np.ones((3, 2)), PADDED), "source of shape"),
        (lambda: vs.gather(np.ones((2, 3), "u1"), PADDED, -1), "fill -1 is not a value of uint8"),
        (lambda: vs.gather(np.ones((2, 3), "i4"), PADDED, 0.5), "fill 0.5"),
        (lambda: vs.gather(np.ones((2, 3), "i4"), PADDED, np.nan), "fill nan"),
        (lambda: vs.gather(np.ones((2, 3)), PADDED, [1, 2]), "fill"),
        (lambda: vs.gather(np.ones((2, 3)), PADDED, "3"), "fill '3'"),
        (lambda: vs.gather(np.ones((2, 3)), PADDED, np.complex128(1j)), "fill"),
        (lambda: vs.gather(np.ones((2, 3), "U2"), PADDED, "long"), "fill 'long'"),
        (lambda: vs.gather(np.ones((2, 3), object), PADDED), "fixed-size dtype"),
        (lambda: vs.gather(np.ones((2, 3), complex), PADDED, dtype=float), "cannot convert"),
        (lambda: vs.gather(np.ones((2, 3)), (2, 3)), "expected a View"),
        (lambda: vs.gather(np.ones((2, 3)), PADDED, executor="process"), "executor must be"),
        (lambda: vs.offsets(vs.View.contiguous(200), dtype="i1"), "signed integer dtype that holds them"),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(vs.ShapeError, match=message):
        attempt()
