"""The functions whose programs are stored in `fixtures/programs`, and the parts of such a file."""

import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

import msgpack
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs

H, W, N = vs.dim("H"), vs.dim("W"), vs.dim("N", min=0, max=1000, multiple_of=2)
DISK = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2
WEIGHTS, BIAS = (np.arange(108, dtype="f4") % 7 - 3).reshape(4, 3, 3, 3), np.arange(4, dtype="f4")
MAGIC = b"viewstack program\n"


def local_std(image):
    return sliding_window_view(np.pad(image, 3, mode="reflect"), (7, 7)).std(axis=(2, 3))


def morphology(image):
    windows = sliding_window_view(np.pad(image, 2, constant_values=255), (5, 5))
    return windows.min(axis=(2, 3), where=DISK, initial=255), np.median(windows[..., 1:4, 1:4], axis=(2, 3))


def heat(u):
    out = u.copy()
    out[1:-1, ::2] += (np.roll(u, 1, 0) + np.roll(np.roll(u, -1, 0), 1, 1))[1:-1, ::2] / u.shape[0]
    return np.concatenate([out, u[:1] > 3])


def scores(x, steps):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True), x.argmax(axis=1), (steps // -3 << 1).prod(axis=0).astype(np.float16)


def layer(x):
    return vs.max_pool(np.maximum(vs.conv(x, WEIGHTS, BIAS, padding=1, padding_mode="replicate"), 0), 2)


def algorithms(x):
    return tuple(vs.conv(x, WEIGHTS, padding=1, algorithm=algorithm) for algorithm in ("auto", "winograd"))


class Case(NamedTuple):
    function: Callable
    inputs: list
    shapes: list

    def arrays(self, rng):
        return [
            rng.integers(0, 9, shape).astype(own.dtype) for own, shape in zip(self.inputs, self.shapes, strict=True)
        ]


CASES = {
    "local-std": Case(local_std, [vs.Input((H, W), "uint16")], [(9, 21)]),
    "morphology": Case(morphology, [vs.Input((H, W), "uint8")], [(6, 70)]),
    "heat": Case(heat, [vs.Input((H, W), "float64")], [(7, 19)]),
    "scores": Case(scores, [vs.Input((N, W + 1)), vs.Input((3, 2 * W), "int8")], [(4, 21), (3, 40)]),
    "layer": Case(layer, [vs.Input((N, 3, H, W))], [(2, 3, 6, 9)]),
    "algorithms": Case(algorithms, [vs.Input((N, 3, H, W))], [(2, 3, 6, 9)]),
}


def relax(u, forcing):
    history = []
    for row in forcing:
        u[1:-1] += (u[2:] + u[:-2] - 2 * u[1:-1]) / 4 + row
        history.append(u.sum())
    return np.stack(history)


def tally(table, rows, values):
    table[rows] = values
    return table.cumsum(0), np.maximum.accumulate(values, 1), 100 // (rows + 1)


def summary(x, weights):
    knots = np.cumsum(weights + 1)
    return {"mean": np.average(x, weights=weights), "top": np.nanargmax(x), "place": np.searchsorted(knots, x)}


# What only version 2 holds: writes, names, time loops, updates, scans, checks of data and the algorithm "auto".
SINCE_VERSION_2 = {
    "relax": Case(relax, [vs.Input(12, "float64"), vs.Input((40, 10), "float64")], [(12,), (40, 10)]),
    "tally": Case(
        tally, [vs.Input((9, W), "int32"), vs.Input(1, "int64"), vs.Input((1, W), "int32")], [(9, 5), (1,), (1, 5)]
    ),
    "summary": Case(summary, [vs.Input(7, "float64")] * 2, [(7,), (7,)]),
    "algorithms": CASES["algorithms"],
}


def split(data):
    """The header, and the bytes from the first constant on."""
    version, length, checksum = struct.unpack(">HII", data[18:28])
    assert (data[:18], version, checksum) == (MAGIC, 1, zlib.crc32(data[28 : 28 + length]))
    return msgpack.unpackb(data[28 : 28 + length]), data[(28 + length + 63) // 64 * 64 :]


def joined(packed, constants, version=1):
    """The file of a packed header."""
    start = MAGIC + struct.pack(">HII", version, len(packed), zlib.crc32(packed)) + packed
    return start + (bytes(-len(start) % 64) + constants if constants else b"")
