"""Swin's shifted windows as one view for every image size, and attention scores computed straight through it."""

import numpy as np

import viewstack as vs

WINDOW, SHIFT = 7, 3

B, C = vs.dim("B"), vs.dim("C")
H, W = vs.dim("H", multiple_of=WINDOW), vs.dim("W", multiple_of=WINDOW)
windows = (
    vs.View.contiguous((B, H, W, C))
    .roll(-SHIFT, axis=1)
    .roll(-SHIFT, axis=2)
    .reshape(B, H // WINDOW, WINDOW, W // WINDOW, WINDOW, C)
    .permute(0, 1, 3, 2, 4, 5)
    .reshape(-1, WINDOW * WINDOW, C)
)
print(repr(windows))

for side in (14, 56):
    x = np.random.default_rng(0).standard_normal((2, side, side, 32), np.float32)
    tokens = vs.lazy(x, windows)  # B, H, W and C come from x.shape
    scores = vs.einsum("wic,wjc->wij", tokens, tokens)  # nothing is rolled or partitioned in memory

    tiles = np.roll(x, (-SHIFT, -SHIFT), (1, 2)).reshape(2, side // WINDOW, WINDOW, side // WINDOW, WINDOW, 32)
    copied = tiles.swapaxes(2, 3).reshape(tokens.shape)
    np.testing.assert_allclose(scores, copied @ copied.swapaxes(1, 2), atol=1e-4)

    # The inverse merges the windows and shifts them back.
    np.testing.assert_array_equal(vs.gather(copied, tokens.view.invert()), x)
    print(f"{side}x{side}: scores {scores.shape} match NumPy's, and the inverse restores the image")
