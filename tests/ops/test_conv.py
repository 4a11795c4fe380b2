import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests.support import drawn, reference
from tests.support.chains import assert_same
from tests.support.memory import traced_once_compiled
from tests.support.op_checks import NUMPY_MODES, PLAIN, check_conv
from tests.support.reference import whole_numbers


@settings(max_examples=150)
@given(drawn.randoms)
def test_random_layers_match_numpy(rnd):
    check_conv(rnd)


@settings(max_examples=30)
@given(rnd=drawn.randoms)
def test_random_layers_match_numpy_in_the_executor(worker, rnd):
    check_conv(rnd, worker)


def test_one_layer_serves_every_image_size_and_dtype(rng):
    w, bias = whole_numbers(rng, (70, 80, 3, 3)), whole_numbers(rng, 70)
    layer = vs.Conv(w, bias, padding=1)
    for shape, dtype in [((1, 80, 1, 1), "f4"), ((2, 80, 30, 9), "f8"), ((0, 80, 4, 4), "f4"), ((1, 80, 7, 7), "f4")]:
        x = whole_numbers(rng, shape, dtype)
        assert_same(layer(x), reference.conv(x, w, bias, **PLAIN).astype(dtype))


def test_a_layer_keeps_its_own_weights(rng):
    x, w = whole_numbers(rng, (1, 2, 5, 5)), whole_numbers(rng, (3, 2, 3, 3))
    expected, layer = vs.conv(x, w), vs.Conv(w)
    w[...] = 0
    assert_same(layer(x), expected)


@pytest.mark.parametrize(
    ("channels", "weights", "groups"), [(160, (96, 160, 3, 3), 1), (700, (48, 700, 1, 1), 1), (96, (96, 1, 3, 3), 96)]
)
def test_threads_and_packing_do_not_change_a_bit(rng, channels, weights, groups):
    x, w = rng.standard_normal((1, channels, 30, 30), np.float32), rng.standard_normal(weights, np.float32)
    expected = vs.conv(x, w, padding=1, groups=groups, threads=1)
    np.testing.assert_allclose(expected, reference.conv(x, w, groups=groups, **PLAIN), atol=5e-4)
    for threads in (1, 2, 5, 32):
        assert_same(vs.conv(x, w, padding=1, groups=groups, threads=threads), expected)
        assert_same(vs.Conv(w, padding=1, groups=groups, threads=threads)(x), expected)


@pytest.mark.parametrize(
    ("size", "options", "padding"),
    [
        (7, {}, (1, 2)),
        (7, {"stride": 2}, (1, 2)),
        (8, {"stride": 2}, (1, 1)),
        (8, {"dilation": 3}, (4, 5)),
        (10, {"stride": 5}, (0, 0)),
    ],
)
def test_same_padding_puts_the_odd_cell_at_the_end(rng, size, options, padding):
    x, w = whole_numbers(rng, (1, 2, size)), whole_numbers(rng, (3, 2, 4))
    assert_same(vs.conv(x, w, padding="same", **options), vs.conv(x, w, padding=[padding], **options))


def test_same_padding_follows_each_axis_dilation(rng):
    x, w = whole_numbers(rng, (1, 2, 9, 11)), whole_numbers(rng, (3, 2, 2, 3))
    expected = reference.conv(x, w, stride=(1, 1), padding=[(1, 2), (2, 2)], dilation=(3, 2))
    assert_same(vs.conv(x, w, padding="same", dilation=(3, 2)), expected.astype(np.float32))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular", "symmetric"])
@pytest.mark.parametrize(("size", "width"), [(6, 5), (6, 6), (6, 7), (6, 20), (2, 9), (1, 3)])
def test_padding_of_any_width(rng, mode, size, width):
    x, w = whole_numbers(rng, (2, 3, size, 7)), whole_numbers(rng, (4, 3, 3, 3))
    options = {**PLAIN, "padding": [(width, width), (0, 3)]}
    expected = reference.conv(x, w, mode=NUMPY_MODES[mode], **options).astype(np.float32)
    assert_same(vs.conv(x, w, padding_mode=mode, **options), expected)


@pytest.mark.parametrize("options", [{}, {"channels_last": True}, {"padding": 1, "padding_mode": "reflect"}])
def test_the_batch_axis_may_be_left_out(rng, options):
    x, w = whole_numbers(rng, (4, 5, 4)), whole_numbers(rng, (4, 4, 3, 2))
    expected = vs.conv(x[None], w, **options)[0]
    assert_same(vs.conv(vs.lazy(x.T).T, w, **options), expected)
    assert_same(vs.Conv(w, **options)(x, out=np.empty_like(expected)), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("filters", "groups"), [(3, 1), (64, 1), (2, 2)])
