"""The rate of float32 multiply-adds that this machine reaches with nothing else to do."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from viewstack.backends.cpu.codegen import llvm
from viewstack.backends.cpu.codegen.builder import Builder
from viewstack.backends.cpu.target import host

CHAINS, STEPS = 12, 10**7
FLOAT = np.dtype(np.float32)


def _chains(target):
    """Independent chains of multiply-adds in registers, enough of them to hide the latency."""
    k, size = Builder(target), target.vector_bytes
    with k.function("main", 1) as (cells,):
        factor, *starts = (k.load(cells + n * size, FLOAT, size // 4) for n in range(CHAINS + 1))
        sums = [k.variable(start) for start in starts]
        with k.loop(STEPS):
            for total in sums:
                total.set(k.operate("llvm.fmuladd", factor, total.get(), factor))
        for n, total in enumerate(sums, 1):
            k.store(total.get(), cells + n * size)
    return k.finish()


def peak_flops(threads):
    """The best of several tries."""
    engine = llvm.load_object(llvm.machine_code(_chains(host()), host()), host(), {})
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("main"))
    lanes = host().vector_bytes // 4
    cells = np.full((threads, CHAINS + 1, lanes), 0.5, FLOAT)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            start = time.perf_counter()
            list(pool.map(kernel, [row.ctypes.data for row in cells]))
            times.append(time.perf_counter() - start)
    return 2 * threads * STEPS * CHAINS * lanes / min(times)
