"""Running numbered tasks on several threads. Generated code and NumPy's copies release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import count

from viewstack import limits


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(limits.THREADS, thread_name_prefix="viewstack")


if hasattr(os, "register_at_fork"):
    # A forked child has the pool and none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_tasks(task: Callable[[int], None], total: int, threads: int) -> None:
    """Call `task` with each number below `total`. No task is still running when this returns or raises."""
    if min(threads, total) <= 1:
        for number in range(total):
            task(number)
        return
    numbers = count()
    stopped = False

    def work() -> None:
        while not stopped and (number := next(numbers)) < total:
            task(number)

    helpers = [_pool().submit(work) for _ in range(min(threads, total) - 1)]
    try:
        work()
    finally:
        stopped = True
        helpers = [helper for helper in helpers if not helper.cancel()]
        wait(helpers)
    for helper in helpers:
        helper.result()
