import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn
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
        ((1, 1, 8), (2, 2), {}, "2 values for 1 axes"),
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