def test_a_bad_value_beside_padding_reaches_only_its_windows(value, filters, groups):
    x = np.ones((1, 2, 6, 6), np.float32)
    x[0, :, 2, 5] = value
    expected = np.zeros((1, filters, 6, 6), bool)
    expected[:, :, 1:4, 4:] = True
    y = vs.conv(x, np.ones((filters, 2 // groups, 3, 3), np.float32), padding=1, groups=groups)
    assert_same(~np.isfinite(y), expected)


def test_out_may_be_the_input(rng):
    x, w = whole_numbers(rng, (1, 8, 60, 60)), whole_numbers(rng, (8, 8, 3, 3))
    expected = reference.conv(x, w, **PLAIN).astype(np.float32)
    assert_same(vs.conv(x, w, padding=1, out=x), expected)


@pytest.mark.parametrize("route", ["conv", "reflect", "winograd", "uint8", "float16", "einsum", "gathered"])
def test_neither_the_patch_matrix_nor_a_copy_is_built(route):
    x = np.ones((1, 32, 256, 256), route if route in ("uint8", "float16") else np.float32)
    w = np.ones((16, 32, 3, 3), np.float32)
    options = {"reflect": {"padding_mode": "reflect"}, "winograd": {"algorithm": "winograd"}}.get(route, {})

    def run(image):
        if route not in ("einsum", "gathered"):
            return vs.conv(image, w, padding=1, threads=1, **options)
        patches = vs.im2col(image.shape, 3, padding=1)[int(route == "gathered") :]
        return vs.einsum("mk,fk->fm", vs.lazy(image, patches), w.reshape(16, -1), threads=1)

    y, peak = traced_once_compiled(lambda: run(x))
    assert y.max() == pytest.approx(32 * 9)
    assert peak - y.nbytes < 4 * 2**20 < 4 * x.size


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        ((1, 3, 8, 8), (4, 2, 3, 3), {}, r"x must have shape \(N, 2, H, W\)"),
        ((8, 8), (4, 3, 3, 3), {}, r"x must have shape \(N, 3, H, W\)"),
        ((1, 3, 8, 2), (4, 3, 3, 3), {}, "spans 3 cells, and axis 3 has 2"),
        ((1, 3, 0, 2), (4, 3, 1, 1), {"padding": 1}, "only the batch axis"),
        ((1, 3, 8), (4, 3), {}, "1 to 3 kernel axes"),
        ((1, 3, 8), (4, 1, 3), {"groups": 3}, "divide the 4 filters"),
        ((1, 3, 8), (4, 3, 3), {"stride": 0}, "stride on spatial axis 0 must be at least 1, not 0"),
        ((1, 3, 8), (4, 3, 3), {"stride": 1.0}, "stride must be an integer"),
        ((1, 3, 8), (4, 3, 3), {"stride": (1, 2)}, "2 values for 1 axes"),
        ((1, 3, 8), (4, 3, 3), {"padding": -1}, "padding must be at least 0"),
        ((1, 3, 8), (4, 3, 3), {"padding": "full"}, "'same' or 'valid'"),
        ((1, 3, 8), (4, 3, 3), {"padding_mode": "mirror"}, "padding_mode must be one of"),
        ((1, 3, 8), (4, 3, 3), {"algorithm": "fft"}, "must be 'direct' or 'winograd'"),
        ((1, 3, 8), (4, 3, 3), {"algorithm": "winograd"}, "needs a 3x3 kernel"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"algorithm": "winograd", "stride": (1, 2)}, "needs a 3x3 kernel, stride 1"),
        ((1, 3, 8, 8), (4, 3, 3, 3), {"algorithm": "winograd", "dilation": 2}, "and dilation 1"),
        ((1, 3, 8), (4, 3, 3), {"bias": np.ones(3)}, r"bias must have shape \(4,\)"),
        ((1, 3, 8), (4, 3, 3), {"threads": 0}, "threads must be at least 1"),
        ((1, 3, 8), (4, 3, 3), {"dtype": np.int32}, "float16, float32 or float64"),
        ((1, 3, 8), (4, 3, 3), {"out": np.ones((1, 4, 7))}, r"result is float64 \(1, 4, 6\)"),
        ((1, 3, 8), (4, 3, 3), {"out": np.broadcast_to(1.0, (1, 4, 6))}, "read-only"),
    ],
)
def test_bad_arguments_name_their_cause(x, w, options, message):
    with pytest.raises(vs.ShapeError, match=message):
        vs.conv(np.ones(x), np.ones(w), **options)


def test_a_used_layer_can_be_copied_and_pickled():
    x, w = np.ones((1, 64, 8, 8), np.float32), np.ones((64, 64, 3, 3), np.float32)
    layer = vs.Conv(w)
    layer(x)
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    for packed in layer._weights[0].packed.values():
        packed[:] = 0
    assert [other(x).max() for other in [layer, *copies]] == [0, 576, 576]
    assert len({other._weights[0].id for other in [layer, *copies]}) == 3


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(vs.LimitError, match="does not fit in memory"):
        vs.conv(np.ones((1, 1, 3, 3)), np.ones((1, 1, 3, 3)), padding=10**8, padding_mode="replicate")
