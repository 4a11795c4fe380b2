"""What a `ProcessExecutor` costs over this process, and how it stands up to kills and to many calls."""

import json
import os
import random
import sys
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from timing import race

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import endurance


def overhead(layer, worker, threads):
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w")} | {"threads": threads}
    rng = np.random.default_rng(0)
    x, w = worker.share(rng.random(layer["x"], np.float32)), rng.random(layer["w"], np.float32)
    here, there = vs.Conv(w, **options), vs.Conv(w, executor=worker, **options)
    out = worker.share(here(x))
    runs, cores = [], sorted(os.sched_getaffinity(0))
    # Shared cores differ in speed by more than the cost that is measured. So on one thread the processes swap cores.
    for ours, theirs in (
        [(cores[:1], cores[-1:]), (cores[-1:], cores[:1])] * 4 if threads == 1 else [(cores, cores)] * 8
    ):
        os.sched_setaffinity(0, ours)
        os.sched_setaffinity(worker.pid, theirs)
        runs.append(race({"here": lambda: here(x, out), "there": lambda: there(x, out)}, rounds=7))
    for pid in (0, worker.pid):
        os.sched_setaffinity(pid, cores)
    inside, outside = (geometric_mean(run[name] for run in runs) for name in ("here", "there"))
    return inside, outside / inside


def main():
    listed = json.loads(Path(__file__).with_name("layers.json").read_text())
    layers = [layer for layer in listed if "transposed" not in layer]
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
