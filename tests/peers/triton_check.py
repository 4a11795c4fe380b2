"""Run by `test_triton`, in a process of its own because Triton reads TRITON_INTERPRET when it is imported."""

import importlib
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import viewstack as vs
from tests.support import drawn

KERNEL = """
import triton
import triton.language as tl

{function}

@triton.jit
def kernel(indices, out, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    offset, valid = view_index({arguments}){first}
    tl.store(out + lane, tl.where(valid, offset, -1))
"""
BLOCK = 64


def check(folder, name, view, values, points, expected, bits=64, nest=False):
    loads = [f"tl.load(indices + {axis * BLOCK} + lane)" for axis in range(view.ndim)]
    arguments = ", ".join(loads + [str(values[key]) for key in sorted(values)])
    function = (vs.LoopNest(view, view.flip()) if nest else view.index()).render("triton", bits=bits)
    (folder / f"{name}.py").write_text(
        KERNEL.format(function=function, arguments=arguments, first="[0]" if nest else "")
    )
    importlib.invalidate_caches()
    kernel = importlib.import_module(name).kernel
    if os.environ["TRITON_INTERPRET"] == "1":
        out = torch.zeros(BLOCK, dtype=torch.int64)
        kernel[(1,)](torch.tensor(np.array(points), dtype=torch.int32), out, BLOCK)
        assert out.tolist() == list(expected), name
    else:
        source = ASTSource(kernel, {"indices": "*i32", "out": "*i64", "BLOCK": "constexpr"}, {"BLOCK": BLOCK})
        assert "st.global" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]


def main(folder):
    sys.path.insert(0, str(folder))
    rnd, count = random.Random(0), 0
    rows = np.arange(BLOCK) + 2**30
    check(folder, "wide", vs.View.contiguous((2**31, 2**20)), {}, [rows, rows % 7], rows * 2**20 + rows % 7)
    view, cells = vs.View.contiguous((7, 8)).T.pad([(0, 0), (1, 0)]), np.indices((8, 8)).reshape(2, -1)
    check(folder, "nest", view, {}, cells, vs.offsets(view).ravel(), bits=32, nest=True)
    while count < (120 if os.environ["TRITON_INTERPRET"] == "1" else 20):
        view, values, expected = drawn.symbolic_case(rnd)
        if expected.size and expected.ndim:
            positions = [rnd.randrange(expected.size) for _ in range(BLOCK)]
            check(
                folder,
                f"case{count}",
                view,
                values,
                np.unravel_index(positions, expected.shape),
                expected.flat[positions],
            )
            count += 1
    print(count)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
