"""`gather` against NumPy and PyTorch, from a float32 NumPy array to a new one, and against a plain copy."""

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
    return view, lambda x: x.transpose(order).copy(), lambda x: x.permute(order).contiguous()


def pixel_shuffle(n, c, h, w, r):
    def moved(x, permute):
        return permute(x.reshape((n, c, r, r, h, w)), (0, 1, 4, 2, 5, 3)).reshape((n, c, h * r, w * r))

    view = moved(vs.View.contiguous((n, c * r * r, h, w)), vs.View.permute)
    return view, lambda x: moved(x, np.transpose), lambda x: F.pixel_shuffle(x, r)


def shifted_windows(n, side, c, size):
    def windows(x):
        return x.reshape((n, side // size, size, side // size, size, c)).swapaxes(2, 3).reshape((-1, size * size, c))

    shifts = (-(size // 2),) * 2
    view = windows(vs.View.contiguous((n, side, side, c)).roll(shifts, axis=(1, 2)))
    return view, lambda x: windows(np.roll(x, shifts, (1, 2))), lambda x: windows(torch.roll(x, shifts, (1, 2)))


def im2col(shape):
    def by_numpy(x):
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        return windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, shape[1] * 9)

    def by_pytorch(x):
        windows = F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1)
        return windows.permute(0, 2, 3, 1, 4, 5).reshape(-1, shape[1] * 9)

    return vs.im2col(shape, 3, padding=1), by_numpy, by_pytorch


CASES = {
    "transpose 2048x2048": permuted((2048, 2048), (1, 0)),
    "transpose 3000x5000": permuted((3000, 5000), (1, 0)),
    "NCHW to NHWC": permuted((24, 64, 56, 56), (0, 2, 3, 1)),
    "NCHW to NHWC, 3 channels": permuted((32, 3, 224, 224), (0, 2, 3, 1)),
    "pixel shuffle": pixel_shuffle(4, 16, 135, 135, 2),
    "shifted Swin windows": shifted_windows(16, 56, 96, 7),
    "padded im2col": im2col((3, 64, 56, 56)),
}


def measure(view, by_numpy, by_pytorch, threads, rounds):
    x = np.random.default_rng(0).standard_normal(view.source_shape, np.float32)
    expected = by_numpy(x)
    calls = {
        "gather": lambda: vs.gather(x, view, threads=threads),
        "NumPy": lambda: by_numpy(x),
        "PyTorch": lambda: by_pytorch(torch.from_numpy(x)).numpy(),
        "memcpy": expected.copy,
    }
    for call in calls.values():
        np.testing.assert_array_equal(call(), expected, strict=True)
    return race(calls, rounds), expected.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    for threads in args.threads:
        torch.set_num_threads(threads)
        print(f"\n{threads} thread(s). memcpy is NumPy's copy of the result to a new array, on one thread.\n")
        print("| view | MB | `gather`, ms | faster peer, ms | speed | share of memcpy's speed |")
        print("| --- | ---: | ---: | ---: | ---: | ---: |")
        speeds = []
        for name, case in CASES.items():
            times, size = measure(*case, threads, args.rounds)
            ours, peer = times["gather"], min(("NumPy", "PyTorch"), key=times.get)
            speeds.append(times[peer] / ours)
            cells = f"{size / 1e6:.0f} | {ours * 1e3:.2f} | {peer} {times[peer] * 1e3:.2f} | {speeds[-1]:.2f}x"
            print(f"| {name} | {cells} | {times['memcpy'] / ours:.0%} |", flush=True)
        print(f"| **geometric mean** | | | | {geometric_mean(speeds):.2f}x | |")


if __name__ == "__main__":
    main()
