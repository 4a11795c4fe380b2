import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from tests.support.chains import assert_same
from viewstack.views.analysis import footprint
from viewstack.views.analysis.footprint import Footprint
from viewstack.views.view import stack_of


def check_shards(chain, parts, axis):
    """The shards join to the whole, and each box is the least that holds what the shard reads."""
    offsets, x = oracle.offsets(chain), oracle.offsets({**chain, "ops": []})
    shards = chains.build(chain).shard(parts, axis=axis)
    for (view, source, target), expected in zip(shards, np.array_split(offsets, parts, axis), strict=True):
        assert_same(offsets[target], expected)
        assert view.source_shape == x[source].shape
        assert_same(vs.gather(x[(*source, ...)], view, fill=-1), expected, chain)
        if x.ndim:
            cells = np.unravel_index(expected[expected >= 0], x.shape) if (expected >= 0).any() else None
            tight = [slice(0, 0)] * x.ndim if cells is None else [slice(k.min(), k.max() + 1) for k in cells]
            assert source == tuple(tight), chain


def check_any_view(rnd):
    chain = drawn.legal_chain(rnd)
    if ndim := oracle.offsets(chain).ndim:
        check_shards(chain, rnd.randint(1, 7), rnd.randrange(-ndim, ndim))


@settings(max_examples=400)
@given(drawn.randoms)
def test_the_shards_of_any_view_join_to_the_whole(rnd):
    check_any_view(rnd)


def check_windows(rnd):
    ops = [["pad", [[0, 0], *([rnd.randint(0, 5), rnd.randint(0, 5)] for _ in range(2))]]]
    ops += [
        ["window", rnd.randint(1, 4), {"axis": k, "step": rnd.randint(1, 4), "dilation": rnd.randint(1, 3)}]
        for k in (1, 2)
    ]
    flat = rnd.random() < 0.3
    ops += [["reshape", [-1, ops[1][1] * ops[2][1]]]] * flat
    check_shards(
        {"shape": [2, rnd.randint(10, 40), rnd.randint(10, 20)], "ops": ops},
        rnd.randint(1, 12),
        0 if flat else rnd.choice([1, 2]),
    )


@settings(max_examples=150)
@given(drawn.randoms)
def test_a_window_view_has_tight_halos(rnd):
    check_windows(rnd)


@settings(max_examples=60)
@given(drawn.randoms)
def test_a_large_im2col_view_has_tight_halos(rnd):
    def per_axis(*values):
        return [rnd.choice(values) for _ in range(2)]

    shape = (rnd.randint(1, 3), rnd.randint(1, 3), rnd.randint(40, 130), rnd.randint(40, 130))
    view = vs.im2col(shape, per_axis(1, 2, 3, 3), per_axis(1, 1, 2, 3), per_axis(0, 1, 1, (3, 0)), per_axis(1, 1, 3))
    offsets = vs.offsets(view)
    for _, source, target in view.shard(rnd.randint(1, 7), axis=0):
        cells = np.unravel_index(offsets[target][offsets[target] >= 0], shape)
        assert source == tuple(slice(k.min(), k.max() + 1) for k in cells)


def test_padding_that_keeps_the_size_does_not_hide_the_rows():
    view = vs.im2col((1, 3, 224, 224), 3, padding=1)
    assert [shard.source[2] for shard in view.shard(2, axis=0)] == [slice(0, 113), slice(111, 224)]
    index = view.index()
    row, tap = index.variables
    assert (index.coordinates[0], index.coordinates[3]) == (0, vs.mod(row, 224) + vs.mod(tap, 3) - 1)


def test_a_huge_view_is_not_listed():
    windows = vs.View.contiguous((10**12, 4)).pad([(3, 3), (0, 0)]).window(4, axis=0, step=2, dilation=2)
    half = 5 * 10**11
    assert [shard.source[0] for shard in windows.shard(2, axis=0)] == [slice(1, half + 2), slice(half - 3, 10**12)]


def test_a_box_that_cuts_many_split_axes_is_still_covered():
    order = [axis ^ 1 for axis in range(12)]
    view = vs.View.contiguous([5] * 12).permute(order).reshape([25] * 6)
    # Cells 9 to 16 of each axis are the end of row 1, all of row 2 and the start of row 3.
    assert Footprint(stack_of(view)).of(((9, 17),) * 6) == ((0, 5), (1, 4)) * 6


def test_several_axes_give_a_grid():
    shards = vs.View.contiguous((4, 6)).T.shard((3, 2), axis=(0, 1))
    assert len(shards) == 6
    assert shards[3][1:] == ((slice(2, 4), slice(2, 4)), (slice(2, 4), slice(2, 4)))
    assert shards[4].source == (slice(0, 2), slice(4, 6))


@pytest.mark.parametrize(
    ("shape", "parts", "axis", "error"),
    [(4, 0, 0, vs.ShapeError), (4, 2, 1, IndexError), (4, 2**40, 0, vs.LimitError), (vs.dim("n"), 2, 0, vs.BindError)],
)
def test_refusals(shape, parts, axis, error):
    with pytest.raises(error):
        vs.View.contiguous(shape).shard(parts, axis=axis)


def test_a_deep_stack_is_cut_without_a_long_search(monkeypatch):
    view, boxes, ranges_over = vs.View.contiguous((30, 77)), [], footprint.ranges_over
    while len(view.blocks) < 41:
        view = view.T.reshape((30, 77) if len(view.blocks) % 3 else (55, 42))
    monkeypatch.setattr(footprint, "ranges_over", lambda *arguments: boxes.append(1) or ranges_over(*arguments))
    x = np.arange(30 * 77).reshape(30, 77)
    parts = [vs.gather(x[source], part) for part, source, _ in view.shard(8, axis=0)]
    assert_same(np.concatenate(parts), vs.offsets(view))
    assert 0 < len(boxes) < 500
