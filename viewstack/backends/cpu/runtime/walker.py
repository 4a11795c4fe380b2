"""Threads that walk a table of calls in machine code, with no Python between the tasks.

A helper watches its own mailbox, which is 0, or the address of a job on offer, or that address plus 1 once the helper
has taken it. It watches only for a moment after each job and then sleeps, so an idle process uses no processor.
"""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from viewstack import limits
from viewstack.backends.compiling import compiling
from viewstack.backends.cpu.codegen.jit import kernel_address
from viewstack.backends.cpu.runtime.memory import Memory
from viewstack.lowering.panel import CACHE_LINE

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class _Helper:
    def __init__(self, crew: "Crew", number: int) -> None:
        self.awake = False
        self.bell = threading.Semaphore(0)
        threading.Thread(target=self._serve, args=(crew, number), name="viewstack", daemon=True).start()

    def _serve(self, crew: "Crew", number: int) -> None:
        while True:
            self.bell.acquire()
            crew.walk(struct.pack("3q", number + 1, crew.give_way, crew.mailboxes.address + number * CACHE_LINE))
            self.awake = False


class Crew:
    @compiling()
    def __init__(self) -> None:
        from viewstack.backends.cpu.codegen.walk_kernel import walk_kernel

        self.walk = _ENTRY(kernel_address(walk_kernel))
        self.give_way = ctypes.cast(_give_way, ctypes.c_void_p).value
        self.mailboxes = Memory.zeros(limits.THREADS * CACHE_LINE)
        # A helper may still be watching while the interpreter shuts down, so its mailbox is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.mailboxes))
        self._helpers: list[_Helper] = []
        self._hiring = threading.Lock()

    def run(self, threads: int, *job: int) -> None:
        """Run a job, given as `walk_kernel` says. The caller works too, so it ends even if no helper takes it up."""
        limits.check(threads, limits.THREADS, "the number of threads")  # Each helper has a mailbox.
        if threads > 1:
            self._wake(threads - 1)
        self.walk(_packer(len(job))(0, self.give_way, self.mailboxes.address, threads - 1, *job))

    def _wake(self, count: int) -> None:
        if len(self._helpers) < count:
            with self._hiring, suppress(RuntimeError):
                while len(self._helpers) < count:
                    self._helpers.append(_Helper(self, len(self._helpers)))
        for helper in self._helpers[:count]:
            if not helper.awake:
                helper.awake = True
                helper.bell.release()


@cache
def _packer(words: int) -> Callable[..., bytes]:
    return struct.Struct(f"{4 + words}q").pack


crew = cache(Crew)

if hasattr(os, "register_at_fork"):
    # A forked child has the crew and none of its threads.
    os.register_at_fork(after_in_child=crew.cache_clear)
