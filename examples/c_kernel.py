"""A box filter in C for every image size, whose indexing and padding come from a view. It needs a C compiler, `cc`."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import viewstack as vs

H, W = vs.dim("H"), vs.dim("W")
windows = vs.View.contiguous((H, W)).pad([(1, 1), (1, 1)]).window((3, 3), axis=(0, 1)).reshape(-1, 9)

KERNEL = """
void box_filter(const float *x, float *y, int64_t H, int64_t W) {
    for (int64_t pixel = 0; pixel < H * W; pixel++) {
        float sum = 0;
        for (int64_t tap = 0; tap < 9; tap++) {
            const int64_t offset = window_index(pixel, tap, H, W);
            if (offset >= 0) sum += x[offset];
        }
        y[pixel] = sum / 9;
    }
}
"""
source = windows.index().render("c", "window_index", params=[H, W]) + KERNEL
print(source)

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "box_filter.so")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    box_filter = ctypes.CDLL(library).box_filter
image = np.ctypeslib.ndpointer(np.float32, ndim=2, flags="C_CONTIGUOUS")
box_filter.argtypes, box_filter.restype = [image, image, ctypes.c_int64, ctypes.c_int64], None

for shape in ((5, 7), (64, 48)):
    x = np.random.default_rng(0).random(shape, np.float32)
    y = np.empty_like(x)
    windows.bind(H=shape[0], W=shape[1])  # the C function checks no bounds or guards, and this does
    box_filter(x, y, *shape)
    expected = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3)).mean(axis=(2, 3))
    np.testing.assert_allclose(y, expected, rtol=1e-5)
    print(f"{shape[0]}x{shape[1]}: the C kernel matches NumPy")
