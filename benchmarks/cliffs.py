"""Views whose divisions no loop split removes, and box filters, against NumPy and SciPy. float32, on one thread."""

import argparse
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from timing import race

import viewstack as vs

SIDES = (3, 5, 7, 15, 31, 63)


def array(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def gathered(x, view, by_numpy):
    return partial(vs.gather, x, view, threads=1), partial(by_numpy, x)


def dilated(*shape):
    def by_numpy(x):
        y = np.zeros([2 * size - 1 for size in shape], x.dtype)
        y[(slice(None, None, 2),) * len(shape)] = x
        return y

    view = vs.View.contiguous(shape)
    for axis in range(len(shape)):
        view = view.dilate(2, axis=axis)
    return gathered(array(*shape), view, by_numpy)


def relative_shift(n):
    view = vs.View.contiguous((n, n)).pad([(0, 0), (1, 0)]).reshape((n + 1, n))[1:]
    return gathered(array(n, n), view, lambda x: np.pad(x, [(0, 0), (1, 0)]).reshape(n + 1, n)[1:])


def repeated(n):
    return gathered(array(n), vs.View.contiguous((n,)).repeat(2, 0)[1:], lambda x: x.repeat(2)[1:])


def cropped_sum(n):
    m = array(n, n)
    return lambda: vs.lazy(m, threads=1)[:, 1:].reshape(-1).sum(), lambda: m[:, 1:].reshape(-1).sum()


def dot(n):
    a, b = array(2, n)
    return lambda: vs.einsum("i,i->", a, b, threads=1), lambda: np.einsum("i,i->", a, b)


def broadcast_scatter(count, n):
    y, view = array(count, n), vs.View.contiguous((1, n)).expand((count, n))
    return lambda: vs.scatter_add(y, view, threads=1), lambda: y.sum(0, keepdims=True)


def window_energy(n):
    """The peer is the same call on a padded copy."""
    x = array(n, n)
    lazily = vs.lazy(x).pad([(3, 3)] * 2).window(7, axis=(0, 1))
    copied = sliding_window_view(np.pad(x, 3), (7, 7))
    return tuple(partial(vs.einsum, "hwij,hwij->hw", w, w, threads=1) for w in (lazily, copied))


def box_filter(pool, by_scipy, side):
    x = array(1000, 1000)
    return (
        lambda: pool(x[None], (side, side), stride=1, padding=side // 2, threads=1)[0],
        lambda: by_scipy(x, side, mode="constant"),
    )


CASES = {
    "`dilate(2)` of 10⁶ cells": partial(dilated, 10**6),
    "`dilate(2)` of 10⁷ cells": partial(dilated, 10**7),
    "`dilate(2)` of both axes of 2000²": partial(dilated, 2000, 2000),
    "A relative shift of 4000²": partial(relative_shift, 4000),
    "`repeat(2)[1:]` of 10⁷ cells": partial(repeated, 10**7),
    "`[:, 1:].reshape(-1).sum()` of 2000²": partial(cropped_sum, 2000),
    '`einsum("i,i->")` of 10⁷ cells': partial(dot, 10**7),
    "`scatter_add` of 1000 rows into one": partial(broadcast_scatter, 1000, 4000),
    '`einsum("hwij,hwij->hw")` of lazily padded windows': partial(window_energy, 1024),
    **{f"`avg_pool`, side {side}": partial(box_filter, vs.avg_pool, ndimage.uniform_filter, side) for side in SIDES},
    **{f"`max_pool`, side {side}": partial(box_filter, vs.max_pool, ndimage.maximum_filter, side) for side in SIDES},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print("| call | ours, ms | peer, ms | speed |\n| --- | ---: | ---: | ---: |")
    for name, case in CASES.items():
        ours, peer = case()
        np.testing.assert_allclose(ours(), peer(), rtol=1e-3, err_msg=name)
        times = race({"ours": ours, "peer": peer}, rounds)
        speed = times["peer"] / times["ours"]
        print(f"| {name} | {times['ours'] * 1e3:.2f} | {times['peer'] * 1e3:.2f} | {speed:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
