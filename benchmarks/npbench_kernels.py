"""NPBench's NumPy kernels under `vs.jit`, unchanged, from a checkout of github.com/spcl/npbench. Prints Markdown."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"], "1")

import numpy as np
from writing_calls import call_seconds, check, outcome, warm_seconds

import viewstack as vs


def kernel_and_arguments(checkout, name, preset):
    sys.path.insert(0, str(checkout))
    info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
    module = f"npbench.benchmarks.{info['relative_path'].replace('/', '.')}.{info['module_name']}"
    values = dict(info["parameters"][preset])
    if init := info.get("init"):
        made = getattr(import_module(module), init["func_name"])(*(values[key] for key in init["input_args"]))
        values |= zip(init["output_args"], made if len(init["output_args"]) > 1 else [made], strict=True)
    return getattr(import_module(f"{module}_numpy"), info["func_name"]), [values[key] for key in info["input_args"]]


def probe(checkout, name, preset):
    """The seconds of the first call, and then the speed-up or the refusal."""
    kernel, arguments = kernel_and_arguments(checkout, name, preset)
    if not any(isinstance(argument, np.ndarray) for argument in arguments):
        return 0, "not counted: it takes no array, so NumPy computes all of it during the trace"
    compiled, start = vs.jit(kernel, threads=1), time.perf_counter()
    try:
        first = call_seconds(compiled, arguments)
    except vs.ViewError as error:
        return time.perf_counter() - start, str(error).splitlines()[0]
    check(outcome(compiled, arguments), outcome(kernel, arguments), name)
    times = warm_seconds({"NumPy": kernel, "viewstack": compiled}, arguments, rounds=3)
    return first, times["NumPy"] / times["viewstack"]


def in_a_new_process(checkout, name, preset, timeout):
    command = [sys.executable, __file__, str(checkout), name, f"--preset={preset}", "--probe"]
    with tempfile.TemporaryDirectory() as cache:
        try:
            return json.loads(
                subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache}, timeout=timeout)
            )
        except subprocess.TimeoutExpired:
            return timeout, "NOT FINISHED"
        except subprocess.CalledProcessError:
            return 0, "FAILED"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--timeout", type=float, default=120, help="for each kernel, in seconds")
    parser.add_argument("--probe", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        print(json.dumps(probe(args.checkout, *args.names, args.preset)))
        return
    names, speedups = args.names or sorted(path.stem for path in args.checkout.glob("bench_info/*.json")), []
    print("| kernel | first call, s | speed-up over NumPy, or refusal |\n| --- | ---: | --- |")
    for name in names:
        seconds, result = in_a_new_process(args.checkout, name, args.preset, args.timeout)
        if not isinstance(result, str):
            speedups.append(result)
            result = f"{result:.2f}x"
        print(f"| {name} | {seconds:.1f} | {result} |", flush=True)
    if speedups:
        mean, worst = geometric_mean(speedups), min(speedups)
        print(f"\n{len(speedups)} of {len(names)} compile and are right: {mean:.2f}x NumPy, and at worst {worst:.2f}x.")


if __name__ == "__main__":
    main()
