import math

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn
from viewstack import View

N, H, W = vs.dim("N"), vs.dim("H"), vs.dim("W")
IMAGE = View.contiguous((2, 3, 9, 8))
NO_PAD = (0, 0)


def check_recognized(rnd):
    count = rnd.randint(1, 3)
    kernel, stride, dilation = ([rnd.randint(least, 4) for _ in range(count)] for least in (2, 1, 1))
    reach = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    given_padding = [(rnd.randint(0, r // 2), rnd.randint(0, r // 2)) for r in reach]
    sizes = [r + s + rnd.randint(0, 6) for r, s in zip(reach, stride, strict=True)]
    padding = tuple(
        (left, max(right - (n + left + right - r) % s, 0))
        for n, r, s, (left, right) in zip(sizes, reach, stride, given_padding, strict=True)
    )
    shape, axes = (rnd.randint(1, 3), rnd.randint(1, 4), *sizes), tuple(range(2, 2 + count))
    expected = (axes, tuple(kernel), tuple(stride), tuple(dilation), padding)
    patches = vs.im2col(shape, kernel, stride, given_padding, dilation)
    padded = View.contiguous(math.prod(shape)).reshape(shape).pad([NO_PAD, NO_PAD, *given_padding])
    by_hand = padded.window(kernel, axis=axes, step=stride, dilation=dilation)
    assert vs.loads(vs.dumps(patches)).windows() == expected
    assert by_hand.expand((5, *by_hand.shape)).windows(shape) == expected
    assert by_hand.reshape(-1, axes=(0, 2 + count)).simplify().windows(shape) == expected


@settings(max_examples=200)
@given(drawn.randoms)
def test_windows_are_found_however_they_were_built(rnd):
    check_recognized(rnd)


def cells_of(found, source):
    """The offsets of the windows that `found` describes."""
    cells = np.arange(math.prod(source)).reshape(source)
    for axis, kernel, stride, dilation, padding in zip(*found, strict=True):
        cells = oracle.apply(cells, ["pad", [padding if k == axis else NO_PAD for k in range(cells.ndim)]])
        cells = oracle.apply(cells, ["window", kernel, {"axis": axis, "step": stride, "dilation": dilation}])
    return cells


def assert_reads_those_windows(offsets, found, source, note):
    """Axes may be reordered and broadcast, so compare how often each cell is read."""
    cells = cells_of(found, source)
    counts = [np.bincount(a.reshape(-1) + 1, minlength=math.prod(source) + 1) for a in (offsets, cells)]
    assert offsets.size % cells.size == 0, note
    np.testing.assert_array_equal(counts[0], counts[1] * (offsets.size // cells.size), str(note))


@pytest.mark.parametrize(("size", "stride"), [(5, 2), (7, 4)])
def test_a_lone_window_has_a_stride_that_leaves_no_room_for_another(size, stride):
    view = View.contiguous(size).window(4, axis=0, step=9)
    assert view.windows() == ((0,), (4,), (stride,), (1,), (NO_PAD,))
    assert View.contiguous(size).window(4, axis=0, step=stride) == view


@settings(max_examples=1000)
@given(drawn.randoms)
def test_the_windows_that_are_reported_rebuild_the_view(rnd):
    chain = drawn.legal_chain(rnd, length=3)
    if found := chains.build(chain).windows():
        assert_reads_those_windows(oracle.offsets(chain), found, chain["shape"], chain)


def test_tinygrads_chains():
    checked = 0
    for chain in chains.read(chains.CORPUS[0]):
        source = chain["ops"][0][1]
        if chain["name"] in ("conv1d", "conv2d", "conv3d", "avg_pool", "unfold") and math.prod(source) > 300:
            found = chains.build(chain).windows(source)
            assert found is not None, chain
            assert_reads_those_windows(oracle.offsets(chain), found, source, chain)
            checked += 1
    assert checked > 20


@pytest.mark.parametrize("stride", [1, 2])
def test_symbolic_im2col(stride):
    found = vs.im2col((N, 3, H, W), (3, 5), stride, [(1, 1), (2, 2)]).windows()
    assert found[:4] == ((2, 3), (3, 5), (stride, stride), (1, 1))
    assert found.padding[0][0] == 1
    for size, after in [(8, 2 - stride), (9, 1)]:
        assert (found.padding[0][1] + 0 * H).subs(H, size) == after


def test_a_symbolic_kernel():
    k, s = vs.dim("k"), vs.dim("s")
    assert View.contiguous((N, H)).window(k, axis=1, step=s).windows() == ((1,), (k,), (s,), (1,), ((0, 0),))
    assert vs.im2col((N, 3, H, W), 3, s, 1).windows()[:4] == ((2, 3), (3, 3), (s, s), (1, 1))


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (vs.im2col((2, 3, 8, 8), 1, 2), ((2, 3), (1, 1), (2, 2), (1, 1), (NO_PAD, NO_PAD))),
        (vs.im2col((1, 3, 8, 8), (3, 1), 2, 1), ((2, 3), (3, 1), (2, 2), (1, 1), ((1, 0), (1, 0)))),
        (vs.im2col((1, 3, 8, 5), 3, dilation=2), ((2, 3), (3, 3), (1, 1), (2, 2), (NO_PAD, NO_PAD))),
        (vs.im2col((1, 3, 8, 8), 4, 4), ((2, 3), (4, 4), (4, 4), (1, 1), (NO_PAD, NO_PAD))),
        (vs.im2col((2, 3, 8, 8), 2, 2, 2), ((2, 3), (2, 2), (2, 2), (1, 1), ((2, 2), (2, 2)))),
        (vs.im2col((1, 4, 1, 8), 3, 1, 1), ((2, 3), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))),
        (vs.im2col((1, 1, 1), 3, 2, 2), ((2,), (3,), (2,), (1,), ((2, 2),))),
        (vs.im2col((1, 1, 2), 2, 2, 2), ((2,), (2,), (2,), (1,), ((2, 2),))),
        (IMAGE.window(1, axis=3, step=3, dilation=5), ((3,), (1,), (3,), (1,), (NO_PAD,))),
        (IMAGE.window(5, axis=2, step=4, dilation=2), ((2,), (5,), (1,), (2,), (NO_PAD,))),
        (IMAGE.window(3, axis=3).swapaxes(3, 4), ((3,), (6,), (1,), (1,), (NO_PAD,))),
    ],
)
def test_single_taps_single_windows_and_the_later_axis(view, expected):
    assert view.windows() == expected


@pytest.mark.parametrize(
    "view",
    [
        IMAGE,
        IMAGE.T,
        IMAGE[..., ::2],
        IMAGE[..., ::2].unsqueeze(0),
        View.contiguous(N).pad([(0, 1)]).repeat(N, axis=0),
        IMAGE.pad([NO_PAD, NO_PAD, (1, 1), (1, 1)]),
        IMAGE.window(3, axis=3).flip(4),
        IMAGE.window(3, axis=3)[..., 1:, :],
        IMAGE.window(3, axis=3)[..., :-1, :],
        IMAGE.window(3, axis=3)[1:],
        IMAGE.window(3, axis=3).pad([NO_PAD] * 4 + [(1, 0)]),
        IMAGE.window(3, axis=3).window(2, axis=3),
        IMAGE.pad([NO_PAD] * 3 + [(0, -1)]).pad([NO_PAD] * 3 + [(1, 2)]).window(3, axis=3),
        IMAGE.roll(1, axis=3).window(3, axis=3),
        IMAGE.dilate(2, axis=3).window(3, axis=3),
        IMAGE.reshape((2, 3, 72)).window(3, axis=2),
        IMAGE.window(3, axis=(2, 3)).diagonal(0, 4, 5),
        IMAGE[:0].window(3, axis=3),
    ],
)
def test_near_misses(view):
    assert view.windows() is None


def test_a_source_shape_must_fit():
    with pytest.raises(vs.ShapeError, match="has 6 cells, and the source has 432"):
        IMAGE.windows((2, 3))
