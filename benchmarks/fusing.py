"""The time and memory of a jitted function, beside the same steps done apart. float32, on one thread.

Memory is the peak of a first call, less its result, in a new process. The speed is the time apart over the time fused.
"""

import argparse
import os
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from timing import race

import viewstack as vs

SIDES = (3, 5, 7, 15, 31, 63, 127)


class Case(NamedTuple):
    """`apart` is by default the function itself, without `jit`."""

    function: Callable
    shapes: list
    apart: Callable | None = None
    low: float = -1

    def calls(self):
        rng = np.random.default_rng(0)
        arrays = [self.low + (1 - self.low) * rng.random(shape, np.float32) for shape in self.shapes]
        return {
            "fused": partial(vs.jit(self.function, threads=1), *arrays),
            "apart": partial(self.apart or self.function, *arrays),
        }


def pooled_squares(x, **options):
    return vs.avg_pool(x * x, (31, 31), stride=1, **options)


def least_product(points):
    return (points @ points.T).min(1)


def nearest(queries, points):
    return ((points * points).sum(1) - 2 * (queries @ points.T)).argmin(1)


def layers(x, weights):
    for weight in weights:
        x = np.maximum(x @ weight, 0) / 4
    return x


def box(reduction, pool, side):
    """NumPy's own time grows with the window's area, so the peer is the plain pooling call."""
    return Case(
        lambda x: reduction(sliding_window_view(x, (side, side), axis=(1, 2)), axis=(3, 4)),
        [(1, 1000, 1000)],
        lambda x: pool(x, (side, side), stride=1, threads=1),
    )


CASES = {
    "`avg_pool(x * x)`, side 31, of 1000²": Case(pooled_squares, [(1, 1000, 1000)], partial(pooled_squares, threads=1)),
    "`(p @ p.T).min(1)` of 12,000 by 3": Case(least_product, [(12_000, 3)]),
    "Nearest neighbours of 9,000 by 8": Case(nearest, [(9000, 8), (9000, 8)]),
    "Five 64-wide layers over 10⁶ rows": Case(layers, [(10**6, 64), (5, 64, 64)]),
    "`argmax` of 10⁷ cells": Case(lambda x: x.argmax(), [10**7]),
    "`argmax(1)` of 4000²": Case(lambda x: x.argmax(1), [(4000, 4000)]),
    "`x ** 2.4` of 10⁷ cells": Case(lambda x: x**2.4, [10**7], low=0.01),
    "`power(x, y)` of 10⁷ cells": Case(np.power, [10**7, 10**7], low=0.01),
    **{f"Box mean, side {side}": box(np.mean, vs.avg_pool, side) for side in SIDES},
    **{f"Box maximum, side {side}": box(np.max, vs.max_pool, side) for side in SIDES},
}


def megabytes_here(name, way):
    call = CASES[name].calls()[way]
    vs.jit(np.exp)(np.ones(3))  # The imports are no scratch.
    vs.avg_pool(np.ones((1, 4, 4)), (2, 2))
    tracemalloc.start()
    result = call()
    return (tracemalloc.get_traced_memory()[1] - result.nbytes) / 1e6


def megabytes(name, way):
    return float(subprocess.check_output([sys.executable, __file__, "--probe", name, way]))


def check(fused, apart, name):
    if apart.dtype.kind == "f":
        np.testing.assert_allclose(fused, apart, rtol=1e-3, atol=1e-4, err_msg=name)
    else:
        assert np.mean(fused != apart) < 1e-3, name  # Rounding may break a near tie the other way.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        print(megabytes_here(*args.probe))
        return
    print("| function | fused, ms | apart, ms | speed | fused, MB | apart, MB |\n| --- |" + " ---: |" * 5)
    for name in [name for name in CASES if args.only in name]:
        calls = CASES[name].calls()
        check(calls["fused"](), calls["apart"](), name)
        times = race(calls, args.rounds)
        cells = [f"{seconds * 1e3:.2f}" for seconds in times.values()]
        cells.append(f"{times['apart'] / times['fused']:.2f}x")
        cells += [f"{megabytes(name, way):.1f}" if args.memory else "" for way in calls]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
