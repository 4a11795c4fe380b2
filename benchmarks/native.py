"""A built library against the Python call of its program, and the time that a new process takes to a first result."""

import argparse
import ctypes
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import serving
from timing import race

import viewstack as vs

IN_PYTHON = """
import sys, numpy as np, viewstack as vs
ids = np.arange(1000, 1000 + int(sys.argv[1]))[None]
print(vs.Program.load("encoder.program")(ids, ids * 0, ids * 0 + 1)[0][0, 0, 0])
"""
IN_ONNX_RUNTIME = """
import sys, numpy as np, onnxruntime
ids = np.arange(1000, 1000 + int(sys.argv[1]))[None]
inputs = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": ids * 0 + 1}
print(onnxruntime.InferenceSession("encoder.onnx").run(None, inputs)[0][0, 0, 0])
"""
IN_C = """
#include <stdio.h>
#include <stdlib.h>
#include "encoder.h"
int64_t ids[512], types[512], mask[512];
float states[512 * 384], pooled[384];
int main(int count, char **words) {
    int length = atoi(words[count - 1]);
    for (int k = 0; k < length; k++) ids[k] = 1000 + k, mask[k] = 1;
    int status = encoder(1, length, ids, types, mask, states, pooled, 0);
    printf("%f\\n", states[0]);
    return status;
}
"""


def report_starts(folder, rng, args):
    """The cache has the module, from a call at another length. Files are in the system's memory."""
    vs.Program.load(folder / "encoder.program").build(folder, "encoder")
    (folder / "main.c").write_text(IN_C)
    subprocess.run(["cc", "-O2", "main.c", "encoder.o", "-lm", "-pthread", "-o", "encode"], cwd=folder, check=True)
    commands = {
        'python -c "import numpy"': [sys.executable, "-c", "import numpy"],
        "viewstack": [sys.executable, "-c", IN_PYTHON],
        "ONNX Runtime": [sys.executable, "-c", IN_ONNX_RUNTIME],
        "the C program": ["./encode"],
    }
    with tempfile.TemporaryDirectory() as cache:
        # Python keeps its bytecode, as it does for a package that pip has installed.
        environment = os.environ | {"XDG_CACHE_HOME": cache, "PYTHONPYCACHEPREFIX": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        times = {name: [] for name in commands}
        for length in rng.choice(range(8, 257), args.starts + 1, replace=False):
            printed = []
            for name, command in commands.items():
                start = time.perf_counter()
                printed += subprocess.check_output([*command, str(length)], cwd=folder, env=environment).split()
                times[name].append(time.perf_counter() - start)
            np.testing.assert_allclose(list(map(float, printed)), float(printed[0]), atol=1e-3)
    print("\n| a new process | ms: median | worst | over importing NumPy: median | worst |\n| --- |" + " ---: |" * 4)
    imports = np.array(times['python -c "import numpy"'][1:])
    for name, (_, *seconds) in times.items():
        ratios = np.array(seconds) / np.median(imports)
        print(f"| {name} | {1e3 * np.median(seconds):.0f} | {1e3 * max(seconds):.0f} |", end="")
        print(f" {np.median(ratios):.1f} | {ratios.max():.1f} |")
    print(f"With nothing in the cache, viewstack takes {times['viewstack'][0]:.1f} s.")


def linked(program, folder, name):
    """The library's function, and the seconds that building it took."""
    start = time.perf_counter()
    program.build(folder, name)
    seconds = time.perf_counter() - start
    subprocess.run(["cc", "-shared", f"{name}.o", "-lm", "-pthread", "-o", f"{name}.so"], cwd=folder, check=True)
    return getattr(ctypes.CDLL(str(folder / f"{name}.so")), name), seconds


def time_over_pythons(program, function, dims, inputs, threads, rounds):
    """Both write into the same arrays."""
    results = program(*inputs, threads=threads)
    results = results if isinstance(results, tuple) else (results,)
    expected = [result.copy() for result in results]
    for result in results:
        result[...] = 1
    words = [*map(ctypes.c_int64, dims), *(ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *results))]
    assert function(*words, threads) == 0
    assert all(found.tobytes() == wanted.tobytes() for found, wanted in zip(results, expected, strict=True))
    calls = {"C": partial(function, *words, threads), "Python": partial(program, *inputs, threads=threads, out=results)}
    times = race(calls, rounds)
    return times["C"] / times["Python"]


def filters(rng, args):
    from pipeline_cases import draw

    for seed in rng.integers(2**32, size=args.count).tolist():
        name, case = draw(seed)
        sizes = np.exp(rng.uniform(np.log(32), np.log([1080, 1920]), (3, 2))).astype(int).tolist()
        yield name, case.export(), [(size, case.arrays(rng, *size)) for size in sizes]


def models(folder, rng):
    from sizes import resnet_program

    drawn = serving.requests(rng.integers(2**32), 6, range(1, 9), range(1, 257))
    calls = [(request["input_ids"].shape, list(request.values())) for request in drawn]
    yield "all-MiniLM-L6-v2", vs.Program.load(folder / "encoder.program"), calls
    program, calls = resnet_program(), []
    for batch, height, width in rng.integers([1, 64, 64], [5, 321, 321], (6, 3)).tolist():
        shape = batch, 3, height, width
        sizes = {str(dim): size for dim, size in zip(program.inputs[0].shape, shape, strict=True) if dim != 3}
        calls.append(([sizes[name] for name in sorted(sizes)], [rng.random(shape, np.float32)]))
    yield "ResNet-18", program, calls


def report_calls(folder, rng, args):
    for kind, cases in (("filters", filters(rng, args)), ("models", models(folder, rng))):
        ratios, builds = {threads: [] for threads in args.threads}, []
        for number, (name, program, calls) in enumerate(cases):
            function, seconds = linked(program, folder, f"{kind}{number}")
            builds.append(seconds)
            for threads, found in ratios.items():
                found += (time_over_pythons(program, function, *call, threads, args.rounds) for call in calls)
                listed = ", ".join(f"{ratio:.2f}" for ratio in found[-len(calls) :])
                print(f"{name}, {threads} thread(s), built in {seconds:.1f} s: {listed}", flush=True)
        for threads, found in ratios.items():
            figures = f"mean {statistics.geometric_mean(found):.2f}, worst {max(found):.2f}"
            over = f"{sum(ratio > 1.05 for ratio in found)} of {len(found)} over 1.05"
            print(f"{kind}, {threads} thread(s), C's time over Python's: {figures}, {over}")
        print(f"{kind}: a build takes a median of {statistics.median(builds):.1f} s, and at most {max(builds):.1f}\n")


REPORTS = {"starts": report_starts, "calls": report_calls}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="+", choices=REPORTS, default=list(REPORTS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--count", type=int, default=16, help="how many filters to draw, each with three sizes")
    parser.add_argument("--starts", type=int, default=20, help="how many lengths to draw")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default: random")
    parser.add_argument("--folder", type=Path, help="keep the converted models here")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        if not (folder / "encoder.onnx").exists():
            folder.mkdir(exist_ok=True)
            subprocess.check_output([sys.executable, serving.__file__, "--step=prepare", f"--folder={folder}"])
        for name in args.reports:
            REPORTS[name](folder, np.random.default_rng(args.seed), args)
    print(f"seed {args.seed}")


if __name__ == "__main__":
    main()
