"""Mutated views, frames and programs under a cap on memory and time, or the loaders under atheris."""

import argparse
import random
import resource
import signal
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

MEMORY_BYTES, SECONDS = 2 * 2**30, 5


def mutate(first, count, kinds):
    from tests.support import mutation

    def too_slow(*_):
        sys.exit(f"seed {seed} took more than {SECONDS} s")

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGALRM, too_slow)
    counts, slowest = Counter(), 0
    checks = [getattr(mutation, f"check_{kind}") for kind in kinds]
    for seed in range(first, first + count):
        check, start = checks[seed % len(checks)], time.perf_counter()
        signal.alarm(SECONDS)
        try:
            counts[check.__name__, "accepted" if check(random.Random(seed)) else "refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        slowest = max(slowest, time.perf_counter() - start)
    signal.alarm(0)
    print(f"{count} mutations from seed {first}: {dict(counts)}. The slowest took {slowest:.2f} s")


def explore(corpus, seconds):
    import atheris

    with atheris.instrument_imports(include=["viewstack"]):
        import viewstack as vs
        import viewstack.graph.program_file
    import zlib

    import msgpack

    from tests.support import mutation, stored_programs

    def check(data):
        if data.startswith(b"\x84"):
            return mutation.check_program_bytes(random.Random(0), stored_programs.joined(data, b""), "heat")
        format = "json" if data.startswith(b"{") else "msgpack" if data.startswith(b"\x94") else "zyx"
        checksum = zlib.crc32(data).to_bytes(4, "big") if format == "msgpack" else b""
        mutation.check_bytes(random.Random(0), data + checksum, format)

    corpus.mkdir(exist_ok=True)
    seeds = [data for view in mutation.VIEWS for data in (vs.dumps(view)[:-4], vs.dumps(view, "json"))]
    seeds += [msgpack.packb(stored_programs.split(path.read_bytes())[0]) for path in mutation.PROGRAMS]
    for number, data in enumerate([mutation.ZYX, *seeds]):
        (corpus / str(number)).write_bytes(data)
    atheris.Setup([sys.argv[0], str(corpus), f"-max_total_time={seconds}", f"-timeout={4 * SECONDS}"], check)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["file", "frame", "program"], help="what to damage")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=random.getrandbits(48), help="the first seed (default: random)")
    parser.add_argument("--atheris", type=Path, metavar="FOLDER", help="run atheris, which keeps its corpus here")
    parser.add_argument("--seconds", type=int, default=300, help="how long atheris runs")
    args = parser.parse_args()
    explore(args.atheris, args.seconds) if args.atheris else mutate(args.seed, args.count, args.kinds)
