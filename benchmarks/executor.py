"""What a `ProcessExecutor` costs over this process, and how it stands up to kills and to many calls."""

import json
import random
import sys
from pathlib import Path

import numpy as np
from timing import race

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import endurance


def overhead(layer, worker, threads):
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w")} | {"threads": threads}
    rng = np.random.default_rng(0)
    x, w = worker.share(rng.random(layer["x"], np.float32)), rng.random(layer["w"], np.float32)
    here, there = vs.Conv(w, **options), vs.Conv(w, executor=worker, **options)
    out = worker.share(here(x))
    times = race({"here": lambda: here(x, out), "there": lambda: there(x, out)}, rounds=61)
    return times["here"], times["there"] / times["here"]


def main():
    layers = json.loads(Path(__file__).with_name("layers.json").read_text())
    with vs.ProcessExecutor() as worker:
        for threads in (1, 2):
            ratios = [ratio for seconds, ratio in (overhead(k, worker, threads) for k in layers) if seconds >= 0.002]
            print(f"{threads} threads, {len(ratios)} layers of 2 ms or more: median {np.median(ratios):.2f}x", end="")
            print(f" the time in this process, and at most {max(ratios):.2f}x")
    endurance.survive_kills(random.Random(), 100)
    print("100 kills gave 100 errors and no wrong result")
    for name, (size, descriptors) in zip(("parent", "child"), endurance.growth_over_calls(20_000), strict=True):
        print(f"over 20,000 calls the {name} gained {size / 1e6:.1f} MB and {descriptors} descriptors")


if __name__ == "__main__":
    main()
