import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn, reference
from tests.support.chains import assert_same
from tests.support.op_checks import check_transpose
from tests.support.reference import whole_numbers
from tests.support.schedulers import Recording
from viewstack.backends.cpu.executable import InProcess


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
        ((4, 2, 3), {"padding": "full"}, "'same' or 'valid'"),
        ((4, 2, 3), {"stride": 0}, "stride must be at least 1"),
    ],
)
def test_bad_arguments_name_their_cause(w, options, message):
    with pytest.raises(vs.ShapeError, match=message):
        vs.conv_transpose(np.ones((1, 4, 5)), np.ones(w), **options)


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(3, 2, 1), (4, 2, 1), (2, 3, 1), (3, 1, 2), (1, 2, 1)])
def test_same_is_the_adjoint_of_the_same_convolution(rng, kernel, stride, dilation):
    x, w = whole_numbers(rng, (2, 5)), whole_numbers(rng, (2, 3, kernel))
    image, options = whole_numbers(rng, (3, 5 * stride)), {"stride": stride, "dilation": dilation, "padding": "same"}
    y = vs.conv_transpose(x, w, **options)
    assert (y.shape, (y * image).sum()) == (image.shape, (x * vs.conv(image, w, **options)).sum())


def test_a_pair_of_widths_crops_each_end(rng):
    x, w, bias = whole_numbers(rng, (1, 2, 4, 5)), whole_numbers(rng, (2, 3, 3, 3)), whole_numbers(rng, 3)
    whole = vs.conv_transpose(x, w, bias, stride=2, padding="valid")
    assert_same(vs.conv_transpose(x, w, bias, stride=2, padding=[(0, 3), (2, 1)]), whole[..., :-3, 2:-1])


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("how", ["arrays", "a constant", "an input", "symbolic", "executor"])
def test_a_weight_that_is_not_finite_reaches_only_its_own_cells(value, how, rng, worker):
    x, w, bias = rng.random((2, 3, 4, 5)) + 1, rng.random((3, 2, 3, 4)), rng.random(2)
    w[1, 0, 0, 3] = value
    expected = np.zeros((2, 2, 9, 12)) + bias[:, None, None]
    for i, j in np.ndindex(3, 4):
        expected[:, :, i : i + 7 : 2, j : j + 9 : 2] += (x[:, :, None] * w[:, :, i, j, None, None]).sum(1)

    def layer(x, w, executor=None):
        return vs.conv_transpose(x, w, bias, stride=2, padding=(0, 1), executor=executor)

    found = {
        "arrays": lambda: layer(x, w),
        "a constant": lambda: vs.jit(lambda x: layer(x, w))(x),
        "an input": lambda: vs.jit(layer)(x, w),
        "symbolic": lambda: vs.export(layer, vs.Input((vs.dim("N"), 3, vs.dim("H"), 5), float), w)(x, w),
        "executor": lambda: layer(x, w, worker),
    }[how]()
    np.testing.assert_allclose(found, expected[..., 1:-1])


@pytest.mark.parametrize(
    ("x", "w", "stride", "padding", "more"),
    [
        ((1, 3, 5, 4), (3, 33, 4, 4), 2, 1, 1),
        ((2, 16, 5, 4), (16, 3, 6, 3), 3, 4, 2),
        ((1, 130, 5, 4), (130, 3, 3, 3), 2, 1, 0),
        ((2, 24, 1, 1), (24, 40, 4, 3), 2, 1, 1),
        ((2, 24, 1, 5), (24, 2, 4, 3), 1, 1, 0),
    ],
)
def test_many_filters_few_filters_and_one_cell(x, w, stride, padding, more, rng):
    x, w, bias = whole_numbers(rng, x), whole_numbers(rng, w), whole_numbers(rng, w[1:2])
    options = {"stride": [stride] * 2, "dilation": [1, 1], "padding": [padding] * 2, "output_padding": [more] * 2}
    expected = reference.conv_transpose(x, w, **options) + bias[:, None, None]
    assert_same(vs.conv_transpose(x, w, bias, **options), expected.astype(np.float32))


@pytest.mark.parametrize(("kernel", "stride"), [(2, 1), (3, 1), (3, 2), (2, 2)])
def test_many_channels_into_few_filters_are_one_product_with_no_windows(rng, kernel, stride):
    x, w, scheduler = whole_numbers(rng, (2, 130, 6, 7)), whole_numbers(rng, (130, 3, kernel, kernel)), Recording()
    options = {"stride": (stride,) * 2, "padding": (0, 0), "output_padding": (0, 0), "dilation": (1, 1)}
    found = vs.conv_transpose(x, w, executor=InProcess(scheduler), **options)
    assert_same(found, reference.conv_transpose(x, w, **options).astype(np.float32))
    products = [stage for fusion, _ in scheduler.groups for stage in fusion.stages if stage.formula.multiplies]
    assert [stage.extents[stage.kept :] for stage in products] == [(130,)]
