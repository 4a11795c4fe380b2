import copy
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import chains, drawn
from tests.support.chains import assert_same
from viewstack import Block, RDim, View

CUBE = View.contiguous((2, 3, 4))
CELLS = np.arange(24, dtype=np.int64).reshape(2, 3, 4)
NO_PAD = (0, 0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda v: v.T, lambda a: a.T),
        (lambda v: v.swapaxes(0, -1), lambda a: a.swapaxes(0, -1)),
        (lambda v: v[:1, :, 3:].squeeze(), lambda a: a[:1, :, 3:].squeeze()),
        (lambda v: v[:1, :, 3:].squeeze(-1), lambda a: a[:1, :, 3:].squeeze(-1)),
        (lambda v: v.unsqueeze(-2), lambda a: a[:, :, None]),
        (lambda v: v.narrow(2, -3, 2), lambda a: a[:, :, 1:3]),
        (lambda v: v.tile((2, 1, 1, 3)), lambda a: np.tile(a, (2, 1, 1, 3))),
        (lambda v: v.tile(0), lambda a: np.tile(a, 0)),
        (lambda v: v.repeat(0, axis=1), lambda a: a.repeat(0, axis=1)),
        (lambda v: v.diagonal(1, 2, 1), lambda a: a.diagonal(1, 2, 1)),
        (lambda v: v.flip(), np.flip),
        (lambda v: v.flip(-1), lambda a: np.flip(a, -1)),
        (lambda v: v.roll((1, -2), axis=(1, 2)), lambda a: np.roll(a, (1, -2), (1, 2))),
        (lambda v: v[None, ..., -1], lambda a: a[None, ..., -1]),
        (lambda v: v[1, None, ::-2, np.int8(2)], lambda a: a[1, None, ::-2, 2]),
        (lambda v: v[1, 2, 3], lambda a: a[1, 2, 3]),
        (lambda v: v[:, 10**30 :: -(10**30)], lambda a: a[:, 2:]),
        (lambda v: v.window((2, 3), axis=(-2, -1)), lambda a: sliding_window_view(a, (2, 3), (-2, -1))),
        (lambda v: v.window(2, axis=(2, 2)), lambda a: sliding_window_view(a, (2, 2), (2, 2))),
        (lambda v: v.reshape((2, -1), axes=(1, 3)), lambda a: a.reshape(2, 2, 6)),
        (lambda v: v.reshape(-1, axes=(-3, -1)), lambda a: a.reshape(6, 4)),
        (lambda v: v.reshape(np.array([4, 6])), lambda a: a.reshape(4, 6)),
    ],
)
def test_ops_match_numpy(ours, theirs):
    assert_same(vs.offsets(ours(CUBE)), np.asarray(theirs(CELLS)))
    padded = View.contiguous((2, 2, 2)).pad([NO_PAD, (1, 0), (1, 1)])
    cells = np.pad(np.arange(8, dtype=np.int64).reshape(2, 2, 2), [NO_PAD, (1, 0), (1, 1)], constant_values=-1)
    assert_same(vs.offsets(ours(padded)), np.asarray(theirs(cells)))


def test_every_small_slice_of_a_padded_axis():
    view, cells = View.contiguous(3).pad([(2, 1)]), np.array([-1, -1, 0, 1, 2, -1], np.int64)
    ends = [None, *range(-8, 8)]
    for key in itertools.starmap(slice, itertools.product(ends, ends, [None, 2, 3, -1, -2, 7])):
        assert len(view[key].blocks) == 1
        assert_same(chains.walk_blocks(view[key]), cells[key], key)


@settings(max_examples=500)
@given(drawn.randoms)
def test_a_reshape_stays_in_place_whenever_numpys_needs_no_copy(rnd):
    shape = [rnd.choice([1, 2, 3, 4, 6]) for _ in range(rnd.randint(1, 4))]
    order, key = rnd.sample(range(len(shape)), len(shape)), slice(None, None, rnd.choice([1, 1, 2, -1]))
    array, view = (
        np.arange(np.prod(shape)).reshape(shape).transpose(order)[key],
        View.contiguous(shape).permute(order)[key],
    )
    if rnd.random() < 0.3:
        array, view = np.broadcast_to(array, (2, 3, *array.shape)), view.expand((2, 3, *view.shape))
    target = drawn.factors(rnd, array.size)
    assert len(view.reshape(target).blocks) == (1 if np.shares_memory(array.reshape(target), array) else 2)


