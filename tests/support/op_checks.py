"""Each computing function on a drawn case, against NumPy. `relay` puts an array in some other memory."""

import numpy as np

import viewstack as vs
from tests import oracle
from tests.support import chains, drawn, graphs, reference
from tests.support.chains import assert_same
from tests.support.reference import whole_numbers
from tests.support.schedulers import Drawn

PLAIN = {"stride": (1, 1), "padding": [(1, 1), (1, 1)], "dilation": (1, 1)}


NUMPY_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def check_conv(rnd, executor=None, relay=reference.relaid):
    rng = np.random.default_rng(rnd.getrandbits(32))
    count, groups = rnd.choice([1, 2, 2, 2, 3]), rnd.choice([1, 1, 1, 2, 5, 37])
    choices = [1, 2, 3, 3, 5 if count < 3 else 2], [1, 1, 1, 2, 2, 3, 6], [1, 1, 2, 3]
    kernel, stride, dilation = ([rnd.choice(values) for _ in range(count)] for values in choices)
    padding, mode = (
        [(rnd.randint(0, 3), rnd.randint(0, 3)) for _ in range(count)],
        rnd.choice(["zeros"] * 4 + [*NUMPY_MODES]),
    )
    least = [
        max(d * (k - 1) + 1 - sum(p), 1 if mode == "zeros" else 4)
        for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    sizes = [n + rnd.randint(0, (1500, 30, 7)[count - 1]) for n in least]
    channels, filters = rnd.choice([1, 3, 8, 8, 75]), rnd.choice([1, 5, 16, 33, 70])
    if groups > 5:
        channels, filters = 1, rnd.choice([1, 1, 2])
    dtype, last = rnd.choice([np.float32, np.float64]), rnd.random() < 0.3
    x = whole_numbers(
        rng, (rnd.choice([1, 1, 2]), channels * groups, *sizes), rnd.choice([dtype, dtype, np.int8, np.float16])
    )
    w = whole_numbers(rng, (filters * groups, channels, *kernel), dtype)
    bias = rnd.choice([None, whole_numbers(rng, filters * groups, dtype)])
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    expected = reference.conv(x, w, bias, mode=NUMPY_MODES[mode], **options).astype(dtype)
    if last:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    options |= {"channels_last": last, "padding_mode": mode, "threads": rnd.randint(1, 3), "executor": executor}
    x, w = relay(rnd, x), relay(rnd, w)
    assert_same(vs.conv(x, w, bias, **options), expected, options)
    out = relay(rnd, np.zeros_like(expected, order="C"))
    assert vs.Conv(w, bias, dtype=out.dtype, **options)(x, out=out) is out
    assert_same(out.astype(dtype), expected, options)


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


def check_winograd(rnd, executor=None, relay=reference.relaid):
    """The layer must repeat the function's bits, unless the two have drawn schedules."""
    rng = np.random.default_rng(rnd.getrandbits(32))
    groups, channels, filters = rnd.choice([1, 1, 2]), rnd.choice([3, 16, 17, 70]), rnd.choice([16, 21, 64, 70])
    padding, mode = (
        [(rnd.randint(0, 2), rnd.randint(0, 2)) for _ in range(2)],
        rnd.choice(["zeros"] * 4 + [*NUMPY_MODES]),
    )
    sizes = [max(3 - sum(p), 1 if mode == "zeros" else 3) + rnd.choice([0, 1, rnd.randint(0, 40)]) for p in padding]
    dtype, last = rnd.choice([np.float32, np.float64]), rnd.random() < 0.3
    x = reference.whole_numbers(rng, (rnd.randint(1, 3), groups * channels, *sizes), rnd.choice([dtype, np.int16]))
    w = rng.standard_normal((groups * filters, channels, 3, 3), dtype)
    bias = rnd.choice([None, rng.standard_normal(groups * filters, dtype)])
    expected = reference.conv(x, w, bias, **PLAIN | {"padding": padding}, groups=groups, mode=NUMPY_MODES[mode])
    if last:
        x, expected = np.moveaxis(x, 1, -1).copy(), np.moveaxis(expected, 1, -1)
    options = {"padding": padding, "padding_mode": mode, "groups": groups, "channels_last": last, "executor": executor}
    y = vs.conv(relay(rnd, x), relay(rnd, w), bias, algorithm="winograd", threads=1, **options)
    tolerance = 100 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance)
    out = relay(rnd, np.zeros_like(y))
    vs.Conv(w, bias, algorithm="winograd", threads=rnd.randint(2, 5), dtype=out.dtype, **options)(x, out=out)
    np.testing.assert_allclose(out, expected, rtol=0, atol=tolerance)
    if not isinstance(getattr(executor, "_scheduler", None), Drawn):
        assert_same(out.astype(dtype), y)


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


