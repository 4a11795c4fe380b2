import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import drawn, reference
from tests.chains import assert_same


def draw_pool(rnd, dilations):
    rng = np.random.default_rng(rnd.getrandbits(32))
    count = rnd.choice([1, 2, 2, 3])
    choices = [1, 2, 3, 3, 4], [1, 2, 2, 3, 5], dilations
    kernel, stride, dilation = ([rnd.choice(values) for _ in range(count)] for values in choices)
    sizes = [d * (k - 1) + 1 + rnd.randint(0, (200, 35, 6)[count - 1]) for k, d in zip(kernel, dilation, strict=True)]
    x = reference.whole_numbers(rng, (rnd.choice([1, 2]), rnd.choice([1, 3, 40]), *sizes), np.float64)
    options = {"stride": stride, "padding": [rnd.randint(0, k // 2) for k in kernel], "ceil_mode": rnd.random() < 0.5}
    return x, kernel, dilation, options


def _run(rnd, function, x, kernel, relay, **options):
    if rnd.random() < 0.6:
        return function(relay(rnd, x), kernel, **options)
    return np.moveaxis(function(relay(rnd, np.moveaxis(x, 1, -1).copy()), kernel, channels_last=True, **options), -1, 1)


def check_max_pool(rnd, executor=None, relay=reference.relaid):
    x, kernel, dilation, options = draw_pool(rnd, [1, 1, 2])
    dtype = np.dtype(rnd.choice(["f4", "f4", "f8", "f2", "i1", "u2", "i8"]))
    x, lowest = (x + 4 * (dtype.kind == "u")).astype(dtype), -np.inf if dtype.kind == "f" else np.iinfo(dtype).min
    if dtype.kind == "f":
        x.flat[rnd.randrange(x.size)] = np.nan
    expected = reference.pool(x, lambda cells, _: cells.max(-1, initial=lowest), kernel, dilation=dilation, **options)
    y = _run(rnd, vs.max_pool, x, kernel, relay, dilation=dilation, executor=executor, **options)
    assert y.dtype.newbyteorder("=") == dtype
    np.testing.assert_array_equal(y.astype(dtype), expected.astype(dtype), strict=True)


def check_avg_pool(rnd, executor=None, relay=reference.relaid):
    x, kernel, dilation, options = draw_pool(rnd, [1])
    x, padded = x.astype(rnd.choice(["f4", "f8", "i2"])), rnd.random() < 0.5

    def mean(cells, count):
        return cells.sum(-1) / (count if padded else cells.shape[-1])

    expected = reference.pool(x, mean, kernel, dilation=dilation, **options).astype(np.result_type(x, np.float32))
    assert_same(
        _run(rnd, vs.avg_pool, x, kernel, relay, count_include_pad=padded, executor=executor, **options), expected
    )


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
