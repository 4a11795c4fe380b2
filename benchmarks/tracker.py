"""The view algebra against tinygrad's ShapeTracker, on the corpus: blocks, divisions and time with cold caches."""

import argparse
import gc
import statistics
import sys
import time
from pathlib import Path

from tinygrad.shape.shapetracker import ShapeTracker
from tinygrad.uop.ops import Ops

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import chains


def tinygrad_ops(chain):
    """The chain's ops with their arguments as tinygrad takes them, so that converting them is not timed."""
    tracker, ops = ShapeTracker.from_shape(tuple(chain["shape"])), []
    for name, argument in chain["ops"]:
        if name == "flip":
            argument = [axis in argument for axis in range(len(tracker.shape))]
        ops.append((name, tuple(tuple(entry) if isinstance(entry, list) else entry for entry in argument)))
        tracker = getattr(tracker, name)(ops[-1][1])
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
    args = parser.parse_args()
    corpus = {path: [chain for chain in chains.read(path) if not chain.get("refuse")] for path in chains.CORPUS}
    # The other chains use ops that tinygrad lacks.
    shared = [chain for found in corpus.values() for chain in found if "peer" in chain]
    compared = [
        [(tuple(chain["shape"]), chain["ops"]) for chain in shared],
        [(tuple(chain["shape"]), tinygrad_ops(chain)) for chain in shared],
    ]
    report_counts(corpus, compared)
    report_times(compared, args.rounds)
    report_depth()


if __name__ == "__main__":
    main()