def check_views(rnd, executor=None, relay=reference.relaid):
    """Any view on either side, or on both, with any of its axes summed, kept or shared."""
    rng = np.random.default_rng(rnd.getrandbits(32))
    chain, dtype, fill = drawn.legal_chain(rnd), rnd.choice([np.float32, np.float64]), rnd.choice([0, 3])
    x = whole_numbers(rng, chain["shape"], dtype)
    dense = reference.gather(x, oracle.offsets(chain), fill)
    a, left = vs.lazy(relay(rnd, x), chains.build(chain), fill), "abcdef"[: dense.ndim]
    if rnd.random() < 0.2 and dense.size < 300:
        b, other, right = a, dense, "".join(rnd.choice([label, label.upper()]) for label in left)
    else:
        sizes = dict(zip(left, dense.shape, strict=True)) | {"y": rnd.choice([1, 3, 20, 70]), "z": 2}
        right = "".join(rnd.sample(sorted(sizes), rnd.randint(0, len(sizes))))
        other = whole_numbers(rng, [sizes[label] for label in right], dtype)
        b = relay(rnd, other)
    labels = sorted(set(left + right))
    result = "".join(rnd.sample(labels, rnd.randint(0, len(labels))))
    expected = np.asarray(np.einsum(f"{left},{right}->{result}", dense, other))
    assert_same(vs.einsum(f"{left},{right}->{result}", a, b, executor=executor), expected, (chain, right, result))
    assert_same(vs.einsum(f"{right},{left}->{result}", b, a, executor=executor), expected, (chain, right, result))


def check_gather(rnd, executor=None, relay=reference.relaid):
    chain = drawn.legal_chain(rnd)
    x = np.arange(np.prod(chain["shape"], dtype=int)).astype(rnd.choice(["i2", "f4", "c16"])).reshape(chain["shape"])
    expected = np.asarray(reference.gather(x, oracle.offsets(chain), -5))
    out = relay(rnd, np.zeros_like(expected))
    vs.gather(relay(rnd, x), chains.build(chain), -5, out=out, dtype=out.dtype, executor=executor)
    assert_same(out.astype(x.dtype), expected, chain)


def check_reduction(rnd, executor=None, relay=reference.relaid):
    rng = np.random.default_rng(rnd.getrandbits(32))
    chain, fill, name = drawn.legal_chain(rnd), rnd.choice([0, 1]), rnd.choice(["sum", "mean", "max", "min"])
    x = reference.whole_numbers(rng, chain["shape"], rnd.choice(["f4", "f8", "i2", "u1", "?", "f2"]))
    dense = np.asarray(reference.gather(x, oracle.offsets(chain), fill))
    axis = rnd.choice([None, tuple(k - rnd.choice([0, dense.ndim]) for k in range(dense.ndim) if rnd.random() < 0.5)])
    if dense.size:
        dtype, keepdims = x.dtype if name in ("max", "min") else np.result_type(x, np.float32), rnd.random() < 0.3
        if name == "sum" and x.dtype.kind != "f":
            dtype = x.sum().dtype
        expected = np.asarray(getattr(dense.astype(np.float64), name)(axis, keepdims=keepdims)).astype(dtype)
        y = getattr(vs.lazy(relay(rnd, x), chains.build(chain), fill, executor=executor), name)(axis, keepdims=keepdims)
        assert_same(y.astype(y.dtype.newbyteorder("=")), expected, (chain, name, axis))


def added(y, offsets, shape):
    sums = np.bincount(offsets.reshape(-1) + 1, y.reshape(-1), np.prod(shape, dtype=int) + 1)
    return sums[1:].reshape(shape)


def check_scatter(rnd, executor=None, relay=reference.relaid):
    rng, chain = np.random.default_rng(rnd.getrandbits(32)), drawn.legal_chain(rnd)
    offsets = np.asarray(oracle.offsets(chain))
    y = reference.whole_numbers(rng, offsets.shape, rnd.choice(["f4", "f8", "i2", "f2"]))
    expected = added(y, offsets, chain["shape"]).astype(np.result_type(y, np.float32))
    out = relay(rnd, np.ones_like(expected))
    vs.scatter_add(relay(rnd, y), chains.build(chain), out=out, dtype=out.dtype, executor=executor)
    assert_same(out.astype(expected.dtype), expected, chain)


