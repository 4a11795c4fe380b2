"""Run by `launches`, without the interpreter: compiles the kernels on standard input, for a compute capability."""

import json
import re
import subprocess
import sys
import tempfile

import triton
from triton.backends.compiler import GPUTarget

from viewstack.backends.triton.launch import Code, compiled


def described(code, capability):
    kernel = compiled(Code(*code), GPUTarget("cuda", capability, 32))
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return kernel.asm["ptx"], kernel.asm["ttgir"], int(re.search(r"STACK:(\d+)", usage)[1]), kernel.metadata.shared


if __name__ == "__main__":
    json.dump([described(code, int(sys.argv[1])) for code in json.load(sys.stdin)], sys.stdout)
