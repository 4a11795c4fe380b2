"""Arrays large enough for the paths that small ones never take."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import reference
from tests.support.chains import assert_same
from tests.support.memory import traced_once_compiled
from tests.support.numpy_chains import draw_chain
from tests.support.reference import whole_numbers


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_chains_match_the_same_steps_in_numpy(rng, seed):
    chain = draw_chain(seed, 150_000)
    x, y = (whole_numbers(rng, shape) for shape in (chain.view.source_shape, chain.view.shape))
    dense, axis = chain.forward(x), seed % chain.view.ndim
    assert_same(vs.gather(x, chain.view), dense, chain)
    assert_same(vs.scatter_add(y, chain.view), chain.adjoint(y), chain)
    assert_same(vs.lazy(x, chain.view).sum(axis), dense.sum(axis), chain)
    assert vs.lazy(x, chain.view).min() == dense.min()


@pytest.mark.parametrize("algorithm", ["direct", "auto"])
@pytest.mark.parametrize("upsampled", [False, True])
@pytest.mark.parametrize(("mode", "numpy_mode"), [("zeros", "constant"), ("reflect", "reflect")])
def test_scratch_does_not_grow_with_the_image(rng, algorithm, upsampled, mode, numpy_mode):
    w, scratch = whole_numbers(rng, (16, 16, 3, 3)), []
    for rows in (1536, 6144):
        x = whole_numbers(rng, (1, 16, rows // (1 + upsampled), 40))
        dense, image = (x.repeat(2, 2), vs.lazy(x).repeat(2, 2)) if upsampled else (x, x)
        layer = vs.Conv(w, padding=1, padding_mode=mode, algorithm=algorithm, threads=2)
        y, peak = traced_once_compiled(partial(layer, image))
        scratch.append(peak - y.nbytes)
        expected = reference.conv(dense, w, stride=(1, 1), padding=[(1, 1)] * 2, dilation=(1, 1), mode=numpy_mode)
        np.testing.assert_allclose(y, expected, rtol=0, atol=0.01)
    assert scratch[1] < 2**22


def test_neither_packing_nor_threads_change_how_a_layer_rounds(rng):
    x, w = rng.standard_normal((1, 300, 25, 49), np.float32), rng.standard_normal((200, 300, 3, 3), np.float32)
    assert_same(vs.Conv(w, padding=1, threads=2)(x), vs.conv(np.asfortranarray(x), w, padding=1, threads=1))


@pytest.mark.parametrize(
    ("shape", "sides"), [((90, 130), (17, 31)), ((70, 70), (63, 63)), ((5000,), (502,)), ((20, 30, 40), (5, 7, 4))]
)
@pytest.mark.parametrize("stride", [1, 2])
def test_large_boxes(rng, shape, sides, stride):
    x, widths, taps = whole_numbers(rng, shape), [side // 2 for side in sides], tuple(range(-len(sides), 0))
    x[tuple(widths)] = 50

    def windows(fill):
        padded = np.pad(x, [(width, width) for width in widths], constant_values=fill)
        return sliding_window_view(padded, sides)[(slice(None, None, stride),) * len(sides)]

    assert_same(vs.max_pool(x[None], sides, stride=stride, padding=widths)[0], windows(-np.inf).max(taps))
    mean = vs.avg_pool(x[None], sides, stride=stride, padding=widths)[0]
    np.testing.assert_allclose(mean, windows(0).mean(taps, np.float64), rtol=1e-6)


@pytest.mark.parametrize("taps", [24, 47, 200])
@pytest.mark.parametrize("step", [1, -1])
def test_long_windows_in_either_direction(rng, taps, step):
    x = whole_numbers(rng, (3, 700), np.int16) * 1000
    for windows in (sliding_window_view(x[:, ::step], taps, 1), sliding_window_view(x, taps, 1)[..., ::step]):
        assert_same(vs.lazy(windows).sum(2, dtype=np.int64), windows.sum(2, np.int64))
        assert_same(vs.lazy(windows).min(2), windows.min(2))
        assert_same(vs.lazy(windows).sum((0, 2)), windows.sum((0, 2)))


def test_windows_that_share_cells_are_each_added(rng):
    """The source of the scatter is read in place, and its target has a division."""
    y = sliding_window_view(whole_numbers(rng, 40_002), 3)
    view = vs.View.contiguous((20_002,)).repeat(2, 0)[1:-1].window(3, axis=0)
    expected = np.bincount(vs.offsets(view).ravel(), y.ravel()).astype(np.float32)
    assert_same(vs.scatter_add(y, view), expected)
    assert_same(vs.scatter_add(np.broadcast_to(np.float32(1), y.shape), view)[2:-2], np.full(19_998, 6, np.float32))


def test_a_deep_sum_through_padding(rng):
    x = whole_numbers(rng, (4000, 2, 625))
    assert vs.lazy(x, fill=1).pad([(0, 1), (2, 2), (0, 0)]).sum() == x.sum(dtype=int) + (4001 * 6 - 8000) * 625


def test_a_very_deep_product_is_added_up_in_parts(rng):
    x, w, bias = whole_numbers(rng, (2, 3, 700_003)), whole_numbers(rng, (5, 3, 700_001)), whole_numbers(rng, 5)
    expected = np.einsum("ncpk,fck->nfp", sliding_window_view(x, 700_001, 2), w, dtype=float) + bias[:, None]
    assert_same(vs.Conv(w, bias)(x), expected.astype(np.float32))
    tall = rng.standard_normal((3_000_000, 4))
    one, two = (vs.einsum("ki,kj->ij", tall, tall, threads=threads) for threads in (1, 2))
    np.testing.assert_allclose(one, tall.T @ tall, rtol=0, atol=1e-6)
    assert_same(one, two)
