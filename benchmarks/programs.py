"""Whole NumPy programs under `vs.jit`, against NumPy and against loops for Numba. One thread. Prints Markdown."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import zlib
from statistics import geometric_mean

os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"], "1")

import numpy as np
import whole_programs_numba
from whole_programs import PROGRAMS
from writing_calls import call_seconds, check, outcome, warm_seconds

import viewstack as vs

COMPILERS = ("viewstack", "Numba")


def draw_arguments(name, seed, scale):
    """A seed gives a program the same arguments whichever other programs run."""
    _, make_arguments = PROGRAMS[name]
    return make_arguments(np.random.default_rng([seed, zlib.crc32(name.encode())]), scale)


def contenders(name):
    function, _ = PROGRAMS[name]
    return {"NumPy": function, "viewstack": vs.jit(function, threads=1), "Numba": whole_programs_numba.PROGRAMS[name]}


def first_call_seconds(name, compiler, seed, scale):
    """In a new process with no cached code."""
    command = [sys.executable, __file__, f"--seed={seed}", f"--scale={scale}", "--probe", name, compiler]
    with tempfile.TemporaryDirectory() as cache:
        return float(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache}))


def measure(name, seed, scale, rounds):
    """NumPy's seconds, each compiler's speed-up, and the seconds of each compiler's first call."""
    arguments, functions = draw_arguments(name, seed, scale), contenders(name)
    expected = outcome(functions["NumPy"], arguments)
    for compiler in COMPILERS:
        check(outcome(functions[compiler], arguments), expected, f"{name} with {compiler}")
    times = warm_seconds(functions, arguments, rounds)
    speedups = [times["NumPy"] / times[compiler] for compiler in COMPILERS]
    return times["NumPy"], speedups, [first_call_seconds(name, compiler, seed, scale) for compiler in COMPILERS]


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_figures(label, numpy_ms, speedups, first_calls):
    print_row(label, numpy_ms, *(f"{ratio:.2f}x" for ratio in speedups), *(f"{first:.2f}" for first in first_calls))


def print_table(names, seed, scale, rounds):
    print(f"Seed {seed}, one thread. Speed-ups are over NumPy.\n")
    print_row("program", "NumPy, ms", *COMPILERS, *(f"{compiler}'s first call, s" for compiler in COMPILERS))
    print_row("---", *["---:"] * (1 + 2 * len(COMPILERS)))
    all_speedups, all_first_calls = [], []
    for name in names:
        seconds, speedups, first_calls = measure(name, seed, scale, rounds)
        print_figures(name, f"{seconds * 1e3:.0f}", speedups, first_calls)
        all_speedups.append(speedups)
        all_first_calls.append(first_calls)
    speedups, first_calls = np.transpose(all_speedups), np.transpose(all_first_calls)
    print_figures("geometric mean", "", map(geometric_mean, speedups), map(geometric_mean, first_calls))
    print_figures("worst", "", map(min, speedups), map(max, first_calls))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the programs whose names hold one of these (default: all)")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="draws the sizes (default: random)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sides of the arrays")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        name, compiler = args.probe
        print(call_seconds(contenders(name)[compiler], draw_arguments(name, args.seed, args.scale)))
        return
    names = [name for name in PROGRAMS if any(part.lower() in name.lower() for part in args.names or [""])]
    if not names:
        parser.error(f"no program matches; there are: {', '.join(PROGRAMS)}")
    print_table(names, args.seed, args.scale, args.rounds)


if __name__ == "__main__":
    main()
