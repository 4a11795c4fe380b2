import numpy as np
import pytest
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs
from tests.support import drawn
from tests.support.chains import assert_same
from tests.support.op_checks import check_avg_pool, check_max_pool


@pytest.mark.parametrize("check", [check_max_pool, check_avg_pool])
@settings(max_examples=80)
@given(rnd=drawn.randoms)
def test_random_pools_match_the_definition(check, rnd):
    check(rnd)


@pytest.mark.parametrize("check", [check_max_pool, check_avg_pool])
@settings(max_examples=10)
@given(rnd=drawn.randoms)
def test_in_the_executor(worker, check, rnd):
    check(rnd, worker)


def test_ceil_mode_drops_a_window_that_starts_in_the_padding():
    x, options = np.array([[[1.0, 2, 3, 4, 5]]]), {"stride": 2, "padding": 1, "ceil_mode": True}
    assert vs.max_pool(x, 2, **options).tolist() == [[[1, 3, 5]]]
    assert vs.avg_pool(x, 2, **options).tolist() == [[[0.5, 2.5, 4.5]]]
    assert vs.avg_pool(x, 2, ceil_mode=True).tolist() == [[[1.5, 3.5, 5]]]


def test_padding_never_wins():
    assert vs.max_pool(np.full((1, 1, 2), -np.inf), 3, stride=1, padding=1).tolist() == [[[-np.inf] * 2]]
    assert vs.max_pool(np.full((1, 1, 2), -(2**62) - 1), 3, stride=1, padding=1).tolist() == [[[-(2**62) - 1] * 2]]
    assert vs.max_pool(np.array([[[False, False, True]]]), 2, padding=1).tolist() == [[[False, True]]]


@pytest.mark.parametrize("function", [vs.max_pool, vs.avg_pool])
@pytest.mark.parametrize(
    ("x", "kernel", "options", "message"),
    [
        ((8, 8), 2, {}, "a batch axis, a channel axis"),
        ((1, 1, 8), 9, {}, "spans 9 cells, and axis 2 has 8"),
        ((1, 1, 8), 3, {"padding": 2}, "more than half"),
        ((1, 1, 8), (2, 2, 2), {}, "3 values for 1 axes"),
        ((1, 1, 8), 2, {"padding": [(0, 2)]}, "could hold a window"),
        ((1, 1, 8), 0, {}, "kernel must be at least 1"),
        ((1, 0, 8), 2, {}, "only the batch axis"),
    ],
)
def test_bad_arguments_name_their_cause(function, x, kernel, options, message):
    with pytest.raises(vs.ShapeError, match=message):
        function(np.ones(x), kernel, **options)


def test_a_stride_past_64_bits_is_refused():
    with pytest.raises(vs.LimitError, match="the stride needs 64 bits"):
        vs.avg_pool(np.ones((1, 1, 8)), 2, stride=2**63)


@settings(max_examples=60)
@given(drawn.randoms)
def test_long_axes_list_only_the_windows_at_their_ends(rnd):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("viewstack.ops.pool._LISTED_WINDOWS", 0)
        check_avg_pool(rnd)


def test_same_padding():
    assert vs.max_pool([1, 5, 2, 4, 3], 2, stride=1, padding="same").tolist() == [5, 5, 4, 4, 3]
    assert vs.avg_pool([2.0, 4, 6], 2, padding="same", count_include_pad=False).tolist() == [3, 6]


@pytest.mark.parametrize("size", [7, 900])
@pytest.mark.parametrize("widths", [(3, 0), (0, 3), (1, 2)])
def test_a_pair_of_widths(rng, size, widths):
    x, options = rng.integers(0, 9, (2, size)).astype("f8"), {"stride": 1, "padding": [widths]}
    windows = sliding_window_view(np.pad(x, [(0, 0), widths], constant_values=np.nan), 4, 1)
    assert_same(vs.max_pool(x, (4,), **options), np.nanmax(windows, 2))
    assert_same(vs.avg_pool(x, (4,), **options), np.nansum(windows, 2) / 4)
    assert_same(vs.avg_pool(x, (4,), count_include_pad=False, **options), np.nanmean(windows, 2))


@pytest.mark.parametrize("function", [vs.max_pool, vs.avg_pool])
@pytest.mark.parametrize("last", [False, True])
def test_a_tuple_for_the_kernel_lets_the_batch_axis_go(rng, function, last):
    x = rng.random((3, 6, 4))
    assert_same(function(x, (2, 2), channels_last=last), function(x[None], 2, channels_last=last)[0])
    assert function(x, 2).shape == (3, 6, 2)
