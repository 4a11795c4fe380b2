"""`gather`, the reductions and `scatter_add` through random chains of movement ops, against the same steps in NumPy."""

import argparse
import random
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from timing import race

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.numpy_chains import draw_chain

KINDS = ("gather", "reduction", "scatter_add")


class Result(NamedTuple):
    seed: int
    kind: str
    call: str
    cells: int
    ours: float
    numpy: float

    @property
    def speed(self):
        return self.numpy / self.ours


def new_array(result, given):
    """NumPy's steps may end in a view, and ours in a new row-major array."""
    return result.copy() if np.may_share_memory(result, given) else np.ascontiguousarray(result)


def contenders(chain, seed, kind, threads):
    """The call as text, ours and NumPy's. Small whole numbers keep every sum exact."""
    view, rng = chain.view, random.Random(seed)
    shape = view.shape if kind == "scatter_add" else view.source_shape
    x = np.random.default_rng(seed).integers(-3, 4, shape, np.int8).astype(np.float32)
    if kind == "gather":
        return f"{chain}", lambda: vs.gather(x, view, threads=threads), lambda: new_array(chain.forward(x), x)
    if kind == "scatter_add":
        return f"{chain}", lambda: vs.scatter_add(x, view, threads=threads), lambda: new_array(chain.adjoint(x), x)
    name, axis = rng.choice(("sum", "sum", "mean", "max", "min")), rng.choice((None, *range(view.ndim)))
    ours = getattr(vs.lazy(x, view, threads=threads), name)
    return f"{chain}.{name}({axis})", lambda: ours(axis), lambda: getattr(chain.forward(x), name)(axis)


def measure(seed, kind, cells, threads, rounds):
    chain = draw_chain(seed, cells)
    call, ours, numpy = contenders(chain, seed, kind, threads)
    np.testing.assert_allclose(ours(), numpy(), rtol=1e-6, err_msg=call)
    times = race({"ours": ours, "numpy": numpy}, rounds, seconds=0)
    return Result(seed, kind, call, int(np.prod(chain.view.shape)), times["ours"], times["numpy"])


def report(small, large):
    print("| call | mean speed | least | under 0.5x | time per cell at 10x the size: mean | most | NumPy's mean |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for kind in (*KINDS, "all"):
        speeds = [result.speed for result in small + large if kind in (result.kind, "all")]
        pairs = [(a, b) for a, b in zip(small, large, strict=False) if kind in (a.kind, "all")]
        ours, numpy = ([b[k] / b.cells / (a[k] / a.cells) for a, b in pairs] or [1] for k in (-2, -1))
        slow = f"{sum(speed < 0.5 for speed in speeds)} of {len(speeds)}"
        growth = f"{geometric_mean(ours):.2f}x | {max(ours):.2f}x | {geometric_mean(numpy):.2f}x"
        print(f"| {kind} | {geometric_mean(speeds):.2f}x | {min(speeds):.2f}x | {slow} | {growth} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first chain")
    parser.add_argument("--chains", type=int, default=300)
    parser.add_argument("--large", type=int, default=60, help="run this many of them at ten times the size too")
    parser.add_argument("--worst", type=int, default=10)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.chains)
    small, large = (
        [measure(seed, kind, cells, args.threads, args.rounds) for seed in seeds[:count] for kind in KINDS]
        for count, cells in ((args.chains, 10**6), (args.large, 10**7))
    )
    report(small, large)
    print("\nThe worst:")
    for result in sorted(small + large, key=lambda result: result.speed)[: args.worst]:
        print(f"{result.speed:.2f}x {result.ours * 1e3:.2f} ms, seed {result.seed}, {result.kind}: {result.call}")


if __name__ == "__main__":
    main()
