"""Cases for the GPU, drawn at random. Each gives its contenders, ours first, as calls from CUDA tensors to new ones."""

import random
import sys
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.row_functions import attention, layer_norm, softmax

F = torch.nn.functional
HALF, FLOAT = torch.float16, torch.float32


class Case(NamedTuple):
    """`expected` gives the right result, and `tolerance` is a share of its largest cell."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    expected: Callable
    tolerance: float = 0


def noise(shape, dtype):
    if dtype == torch.uint8:
        return torch.randint(0, 256, shape, dtype=dtype, device="cuda")
    return torch.randn(shape, dtype=dtype, device="cuda")


def named(dtype):
    return str(dtype).removeprefix("torch.")


def spread(rng, least, most):
    return round(least * (most / least) ** rng.random())


def side(rng, least, most, multiple=8):
    """Most sizes that people use are round, and some are not."""
    size = spread(rng, least, most)
    return size if rng.random() < 0.3 or size < multiple else -(-size // multiple) * multiple


def copy(seed):
    """A permute of 2 to 5 axes, or a crop, a flip, a pad or a roll, of 64 to 512 MB."""
    rng = random.Random(seed)
    dtype, kind = rng.choice([FLOAT, FLOAT, HALF]), rng.choice(["permute"] * 6 + ["crop", "flip", "pad", "roll"])
    while True:
        rank = rng.randint(2, 5)
        shape = tuple(side(rng, 2, 2 ** (30 // rank + 3)) for _ in range(rank))
        order = tuple(rng.sample(range(rank), rank))
        is_image = min(shape[-2:]) >= 16
        if 2**26 <= prod(shape) * dtype.itemsize <= 2**29 and (
            order != tuple(range(rank)) if kind == "permute" else is_image
        ):
            break
    x, whole, axis = noise(shape, dtype), vs.View.contiguous(shape), rng.choice([-1, -2])
    view, by_pytorch = {
        "permute": lambda: (whole.permute(order), lambda: x.permute(order).contiguous()),
        "crop": lambda: (whole[..., 1:-2, 3:-1], lambda: x[..., 1:-2, 3:-1].contiguous()),
        "flip": lambda: (whole.flip(axis), lambda: x.flip(axis)),
        "pad": lambda: (whole.pad([(0, 0)] * (rank - 2) + [(2, 2)] * 2), lambda: F.pad(x, (2,) * 4)),
        "roll": lambda: (whole.roll(5, axis=axis), lambda: x.roll(5, axis)),
    }[kind]()
    dense = by_pytorch()
    detail = order if kind == "permute" else axis if kind in ("flip", "roll") else ""
    peers = {"copy": dense.clone, "eager": by_pytorch}
    return Case(f"{kind} {detail} of {named(dtype)} {shape}", lambda: vs.gather(x, view), peers, lambda: dense)


class _NumPy:
    """The few functions that the filters need, as NumPy spells them."""

    maximum, minimum, sqrt = np.maximum, np.minimum, np.sqrt

    @staticmethod
    def pad(x, radius, mode):
        return np.pad(x, [(0, 0), (radius, radius), (radius, radius)], mode={"replicate": "edge"}.get(mode, mode))

    @staticmethod
    def mean(x, size):
        return sliding_window_view(x, (size, size), axis=(1, 2)).mean(axis=(-2, -1))

    @staticmethod
    def max(x, size):
        return sliding_window_view(x, (size, size), axis=(1, 2)).max(axis=(-2, -1))


class _PyTorch:
    maximum, minimum, sqrt = torch.maximum, torch.minimum, torch.sqrt

    @staticmethod
    def pad(x, radius, mode):
        return F.pad(x, (radius,) * 4, mode)

    @staticmethod
    def mean(x, size):
        return F.avg_pool2d(x, size, 1)

    @staticmethod
    def max(x, size):
        return F.max_pool2d(x, size, 1)


def gaussian(lib, x, size):
    weights = [2.0 ** -((k - size // 2) ** 2 / size) / size for k in range(size)]
    height, width = (length - size + 1 for length in x.shape[1:])
    rows = sum(weight * x[:, :, k : k + width] for k, weight in enumerate(weights))
    return sum(weight * rows[:, k : k + height] for k, weight in enumerate(weights))


def gradients(x):
    down, across = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:], x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]
    return down[:, :, 2:] - down[:, :, :-2], across[:, 2:] - across[:, :-2]


def sobel(lib, x, size):
    dx, dy = gradients(x)
    return lib.sqrt(dx * dx + dy * dy)


def laplacian(lib, x, size):
    return x[:, :-2, 1:-1] + x[:, 2:, 1:-1] + x[:, 1:-1, :-2] + x[:, 1:-1, 2:] - 4 * x[:, 1:-1, 1:-1]


def box(lib, x, size):
    return lib.mean(x, size)


def dilate(lib, x, size):
    return lib.max(x, size)


def unsharp(lib, x, size):
    middle = x[:, size // 2 : -(size // 2), size // 2 : -(size // 2)]
    return middle + 1.5 * (middle - gaussian(lib, x, size))


def variance(lib, x, size):
    return lib.mean(x * x, size) - lib.mean(x, size) ** 2


def harris(lib, x, size):
    dx, dy = gradients(x)
    xx, xy, yy = lib.mean(dx * dx, 3), lib.mean(dx * dy, 3), lib.mean(dy * dy, 3)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


# Each with its side, if that is fixed.
FILTERS = [(gaussian, 0), (box, 0), (dilate, 0), (unsharp, 0), (variance, 0), (sobel, 3), (laplacian, 3), (harris, 5)]


def image_filter(seed):
    """One or two filters in a row, each padded, on 8 to 48 million cells of float32."""
    rng = random.Random(seed)
    steps = [
        (step, size or rng.choice([3, 3, 5, 5, 7, 9])) for step, size in rng.sample(FILTERS, rng.choice([1, 1, 2]))
    ]
    mode = rng.choice(["reflect", "replicate", "constant"])
    height, width = side(rng, 500, 4000), side(rng, 500, 4000)
    x = torch.rand((-(-spread(rng, 8e6, 32e6) // (height * width)), height, width), device="cuda")

    def with_library(lib):
        def function(image):
            for step, size in steps:
                image = step(lib, lib.pad(image, size // 2, mode), size)
            return image

        return function

    program, eager = (
        vs.export(with_library(_NumPy), vs.Input(tuple(map(vs.dim, "NHW", (1, 32, 32))))),
        with_library(_PyTorch),
    )
    torch.compiler.reset()
    inductor = torch.compile(eager, dynamic=False)
    name = f"{', '.join(f'{step.__name__} {size}' for step, size in steps)}, {mode}, {tuple(x.shape)}"
    peers = {"eager": lambda: eager(x), "Inductor": lambda: inductor(x)}
    return Case(name, lambda: program(x), peers, lambda: eager(x.double()), 1e-3)


def convolution(seed):
    """A float16 layer with a bias, of 4 to 100 billion multiplications, or for few channels up to 100 million cells."""
    rng = random.Random(seed)
    kind, last = rng.choice(["dense"] * 5 + ["pointwise"] * 2 + ["depthwise", "grouped", "stem"]), rng.random() < 0.7
    while True:
        groups, inputs, filters = 1, side(rng, 32, 1024, 32), side(rng, 32, 1024, 32)
        kernel, stride, dilation = rng.choice([3, 3, 3, 5]), rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 1, 2])
        if kind == "pointwise":
            kernel, dilation = 1, 1
        elif kind == "depthwise":
            groups, inputs, filters, kernel = inputs, 1, 1, rng.choice([3, 3, 5, 7])
        elif kind == "grouped":
            groups, inputs = rng.choice([2, 4, 8, 32]), rng.choice([8, 16, 32, 64])
            filters = inputs
        elif kind == "stem":
            inputs, filters, kernel, dilation = 3, rng.choice([32, 64, 96]), rng.choice([3, 7]), 1
        batch, size = rng.choice([8, 16, 32, 64, 128]), spread(rng, 7, 256)
        places = batch * (size // stride) ** 2
        cells = batch * size**2 * groups * inputs + places * groups * filters
        work = places * groups * filters * inputs * kernel**2
        if (work >= 4e9 or cells >= 4e7) and work <= 1e11 and cells <= 1e8:
            break
    x, w = noise((batch, groups * inputs, size, size), HALF), noise((groups * filters, inputs, kernel, kernel), HALF)
    bias = noise(w.shape[:1], HALF)
    if last:
        x, w = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (x, w))
    options = {"stride": stride, "padding": dilation * (kernel // 2), "dilation": dilation, "groups": groups}
    layer, image = vs.Conv(w.contiguous(), bias, channels_last=last, **options), x.movedim(1, -1) if last else x

    def expected():
        return F.conv2d(x.float(), w.float(), bias.float(), **options).movedim(1, -1 if last else 1)

    name = (
        f"{kind} {'NHWC' if last else 'NCHW'} {tuple(x.shape)} {tuple(w.shape)}, stride {stride}, dilation {dilation}"
    )
    # PyTorch adds a bias in a second kernel. The peer is spared that.
    return Case(name, lambda: layer(image), {"cuDNN": lambda: F.conv2d(x, w, None, **options)}, expected, 2e-3)


def reduction(seed):
    """Rows, columns, whole arrays and attention, in float32."""
    rng = random.Random(seed)
    length = side(rng, 64, 30_000)
    shape = (spread(rng, 2e7, 8e7) // length, length)
    heads = (rng.choice([16, 64]), side(rng, 256, 2048), 64)
    kinds = [
        ("softmax", softmax, lambda x: x.softmax(-1), [shape]),
        ("layer norm", layer_norm, lambda x: F.layer_norm(x, x.shape[-1:]), [shape]),
        ("sums of rows", lambda x: x.sum(1), lambda x: x.sum(1), [shape]),
        ("maxima of columns", lambda x: x.max(0), lambda x: x.amax(0), [shape]),
        ("dot product", lambda a, b: a @ b, torch.matmul, [(prod(shape),)] * 2),
        ("matrix by vector", lambda a, b: a @ b, torch.matmul, [shape, shape[1:]]),
        ("skinny product", lambda a, b: a.T @ b, lambda a, b: a.T @ b, [(prod(shape) // 64, 32)] * 2),
        ("attention", attention, lambda *qkv: F.scaled_dot_product_attention(*(x[None] for x in qkv))[0], [heads] * 3),
    ]
    name, function, eager, shapes = kinds[seed % len(kinds)]
    program, arrays = vs.export(function, *map(vs.Input, shapes)), [noise(own, FLOAT) for own in shapes]
    peers = {"eager": lambda: eager(*arrays)}
    return Case(
        f"{name} {shapes[0]}", lambda: program(*arrays), peers, lambda: eager(*(x.double() for x in arrays)), 1e-4
    )
