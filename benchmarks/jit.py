"""`vs.jit` against NumPy, Numba and SciPy. Also its first call, scratch and overhead, and random functions."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numba
import numpy as np
import xxhash
from jit_cases import CASES
from numpy.lib.stride_tricks import sliding_window_view
from timing import race

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.numpy_functions import draw_function


def speed(names, threads, rounds):
    """NumPy and SciPy have one thread in any case."""
    numba.set_num_threads(threads)
    print(f"\n{threads} thread(s){'ms':>21}{'NumPy':>9}{'Numba':>9}{'SciPy':>9}")
    ratios = {"NumPy": [], "Numba": [], "SciPy": []}
    for name in names:
        function, loops, make, scipy = CASES[name]
        arrays, compiled = make(np.random.default_rng(0), 1), vs.jit(function, threads=threads)
        peers = {
            "NumPy": function,
            "Numba": numba.njit(loops, parallel=threads > 1, error_model="numpy"),
            "SciPy": scipy,
        }
        calls = {peer: partial(call, *arrays) for peer, call in {"ours": compiled, **peers}.items() if call}
        expected = function(*arrays)
        for call in calls.values():
            np.testing.assert_allclose(call(), expected, rtol=1e-4, atol=1e-4)
        times = race(calls, rounds)
        for peer in times.keys() & ratios:
            ratios[peer].append(times[peer] / times["ours"])
        shown = "".join(f"{own[-1]:9.2f}" for peer, own in ratios.items() if peer in times)
        print(f"{name:24}{times['ours'] * 1e3:8.2f}{shown}", flush=True)
    for label, summary in (("geometric mean", geometric_mean), ("worst", min)):
        print(f"{label:32}" + "".join(f"{summary(own):9.2f}" for own in ratios.values() if own))


def costs(names):
    def probe(*arguments):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, "--probe", *map(str, arguments)]
            return float(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache}))

    print(f"\n{'':24}{'first call, s':>14}{'scratch, MB':>14}{'at ten times':>14}{'tiny call, us':>15}")
    for name in names:
        function, _, make, _ = CASES[name]
        arrays, compiled = make(np.random.default_rng(0), 1), vs.jit(function)
        tiny = [
            array[(slice(52 if array.ndim == 1 else 16 if array.ndim == 2 else 4),) * array.ndim] for array in arrays
        ]
        tiny = [np.array(array[: tiny[0].shape[-1]] if array.ndim == 1 else array) for array in tiny]
        warm = race({"": partial(compiled, *tiny)}, 5)[""]
        print(
            f"{name:24}{probe(name, 0):14.2f}{probe(name, 1):14.1f}{probe(name, 10):14.1f}{warm * 1e6:15.0f}",
            flush=True,
        )


def state():
    """What a warm call costs on tiny arrays, by the state that the function reaches."""

    @dataclass
    class Model:
        dt: float
        options: dict
        weights: np.ndarray

        def rate(self):
            return self.dt * self.options["gain"]

        def step(self, x):
            return x * self.rate() + self.weights

    x, small, large = np.ones(16), np.ones(16), np.ones(2**20)
    model, models = Model(0.1, {"gain": 2}, small), [Model(k, {"gain": k}, small.copy()) for k in range(10)]
    method, rng = vs.jit(Model.step), np.random.default_rng(0)
    calls = {
        "no state": partial(vs.jit(lambda x: x * 2), x),
        "a method, with attributes, a dict and a small array": partial(method, model, x),
        "ten such objects": partial(vs.jit(lambda x: sum(each.step(x) for each in models)), x),
        "a sum of an 8 MB array": partial(vs.jit(lambda x: x * large.sum()), x),
        "the hash of that array alone": partial(xxhash.xxh3_128_intdigest, large),
        "random numbers, so a trace in every call": partial(vs.jit(lambda x: x + rng.normal(size=16)), x),
    }
    print(f"\n{'a warm call that reaches':56}{'us':>8}")
    for name, seconds in race(calls, 9).items():
        print(f"{name:56}{seconds * 1e6:8.0f}")


def measure_here(name, scale):
    """In a new process with no cached kernel: the seconds of a first call, or at a scale its peak in MB."""
    function, _, make, _ = CASES[name]
    arrays = make(np.random.default_rng(0), max(scale, 1))
    if scale:
        vs.jit(np.exp)(np.ones(3))  # The imports are no scratch.
        tracemalloc.start()
    start = time.perf_counter()
    result = vs.jit(function)(*arrays, threads=2)
    print((tracemalloc.get_traced_memory()[1] - result.nbytes) / 1e6 if scale else time.perf_counter() - start)


def convolutions(threads, rounds):
    """An im2col chain in NumPy, with a bias and the result made channels-first again."""
    print(f"\nim2col chain over vs.conv's time, {threads} thread(s)")
    for channels, filters, side, taps, stride in [
        (3, 64, 224, 7, 2),
        (64, 64, 56, 3, 1),
        (128, 256, 28, 3, 2),
        (256, 256, 14, 3, 1),
        (256, 64, 56, 1, 1),
    ]:
        rng, pad = np.random.default_rng(0), taps // 2
        arrays = [
            rng.random(shape, "f4") for shape in [(1, channels, side, side), (filters, channels, taps, taps), filters]
        ]

        def chain(x, w, bias, taps=taps, stride=stride, pad=pad):
            windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), (taps, taps), (2, 3))
            patches = windows[:, :, ::stride, ::stride].transpose(0, 2, 3, 1, 4, 5)
            y = patches.reshape(-1, w[0].size) @ w.reshape(len(w), -1).T + bias
            return y.reshape(*patches.shape[:3], -1).transpose(0, 3, 1, 2)

        calls = {
            "chain": vs.jit(chain, threads=threads),
            "conv": partial(vs.conv, stride=stride, padding=pad, threads=threads),
        }
        np.testing.assert_allclose(*(call(*arrays) for call in calls.values()), rtol=1e-4)
        times = race({name: partial(call, *arrays) for name, call in calls.items()}, 3 * rounds)
        print(f"{channels} to {filters}, {side}x{side}, {taps}x{taps}/{stride}: {times['chain'] / times['conv']:.2f}")


def drawn(seeds):
    """A result that is only a view in NumPy is copied, as ours are. Functions that take under 0.2 ms are left out."""
    found = []
    for seed in seeds:
        function = draw_function(random.Random(seed), large=True)
        plain, arrays = function.compiled(), [own.value for own in function.inputs]

        def copied(plain=plain, arrays=arrays):
            return [
                own if np.ndim(own) == 0 or (own.flags.owndata and not any(own is x for x in arrays)) else own.copy()
                for own in plain(*arrays)
            ]

        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            times = race({"NumPy": copied, "ours": partial(vs.jit(plain, threads=1), *arrays)}, 3, 0.003)
        if max(times.values()) > 2e-4:
            found.append((times["NumPy"] / times["ours"], seed, times["ours"], function))
    ratios = [ratio for ratio, *_ in found]
    print(f"\n{len(found)} drawn: {geometric_mean(ratios):.2f}x NumPy, {sum(r < 0.8 for r in ratios)} under 0.8x")
    for ratio, seed, seconds, function in sorted(found)[:5]:
        print(f"seed {seed}: {ratio:.2f}x in {seconds * 1e3:.2f} ms\n{function}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["speed", "conv", "costs", "state", "drawn"], help="by default, all"
    )
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--count", type=int, default=200, help="how many functions to draw")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="the first seed (default: random)")
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        return measure_here(args.probe[0], int(args.probe[1]))
    names = [name for name in CASES if args.only in name]
    for threads in args.threads if "speed" in args.parts else ():
        speed(names, threads, args.rounds)
    for threads in args.threads if "conv" in args.parts else ():
        convolutions(threads, args.rounds)
    if "costs" in args.parts:
        costs(names)
    if "state" in args.parts:
        state()
    if "drawn" in args.parts:
        drawn(range(args.seed, args.seed + args.count))


if __name__ == "__main__":
    main()
