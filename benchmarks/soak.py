"""Fresh random chains against the oracle: offsets of the ops, of `simplify()` and of the rendered index."""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import viewstack as vs

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import oracle
from tests.support import chains, drawn


def verdict(seed):
    chain = drawn.legal_chain(random.Random(seed), length=12)
    expected, view = oracle.offsets(chain), chains.build(chain)
    simple = view.simplify()
    routes = vs.offsets(view), chains.walk_blocks(simple), chains.run_rendered(view, expected.shape)
    if not all(np.array_equal(offsets, expected) for offsets in routes):
        print("wrong offsets:", chain)
        return "wrong"
    if len(simple.blocks) > 1 and oracle.fits_one_block(expected):
        print("missed merge:", chain)
        return "missed"
    return "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=random.getrandbits(48), help="the first seed (default: random)")
    args = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        counts = Counter(pool.map(verdict, range(args.seed, args.seed + args.chains), chunksize=500))
    print(f"{args.chains} chains from seed {args.seed}: {counts['wrong']} wrong, {counts['missed']} missed merges")
    sys.exit(counts["right"] != args.chains)


if __name__ == "__main__":
    main()
