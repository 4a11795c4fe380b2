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
    y = np.concatenate([np.einsum(f"nc{places}{taps},fc{taps}->nf{places}", a, b) for a, b in parts], 1)
    return y if bias is None else y + bias.reshape(-1, *[1] * count)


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
