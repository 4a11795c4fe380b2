import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from tests.support.chains import assert_same
from tests.support.op_checks import added, check_scatter
from viewstack.views.analysis.inversion import most_readers
from viewstack.views.view import stack_of


@settings(max_examples=300)
@given(drawn.randoms)
def test_any_view_scatters(rnd):
    check_scatter(rnd)


@settings(max_examples=20)
@given(rnd=drawn.randoms)
def test_in_the_executor(worker, rnd):
    check_scatter(rnd, worker)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_large_fold_is_the_same_on_any_number_of_threads(rng, stride):
    view = vs.im2col((3, 20, 70, 90), 3, stride, 1)
    y = rng.standard_normal(view.shape, np.float32)
    folded = vs.scatter_add(y, view, threads=1)
    np.testing.assert_allclose(folded, added(y, vs.offsets(view), view.source_shape), atol=1e-5)
    assert_same(vs.scatter_add(y, view, threads=4), folded)


def test_a_nan_at_padding_is_dropped():
    assert vs.scatter_add([np.nan, 1, 2], vs.View.contiguous(2).pad([(1, 0)])).tolist() == [1, 2]


def test_symbols_come_from_y_from_out_and_from_bindings():
    view = vs.View.contiguous((vs.dim("N"), vs.dim("L"))).window(2, axis=1)
    y = np.ones((1, 2, 2))
    assert vs.scatter_add(y, view, bindings={"L": 3}).tolist() == [[1, 2, 1]]
    assert vs.scatter_add(y, view, out=np.ones((1, 3))).tolist() == [[1, 2, 1]]
    with pytest.raises(vs.BindError, match="no value for L"):
        vs.scatter_add(y, view)
    with pytest.raises(vs.ShapeError, match=r"the view has shape \(1, 3, 2\), and y has shape \(1, 2, 2\)"):
        vs.scatter_add(y, view, bindings={"L": 4})


def test_a_long_scatter_is_as_accurate_as_a_long_sum():
    padded = vs.View.contiguous(1).expand(20_000_000).pad([(1, 1)])
    assert_same(vs.scatter_add(np.broadcast_to(np.float32(1), padded.shape), padded), np.array([2e7], "f4"))
    tenths = np.full(10**6, 0.1, "f4")
    for view in (vs.View.contiguous(1).expand(10**6), vs.View.contiguous(2).tile(500_000)):
        assert vs.scatter_add(tenths, view)[0] == pytest.approx(1e5 / view.source_shape[0], rel=1e-6)
    windows = vs.View.contiguous(8000).window(4000, axis=0)
    assert vs.scatter_add(np.broadcast_to(tenths[0], windows.shape), windows).max() == pytest.approx(400, rel=1e-6)


@settings(max_examples=300)
@given(drawn.randoms)
def test_the_bound_on_the_readers_of_a_cell_holds(rnd):
    chain = drawn.legal_chain(rnd)
    offsets = oracle.offsets(chain)
    assert np.bincount(offsets[offsets >= 0]).max(initial=0) <= most_readers(stack_of(chains.build(chain)))