def test_a_reshape_leaves_untouched_padded_axes_alone():
    view = View.contiguous((2, 3, 5, 4, 6)).pad([NO_PAD, NO_PAD, (1, 2), NO_PAD, NO_PAD]).reshape((6, 8, 3, 8))
    assert view.blocks == (Block((RDim(6, 120), RDim(8, 24, 1, 2), RDim(3, 8), RDim(8, 1))),)


def test_reshaping_back_removes_the_pushed_block():
    assert CUBE.T.reshape(-1).reshape((4, 3, 2)) == CUBE.T


def test_a_crop_moves_the_offset():
    assert View.contiguous(6).pad([(-2, 0)]).pad([(1, 0)]).blocks == (Block((RDim(5, 1, 1, 0),), 2),)


def test_rank_zero_size_zero_and_all_padding():
    assert_same(vs.offsets(View.contiguous(())), np.array(0, np.int64))
    assert vs.offsets(View.contiguous((3, 0)).reshape((0, 5, 2))).shape == (0, 5, 2)
    blank = View.contiguous(0).pad([(1, 1)])
    assert_same(vs.gather(np.empty(0), blank, 7), np.array([7.0, 7.0]))
    assert_same(vs.offsets(blank[0]), np.array(-1, np.int64))
    assert blank[0].expand((2,)) == blank


def test_an_op_that_changes_nothing_returns_self():
    view = View.contiguous((1, vs.dim("n"), 3)).pad([NO_PAD, NO_PAD, (1, 1)])
    same = [view[...], view[:, ::1], view.reshape(view.shape), view.permute((0, 1, 2)), view.flip(0), view.bind()]
    same += [view.pad([NO_PAD] * 3), view.expand(view.shape), view.roll(5, axis=2), view.dilate(1, axis=1)]
    assert all(other is view for other in [*same, view.tile(1), view.repeat(1, axis=1)])


def test_views_are_values():
    view = CUBE.T.reshape(-1)
    assert len({view, CUBE.T.reshape(24), pickle.loads(pickle.dumps(view)), copy.deepcopy(view)}) == 1
    assert View.strided((1, 4), (99, 1)) == View.strided((1, 4), (5, 1))
    assert CUBE.reshape(24) != View.contiguous(24)
    with pytest.raises(AttributeError):
        view._stack = None
    with pytest.raises(TypeError):
        iter(view)


def test_constructors_default_to_the_smallest_flat_source():
    view = View.strided((2, 3), (-4, 1), offset=5)
    assert view.source_shape == (8,)
    assert vs.offsets(view).tolist() == [[5, 6, 7], [1, 2, 3]]
    assert View.strided((0, 3), (-4, 1)).source_shape == (0,)
    stacked = View.from_blocks([Block([RDim(3, 2, 1, 0)]), Block([RDim(2, 0), RDim(3, 1)])])
    assert (stacked.source_shape, vs.offsets(stacked).tolist()) == ((3,), [[-1, 0, 2]] * 2)