def check_lazy_input(rnd, executor=None, relay=reference.relaid):
    """A function of a lazy array is that function of its elements, whatever the two of them pad with."""
    while (offsets := np.asarray(oracle.offsets(chain := drawn.legal_chain(rnd)))).size < 4:
        pass
    rng, fill, dtype = np.random.default_rng(0), rnd.choice([0, 3]), rnd.choice([None, "f2"])
    x = whole_numbers(rng, chain["shape"], "f8") + 1e-5 * bool(dtype)
    shape = (1, *[1] * (offsets.ndim == 1), *offsets.shape) if offsets.ndim < 4 else (1, len(offsets), -1)
    dense = reference.gather(x.astype(dtype), offsets, fill).reshape(shape)
    lazy = vs.lazy(relay(rnd, x), chains.build(chain), fill, dtype=dtype).reshape(shape)
    channels, count = dense.shape[1], dense.ndim - 2
    w, mode = whole_numbers(rng, (channels, channels, *[2] * count), "f8"), rnd.choice(list(NUMPY_MODES))
    mode = "symmetric" if mode == "reflect" and 1 in dense.shape[2:] else mode
    outer = vs.View.contiguous(dense.shape).flip().pad([(0, 1)] * dense.ndim)
    function = rnd.choice(
        [
            lambda a, **where: vs.conv(a, w, padding=1, padding_mode=mode, **where),
            lambda a, **where: vs.conv(dense + 1, a, padding=1, **where),
            lambda a, **where: vs.conv_transpose(a, w, w[0, :].reshape(channels, -1)[:, 0], stride=3, **where),
            lambda a, **where: vs.max_pool(a, 2, padding=1, **where),
            lambda a, **where: vs.avg_pool(a, 2, padding=1, count_include_pad=False, **where),
            lambda a, **where: vs.gather(a, outer, 7, **where),
            lambda a, **where: vs.scatter_add(a, vs.View.contiguous(dense.shape[-1]).expand(dense.shape), **where),
        ]
    )
    found = np.asarray(function(lazy, executor=executor, dtype="f8"))
    np.testing.assert_allclose(found, function(dense, dtype="f8"), rtol=0, atol=1e-9, strict=True, err_msg=str(chain))


def check_integers(rnd, executor=None, relay=reference.relaid):
    """Sums and products with an integer dtype wrap as NumPy's do."""
    rng, chain = np.random.default_rng(rnd.getrandbits(32)), drawn.legal_chain(rnd)
    source, dtype = rnd.choice(["?", "i1", "u2", "i4", "i8", "u8"]), rnd.choice(["i1", "u2", "i4", "u4", "i8", "u8"])
    x, view = rng.integers(-(2**63), 2**63, chain["shape"]).astype(source), chains.build(chain)
    offsets, options = np.asarray(oracle.offsets(chain)), {"dtype": dtype, "executor": executor}
    dense, lazy = np.asarray(reference.gather(x, offsets, 1)), vs.lazy(relay(rnd, x), view, 1)
    axes = tuple(k for k in range(dense.ndim) if rnd.random() < 0.5)
    assert_same(np.asarray(lazy.sum(axes, **options)), np.asarray(dense.sum(axes, dtype)), chain)
    if dense.ndim:
        other = rng.integers(-(2**63), 2**63, (dense.shape[-1], 9)).astype(source)
        product = np.einsum("...k,kf->...f", dense.astype(dtype), other.astype(dtype))
        assert_same(np.asarray(vs.einsum("...k,kf->...f", lazy, other, **options)), product, chain)
    sums = np.zeros(x.size + 1, dtype)
    np.add.at(sums, offsets, dense.astype(dtype))
    assert_same(np.asarray(vs.scatter_add(relay(rnd, dense), view, **options)), sums[:-1].reshape(x.shape), chain)


CHECKS = [
    *(check_conv, check_transpose, check_winograd, check_max_pool, check_avg_pool),
    *(check_views, check_gather, check_reduction, check_scatter, check_lazy_input, check_integers, graphs.check_graph),
]
