import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same, walk_blocks


@settings(max_examples=200)
@given(drawn.randoms)
def test_a_strided_array_is_the_view_of_its_base(rnd):
    base = np.arange(120, dtype=rnd.choice(["i1", "i8", ">i2"])).reshape(4, 5, 6)
    array = base[
        tuple(slice(rnd.choice([None, 1, -2]), rnd.choice([None, None, 3]), rnd.choice([1, 2, -1])) for _ in range(3))
    ]
    array = array.transpose(rnd.sample(range(3), 3))
    array = (
        sliding_window_view(array, 2, 0)
        if len(array) > 1 and rnd.random() < 0.5
        else np.broadcast_to(array, (2, *array.shape))
    )
    view, alone = vs.View.from_array(array, base), vs.View.from_array(array)
    assert view.source_shape == base.shape
    assert_same(walk_blocks(view), array.astype("i8"))
    if array.size:
        assert_same(walk_blocks(alone), array.astype("i8") - array.min())
        assert alone.source_shape == (np.ptp(array) + 1,)


def test_it_sees_memory_where_lazy_sees_positions():
    x = np.zeros((2, 3))
    assert vs.lazy(x.T).view.is_contiguous
    assert not vs.View.from_array(x.T).is_contiguous


BASE = np.zeros((4, 6), "i4")


@pytest.mark.parametrize(
    ("array", "base", "message"),
    [
        ([1, 2], None, "must be a NumPy array or a dense PyTorch tensor, not a list"),
        (BASE.copy(), BASE, "it may be a copy"),
        (BASE[1:], BASE[1:3], "reads offsets 0 to 17"),
        (BASE[::-1], BASE[1:], "reads offsets -6"),
        (BASE, BASE.T, "C-contiguous"),
        (BASE.view("i2"), BASE, "2 bytes, and the base's have 4"),
        (BASE.ravel().view("u1")[2:10].view("i4"), BASE, "does not start at an element"),
        (np.zeros(3, "i4,i2")["f0"], None, "not whole elements"),
    ],
)
def test_what_is_refused(array, base, message):
    with pytest.raises(vs.ShapeError, match=message):
        vs.View.from_array(array, base)
