import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings

import viewstack as vs
from tests import drawn, reference
from tests.chains import assert_same
from tests.reference import whole_numbers

PLAIN = {"stride": (1, 1), "padding": [(1, 1), (1, 1)], "dilation": (1, 1)}


def check_conv(rnd, executor=None):
    rng = np.random.default_rng(rnd.getrandbits(32))
    count, groups = rnd.choice([1, 2, 2, 2, 3]), rnd.choice([1, 1, 1, 2, 5])
    kernel, stride, dilation = ([rnd.choice(c) for _ in range(count)] for c in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2]))
    padding = [(rnd.randint(0, 3), rnd.randint(0, 3)) for _ in range(count)]
    least = [max(d * (k - 1) + 1 - sum(p), 1) for k, d, p in zip(kernel, dilation, padding, strict=True)]
    sizes = [n + rnd.randint(0, (1500, 30, 7)[count - 1]) for n in least]
    channels, filters = rnd.choice([1, 3, 8, 8, 75]), rnd.choice([1, 5, 16, 33, 70])
    dtype, last = rnd.choice([np.float32, np.float64]), rnd.random() < 0.3
    x = whole_numbers(rng, (rnd.choice([1, 1, 2]), channels * groups, *sizes), rnd.choice([dtype, dtype, np.int8]))
    w = whole_numbers(rng, (filters * groups, channels, *kernel), dtype)
    bias = rnd.choice([None, whole_numbers(rng, filters * groups, dtype)])
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    expected = reference.conv(x, w, bias, **options).astype(dtype)
    if last:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    options |= {"channels_last": last, "threads": rnd.randint(1, 3), "executor": executor}
    x, w = reference.relaid(rnd, x), reference.relaid(rnd, w)
    assert_same(vs.conv(x, w, bias, **options), expected, options)
    out = reference.relaid(rnd, np.zeros_like(expected, order="C"))
    assert vs.Conv(w, bias, dtype=out.dtype, **options)(x, out=out) is out
    assert_same(out.astype(dtype), expected, options)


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


def test_threads_and_packing_do_not_change_a_bit(rng):
    x, w = rng.standard_normal((1, 160, 30, 30), np.float32), rng.standard_normal((96, 160, 3, 3), np.float32)
    expected = vs.conv(x, w, padding=1, threads=1)
    np.testing.assert_allclose(expected, reference.conv(x, w, **PLAIN), atol=5e-4)
    for threads in (1, 2, 5):
        assert_same(vs.conv(x, w, padding=1, threads=threads), expected)
        assert_same(vs.Conv(w, padding=1, threads=threads)(x), expected)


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


@pytest.mark.parametrize(
    ("mode", "numpy_mode"),
    [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap"), ("symmetric", "symmetric")],
)
def test_padding_modes(rng, mode, numpy_mode):
    x, w = whole_numbers(rng, (2, 3, 6, 7)), whole_numbers(rng, (4, 3, 3, 3))
    options = {**PLAIN, "padding": [(2, 1), (0, 3)]}
    expected = reference.conv(x, w, mode=numpy_mode, **options).astype(np.float32)
    assert_same(vs.conv(x, w, padding_mode=mode, **options), expected)
    last = vs.conv(x.transpose(0, 2, 3, 1), w, padding_mode=mode, channels_last=True, **options)
    assert_same(last, expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_beside_padding_reaches_only_its_windows(value):
    x = np.ones((1, 2, 6, 6), np.float32)
    x[0, 1, 2, 5] = value
    expected = np.zeros((1, 3, 6, 6), bool)
    expected[:, :, 1:4, 4:] = True
    assert_same(~np.isfinite(vs.conv(x, np.ones((3, 2, 3, 3), np.float32), padding=1)), expected)


def test_out_may_be_the_input(rng):
    x, w = whole_numbers(rng, (1, 8, 60, 60)), whole_numbers(rng, (8, 8, 3, 3))
    expected = reference.conv(x, w, **PLAIN).astype(np.float32)
    assert_same(vs.conv(x, w, padding=1, out=x), expected)


@pytest.mark.parametrize("route", ["conv", "einsum", "gathered"])
def test_the_patch_matrix_is_never_built(route):
    x, w = np.ones((1, 32, 256, 256), np.float32), np.ones((4, 32, 3, 3), np.float32)
    patches = vs.im2col(x.shape, 3, padding=1)
    runs = {
        "conv": lambda: vs.conv(x, w, padding=1, threads=1),
        "einsum": lambda: vs.einsum("mk,fk->fm", vs.lazy(x, patches), w.reshape(4, -1), threads=1),
        "gathered": lambda: vs.einsum("mk,fk->fm", vs.lazy(x, patches[1:]), w.reshape(4, -1), threads=1),
    }
    vs.conv(x[..., :20, :20], w)  # Compiles.
    tracemalloc.start()
    y = runs[route]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.max() == 32 * 9
    assert peak - y.nbytes < 4 * 2**20 < 4 * patches.size / 16


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        ((1, 3, 8, 8), (4, 2, 3, 3), {}, r"x must have shape \(N, 2, H, W\)"),
        ((3, 8, 8), (4, 3, 3, 3), {}, r"x must have shape \(N, 3, H, W\)"),
        ((1, 3, 8, 2), (4, 3, 3, 3), {}, "spans 3 cells, and axis 3 has 2"),
        ((1, 3, 0, 2), (4, 3, 1, 1), {"padding": 1}, "only the batch axis"),
        ((1, 3, 8), (4, 3), {}, "1 to 3 kernel axes"),
        ((1, 3, 8), (4, 1, 3), {"groups": 3}, "divide the 4 filters"),
        ((1, 3, 8), (4, 3, 3), {"stride": 0}, "stride on spatial axis 0 must be at least 1, not 0"),
        ((1, 3, 8), (4, 3, 3), {"stride": 1.0}, "stride must be an integer"),
        ((1, 3, 8), (4, 3, 3), {"stride": (1, 2)}, "2 values for 1 axes"),
        ((1, 3, 8), (4, 3, 3), {"padding": -1}, "padding must be at least 0"),
        ((1, 3, 8), (4, 3, 3), {"padding": "full"}, "'same' or 'valid'"),
        ((1, 3, 8), (4, 3, 3), {"padding": 8, "padding_mode": "reflect"}, "too wide for axis 2"),
        ((1, 3, 8), (4, 3, 3), {"padding_mode": "mirror"}, "padding_mode must be one of"),
        ((1, 3, 8), (4, 3, 3), {"algorithm": "fft"}, "only algorithm"),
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
    for panels in layer._weights[0].packed.values():
        panels.memory.bytes[:] = 0
    assert [other(x).max() for other in [layer, *copies]] == [0, 576, 576]
    assert len({other._weights[0].id for other in [layer, *copies]}) == 3


def test_a_padded_copy_too_large_for_memory_is_refused():
    with pytest.raises(vs.LimitError, match="does not fit in memory"):
        vs.conv(np.ones((1, 1, 3, 3)), np.ones((1, 1, 3, 3)), padding=10**9, padding_mode="replicate")
