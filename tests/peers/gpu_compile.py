"""Run by `test_gpu`, without the interpreter: prints the sm_90 PTX of the kernels on standard input."""

import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from viewstack.backends.triton.launch import jitted


def ptx(source, types, blocks, warps, stages):
    kernel = jitted(source)
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(blocks)], strict=True))
    aligned = {(k,): [["tt.divisibility", 16]] for k, kind in enumerate(types) if kind.startswith("*")}
    options = {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": True}
    compiled = triton.compile(ASTSource(kernel, signature, blocks, aligned), GPUTarget("cuda", 90, 32), options)
    assert compiled.metadata.shared <= 227 * 1024
    return compiled.asm["ptx"]


if __name__ == "__main__":
    json.dump([ptx(*kernel) for kernel in json.load(sys.stdin)], sys.stdout)
