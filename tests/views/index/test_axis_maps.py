import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from tests.support.chains import assert_same
from viewstack import AxisMap, View

N, H, W = vs.dim("N"), vs.dim("H"), vs.dim("W")


def check_maps(rnd):
    chain = drawn.legal_chain(rnd)
    expected, index = oracle.offsets(chain), chains.build(chain).index()
    real, grids, scope = expected >= 0, np.indices(expected.shape, dtype=np.int64), {}
    exec(index.render("python", coordinates=True), scope)
    coordinates, valid = scope["view_index"](*grids)
    assert_same(np.broadcast_to(valid, real.shape), np.asarray(real), chain)
    if not real.any() or not chain["shape"]:
        return
    truths = np.unravel_index(expected[real], chain["shape"])
    for truth, coordinate, axis_map in zip(truths, coordinates, index.axis_maps(), strict=True):
        assert (np.broadcast_to(coordinate, real.shape)[real] == truth).all(), chain
        if axis_map is not None:
            cells = (sum(grids[axis] * scale for axis, scale in axis_map.terms) + axis_map.offset) // axis_map.divisor
            assert (np.broadcast_to(cells, real.shape)[real] == truth).all(), chain
            combinations = np.prod([real.shape[axis] for axis, _ in axis_map.terms])
            assert not axis_map.is_disjoint() or np.unique(cells).size == combinations, chain


@settings(max_examples=500)
@given(drawn.randoms)
def test_coordinates_and_maps_match_the_oracle(rnd):
    check_maps(rnd)


@pytest.mark.parametrize("shape", [(2, 3, 17, 20), (N, 3, H, W)], ids=["concrete", "symbolic"])
@pytest.mark.parametrize(("stride", "dilation", "pad"), [(1, 1, 1), (2, 1, 0), (2, 3, 2), (4, 2, 3)])
def test_a_convolutions_row(shape, stride, dilation, pad):
    padded = View.contiguous(shape).pad([(0, 0), (0, 0), (pad, pad), (pad, pad)])
    index = padded.window(3, axis=(2, 3), step=stride, dilation=dilation).permute((0, 2, 3, 1, 4, 5)).index()
    n, oh, ow, c, kh, kw = index.variables
    assert index.coordinates == (n, c, oh * stride + kh * dilation - pad, ow * stride + kw * dilation - pad)
    assert index.axis_maps()[1:3] == (AxisMap(((3, 1),), 0, 1), AxisMap(((1, stride), (4, dilation)), -pad, 1))


@pytest.mark.parametrize("rows", [(), (5,), (N,)])
def test_reduced_maps(rows):
    def last_map(terms, **options):
        return View.contiguous((*rows, 200)).affine(terms, axis=-1, **options).index().axis_maps()[-1]

    a = len(rows)
    halved = last_map([(10, 8)], offset=-3, divisor=4)
    assert (halved, halved.step(a), halved.step(-1)) == (AxisMap(((a, 2),), -1, 1), 2, 2)
    assert not rows or halved.step(0) == 0
    with pytest.raises(IndexError):
        halved.step(a + 1)
    resampled = last_map([(50, 100)], offset=-50, divisor=133)
    assert (resampled, resampled.origin, resampled.residue) == (AxisMap(((a, 100),), -50, 133), -1, 83)
    assert (resampled.step(a), resampled.is_disjoint()) == (None, False)
    mixed = last_map([(120, 4), (5, 1)], offset=-3, divisor=2)
    assert (mixed, mixed.step(a), mixed.step(a + 1)) == (AxisMap(((a, 4), (a + 1, 1)), -3, 2), 2, None)
    assert [last_map([(4, 32), (extent, 1)]).is_disjoint() for extent in (31, 32, 33)] == [True, True, False]


def test_an_untouched_axis_stays_bare_beside_one_that_has_no_map():
    index = View.contiguous((N, 6, 4, W)).permute((0, 2, 1, 3)).reshape((N, 24, W)).roll(5, axis=1).index()
    assert (index.coordinates[0], index.coordinates[3]) == (index.variables[0], index.variables[2])
    assert [found is None for found in index.axis_maps()] == [False, True, True, False]
