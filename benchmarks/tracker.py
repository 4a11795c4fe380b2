"""The view algebra against tinygrad's ShapeTracker, on the corpus and on new chains.

It counts blocks and divisions, times both with cold caches, and counts what symbolic sizes cost over numbers.
"""

import argparse
import gc
import random
import statistics
import sys
import time
from pathlib import Path

from tinygrad.shape.shapetracker import ShapeTracker
from tinygrad.uop.ops import Ops

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import chains, drawn, lifted

BASIC_OPS = ("reshape", "permute", "expand", "flip", "pad", "shrink")
REPORTS = ("counts", "times", "new", "lifted", "depth")


def tinygrad_ops(chain):
    """The chain's ops with their arguments as tinygrad takes them, so that converting them is not timed."""
    ndim, ops = len(chain["shape"]), []
    for name, argument in chain["ops"]:
        if name == "flip":
            argument = [axis in argument for axis in range(ndim)]
        ops.append((name, tuple(tuple(entry) if isinstance(entry, list) else entry for entry in argument)))
        ndim = len(argument)
    return ops


def apply_ops(start, shape, ops):
    view = start(shape)
    for name, argument in ops:
        view = getattr(view, name)(argument)
    return view


def our_source(view):
    return view.simplify().index().render("python")


def their_source(tracker):
    return [part.render(simplify=False) for part in tracker.simplify().to_indexed_uops()]


def our_divisions(view):
    index = view.index()
    return len({atom.args for part in (index.offset, index.valid) for atom in part.atoms(vs.floordiv, vs.mod)})


def their_divisions(tracker):
    nodes = (node for part in tracker.to_indexed_uops() for node in part.toposort())
    return len({node.src for node in nodes if node.op in (Ops.IDIV, Ops.MOD)})


def cold_seconds(caches, start, cases, finish):
    """The time for all the cases, from empty caches."""
    for cache in caches:
        cache.cache_clear()
    gc.collect()
    began = time.perf_counter()
    for shape, ops in cases:
        finish(apply_ops(start, shape, ops))
    return time.perf_counter() - began


def report_counts(corpus, compared):
    for path, found in corpus.items():
        fitting = [chain for chain in found if chain["one_block"]]
        merged = sum(len(chains.build(chain).simplify().blocks) == 1 for chain in fitting)
        print(f"{path.stem}: {merged} of {len(fitting)} one_block chains reach one block")
    ours = [apply_ops(vs.View.contiguous, *case).simplify() for case in compared[0]]
    theirs = [apply_ops(ShapeTracker.from_shape, *case).simplify() for case in compared[1]]
    counts = {
        "one block": (sum(len(v.blocks) == 1 for v in ours), sum(len(t.views) == 1 for t in theirs)),
        "blocks": (sum(len(v.blocks) for v in ours), sum(len(t.views) for t in theirs)),
        "divisions": (sum(map(our_divisions, ours)), sum(map(their_divisions, theirs))),
    }
    print(f"\n{f'{len(ours)} chains':28}{'viewstack':>10}{'tinygrad':>10}")
    for name, (our, their) in counts.items():
        print(f"{name:28}{our:10}{their:10}{our / their:8.2f}x as many")


def report_times(compared, rounds):
    caches = [found for found in gc.get_objects() if type(found).__name__ == "_lru_cache_wrapper"]
    measures = {
        "microseconds per op": (sum(len(ops) for _, ops in compared[0]), id, id),
        "microseconds, chain to source": (len(compared[0]), our_source, their_source),
    }
    for name, (count, ours, theirs) in measures.items():
        pairs = [
            (
                cold_seconds(caches, vs.View.contiguous, compared[0], ours),
                cold_seconds(caches, ShapeTracker.from_shape, compared[1], theirs),
            )
            for _ in range(rounds)
        ]
        our, their = (1e6 * statistics.median(times) / count for times in zip(*pairs, strict=True))
        print(f"{name:30}{our:8.1f}{their:10.1f}{their / our:8.2f}x as fast")


def new_chains(count, seed):
    """Chains of up to 12 of the ops that tinygrad has, with lists for arguments."""
    rng, found = random.Random(seed), []
    while len(found) < count:
        view = vs.View.contiguous([rng.choice([1, 2, 3, 4, 5, 6, 8, 12, 16]) for _ in range(rng.randint(1, 4))])
        chain, length = {"shape": list(view.shape), "ops": []}, rng.randint(2, 12)
        while len(chain["ops"]) < length:
            name, argument, *_ = drawn.draw_op(rng, view.shape)
            crops = name == "pad" and min(map(min, argument)) < 0
            if name not in BASIC_OPS or crops or (name == "expand" and len(argument) > view.ndim):
                continue
            if 0 < (moved := getattr(view, name)(argument)).size <= 10**5 and moved.ndim <= 6:
                view = moved
                chain["ops"].append([name, list(view.shape) if name == "reshape" else argument])
        found.append(chain)
    return found


