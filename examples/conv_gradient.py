"""A convolution's gradients from its im2col view: `einsum` for the weights, and `scatter_add` for the image."""

import numpy as np

import viewstack as vs

rng, options = np.random.default_rng(0), {"stride": 2, "padding": 1}
x, w = rng.standard_normal((2, 3, 16, 16)), rng.standard_normal((8, 3, 3, 3))
dy = rng.standard_normal(vs.conv(x, w, **options).shape)  # the gradient that the next layer sends back

cols = vs.im2col(x.shape, 3, **options)  # (pixels, taps)
dy_rows = vs.lazy(dy).permute(0, 2, 3, 1).reshape(-1, 8)  # (pixels, filters)
dw = vs.einsum("mf,mk->fk", dy_rows, vs.lazy(x, cols)).reshape(w.shape)
dx = vs.scatter_add(dy_rows @ w.reshape(8, -1), cols)  # overlaps add up, and the padding is dropped

# A convolution is linear in each argument, so a step in either changes the loss by exactly step . gradient.
step_x, step_w = rng.standard_normal(x.shape), rng.standard_normal(w.shape)
np.testing.assert_allclose(np.vdot(dx, step_x), np.vdot(dy, vs.conv(step_x, w, **options)))
np.testing.assert_allclose(np.vdot(dw, step_w), np.vdot(dy, vs.conv(x, step_w, **options)))
print(f"dx {dx.shape} and dw {dw.shape} match the change in the loss")
