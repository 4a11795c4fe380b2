import einops
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support.chains import assert_same, walk_blocks

H, W = vs.dim("H"), vs.dim("W")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: sliding_window_view(np.pad(x, 1, constant_values=-1), (3, 3)).reshape(-1, 9),
        lambda x: np.roll(x, (-1, 20), (0, 1)).T.copy().ravel(),
        lambda x: np.pad(np.flip(x)[1:], ((2, 9), (0, 1)), "wrap"),
        lambda x: einops.rearrange(x, "(h a) (w b) -> (h w) (a b)", a=2, b=2),
        lambda x: np.stack([x[:-1], x[1:]], -1).repeat(2, 0),
    ],
)
def test_a_function_that_moves_data_is_a_view(function):
    symbolic = vs.View.from_function(function, (H, W))
    for shape in [(4, 6), (8, 2)]:
        expected = function(np.arange(np.prod(shape)).reshape(shape))
        for view in (vs.View.from_function(function, shape), symbolic.bind(H=shape[0], W=shape[1])):
            assert view.source_shape == shape
            assert_same(walk_blocks(view), expected)


def test_a_branch_on_a_size_is_a_guard():
    view = vs.View.from_function(lambda x: x[::-1] if x.shape[0] > 3 else x, H)
    with pytest.raises(vs.BindError, match="H >= 4"):
        view.bind(H=3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.T + 1, r"np.add: it does more than move data(.|\n)*test_movements.py"),
        (lambda x: x.sum(0), "sum"),
        (lambda x: x.astype("i4"), "astype"),
        (lambda x: np.pad(x, 1, "reflect"), "np.pad with reflect padding"),
        (lambda x: np.concatenate([x, x[:1]]), "np.concatenate"),
        (np.unique, "np.unique"),
        (np.zeros_like, "must return one array that it made of its argument"),
        (lambda x: (x, x), "must return one array"),
        (None, "expected a function"),
    ],
)
def test_any_other_operation_is_named(function, message):
    with pytest.raises(vs.ViewError, match=message):
        vs.View.from_function(function, (4, 6))