def report_new(count, rounds, seed):
    """Each round has chains of its own, so nothing is cleared. Each is indexed as soon as it is built."""
    contenders = [(vs.View.contiguous, our_source), (ShapeTracker.from_shape, their_source)]
    ratios = []
    for number in range(rounds):
        found, spent = new_chains(count, seed + number), [[0, 0], [0, 0]]
        arguments = [[(c["shape"], c["ops"]) for c in found], [(tuple(c["shape"]), tinygrad_ops(c)) for c in found]]
        for own, cases, (start, finish) in zip(spent, arguments, contenders, strict=True):
            gc.collect()
            for case in cases:
                began = time.perf_counter()
                view = apply_ops(start, *case)
                built = time.perf_counter()
                finish(view)
                own[:] = own[0] + built - began, own[1] + time.perf_counter() - began
        ratios.append([theirs / ours for ours, theirs in zip(*spent, strict=True)])
    for name, found in zip(("ops", "chain to source"), zip(*ratios, strict=True), strict=True):
        print(f"new chains, {name}: {statistics.median(found):.2f}x as fast, and {min(found):.2f}x in the worst round")


def costs(view):
    """Blocks, and the divisions and tests that each element takes."""
    index = view.index()
    moving = {step.name for step in index.steps[: view.ndim]}
    for step in index.steps:
        moving |= {step.name} if moving & set(step.args) else set()
    divisions = {step.args for step in index.steps if step.op in ("floordiv", "mod") and step.name in moving}
    return len(view.simplify().blocks), len(divisions), sum(step.op == "le" for step in index.steps)


def report_lifted(corpus):
    """A plain dim may be 1, where a chain can truly need more than at large numbers. One from 100 up seldom does."""
    excess, count = {1: [0, 0, 0], 100: [0, 0, 0]}, 0
    for chain in (chain for found in corpus.values() for chain in found):
        if (shapes := lifted.large_shapes(chain))[0] == chain["shape"]:
            continue
        count += 1
        at_numbers = [max(own) for own in zip(*(costs(lifted.resized(chain, shape)) for shape in shapes), strict=True)]
        for least, total in excess.items():
            pairs = zip(total, costs(lifted.with_dims(chain, shapes[0], least)), at_numbers, strict=True)
            total[:] = [so_far + max(ours - theirs, 0) for so_far, ours, theirs in pairs]
    for least, (blocks, divisions, tests) in excess.items():
        kept = f"{blocks} blocks, {divisions} divisions and {tests} tests: {blocks + divisions + tests}"
        print(f"{count} chains with dims from {least} keep, beyond the same at large numbers, {kept}")


def report_depth():
    """Reshaping a transposed matrix to its old shape adds a block each time."""
    for shape in [(641, 1009), (vs.dim("H"), vs.dim("W"))]:
        view = vs.View.contiguous(shape)
        while len(view.blocks) < 64:
            view = view.T.reshape(shape)
        began = time.perf_counter()
        size = len(view.index().render("python"))
        print(f"64 blocks of shape {shape}: {size} characters of source in {time.perf_counter() - began:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="of the new chains (default: random)")
    parser.add_argument("--reports", nargs="+", choices=REPORTS, default=REPORTS)
    args = parser.parse_args()
    corpus = {path: [chain for chain in chains.read(path) if not chain.get("refuse")] for path in chains.CORPUS}
    # The other chains use ops that tinygrad lacks.
    shared = [chain for found in corpus.values() for chain in found if "peer" in chain]
    compared = [
        [(tuple(chain["shape"]), chain["ops"]) for chain in shared],
        [(tuple(chain["shape"]), tinygrad_ops(chain)) for chain in shared],
    ]
    reports = {
        "counts": lambda: report_counts(corpus, compared),
        "times": lambda: report_times(compared, args.rounds),
        "new": lambda: report_new(300, args.rounds, args.seed),
        "lifted": lambda: report_lifted(corpus),
        "depth": report_depth,
    }
    for name in args.reports:
        reports[name]()


if __name__ == "__main__":
    main()
