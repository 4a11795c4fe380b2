"""How many threads a call uses when it is not told."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from viewstack import limits
from viewstack.errors import ShapeError


@cache
def default_threads() -> int:
    """Found at the first call that needs it, and again after a fork."""
    if given := os.environ.get("VIEWSTACK_NUM_THREADS", "").strip():
        with suppress(ValueError):
            if 1 <= int(given) <= limits.THREADS:
                return int(given)
        raise ShapeError(f"VIEWSTACK_NUM_THREADS must be an integer from 1 to {limits.THREADS}, not {given!r:.40}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=default_threads.cache_clear)


def cpu_quota(root: str = "/") -> int:
    """The cores' worth of time that this process's control groups allow, rounded up, and at most the limit."""
    least = limits.THREADS
    for group in _control_groups(Path(root)):
        # Version 2, then version 1. A group with no quota has "max" or -1.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                least = min(least, -(-quota // period)) if quota > 0 else least
    return least


def _control_groups(root: Path) -> Iterator[Path]:
    """The process's own and those above it. A container sees its own at the top, whatever path the kernel gives."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))
