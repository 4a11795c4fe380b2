"""What a convolution costs besides its arithmetic: a hand-built view, memory, start-up, a tiny call and rounding."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
import torch
from timing import race

import viewstack as vs

LAYERS = json.loads(Path(__file__).with_name("layers.json").read_text())
ROUNDS = 7
normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)


def by_window(image, kernel, stride, dilation):
    return image.window(kernel, axis=(2, 3), step=stride, dilation=dilation)


def by_tiling(image, kernel, stride, dilation):
    """Windows as tinygrad makes them: tile each axis, and read it back in rows that are `dilation` cells longer."""
    for axis in (3, 2):
        size = image.shape[axis]
        count = (size - dilation * (kernel - 1) - 1) // stride + 1
        row = size * ceil(count * stride / size) + dilation
        image = image.tile([ceil(kernel * row / size) if k == axis else 1 for k in range(image.ndim)])
        image = image.narrow(axis, 0, kernel * row).reshape((kernel, row), axes=(axis, axis + 1))
        image = image.narrow(axis + 1, 0, count * stride).reshape((count, stride), axes=(axis + 1, axis + 2))
        image = image.narrow(axis + 2, 0, 1).squeeze(axis + 2)
    return image.permute((0, 1, 3, 5, 2, 4))


def chain_ratios(layer, threads):
    x, w = normal(layer["x"]), normal(layer["w"])
    stride, padding, dilation = layer.get("stride", 1), layer.get("padding", 0), layer.get("dilation", 1)
    calls = {"conv": partial(vs.conv, x, w, stride=stride, padding=padding, dilation=dilation, threads=threads)}
    expected = calls["conv"]().transpose(0, 2, 3, 1).reshape(-1, len(w))

    def through(view):
        return vs.einsum("mk,fk->mf", vs.lazy(x, view), w.reshape(len(w), -1), threads=threads)

    for build in (by_window, by_tiling):
        padded = vs.View.contiguous(x.shape).pad([(0, 0)] * 2 + [(padding, padding)] * 2)
        view = build(padded, w.shape[2], stride, dilation).permute((0, 2, 3, 1, 4, 5)).reshape((-1, w[0].size))
        calls[build] = partial(through, view)
        np.testing.assert_allclose(calls[build](), expected, atol=1e-5 * np.abs(expected).max())
    times = race(calls, 3 * ROUNDS)
    return times[by_window] / times["conv"], times[by_tiling] / times["conv"]


def chains():
    layers = [layer for layer in LAYERS if len(layer["x"]) == 4 and not {"groups", "transposed"} & layer.keys()]
    for threads in (1, 2):
        ratios = np.array([chain_ratios(layer, threads) for layer in layers])
        for name, column in zip(("window", "tinygrad-style"), ratios.T, strict=True):
            mean, worst = np.exp(np.log(column).mean()), layers[column.argmax()]["name"]
            print(f"{name} chain, {threads} thread(s): {mean:.2f}x conv's time, at most {column.max():.2f}x ({worst})")


_MEMORY = """
import re, sys, numpy as np, viewstack as vs
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
side, w = int(sys.argv[1]), np.ones((64, 64, 3, 3), np.float32)
vs.conv(np.ones((1, 64, 64, 64), np.float32), w, padding=1)
x, out = np.ones((1, 64, side, side), np.float32), np.ones((1, 64, side, side), np.float32)
before = megabytes("VmRSS")
vs.conv(x, w, padding=1, out=out)
print(megabytes("VmHWM") - before)
"""


def memory():
    for side in (480, 960, 1920):
        extra = float(subprocess.check_output([sys.executable, "-c", _MEMORY, str(side)]))
        print(f"patch matrix of {side * side * 576 * 4 / 1e9:.1f} GB: peak resident memory grows by {extra:.1f} MB")


_START = "import numpy as np; x, w = np.ones((1, 64, 56, 56), 'f4'), np.ones((64, 64, 3, 3), 'f4'); "


def start_up():
    def process(code, cache):
        subprocess.run([sys.executable, "-c", _START + code], env=os.environ | {"XDG_CACHE_HOME": cache}, check=True)

    ours = "import viewstack as vs; vs.conv(x, w, padding=1)"
    theirs = "import torch; torch.nn.functional.conv2d(torch.from_numpy(x), torch.from_numpy(w), padding=1)"
    with tempfile.TemporaryDirectory() as kept:
        calls = {
            "empty cache": lambda: process(ours, tempfile.mkdtemp(dir=kept)),
            "warm cache": partial(process, ours, kept),
            "PyTorch": partial(process, theirs, kept),
        }
        print("a process with one convolution:", ", ".join(f"{k} {v:.2f} s" for k, v in race(calls, 2).items()))


def show():
    commands = {
        "show": [Path(sys.executable).with_name("viewstack"), "show", "im2col((1, 3, 32, 32), 3, padding=1)"],
        "import sympy": [sys.executable, "-c", "import sympy"],
    }
    times = race({name: partial(subprocess.check_output, command) for name, command in commands.items()}, 3)
    print("a new process:", ", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items()))


def tiny():
    x, w, bias = normal((1, 3, 8, 8)), normal((4, 3, 3, 3)), normal(4)
    tensors = list(map(torch.from_numpy, (x, w, bias)))
    calls = {"Conv": partial(vs.Conv(w, bias, padding=1), x), "PyTorch": partial(torch.conv2d, *tensors, padding=1)}
    ours, theirs = race(calls, ROUNDS).values()
    print(f"a tiny call: {ours * 1e6:.1f} us, {ours / theirs:.2f}x PyTorch's {theirs * 1e6:.1f} us")


def rounding():
    for layer in LAYERS[1:5]:
        x, w = normal(layer["x"]), normal(layer["w"])
        exact = torch.conv2d(torch.from_numpy(x).double(), torch.from_numpy(w).double(), padding=1).numpy()
        for algorithm in ("direct", "winograd"):
            error = np.abs(vs.conv(x, w, padding=1, algorithm=algorithm) - exact).max() / np.abs(exact).max()
            print(f"{layer['name']}, {algorithm}: the largest error is {error:.1e} of the largest result")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (chains, memory, start_up, show, tiny, rounding)}
    for name in sys.argv[1:] or parts:
        parts[name]()
