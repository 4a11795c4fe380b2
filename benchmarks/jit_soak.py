"""Fresh random NumPy functions against the law of compiled functions."""

import argparse
import random
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.numpy_functions import check_function, check_symbolic_function
from tests.support.writing_functions import check_writing_function, check_writing_program


def verdict(seed):
    """One in ten has symbolic sizes, and one in fifty has large arrays. In every third hundred, they write."""
    try:
        if seed // 100 % 3 == 0 and seed % 10 == 0:
            return "right" if check_writing_program(random.Random(seed)) else "refused with symbolic sizes"
        if seed // 100 % 3 == 0:
            is_right = check_writing_function(random.Random(seed), large=seed % 50 == 1)
            return "right" if is_right else "refused for a reshape of an unknown layout"
        if seed % 10 == 0:
            return "right" if check_symbolic_function(random.Random(seed)) else "refused with symbolic sizes"
        check_function(random.Random(seed), large=seed % 50 == 1)
    except Exception:
        print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
        return "failed"
    return "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=random.getrandbits(48), help="the first seed (default: random)")
    args = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        counts = Counter(pool.map(verdict, range(args.seed, args.seed + args.count), chunksize=100))
    print(f"{args.count} functions from seed {args.seed}: {dict(counts)}")
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
