"""Plain NumPy functions, each with the loops that a Numba user would write, and SciPy's routine where it has one."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from numba import prange
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, spatial, special

DISK = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5
F4 = np.float32


def local_std(image):
    return sliding_window_view(np.pad(image, 3, mode="reflect"), (7, 7)).std(axis=(2, 3))


def local_std_loops(image):
    height, width = image.shape
    padded = np.empty((height + 6, width + 6), image.dtype)
    for y in prange(height + 6):
        row = height - 1 - abs(height - 1 - abs(y - 3))
        for x in range(width + 6):
            padded[y, x] = image[row, width - 1 - abs(width - 1 - abs(x - 3))]
    out = np.empty((height, width))
    for y in prange(height):
        for x in range(width):
            total = 0.0
            for i in range(7):
                for j in range(7):
                    total += padded[y + i, x + j]
            mean, squares = total / 49, 0.0
            for i in range(7):
                for j in range(7):
                    squares += (padded[y + i, x + j] - mean) ** 2
            out[y, x] = np.sqrt(squares / 49)
    return out


def erosion(image):
    windows = sliding_window_view(np.pad(image, 5, constant_values=255), DISK.shape)
    return windows.min(axis=(2, 3), where=DISK, initial=255)


def erosion_loops(image):
    height, width = image.shape
    padded, out = np.full((height + 10, width + 10), 255, np.uint8), np.empty_like(image)
    padded[5:-5, 5:-5] = image
    for y in prange(height):
        for x in range(width):
            least = np.uint8(255)
            for i in range(11):
                for j in range(11):
                    if DISK[i, j]:
                        least = min(least, padded[y + i, x + j])
            out[y, x] = least
    return out


def template_match(image, template):
    return np.abs(sliding_window_view(image, template.shape) - template).sum(axis=(2, 3))


def template_match_loops(image, template):
    rows, columns = template.shape
    out = np.empty((image.shape[0] - rows + 1, image.shape[1] - columns + 1), F4)
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            total = F4(0)
            for i in range(rows):
                for j in range(columns):
                    total += abs(image[y + i, x + j] - template[i, j])
            out[y, x] = total
    return out


def median(image):
    return np.median(sliding_window_view(np.pad(image, 1, mode="edge"), (3, 3)), axis=(2, 3))


def median_loops(image):
    height, width = image.shape
    out = np.empty_like(image)
    for y in prange(height):
        cells = np.empty(9, F4)
        for x in range(width):
            for k in range(9):
                value, at = image[min(max(y + k // 3 - 1, 0), height - 1), min(max(x + k % 3 - 1, 0), width - 1)], k
                while at and cells[at - 1] > value:
                    cells[at] = cells[at - 1]
                    at -= 1
                cells[at] = value
            out[y, x] = cells[4]
    return out


def sobel(image):
    p = np.pad(image, 1, mode="edge")
    across = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    down = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    return np.sqrt(across**2 + down**2)


@numba.njit(inline="always")
def _sobel_at(above, row, below, left, x, right):
    two = F4(2)
    across = (above[right] + two * row[right] + below[right]) - (above[left] + two * row[left] + below[left])
    down = (below[left] + two * below[x] + below[right]) - (above[left] + two * above[x] + above[right])
    return np.sqrt(across * across + down * down)


def sobel_loops(image):
    height, width = image.shape
    out = np.empty_like(image)
    for y in prange(height):
        above, row, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
        for x in range(width - 2):
            out[y, x + 1] = _sobel_at(above, row, below, x, x + 1, x + 2)
        out[y, 0] = _sobel_at(above, row, below, 0, 0, 1)
        out[y, width - 1] = _sobel_at(above, row, below, width - 2, width - 1, width - 1)
    return out


def heat(u):
    out, inner = u.copy(), u[1:-1, 1:-1, 1:-1]
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    out[1:-1, 1:-1, 1:-1] = inner + 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * inner)
    return out


def heat_loops(u):
    out = u.copy()
    for z in prange(u.shape[0] - 2):
        for y in range(u.shape[1] - 2):
            for x in range(u.shape[2] - 2):
                inner = u[z + 1, y + 1, x + 1]
                around = u[z + 2, y + 1, x + 1] + u[z, y + 1, x + 1] + u[z + 1, y + 2, x + 1] + u[z + 1, y, x + 1]
                change = around + u[z + 1, y + 1, x + 2] + u[z + 1, y + 1, x] - F4(6) * inner
                out[z + 1, y + 1, x + 1] = inner + F4(0.1) * change
    return out


def life(board):
    count = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return ((count == 3) | ((board == 1) & (count == 2))).astype(np.uint8)


@numba.njit(inline="always")
def _life_at(above, row, below, left, x, right):
    count = above[left] + above[x] + above[right] + row[left] + row[right] + below[left] + below[x] + below[right]
    return (count == 3) | ((row[x] == 1) & (count == 2))


def life_loops(board):
    height, width = board.shape
    out = np.empty_like(board)
    for y in prange(height):
        above, row, below = board[(y + height - 1) % height], board[y], board[(y + 1) % height]
        for x in range(width - 2):
            out[y, x + 1] = _life_at(above, row, below, x, x + 1, x + 2)
        out[y, 0] = _life_at(above, row, below, width - 1, 0, 1)
        out[y, width - 1] = _life_at(above, row, below, width - 2, width - 1, 0)
    return out


def z_score(series):
    windows = sliding_window_view(series, 50)
    return (series[49:] - windows.mean(axis=1)) / windows.std(axis=1)


def z_score_loops(series):
    out = np.empty(len(series) - 49)
    for t in prange(len(out)):
        total = squares = 0.0
        for k in range(50):
            total += series[t + k]
        for k in range(50):
            squares += (series[t + k] - total / 50) ** 2
        out[t] = (series[t + 49] - total / 50) / np.sqrt(squares / 50)
    return out


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def softmax_loops(x):
    out = np.empty_like(x)
    for row in prange(len(x)):
        most, total = x[row].max(), F4(0)
        for k in range(x.shape[1]):
            out[row, k] = np.exp(x[row, k] - most)
            total += out[row, k]
        for k in range(x.shape[1]):
            out[row, k] /= total
    return out


def layer_norm(x, gain, bias):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + bias


def layer_norm_loops(x, gain, bias):
    out, width = np.empty_like(x), x.shape[1]
    for row in prange(len(x)):
        total = squares = F4(0)
        for k in range(width):
            total += x[row, k]
        mean = total / F4(width)
        for k in range(width):
            squares += (x[row, k] - mean) * (x[row, k] - mean)
        scale = F4(1) / np.sqrt(squares / F4(width) + F4(1e-5))
        for k in range(width):
            out[row, k] = (x[row, k] - mean) * scale * gain[k] + bias[k]
    return out


def nearest(queries, points):
    return ((queries[:, None] - points[None]) ** 2).sum(axis=-1).argmin(axis=1)


def nearest_loops(queries, points):
    out = np.empty(len(queries), np.int64)
    for i in prange(len(queries)):
        best, found = F4(np.inf), 0
        for j in range(len(points)):
            total = F4(0)
            for k in range(points.shape[1]):
                total += (queries[i, k] - points[j, k]) * (queries[i, k] - points[j, k])
            if total < best:
                best, found = total, j
        out[i] = found
    return out


class Case(NamedTuple):
    """`arrays` takes a generator, and how many times as large the first array is to be."""

    function: Callable
    loops: Callable
    arrays: Callable
    scipy: Callable | None = None


def _floats(*shapes, dtype=F4):
    def arrays(rng, scale):
        (length, *rest), *others = shapes
        return [rng.random(shape, dtype) for shape in ((length * scale, *rest), *others)]

    return arrays


def _integers(stop, side, dtype):
    return lambda rng, scale: [rng.integers(0, stop, (side * scale, side), dtype)]


CASES = {
    "local std 7x7": Case(local_std, local_std_loops, _integers(2**16, 1024, np.uint16)),
    "erosion by a disk": Case(
        erosion,
        erosion_loops,
        _integers(256, 1024, np.uint8),
        lambda image: ndimage.grey_erosion(image, footprint=DISK, mode="constant", cval=255),
    ),
    "template match 16x16": Case(template_match, template_match_loops, _floats((512, 512), (16, 16))),
    "median 3x3": Case(
        median, median_loops, _floats((1024, 1024)), lambda x: ndimage.median_filter(x, 3, mode="nearest")
    ),
    "Sobel magnitude": Case(
        sobel,
        sobel_loops,
        _floats((2048, 2048)),
        lambda x: np.hypot(*(ndimage.sobel(x, k, mode="nearest") for k in (0, 1))),
    ),
    "heat step 3-d": Case(heat, heat_loops, _floats((160, 160, 160))),
    "game of life": Case(life, life_loops, _integers(2, 2048, np.uint8)),
    "rolling z-score": Case(z_score, z_score_loops, _floats((500_000,), dtype=np.float64)),
    "softmax": Case(softmax, softmax_loops, _floats((4096, 1000)), lambda x: special.softmax(x, -1)),
    "layer norm": Case(layer_norm, layer_norm_loops, _floats((4096, 768), (768,), (768,))),
    "nearest neighbours": Case(
        nearest,
        nearest_loops,
        _floats((1000, 8), (2000, 8)),
        lambda a, b: spatial.distance.cdist(a, b, "sqeuclidean").argmin(1),
    ),
}
