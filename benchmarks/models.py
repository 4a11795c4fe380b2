"""Whole networks at batch 1 in float32, against PyTorch, ONNX Runtime and Inductor.

A peer's column is its time over ours. The last three ratios are our own other ways to run, over a plain call.
"""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from model_cases import MAIN, OTHERS, build
from timing import race

import viewstack as vs

# It gives the kilobytes that the process has at most, before and after it loads a network and makes three calls.
MEMORY = """
import sys
import numpy as np

def most():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))

folder, x = sys.argv[2], np.load(sys.argv[2] + "/x.npy")
if sys.argv[1] == "ours":
    from viewstack import Program
    before, program = most(), Program.load(folder + "/model.program")
    call = lambda: program(x, threads=1)
else:
    import torch
    torch.set_num_threads(1)
    before, model = most(), torch.jit.load(folder + "/model.pt")
    call = torch.no_grad()(lambda: model(torch.from_numpy(x)))
for _ in range(3):
    call()
print(before, most())
"""


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def onnx_session(graph, threads):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, settings)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def speeds(name, args):
    """Prints a row for each number of threads, and gives the speeds over the faster of PyTorch and ONNX Runtime."""
    model, x = build(name)
    expected, found = model(x).numpy(), {}
    graph = torch.onnx.export(model, (x,), verbose=False).model_proto.SerializeToString()
    start, program = time.perf_counter(), vs.from_torch(torch.export.export(model, (x,)))
    program(x, threads=args.threads[0])
    seconds = {"ours": time.perf_counter() - start}
    with_auto = vs.from_torch(torch.export.export(model, (x,)), algorithm="auto")
    for threads in args.threads:
        torch.set_num_threads(threads)
        torch.compiler.reset()
        with vs.ProcessExecutor() as worker:
            calls = {
                "ours": partial(program, x.numpy(), threads=threads),
                "auto": partial(with_auto, x.numpy(), threads=threads),
                "PyTorch": partial(model, x),
                "ONNX Runtime": partial(onnx_session(graph, threads), x.numpy()),
                "executor": partial(program, x.numpy(), threads=threads, executor=worker),
                "compiled": partial(torch.compile(model, backend="viewstack"), x),
            }
            for skipped in args.skip:
                del calls[skipped]
            if args.inductor:
                calls["Inductor"] = partial(torch.compile(model, options={"freezing": True}), x)
                seconds.setdefault("Inductor", timed(calls["Inductor"]))
            for call in calls.values():
                np.testing.assert_allclose(call(), expected, rtol=0, atol=1e-3 * np.abs(expected).max())
            times = race(calls, args.rounds)
        ratios = {peer: own / times["ours"] for peer, own in times.items()}
        found[threads] = min(ratios["PyTorch"], ratios["ONNX Runtime"])
        cells = [
            f"{ratios[k]:.2f}x" if k in ratios else ""
            for k in ("PyTorch", "ONNX Runtime", "Inductor", "executor", "compiled", "auto")
        ]
        compiling = ", ".join(f"{own:.0f}" for own in seconds.values())
        print(f"| {name} | {threads} | {times['ours'] * 1e3:.1f} | {' | '.join(cells)} | {compiling} |", flush=True)
    return found


def report_speeds(args):
    print(
        "| model | threads | ms | PyTorch | ONNX Runtime | Inductor | executor | torch.compile | auto | s to compile |"
    )
    print("| --- |" + " ---: |" * 9)
    for group in (MAIN, OTHERS):
        found = [speeds(name, args) for name in group if name in args.models]
        for threads in args.threads if found else ():
            own = [row[threads] for row in found]
            mean = statistics.geometric_mean(own)
            print(f"| over the faster peer | {threads} | mean {mean:.2f}x, least {min(own):.2f}x |")


def report_memory(args):
    """Each side is a new process. PyTorch runs a traced model, so that it need not import `transformers`."""
    print("\n| model | peak MB: ours | PyTorch | past the imports: ours | PyTorch |\n| --- |" + " ---: |" * 4)
    for name in args.models:
        model, x = build(name)
        with tempfile.TemporaryDirectory() as folder:
            vs.from_torch(torch.export.export(model, (x,))).save(Path(folder, "model.program"))
            torch.jit.trace(model, x, check_trace=False).save(str(Path(folder, "model.pt")))
            np.save(Path(folder, "x.npy"), x.numpy())
            runs = (
                subprocess.check_output([sys.executable, "-W", "ignore", "-c", MEMORY, side, folder])
                for side in ("ours", "torch")
            )
            before, after = zip(*(map(int, run.split()) for run in runs), strict=True)
        print(
            f"| {name} | " + " | ".join(f"{own / 1024:.0f}" for own in (*after, *np.subtract(after, before))) + " |",
            flush=True,
        )


def main():
    reports = {"speeds": report_speeds, "memory": report_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="+", choices=reports, default=list(reports))
    parser.add_argument("--models", nargs="+", choices=[*MAIN, *OTHERS], default=[*MAIN, *OTHERS])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--skip", nargs="+", choices=["auto", "executor", "compiled"], default=[])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--inductor", action=argparse.BooleanOptionalAction, default=True, help="it needs a C++ compiler"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.set_grad_enabled(False)
    for name in args.reports:
        reports[name](args)


if __name__ == "__main__":
    main()
