"""The kernels of examples/compiler.py against loops written by hand, with the same C compiler and flags."""

import argparse
import ctypes
import runpy
from functools import partial
from pathlib import Path

import numpy as np
from timing import race

BY_HAND = """
#include <stdint.h>

static inline float edge(const float *x, const float *w, int64_t i, int64_t j, int64_t H, int64_t W) {
    float sum = 0;
    for (int a = 0; a < 3; a++)
        for (int b = 0; b < 3; b++)
            if (i + a >= 1 && i + a <= H && j + b >= 1 && j + b <= W)
                sum += x[(i + a - 1) * W + j + b - 1] * w[3 * a + b];
    return sum;
}

void stencil(float *restrict y, const float *restrict x, const float *restrict w, int64_t H, int64_t W) {
    for (int64_t i = 0; i < H; i++) {
        if (i == 0 || i == H - 1) {
            for (int64_t j = 0; j < W; j++) y[i * W + j] = edge(x, w, i, j, H, W);
            continue;
        }
        const float *up = x + (i - 1) * W, *row = up + W, *down = row + W;
        y[i * W] = edge(x, w, i, 0, H, W);
        for (int64_t j = 1; j < W - 1; j++)
            y[i * W + j] = up[j - 1] * w[0] + up[j] * w[1] + up[j + 1] * w[2] + row[j - 1] * w[3] + row[j] * w[4]
                + row[j + 1] * w[5] + down[j - 1] * w[6] + down[j] * w[7] + down[j + 1] * w[8];
        y[i * W + W - 1] = edge(x, w, i, W - 1, H, W);
    }
}

void flat_transpose(float *restrict y, const float *restrict x, int64_t H, int64_t W) {
    for (int64_t j = 0; j < W; j++)
        for (int64_t i = 0; i < H; i++) y[j * H + i] = x[i * W + j];
}
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "compiler.py"))
    by_hand, rng = example["compile_c"](BY_HAND), np.random.default_rng(0)
    print("| kernel | size | generated, ms | by hand, ms | time |\n| --- | --- | ---: | ---: | ---: |")
    for name, more in {"stencil": [rng.random((3, 3), np.float32)], "flat_transpose": []}.items():
        functions = {"generated": example["compile_c"](example[name]().source).kernel, "hand": getattr(by_hand, name)}
        for shape in ((1000, 1000), (1080, 1920), *rng.integers(200, 3000, (2, 2)).tolist()):
            arrays = [np.empty(shape, np.float32), rng.random(shape, np.float32), *more]
            arguments = [*(ctypes.c_void_p(array.ctypes.data) for array in arrays), *map(ctypes.c_int64, shape)]
            results = []
            for function in functions.values():
                arrays[0].fill(np.nan)
                function(*arguments)
                results.append(arrays[0].copy())
            np.testing.assert_allclose(*results, rtol=1e-5, equal_nan=False)
            ours, theirs = race({key: partial(f, *arguments) for key, f in functions.items()}, rounds).values()
            print(f"| {name} | {shape[0]}x{shape[1]} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ours / theirs:.2f}x |")


if __name__ == "__main__":
    main()
