"""Walking a table of calls in machine code, on several threads, with no Python between the tasks.

A worker watches a mailbox, which is 0, or the address of a job on offer, or that address plus 1 once the worker has
taken it. It watches only for a moment after each job and then returns to the pool, so an idle process sleeps.
"""

import ctypes
import struct
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial

from viewstack import limits
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.backends.cpu.runtime.threads import ThreadPool, pool
from viewstack.lowering.panel import CACHE_LINE

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


def walk(threads: int, *job: int) -> None:
    """Run a job, given as `walk_kernel` says. The caller works too, so it ends even if no worker takes it up."""
    _walker(pool()).run(threads, job)


class _Walker:
    @compiling()
    def __init__(self, workers: ThreadPool) -> None:
        from viewstack.backends.cpu.codegen.walk_kernel import walk_kernel

        self._workers, self._walk = workers, _ENTRY(kernel_address(walk_kernel))
        self._give_way = ctypes.cast(_give_way, ctypes.c_void_p).value
        self._mailboxes = Memory.zeros(limits.THREADS * CACHE_LINE)
        # A worker may still be watching while the interpreter shuts down, so its mailbox is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._mailboxes))
        self._watched: set[int] = set()

    def run(self, threads: int, job: tuple[int, ...]) -> None:
        if threads > 1:
            limits.check(threads, limits.THREADS, "the number of threads")  # Each worker has a mailbox.
            for number in range(self._workers.grow(threads - 1)):
                if number not in self._watched:
                    self._watched.add(number)
                    self._workers.offer(partial(self._watch, number))
        self._walk(_packer(len(job))(0, self._give_way, self._mailboxes.address, threads - 1, *job))

    def _watch(self, number: int) -> None:
        self._walk(struct.pack("3q", number + 1, self._give_way, self._mailboxes.address + number * CACHE_LINE))
        self._watched.discard(number)


_walker = lru_cache(maxsize=1)(_Walker)


@cache
def _packer(words: int) -> Callable[..., bytes]:
    return struct.Struct(f"{4 + words}q").pack
