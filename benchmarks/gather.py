"""`gather` against NumPy and PyTorch, and a plain copy: from a float32 array to a new one, and into `out`."""

import argparse
from statistics import geometric_mean

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from timing import race

import viewstack as vs

F = torch.nn.functional


def permuted(shape, order):
    view = vs.View.contiguous(shape).permute(order)
    return view, lambda x: x.transpose(order), lambda x: x.permute(order)


def pixel_shuffle(n, c, h, w, r):
    def moved(x, permute):
        return permute(x.reshape((n, c, r, r, h, w)), (0, 1, 4, 2, 5, 3))

    view = moved(vs.View.contiguous((n, c * r * r, h, w)), vs.View.permute).reshape((n, c, h * r, w * r))
    return view, lambda x: moved(x, np.transpose), lambda x: moved(x, torch.permute)


def shifted_windows(n, side, c, size):
    def windows(x):
        return x.reshape((n, side // size, size, side // size, size, c)).swapaxes(2, 3)

    shifts = (-(size // 2),) * 2
    view = windows(vs.View.contiguous((n, side, side, c)).roll(shifts, axis=(1, 2))).reshape((-1, size * size, c))
    return view, lambda x: windows(np.roll(x, shifts, (1, 2))), lambda x: windows(torch.roll(x, shifts, (1, 2)))


def im2col(shape):
    def by_numpy(x):
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        return windows.transpose(0, 2, 3, 1, 4, 5)

    def by_pytorch(x):
        windows = F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
        return windows.permute(0, 2, 3, 1, 4, 5)

    return vs.im2col(shape, 3, padding=1), by_numpy, by_pytorch


# A peer's function stops before its last copy, which may be reshaped to the view's shape.
CASES = {
    "transpose 2048x2048": permuted((2048, 2048), (1, 0)),
    "transpose 3000x5000": permuted((3000, 5000), (1, 0)),
    "NCHW to NHWC": permuted((24, 64, 56, 56), (0, 2, 3, 1)),
    "NCHW to NHWC, 3 channels": permuted((32, 3, 224, 224), (0, 2, 3, 1)),
    "NHWC to NCHW, 3 channels": permuted((32, 224, 224, 3), (0, 3, 1, 2)),
    "pixel shuffle by 2": pixel_shuffle(4, 16, 135, 135, 2),
    "pixel shuffle by 3": pixel_shuffle(1, 3, 360, 480, 3),
    "shifted Swin windows": shifted_windows(16, 56, 96, 7),
    "padded im2col": im2col((3, 64, 56, 56)),
}


def measure(view, by_numpy, by_pytorch, given, threads, rounds):
    x = np.random.default_rng(0).standard_normal(view.source_shape, np.float32)
    expected = by_numpy(x).copy()
    out = np.empty_like(expected)

    def target():
        return out if given else np.empty_like(out)

    calls = {
        "gather": lambda: vs.gather(x, view, threads=threads, out=out.reshape(view.shape) if given else None),
        "NumPy": lambda: copied(target(), by_numpy(x)),
        "PyTorch": lambda: torch.from_numpy(target()).copy_(by_pytorch(torch.from_numpy(x))).numpy(),
        "memcpy": lambda: copied(target(), expected),
    }
    for call in calls.values():
        out[...] = 0
        np.testing.assert_array_equal(call().reshape(out.shape), expected, strict=True)
    return race(calls, rounds)


def copied(target, source):
    target[...] = source
    return target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    for threads in args.threads:
        torch.set_num_threads(threads)
        print(f"\n{threads} thread(s). memcpy is NumPy's copy of the result, on one thread.\n")
        print("| view | new array, ms | speed | share of memcpy's | `out=`, ms | speed | share of memcpy's |")
        print("| --- |" + " ---: |" * 6)
        speeds = {False: [], True: []}
        for name, case in CASES.items():
            cells = []
            for given, found in speeds.items():
                ours, *peers, memcpy = measure(*case, given, threads, args.rounds).values()
                found.append(min(peers) / ours)
                cells.append(f"{ours * 1e3:.2f} | {found[-1]:.2f}x | {memcpy / ours:.0%}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        print("| **geometric mean** |" + "".join(f" | {geometric_mean(found):.2f}x | |" for found in speeds.values()))


if __name__ == "__main__":
    main()
