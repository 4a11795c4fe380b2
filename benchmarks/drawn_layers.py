"""Layers drawn at random, against the faster of PyTorch and ONNX Runtime: float32, with a bias, and `direct`."""

import argparse
import random
import warnings
from collections import defaultdict
from functools import partial
from math import prod
from statistics import geometric_mean

import numpy as np
import torch
from conv_peers import Layer, onnx_runtime, pytorch
from timing import race

import viewstack as vs

KINDS = ("dense", "pointwise", "grouped", "depthwise", "transposed")
# A layer has about so many multiplications, or for few channels so many cells.
WORK, MOST_CELLS = (4e6, 4e8), 2e6
FORMS = {
    "model": "A PyTorch layer through `from_torch`",
    "first": "`Conv` or `export`, channels first",
    "last": "`Conv` or `export`, channels last",
}


def draw(seed):
    """The kind, the shapes of the image and the weights, and the options."""
    rng = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]

    def channels(least, most):
        count = round(least * (most / least) ** rng.random())
        return count if rng.random() < 0.4 else -(-count // 8) * 8

    while True:
        groups, inputs, filters = 1, channels(3, 512), channels(3, 512)
        kernel, stride, dilation = rng.choice((2, 3, 3, 3, 5, 7)), rng.choice((1, 1, 2)), rng.choice((1, 1, 1, 2, 3))
        if kind == "pointwise":
            kernel, dilation = 1, 1
        elif kind == "grouped":
            groups, inputs, kernel = rng.choice((2, 3, 4, 8, 16, 32)), channels(2, 48), rng.choice((1, 3, 3, 5))
            filters = rng.choice((inputs, channels(2, 48)))
        elif kind == "depthwise":
            groups, inputs, filters = channels(16, 1024), 1, rng.choice((1, 1, 1, 2))
        elif kind == "transposed":
            kernel, stride, dilation = rng.choice((2, 3, 4)), rng.choice((1, 2, 2, 2)), 1
        batch, side = rng.choice((1, 1, 1, 2, 4)), round(7 * 24 ** rng.random())
        shape = (batch, groups * inputs, side, side + rng.choice((0, 0, 3)))
        weights = (inputs, filters) if kind == "transposed" else (groups * filters, inputs)
        places = batch * side**2 / (1 if kind == "transposed" else stride**2)
        cells = max(prod(shape), places * groups * filters * (stride**2 if kind == "transposed" else 1))
        work, reach = places * prod(weights) * kernel**2, dilation * (kernel - 1) + 1
        if WORK[0] / (8 if kind == "depthwise" else 1) <= work <= WORK[1] and cells <= MOST_CELLS and reach <= side:
            options = {"stride": stride, "padding": (reach - 1) // 2, "dilation": dilation, "groups": groups}
            return kind, shape, (*weights, kernel, kernel), options


def layer_of(seed, last, threads):
    kind, shape, weights, options = draw(seed)
    rng, transposed = np.random.default_rng(seed), kind == "transposed"
    x, w, bias = (rng.standard_normal(size, np.float32) for size in (shape, weights, weights[transposed]))
    return Layer(np.moveaxis(x, 1, -1).copy() if last else x, w, bias, options, transposed, last, threads)


def ours(layer, form):
    x, w, bias, options, transposed, last, threads = layer
    if form == "model":
        kind, counts = (
            (torch.nn.ConvTranspose2d, w.shape[:2]) if transposed else (torch.nn.Conv2d, (x.shape[1], len(w)))
        )
        module = kind(*counts, w.shape[2:], **options)
        module.load_state_dict({"weight": torch.from_numpy(w), "bias": torch.from_numpy(bias)})
        return partial(vs.from_torch(torch.export.export(module, (torch.from_numpy(x),))), x, threads=threads)
    if transposed:
        program = vs.export(lambda x: vs.conv_transpose(x, w, bias, channels_last=last, **options), x)
        return partial(program, x, threads=threads)
    return partial(vs.Conv(w, bias, channels_last=last, threads=threads, **options), x)


def speed(seed, form, threads, rounds):
    layer = layer_of(seed, form == "last", threads)
    calls = {"ours": ours(layer, form)} | pytorch(layer) | onnx_runtime(layer)
    expected = calls["PyTorch"]()
    np.testing.assert_allclose(calls["ours"](), expected, atol=1e-4 * np.abs(expected).max())
    times = race(calls, rounds, seconds=0.01)
    mine, peer = times.pop("ours"), min(times, key=times.get)
    kind, shape, weights, options = draw(seed)
    geometry = " ".join(f"{name[0]}{value}" for name, value in options.items())
    print(f"{times[peer] / mine:.2f}x {form} {threads} #{seed} {kind} {shape} {weights} {geometry}: ", end="")
    print(f"{mine * 1e3:.2f} ms, {peer} {times[peer] * 1e3:.2f} ms", flush=True)
    return times[peer] / mine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=random.getrandbits(24), help="the first seed (default: random)")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    found = defaultdict(list)
    for seed in (seed for seed in range(args.first, args.first + args.count) if draw(seed)[0] in args.kinds):
        for form in args.forms:
            for threads in args.threads:
                torch.set_num_threads(threads)
                ratio = speed(seed, form, threads, args.rounds)
                for kind in (draw(seed)[0], "all"):
                    found[form, kind, threads].append(ratio)
    print("\n| form | kind | threads | mean | worst | under 0.8x |\n| --- | --- |" + " ---: |" * 4)
    for (form, kind, threads), ratios in sorted(found.items()):
        slow = f"{sum(ratio < 0.8 for ratio in ratios)} of {len(ratios)}"
        print(f"| {FORMS[form]} | {kind} | {threads} | {geometric_mean(ratios):.2f}x | {min(ratios):.2f}x | {slow} |")


if __name__ == "__main__":
    main()
