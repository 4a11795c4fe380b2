"""A warm `Conv` against PyTorch: float32, from a NumPy NCHW array to a new one, timed in alternating rounds."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch

import viewstack as vs

ROUND_SECONDS = 0.03
# PyTorch's idle threads spin for a while after a call. They must not take a core from the next contender.
SETTLE_SECONDS = 0.02


def contenders(layer, threads):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (layer["x"], layer["w"], layer["w"][0]))
    options = {key: value for key, value in layer.items() if key not in ("name", "x", "w")}
    ours = vs.Conv(w, bias, threads=threads, **options)
    function = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    weights = torch.from_numpy(w), torch.from_numpy(bias)
    return (lambda: ours(x)), (lambda: function(torch.from_numpy(x), *weights, **options).numpy())


def median_seconds(call):
    times = []
    while sum(times) < ROUND_SECONDS or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(layer, threads, rounds):
    """Our time, PyTorch's time and the number of floating-point operations."""
    calls = contenders(layer, threads)
    ours, theirs = (call() for call in calls)
    np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())
    times = [], []
    for _ in range(rounds):
        for call, record in zip(calls, times, strict=True):
            time.sleep(SETTLE_SECONDS * (threads > 1))
            record.append(median_seconds(call))
    return *map(statistics.median, times), 2 * ours.size * np.prod(layer["w"][1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, default=Path(__file__).with_name("layers.json"))
    parser.add_argument("--first", type=int, default=10, help="how many of the layers to run (default: 10)")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)

    print(f"PyTorch {torch.__version__}, {args.threads} thread(s)")
    print(f"{'layer':18}{'viewstack ms':>13}{'PyTorch ms':>12}{'GFLOP/s':>9}{'speed':>8}")
    speeds = []
    for layer in json.loads(args.layers.read_text())[: args.first]:
        ours, theirs, operations = measure(layer, args.threads, args.rounds)
        speeds.append(theirs / ours)
        print(
            f"{layer['name']:18}{ours * 1e3:13.2f}{theirs * 1e3:12.2f}{operations / ours / 1e9:9.0f}{speeds[-1]:7.2f}x"
        )
    print(f"geometric mean of {len(speeds)} layers: {statistics.geometric_mean(speeds):.2f}x PyTorch's speed")


if __name__ == "__main__":
    main()
