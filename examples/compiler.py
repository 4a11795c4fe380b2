"""A small tensor compiler: elementwise work and sums over views, as C for every size. It needs a C compiler, `cc`.

`LoopNest` does the index work. It gives loops with no division, one function for all the operands' offsets, and the
interior, in which that function need not test for padding.
"""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import sympy

import viewstack as vs

FLAGS = ["-O3", "-march=native", "-shared", "-fPIC"]


class Kernel:
    """`y = body(x0, x1, ...)`, summed over the last `summed` axes. Each `x` is read through a view. Padding is 0."""

    def __init__(self, body, *views, summed=0):
        self.views, shape = views, views[0].shape
        self.shape = shape[: len(shape) - summed]
        # The result is one more view, which stands still along the summed axes.
        target = vs.View.contiguous(self.shape)[(..., *[None] * summed)].expand(shape)
        self.nest = vs.LoopNest(target, *views)
        self.dims = sorted(self.nest.views[0].free_symbols, key=str)
        self.source = Writer(self.nest, body, self.dims).source()
        self._function = compile_c(self.source).kernel

    def __call__(self, *arrays, out=None, **sizes):
        """The C checks nothing, so `bind` checks the bounds and guards, and each array is compared with its view."""
        target, *views = (view.bind(sizes) for view in self.nest.views)
        y = np.empty(target.source_shape, np.float32) if out is None else out
        for array, view in zip((y, *arrays), (target, *views), strict=True):
            if array.shape != view.source_shape or array.dtype != np.float32 or not array.flags.c_contiguous:
                raise ValueError(f"expected a contiguous float32 array of shape {view.source_shape}")
        if any(np.may_share_memory(y, array) for array in arrays):
            raise ValueError("the result overlaps an operand")
        if target.size == 0:
            y[...] = 0
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (y, *arrays)]
        self._function(*pointers, *(ctypes.c_int64(sizes[dim.name]) for dim in self.dims))
        return y


class Writer:
    """The loops that move the result go outside. Each is cut in three, and only its middle part is in the interior."""

    def __init__(self, nest, body, dims):
        self.nest, self.body, self.dims = nest, body, dims
        self.operands = range(1, len(nest.views))
        moves = [stride != 0 for stride in nest.views[0].strides]
        self.kept = [k for k, moving in enumerate(moves) if moving]
        self.summed = [k for k, moving in enumerate(moves) if not moving]

    def source(self):
        functions = [
            self.nest.render("c", "anywhere", params=self.dims),
            self.nest.render("c", "inside", params=self.dims, interior=True),
        ]
        arrays = ["float *restrict y", *(f"const float *restrict array{k}" for k in self.operands)]
        bounds = [
            f"const int64_t {name}{k} = {sympy.ccode(value)};"
            for k, (span, end) in enumerate(zip(self.nest.interior, self.nest.extents, strict=True))
            for name, value in zip(("start", "stop", "end"), (*span, end), strict=True)
        ]
        # A sum is written in one piece, so an interior that cuts it is of no use.
        whole = all(self.nest.interior[k] == (0, self.nest.extents[k]) for k in self.summed)
        head = f"void kernel({', '.join(arrays + [f'int64_t {dim}' for dim in self.dims])})"
        # `static inline` lets the C compiler fold the functions into the loops.
        declared = [text.replace("\nvoid ", "\nstatic inline void ") for text in functions]
        return "\n".join([*declared, *block(head, bounds + self.loops(self.kept, whole))])

    def loops(self, kept, inside):
        if not kept:
            return self.element(inside)
        k, *rest = kept
        if not inside or self.nest.interior[k] == (0, self.nest.extents[k]):
            return loop(k, 0, f"end{k}", self.loops(rest, inside))
        edge = self.loops(rest, inside=False)
        middle = loop(k, f"start{k}", f"stop{k}", self.loops(rest, inside=True))
        return loop(k, 0, f"start{k}", edge) + middle + loop(k, f"stop{k}", f"end{k}", edge)

    def element(self, inside):
        def locate(indices):
            return f"{'inside' if inside else 'anywhere'}({', '.join([*indices, *map(str, self.dims), 'at'])});"

        axes = range(len(self.nest.extents))
        loads = [f"array{k}[at[{k}]]" if inside else f"at[{k}] < 0 ? 0 : array{k}[at[{k}]]" for k in self.operands]
        lines = [
            locate(f"i{k}" for k in axes),
            *(f"const float x{k} = {load};" for k, load in enumerate(loads)),
            f"sum += {self.body};",
        ]
        for k in reversed(self.summed):
            lines = loop(k, 0, f"end{k}", lines)
        store = [locate(f"i{k}" if k in self.kept else "0" for k in axes), "y[at[0]] = sum;"]
        # -0.0 is the sum of nothing that an addition leaves out.
        return [f"int64_t at[{len(self.nest.views)}];", "float sum = -0.0f;", *lines, *store]


def loop(k, start, stop, lines):
    return block(f"for (int64_t i{k} = {start}; i{k} < {stop}; i{k}++)", lines)


def block(head, lines):
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def compile_c(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        subprocess.run(["cc", *FLAGS, "-xc", "-", "-o", library], input=source, text=True, check=True)
        return ctypes.CDLL(library)


H, W = vs.dim("H"), vs.dim("W")


def stencil():
    """A 3x3 filter over a padded image."""
    windows = vs.View.contiguous((H, W)).pad([(1, 1), (1, 1)]).window((3, 3), axis=(0, 1))
    return Kernel("x0 * x1", windows, vs.View.contiguous((3, 3)).expand(H, W, 3, 3), summed=2)


def flat_transpose():
    return Kernel("x0", vs.View.contiguous((H, W)).T.reshape(-1))


def main():
    blur, flatten = stencil(), flat_transpose()
    print(blur.source)
    rng = np.random.default_rng(0)
    for height, width in ((1, 1), (2, 7), (64, 48)):
        x, w = rng.random((height, width), np.float32), rng.random((3, 3), np.float32)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
        np.testing.assert_allclose(blur(x, w, H=height, W=width), (windows * w).sum(axis=(2, 3)), rtol=1e-5)
        np.testing.assert_array_equal(flatten(x, H=height, W=width), x.T.ravel())
        print(f"{height}x{width}: both kernels match NumPy")


if __name__ == "__main__":
    main()