def test_offsets_past_32_bits_are_exact():
    corner = View.contiguous((2**31, 2**31)).T.reshape(-1)[-3:]
    assert vs.offsets(corner).tolist() == [2**62 - 1 - k * 2**31 for k in (2, 1, 0)]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: CUBE.reshape((5, -1)), r"cannot reshape \(2, 3, 4\) to \(5, -1\): 24 is not a multiple of 5"),
        (lambda: CUBE.reshape((5, 5)), r"\) to \(5, 5\): 24 elements are not 25"),
        (lambda: CUBE.reshape((-1, -1)), "only one size may be -1"),
        (lambda: CUBE.reshape((-2, 12)), "axis 0 has the negative size -2"),
        (lambda: CUBE[:0].reshape((0, -1)), "-1 is ambiguous"),
        (lambda: CUBE.reshape((2.0, 12)), "must be an integer, not 2.0"),
        (lambda: CUBE.reshape((True, 24)), "must be an integer, not True"),
        (lambda: CUBE.reshape((np.True_, 24)), "must be an integer, not np.True_"),
        (lambda: CUBE.reshape(6, axes=(2, 1)), r"axes=\(2, 1\) is not a run"),
        (lambda: CUBE.permute((0, 1)), "cannot permute.*each of the 3 axes"),
        (lambda: CUBE.permute((0, 1, -2)), "axis 1 is repeated"),
        (lambda: CUBE.flip(vs.dim("k")), "an axis number must be an integer"),
        (lambda: CUBE.expand((2, 5, 4)), "cannot expand.*axis 1 .* is 5, and 3 is not 1"),
        (lambda: CUBE.expand((3, 4)), "fewer axes"),
        (lambda: CUBE.pad([NO_PAD, (-2, -2), NO_PAD]), r"cannot pad.*\(-2, -2\) crops more than the 3 cells of axis 1"),
        (lambda: CUBE.pad([NO_PAD]), "one pair for each of the 3 axes"),
        (lambda: CUBE.pad([1, 2, 3]), "axis 0 must be a pair"),
        (lambda: CUBE.shrink([(0, 2), (0, 3), (1, 5)]), r"cannot shrink.*\(1, 5\) .* axis 2, of size 4"),
        (lambda: CUBE[:, ::0], "step on axis 1 is zero"),
        (lambda: CUBE[[0, 1]], "index on axis 0 must be an integer"),
        (lambda: CUBE.window(3, axis=2, dilation=2), "cannot window.*spans 5 cells, and axis 2 has 4"),
        (lambda: CUBE.window(2, axis=1, step=0), "step on axis 1 must be at least 1, not 0"),
        (lambda: CUBE.window((2, 2, 2), axis=(1, 2)), "3 values for 2 axes"),
        (lambda: CUBE.affine([(2, 1)], axis=0, divisor=0), "divisor must be at least 1, not 0"),
        (lambda: CUBE.dilate(0, axis=1), "cannot dilate.*axis 1 must be at least 1, not 0"),
        (lambda: CUBE.repeat(-1, axis=1), "cannot repeat.*axis 1 must be at least 0, not -1"),
        (lambda: CUBE.squeeze(1), "axis 1 has size 3, not 1"),
        (lambda: CUBE.narrow(1, 2, 2), "axis 1, of size 3"),
        (lambda: View.contiguous((2, -1)), "axis 1 must be at least 0, not -1"),
        (lambda: View.contiguous("23"), "must be an integer"),
        (lambda: View.strided((2, 3), (1,)), "differ in length"),
        (lambda: View.strided((2,), (-1,)), "reads offsets -1 to 0"),
        (lambda: View.strided((2, 3), (3, 1), 1, (2, 3)), "reads offsets 1 to 6, and the source has 6 cells"),
        (lambda: View.from_blocks([]), "at least one block"),
        (lambda: View.from_blocks([Block([RDim(2, 1, 2, 1)])]), "pads must fit"),
        (lambda: View.from_blocks([Block([RDim(2, 1)]), Block([RDim(3, 1)])]), "block 0 has 2 cells"),
        (lambda: View.from_blocks([(RDim(2, 1),)]), "expected a Block"),
        (lambda: vs.im2col((3, 8), 3), r"\(N, C, \*spatial\)"),
    ],
)
def test_bad_arguments_name_the_op_the_axis_and_the_values(attempt, message):
    with pytest.raises(vs.ShapeError, match=message):
        attempt()


@pytest.mark.parametrize("key", [2, (0, -4), (0, 0, 0, 0), (..., ...)])
def test_an_index_out_of_range_is_also_an_index_error(key):
    with pytest.raises(IndexError) as caught:
        CUBE[key]
    assert isinstance(caught.value, vs.ShapeError)


def grow(view):
    while True:
        view = view.reshape((2, 3)).T


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: View.contiguous((2**32, 2**31)), "63"),
        (lambda: CUBE.expand((2**60, 2, 3, 4)), "63"),
        (lambda: View.strided((3,), (2**62,)), "63"),
        (lambda: View.contiguous((vs.dim("n"), 4)).bind(n=2**62), "63"),
        (lambda: View.contiguous([1] * 65), "limit of 64"),
        (lambda: View.contiguous(itertools.count()), "limit of 64"),
        (lambda: View.contiguous([vs.dim(f"n{k}") + 1 for k in range(40)]), "terms"),
        (lambda: grow(View.contiguous(6)), "blocks is 257"),
        (lambda: vs.offsets(View.contiguous(2**62)), "does not fit in memory"),
    ],
)
def test_limits(attempt, message):
    with pytest.raises(vs.LimitError, match=message):
        attempt()
