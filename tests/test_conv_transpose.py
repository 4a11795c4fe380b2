import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import drawn, reference
from tests.chains import assert_same
from tests.reference import whole_numbers


def draw_layer(rnd):
    rng = np.random.default_rng(rnd.getrandbits(32))
    count, groups = rnd.choice([1, 2, 2, 3]), rnd.choice([1, 1, 3])
    choices = [1, 2, 3, 4, 7 if count == 1 else 2], [1, 2, 2, 3, 4], [1, 1, 2, 3]
    kernel, stride, dilation = ([rnd.choice(values) for _ in range(count)] for values in choices)
    sizes = [rnd.randint(1, (90, 12, 4)[count - 1]) for _ in range(count)]
    whole = [(n - 1) * s + (k - 1) * d for n, s, k, d in zip(sizes, stride, kernel, dilation, strict=True)]
    options = {
        "stride": stride,
        "padding": [rnd.randint(0, min(n // 2, 4)) for n in whole],
        "output_padding": [rnd.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)],
        "dilation": dilation,
        "groups": groups,
    }
    channels, filters, dtype = rnd.choice([1, 3, 20]), rnd.choice([1, 2, 19]), rnd.choice([np.float32, np.float64])
    x = whole_numbers(rng, (rnd.choice([1, 2]), groups * channels, *sizes), dtype)
    w = whole_numbers(rng, (groups * channels, filters, *kernel), dtype)
    return x, w, rnd.choice([None, whole_numbers(rng, groups * filters, dtype)]), options


def check_transpose(rnd, executor=None, relay=reference.relaid):
    x, w, bias, options = draw_layer(rnd)
    expected, last = reference.conv_transpose(x, w, bias, **options).astype(x.dtype), rnd.random() < 0.3
    if last:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    out = relay(rnd, np.full(expected.shape, 77, x.dtype))
    options |= {"channels_last": last, "executor": executor, "dtype": out.dtype}
    assert vs.conv_transpose(relay(rnd, x), relay(rnd, w), bias, out=out, **options) is out
    assert_same(out.astype(x.dtype), expected, options)


@settings(max_examples=100)
@given(drawn.randoms)
def test_random_layers_match_the_definition(rnd):
    check_transpose(rnd)


@settings(max_examples=10)
@given(rnd=drawn.randoms)
def test_in_the_executor(worker, rnd):
    check_transpose(rnd, worker)


@pytest.mark.parametrize(("stride", "dilation"), [(2, 2), (2, 3), (3, 2), (4, 6)])
def test_stride_with_dilation(rng, stride, dilation):
    x, w = whole_numbers(rng, (1, 2, 6)), whole_numbers(rng, (2, 3, 4))
    options = {"stride": [stride], "dilation": [dilation], "padding": [2], "output_padding": [1]}
    assert_same(vs.conv_transpose(x, w, **options), reference.conv_transpose(x, w, **options).astype(np.float32))


def test_no_hole_is_multiplied():
    y = vs.conv_transpose(np.ones((1, 1, 3)), np.array([[[np.inf, 2.0]]]), stride=3)
    assert y.tolist() == [[[np.inf, 2, 0, np.inf, 2, 0, np.inf, 2]]]


def test_out_may_hold_the_input(rng):
    out, w = whole_numbers(rng, (1, 2, 8, 8)), whole_numbers(rng, (2, 2, 4, 4))
    expected = vs.conv_transpose(out[..., :4, :4], w, stride=2, padding=1)
    assert_same(vs.conv_transpose(out[..., :4, :4], w, stride=2, padding=1, out=out), expected)


def test_an_empty_batch():
    assert vs.conv_transpose(np.ones((0, 2, 3)), np.ones((2, 5, 2)), stride=2).shape == (0, 5, 6)


@pytest.mark.parametrize(
    ("w", "options", "message"),
    [
        ((3, 2, 3), {}, r"x must have shape \(N, 3, W\)"),
        ((4, 2), {}, "1 to 3 kernel axes"),
        ((4, 2, 3), {"groups": 3}, "divide the 4 channels"),
        ((4, 2, 3), {"groups": 2, "bias": np.ones(2)}, r"bias must have shape \(4,\)"),
        ((4, 2, 3), {"stride": 2, "output_padding": 2}, "must be less than the stride"),
        ((4, 2, 3), {"padding": 4}, "leaves no cell"),
        ((4, 2, 3), {"padding": "same"}, "padding must be an integer"),
        ((4, 2, 3), {"stride": 0}, "stride must be at least 1"),
    ],
)
def test_bad_arguments_name_their_cause(w, options, message):
    with pytest.raises(vs.ShapeError, match=message):
        vs.conv_transpose(np.ones((1, 4, 5)), np.ones(w), **options)
