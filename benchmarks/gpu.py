"""`GpuExecutor` against a device copy, eager PyTorch, Inductor and cuDNN, on cases drawn at random. It needs a GPU."""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import gpu_cases
import torch
import triton

# Each family's cases, how many are drawn, and the peers of which the best counts.
FAMILIES = {
    "copies": (gpu_cases.copy, 40, ["copy"]),
    "filters": (gpu_cases.image_filter, 24, ["eager", "Inductor"]),
    "reductions": (gpu_cases.reduction, 16, ["eager"]),
    "convolutions": (gpu_cases.convolution, 32, ["cuDNN"]),
}
# Calls are queued this many at a time, so that the wait for the device is no large part of one.
QUEUED = 20
WORKER_BYTES = 6 * 2**30


def queued(call):
    """The seconds of a call from Python."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(QUEUED):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / QUEUED


def race(contenders, rounds):
    times = [[queued(call) for call in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*times, strict=True)), strict=True))


def prepared(family, seed):
    """With each contender compiled, and ours checked."""
    torch.backends.cudnn.allow_tf32 = False
    case = FAMILIES[family][0](seed)
    expected = case.expected()
    error = (case.ours().to(expected.dtype) - expected).abs().max().item()
    if not error <= case.tolerance * expected.abs().max().item():
        raise AssertionError(f"{case.name}: the result is off by {error}")
    return case


def fill_caches(family, seed):
    case = FAMILIES[family][0](seed)
    for call in (case.ours, *case.peers.values()):
        call()
    torch.cuda.empty_cache()


def measure(family, seed, rounds):
    case = prepared(family, seed)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        times = race({"ours": case.ours, **case.peers}, rounds)
    ratio = min(times[peer] for peer in FAMILIES[family][2]) / times["ours"]
    print(f"{ratio:5.2f}x", *(f"{name} {1e6 * own:6.0f} us," for name, own in times.items()), case.name, flush=True)
    return ratio, case.name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}, and by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU, and times from Triton's interpreter would mean nothing")
    seeds = {name: range(1000 * args.seed, 1000 * args.seed + FAMILIES[name][1]) for name in args.families or FAMILIES}
    # Compiling takes far longer than timing, so other processes first fill the caches on disk.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    workers = max(min(os.cpu_count(), torch.cuda.mem_get_info()[0] // WORKER_BYTES), 1)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(fill_caches, *zip(*((name, seed) for name in seeds for seed in seeds[name]), strict=True)))
    results = {name: [measure(name, seed, args.rounds) for seed in seeds[name]] for name in seeds}
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}\n")
    print("| cases | against | geometric mean | median | worst | the worst case |\n|", "--- | " * 6)
    for name, found in results.items():
        ratios, (worst, case) = [ratio for ratio, _ in found], min(found)
        means = f"{statistics.geometric_mean(ratios):.2f}x | {statistics.median(ratios):.2f}x"
        print(f"| {len(found)} {name} | {' or '.join(FAMILIES[name][2])} | {means} | {worst:.2f}x | {case} |")


if __name__ == "__main__":
    main()
