"""Image pipelines in plain NumPy, each exported once with a symbolic size, against Halide.

A ratio is Halide's time over ours. The first is for the best autoscheduled code. The second also counts a plain
schedule in strips, which is often faster. Halide's code is linked with `cc`.

A dash is a schedule that did not compile in time, or at all, or whose code refuses the image. With no autoscheduled
code, the strips stand in for it.
"""

import argparse
import hashlib
import random
import tempfile
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from pipeline_cases import CASES, draw
from pipeline_peer import TARGET, autoschedule, load_call, schedule_in_strips, try_to_compile
from timing import race

SIZE = (1080, 1920)
RATIOS = ("autoscheduled", "any schedule")


def schedules(beam):
    """Mullapudi2016 sizes its tiles for one cache, and neither its default nor a small one is always better."""
    return {
        "Mullapudi2016": partial(autoschedule, "Mullapudi2016"),
        "Mullapudi2016 32K": partial(autoschedule, "Mullapudi2016", last_level_cache_size=2**15),
        f"Adams2019 beam {beam}": partial(autoschedule, "Adams2019", beam_size=beam),
        "strips": schedule_in_strips,
    }


def cache_folder(root):
    """A folder of its own for each version of what decides Halide's code and NumPy's results."""
    sources = [Path(__file__).with_name(name).read_text() for name in ("pipeline_cases.py", "pipeline_peer.py")]
    key = repr([sources, SIZE, str(TARGET), version("halide"), np.__version__])
    folder = Path(root, hashlib.sha256(key.encode()).hexdigest()[:16]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def check(result, expected, tolerance, label):
    error = np.abs(result.astype(np.float32) - expected).max()
    assert error <= tolerance, f"{label} is {error} away from NumPy"


def ratios(name, case, folder, args):
    """Prints a row for each number of threads, and gives that row's ratios."""
    stem = hashlib.sha256(name.encode()).hexdigest()[:16]
    arrays, saved = case.arrays(np.random.default_rng(0), *SIZE), folder / f"{stem}.npy"
    if not saved.exists():
        np.save(saved, case.function(*arrays))
    expected, program, found = np.load(saved), case.export(), {}
    out = np.empty(expected.shape, expected.dtype)
    for threads in args.threads:
        calls = {"ours": partial(program, *arrays, out=out, threads=threads)}
        for label, schedule in schedules(args.beam).items():
            library = folder / f"{stem} {label} {threads}.so"
            if try_to_compile(case, schedule, threads, SIZE, library, args.patience):
                call = load_call(library, threads, arrays, out)
                if call() == 0:
                    calls[label] = call
        for side, call in calls.items():
            out.fill(123)  # The last side's result must not pass for this one's.
            call()
            check(out, expected, case.tolerance, f"{name}: {side}")
        times = race(calls, args.rounds)
        peers = {side: seconds / times["ours"] for side, seconds in times.items() if side != "ours"}
        autoscheduled = [ratio for side, ratio in peers.items() if side != "strips"]
        best = min(peers.values())
        found[threads] = {"autoscheduled": min(autoscheduled, default=best), "any schedule": best}
        cells = [f"{times[side] * 1e3:.2f}" if side in times else "-" for side in ("ours", *schedules(args.beam))]
        cells += [f"{ratio:.2f}x" for ratio in found[threads].values()]
        print(f"| {name} | {threads} | {' | '.join(cells)} |", flush=True)
    return found


def report(group, cases, folder, args):
    names = [name for name in cases if args.only in name]
    if not names:
        return
    columns = ["threads", "ms: ours", *schedules(args.beam), *RATIOS]
    print(f"\n| {group} pipeline | {' | '.join(columns)} |\n| --- |" + " ---: |" * len(columns))
    found = {name: ratios(name, cases[name], folder, args) for name in names}
    print()
    for peer, threads in product(RATIOS, args.threads):
        by_name = {name: rows[threads][peer] for name, rows in found.items()}
        mean, worst = geometric_mean(by_name.values()), min(by_name, key=by_name.get)
        summary = f"geometric mean {mean:.2f}x, worst {by_name[worst]:.2f}x ({worst})"
        print(f"{group}, {peer}, {threads} thread(s): {summary}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the pipelines whose names hold this; drawn ones begin with 'seed'")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--count", type=int, default=12, help="how many pipelines to draw")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="the first seed (default: random)")
    parser.add_argument("--beam", type=int, default=4, help="Adams2019's own default, 32, takes minutes a pipeline")
    parser.add_argument("--patience", type=int, default=20, help="the processor seconds for each of Halide's compiles")
    parser.add_argument("--cache", help="a folder that keeps Halide's code and NumPy's results for the next run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = cache_folder(args.cache or scratch)
        report("written", CASES, folder, args)
        report("drawn", dict(map(draw, range(args.seed, args.seed + args.count))), folder, args)


if __name__ == "__main__":
    main()
