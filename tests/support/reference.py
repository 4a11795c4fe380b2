"""Plain NumPy versions of the computing functions, in float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def gather(x, offsets, fill=0):
    return np.append(np.asarray(x).reshape(-1), np.array(fill, x.dtype))[offsets]


def conv(x, w, bias=None, *, stride, padding, dilation, groups=1, mode="constant"):
    """Each option has one entry per spatial axis, and padding's are pairs."""
    count = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding], mode)
    reach = [d * (k - 1) + 1 for d, k in zip(dilation, w.shape[2:], strict=True)]
    windows = sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    places, taps = "pqr"[:count], "uvw"[:count]
    parts = zip(np.split(windows, groups, 1), np.split(w.astype(np.float64), groups), strict=True)
    spec = f"nc{places}{taps},fc{taps}->nf{places}"
    y = np.concatenate([np.einsum(spec, a, b, optimize=True) for a, b in parts], 1)
    return y if bias is None else y + bias.reshape(-1, *[1] * count)


def conv_transpose(x, w, bias=None, *, stride, padding, output_padding, dilation, groups=1):
    """By its definition: each cell of `x` adds a copy of the kernel to the result."""
    axes = list(zip(x.shape[2:], w.shape[2:], stride, dilation, output_padding, strict=True))
    y = np.zeros((len(x), groups * w.shape[1], *((n - 1) * s + (k - 1) * d + 1 + more for n, k, s, d, more in axes)))
    for taps in np.ndindex(w.shape[2:]):
        parts = zip(np.split(x.astype(np.float64), groups, 1), np.split(w[(..., *taps)], groups), strict=True)
        cells = (slice(t * d, t * d + n * s - s + 1, s) for t, (n, _, s, d, _) in zip(taps, axes, strict=True))
        y[(..., *cells)] += np.concatenate([np.einsum("nc...,cf->nf...", a, b) for a, b in parts], 1)
    y = y[(..., *(slice(p, n - p) for p, n in zip(padding, y.shape[2:], strict=True)))]
    return y if bias is None else y + bias.reshape(-1, *[1] * len(axes))


def pool(x, reduce, kernel, *, stride, padding, dilation, ceil_mode):
    """Window by window. `reduce` gets the real cells, and how many cells the window has within the padding."""
    per_axis = []
    for n, k, s, p, d in zip(x.shape[2:], kernel, stride, padding, dilation, strict=True):
        windows = [range(start, start + d * k, d) for start in range(-p, n + p, s)]
        whole = [w for w in windows if w[-1] < n + p]
        partial = [w for w in windows[len(whole) :][:1] if w[0] < n and w[-1] - s < n + p - 1]
        per_axis.append(
            [([i for i in w if 0 <= i < n], sum(i < n + p for i in w)) for w in whole + partial * ceil_mode]
        )
    y = np.zeros((*x.shape[:2], *map(len, per_axis)))
    for place in np.ndindex(y.shape[2:]):
        cells, counts = zip(*(axis[k] for axis, k in zip(per_axis, place, strict=True)), strict=True)
        window = x[(..., *np.ix_(*cells))].astype(np.float64)
        y[(..., *place)] = reduce(window.reshape(*x.shape[:2], -1), np.prod(counts))
    return y


def whole_numbers(rng, shape, dtype=np.float32):
    """Small integers, whose sums of products are exact in any order, so results can be compared exactly."""
    return rng.integers(-4, 5, shape).astype(dtype)


def relaid(rnd, x):
    """The same values in some other memory layout."""
    kind = rnd.choice(["plain", "plain", "permuted", "reversed", "sliced", "unaligned", "swapped", "field"])
    if kind == "plain" or not x.ndim:
        return x
    if kind == "permuted":
        order = rnd.sample(range(x.ndim), x.ndim)
        return x.transpose(order).copy().transpose(np.argsort(order))
    if kind == "reversed":
        axis = rnd.randrange(x.ndim)
        return np.flip(np.flip(x, axis).copy(), axis)
    if kind == "swapped":
        return x.astype(x.dtype.newbyteorder())
    if kind == "sliced":
        y = np.full([2 * n + 1 for n in x.shape], 99, x.dtype)[(slice(1, None, 2),) * x.ndim]
    elif kind == "unaligned":
        y = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    else:
        y = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])["value"]
    y[...] = x
    return y
