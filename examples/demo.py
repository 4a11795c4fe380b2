"""Run one symbolic im2col file in a separate process at two image sizes, and compare it with NumPy."""

import argparse
import time
import tracemalloc

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import viewstack as vs

SHAPES = [(1, 3, 224, 224), (2, 3, 480, 640)]
FILTERS = 16


def with_numpy(images, weights):
    """The same 3x3 convolution, through a patch matrix."""
    padded = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, 27) @ weights


def best_milliseconds(function, *arguments, **keywords):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function(*arguments, **keywords)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def scratch_megabytes(function, *arguments, **keywords):
    """The most memory that a call in this process holds, beyond its result."""
    tracemalloc.start()
    result = function(*arguments, **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the 3x3, padding 1 im2col view of (N, 3, H, W)")
    view = vs.load(parser.parse_args().file)
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((27, FILTERS), np.float32)
    vs.einsum("mk,kf->mf", weights.T, weights)  # Loads the compiler, which is no part of the memory measured below.

    with vs.ProcessExecutor() as worker:
        print(f"\nThe view is {len(vs.dumps(view))} bytes. Process {worker.pid} runs it with {FILTERS} filters.")
        for shape in SHAPES:
            images = worker.share(rng.standard_normal(shape, np.float32))
            patches = vs.lazy(images, view)
            out = worker.empty((patches.shape[0], FILTERS), np.float32)
            fused = best_milliseconds(vs.einsum, "mk,kf->mf", patches, weights, executor=worker, out=out)
            plain = best_milliseconds(with_numpy, images, weights)
            ours = scratch_megabytes(vs.einsum, "mk,kf->mf", patches, weights)
            theirs = scratch_megabytes(with_numpy, images, weights)
            error = np.abs(out - with_numpy(images.astype(np.float64), weights)).max()
            print(f"\nimages {shape}, patches {patches.shape}")
            print(f"  error   {error:.1e} at most, against NumPy in float64")
            print(f"  time    {fused:.1f} ms in the executor; NumPy takes {plain:.1f} ms")
            print(f"  memory  {theirs - ours:.1f} MB saved: {ours:.1f} MB of new scratch; NumPy takes {theirs:.1f} MB")
            if not error < 1e-4:
                raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
