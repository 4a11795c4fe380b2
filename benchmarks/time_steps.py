"""What a thousand time steps cost to compile and hold, and what a changed float costs a call. Prints Markdown."""

import argparse
import inspect
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import race
from whole_programs import PROGRAMS
from writing_calls import call_seconds

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.memory import traced

STEPPING = [name for name, (function, _) in PROGRAMS.items() if "steps" in inspect.signature(function).parameters]


def arguments_for(name, seed, steps):
    function, draw = PROGRAMS[name]
    arguments = list(draw(np.random.default_rng(seed), 0.5))
    arguments[list(inspect.signature(function).parameters).index("steps")] = steps
    return arguments


def probe(name, seed):
    """The seconds that a first call takes more than a second, and the MB that a call holds at two numbers of steps."""
    compiled, arguments = vs.jit(PROGRAMS[name][0], threads=1), arguments_for(name, seed, 1000)
    seconds = call_seconds(compiled, arguments) - call_seconds(compiled, arguments)
    peaks = []
    for steps in (100, 1000):
        call = partial(compiled, *arguments_for(name, seed, steps))
        call()
        peaks.append(traced(call)[1] / 1e6)
    return seconds, *peaks


def in_a_new_process(name, seed):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, f"--seed={seed}", "--probe", name]
        finished = subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": cache}, capture_output=True, text=True)
    return json.loads(finished.stdout) if finished.stdout else finished.stderr.splitlines()[-2]


def changed_float():
    """The microseconds of a call on a tiny array with constants, and with a new float each time."""
    x, draw = np.ones(16), random.Random(0).random
    fixed = vs.jit(lambda x: x * math.exp(-0.3 * 2.0) + 0.3)
    varying = vs.jit(lambda x, dt, rate: x * math.exp(-dt * rate) + dt)
    times = race({"fixed": lambda: fixed(x), "varying": lambda: varying(x, draw(), draw())}, rounds=7)
    return 1e6 * times["fixed"], 1e6 * times["varying"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="draws the sizes (default: random)")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        print(json.dumps(probe(args.probe, args.seed)))
        return
    print("| program | compiling 1,000 steps, s | MB at 100 steps | MB at 1,000 |\n| --- | ---: | ---: | ---: |")
    for name in STEPPING:
        found = in_a_new_process(name, args.seed)
        print(f"| {name} | {found if isinstance(found, str) else ' | '.join(f'{x:.2f}' for x in found)} |", flush=True)
    print("\nA call takes {:.0f} µs with constants, and {:.0f} µs with two new floats.".format(*changed_float()))


if __name__ == "__main__":
    main()
